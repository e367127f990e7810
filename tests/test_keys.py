"""Which code a cache key covers."""

import pkgutil
import re
from importlib.util import find_spec

import pytest
from helpers import ROOT

from offlist.pipeline.cache.source_code import (
    clear_source_cache,
    compute_code_digest,
    find_hashed_modules,
    find_imports,
)
from offlist.pipeline.cache.unhashed_modules import UNHASHED_MODULES
from offlist.plumbing.bundle import PACKAGE_DIRECTORY

SOURCE_BY_PATH = {
    "pack/__init__.py": "A = 1",
    "pack/helper.py": "B = 1",
    "pack/inner/__init__.py": "C = 1",
    "pack/inner/deep.py": "from ..helper import B\nD = 1",
    "outside.py": "E = 1",
    "unused.py": "F = 1",
}


@pytest.fixture
def entry_digest(tmp_path, monkeypatch):
    """A function that writes a package with the given entry module, and returns its digest."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    def compute_entry_digest(entry_source, **source_overrides):
        for name, text in (
            SOURCE_BY_PATH | {"pack/entry.py": entry_source} | source_overrides
        ).items():
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / name).write_text(text)
        clear_source_cache()
        return compute_code_digest(tmp_path / "pack/entry.py")

    return compute_entry_digest


@pytest.mark.parametrize(
    ("entry_source", "imported_path"),
    [
        ("pass", "pack/__init__.py"),
        ("from .helper import B", "pack/helper.py"),
        ("from . import helper", "pack/helper.py"),
        ("from .inner import C", "pack/inner/__init__.py"),
        ("from .inner.deep import *", "pack/helper.py"),
        ("import os, pack.inner.deep as d", "pack/inner/__init__.py"),
        ("def f():\n    from pack import (\n helper, # )\n)", "pack/helper.py"),
        ("x = 1; import outside", "outside.py"),
    ],
)
def test_digest_covers_every_import_form(entry_digest, entry_source, imported_path):
    assert entry_digest(entry_source) != entry_digest(entry_source, **{imported_path: "X = 2"})
    assert entry_digest(entry_source) == entry_digest(entry_source, **{"unused.py": "X = 2"})


def test_public_name_resolves_to_its_module(tmp_path):
    (tmp_path / "a.py").write_text("from offlist import audit")
    assert PACKAGE_DIRECTORY / "auditing/arrays.py" in find_transitive_imports(tmp_path / "a.py")


def test_digest_ignores_comments_docstrings_and_formatting(entry_digest):
    expected_digest = entry_digest("def f(x):\n    return g(x, 'a')")
    commented_source = (
        '"""A."""\n\n# b\ndef f(x):\n    """C."""\n    return g(\n  x,\n  "a",\n)  # d'
    )
    assert entry_digest(commented_source) == expected_digest
    for expression in ("g('a', x)", "g(x, 'b')", "g(x)('a')", "g((x, 'a'))", "g(x, b'a')"):
        assert entry_digest(f"def f(x):\n    return {expression}") != expected_digest


def test_digest_ignores_message_text_and_unhashed_imports(entry_digest):
    source = """from offlist.plumbing.{} import log_info
def f(x):
    log_info({})
    log_debug(f"{} {{g(x)}}")
    if x > 1:
        raise ValueError({})
"""
    expected_digest = entry_digest(original_source := source.format("log", "'b'", "c", "'d'"))
    assert entry_digest(source.format("files", "f'f'", "g", "f'{x} h'")) == expected_digest
    for old, new in [("x > 1", "x > 2"), ("ValueError", "KeyError"), ("g(x)", "h(x)")]:
        assert entry_digest(original_source.replace(old, new)) != expected_digest


def test_keys_cover_the_modules_that_determine_values_and_no_listed_module():
    job_scripts = [*(ROOT / "scripts").glob("*.py"), *PACKAGE_DIRECTORY.glob("studies/*/*.py")]
    hashed_modules = set(find_hashed_modules(*job_scripts))
    for name in ("plumbing/kernels.py", "pipeline/tabulate.py", "model/model_name.py"):
        assert PACKAGE_DIRECTORY / name in hashed_modules
    for name in ("__init__.py", "plumbing/errors.py", "pipeline/job.py", "pipeline/cache/keys.py"):
        assert PACKAGE_DIRECTORY / name not in hashed_modules


@pytest.mark.parametrize("module_name", UNHASHED_MODULES)
def test_each_unhashed_module_exists(module_name):
    assert find_spec(module_name)


def test_digest_is_independent_of_python_version(entry_digest):
    """Committed keys depend on it. Later Pythons parse these lines into other fields."""
    source = "class A:\n    def f(self, x: int = 0):\n        return f'{x:.{x}g}{x!r} é', None, []"
    assert entry_digest(source) == "80f8eddeb5138038"


def find_transitive_imports(*entry_paths):
    paths = list(entry_paths)
    for path in paths:
        paths += [module for module in find_imports(path) if module not in paths]
    return paths


def test_no_job_imports_the_config_schema():
    scripts = [*(ROOT / "scripts").glob("*.py"), *PACKAGE_DIRECTORY.glob("studies/*/*.py")]
    assert PACKAGE_DIRECTORY / "pipeline/config/schema.py" not in find_transitive_imports(*scripts)


def test_documented_import_paths_resolve():
    text = "\n".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    paths = set(re.findall(r"\bofflist(?:\.\w+)+", text))
    assert len(paths) > 10
    for path in paths:
        assert pkgutil.resolve_name(path)
