"""A study's figures and claims are found under any spelling of the import, or rejected."""

import json
import shutil

import pytest
from helpers import ROOT, run_python

FIGURE_SPELLINGS = [
    ("from offlist.paper.figures import shows", "shows('t')"),
    ("from offlist.paper.figures import shows as plot", "plot('t')"),
    ("from offlist.paper.figures import *", "shows('t')"),
    ("from offlist.paper import figures", "figures.shows('t')"),
    ("from offlist import paper", "paper.figures.shows('t')"),
    ("import offlist.paper.figures", "offlist.paper.figures.shows('t')"),
    ("import offlist.paper.figures as f", "f.shows('t')"),
    ("from ...paper import figures as f\nplot = f.shows('t')", "plot"),
    ("from .common import plot", "plot('t')"),
]
CLAIM_SPELLINGS = [
    ("from offlist.paper import claims as c", "c.claim('a', 'b')"),
    ("from offlist import paper", "paper.claims.claim('a', 'b')"),
    ("from .common import claim", "claim('a', 'b')"),
    ("from . import common", "common.wrap_claim"),
]
COMMON_MODULE = """from offlist.paper.claims import claim
from offlist.paper.figures import shows as plot
def wrap_claim(test): return claim("a", "b")(test)
def wrap_figure(draw): return plot("t")(draw)
"""
IMPORTS = """from offlist.paper.catalog import *
from offlist.paper.claims import Claim
from offlist.paper.figures import load_figure_definitions
study = PACKAGE_DIRECTORY / "studies/mine"
"""
EXPLICIT_ID_MODULE = """from matplotlib.figure import Figure
from offlist.paper.claims import Finding, check, claim, table
from offlist.paper.figures import shows
@claim("a", "b", id="first_claim")
def judge_first(results, definition): return Finding(True, results["list.short"])
arm_claim = judge_first.copy_for_arm("ranking")
study_claim = judge_first.copy_for_study("c", "absent", "above")
alias = judge_first
@claim("a", "b")
def last_claim(results, definition): return Finding(False, results["list.short"])
@check("a", id="first_check")
def check_first(results): return True
@check("a")
def last_check(results): return True
@table(id="first_table")
def build_first_table(results): return [["a"], ["b"]]
@table
def last_table(results): return [["a"], ["b"]]
@shows("absent", id="first_figure")
def draw_first(results): return Figure()
@shows()
def last_figure(results): return Figure()
def draw_assigned(results): return Figure()
variable = shows(id="assigned_figure")(draw_assigned)
"""
RENDER_CODE = """import json
from offlist.paper.figures import render_figures
from offlist.paper.results import Results
from offlist.paper.summary import summarize_results
files = summarize_results(Results([], {}), find_claim_modules(study))
(numbers := Path("numbers.json")).write_text(files["numbers.json"], "utf-8")
(style_sheet := Path("empty.mplstyle")).touch()
figures = render_figures([], numbers, find_figure_modules(study), style_sheet=style_sheet)
printed = json.loads(files["printed.json"])
print(json.dumps({
    "claims": [record["id"] for record in json.loads(files["claims.json"])],
    "checks": list(printed["checks"]),
    "tables": list(printed["tables"]),
    "declared": list(find_declared_figures(study)),
    "sources": json.loads(figures["figures.json"]),
    "files": list(figures),
}))
"""


@pytest.fixture
def study_directory(tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "src")
    (directory := tmp_path / "src/offlist/studies/mine").mkdir()
    (directory / "common.py").write_text(COMMON_MODULE)
    return directory


def test_every_spelling_of_a_figure_or_claim_is_found(study_directory, tmp_path):
    figures, claims = {"assigned", "nested"}, set()
    for prefix, names, spellings in (
        ("f", figures, FIGURE_SPELLINGS),
        ("c", claims, CLAIM_SPELLINGS),
    ):
        for index, (header, decorator) in enumerate(spellings):
            names.add(name := f"{prefix}{index}")
            (study_directory / f"{name}.py").write_text(
                f"{header}\n@{decorator}\ndef {name}(results): ..."
            )
    (study_directory / "assigned.py").write_text(
        "from .common import plot\nassigned = plot('t')(print)"
    )
    (study_directory / "sub").mkdir()
    (study_directory / "sub/a.py").write_text(
        "from ..common import plot\n@plot('t')\ndef nested(r): ..."
    )
    code = """print(sorted(find_declared_figures(study)))
print(sorted(load_figure_definitions(find_figure_modules(study))))
print(sorted(collect_members(find_claim_modules(study), Claim)))"""
    output = run_python(tmp_path, "-c", IMPORTS + code, PYTHONPATH="src")
    assert output.splitlines()[-3:] == [str(sorted(names)) for names in (figures, figures, claims)]


def test_figure_behind_a_wrapper_is_rejected_by_name(study_directory, tmp_path):
    (study_directory / "a.py").write_text(
        "from .common import wrap_figure\n@wrap_figure\ndef bars(r): ..."
    )
    code = "load_figure_definitions(find_figure_modules(study))"
    output = run_python(tmp_path, "-c", IMPORTS + code, succeeds=False, PYTHONPATH="src")
    assert "OfflistError" in output and "`bars`" in output


def test_explicit_id_replaces_the_function_name(study_directory, tmp_path):
    (study_directory / "a.py").write_text(EXPLICIT_ID_MODULE)
    output = run_python(tmp_path, "-c", IMPORTS + RENDER_CODE, PYTHONPATH="src")
    ids = json.loads(output.splitlines()[-1])
    assert ids["claims"] == ["first_claim", "arm_claim", "study_claim", "last_claim"]
    assert ids["checks"] == ["first_check", "last_check"]
    assert ids["tables"] == ["first_table", "last_table", "verdicts", "own_verdicts"]
    figure_ids = ["first_figure", "last_figure", "assigned_figure"]
    assert ids["declared"] == list(ids["sources"]) == figure_ids
    assert "first_figure.svg" in ids["files"]
    assert ids["sources"]["first_figure"]["tables"] == ""
    source = ids["sources"]["first_figure"]["code"]
    assert source == "src/offlist/studies/mine/a.py, function draw_first"


@pytest.mark.parametrize(
    ("argument", "expected"),
    [("id=NAME", "id=NAME"), ("**OPTIONS", "**OPTIONS"), ("id=3", "3"), ("id='a/b'", "'a/b'")],
)
def test_figure_id_must_be_a_literal_identifier(study_directory, tmp_path, argument, expected):
    source = f"from .common import plot\n@plot('t', {argument})\ndef draw_bars(r): ..."
    (study_directory / "a.py").write_text(source)
    code = "find_declared_figures(study)"
    output = run_python(tmp_path, "-c", IMPORTS + code, succeeds=False, PYTHONPATH="src")
    error = output.splitlines()[-1]
    assert all(part in error for part in ("OfflistError", "a.py", "`id`", expected))


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        ("@claim('a', 'b', id='taken')\ndef judge_b(r, c): ...", "`taken`"),
        ("@claim('a', 'b')\ndef taken(r, c): ...", "`taken`"),
        ("@claim('a', 'b', id='a b')\ndef judge_b(r, c): ...", "'a b'"),
    ],
)
def test_duplicate_or_invalid_claim_id_is_rejected(study_directory, tmp_path, definition, expected):
    header = "from offlist.paper.claims import claim\n"
    first_definition = "@claim('a', 'b', id='taken')\ndef judge_a(r, c): ..."
    (study_directory / "a.py").write_text(header + first_definition)
    (other_directory := study_directory.with_name("other")).mkdir()
    (other_directory / "b.py").write_text(header + definition)
    code = "collect_members([study / 'a.py', study.with_name('other') / 'b.py'], Claim)"
    output = run_python(tmp_path, "-c", IMPORTS + code, succeeds=False, PYTHONPATH="src")
    assert all(part in output.splitlines()[-1] for part in ("OfflistError", "b.py", expected))
