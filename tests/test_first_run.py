"""The installer's checks, the console output, and `offlist compare`."""

import errno
import json
import os
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from helpers import ROOT, append_text, run_python
from results_builder import ResultsBuilder

from offlist.cli import main
from offlist.pipeline import console, job, launch
from offlist.plumbing.errors import DISK_FULL_MESSAGE


@pytest.fixture
def installer(tmp_path):
    """A function that executes ./run with stub system programs and a Python that logs its calls."""
    for name in ("run", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    python_stub = """echo "$*" >> calls
case "$*" in
*venv*) mkdir -p .venv/bin && cp "$0" .venv/bin/python ;;
*--index-url*) exit ${UNREACHABLE:-0} ;;
-c*) exit ${TOO_NEW:-0} ;;
esac"""

    def run_installer(system="Linux x86_64", gpu="exit 9", **environment):
        name, machine = system.split()
        programs = {
            "uname": f"case $1 in -s) echo {name};; -m) echo {machine};; *) echo {system};; esac",
            "sw_vers": "echo 13.6",
            "getconf": "echo glibc 2.36",
            "nvidia-smi": gpu,
            "python-stub": python_stub,
        }
        for program, script in programs.items():
            (tmp_path / program).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / program).chmod(0o755)
        (tmp_path / "calls").write_text("")
        environment = (
            {"HOME": str(tmp_path)}
            | environment
            | {
                "PATH": f"{tmp_path}:{os.environ['PATH']}",
                "PYTHON": str(tmp_path / "python-stub"),
            }
        )
        process = subprocess.run(
            ["./run", "true"], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        pip_installs = [
            line for line in (tmp_path / "calls").read_text().splitlines() if "pip install" in line
        ]
        return process.returncode, process.stderr, pip_installs

    return run_installer


@pytest.mark.parametrize(
    ("machine", "expected_text"),
    [
        ({"system": "Darwin x86_64"}, "Apple silicon"),
        ({"system": "Darwin arm64"}, "macOS 14"),
        ({"system": "MINGW64_NT x86_64"}, "WSL"),
        ({"TOO_NEW": "1"}, "3.13"),
    ],
)
def test_unsupported_system_is_rejected_in_one_line_before_any_download(
    installer, machine, expected_text
):
    status, message, pip_installs = installer(**machine)
    assert (status, pip_installs, len(message.splitlines())) == (
        1,
        [],
        1,
    ) and expected_text in message


@pytest.mark.parametrize(
    ("machine", "is_cpu_build", "expected_text"),
    [
        ({}, True, "OFFLIST_TORCH=cuda"),
        ({"UNREACHABLE": "1"}, True, "3 GB"),
        ({"gpu": "echo 580.65.06, 9.0"}, False, "3 GB"),
        # More output than a pipe buffers.
        ({"gpu": "yes '590.1, 7.5' | head -n 20000"}, False, "3 GB"),
        ({"gpu": "echo 575.57.08, 9.0"}, True, "580"),
        ({"gpu": "echo 580.65.06, 7.0"}, True, "Turing"),
        # A driver that is too old to support the query.
        ({"gpu": '[ "$1" = -L ] && echo GPU 0: Tesla'}, True, "580"),
        ({"OFFLIST_TORCH": "cuda"}, False, "3 GB"),
        ({"OFFLIST_TORCH": "cpu", "gpu": "echo 580.65.06, 9.0"}, True, "CPU"),
    ],
)
def test_cuda_is_installed_for_a_supported_gpu_or_on_request(
    installer, machine, is_cpu_build, expected_text
):
    status, message, pip_installs = installer(**machine)
    assert (status, "whl/cpu" in pip_installs[0]) == (0, is_cpu_build) and expected_text in message
    assert pip_installs[-1].endswith(".[dev]")


def test_torch_override_replaces_the_installed_build_and_persists(installer, tmp_path):
    assert len(installer()[2]) == 2
    assert len(installer(OFFLIST_TORCH="cuda")[2]) == 1
    assert installer()[2] == installer(OFFLIST_TORCH="cuda")[2] == []
    append_text(tmp_path / "constraints.txt", "# changed\n")
    assert len(installer()[2]) == 1


def test_unwritable_home_or_checkout_is_reported_in_one_line(installer, tmp_path):
    # Use files in place of the directories, because permissions do not restrict root.
    for name in (".venv", "home"):
        (tmp_path / name).touch()
    for machine, expected_text in [
        ({"HOME": str(tmp_path / "home")}, "XDG_CACHE_HOME"),
        ({}, ".venv"),
    ]:
        status, message, pip_installs = installer(**machine)
        assert (status, pip_installs, len(message.splitlines())) == (
            1,
            [],
            1,
        ) and expected_text in message


def test_run_command_reports_an_unwritable_cache_directory(tmp_path, monkeypatch, capsys):
    (tmp_path / "cache").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(launch.os, "execv", lambda *arguments: pytest.fail("Snakemake started"))
    assert main(["run"]) == 2
    message = capsys.readouterr().err
    assert "XDG_CACHE_HOME" in message and os.strerror(errno.EEXIST) in message


@pytest.mark.slow
def test_run_command_ignores_a_foreign_profile_and_checks_the_working_directory(tmp_path):
    (tmp_path / "profiles/default").mkdir(parents=True)
    (tmp_path / "profiles/default/config.yaml").write_text("keep-going: true\n")
    command = ("-c", "import offlist.cli; offlist.cli.main()", "run", "primer", "--preset", "smoke")
    run_python(tmp_path, *command, "--config", "primer={steps: 1}")
    assert list(tmp_path.glob("runs/smoke/results/primer/*/primer.csv"))
    shutil.rmtree(tmp_path / ".snakemake")
    (tmp_path / ".snakemake").touch()
    output = run_python(tmp_path, *command, succeeds=False)
    assert "--directory" in output.splitlines()[-1] and "Traceback" not in output


def test_readme_warns_that_the_conda_environment_includes_cuda():
    (line,) = (
        line for line in (ROOT / "README.md").read_text().splitlines() if "micromamba" in line
    )
    assert "CUDA" in line


def test_console_estimates_remaining_time_and_reports_changed_verdicts(
    tmp_path, monkeypatch, capsys
):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(console, "time", clock)
    progress_console, now = console.Console({"train": 10}, tmp_path), 0

    def write_claims(verdict):
        (tmp_path / "claims.json").write_text(json.dumps([{"id": "a", "verdict": verdict}]))

    progress_console.set_planned_jobs({"train": 2, "pdf": 1})
    write_claims("reproduced")
    progress_console.start(live=True)
    for job_id, (rule, seconds) in enumerate([("train", 30), ("train", 30), ("pdf", 3)]):
        progress_console.record_job_start(job_id, rule)
        now += seconds
        progress_console.record_job_finish(job_id)
    write_claims("not_reproduced")
    progress_console.finish(succeeded=True)
    lines = capsys.readouterr().err.splitlines()
    assert lines[0] == "1 of 3 jobs, about 33 s left"
    assert re.search(r"\ba\b.* reproduced.* not reproduced", lines[-2])
    assert lines[-1].endswith("chapter.pdf")


def test_full_disk_is_reported_in_one_line(monkeypatch):
    def raise_disk_full():
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(sys, "argv", ["job", "--output", "a"])
    with pytest.raises(SystemExit, match=DISK_FULL_MESSAGE):
        job.run_job(raise_disk_full)


def test_compare_lists_changed_settings_verdicts_and_numbers(tmp_path, capsys):
    ResultsBuilder(baseline := tmp_path / "first").write_summary()
    summary = json.loads((baseline / "report/numbers.json").read_text())
    summary["run"]["settings"]["train"]["steps"] = 7
    summary["claims"]["world_misses"]["verdict"] = "not_reproduced"
    summary["numbers"]["claim.world_misses"] |= {"value": 0.2, "low": 0.1, "high": 0.3}
    summary["numbers"]["claim.steered_misses"] |= {"value": 0.5, "low": 0, "high": 1}
    (tmp_path / "report").mkdir()
    (tmp_path / "report/numbers.json").write_text(json.dumps(summary))
    assert main(["compare", str(baseline), str(tmp_path)]) == 0
    changes = [line for line in capsys.readouterr().out.splitlines() if line.startswith("  ")]
    assert [line.rpartition(" → ")[2] for line in changes] == [
        "7",
        "not reproduced",
        "20% (10% to 30%)",
    ]
    assert main(["compare", str(baseline), str(tmp_path / "report")]) == 2
