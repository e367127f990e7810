"""Compute one model's exact energies at every position, for all settings and the sweep."""

from pathlib import Path

from offlist.data.positions import sample_positions
from offlist.data.tokens import TokenizedCorpus
from offlist.model.energy import open_model
from offlist.model.energy_settings import SearchConfig
from offlist.model.scan import scan_positions
from offlist.pipeline.job import run_job
from offlist.plumbing.device import select_device
from offlist.plumbing.schema import DeviceName
from offlist.plumbing.store import save_arrays


def scan_model(
    tokens: Path,
    model: Path,
    output: Path,
    search: SearchConfig,
    *,
    device: DeviceName = "auto",
    threads: int = 1,
) -> None:
    """Scan `model` at positions of the test split, and write the arrays to `output`."""
    corpus = TokenizedCorpus.load(tokens)
    energy_model, header = open_model(model, select_device(device, threads))
    positions = sample_positions(corpus.splits["test"], search.positions, energy_model.context)
    scan_arrays = scan_positions(
        energy_model, positions, search, corpus.token_counts, f"scan {model.stem}"
    )
    save_arrays(output, scan_arrays, weights=header["checksum"])


run_job(scan_model)
