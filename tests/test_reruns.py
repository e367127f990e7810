"""Each change that docs/rerunning.md lists reruns exactly the stages that depend on it."""

import json
import os
import re
import shutil
import zipfile

import pytest
import yaml
from helpers import (
    CONFIG_ARGUMENTS,
    SMALL_CONFIG,
    add_inputs,
    append_text,
    count_planned_jobs,
    extract_pdf_text,
    parse_job_counts,
    replace_in_file,
    run_python,
    run_snakemake,
)

from offlist.model.design import STANDARD_ARMS

pytestmark = pytest.mark.slow

CHAPTER_RULES = {"render_chapter", "render_arxiv", "render_docx"}
PDF_RULES = {"render_numbers", "render_figures", "render_chapter"}
FIGURE_RULES = CHAPTER_RULES | {"render_figures"}
NUMBER_RULES = FIGURE_RULES | {"render_numbers"}
TABLE_RULES = NUMBER_RULES | {"render_notebook"}
NEAR_MINIMA_RULES = TABLE_RULES | {"tabulate_near_minima"}
SCAN_RULES = NEAR_MINIMA_RULES | {
    "scan_model",
    "tabulate_search",
    "tabulate_worth",
    "tabulate_repair",
}
POSITION_RULES = SCAN_RULES | {"repair_model"}
MODEL_RULES = POSITION_RULES | {"train_model", "tabulate_training", "tabulate_landscape"}
TOKEN_RULES = MODEL_RULES | {"tokenize_corpus"}


@pytest.mark.parametrize(
    ("path", "expected_rules"),
    [
        ("report/source/chapter.md", CHAPTER_RULES),
        ("report/source/references.bib", CHAPTER_RULES),
        ("report/source/template.typ", CHAPTER_RULES),
        ("report/source/parts/mine.md", CHAPTER_RULES),
        ("report/source/parts/listing.py", CHAPTER_RULES),
        ("src/offlist/paper/filters/check.lua", CHAPTER_RULES),
        ("report/source/explore.py", {"render_notebook"}),
        ("report/source/figures.mplstyle", FIGURE_RULES),
        ("src/offlist/studies/search/figures.py", FIGURE_RULES),
        ("src/offlist/studies/designs/figures.py", FIGURE_RULES),  # it imports a claims module
        ("src/offlist/studies/search/claims.py", NUMBER_RULES),
        ("src/offlist/studies/primer/toys.py", TABLE_RULES | {"tabulate_primer"}),
        ("src/offlist/studies/near_minima/counting.py", NEAR_MINIMA_RULES),
        ("src/offlist/model/scan.py", SCAN_RULES),
        ("src/offlist/model/encoder.py", MODEL_RULES),
        ("src/offlist/training/__init__.py", MODEL_RULES),
        ("src/offlist/data/split.py", TOKEN_RULES),
        ("scripts/train_model.py", MODEL_RULES),
        ("my corpus/3.txt", TOKEN_RULES),
        ("src/offlist/penalties/sigreg.py", set()),  # no arm of this run uses it
    ],
)
def test_edit_reruns_its_dependents(project, path, expected_rules):
    (project / path).parent.mkdir(exist_ok=True)
    append_text(project / path, "\nEDITED = 1\n")
    assert set(count_planned_jobs(project)) == expected_rules


def test_infrastructure_and_message_edits_rerun_nothing(project):
    # These can affect a result, as can the __init__.py that importing them executes.
    hashed_names = {"tabulate.py", "kernels.py", "access_log.py", "__init__.py"}
    for package in ("plumbing", "pipeline"):
        for path in project.glob(f"src/offlist/{package}/**/*.py"):
            if path.name not in hashed_names:
                append_text(path, "\nEDITED = 1\n")
    for module, message_start in [
        ("plumbing/errors.py", "DISK_FULL_MESSAGE = "),
        ("training/loop.py", "raise OfflistError("),
    ]:
        path = project / "src/offlist" / module
        replace_in_file(path, message_start, f'{message_start}"Edited. " + ')
    assert count_planned_jobs(project) == {}


def test_comment_and_docstring_edits_rerun_nothing(project):
    for path in [*project.glob("src/**/*.py"), *project.glob("scripts/*.py")]:
        path.write_text(path.read_text().replace('"""', '"""More. ', 1) + "# A comment.\n")
    assert count_planned_jobs(project) == {}


def test_model_key_covers_modules_that_a_penalty_imports(project):
    directory = project / "src/offlist/penalties"
    (directory / "mine.py").write_text("from ._helper import SCALE\n")
    keys = set()
    for scale in (1, 2):
        (directory / "_helper.py").write_text(f"SCALE = {scale}\n")
        arm = "arms={baseline: {penalty: mine}}"
        (project / "small.yaml").write_text("corpus: my corpus\nseeds: [0]")
        output = run_snakemake(project, "train", "-n", *CONFIG_ARGUMENTS, "--config", arm)
        keys |= set(re.findall(r"models/(\w+)/baseline-seed0", output))
    assert len(keys) == 2


def test_chapter_key_covers_images_outside_the_project(project):
    append_text(project / "report/source/chapter.md", "\n![Mine.](../../far/my%20own.png)\n")
    (project.parent / "far").mkdir()
    keys = set()
    for content in "ab":
        (project.parent / "far/my own.png").write_text(content)
        output = run_snakemake(project, "pdf", "-n", *CONFIG_ARGUMENTS)
        keys |= set(re.findall(r"chapter/(\w+)/picture-\w+\.pdf", output))
    assert len(keys) == 2


def test_prose_with_an_older_mtime_is_rendered(project):
    source = project / "report/source/chapter.md"
    append_text(source, "\nFrom a backup.\n")
    os.utime(source, (1e9, 1e9))
    assert set(count_planned_jobs(project)) == CHAPTER_RULES


@pytest.mark.parametrize(
    ("setting", "expected_rules"),
    [
        ("title=Another", CHAPTER_RULES),
        ("date=2027", CHAPTER_RULES),
        ("near_minima={tolerance: 0.1}", NEAR_MINIMA_RULES),
        ("search={list_sizes: [4]}", SCAN_RULES),
        ("search={positions: 30}", POSITION_RULES),
        ("train={learning_rate: 3e-4}", MODEL_RULES),
        ("model={hidden: 8}", MODEL_RULES),
        ("device=cpu", set()),
        ("threads=2", set()),
    ],
)
def test_setting_reruns_its_dependents(finished_run, setting, expected_rules):
    assert set(count_planned_jobs(finished_run, "--config", setting)) == expected_rules


def test_label_reruns_only_the_rendering(project):
    relabelled_arms = {"baseline": {"label": "plain"}} | dict.fromkeys(
        [*STANDARD_ARMS[1:], "ranking"]
    )
    (project / "small.yaml").write_text(yaml.safe_dump(SMALL_CONFIG | {"arms": relabelled_arms}))
    assert set(count_planned_jobs(project)) == NUMBER_RULES


@pytest.mark.parametrize("setting", ["seeds=[0, 1]", "arms=[baseline, ranking]"])
def test_added_seed_or_arm_trains_only_the_new_model(finished_run, setting):
    assert count_planned_jobs(finished_run, "--config", setting) == dict.fromkeys(MODEL_RULES, 1)


def test_mtimes_paths_cores_and_line_endings_rerun_nothing(project):
    document = project / "my corpus/0.txt"
    document.write_bytes(b"\xef\xbb\xbf" + document.read_bytes().replace(b"\n", b"\r\n"))
    # Reverse the order of the mtimes, so that every input is newer than its outputs.
    newest_first = sorted(project.rglob("*"), key=lambda path: -path.stat().st_mtime)
    for seconds, path in enumerate(newest_first):
        os.utime(path, (1e9 + seconds, 1e9 + seconds))
    assert count_planned_jobs(project, "--cores", "8") == {}


def test_deleting_snakemake_metadata_reruns_nothing(project):
    shutil.rmtree(project / ".snakemake")
    assert count_planned_jobs(project) == {}


def test_reverted_setting_reuses_the_cache_and_prune_removes_unused_results(project):
    chapter, override = project / "report/chapter.md", ("--config", "near_minima={tolerance: 0.5}")
    initial_content = chapter.read_bytes()
    run_snakemake(project, "pdf", *CONFIG_ARGUMENTS, *override)
    assert chapter.read_bytes() != initial_content
    (unused_directory,) = set((project / "results/near_minima").iterdir()) - {
        project / "results/near_minima" / read_table_key(project, "near_minima")
    }
    assert (
        unused_directory.name in run_snakemake(project, "prune", "-n", *CONFIG_ARGUMENTS, *override)
        and unused_directory.exists()
    )

    assert set(count_planned_jobs(project)) <= TABLE_RULES
    run_snakemake(project, "pdf", *CONFIG_ARGUMENTS)
    assert chapter.read_bytes() == initial_content
    assert len(list((project / "results/chapter").iterdir())) == 1
    run_snakemake(project, "prune", *CONFIG_ARGUMENTS)
    assert list((project / "results/near_minima").iterdir()) == [unused_directory]
    assert count_planned_jobs(project, "pdf") == {}


def read_table_key(project, stage):
    return json.loads((project / f"report/data/{stage}.provenance.json").read_text())["key"]


@pytest.mark.parametrize(
    ("rule", "expected_rules"), [("scan_model", SCAN_RULES), ("train_model", MODEL_RULES)]
)
def test_forcerun_reruns_the_rule_and_its_dependents(finished_run, rule, expected_rules):
    assert set(count_planned_jobs(finished_run, "--forcerun", rule)) == expected_rules


@pytest.mark.parametrize("target", ["train", "all"])
@pytest.mark.parametrize("stage", ["models", "tokens"])
def test_deleted_models_or_tokens_are_rebuilt(project, target, stage):
    shutil.rmtree(project / "results" / stage)
    jobs = count_planned_jobs(project, target)
    assert {"models": "train_model", "tokens": "tokenize_corpus"}[stage] in jobs


def test_deleted_logs_and_benchmarks_rerun_nothing(project):
    for name in ("logs", "benchmarks"):
        shutil.rmtree(project / "results" / name)
    assert count_planned_jobs(project) == {}


def test_readme_target_and_snakemake_report(project):
    run_snakemake(project, "readme", *CONFIG_ARGUMENTS)
    assert "| Pretrained decoder |" not in (project / "README.md").read_text()
    run_snakemake(project, "--report", "report.html", *CONFIG_ARGUMENTS)
    assert "coverage.svg" in (project / "report.html").read_text()


def test_clone_renders_from_committed_tables_without_torch(clone):
    append_text(clone / "report/source/chapter.md", "\nA sentence of my own.\n")
    (clone / "src/torch.py").write_text("raise SystemExit('torch was imported')")
    output = run_snakemake(clone, "pdf", *CONFIG_ARGUMENTS)
    assert set(parse_job_counts(output)) == PDF_RULES
    assert json.loads((clone / "report/numbers.json").read_text())["run"]["id"] in output
    assert "A sentence of my own." in extract_pdf_text(clone / "report/chapter.pdf")
    assert not list(clone.glob("re*/**/*.edited-*"))


def test_clone_trains_for_the_default_target(clone):
    assert set(count_planned_jobs(clone)) == TOKEN_RULES | {"tabulate_primer"}


def test_clone_measures_a_model_free_study_without_training(clone):
    jobs = count_planned_jobs(clone, "pdf", "--config", "primer={steps: 4}")
    assert set(jobs) == PDF_RULES | {"tabulate_primer"}


@pytest.mark.parametrize("change", ["train.steps", "offlist/model/encoder.py"])
def test_clone_remeasures_and_names_the_changed_setting_or_module(clone, change):
    if change.endswith(".py"):
        append_text(clone / "src" / change, "EDITED = 1\n")
    steps = "train={steps: 12}" if change.endswith(".py") else "train={steps: 41}"
    output = run_snakemake(clone, "-n", "pdf", *CONFIG_ARGUMENTS, "--config", steps)
    assert {"train_model", "tabulate_search", "render_chapter"} <= set(parse_job_counts(output))
    (message,) = {line for line in output.splitlines() if "tables.manifest.json" in line}
    assert re.findall(r"[\w/]+\.\w+", message.partition("tables.manifest.json")[2]) == [change]


def test_chapter_uses_the_measurement_requested_with_it(clone):
    assert {"train_model", "tabulate_landscape"} <= set(count_planned_jobs(clone, "search", "pdf"))
    assert set(count_planned_jobs(clone, "primer", "pdf")) == PDF_RULES | {"tabulate_primer"}


def test_directory_named_like_a_target_is_not_a_target(clone):
    add_inputs(clone / "guided")
    jobs = parse_job_counts(
        run_snakemake(clone, "-n", "pdf", "-d", "guided", "--configfile", "small.yaml")
    )
    assert "render_chapter" in jobs and "tabulate_guided" not in jobs


def test_wheel_on_eight_cores_in_a_quoted_path_gives_identical_bytes(finished_run, tmp_path):
    run_python(
        finished_run, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path
    )
    site_packages = tmp_path / "site's packages"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site_packages)
    directory = add_inputs(tmp_path / "Ada's paper")

    def run_offlist(*arguments):
        code = "import sys, offlist.cli; sys.exit(offlist.cli.main())"
        return run_python(directory, "-c", code, *arguments, PYTHONPATH=str(site_packages))

    assert str(site_packages) in run_offlist("run", "--cores", "8", *CONFIG_ARGUMENTS)
    published_paths = [
        path for name in ("report", "figures") for path in (directory / name).rglob("*.*")
    ]
    assert len(published_paths) > 60
    for path in published_paths:
        assert path.read_bytes() == (finished_run / path.relative_to(directory)).read_bytes(), path

    run_offlist("init")
    append_text(directory / "report/source/chapter.md", "\nMy own last word.\n")
    assert "created" not in run_offlist("init")
    assert (
        {"render_chapter"}
        <= set(parse_job_counts(run_offlist("run", "pdf", *CONFIG_ARGUMENTS)))
        <= PDF_RULES
    )
    assert "My own last word." in (directory / "report/chapter.md").read_text()
    assert "runs/smoke/results" in run_offlist("run", "--preset", "smoke", "-n")
    output = run_offlist("run", "--configfile=small.yaml", "--preset", "smoke", "-n")
    assert "runs/smoke/results" in output and parse_job_counts(output)["train_model"] == 1
