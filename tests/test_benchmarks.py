"""Every benchmark runs once at a tiny size. The tests check its rows, never its timings."""

import os
import re
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
from helpers import CONFIG_ARGUMENTS, ROOT, TINY_CONFIG, add_inputs
from tiny_hub import ROLES, get_snapshot_path, populate_hub_cache

from offlist.pipeline.config.loading import load_config

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="The benchmarks use Linux interfaces."),
]
DURATION_PATTERN = r"[\d.e+-]+ m?s"
USAGE_PATTERN = r"[\d.]+ s, [\d,]+ MB"
ROW_NAMES_BY_BENCHMARK = {
    "quality": ["training, to GPT-2's cross-entropy"],
    "step": ["training, per step"],
    "scan": ["exact scan, per position"],
    "aware": ["`AwareList`, in blocks of 16", "`AwareList`, one position at a time"],
    "audit": ["`offlist.audit`, 8 × 2,000", "`offlist.audit`, 200 × 50"],
    "look-ahead": ["look-ahead, per position"],
    "probe": ["`generate` with `Probe`, batch of 1", "`generate` with `Probe`, batch of 32"],
}
PDF_CASE, DOCX_CASE = "`pdf`, after an edit of the prose", "`docx`, after an edit of the prose"


@pytest.fixture(scope="module", autouse=True)
def benchmark_environment():
    """`benchmarks` is importable, its commands are on PATH, and nothing can be downloaded."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(ROOT)
        monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        yield


@pytest.fixture(scope="module")
def workload(tmp_path_factory, benchmark_environment):
    directory = add_inputs(tmp_path_factory.mktemp("benchmarks"))
    populate_hub_cache(directory / "hub")
    return import_module("benchmarks.workload").Workload(
        is_tiny=True,
        config_overrides=TINY_CONFIG | {"guided": {"steps": 3}},
        corpus=str(directory / "my corpus"),
        local_models={role: str(get_snapshot_path(directory / "hub", role)) for role in ROLES},
    )


@pytest.fixture
def project_workload(workload, finished_run):
    """The workload for benchmarks that run Snakemake, on copies of the shared finished run."""
    return replace(workload, finished_project=finished_run, snakemake_arguments=CONFIG_ARGUMENTS)


def parse_table(capsys):
    """Return the printed Markdown table's rows, each as a dictionary by column name."""
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]


def assert_timed_rows(rows, expected_names):
    assert [row["Benchmark"] for row in rows] == expected_names
    for row in rows:
        assert re.fullmatch(DURATION_PATTERN, row["Our time"])
        has_reference = row["Reference"] != "–"
        assert bool(re.fullmatch(DURATION_PATTERN, row["Reference time"])) == has_reference
        assert row["Speed-up"].endswith("×") == has_reference


def test_every_comparison_benchmark_has_a_test():
    benchmark_names = import_module("benchmarks.__main__").BENCHMARKS
    assert set(benchmark_names) == {*ROW_NAMES_BY_BENCHMARK, "commands"}


@pytest.mark.parametrize("name", ROW_NAMES_BY_BENCHMARK)
def test_comparison_benchmark_prints_expected_rows(name, workload, capsys):
    import_module("benchmarks.__main__").main(["--only", name], workload)
    assert_timed_rows(parse_table(capsys), ROW_NAMES_BY_BENCHMARK[name])


def test_commands_benchmark_prints_expected_rows(project_workload, capsys):
    import_module("benchmarks.__main__").main(["--only", "commands"], project_workload)
    expected_names = ["the default run, cold, `--cores 8`", "a no-op run"]
    expected_names += ["the PDF after a prose edit", "`offlist --help`"]
    assert_timed_rows(parse_table(capsys), expected_names)


def test_search_benchmarks_print_expected_rows(workload, capsys):
    searches = import_module("benchmarks.searches")
    searches.main(["--only", *searches.BENCHMARKS], workload)
    rows = parse_table(capsys)
    names = [
        f"{rule.name}, batch of 2, prompts of {min(size.prompt_length, 12)}"
        for rule, size in searches.CACHED_CASES
    ]
    names += ["encoder's probability, batch of 2, prompts of 8"]
    assert all("2 of 2 texts equal" in row["Note"] for row in rows[: len(names)])
    names += ["`AwareSearch` of 20, encoder's cosine, batch of 2"]
    names += [
        f"{name}, batch of 2" for name in import_module("benchmarks.search_overhead").SEARCH_OPTIONS
    ]
    names += [
        "RAD's rule, β = 30, batch of 2, prompts of 8",
        "ARGS's rule, batch of 2, prompts of 12",
    ]
    assert_timed_rows(rows, names)


def test_scaling_prints_every_stage(workload, capsys):
    import_module("benchmarks.scaling").main(["--only", "default sizes"], workload)
    (row,) = parse_table(capsys)
    assert row.pop("Case") == "default sizes"
    assert list(row) == ["Tokenize", "Train", "Scan", "Repair", "Tables", "Render"]
    assert all(re.fullmatch(USAGE_PATTERN, cell) for cell in row.values())


def test_scaling_cases_have_valid_configs(workload):
    scaling = import_module("benchmarks.scaling")
    for overrides, _ in scaling.CASES.values():
        config = load_config(scaling.BASE_CONFIG | overrides | {"corpus": workload.corpus})
        assert list(config.build_run_configs()) == ["baseline-seed100"]


def test_growth_prints_both_scales(workload, capsys):
    import_module("benchmarks.growth").main(["--only", "`certified_search`"], workload)
    (row,) = parse_table(capsys)
    assert row.pop("Case").startswith("`certified_search`")
    assert list(row) == ["Base size", "Ten times"]
    assert all(re.fullmatch(USAGE_PATTERN, cell) for cell in row.values())


def test_growth_measures_library_and_audit_cases(workload):
    growth = import_module("benchmarks.growth")
    for case_name in sorted(growth.CASES.keys() - {PDF_CASE, DOCX_CASE}):
        assert re.fullmatch(USAGE_PATTERN, growth.measure_case(case_name, workload, 1)), case_name


def test_growth_measures_rendering_case(project_workload):
    """Both cases share their code, and the commands benchmark already renders the PDF."""
    growth = import_module("benchmarks.growth")
    assert re.fullmatch(USAGE_PATTERN, growth.measure_case(DOCX_CASE, project_workload, 1))
