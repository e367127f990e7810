"""Published files are complete and consistent, and publishing loses no user file."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from filelock import FileLock
from helpers import (
    CONFIG_ARGUMENTS,
    ROOT,
    SMALL_CONFIG,
    add_inputs,
    append_text,
    commit_all,
    copy_project,
    count_planned_jobs,
    extract_pdf_text,
    extract_stored_sample,
    parse_job_counts,
    read_all_files,
    read_published_files,
    replace_in_file,
    run_git,
    run_python,
    run_snakemake,
)
from results_builder import MODULES

import offlist
from offlist.paper.results import Results
from offlist.paper.summary import summarize_results
from offlist.pipeline.cache.keys import KEY_PATTERN
from offlist.pipeline.snakemake_adapter import check_repeated_flags
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.store import read_header

pytestmark = pytest.mark.slow

SEED_OFFSET_HOOK = """
import sys
if any(argument.endswith("train_model.py") for argument in sys.orig_argv[:5]):
    import torch
    manual_seed = torch.manual_seed
    torch.manual_seed = lambda seed: manual_seed(seed + 1000)
"""


@pytest.fixture
def other_machine_environment(tmp_path):
    """The environment of a machine on which the same code trains other weights."""
    (tmp_path / "sitecustomize.py").write_text(SEED_OFFSET_HOOK)
    return {"PYTHONPATH": str(tmp_path)}


def run_snakemake_for_error(project, *arguments, **environment):
    """Run a command that must fail on the small config, and return offlist's error lines."""
    output = run_snakemake(project, *arguments, *CONFIG_ARGUMENTS, succeeds=False, **environment)
    return extract_error_lines(output)


def extract_error_lines(output):
    error_lines = [line for line in output.splitlines() if line.startswith("offlist: ")]
    assert error_lines, output[-4000:]
    return "\n".join(error_lines)


def read_run_id(project):
    return json.loads((project / "report/numbers.json").read_text())["run"]["id"]


def read_published_weight_checksums(project):
    records = (
        json.loads(path.read_text()) for path in project.glob("report/data/*.provenance.json")
    )
    return {weights for record in records for weights in record["weights"].values()}


def get_model_path(project):
    (model,) = project.glob("results/models/*/*.safetensors")
    return model


def test_retraining_reruns_every_measurement(project, finished_run, other_machine_environment):
    # `--until` leaves the same state as an interruption after training.
    run_snakemake(
        project,
        "--until",
        "train_model",
        "--forcerun",
        "train_model",
        *CONFIG_ARGUMENTS,
        **other_machine_environment,
    )
    measurement_rules = {"scan_model", "repair_model", "tabulate_landscape"}
    assert measurement_rules <= set(count_planned_jobs(project))
    run_snakemake(project, "train", *CONFIG_ARGUMENTS)
    assert read_all_files(project / "report") == read_all_files(finished_run / "report")
    assert measurement_rules <= set(
        parse_job_counts(run_snakemake(project, "figures", *CONFIG_ARGUMENTS))
    )
    assert read_published_weight_checksums(project) == {
        read_header(get_model_path(project))["checksum"]
    }
    assert read_published_weight_checksums(project) != read_published_weight_checksums(finished_run)
    assert read_run_id(project) != read_run_id(finished_run)


def test_single_stage_on_a_clone_does_not_mix_weights(
    clone, finished_run, other_machine_environment
):
    run_snakemake(clone, "search", *CONFIG_ARGUMENTS, **other_machine_environment)
    assert read_all_files(clone / "report") == read_all_files(finished_run / "report")
    assert offlist.Explorer(clone).ask("a", "b").minimum.shape == (1, 3)
    run_snakemake(clone, "figures", *CONFIG_ARGUMENTS)
    assert read_published_weight_checksums(clone) == {
        read_header(get_model_path(clone))["checksum"]
    }


def test_tables_of_other_weights_are_rejected_regardless_of_mtime(
    project, clone, other_machine_environment
):
    run_snakemake(clone, "train", *CONFIG_ARGUMENTS, **other_machine_environment)
    model_path = get_model_path(project)
    shutil.copystat(model_path, get_model_path(clone))
    shutil.copy2(get_model_path(clone), model_path)
    initial_files = read_all_files(project / "report/data")
    assert model_path.name in run_snakemake_for_error(project, "pdf")
    assert read_all_files(project / "report/data").items() <= initial_files.items()


@pytest.mark.parametrize("table", ["coverage.csv", "search.provenance.json"])
def test_modified_or_deleted_committed_table_stops_the_build(clone, table):
    path = clone / "report/data" / table
    append_text(path, " ")
    for is_deleted in (False, True):
        output = run_snakemake(clone, "pdf", *CONFIG_ARGUMENTS, succeeds=False)
        message = output.splitlines()[-1]
        assert f"report/data/{table}" in message and "git" in message
        assert ("missing" in message) == is_deleted
        path.unlink(missing_ok=True)


@pytest.mark.parametrize("result", ["search/*/coverage.csv", "chapter/*/chapter.tex"])
def test_modified_result_stops_every_build_until_deleted(project, finished_run, result):
    (path,) = project.glob(f"results/{result}")
    append_text(path, "\n")
    for _ in range(2):
        assert str(path.relative_to(project)) in run_snakemake_for_error(project, "pdf")
    path.unlink()
    run_snakemake(project, "pdf", *CONFIG_ARGUMENTS)
    assert read_published_files(project) == read_published_files(finished_run)


def test_rendering_of_stale_inputs_is_rejected_regardless_of_mtime(project):
    (record,) = project.glob("results/figures/*/record.json")
    replace_in_file(record, '"numbers.json": "', '"numbers.json": "0')
    message = run_snakemake_for_error(project, "figures")
    assert record.parent.name in message and "numbers.json" in message


def test_build_republishes_files_that_git_restored(project, finished_run):
    commit_all(project)
    append_text(project / "report/source/figures.mplstyle", "xtick.color: red\n")
    append_text(project / "report/source/chapter.md", "\nMy own last word.\n")
    run_snakemake(project, "pdf", *CONFIG_ARGUMENTS)
    expected_files = read_published_files(project)
    assert (
        expected_files["figures/coverage.pdf"]
        != read_published_files(finished_run)["figures/coverage.pdf"]
    )
    run_git(project, "commit", "-qm", "prose", "report/source")
    for pathspec in ("figures", "report"):
        run_git(project, "checkout", "--", pathspec)
        assert parse_job_counts(run_snakemake(project, "pdf", *CONFIG_ARGUMENTS)) == {}
        assert read_published_files(project) == expected_files

    # The chapter embeds the cached figures, not the copies in figures/.
    run_git(project, "checkout", "--", "figures")
    run_snakemake(project, "pdf", "--forcerun", "render_chapter", *CONFIG_ARGUMENTS)
    assert read_published_files(project) == expected_files


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("src/offlist/studies/search/claims.py", "(0.95, ", "(0.01, "),
        ("report/source/sections/abstract.md", "often rerank", "seldom rerank"),
    ],
)
def test_edit_during_a_run_stops_it_without_stale_results(
    project, finished_run, tmp_path, path, old, new
):
    hook_source = f"""import pathlib, sys
if any(argument.endswith("training/measure.py") for argument in sys.orig_argv[:5]):
    file = pathlib.Path({path!r})
    file.write_text(file.read_text().replace({old!r}, {new!r}))
"""
    (tmp_path / "sitecustomize.py").write_text(hook_source)
    arguments = ("pdf", "--forcerun", "tabulate_training")
    message = run_snakemake_for_error(project, *arguments, PYTHONPATH=str(tmp_path))
    assert re.search(f"results/(numbers|figures|chapter)/{KEY_PATTERN}", message)
    replace_in_file(project / path, new, old)
    run_snakemake(project, "pdf", *CONFIG_ARGUMENTS)
    assert read_published_files(project) == read_published_files(finished_run)


@pytest.mark.parametrize("prefix", ["", "./", "figures/../", "{project}/"])
def test_published_path_is_rejected_as_a_target(finished_run, prefix):
    target = prefix.format(project=finished_run) + "report/data/near_minima.csv"
    output = run_snakemake(finished_run, target, *CONFIG_ARGUMENTS, succeeds=False)
    assert "`pdf`" in output and "--list-rules" in output


def test_braces_in_text_and_file_names_are_not_wildcards(project):
    (project / "my corpus").rename(project / "a {key} corpus")
    (project / "report/source/{x}.md").write_text("A draft.")
    arms = dict.fromkeys(("regularized", "contrastive", "likelihood", "ranking"))
    overrides = {"title": "The {key} to {x}", "corpus": "a {key} corpus"}
    overrides["arms"] = arms | {"baseline": {"label": "{y} arm"}}
    (project / "small.yaml").write_text(json.dumps(SMALL_CONFIG | overrides))
    assert "train_model" not in parse_job_counts(
        run_snakemake(project, "pdf", "--forcerun", "render_numbers", *CONFIG_ARGUMENTS)
    )
    text = extract_pdf_text(project / "report/chapter.pdf")
    assert all(phrase in text for phrase in ("The {key} to {x}", "{y} arm", "a {key} corpus"))
    run_snakemake(
        project,
        "train",
        "--until",
        "tokenize_corpus",
        "--forcerun",
        "tokenize_corpus",
        *CONFIG_ARGUMENTS,
    )


@pytest.mark.parametrize("flag", ["--delete-all-output", "--touch", "--cleanup-shadow"])
def test_snakemake_flags_do_not_modify_published_files(project, clone, flag):
    for directory in (project, clone):
        append_text(directory / "report/chapter.tex", "% mine\n")
        initial_files = read_published_files(directory)
        run_snakemake(
            directory,
            *(["pdf"] if flag != "--touch" or directory == project else ["-n"]),
            flag,
            *CONFIG_ARGUMENTS,
        )
        assert read_published_files(directory) == initial_files
    assert "train_model" not in count_planned_jobs(clone, "pdf")


def test_out_above_the_working_directory_modifies_no_other_run(project, tmp_path):
    directory = shutil.copytree(project, tmp_path / "deep/er/checkout")
    for out in (directory / "runs/smoke", tmp_path / "deep/runs/smoke"):
        for name in ("report", "figures", "results"):
            shutil.copytree(project / name, out / name)
    initial_files = read_all_files(directory / "runs/smoke")
    run_snakemake(
        directory, "pdf", *CONFIG_ARGUMENTS, "--config", "out=../../runs/smoke", "title=Another"
    )
    assert read_all_files(directory / "runs/smoke") == initial_files
    assert "Another" in (tmp_path / "deep/runs/smoke/report/chapter.md").read_text()


def test_kill_during_publishing_leaves_no_backups(project, finished_run, tmp_path):
    hook_source = """import os, sys
if any(argument.endswith("publish.py") for argument in sys.orig_argv[:5]):
    def exit_on_rename(event, arguments):
        if event == "os.rename" and str(arguments[1]).endswith("chapter.md"):
            os._exit(9)
    sys.addaudithook(exit_on_rename)
"""
    (tmp_path / "sitecustomize.py").write_text(hook_source)
    run_snakemake(
        project,
        "pdf",
        *CONFIG_ARGUMENTS,
        "--config",
        "title=Another",
        succeeds=False,
        PYTHONPATH=str(tmp_path),
    )
    assert b"Another" in (project / "report/chapter.tex").read_bytes()
    assert not (project / "report/arxiv.tar.gz").exists()
    run_snakemake(project, "arxiv", *CONFIG_ARGUMENTS)
    assert read_published_files(project) == read_published_files(finished_run)


def test_provenance_of_a_removed_stage_is_ignored(project, finished_run):
    record = json.loads((project / "report/data/primer.provenance.json").read_text())
    record["settings"] = {"near_minima": {"tolerance": 0.77}}
    (project / "report/data/zombie.provenance.json").write_text(json.dumps(record))
    run_snakemake(project, "figures", "--forcerun", "render_numbers", *CONFIG_ARGUMENTS)
    assert (project / "report/numbers.json").read_text() == (
        finished_run / "report/numbers.json"
    ).read_text()


def test_job_rejects_an_output_with_another_cache_key(project):
    script = project / "src/offlist/studies/primer/measure.py"
    (directory,) = project.glob("results/primer/*")
    arguments = ("-P", script, "--settings", '{"primer": {"steps": 3}}', "--output", directory)
    run_python(project, *arguments, PYTHONPATH="src")
    append_text(script.with_name("toys.py"), "HIDDEN = 3\n")
    output = run_python(project, *arguments, succeeds=False, PYTHONPATH="src")
    assert str(directory) in extract_error_lines(output)


def test_scripts_run_standalone_on_explicit_paths(project, finished_run):
    def run_script(script, *arguments):
        run_python(project, "-P", script, "--settings", "small.yaml", *arguments, PYTHONPATH="src")

    settings = json.loads((finished_run / "report/numbers.json").read_text())["run"]["settings"]
    (project / "small.yaml").write_text(json.dumps(settings))
    tokens, model, scan = (
        "mine/t.safetensors",
        "mine/baseline-seed0.safetensors",
        "mine/s/baseline-seed0.safetensors",
    )
    run_script("scripts/tokenize_corpus.py", "--corpus", "my corpus", "--output", tokens)
    run_script("scripts/train_model.py", "--tokens", tokens, "--output", model)
    run_script("scripts/scan_model.py", "--tokens", tokens, "--model", model, "--output", scan)
    run_script("src/offlist/studies/search/measure.py", "--scans", scan, "--output", "mine")
    assert (project / "mine/coverage.csv").read_text() == (
        finished_run / "report/data/coverage.csv"
    ).read_text()


def test_conflicting_user_files_stop_the_run_before_the_first_job(tmp_path):
    directory = add_inputs(tmp_path)
    user_files = ["report/chapter.tex", "figures/model.pdf", "report/data/training.csv"]
    for name in user_files:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("mine")
    initial_files = read_all_files(directory)
    output = run_python(
        directory,
        "-c",
        "import offlist.cli; offlist.cli.main()",
        "run",
        *CONFIG_ARGUMENTS,
        succeeds=False,
    )
    assert all(name in output.splitlines()[-1] for name in user_files)
    assert read_all_files(directory) == initial_files


def test_edited_output_is_backed_up_and_deleted_output_is_restored(project, finished_run):
    names = ("explore.ipynb", "chapter.tex", "data/coverage.csv")
    edited_paths = [project / "report" / name for name in names]
    for path in edited_paths:
        append_text(path, "\nmy own line\n")
    (project / "report/chapter.md").unlink()
    output = run_snakemake(project, *CONFIG_ARGUMENTS)
    assert (
        parse_job_counts(output) == {}
        and read_published_files(finished_run).items() < read_published_files(project).items()
    )
    for path in edited_paths:
        (backup,) = path.parent.glob(f"{path.stem}.edited-*{path.suffix}")
        assert backup.name in output
        assert backup.read_text() == path.read_text() + "\nmy own line\n"

    append_text(backup, "and more\n")
    append_text(path, "\nmy own line\n")
    run_snakemake(project, "figures", *CONFIG_ARGUMENTS)
    assert "and more" in backup.read_text() and len(list(path.parent.glob("*.edited-*"))) == 2


def test_template_error_keeps_the_last_published_chapter(project, finished_run):
    append_text(project / "report/source/chapter.md", "{{ mis.baseline }}")
    for _ in range(2):
        assert "mis.baseline" in run_snakemake(project, "pdf", *CONFIG_ARGUMENTS, succeeds=False)
    for path in finished_run.glob("report/chapter.*"):
        assert (project / "report" / path.name).read_bytes() == path.read_bytes()


def test_truncated_model_is_reported_and_tables_are_kept(project, finished_run):
    model = get_model_path(project)
    model.write_bytes(model.read_bytes()[:1000])
    assert model.name in run_snakemake_for_error(project)
    assert read_all_files(project / "report") == read_all_files(finished_run / "report")


def test_prune_rejects_a_config_that_was_never_run(project):
    initial_files = set(project.glob("results/*/*/*.safetensors"))
    arguments = ("prune", *CONFIG_ARGUMENTS, "--config", "train={steps: 5}")
    assert get_model_path(project).parent.name in run_snakemake(project, "-n", *arguments)
    message = extract_error_lines(run_snakemake(project, *arguments, succeeds=False))
    assert get_model_path(project).name in message and "--config" in message
    assert set(project.glob("results/*/*/*.safetensors")) == initial_files


@pytest.mark.parametrize(
    "command_line",
    ["--config a=1 --config b=2", "-C a=1 --config=b=2", "--configfile a --configfiles b"],
)
def test_repeated_config_flag_is_rejected(command_line):
    check_repeated_flags(["--configfile", "a", "--config", "a=1"])
    with pytest.raises(OfflistError, match="--config"):
        check_repeated_flags(command_line.split())


@pytest.mark.parametrize(
    ("settings", "expected_name"),
    [
        (["sedes=[1]"], "`sedes`"),
        (["corpus=nowhere"], "`corpus`"),
        (["title=a: b"], "`title`"),
        (["out=runs/mine", "--config", "title=x"], "--config"),
    ],
)
def test_config_error_is_one_line_without_traceback(finished_run, settings, expected_name):
    output = run_snakemake(finished_run, *CONFIG_ARGUMENTS, "--config", *settings, succeeds=False)
    assert expected_name in extract_error_lines(output.splitlines()[-1])
    assert "Traceback" not in output and "File " not in output


def test_small_corpus_is_rejected_before_training(project):
    (project / "note.txt").write_text("Only a few words here.")
    output = run_snakemake(
        project, "train", *CONFIG_ARGUMENTS, "--config", "corpus=note.txt", succeeds=False
    )
    assert "`landscape.batches`" in extract_error_lines(output) and "Traceback" not in output
    assert not list(project.glob("results/models/*/*"))[1:]


def test_git_ignores_cached_results_in_any_output_directory(tmp_path):
    project = add_inputs(copy_project(tmp_path / "project"))
    run_snakemake(project, "train", *CONFIG_ARGUMENTS, "--config", "out=mine")
    for command in ("init", "add ."):
        subprocess.run(["git", *command.split()], cwd=project, check=True, capture_output=True)
    assert list(project.glob("mine/results/tokens/*/tokens.safetensors"))
    assert not subprocess.check_output(["git", "ls-files", "mine"], cwd=project)
    assert offlist.Explorer(project / "mine").ask("a", "b").minimum.shape == (1, 3)


def test_dry_runs_write_nothing_and_ignore_the_lock(project):
    append_text(project / "report/source/chapter.md", "More.")
    with FileLock(project / "results/lock"):
        initial_files = read_all_files(project)
        assert "coverage.csv" in run_snakemake(project, "--summary", *CONFIG_ARGUMENTS)
        assert "scan_model" in run_snakemake(project, "--dag", "dot", *CONFIG_ARGUMENTS)
        assert "render_chapter" in count_planned_jobs(project)
        assert "train_model" in count_planned_jobs(project, "--config", "out=elsewhere")
        assert read_all_files(project) == initial_files
        assert "`out`" in run_snakemake_for_error(project)


def test_run_exits_when_its_pipe_closes(project):
    append_text(project / "report/source/chapter.md", "More.")
    command = [sys.executable, "-m", "snakemake", "pdf", *CONFIG_ARGUMENTS]
    with subprocess.Popen(
        command, cwd=project, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        assert any(line.startswith(b"total") for line in process.stdout)
        process.stdout.close()
        try:
            process.wait(30)
        finally:
            process.kill()
    run_snakemake(project, "pdf", *CONFIG_ARGUMENTS)
    assert count_planned_jobs(project, "pdf") == {}


def test_slurm_request_includes_all_job_threads(finished_run):
    arguments = (
        "train",
        "-n",
        "--profile",
        "profiles/slurm",
        *CONFIG_ARGUMENTS,
        "--config",
        "threads=512",
        "seeds=[9]",
    )
    assert "cpus_per_task=512" in run_snakemake(finished_run, *arguments)


def test_chapter_names_the_configured_corpus(finished_run):
    text = extract_pdf_text(finished_run / "report/chapter.pdf")
    assert "my corpus" in text and "Presidency" not in text


def test_documented_steps_add_a_study(project):
    page = (ROOT / "docs/studies.md").read_text()
    new_files = re.findall(r"(?m)^`(\S+)`:\n\n```\w+\n((?s:.*?))```", page)
    insertions = re.findall(
        r"(?m)^Add to `(\S+)`, (?:above `(.+)`|at the end):\n\n```\w+\n(.*\n)```", page
    )
    assert (len(new_files), len(insertions)) == (3, 2)
    for name, text in new_files:
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    for name, anchor, line in insertions:
        text = (project / name).read_text()
        (project / name).write_text(
            text.replace(anchor, line + anchor) if anchor else f"{text}\n{line}"
        )
    assert "scan_model" not in parse_job_counts(run_snakemake(project, "pdf", *CONFIG_ARGUMENTS))
    claims = {
        claim["id"]: claim for claim in json.loads((project / "report/claims.json").read_text())
    }
    assert 0 < claims["list_knows_words"]["measured"] < 1
    text = extract_pdf_text(project / "report/chapter.pdf")
    assert all(
        phrase in text for phrase in ("The list holds the true word", "True word on the list")
    )
    assert "../figures/listed_bars.svg" in (project / "report/chapter.md").read_text()


@pytest.fixture
def format_1_run(tmp_path):
    """A small run of release 0.1.0 without rendered files, and its Explorer's stored answer."""
    return extract_stored_sample("release_0.1.0", tmp_path / "old")


def test_format_1_run_gives_the_same_answers_and_numbers(format_1_run):
    answer = offlist.Explorer(format_1_run).ask("ta ke mo", "bud ri")
    for name, table in json.loads((format_1_run / "answer.json").read_text()).items():
        columns = getattr(answer, name).to_dict("list")
        assert columns == table | {"energy": pytest.approx(table["energy"], rel=1e-4)}
    stored_summary = json.loads((format_1_run / "report/numbers.json").read_text())
    results = Results(format_1_run.glob("report/data/*.provenance.json"), stored_summary["labels"])
    current_numbers = json.loads(summarize_results(results, MODULES)["numbers.json"])["numbers"]
    measurements = {
        name: number
        for name, number in stored_summary["numbers"].items()
        if number["table"].endswith(".csv")
    }
    # A claim's statistic may change between releases, but a measurement may not.
    measurements = {
        name: number
        for name, number in measurements.items()
        if not name.startswith(("claim", "counter"))
    }
    assert len(measurements) > 300 and measurements.items() <= current_numbers.items()


def test_build_in_a_format_1_directory_backs_up_replaced_files(format_1_run, project):
    shutil.rmtree(project / "report/data")
    shutil.rmtree(project / "report/manifests")
    shutil.copytree(format_1_run / "report", project / "report", dirs_exist_ok=True)
    run_snakemake(project, "figures", *CONFIG_ARGUMENTS)
    assert set(read_all_files(format_1_run / "report/data").values()) <= set(
        read_all_files(project / "report/data").values()
    )


def test_failed_format_is_withdrawn_and_the_others_are_published(project):
    report, source = project / "report", project / "report/source/chapter.md"
    append_text(source, "\nЮг\n")
    assert "chapter.tex" in run_snakemake(project, *CONFIG_ARGUMENTS)
    assert "Юг" in (report / "chapter.md").read_text() and (report / "chapter.docx").exists()
    assert not [*report.glob("*.tex"), *report.glob("*.bbl"), *report.glob("*.gz")]
    assert "arxiv.tar.gz" in run_snakemake_for_error(project, "arxiv")
    replace_in_file(source, "Юг", "South")
    run_snakemake(project, "arxiv", *CONFIG_ARGUMENTS)
    assert "South" in (report / "chapter.tex").read_text() and (report / "arxiv.tar.gz").exists()
