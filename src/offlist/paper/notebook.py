"""Execute the jupytext source, and render it as a notebook with outputs."""

import os
from collections.abc import Container
from pathlib import Path
from tempfile import TemporaryDirectory

import jupytext
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

from offlist.paper.notebook_files import NotebookFiles
from offlist.paper.sources import read_source
from offlist.plumbing import access_log
from offlist.plumbing.files import FORMAT_VERSION, NOTEBOOK_DEPENDENCIES, serialize_json


def render_notebook(
    tables: list[Path], source: Path, out: Path, published_names: Container[str] = ()
) -> dict[str, str]:
    """Execute the notebook in a mirror of `out`, and record the files that its cells read.

    Args:
        tables: The run's tables, which the cells see in report/data.
        source: The notebook's source, in jupytext's percent format.
        out: The run's output directory.
        published_names: The names of published files. All but `tables` are hidden from the cells.

    Returns:
        By file name, the executed notebook and the record of its dependencies.
    """
    notebook = jupytext.reads(read_source(source), "py:percent")
    notebook.metadata.pop("jupytext", None)
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index}"  # random by default, which would change the file at every run
    files = NotebookFiles(out, published_names, tables)
    with TemporaryDirectory() as temporary_directory:
        mirror_root, log_path = (
            Path(temporary_directory).resolve() / "root",
            Path(temporary_directory, "access.log"),
        )
        start_ns = Path(temporary_directory).stat().st_ctime_ns  # the file system's clock
        kernel = AsyncKernelManager(
            # With no kernel directories, `python3` is this interpreter, not a user's kernel.
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            transport="ipc",
            ip=str(Path(temporary_directory, "kernel")),
        )
        client = NotebookClient(
            notebook, kernel, record_timing=False, extra_arguments=[f"--ext={access_log.__name__}"]
        )
        working_directory = files.create_mirror(mirror_root)
        environment = os.environ | {access_log.LOG_PATH_VARIABLE: str(log_path)}
        try:
            client.execute(cwd=working_directory, env=environment, cleanup_kc=True)
        finally:
            saved_paths = files.save_created_files(mirror_root)
        accesses = access_log.read_access_log(log_path) + [(path, True) for path in saved_paths]
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    fingerprints = files.fingerprint_dependencies(accesses, code, mirror_root, start_ns)
    return {
        "explore.ipynb": jupytext.writes(notebook, "ipynb") + "\n",
        NOTEBOOK_DEPENDENCIES: serialize_json(
            {"format_version": FORMAT_VERSION, "fingerprints": fingerprints}
        ),
    }
