"""The verdicts of variants as designs, and a user-defined sweep."""

import json
import re

import pandas as pd
import pytest
import yaml
from helpers import (
    CONFIG_ARGUMENTS,
    ROOT,
    SMALL_CONFIG,
    count_planned_jobs,
    parse_job_counts,
    run_snakemake,
)
from results_builder import FAIL, PASS, UNMEASURED, ResultsBuilder

from offlist.plumbing.store import read_header
from offlist.studies.designs.views import get_measured_variants

pytestmark = pytest.mark.slow


def load_summary(builder):
    claims = builder.write_summary()
    return claims, json.loads(builder.summary_paths[0].read_text())


def test_main_design_matches_the_chapter_verdicts(tmp_path):
    claims, summary = load_summary(ResultsBuilder(tmp_path))
    claim_ids = {
        "baseline.world_misses": "world_misses",
        "ranking.many_minima": "learned_many_minima",
    }
    claim_ids |= {name: name for name in ("four_times_cheaper", "no_warning", "no_middle_ground")}
    for measure, name in claim_ids.items():
        assert summary["design_verdicts"][f"design.main.{measure}"] == claims[name]["verdict"]
        assert summary["numbers"][f"design.main.{measure}"]["value"] == claims[name]["measured"]


def test_variant_is_judged_only_on_its_rows_and_arms(tmp_path):
    builder = ResultsBuilder(tmp_path)
    builder.set_estimate("designs.coverage", "arm == 'ranking_wider' and k == 8", 0.9)
    builder.set_columns("designs.probes", "variant == 'wider'", own_gaussian=2.0, unit_gaussian=1.0)
    builder.set_columns(
        "designs.probes", "variant == 'wider' and arm == 'regularized'", unit_gaussian=3.0
    )
    claims, summary = load_summary(builder)
    verdicts = summary["design_verdicts"]
    assert verdicts["design.wider.ranking.world_misses"] == FAIL
    assert verdicts["design.wider.four_times_cheaper"] == FAIL
    assert FAIL not in (verdicts[f"design.{x}.ranking.world_misses"] for x in ("main", "longer"))
    assert claims["miss_survives_scale"]["verdict"] == FAIL
    assert summary["numbers"]["design.wider.depth_at_same_points"]["value"] == 3
    assert not any(re.match(r"design.uniform_draws.(?!ranking)", name) for name in verdicts)
    assert "flatter_draws" not in get_measured_variants(builder.results)


def test_design_without_headline_arms_reports_its_other_arms(tmp_path):
    builder = ResultsBuilder(tmp_path)
    builder.results.settings["designs"]["wider"]["arms"] = ["regularized"]
    builder.write_summary()
    rows = re.findall(
        r"(?m)^\| (wider|longer) \| (baseline|regularized|ranking) ", builder.render_markdown()
    )
    assert rows == [("longer", "baseline"), ("wider", "regularized"), ("longer", "ranking")]


@pytest.mark.parametrize(("rank", "expected"), [(1, FAIL), (5000, PASS)])
def test_only_an_energy_that_beats_frequency_must_still_miss(tmp_path, rank, expected):
    builder = ResultsBuilder(tmp_path)
    builder.set_estimate("designs.coverage", "k == 8", 0.3)
    builder.set_estimate("designs.coverage", "arm == 'baseline_wider' and k == 8", 0.99)
    builder.set_estimate("designs.search", "arm == 'baseline_wider' and unit == 'count'", rank)
    assert builder.write_summary()["good_energy_misses"]["verdict"] == expected


def test_the_documented_sweep_reaches_the_table_and_the_figure_from_the_config_alone(project):
    page = (ROOT / "docs/configuration.md").read_text().partition("## A sweep of your own")[2]
    sweep = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.S)[1])["variants"]
    sweep["longer_context"] = {"arms": ["baseline"], "model": {"context": 12}, "on_request": True}
    defaults = yaml.safe_load((ROOT / "config/config.yaml").read_text())["variants"]
    variants = dict.fromkeys(defaults) | sweep
    (project / "small.yaml").write_text(yaml.safe_dump(SMALL_CONFIG | {"variants": variants}))

    assert count_planned_jobs(project)["train_model"] == 1
    jobs = parse_job_counts(
        run_snakemake(project, "designs", "pdf", "--cores", "2", *CONFIG_ARGUMENTS)
    )
    assert jobs["train_model"] == 4 and jobs["tabulate_designs"] == 1
    (model,) = project.glob("results/models/*/baseline-deep-seed1.safetensors")
    assert read_header(model)["model"] == SMALL_CONFIG["model"] | sweep["deep"]["model"]
    assert set(pd.read_csv(project / "report/data/designs.probes.csv")["seed"]) == {0, 1}
    chapter, figure = (
        (project / name).read_text() for name in ("report/chapter.md", "figures/designs.svg")
    )
    for label in ("shallow", "deep", "longer context"):
        assert re.search(rf"(?m)^\| {label} +\| baseline .*%", chapter) and f"- {label} -" in figure
    claims = json.loads((project / "report/claims.json").read_text())
    assert {x["id"]: x["verdict"] for x in claims}["miss_survives_scale"] == UNMEASURED
