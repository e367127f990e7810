"""No published file outlives its inputs, and a user's files are covered by reruns."""

import re
import sys
from pathlib import Path

import pytest
from helpers import (
    CONFIG_ARGUMENTS,
    append_text,
    count_planned_jobs,
    parse_job_counts,
    read_published_files,
    run_python,
    run_snakemake,
)

from offlist.pipeline import job
from offlist.pipeline.publishing.publication import Publication, RenderStage
from offlist.pipeline.publishing.publish import publish_results
from offlist.plumbing.files import write_atomically

INPUT_GROUPS = {"figures": [], "chapter": ["figures"], "arxiv": ["chapter"]}
PENALTY_SOURCE = """from pathlib import Path
def penalty(batch, generator):
    return float(Path("inputs/{scale}.txt").read_text()) * batch.states.square().mean()
"""
KILL_AFTER_OUTPUT = """import atexit, os, signal, sys
if any(argument.endswith("render_arxiv.py") for argument in sys.orig_argv[:5]):
    atexit.register(os.killpg, 0, signal.SIGKILL)
"""


def publish_version(out, version, *groups, source_digest=None):
    publications = []
    for group in groups:
        write_atomically(path := out / f"results/{group}/{group}.txt", f"{group} {version}")
        publications.append(Publication(name=group, folder=Path("report"), files=[path]))
    stages = [
        RenderStage(
            name=name,
            directory=Path("report"),
            target=name,
            input_groups=input_groups,
            source_digest=source_digest,
        )
        for name, input_groups in INPUT_GROUPS.items()
    ]
    publish_results(publications, stages=stages, out=out)
    return {path.read_text() for path in out.glob("report/*.txt")}


def test_withdrawal_is_transitive_and_backs_up_edits(tmp_path, capsys):
    first_version = publish_version(tmp_path, 1, *INPUT_GROUPS)
    assert publish_version(tmp_path, 1, "figures") == first_version
    append_text(tmp_path / "report/chapter.txt", " edited")
    assert publish_version(tmp_path, 2, "figures") == {"figures 2", "chapter 1 edited"}
    assert not (tmp_path / "report/chapter.txt").exists()
    assert "arxiv.txt" in capsys.readouterr().err


def test_earlier_version_beside_a_current_manifest_is_withdrawn(tmp_path):
    for version in (1, 2):
        publish_version(tmp_path, version, "figures", "chapter")
    write_atomically(tmp_path / "report/chapter.txt", "chapter 1")
    assert publish_version(tmp_path, 2, "figures") == {"figures 2"}


def test_rendering_of_earlier_prose_is_kept_and_named(tmp_path, capsys):
    first_version = publish_version(tmp_path, 1, "figures", "chapter", source_digest="a")
    for source_digest in "ab":
        assert publish_version(tmp_path, 1, "figures", source_digest=source_digest) == first_version
        assert ("chapter.txt" in capsys.readouterr().err) == (source_digest == "b")


def test_job_discards_its_output_if_a_source_changes(tmp_path, monkeypatch):
    write_atomically(source := tmp_path / "scale.txt", "1")

    def write_output(output: Path) -> None:
        write_atomically(source, "2")
        write_atomically(output, source.read_text())

    output = tmp_path / "model"
    monkeypatch.setattr(sys, "argv", ["job.py", f"--sources={source}", f"--output={output}"])
    with pytest.raises(SystemExit, match=r"scale\.txt"):
        job.run_job(write_output)
    assert not output.exists()


@pytest.mark.parametrize("statement", ["json.loads('x')", "open('missing')", "bytearray(2**62)"])
def test_failed_job_logs_the_traceback(tmp_path, statement):
    imports = "import json\nfrom offlist.pipeline.job import run_job"
    code = f"{imports}\ndef raise_error() -> None: {statement}\nrun_job(raise_error)"
    assert ", in raise_error" in run_python(tmp_path, "-c", code, succeeds=False)


@pytest.mark.slow
def test_figures_of_another_tolerance_withdraw_every_older_rendering(project):
    append_text(project / "report/chapter.tex", "% my edit\n")
    output = run_snakemake(
        project, "figures", *CONFIG_ARGUMENTS, "--config", "near_minima={tolerance: 0.5}"
    )
    (backup,) = project.glob("report/chapter.edited-*.tex")
    assert backup.read_text().endswith("% my edit\n")
    names = {path.name for path in project.glob("report/*.*")}
    assert names == {"numbers.json", "claims.json", backup.name}
    assert all(name in output for name in ("chapter.md", "arxiv.tar.gz", "explore.ipynb"))


@pytest.mark.slow
def test_notebook_reruns_when_its_input_file_changes(project):
    source = project / "report/source/explore.py"
    cell = (
        "value = 7 * int(open('mine.csv').read())\nopen('saved.csv', 'w').write(str(value))\nvalue"
    )
    source.write_text(source.read_text().partition("# %%")[0] + f"# %%\n{cell}\n")
    for value in (6, 8):
        (project / "report/mine.csv").write_text(str(value))
        assert parse_job_counts(run_snakemake(project, "notebook", *CONFIG_ARGUMENTS)) == {
            "render_notebook": 1
        }
        assert f'"{7 * value}"' in (project / "report/explore.ipynb").read_text()
        assert (project / "report/saved.csv").read_text() == str(7 * value)
    assert count_planned_jobs(project) == {} and (project / "report/chapter.md").exists()


@pytest.mark.slow
def test_editing_a_penalty_dependency_retrains_only_its_arm(project):
    write_atomically(project / "src/offlist/penalties/mine.py", PENALTY_SOURCE)
    write_atomically(scale := project / "inputs/{scale}.txt", "1")
    arms = "regularized: null, contrastive: null, likelihood: null, ranking: null"
    config = (project / "small.yaml").read_text().replace("arms:\n- baseline\n", "")
    config += f"arms: {{{arms}, mine: {{penalty: mine, depends_on: [inputs]}}}}\n"
    write_atomically(project / "small.yaml", config)
    assert parse_job_counts(run_snakemake(project, "train", *CONFIG_ARGUMENTS))["train_model"] == 1
    scale.write_text("1")
    assert count_planned_jobs(project, "train") == {}
    scale.write_text("2")
    output = run_snakemake(project, "-n", "train", *CONFIG_ARGUMENTS)
    assert set(re.findall(r"output: results/models/\w+/(\w+)-seed0", output)) == {"mine"}


@pytest.mark.slow
def test_report_and_delete_all_output_work_after_a_kill(project, finished_run, tmp_path):
    write_atomically(tmp_path / "sitecustomize.py", KILL_AFTER_OUTPUT)
    launcher_source = (
        "import os, runpy; os.setsid(); runpy.run_module('snakemake', run_name='__main__')"
    )
    arguments = ("-c", launcher_source, "arxiv", "--forcerun", "render_arxiv", *CONFIG_ARGUMENTS)
    run_python(project, *arguments, succeeds=False, PYTHONPATH=str(tmp_path))
    run_snakemake(project, *CONFIG_ARGUMENTS)
    assert list(project.glob(".snakemake/incomplete/*"))
    run_snakemake(project, "--report", "report.html", *CONFIG_ARGUMENTS)
    assert "coverage.svg" in (project / "report.html").read_text()
    run_snakemake(project, "--delete-all-output", *CONFIG_ARGUMENTS)
    assert not list(project.glob("results/arxiv/*/*"))
    assert read_published_files(project) == read_published_files(finished_run)
