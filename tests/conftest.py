import os
import shutil

import numpy as np
import pytest
import torch
from filelock import FileLock
from helpers import (
    CONFIG_ARGUMENTS,
    TINY_CONFIG,
    add_inputs,
    copy_project,
    generate_documents,
    run_python,
    use_fast_figure_style,
)
from hypothesis import settings

from offlist.data.corpus import Corpus
from offlist.data.tokenize import tokenize_corpus
from offlist.model.network import Network
from offlist.pipeline.config.loading import load_config

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
torch.set_num_threads(1)

# Slowest first, so that the workers finish together. The second needs no `finished_run`, so its
# worker does not wait for the first to build it.
SLOWEST_MODULES = ("publishing", "claims", "guided", "smoke", "reruns", "sequences", "formats")


def pytest_collection_modifyitems(items):
    index_by_stem = {f"test_{name}": index for index, name in enumerate(SLOWEST_MODULES)}
    items.sort(key=lambda item: index_by_stem.get(item.path.stem, len(index_by_stem)))


@pytest.fixture(scope="session")
def config():
    return load_config(TINY_CONFIG)


@pytest.fixture(scope="session")
def tokens(config):
    return tokenize_corpus(Corpus(generate_documents()), config.vocabulary)


@pytest.fixture(scope="session")
def tokens_file(tokens, tmp_path_factory):
    path = tmp_path_factory.mktemp("tokens") / "tokens.safetensors"
    tokens.save(path)
    return path


@pytest.fixture(scope="session")
def network(config, tokens):
    """A frozen network with noise on every weight, so that zero-initialized layers contribute."""
    torch.manual_seed(0)
    network = Network(config.model, tokens.vocab_size).requires_grad_(False)
    for parameter in network.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return network


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """The project directory of a completed small run, shared read-only by all workers."""
    base_directory = tmp_path_factory.getbasetemp()
    project = (
        base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory
    ) / "built"
    with FileLock(f"{project}.lock"):
        if not project.exists():
            use_fast_figure_style(add_inputs(copy_project(project)))
            # Not a fork: the runs that are compared with this one must have another hash seed.
            run_python(project, "-m", "snakemake", "--cores", "1", *CONFIG_ARGUMENTS)
    return project


@pytest.fixture
def project(finished_run, tmp_path):
    """A writable copy of `finished_run` in another directory."""
    return shutil.copytree(finished_run, tmp_path / "moved")


@pytest.fixture
def clone(finished_run, tmp_path):
    """A copy of `finished_run` without git-ignored results, and with new modification times."""
    ignored = shutil.ignore_patterns("results", ".snakemake")
    return shutil.copytree(
        finished_run, tmp_path / "clone", ignore=ignored, copy_function=shutil.copy
    )
