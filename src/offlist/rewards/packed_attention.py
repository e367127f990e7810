"""A forward pass over tokens of many rows, packed into one sequence.

The linear layers see no padding. Only attention pads the queries by row, and reads each row's keys
and values from a `KeyValueStore`.
"""

from copy import copy, deepcopy
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, PreTrainedModel

ATTENTION_NAME = "offlist_packed"
# CUDA's fused attention copies a mask whose width is not a multiple of 8.
SLOT_ALIGNMENT = 8
# (row, prefix_length, first_slot, token_ids): consecutive tokens that follow the row's first
# `prefix_length` slots, and are written from `first_slot` on.
Span = tuple[int, int, int, tuple[int, ...]]


class KeyValueStore:
    """Keys and values by row and slot.

    Attributes:
        tensors: Each layer's keys, then its values: [1, heads, row_count·slot_count, head_size].
    """

    def __init__(self, row_count: int) -> None:
        self.row_count, self.slot_count = row_count, 0
        self.tensors: list[Tensor] = []

    def reserve_slots(self, slot_count: int) -> None:
        """Grow each row to at least `slot_count` slots, one tensor at a time."""
        if (missing_count := _align_slot_count(slot_count) - self.slot_count) > 0:
            self.slot_count += missing_count
            for index, tensor in enumerate(self.tensors):
                by_row = tensor.unflatten(2, (self.row_count, -1))
                self.tensors[index] = functional.pad(by_row, (0, 0, 0, missing_count)).flatten(2, 3)

    def copy_slots(self, copies: list[tuple[int, int, int]]) -> None:
        """Copy one slot in every layer, for each (row, source_slot, target_slot) of `copies`."""
        indices = [[row * self.slot_count + slot for slot in slots] for row, *slots in copies]
        source_indices, target_indices = torch.tensor(indices, device=self.tensors[0].device).T
        for tensor in self.tensors:
            tensor.index_copy_(2, target_indices, tensor.index_select(2, source_indices))

    def write_slots(self, tensor_index: int, flat_indices: Tensor, states: Tensor) -> Tensor:
        """Write `states` [1, heads, tokens, head_size], and return the whole tensor."""
        if tensor_index == len(self.tensors):
            shape = (*states.shape[:2], self.row_count * self.slot_count, states.shape[3])
            self.tensors.append(states.new_zeros(shape))
        return self.tensors[tensor_index].index_copy_(2, flat_indices, states)


class PackedPass:
    """The indices and the mask that all layers share. A row's `spans` must be adjacent.

    With a small batch, a GPU waits for Python, so each layer makes as few torch calls as it can.
    """

    def __init__(self, store: KeyValueStore, spans: list[Span], device: torch.device) -> None:
        *span_columns, span_ids = zip(*spans, strict=True)
        lengths = np.array(list(map(len, span_ids)))
        token_ids = np.fromiter(chain.from_iterable(span_ids), np.int64)
        token_indices, span_ends = np.arange(len(token_ids)), lengths.cumsum()
        offsets = token_indices - (span_ends - lengths).repeat(lengths)
        rows, prefix_lengths, first_slots = np.array(span_columns).repeat(lengths, axis=1)
        slots = first_slots + offsets
        store.reserve_slots(int(slots.max()) + 1)
        self._store, self._tensor_index = store, 0
        self._key_count = _align_slot_count(int(slots.max()) + 1)

        active_rows, first_indices, row_indices, token_counts = np.unique(
            rows, return_index=True, return_inverse=True, return_counts=True
        )
        self._first_row, self._row_range = int(active_rows[0]), int(np.ptp(active_rows)) + 1
        self._row_count, self._gathered_rows = self._row_range, None
        padded_rows = rows - self._first_row
        # A range of rows is a view, while a gather copies. It pays if most rows are idle.
        if self._row_range >= 2 * len(active_rows):
            self._row_count, padded_rows = len(active_rows), row_indices
            self._gathered_rows = torch.tensor(active_rows - self._first_row, device=device)

        width = int(token_counts.max())
        unpad_indices = padded_rows * width + token_indices - first_indices[row_indices]
        # Padding repeats token 0, and its output is dropped.
        pad_indices = np.zeros(self._row_count * width, dtype=np.int64)
        pad_indices[unpad_indices] = token_indices
        self._is_padded = not np.array_equal(pad_indices, token_indices)

        flat_slots = rows * store.slot_count + slots
        by_token = np.stack([token_ids, prefix_lengths + offsets, flat_slots, unpad_indices])
        by_query = np.stack([token_indices, slots, first_slots, prefix_lengths])[:, pad_indices]
        self._token_ids, self._positions, self._flat_slots, self._unpad_indices = torch.tensor(
            by_token, device=device
        )
        self._last_indices = torch.tensor(span_ends - 1, device=device)
        self._pad_indices, *bounds = torch.tensor(by_query, device=device)
        last_slot, first_slot, prefix_length = (bound.view(-1, 1, width, 1) for bound in bounds)
        key_slots = torch.arange(self._key_count, device=device)
        is_in_span = (key_slots >= first_slot) & (key_slots <= last_slot)
        self._is_visible = is_in_span | (key_slots < prefix_length)
        self._masks: dict[int, Tensor] = {}

    def compute_states(self, packed_model: Any) -> Tensor:
        """Return each span's last hidden state, from a model of `build_packed_model`."""
        output = packed_model(
            self._token_ids[None],
            position_ids=self._positions[None],
            use_cache=False,
            packed_pass=self,
        )
        return output.last_hidden_state[0, self._last_indices]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Map one layer's [1, heads, tokens, head_size] to [1, tokens, heads, head_size]."""
        keys, values = self._update_store(key), self._update_store(value)
        (_, head_count, _, head_size), key_head_count = query.shape, key.shape[1]
        group_size = head_count // key_head_count
        if group_size not in self._masks:
            is_visible = self._is_visible.repeat(1, 1, group_size, 1)
            self._masks[group_size] = torch.where(is_visible, 0.0, -torch.inf).to(query.dtype)

        if self._is_padded:
            query = query.index_select(2, self._pad_indices)
        # Query heads that share a key head become extra queries, so that no key is repeated.
        query = query.view(head_count, self._row_count, -1, head_size).transpose(0, 1)
        query = query.reshape(self._row_count, key_head_count, -1, head_size)
        output = functional.scaled_dot_product_attention(
            query, keys, values, self._masks[group_size], scale=scale
        )
        output = torch.unflatten(output, 2, (group_size, -1)).permute(0, 3, 1, 2, 4)
        output = output.reshape(1, -1, head_count, value.shape[3])
        return output.index_select(1, self._unpad_indices) if self._is_padded else output

    def _update_store(self, states: Tensor) -> Tensor:
        """Write the next keys or values; return those of [rows, heads, key_count, head_size]."""
        tensor = self._store.write_slots(self._tensor_index, self._flat_slots, states)
        self._tensor_index += 1
        _, head_count, total_slot_count, head_size = tensor.shape
        row_stride = self._store.slot_count * head_size
        by_row = tensor.as_strided(
            (self._row_range, head_count, self._key_count, head_size),
            (row_stride, total_slot_count * head_size, head_size, 1),
            self._first_row * row_stride,
        )
        return by_row if self._gathered_rows is None else by_row[self._gathered_rows]


def build_packed_model(base_model: Any) -> Any:
    """Return a copy of `base_model` that shares its weights and uses `PackedPass.attend`.

    The copy has its own configs, so `base_model` remains usable at any time, in any thread.
    """
    config_memo: dict[int, Any] = {}

    def copy_module(module: nn.Module) -> nn.Module:
        if not module._modules and "config" not in vars(module):
            return module
        module_copy: Any = copy(module)
        module_copy._buffers = dict(module._buffers)
        module_copy._modules = {
            name: None if child is None else copy_module(child)
            for name, child in module._modules.items()
        }
        if "config" in vars(module):
            module_copy.config = deepcopy(module.config, config_memo)
            if isinstance(module, PreTrainedModel):
                module_copy.config._attn_implementation = ATTENTION_NAME
        return module_copy

    return copy_module(base_model)


def _align_slot_count(slot_count: int) -> int:
    return slot_count + -slot_count % SLOT_ALIGNMENT


def _compute_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    packed_pass: PackedPass,
    scaling: float | None = None,
    position_ids: Tensor | None = None,
    cache_position: Tensor | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    # A tensor among the options is a bias, a sink or a selection of keys.
    if (
        attention_mask is not None
        or not options.get("is_causal", getattr(module, "is_causal", True))
        or options.get("softcap") is not None
        or any(isinstance(option, Tensor) for option in options.values())
    ):
        raise NotImplementedError(f"{type(module).__name__} is not plain causal attention.")
    return packed_pass.attend(query, key, value, scaling), None


AttentionInterface.register(ATTENTION_NAME, _compute_attention)
