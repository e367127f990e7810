"""Print the comparison table of docs/performance.md. Each row checks that both sides agree."""

import argparse

import torch

from benchmarks import commands, generation, repair, scans, training
from benchmarks.timing import print_table
from benchmarks.workload import FULL_WORKLOAD, Workload

BENCHMARKS = {
    "quality": training.benchmark_time_to_quality,
    "step": training.benchmark_training_step,
    "scan": scans.benchmark_exact_scan,
    "aware": repair.benchmark_aware_list,
    "audit": scans.benchmark_audit,
    "look-ahead": scans.benchmark_lookahead,
    "probe": generation.benchmark_probe,
    "commands": commands.benchmark_commands,
}


def main(argv: list[str] | None = None, workload: Workload = FULL_WORKLOAD) -> None:
    """Run the benchmarks that the command line `argv` selects, on one torch thread."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    names = parser.parse_args(argv).only
    torch.set_num_threads(1)
    print_table(row for name in names for row in BENCHMARKS[name](workload))


if __name__ == "__main__":
    main()
