"""The other studies' tables, for the variants that are measured on request."""

from pathlib import Path

from offlist.model.energy_settings import SearchConfig
from offlist.pipeline.tabulate import Tables, tabulate
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.schema import DeviceName
from offlist.studies.landscape import LandscapeConfig
from offlist.studies.landscape.measure import tabulate_landscape
from offlist.studies.near_minima import NearMinimaConfig
from offlist.studies.near_minima.measure import tabulate_near_minima
from offlist.studies.search.measure import tabulate_search
from offlist.studies.training.measure import tabulate_training

PUBLISHED_TABLES = (
    *("training.csv", "probes.csv", "position_shares.csv"),
    *("coverage.csv", "search.csv", "near_minima.csv", "models.json"),
)


def tabulate_designs(
    tokens: Path,
    models: list[Path],
    scans: list[Path],
    search: SearchConfig,
    near_minima: NearMinimaConfig,
    landscape: LandscapeConfig,
    *,
    device: DeviceName = "auto",
    threads: int = 1,
) -> Tables:
    """Run the other studies on `models`, and return `PUBLISHED_TABLES` as designs.<name>."""
    if not models:
        raise OfflistError("No variant with an arm of this run has `on_request: true`.")
    tables = (
        tabulate_training(tokens, models)
        | tabulate_landscape(tokens, models, landscape, device=device, threads=threads)
        | tabulate_search(scans, search)
        | tabulate_near_minima(
            tokens, models, scans, search, near_minima, device=device, threads=threads
        )
    )
    return {f"designs.{name}": tables[name] for name in PUBLISHED_TABLES}


if __name__ == "__main__":
    tabulate(tabulate_designs)
