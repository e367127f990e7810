"""Introspection of the call stack that runs a logits processor.

`transformers` passes a processor only `input_ids` and `scores`, so this module reads the local
variables of the calling frames. No other module does. What it cannot find there is None, and the
processor then requires it as an argument.
"""

import inspect
from collections.abc import Iterator
from functools import cached_property
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList

from offlist.plumbing.errors import OfflistError
from offlist.rewards.protocol import PromptBatch

GENERATION_MODULE = "transformers.generation.utils"
UNSUPPORTED_MODE_MESSAGE = (
    "This processor supports greedy decoding and sampling, but not beam search or assisted "
    "decoding."
)


class GenerationContext:
    """The state of the `generate` call on the stack, for the rows that a processor received.

    It references that call's frames, so it must not be kept beyond the step.

    Attributes:
        config: The `GenerationConfig`, of which `generate` creates a new one for each call. It is
            None in a custom decoding loop.
        call_length: The sequence length in `generate`, which identifies its step.
        is_slice: Whether a wrapper passed the processor only some of the rows.
        is_finished: [row_count] booleans, or None if they are unknown.

    Raises:
        OfflistError: The call uses beam search or assisted decoding.
    """

    def __init__(self, input_ids: Tensor) -> None:
        self._frames, self._input_ids = list(_iterate_calling_frames()), input_ids
        frames = [frame for frame in self._frames if _is_generation_frame(frame)]
        scopes = [frame.f_locals for frame in frames]
        self._generate_scope = scopes[-1] if scopes else {}
        local_values = (value for scope in scopes for value in scope.values())
        self.config: Any = next(
            (value for value in local_values if isinstance(value, GenerationConfig)), None
        )
        loop_name = frames[0].f_code.co_name if frames else ""
        beam_count = getattr(self.config, "num_beams", None) or 1
        if "beam" in loop_name or "assisted" in loop_name or beam_count > 1:
            raise OfflistError(UNSUPPORTED_MODE_MESSAGE)

        list_inputs = [frame.f_locals.get("input_ids") for frame in self._get_list_frames()]
        batch_ids = list_inputs[-1] if frames and list_inputs else None
        self._batch_ids = batch_ids if isinstance(batch_ids, Tensor) else input_ids
        self.call_length = self._batch_ids.shape[1]
        self.is_slice = len(self._batch_ids) != len(input_ids)
        unfinished = scopes[0].get("unfinished_sequences") if scopes else None
        self.is_finished: np.ndarray | None = None
        if isinstance(unfinished, Tensor):
            is_unfinished = unfinished.cpu().bool().numpy()
            if len(is_unfinished) == len(input_ids):
                self.is_finished = ~is_unfinished
            elif self._has_known_rows(len(is_unfinished)):
                self.is_finished = ~(self._is_match & is_unfinished).any(1)

    def build_prompt_batch(self, vocab_size: int) -> PromptBatch:
        """Describe the processor's `input_ids` as the first step of a batch."""
        model = self._generate_scope.get("self")
        return PromptBatch(
            self._input_ids.clone(),
            self._find_attention_mask(model),
            1 if self.is_slice else getattr(self.config, "num_return_sequences", None) or 1,
            vocab_size,
            () if model is None else get_special_token_ids(model),
        )

    def _find_attention_mask(self, model: Any) -> Tensor | None:
        """Return the mask of the processor's `input_ids`, or None if it is unknown."""
        model_kwargs, prompt_ids = map(self._generate_scope.get, ("model_kwargs", "input_ids"))
        if model is None or model_kwargs is None or not isinstance(prompt_ids, Tensor):
            return None
        name = "decoder_attention_mask" if model.config.is_encoder_decoder else "attention_mask"
        prompt_mask, prompt_length = model_kwargs.get(name), prompt_ids.shape[1]
        mask = torch.ones_like(self._batch_ids)
        if not self._has_known_rows(len(prompt_ids)):
            return None
        # `generate` drops a mask without padding. With `inputs_embeds`, a mask is longer than
        # `input_ids`, which may be empty.
        if prompt_mask is not None and prompt_length:
            prompt_mask = prompt_mask[:, -prompt_length:]
            if prompt_mask.shape != prompt_ids.shape or prompt_length > mask.shape[1]:
                return None
            mask[:, :prompt_length] = prompt_mask
        first_column = mask.shape[1] - self._input_ids.shape[1]
        return mask[self._is_match.argmax(1).tolist(), first_column:]

    def find_later_processors(self) -> list[Any]:
        """Return the processors that will receive this processor's output, in order."""
        later_processors: list[Any] = []
        for frame in self._get_list_frames():
            processors, index = _locate_running_processor(frame)
            later_processors += processors[index + 1 :]
        return later_processors

    def find_default_processors(self, processor: Any) -> list[Any]:
        """Return the processors that `generate` itself inserted before the user's `processor`."""
        lists = [
            value
            for value in self._generate_scope.values()
            if isinstance(value, list) and any(member is processor for member in value)
        ]
        if not lists:
            return []
        active_list, user_ids = max(lists, key=len), set(map(id, min(lists, key=len)))  # type: ignore[arg-type]
        first_user_index = next(i for i, member in enumerate(active_list) if id(member) in user_ids)
        return active_list[:first_user_index]

    def is_default_setting(self, name: str) -> bool:
        """Return whether it is certain that neither the caller nor the model's config set `name`.

        `generate` overwrites its `generation_config` argument, so its decorator's frame is read.
        """
        model, decorator_frame = self._generate_scope.get("self"), self._frames[-1].f_back
        scope = decorator_frame.f_locals if decorator_frame else {}
        args, kwargs = scope.get("args"), scope.get("kwargs")
        if not (isinstance(args, tuple) and args and args[0] is model and isinstance(kwargs, dict)):
            return False
        return name not in kwargs and not any(
            isinstance(value, GenerationConfig) and name in value.to_diff_dict()
            for value in (*args, *kwargs.values(), args[0].generation_config)  # type: ignore[union-attr]
        )

    @cached_property
    def _is_match(self) -> np.ndarray:
        return _match_rows(self._input_ids, self._batch_ids)

    def _has_known_rows(self, batch_size: int) -> bool:
        return batch_size == len(self._batch_ids) and bool(self._is_match.any(1).all())

    def _get_list_frames(self) -> list[FrameType]:
        """Return the frames of the running `LogitsProcessorList`s, the innermost first."""
        code = inspect.unwrap(LogitsProcessorList.__call__).__code__
        return [frame for frame in self._frames if frame.f_code is code]


def get_special_token_ids(model: Any) -> tuple[int, ...]:
    """Return the BOS and EOS token ids in the config of `model`'s decoder."""
    config = model.config.get_text_config(decoder=True)
    token_ids = (getattr(config, name, None) for name in ("bos_token_id", "eos_token_id"))
    return tuple(int(value) for ids in token_ids if ids is not None for value in np.ravel(ids))


def _is_generation_frame(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == GENERATION_MODULE


def _iterate_calling_frames() -> Iterator[FrameType]:
    """Yield the frames outside this package, up to that of the innermost `generate`."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if not frame.f_globals.get("__name__", "").startswith("offlist.processors."):
            yield frame
        if _is_generation_frame(frame) and frame.f_code.co_name == "generate":
            return


def _locate_running_processor(list_frame: FrameType) -> tuple[list[Any], int]:
    """Return a frame's `LogitsProcessorList`, and the index of the member that it is calling."""
    scope = list_frame.f_locals
    processors, local_ids = scope[list_frame.f_code.co_varnames[0]], set(map(id, scope.values()))
    indices = (index for index, member in enumerate(processors) if id(member) in local_ids)
    # If no variable holds the running member, every member may run later.
    return list(processors), next(indices, -1)


def _match_rows(input_ids: Tensor, batch_ids: Tensor) -> np.ndarray:
    """Return [len(input_ids), len(batch_ids)] booleans: whether a batch row ends with that row."""
    if input_ids is batch_ids:
        return np.eye(len(input_ids), dtype=bool)
    first_column = batch_ids.shape[1] - input_ids.shape[1]
    if first_column < 0:
        return np.zeros((len(input_ids), len(batch_ids)), bool)
    is_match = (
        (input_ids[:, None].to(batch_ids) == batch_ids[:, first_column:]).all(2).cpu().numpy()
    )
    return (
        is_match & np.eye(len(is_match), dtype=bool)
        if len(input_ids) == len(batch_ids)
        else is_match
    )
