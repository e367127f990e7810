"""Download one model, and check that it is valid for its role.

The other jobs then need no network access, which cluster nodes may lack.
"""

from importlib.metadata import version
from pathlib import Path

from offlist.pipeline.job import run_job
from offlist.plumbing.files import FORMAT_VERSION, write_json
from offlist.plumbing.log import log_info
from offlist.studies.guided.hub import download_snapshot
from offlist.studies.guided.roles import check_model_role


def fetch_model(output: Path, model: str, role: str) -> None:
    """Download `model` (owner/name@commit) for `role`, and write a JSON record to `output`."""
    log_info(f"Fetching {model.partition('@')[0]}.")
    check_model_role(Path(download_snapshot(model)), role)
    metadata = {"format_version": FORMAT_VERSION, "transformers": version("transformers")}
    write_json(output, metadata | {"model": model})


if __name__ == "__main__":
    run_job(fetch_model)
