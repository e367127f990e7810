"""Scan contrastive search or contrastive decoding on the default corpus, as `audit-model` does."""

from pathlib import Path

import numpy as np

from offlist.decoders.config import DecoderConfig
from offlist.decoders.decoder import Decoder
from offlist.decoders.texts import decode_tokens, sample_passages
from offlist.pipeline.job import run_job
from offlist.plumbing.schema import DeviceName
from offlist.plumbing.store import Arrays
from offlist.search.statistics import (
    compare_with_minimum,
    gather_columns,
    gather_per_row,
    select_top_k,
)
from offlist.studies.guided.checkpointing import run_with_checkpoints, save_final_result
from offlist.studies.guided.loading import get_snapshot_directory

# Scores and energies are stored for this many top tokens, which covers every shorter list.
STORED_TOP_K = 1024
MAX_CHECKPOINT_COUNT = 64


def scan_contrastive(
    models: list[Path],
    output: Path,
    energy: str,
    positions: int,
    parameters: dict[str, float],
    *,
    device: DeviceName = "auto",
    threads: int = 1,
) -> None:
    """Save the top-k tokens and the exact minimum of `energy` at sampled corpus positions.

    Args:
        models: Records of the decoder and, for contrastive decoding, its amateur.
        energy: One of `design.CONTRASTIVE_ENERGIES`.
        positions: Number of positions.
        parameters: Further keys of the energy's `DecoderConfig`.
    """
    model_directories = dict(
        zip(("model", "amateur"), map(get_snapshot_directory, models), strict=False)
    )
    config = DecoderConfig.model_validate(
        model_directories
        | parameters
        | {"energy": energy, "positions": positions, "out": str(output.parent)}
        | {"device": device, "threads": threads}
    )
    decoder = Decoder(config)
    passages, document_ids = sample_passages(config, decoder.tokenizer)

    def scan_batch(passage_batch: np.ndarray) -> Arrays:
        position_results = [
            decoder.score_position(passage[:-1].tolist(), None) for passage in passage_batch
        ]
        scores, energies = (
            np.concatenate([position_result[name] for position_result in position_results])
            for name in ("scores", "energy")
        )
        top_k_ids = select_top_k(scores, min(STORED_TOP_K, scores.shape[1]))
        comparison = compare_with_minimum(scores, energies, [1], top_k_ids)
        return {
            "listed": top_k_ids,
            "listed_logs": gather_columns(scores, top_k_ids),
            "listed_energies": gather_columns(energies, top_k_ids),
            "minimum": comparison.minimum,
            "minimum_log": gather_per_row(scores, comparison.minimum),
            "rank": comparison.rank,
        }

    arrays = run_with_checkpoints(
        output, np.array_split(passages, min(MAX_CHECKPOINT_COUNT, len(passages))), scan_batch
    )
    displayed_ids = np.unique([*arrays["listed"][:, :8].flat, *arrays["minimum"], *passages[:, -1]])
    save_final_result(
        output,
        arrays | {"true_word": passages[:, -1], "documents": document_ids},
        contexts=[decode_tokens(decoder.tokenizer, passage[:-1].tolist()) for passage in passages],
        spelled={
            str(token_id): decode_tokens(decoder.tokenizer, [token_id])
            for token_id in displayed_ids.tolist()
        },
        parameters=decoder.get_energy_parameters(None),
    )


if __name__ == "__main__":
    run_job(scan_contrastive)
