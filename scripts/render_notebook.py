"""Execute the notebook."""

from pathlib import Path

from offlist.paper.notebook import render_notebook
from offlist.pipeline.job import run_render_job
from offlist.pipeline.publishing.manifest import PublicationManifest


def execute_notebook(
    tokens: Path, models: list[Path], tables: list[Path], *, source: Path, out: Path
) -> dict[str, str]:
    """Execute the notebook `source` on the run in `out`, and return the output files by name.

    `tokens` and `models` only enter the cache key; the cells locate them through `tables`.
    """
    return render_notebook(tables, source, out, PublicationManifest(out).list_published_names())


run_render_job(execute_notebook)
