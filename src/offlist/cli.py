"""The `offlist` command. Each subcommand imports what it needs, so that --help is instant."""

import argparse
import json
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

from offlist.auditing.options import AuditOptions, extract_audit_options
from offlist.plumbing.errors import OfflistError

if TYPE_CHECKING:
    from offlist.auditing.result import Audit

EXIT_LOW_COVERAGE = 1
EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130


def _parse_fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(
            f"expected a fraction between 0 and 1, such as 0.95, got {text}"
        )
    return float(text)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="offlist", description="Does reranking a short list find the energy's minimum?"
    )
    subparsers = parser.add_subparsers(dest="command", required=True)
    run_parser = subparsers.add_parser(
        "run",
        help="build the chapter in this directory",
        description="Build the chapter in this directory. Other arguments go to Snakemake.",
        usage="offlist run [--preset NAME] [Snakemake's arguments]",
        allow_abbrev=False,
    )
    run_parser.add_argument(
        "--preset", metavar="NAME", help="smoke, full, or your own config/NAME.yaml"
    )
    subparsers.add_parser("init", help="copy out the config and the chapter's source for editing")
    compare_parser = subparsers.add_parser("compare", help="show how two runs differ")
    compare_parser.add_argument(
        "runs", type=Path, nargs=2, metavar="OUT", help="each run's `out` directory"
    )

    audit_parser = subparsers.add_parser(
        "audit", help="audit the arrays `scores` and `energy` of a file"
    )
    audit_parser.add_argument(
        "file",
        type=Path,
        help=".npz or .safetensors, [positions, actions] or [batch, time, actions]; "
        "it may also hold `attention_mask` and `documents`",
    )
    default_sizes = " ".join(map(str, AuditOptions.list_sizes))
    audit_parser.add_argument(
        "--list-sizes", type=int, nargs="+", metavar="K", help=f"default: {default_sizes}"
    )
    audit_parser.add_argument(
        "--tolerance",
        type=float,
        help=f"relative tolerance of near-minima; default: {AuditOptions.tolerance}",
    )
    for rule in ("top", "min"):
        help_text = f"also audit lists truncated by {rule}-p"
        audit_parser.add_argument(
            f"--{rule}-p", type=_parse_fraction, nargs="+", metavar="P", help=help_text
        )
    audit_parser.add_argument(
        "--mass", action="store_true", help="add each list's mass of softmax(-energy)"
    )
    audit_parser.add_argument(
        "--temperature", type=float, metavar="T", help="temperature for top-p, min-p and mass"
    )
    model_parser = subparsers.add_parser("audit-model", help="audit a pretrained decoder")
    model_parser.add_argument("file", type=Path, metavar="config", help="a YAML file")
    for subparser in (audit_parser, model_parser):
        subparser.add_argument("--json", action="store_true", help="print the summary as JSON")
        subparser.add_argument(
            "--report", type=Path, metavar="DIR", help="write audit.pdf and audit.html into DIR"
        )
        subparser.add_argument(
            "--min-coverage",
            type=_parse_fraction,
            metavar="FRACTION",
            help=f"exit with {EXIT_LOW_COVERAGE} if the shortest list's coverage is below FRACTION",
        )
    return parser


def _compare_runs(arguments: argparse.Namespace) -> int:
    from offlist.paper.comparison import compare_runs

    print(*compare_runs(*arguments.runs), sep="\n")
    return 0


def _audit_arrays(arguments: argparse.Namespace) -> int:
    from offlist.auditing.array_files import open_array_file
    from offlist.auditing.arrays import audit_batches

    with open_array_file(arguments.file) as (batches, optional_arrays):
        result = audit_batches(batches, **optional_arrays, **extract_audit_options(arguments))
    return _print_and_check_result(result, {None: result}, None, arguments)


def _audit_model(arguments: argparse.Namespace) -> int:
    from offlist.decoders.config import load_decoder_config
    from offlist.plumbing.requirements import PRETRAINED_REQUIREMENT, require_version

    config = load_decoder_config(arguments.file)
    require_version(*PRETRAINED_REQUIREMENT)
    from offlist.decoders.scan import audit_decoder

    decoder_audit = audit_decoder(config)
    return _print_and_check_result(
        decoder_audit, decoder_audit.audits, decoder_audit.position_table, arguments
    )


def _print_and_check_result(
    result: Any,
    audits: "dict[float | None, Audit]",
    position_table: Any,
    arguments: argparse.Namespace,
) -> int:
    """Print `result`, write any report, and return the exit status for `--min-coverage`."""
    print(json.dumps(result.to_dict(), indent=1) if arguments.json else result)
    min_list_size = min(next(iter(audits.values())).list_sizes)
    coverages = {weight: audit.coverage_at(min_list_size).value for weight, audit in audits.items()}
    worst_weight = min(coverages, key=coverages.__getitem__)
    if arguments.report:
        from offlist.paper.audit_report import write_report

        write_report(audits, worst_weight, position_table, arguments.report, arguments.file.name)
    if coverages[worst_weight] < (min_coverage := arguments.min_coverage or 0):
        print(
            f"Coverage at k = {min_list_size} is {coverages[worst_weight]:.4g}, "
            f"below {min_coverage}.",
            file=sys.stderr,
        )
        return EXIT_LOW_COVERAGE
    return 0


def main(argv: list[str] | None = None) -> int:
    """Run the command line `argv` (by default `sys.argv[1:]`) and return its exit status."""
    parser = _build_parser()
    arguments, snakemake_arguments = parser.parse_known_args(argv)
    if snakemake_arguments and arguments.command != "run":
        parser.error(f"unrecognized arguments: {' '.join(snakemake_arguments)}")
    try:
        if arguments.command in ("run", "init"):
            from offlist.pipeline import launch

            if arguments.command == "run":
                launch.run_workflow(arguments.preset, snakemake_arguments)
            launch.copy_editable_files()
            return 0
        handlers = {"audit": _audit_arrays, "audit-model": _audit_model, "compare": _compare_runs}
        return handlers[arguments.command](arguments)
    except (OfflistError, OSError, MemoryError) as error:
        print(f"offlist: {str(error) or type(error).__name__}", file=sys.stderr)
        return EXIT_BAD_INPUT
    except Exception:  # if uncaught it would exit with 1, which means low coverage
        traceback.print_exc()
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
