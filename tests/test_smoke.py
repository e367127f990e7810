"""The smoke preset, end to end."""

import json
import re
import shutil

import pytest
from helpers import (
    ROOT,
    copy_project,
    extract_pdf_text,
    parse_job_counts,
    read_all_files,
    run_git,
    run_python,
    run_snakemake,
)
from results_builder import CLAIMS, MODULES

import offlist
from offlist.paper.catalog import collect_members
from offlist.paper.claims import Claim
from offlist.paper.number import format_value

pytestmark = pytest.mark.slow
SMOKE_ARGUMENTS = ("--configfile", "config/smoke.yaml")
ON_REQUEST_MODULES = [path for path in MODULES if path.parent.name in ("guided", "designs")]


@pytest.fixture(scope="module")
def smoke_project(tmp_path_factory):
    project = copy_project(tmp_path_factory.mktemp("smoke") / "project")
    output = run_python(project, "-m", "snakemake", "--cores", "2", *SMOKE_ARGUMENTS)
    (project / "console.txt").write_text(output)
    return project


def parse_verdicts(output):
    """Return the verdict by claim id from the wrapped lines `<verdict> (<count>): <ids>`."""
    groups = re.findall(r"(?m)^([a-z ]+) \(\d+\): (.+)$", output.replace("\n  ", " "))
    return {
        claim_id: verdict.replace(" ", "_")
        for verdict, claim_ids in groups
        for claim_id in claim_ids.split(", ")
    }


def test_piped_output_is_short_and_ends_with_verdicts_and_pdf_path(smoke_project):
    output = (smoke_project / "console.txt").read_text()
    lines = [
        line
        for line in output.splitlines()
        if str(smoke_project) not in line and "Command:" not in line
    ]
    assert len(lines) < 150 and max(map(len, lines)) < 200 and " left" in output
    claims = json.loads((smoke_project / "runs/smoke/report/claims.json").read_text())
    printed_verdicts = parse_verdicts(output)
    assert set(printed_verdicts) == set(CLAIMS)
    assert printed_verdicts == {claim["id"]: claim["verdict"] for claim in claims}
    assert "runs/smoke/report/chapter.pdf" in "".join(lines[-4:]) and "step 40 " not in output
    assert (
        "step 40 "
        in next(smoke_project.glob("runs/smoke/results/logs/train_model/base*")).read_text()
    )


def test_pdf_contains_the_measured_numbers(smoke_project):
    report = smoke_project / "runs/smoke/report"
    claims = {claim["id"]: claim for claim in json.loads((report / "claims.json").read_text())}
    assert set(claims) == set(CLAIMS)
    unmeasured_ids = {name for name, claim in claims.items() if claim["verdict"] == "not_measured"}
    assert unmeasured_ids == set(collect_members(ON_REQUEST_MODULES, Claim))
    numbers, text = (
        json.loads((report / "numbers.json").read_text())["numbers"],
        extract_pdf_text(report / "chapter.pdf"),
    )
    for name in (
        "claim.steered_misses",
        "claim.four_times_cheaper",
        "model.likelihood.validation_loss",
    ):
        assert format_value(numbers[name]["value"], numbers[name]["unit"]) in text
    assert not (smoke_project / "figures").exists() and not (smoke_project / "report/data").exists()


def test_second_run_changes_nothing(smoke_project):
    targets = "all train search near_minima landscape repair primer figures chapter pdf arxiv"

    def read_published_mtimes():
        out = smoke_project / "runs/smoke"
        paths = (path for name in ("report", "figures") for path in (out / name).rglob("*.*"))
        return {path: path.stat().st_mtime_ns for path in paths}

    initial_mtimes = read_published_mtimes()
    output = run_snakemake(smoke_project, *targets.split(), "docx", "notebook", *SMOKE_ARGUMENTS)
    assert parse_job_counts(output) == {} and read_published_mtimes() == initial_mtimes


def test_figures_in_another_directory_have_identical_bytes(smoke_project, tmp_path):
    """The other tests of reproducibility use a style without layout or font subsetting."""
    project = shutil.copytree(smoke_project, tmp_path / "moved")
    for name in ("figures", "results/figures"):
        shutil.rmtree(project / "runs/smoke" / name)
    output = run_snakemake(project, "figures", "--cores", "8", *SMOKE_ARGUMENTS)
    assert parse_job_counts(output) == {"render_figures": 1}
    expected_files = read_all_files(smoke_project / "runs/smoke/figures")
    assert expected_files and read_all_files(project / "runs/smoke/figures") == expected_files


def test_notebook_executes_the_public_api(smoke_project):
    out = smoke_project / "runs/smoke"
    cells = json.loads((out / "report/explore.ipynb").read_text())["cells"]
    assert sum("<table" in str(cell.get("outputs")) for cell in cells) == 3
    assert sum("image/png" in str(cell.get("outputs")) for cell in cells) == 1
    answer = offlist.Explorer(out, arm="regularized").ask("We the people", "peace")
    assert answer.energies[:8].tolist() == answer.listed["energy"].tolist()
    assert answer.listed["place"].tolist() == list(range(1, 9))
    assert answer.near_minima.iloc[0].equals(answer.minimum.iloc[0])
    assert answer.near_minima["energy"].max() <= 1.05 * answer.minimum["energy"][0]
    assert answer.minimum["energy"][0] <= answer.listed["energy"].min()


def test_targets_have_descriptions_and_expensive_jobs_have_benchmarks(smoke_project):
    rule_lines = run_snakemake(smoke_project, "--list-target-rules").splitlines()[1:]
    assert len(rule_lines) > 12 and [line for line in rule_lines if not line.endswith(".)")] == []
    benchmarked_rules = {
        path.parent.name for path in smoke_project.glob("runs/smoke/results/benchmarks/*/*.tsv")
    }
    assert {"tokenize_corpus", "train_model", "scan_model", "repair_model"} <= benchmarked_rules


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="the committed tables come from git")
def test_committed_tables_are_current(tmp_path):
    """Use the tables of HEAD, because a local run may have replaced those of the working tree."""
    project = copy_project(tmp_path / "project")
    run_git(ROOT, "archive", "--output", tmp_path / "data.tar", "HEAD", "report/data")
    shutil.unpack_archive(tmp_path / "data.tar", project, filter="data")
    output = run_snakemake(project, "pdf", "-n")
    assert set(parse_job_counts(output)) == {"render_numbers", "render_figures", "render_chapter"}
    assert ".manifest.json" not in output  # a mismatch is logged with the manifest's path
