"""The package's public names, documentation and dependencies."""

import inspect
import re
import subprocess
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
from helpers import ROOT, copy_project, run_python
from packaging.requirements import Requirement
from packaging.version import Version

import offlist
from offlist.plumbing import requirements

USAGE_SCRIPT = """import importlib.util, sys, numpy, offlist, torch
absent_modules = "snakemake", "pypandoc", "nbclient", "typst", "matplotlib"
assert not any(map(importlib.util.find_spec, absent_modules))
from tiny_decoder import VOCAB_SIZE, run_generate, compute_table_reward, build_reward_processor
proposal = offlist.score_alone(lambda context, token_ids: token_ids, VOCAB_SIZE)
for processor in (
    offlist.Probe(build_reward_processor(1)),
    offlist.CertifiedSearch(compute_table_reward, 1, temperature=1),
    offlist.AwareSearch(compute_table_reward, 1, proposal),
):
    run_generate(processor)
    result = processor.audit(top_p=[0.9], mass=True)
    print(len(result.coverage), result)
offlist.AwareList(numpy.eye(9), 2, 4)
offlist.certified_search([0.0], lambda actions: {}, {"policy": 1})
from tiny_chat import TEXT_PROMPTS, build_model, build_tokenizer
searches = {"unguided": None, "prompted": offlist.Prompted("w3", processor)}
offlist.compare_searches(
    build_model(), build_tokenizer(), TEXT_PROMPTS, compute_table_reward, searches, max_new_tokens=2
).report(sys.argv[1])
assert "offlist.plumbing.schema" not in sys.modules  # which needs pydantic
try:
    result.plot()
except ImportError as error:
    print(error)
"""


def test_package_exposes_names_version_and_documented_parameters():
    assert {"audit", "AwareSearch", "__version__"} <= set(dir(offlist))
    assert f"version: {offlist.__version__}" in (ROOT / "CITATION.cff").read_text()
    classes = [offlist.Probe, offlist.CertifiedSearch, offlist.AwareSearch, offlist.AwareList]
    comparing = [offlist.Prompted, offlist.compare_searches]
    for member in [*classes, *comparing, offlist.score_alone, offlist.audit, offlist.Probe.audit]:
        names = set(inspect.signature(member).parameters) - {"self"}
        assert names <= set(re.findall(r"\w+", member.__doc__)) and "arguments" not in names
    assert "temperature" in inspect.signature(offlist.Probe.audit).parameters


def test_old_numpy_is_rejected_before_generation(monkeypatch):
    monkeypatch.setattr(requirements, "version", lambda name: "1.26.4")
    requirements.require_version.cache_clear()
    with pytest.raises(ImportError, match=r"numpy 2\.0\b.*1\.26\.4"):
        offlist.Probe(print)


@pytest.mark.parametrize(
    ("name", "version"), [("torch", "2.8.0"), ("torch", "2.14.1"), ("tokenizers", "0.22.0")]
)
def test_requirements_allow_other_supported_versions(name, version):
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    requirements_by_name = {
        requirement.name: requirement for requirement in map(Requirement, dependencies)
    }
    assert (
        version in requirements_by_name[name].specifier
        and "transformers" not in requirements_by_name
    )
    assert f"\n{name}==" in (ROOT / "constraints.txt").read_text()


def test_requirements_exclude_the_next_major_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    for requirement in (Requirement(line) for group in groups for line in group):
        if requirement.name != "offlist":
            tested_version = Version(metadata.version(requirement.name))
            assert tested_version in requirement.specifier, requirement
            assert f"{tested_version.major + 1}.0.1" not in requirement.specifier, requirement


def collect_transitive_dependencies(*root_names):
    """Return `root_names` and the distributions that they require, without extras."""
    names = list(root_names)
    for name in names:
        for requirement in map(Requirement, metadata.requires(name) or []):
            is_required = not requirement.marker or requirement.marker.evaluate({"extra": ""})
            if is_required and requirement.name not in names:
                names.append(requirement.name)
    return names


@pytest.mark.slow
def test_library_works_without_workflow_dependencies(tmp_path):
    page = (ROOT / "docs/own-text-and-machines.md").read_text().partition("## The library alone")[2]
    documented_names = re.findall(r'"(\w+)>=', page.partition("pip install --no-deps .")[0])
    assert len(documented_names) == 3

    # Link the packages into a new environment, so that nothing is downloaded.
    venv.create(venv_directory := tmp_path / "venv", symlinks=True)
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": venv_directory}))
    package_names = collect_transitive_dependencies(*documented_names, "torch", "transformers")
    for package in map(metadata.distribution, package_names):
        for top_level_name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site_packages / top_level_name).exists():
                (site_packages / top_level_name).symlink_to(package.locate_file(top_level_name))
    project = copy_project(tmp_path / "project")
    (project / "report/data").mkdir()
    run_python(project, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path)
    python = venv_directory / "bin/python"
    run_python(
        tmp_path,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-index",
        *tmp_path.glob("*.whl"),
    )

    output = subprocess.check_output(
        [python, "-E", "-c", USAGE_SCRIPT, tmp_path], cwd=ROOT / "tests", text=True
    )
    assert output.count("30 positions") == 3 and "matplotlib" in output
    assert "2 decoding methods" in (tmp_path / "comparison.html").read_text("utf-8")
