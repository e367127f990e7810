"""Delete stored results, unless the run to keep lacks a model."""

import shutil
from pathlib import Path

from offlist.pipeline.job import run_job
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.log import log_info


def prune(unused: list[Path], keep: list[Path], *, results: Path) -> None:
    """Delete the `unused` directories of `results`, provided that every model in `keep` exists."""
    if missing_models := [path for path in keep if not path.exists()]:
        raise OfflistError(
            f"Nothing in {results} was deleted, because this config has not been run there: "
            f"{missing_models[0]} is missing. Give the --config of the run to keep."
        )
    for directory in unused:
        shutil.rmtree(directory)
        log_info(f"removed {directory}")


run_job(prune)
