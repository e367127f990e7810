"""Time and peak memory of each stage, on one briefly trained model, as each input grows."""

import argparse
import json
import string
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.timing import measure_command
from benchmarks.workload import FULL_WORKLOAD, Workload
from offlist.data.readers import read_corpus

BASE_CONFIG = {
    "seeds": [100],
    "arms": ["baseline"],
    "controls": [],
    "variants": [],
    "train": {"steps": 100, "evaluations": 2},
    "primer": {"steps": 1},
    "corpus": "corpus",
}
# Each case's config overrides, and its number of copies of the corpus.
CASES: dict[str, tuple[dict[str, Any], int]] = {
    "default sizes": ({}, 1),
    "10× positions": ({"search": {"positions": 10_240}}, 1),
    "10× corpus": ({}, 10),
    "vocabulary 50,000": ({"vocabulary": 50_000}, 2),
    "width 384": ({"model": {"width": 384}}, 1),
}
# In dependency order, so that each command runs only its own stage.
ARGUMENTS_BY_STAGE = {
    "Tokenize": ["--until", "tokenize_corpus"],
    "Train": ["--until", "train_model"],
    "Scan": ["--until", "scan_model"],
    "Repair": ["--until", "repair_model"],
    "Tables": ["train", "search", "near_minima", "landscape", "primer", "repair"],
    "Render": ["all"],
}


def write_corpus(directory: Path, documents: list[str], copy_count: int) -> None:
    """Write `copy_count` copies of `documents` into the new `directory`.

    Each copy has its alphabet rotated, so that it adds new tokens as well as new documents.
    """
    directory.mkdir()
    letters = string.ascii_lowercase
    for index, document in enumerate(documents):
        for shift in range(copy_count):
            rotated = document.translate(str.maketrans(letters, letters[shift:] + letters[:shift]))
            (directory / f"{index}-{shift}.txt").write_text(rotated, encoding="utf-8")


def measure_stages(case_name: str, workload: Workload) -> list[str]:
    """Run one of `CASES` in a temporary directory, and return each stage's time and memory."""
    overrides, copy_count = CASES[case_name]
    # Even a tiny model costs a torch import per job. A dry run checks the config and rule names.
    dry_run_arguments = workload.select_size([], tiny=["--dry-run"])
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_corpus(directory / "corpus", read_corpus(workload.corpus).documents, copy_count)
        (directory / "case.json").write_text(json.dumps(BASE_CONFIG | overrides))
        options = [*dry_run_arguments, "--cores", "1", "--configfile", "case.json"]
        return [
            measure_command(directory, "offlist", "run", *stage_arguments, *options)
            for stage_arguments in ARGUMENTS_BY_STAGE.values()
        ]


def main(argv: list[str] | None = None, workload: Workload = FULL_WORKLOAD) -> None:
    """Print the cases that the command line `argv` selects."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    case_names = parser.parse_args(argv).only
    print(f"| Case | {' | '.join(ARGUMENTS_BY_STAGE)} |\n|:--|{'--:|' * len(ARGUMENTS_BY_STAGE)}")
    for case_name in case_names:
        print(f"| {case_name} | {' | '.join(measure_stages(case_name, workload))} |", flush=True)


if __name__ == "__main__":
    main()
