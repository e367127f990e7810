"""One key/value cache for each row of a batch, shared by all of that row's candidates.

A row's slots hold its prefix, followed by the suffixes evaluated since that prefix last changed.
When the prefix grows by one of those suffixes, its keys and values are copied, not recomputed.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from offlist.rewards.packed_attention import (
    KeyValueStore,
    PackedPass,
    Span,
    build_packed_model,
)

TokenIds = tuple[int, ...]
# Per pass, with the padding inside attention. It bounds the activations and the mask.
MAX_PADDED_TOKENS = 2048
# Per row. Beyond it the slots are reused, since attention reads masked slots too.
MAX_SUFFIX_SLOTS = 256
_CAN_SHARE_BY_MODEL: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()


@dataclass
class _RowState:
    prefix: TokenIds = ()
    suffixes: list[Span] = field(default_factory=list)
    next_slot: int = 0


@dataclass
class _Segment:
    """Spans that run in one pass, and the index of the sequence that each ends, or -1."""

    spans: list[Span] = field(default_factory=list)
    sequence_indices: list[int] = field(default_factory=list)


class PrefixCache:
    """Computes the last hidden states of sequences that start alike, reading each start once.

    Args:
        base_model: A causal transformer without its head. It is not modified. No sequence may be
            longer than `find_max_shared_length(base_model)`.
        row_count: The number of prefixes to keep.
    """

    def __init__(self, base_model: Any, row_count: int) -> None:
        self._model, self._device = build_packed_model(base_model), base_model.device
        self._row_states: dict[int, _RowState] = {}
        self.store = KeyValueStore(row_count)

    def compute_states(self, rows: Sequence[int], sequences: Sequence[TokenIds]) -> Tensor:
        """Return the state [len(sequences), hidden_size] at each non-empty sequence's last token.

        The values are those of a plain pass over each sequence alone, whatever the earlier calls.
        `rows` only decides the cost: a row's sequences should differ near their ends, from one
        another and from those of its previous call.
        """
        indices_by_row = defaultdict(list)
        for index, row in enumerate(rows):
            indices_by_row[row].append(index)

        # The states are taken out until the passes succeed, so an exception leaves no stale slots.
        row_states = {row: self._row_states.pop(row, _RowState()) for row in indices_by_row}
        copies: list[tuple[int, int, int]] = []
        segments_by_row = []
        for row, indices in indices_by_row.items():
            row_sequences = {index: sequences[index] for index in indices}
            prefix = sorted(row_sequences.values(), key=len)[len(indices) // 2][:-1]
            segments = _update_prefix(row, row_states[row], prefix, copies)
            _append_suffixes(row, row_states[row], row_sequences, segments)
            segments_by_row.append(segments)

        passes = list(_group_segments(segments_by_row))
        order = np.argsort([index for segment in passes for index in segment.sequence_indices])
        # Copied first, since a copy to a GPU waits for the queued kernels.
        output_indices = torch.tensor(order[-len(sequences) :], device=self._device)
        with torch.inference_mode():
            if copies:
                self.store.copy_slots(copies)
            states = [
                PackedPass(self.store, segment.spans, self._device).compute_states(self._model)
                for segment in passes
            ]
        self._row_states |= row_states
        return torch.cat(states)[output_indices]

    def repeat_row(self, row_count: int) -> None:
        """Turn a cache of one row into `row_count` rows with its prefix."""
        self.store.row_count = row_count
        self.store.tensors = [tensor.repeat(1, 1, row_count, 1) for tensor in self.store.tensors]
        self._row_states = dict.fromkeys(range(row_count), self._row_states[0])
        self.drop_suffixes()

    def drop_suffixes(self) -> None:
        """Free the slots of all suffixes, when none of them will extend its prefix."""
        self._row_states = {
            row: _RowState(state.prefix, [], len(state.prefix))
            for row, state in self._row_states.items()
        }


def _count_common_tokens(first: TokenIds, second: TokenIds) -> int:
    """Return the length of the longest common prefix."""
    length = min(len(first), len(second))
    if first[:length] == second[:length]:
        return length
    return bisect_left(range(length), True, key=lambda i: first[: i + 1] != second[: i + 1])


def _update_prefix(
    row: int, state: _RowState, prefix: TokenIds, copies: list[tuple[int, int, int]]
) -> list[_Segment]:
    """Make `state` cover `prefix`; extend `copies`, and return the segments left to compute."""
    kept_count = _count_common_tokens(state.prefix, prefix)
    if kept_count == len(prefix):
        return [_Segment()]
    known_count, best_copies = kept_count, []
    for _, start, first_slot, suffix in state.suffixes:
        if start <= kept_count and suffix[0] == prefix[start]:
            count = _count_common_tokens(suffix, prefix[start:])
            if start + count > known_count:
                known_count = start + count
                best_copies = [(row, first_slot + i, start + i) for i in range(count)]
    copies += best_copies
    state.prefix, state.suffixes, state.next_slot = prefix, [], len(prefix)
    return [
        _Segment([(row, start, start, prefix[start : start + MAX_PADDED_TOKENS])], [-1])
        for start in range(known_count, len(prefix), MAX_PADDED_TOKENS)
    ] or [_Segment()]


def _append_suffixes(
    row: int, state: _RowState, sequences: dict[int, TokenIds], segments: list[_Segment]
) -> None:
    """Assign slots to what each of `sequences` adds to the prefix, and extend `segments`."""
    prefix, prefix_length, next_slot = state.prefix, len(state.prefix), state.next_slot
    for index, sequence in sequences.items():
        start = prefix_length
        if sequence[:-1] != prefix:
            start = min(_count_common_tokens(prefix, sequence), len(sequence) - 1)
        suffix_length = len(sequence) - start
        if next_slot + suffix_length > prefix_length + MAX_SUFFIX_SLOTS:
            state.suffixes, next_slot = [], prefix_length
            segments.append(_Segment())
        span = (row, start, next_slot, sequence[start:])
        next_slot += suffix_length
        state.suffixes.append(span)
        segments[-1].spans.append(span)
        segments[-1].sequence_indices.append(index)
    state.next_slot = next_slot


def _group_segments(segments_by_row: list[list[_Segment]]) -> Iterator[_Segment]:
    """Yield passes that each have at most one segment of a row, in that row's order."""
    for segments in zip_longest(*segments_by_row, fillvalue=_Segment()):
        group, row_count, width = _Segment(), 0, 0
        for segment in segments:
            if token_count := sum([len(span[3]) for span in segment.spans]):
                if row_count and (row_count + 1) * max(width, token_count) > MAX_PADDED_TOKENS:
                    yield group
                    group, row_count, width = _Segment(), 0, 0
                row_count, width = row_count + 1, max(width, token_count)
                group.spans += segment.spans
                group.sequence_indices += segment.sequence_indices
        if row_count:
            yield group


def find_max_shared_length(base_model: Any) -> float:
    """Return the longest sequence for which `PrefixCache` is exact, or 0 if there is none."""
    if base_model.training:
        return 0
    if base_model not in _CAN_SHARE_BY_MODEL:
        _CAN_SHARE_BY_MODEL[base_model] = _can_share_prefix(base_model)
    if not _CAN_SHARE_BY_MODEL[base_model]:
        return 0
    config = base_model.config.get_text_config()
    limits = [getattr(config, name, None) for name in ("sliding_window", "max_position_embeddings")]
    # LongRoPE changes the keys of earlier tokens once the sequence exceeds this length.
    rope_parameters = getattr(config, "rope_parameters", None) or {}
    if rope_parameters.get("rope_type") == "longrope":
        limits.append(rope_parameters["original_max_position_embeddings"])
    return min(filter(None, limits), default=torch.inf)


@torch.no_grad()
def _can_share_prefix(base_model: Any) -> bool:
    """Return whether every layer is plain causal attention, and a test agrees with a plain pass."""
    config = base_model.config.get_text_config()
    layer_types = set(getattr(config, "layer_types", None) or ())
    if not layer_types <= {"full_attention", "sliding_attention"}:
        return False
    token_ids = torch.tensor([[1, 2, 3], [1, 2, 4], [5, 3, 1], [5, 3, 2]]) * config.vocab_size // 7
    try:
        cache = PrefixCache(base_model, row_count=2)
        states = cache.compute_states([0, 0, 1, 1], list(map(tuple, token_ids.tolist())))
    except (torch.OutOfMemoryError, MemoryError):
        raise
    except Exception:
        # Architectures reject the packed inputs in many ways. Any other fault recurs in the plain
        # passes that replace the cache.
        return False
    if len(cache.store.tensors) != 2 * config.num_hidden_layers:
        return False
    expected = base_model(token_ids.to(base_model.device), use_cache=False).last_hidden_state[:, -1]
    tolerance = max(1e-3, 10 * torch.finfo(states.dtype).eps)
    return bool((states - expected).float().norm() <= tolerance * expected.float().norm())
