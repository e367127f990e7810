"""Files that notebook cells read are dependencies, and files that they write are kept."""

import pytest
from nbclient.exceptions import CellExecutionError

from offlist.paper.notebook import render_notebook
from offlist.paper.notebook_files import NotebookFiles
from offlist.plumbing.files import write_atomically

HEADER = (
    "# ---\n# jupyter:\n#   kernelspec: {display_name: P, language: python, name: python3}\n# ---\n"
)
PUBLISHED_NAMES = {"table.csv", "model.svg"}


def execute_cell(out, code):
    write_atomically(out / "explore.py", f"{HEADER}\n# %%\n{code}\n")
    write_atomically(table := out / "results/table.csv", "measured")
    for name, content in render_notebook([table], out / "explore.py", out, PUBLISHED_NAMES).items():
        write_atomically(out / "results/notebook" / name, content)


def is_stale(out):
    return NotebookFiles(out, PUBLISHED_NAMES).has_changed_dependency(out / "results/notebook")


def test_notebook_is_stale_exactly_when_a_dependency_changes(tmp_path):
    out = tmp_path / "project"
    dependencies = [
        *("report/mine.csv", "report/data/mine.csv", "figures/mine.csv", "../outside.csv"),
        *("inputs/0.csv", "subprocess.csv", "report/deep/native.bin", "report/local_module.py"),
    ]
    unrelated = ["report/source/chapter.md", "report/chapter.md", "figures/model.svg", "other.csv"]
    for name in dependencies + unrelated:
        write_atomically(out / name, "1")
    code = """import glob, os, subprocess, local_module
for directory in (".", "data", "../figures"):
    open(directory + "/mine" + ".csv").read()
open("../../outside" + ".csv").read()
[open(name).read() for name in glob.glob("../inputs/*.csv")]
subprocess.check_output(["cat", "../subprocess.csv"])
assert not os.path.exists("../figures/model.svg")
open("saved.csv", "w").close()"""
    execute_cell(out, code)
    for name in unrelated:
        write_atomically(out / name, "2")
    assert not is_stale(out)
    for name in dependencies:
        write_atomically(out / name, "2")
        assert is_stale(out), name
        write_atomically(out / name, "1")
        assert not is_stale(out), name
    for name in ("inputs/1.csv", "report/new.csv"):
        write_atomically(out / name, "1")
        assert is_stale(out), name
        (out / name).unlink()


def test_files_written_by_a_cell_are_kept_even_if_it_fails(tmp_path):
    out = tmp_path / "project"
    write_atomically(out / "report/existing.csv", "old")
    write_atomically(out / "figures/model.svg", "published")
    names = ["saved.csv", "existing.csv", "new/a.csv", "data/a.csv", "../figures/a.png", "../../a"]
    code = f"""import pathlib
for path in map(pathlib.Path, {[*names, "data/table.csv", "../figures/model.svg"]}):
    path.parent.mkdir(exist_ok=True)
    path.write_text("from the cell")
1 / 0"""
    with pytest.raises(CellExecutionError, match="ZeroDivisionError"):
        execute_cell(out, code)
    (table_copy,) = out.glob("report/data/table.edited-*.csv")
    (figure_copy,) = out.glob("figures/model.edited-*.svg")
    for path in [*(out / "report" / name for name in names), table_copy, figure_copy]:
        assert path.read_text() == "from the cell"
    assert (out / "results/table.csv").read_text() == "measured"
    assert (out / "figures/model.svg").read_text() == "published"
