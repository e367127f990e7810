"""Scanning a pretrained decoder on a corpus or along its generated texts, with a disk cache."""

import shutil
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from offlist.auditing.arrays import audit_batches
from offlist.auditing.inputs import check_values
from offlist.auditing.options import extract_audit_options
from offlist.auditing.result import Audit
from offlist.decoders.config import DecoderConfig
from offlist.decoders.decoder import Decoder
from offlist.decoders.texts import decode_tokens, load_prompts, sample_passages
from offlist.pipeline.cache.digests import compute_digest
from offlist.pipeline.cache.file_dependencies import are_files_unchanged
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.files import (
    FORMAT_VERSION,
    add_to_gitignore,
    read_json,
    write_csv,
    write_json,
)
from offlist.plumbing.log import log_info, track_progress
from offlist.plumbing.store import Arrays, load_arrays, save_arrays
from offlist.search.statistics import compare_with_minimum

Weight = float | None
RESUMABLE_MESSAGE = "After an interruption, the same command resumes."
NOT_RESUMABLE_MESSAGE = (
    "Every run restarts the scan, unless `depends_on` lists the files that your energy reads "
    "([] if there are none)."
)


class DecoderAudit(NamedTuple):
    """The result of `audit_decoder`."""

    audits: dict[Weight, Audit]  # under the key None if no weights are swept
    position_table: pd.DataFrame  # one row per weight and position, with decoded tokens

    def to_dict(self) -> dict[str, Any]:
        """Return the content of audit.json: one audit, or a list of them under `sweep`."""
        if None in self.audits:
            return self.audits[None].to_dict()
        sweep = [{"weight": weight} | audit.to_dict() for weight, audit in self.audits.items()]
        return {"format_version": FORMAT_VERSION, "sweep": sweep}

    def __str__(self) -> str:
        return "\n\n".join(
            str(audit) if weight is None else f"Weight {weight:g}: {audit}"
            for weight, audit in self.audits.items()
        )


class ScannedPosition(NamedTuple):
    text_index: int  # of the prompt, or of the corpus document
    context: list[int]
    next_token_id: int  # the corpus's next token, or the one that the decoder selected
    top_token_id: int  # the most probable token


class _PositionCache:
    """Stores each position's scores and energies until a file that the energy reads changes."""

    def __init__(self, decoder: Decoder, directory: Path, resume: bool) -> None:
        self._decoder, self._directory, self._checksums_path = (
            decoder,
            directory,
            directory / "reads.json",
        )
        add_to_gitignore(directory.parent, "*")
        if not resume and directory.exists():
            shutil.rmtree(directory)
        self._checksums = (
            read_json(self._checksums_path)["checksums"] if self._checksums_path.exists() else {}
        )
        if not are_files_unchanged(self._checksums):
            log_info("A file that the energy reads has changed, so the scan restarts.")
            shutil.rmtree(directory)
            self._checksums = {}

    def get_path(self, context: Sequence[int], weight: Weight) -> Path:
        """Return the cache file of the position after `context`, which may not exist yet."""
        digest = compute_digest(context, repr(self._decoder.get_energy_parameters(weight)))
        return self._directory / f"{digest}.safetensors"

    def load_or_score(
        self, context: Sequence[int], weight: Weight, position_index: int = 0
    ) -> Arrays:
        """Return the arrays of `Decoder.score_position`. Errors name `position_index`."""
        if (path := self.get_path(context, weight)).exists():
            return load_arrays(path)[0]
        arrays = self._decoder.score_position(context, weight)
        check_values(arrays["scores"], arrays["energy"], np.array([position_index]))
        if not self._decoder.dependencies.checksums.keys() <= self._checksums.keys():
            self._checksums |= self._decoder.dependencies.checksums
            write_json(
                self._checksums_path,
                {"format_version": FORMAT_VERSION, "checksums": self._checksums},
            )
        save_arrays(path, arrays)
        return arrays


def audit_decoder(config: DecoderConfig) -> DecoderAudit:
    """Scan the uncached positions, and audit all of them at each weight.

    Writes audit.json and positions.csv to `config.out`, and returns their content.
    """
    decoder, weights = Decoder(config), list[Weight](config.weights or [None])
    if config.prompts:
        contexts = load_prompts(config, decoder.tokenizer)
    else:
        passages, document_indices = sample_passages(config, decoder.tokenizer)
        contexts = passages[:, :-1].tolist()
    step_count = config.steps if config.prompts else 1
    if (context_length := max(map(len, contexts)) + step_count - 1) > decoder.max_context_length:
        subject = (
            "The longest prompt and `steps` make" if config.prompts else "Config key `context` is"
        )
        raise OfflistError(
            f"{subject} {context_length} tokens, but this model accepts at most "
            f"{decoder.max_context_length}."
        )

    seconds_per_position, key_inputs = decoder.estimate_runtime(contexts[0], weights[-1])
    cache = _PositionCache(
        decoder, Path(config.out) / "scans" / compute_digest(key_inputs), config.is_resumable
    )
    missing_count = step_count * sum(
        not cache.get_path(context, weight).exists() for context in contexts for weight in weights
    )
    log_info(
        f"{missing_count:,} of {len(contexts) * len(weights) * step_count:,} positions to scan, "
        "which will take about "
        f"{timedelta(seconds=round(seconds_per_position * missing_count))} (h:mm:ss). "
        + (RESUMABLE_MESSAGE if config.is_resumable else NOT_RESUMABLE_MESSAGE)
    )
    positions_by_weight: dict[Weight, list[ScannedPosition]] = {weight: [] for weight in weights}
    for row, weight in track_progress(
        [(row, weight) for row in range(len(contexts)) for weight in weights], "scan"
    ):
        if config.prompts:
            positions_by_weight[weight] += _generate_continuation(
                cache, row, contexts[row], weight, config, decoder.eos_token_ids
            )
        else:
            top_token_id = int(cache.load_or_score(contexts[row], weight, row)["scores"].argmax())
            positions_by_weight[weight].append(
                ScannedPosition(
                    document_indices[row], contexts[row], passages[row, -1], top_token_id
                )
            )

    audits = {
        weight: _audit_positions(cache, positions, weight, config)
        for weight, positions in positions_by_weight.items()
    }
    tables = (
        _build_position_table(
            audits[weight], positions_by_weight[weight], weight, config, decoder.tokenizer
        )
        for weight in weights
    )
    result = DecoderAudit(audits, pd.concat(tables, ignore_index=True))
    write_csv(Path(config.out) / "positions.csv", result.position_table)
    write_json(Path(config.out) / "audit.json", result.to_dict())
    return result


def _generate_continuation(
    cache: _PositionCache,
    text_index: int,
    context: list[int],
    weight: Weight,
    config: DecoderConfig,
    eos_token_ids: set[int],
) -> Iterator[ScannedPosition]:
    """Yield each step of greedy decoding by the lowest energy on a list, as in the guided study."""
    list_size = config.follow or min(config.list_sizes)
    for step in range(config.steps):
        arrays = cache.load_or_score(context, weight, step)
        comparison = compare_with_minimum(
            arrays["scores"], arrays["energy"], [1, 1 if list_size == "exact" else int(list_size)]
        )
        token_id = int(comparison.minimum[0] if list_size == "exact" else comparison.picks[0, 1])
        yield ScannedPosition(text_index, context, token_id, int(comparison.picks[0, 0]))
        if token_id in eos_token_ids:
            return
        context = [*context, token_id]


def _audit_positions(
    cache: _PositionCache, positions: list[ScannedPosition], weight: Weight, config: DecoderConfig
) -> Audit:
    position_arrays = (cache.load_or_score(position.context, weight) for position in positions)
    return audit_batches(
        ((arrays["scores"], arrays["energy"]) for arrays in position_arrays),
        documents=[position.text_index for position in positions],
        **extract_audit_options(config),
    )


def _build_position_table(
    audit: Audit,
    positions: list[ScannedPosition],
    weight: Weight,
    config: DecoderConfig,
    tokenizer: Any,
) -> pd.DataFrame:
    """Return `audit.positions` with each position's context and tokens as text."""
    token_ids_by_column = {
        "context": [position.context for position in positions],
        "chosen_word" if config.prompts else "true_word": [
            [position.next_token_id] for position in positions
        ],
        "first_choice": [[position.top_token_id] for position in positions],
        "minimum_word": [[token_id] for token_id in audit.positions["minimum"]],
    }
    columns: dict[str, Any] = {
        name: [decode_tokens(tokenizer, token_ids) for token_ids in rows]
        for name, rows in token_ids_by_column.items()
    }
    columns |= {"prompt": [position.text_index for position in positions]} if config.prompts else {}
    return audit.positions.assign(**columns, **({} if weight is None else {"weight": weight}))
