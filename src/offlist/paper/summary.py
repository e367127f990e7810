"""Derive all numbers and judge all claims, for numbers.json, claims.json and printed.json."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from offlist.intervals import CONFIDENCE, exact
from offlist.model import design
from offlist.paper.catalog import collect_members
from offlist.paper.claims import (
    DESIGN_SOURCE,
    ESSAY_SOURCE,
    MAJORITY_THRESHOLD,
    MINORITY_THRESHOLD,
    SIZE_FACTOR,
    SIZE_POINTS,
    TIE_FACTOR,
    TIE_LOSS,
    Check,
    Claim,
    DerivedNumbers,
    ReportPart,
    TableRows,
)
from offlist.paper.results import NotMeasuredError, Results
from offlist.paper.template_values import Verdict, format_pipe_table
from offlist.paper.text import Text, to_markdown
from offlist.pipeline.cache.digests import compute_digest, compute_file_checksum
from offlist.pipeline.tabulate import SIGNIFICANT_DIGITS
from offlist.plumbing.files import FORMAT_VERSION, PROVENANCE_SUFFIX, serialize_json

DESIGN_CONSTANTS = {
    "threshold.confidence": exact(CONFIDENCE, "share"),
    "threshold.size_points": SIZE_POINTS,
    "threshold.size_factor": SIZE_FACTOR,
    "threshold.tie_factor": TIE_FACTOR,
    "threshold.tie_loss": TIE_LOSS,
    "threshold.most": exact(MAJORITY_THRESHOLD, "share"),
    "threshold.few": exact(MINORITY_THRESHOLD, "share"),
    "list.short": exact(design.LIST_SIZE, "count"),
    "list.wide": exact(design.WIDE_LIST_SIZE, "count"),
    "list.rival": exact(design.REFERENCE_LIST_SIZE, "count"),
}


def summarize_results(
    results: Results, modules: list[Path], corpus_name: str | None = None
) -> dict[str, str]:
    """Run the declarations in `modules`, which adds their numbers and verdicts to `results`.

    Returns:
        The contents of numbers.json, claims.json and printed.json, by file name.
    """
    claims: dict[str, Claim] = collect_members(modules, Claim)
    parts: dict[str, ReportPart] = collect_members(modules, ReportPart)

    def build_parts(kind: str) -> Iterator[tuple[str, Any]]:
        for name, part in parts.items():
            with suppress(NotMeasuredError):
                if part.kind == kind:
                    output = part.build(results)
                    yield name, output if isinstance(output, dict) else list(output)

    results.add_numbers(_derive_common_numbers(results, claims))
    for _, derived in build_parts("numbers"):
        results.add_numbers(derived)
    verdicts = {name: _judge_claim(results, name, claim) for name, claim in claims.items()}
    sections: dict[str, dict[str, Any]] = {
        "run": _describe_run(results) | {"corpus_name": corpus_name},
        "labels": results.labels,
        "claims": {
            name: {"verdict": verdict.verdict, "untrained_passes": verdict.untrained_passes}
            for name, verdict in verdicts.items()
        },
    }
    for _, groups in build_parts("texts"):
        sections |= {name: sections.get(name, {}) | group for name, group in groups.items()}
    sections["numbers"] = {
        name: _serialize_number(number) for name, number in results.numbers.items()
    }
    checks = {
        name: _run_check(results, check) for name, check in collect_members(modules, Check).items()
    }
    tables = dict.fromkeys(name for name, part in parts.items() if part.kind == "table")
    tables |= dict(build_parts("table")) | {
        "verdicts": _build_verdict_table(results, claims, verdicts, is_essay_table=True),
        "own_verdicts": _build_verdict_table(results, claims, verdicts, is_essay_table=False),
    }
    return {
        "numbers.json": _format_json_sections(sections),
        "claims.json": serialize_json(
            [_build_claim_record(name, claims[name], verdicts[name]) for name in claims]
        ),
        "printed.json": serialize_json(
            {
                "tables": {name: rows and format_pipe_table(rows) for name, rows in tables.items()},
                "checks": {name: verdict.verdict for name, verdict in checks.items()},
                "plain": {name: verdict.plain for name, verdict in (verdicts | checks).items()},
            }
        ),
    }


def _derive_common_numbers(results: Results, claims: dict[str, Claim]) -> DerivedNumbers:
    """Yield the rows of all tables of estimates, the recorded settings and the constants."""
    yield from results.iterate_estimates()
    for file, record in results.provenance.items():
        for name, value in flatten_numbers("config", record["settings"]):
            yield name, exact(value, "share" if name.endswith("tolerance") else "setting"), file
    yield from ((name, estimate, DESIGN_SOURCE) for name, estimate in DESIGN_CONSTANTS.items())
    for name, claim in claims.items():
        if claim.essay_estimate:
            yield f"essay.{name}", claim.essay_estimate, ESSAY_SOURCE
        if claim.threshold:
            yield f"threshold.{name}", claim.threshold, DESIGN_SOURCE


def flatten_numbers(name: str, value: Any) -> Iterator[tuple[str, float]]:
    """Yield each number in the nested `value` with its dotted path, prefixed by `name`."""
    if isinstance(value, Mapping | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from flatten_numbers(f"{name}.{key}", item)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield name, value


def _judge_claim(results: Results, name: str, claim: Claim) -> Verdict:
    finding = claim.run_test(results)
    control = claim.copy_for_arm("untrained").run_test(results) if claim.arm else None
    number = finding and replace(finding.measured, name=f"claim.{name}")
    verdict = Verdict(claim.decide_verdict(finding), bool(control and control.passes), number)
    if number:
        results.numbers[number.name], results.verdicts[number.name] = number, verdict.verdict
    subject = f"the test “{claim.statement}”"
    if claim.original:
        subject += f" on *{to_markdown(_get_column_title(results, claim))}*"
    if not number:
        return replace(verdict, plain=f"This run does not measure {subject}.")
    outcome = verdict.says("passes", "fails", "leaves open")
    condition = claim.passes_if.format(results.numbers.get(f"threshold.{name}"))
    measured_text = claim.measured_format.format(number.ranged)
    return replace(verdict, plain=f"This run {outcome} {subject} ({condition}): {measured_text}.")


def _run_check(results: Results, check: Check) -> Verdict:
    try:
        if check.test(results):
            return Verdict("reproduced")
    except NotMeasuredError:
        return Verdict("not_measured", plain=f"This run does not measure whether {check.clause}.")
    return Verdict("not_reproduced", plain=f"This run does not show that {check.clause}.")


def _build_claim_record(name: str, claim: Claim, verdict: Verdict) -> dict[str, Any]:
    number = _serialize_number(verdict.number) if verdict.number else {}
    interval = number if number.get("interval") not in ("none", "undefined") else {}
    return {
        "id": name,
        "verdict": verdict.verdict,
        "essay": claim.essay_estimate and claim.essay_estimate.value,
        "measured": number.get("value"),
        "low": interval.get("low"),
        "high": interval.get("high"),
    }


def _build_verdict_table(
    results: Results, claims: dict[str, Claim], verdicts: dict[str, Verdict], is_essay_table: bool
) -> TableRows:
    """Yield the verdict table of the essay's claims if `is_essay_table`, else that of ours.

    A claim repeated on another arm or study is an extra column in the original's row.
    """
    repeat_ids = {
        (claim.original, _get_column_title(results, claim)): name
        for name, claim in sorted(claims.items(), key=lambda item: bool(item[1].column))
        if claim.original and is_essay_table
    }
    repeat_columns = list(dict.fromkeys(column for _, column in repeat_ids))

    def format_measured(name: str) -> str:
        return (
            claims[name].measured_format.format(verdicts[name].number.ranged)
            if verdicts[name].measured
            else "–"
        )

    if is_essay_table:
        yield (
            "Claim",
            "The essay",
            "Passes if",
            "Small model",
            "Verdict",
            *map(Text, repeat_columns),
        )
    else:
        yield "Claim", "Passes if", "Measured", "Verdict"
    for name, claim in claims.items():
        essay_cell, verdict = (
            claim.essay_text or results.numbers.get(f"essay.{name}"),
            verdicts[name],
        )
        if bool(essay_cell) != is_essay_table or claim.original:
            continue
        dagger = "\xa0†" if verdict.untrained_passes else ""
        cells: list[Any] = [
            claim.statement,
            *([str(essay_cell)] if is_essay_table else []),
            claim.passes_if.format(results.numbers.get(f"threshold.{name}")),
            format_measured(name),
            f"{verdict if essay_cell else verdict.own}{dagger}",
        ]
        for column in repeat_columns:
            repeat_verdict = verdicts.get(repeat_ids.get((claim, column), ""))
            cells.append(
                ""
                if not repeat_verdict
                else f"{repeat_verdict.number}, {repeat_verdict}"
                if repeat_verdict.measured
                else repeat_verdict
            )
        yield cells


def _get_column_title(results: Results, claim: Claim) -> str:
    return claim.column or results.label(str(claim.arm))


def _describe_run(results: Results) -> dict[str, Any]:
    tables = {name: path for name, path in results.files.items() if PROVENANCE_SUFFIX not in name}
    checksums = {name: compute_file_checksum(path) for name, path in sorted(tables.items())}
    versions = (
        library for record in results.provenance.values() for library in record["versions"].items()
    )
    return {
        "id": compute_digest(checksums, results.settings)[:8],
        "versions": sorted({f"{name} {version}" for name, version in versions}),
        "settings": results.settings,
    }


def _serialize_number(number: Any) -> dict[str, Any]:
    return {key: _to_json_value(value) for key, value in asdict(number).items() if key != "name"}


def _to_json_value(value: Any) -> Any:
    """Round a float to `SIGNIFICANT_DIGITS`, and replace an infinite limit by None."""
    if not isinstance(value, float):
        return value
    if math.isinf(value):
        return None
    return float(f"{value:.{SIGNIFICANT_DIGITS}g}") if value % 1 else value


def _format_json_sections(sections: dict[str, Any]) -> str:
    """Serialize `sections` as JSON with one entry per line, for `grep` and `git diff`."""
    blocks = [f'"format_version": {FORMAT_VERSION}']
    for section, entries in sections.items():
        lines = (
            json.dumps({key: value}, ensure_ascii=False)[1:-1] for key, value in entries.items()
        )
        blocks.append(f'"{section}": {{\n ' + ",\n ".join(lines) + "\n}")
    return "{\n" + ",\n".join(blocks) + "\n}\n"
