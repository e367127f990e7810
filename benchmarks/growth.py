"""Time and peak memory of each command and class, at a base size and at ten times that."""

import argparse
import json
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import offlist
from benchmarks.timing import format_usage, measure_command, time_call
from benchmarks.workload import FULL_WORKLOAD, Workload

# Each `prepare_*` function builds a case's inputs at `scale`, and returns the call to measure.
TimedCall = Callable[[], Any]


def get_vocab_size(workload: Workload) -> int:
    """Return GPT-2's vocabulary size, or a small one for a tiny workload."""
    return workload.select_size(50_257, tiny=300)


def sample_scores_and_energy(*shape: int) -> np.ndarray:
    """Return [2, *shape]: random scores, and their negation plus noise."""
    scores, energy = arrays = np.random.default_rng(1).standard_normal((2, *shape), np.float32)
    scores *= 3
    energy -= scores
    return arrays


def prepare_truncation_audit(workload: Workload, scale: int) -> TimedCall:
    arrays = sample_scores_and_energy(200 * scale, get_vocab_size(workload))
    return partial(offlist.audit, *arrays, top_p=[0.9], min_p=[0.1], mass=True)


def prepare_document_audit(workload: Workload, scale: int) -> TimedCall:
    arrays = sample_scores_and_energy(workload.select_size(2000, tiny=20) * scale, 20, 50)
    return lambda: offlist.audit(*arrays).to_dict()


def prepare_audit_command(workload: Workload, scale: int) -> TimedCall:
    scores, energy = sample_scores_and_energy(200 * scale, get_vocab_size(workload))
    np.savez("run.npz", scores=scores, energy=energy)
    return partial(measure_command, Path(), "offlist", "audit", "run.npz", "--report", "audit")


def prepare_audit_model_command(workload: Workload, scale: int) -> TimedCall:
    config = {
        "model": workload.expert_model,
        "amateur": workload.amateur_model,
        "energy": "contrastive_decoding",
        "positions": workload.select_size(24, tiny=2) * scale,
        "corpus": workload.corpus,
    }
    Path("decoder.yaml").write_text(json.dumps(config))
    return partial(measure_command, Path(), "offlist", "audit-model", "decoder.yaml")


def prepare_aware_list(workload: Workload, scale: int) -> TimedCall:
    row_count, action_count = workload.select_size((1000, 5000), tiny=(200, 500))
    coefficients = sample_scores_and_energy(row_count, 32)[0]
    energies = coefficients @ sample_scores_and_energy(32, action_count * scale)[0]

    def fit_and_search() -> None:
        aware_list = offlist.AwareList(energies)
        for energy in energies:
            aware_list.search(energy.take)

    return fit_and_search


def prepare_certified_search(workload: Workload, scale: int) -> TimedCall:
    action_count = workload.select_size(5000, tiny=50) * scale
    policies, distances = np.abs(sample_scores_and_energy(200, action_count))
    weights = {"policy": 1, "other": 30}
    return lambda: [
        offlist.certified_search(
            policy, lambda actions, distance=distance: {"other": distance[actions]}, weights
        )
        for policy, distance in zip(policies, distances, strict=True)
    ]


def prepare_logits_processor(class_name: str, workload: Workload, scale: int) -> TimedCall:
    """Call the processor in a loop without a model, so that only the processor is timed."""
    import torch

    scores, reward = map(torch.from_numpy, sample_scores_and_energy(8, get_vocab_size(workload)))
    processor = (
        offlist.Probe(lambda input_ids, scores: scores + reward, eos_token_id=[])
        if class_name == "Probe"
        else offlist.CertifiedSearch(
            lambda input_ids, candidate_ids: reward[0, candidate_ids].sigmoid(), 5, eos_token_id=[]
        )
    )

    def process_and_audit() -> None:
        for length in range(1, 30 * scale + 1):
            processor(torch.zeros(8, length, dtype=torch.long), scores)
        processor.audit()

    return process_and_audit


def prepare_corpus_file(file_name: str, workload: Workload, scale: int) -> TimedCall:
    import pandas as pd

    from offlist.data.readers import read_corpus

    lines = "\n".join(read_corpus(workload.corpus).documents).splitlines()
    table = pd.DataFrame({"text": [f"{copy} {line}" for copy in range(scale) for line in lines]})
    writers = {".csv": table.to_csv, ".parquet": table.to_parquet}
    write_json_lines = partial(table.to_json, orient="records", lines=True)
    writers.get(Path(file_name).suffix, write_json_lines)(file_name)
    return partial(read_corpus, file_name)


def prepare_rendering(target: str, workload: Workload, scale: int) -> TimedCall:
    """Render from the committed tables, without a model. The chapter has about 8,000 words."""
    project = workload.copy_project(Path("project"))
    if not workload.finished_project:
        measure_command(project, "snakemake", "figures", *workload.snakemake_arguments)
    with (project / "report/source/chapter.md").open("a") as source:
        source.write(("\n" + "One more sentence, with $x^2$. " * 14 + "\n") * 100 * (scale - 1))
    return partial(measure_command, project, "snakemake", target, *workload.snakemake_arguments)


CASES: dict[str, Callable[[Workload, int], TimedCall]] = {
    "`audit` with `top_p`, `min_p` and `mass`, 200 × 50,257": prepare_truncation_audit,
    "`audit` with intervals over 2,000 documents": prepare_document_audit,
    "`offlist audit --report`, 200 × 50,257": prepare_audit_command,
    "`offlist audit-model`, contrastive decoding, 24 positions": prepare_audit_model_command,
    "`AwareList`, set-up and 1,000 searches of 5,000 actions": prepare_aware_list,
    "`certified_search`, 200 searches of 5,000 actions": prepare_certified_search,
    "`Probe` and its audit, 30 steps of 8 rows": partial(prepare_logits_processor, "Probe"),
    "`CertifiedSearch` and its audit, 30 steps of 8 rows": partial(
        prepare_logits_processor, "CertifiedSearch"
    ),
    "reading 12 MB of CSV": partial(prepare_corpus_file, "corpus.csv"),
    "reading 12 MB of gzipped JSON Lines": partial(prepare_corpus_file, "corpus.jsonl.gz"),
    "reading 12 MB of Parquet": partial(prepare_corpus_file, "corpus.parquet"),
    "`pdf`, after an edit of the prose": partial(prepare_rendering, "pdf"),
    "`docx`, after an edit of the prose": partial(prepare_rendering, "docx"),
}


def measure_case(case_name: str, workload: Workload, scale: int) -> str:
    """Run one of `CASES` in a temporary directory, and return its time and peak memory."""
    with TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
        timed_call = CASES[case_name](workload, scale)
        # Reset this process's peak memory, to exclude the temporaries of building the inputs.
        Path("/proc/self/clear_refs").write_text("5")
        seconds, result = time_call(timed_call)
    if getattr(timed_call, "func", None) is measure_command:
        return result
    return format_usage(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def main(argv: list[str] | None = None, workload: Workload = FULL_WORKLOAD) -> None:
    """Print the cases that the command line `argv` selects, each measured in a new process."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="substrings of the case names")
    substrings = parser.parse_args(argv).only
    print("| Case | Base size | Ten times |\n|:--|--:|--:|")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
        for case_name in CASES:
            if any(substring in case_name for substring in substrings):
                cells = (
                    executor.submit(measure_case, case_name, workload, scale).result()
                    for scale in (1, 10)
                )
                print(f"| {case_name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
