import re

import pytest
from memoized_summary import memoize_summary_steps
from results_builder import (
    CLAIMS,
    EDITS,
    FAIL,
    INCONCLUSIVE,
    PASS,
    SOURCE,
    UNMEASURED,
    ResultsBuilder,
    build_alarm_edit,
    build_depth_edit,
    find_dangling_references,
)

from offlist.intervals import exact
from offlist.paper.claims import Claim, Finding
from offlist.paper.number import Number

OWN_CLAIM_VERDICTS = {PASS: "holds", FAIL: "fails"}


@pytest.fixture(scope="module", autouse=True)
def memoized_summary():
    with pytest.MonkeyPatch.context() as monkeypatch:
        memoize_summary_steps(monkeypatch)
        yield


def test_every_claim_has_edits():
    assert set(EDITS) == set(CLAIMS)


def extract_prose(markdown):
    """Return `markdown` without its tables, numbers and run id."""
    return re.sub(r"(?m)^\|.*\n|\[[^][]*\]\{\.number.*?\}|\b[0-9a-f]{8}\b", "", markdown)


def is_guard(name):
    sections = "".join(path.read_text() for path in SOURCE.glob("sections/*.md"))
    return bool(re.search(rf"%% given (.*, )?{name}(,|\n)", sections))


def test_headline_claims_guard_passages():
    assert all(map(is_guard, ("steered_misses", "world_misses", "four_times_cheaper")))


@pytest.mark.slow
@pytest.mark.parametrize("name", EDITS)
def test_claim_reaches_each_verdict_and_chapter_reports_it(tmp_path, name):
    claim, prose = CLAIMS[name], {}
    for expected, edit in EDITS[name].items():
        builder = ResultsBuilder(tmp_path / expected)
        edit(builder)
        result = builder.write_summary()[name]
        assert result["verdict"] == expected
        assert list(result) == ["id", "verdict", "essay", "measured", "low", "high"]
        assert (result["measured"] is None) == (expected == UNMEASURED)

        markdown = builder.render_markdown()
        start = f"| {claim.statement} |"
        *_, row = (line for line in markdown.splitlines() if line.startswith(start))
        *_, verdict_cell, learned_cell, last_cell = row.split("|")[:-1]
        if claim.essay_estimate or claim.essay_text:
            cell = (
                (last_cell if claim.column else learned_cell).rpartition(",")[2]
                if claim.original
                else verdict_cell
            )
            assert cell.strip(" \xa0†") == expected.replace("_", " ")
        else:
            assert last_cell.strip(" \xa0†") == OWN_CLAIM_VERDICTS.get(
                expected, expected.replace("_", " ")
            )
        assert not find_dangling_references(markdown)
        prose[expected] = extract_prose(markdown)
    # A passage that this claim guards is replaced only when the claim fails.
    if is_guard(name):
        sentence = f"This run fails the test “{claim.statement}”"
        assert sentence in prose[FAIL] and sentence not in prose[PASS]


def test_tied_models_pass_no_landscape_claim(tmp_path):
    builder = ResultsBuilder(tmp_path)
    builder.set_columns(
        "training", "step >= 0", validation_loss=7.0, cross_entropy=7.0, volume=0.95
    )
    builder.set_columns("training", "arm == 'baseline'", validation_loss=6.99, volume=0.96)
    build_depth_edit(1.05)(builder)
    claims = builder.write_summary()
    for name in ("best_is_shallowest", "best_is_shallowest_of_all", "regularized_shrinks_volume"):
        assert claims[name]["verdict"] == INCONCLUSIVE
    assert claims["four_times_cheaper"]["verdict"] == FAIL


def test_seeds_that_disagree_on_the_alarms_are_inconclusive(tmp_path):
    builder = ResultsBuilder(tmp_path)
    build_alarm_edit("seed == 1")(builder)
    assert builder.write_summary()["no_warning"]["verdict"] == INCONCLUSIVE


@pytest.mark.parametrize(
    ("measured", "unit", "essay", "expected"),
    [
        ((0.95, 0.94, 0.96), "share", 1.0, PASS),
        ((0.94, 0.93, 0.96), "share", 1.0, "different_size"),
        ((0.80, 0.69, 0.90), "share", 0.7, PASS),
        ((6.0, 5.9, 6.1), "ratio", 4.0, PASS),
        ((6.1, 5.9, 6.2), "ratio", 4.0, "different_size"),
        ((8.0, 7.0, 9.0), "count", 12.9, "different_size"),
    ],
)
def test_size_differs_only_outside_interval_and_margin(measured, unit, essay, expected):
    finding = Finding(True, Number("a", *measured, 3, unit, "seeds", "table", None))
    assert (
        Claim(None, "", "", essay_estimate=exact(essay, unit)).decide_verdict(finding) == expected
    )
