"""`score_alone`: a guess for `AwareSearch` from the reward itself."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from offlist.plumbing.errors import OfflistError
from offlist.plumbing.log import track_progress
from offlist.processors.reward_evaluation import RewardFunction
from offlist.processors.validation import check_count


def score_alone(
    reward: Callable[..., Any],
    words: int,
    *,
    batched: bool | None = None,
    rows: int | None = None,
    device: Any = None,
    words_per_call: int = 4096,
) -> np.ndarray:
    """Compute each token's reward after an empty context, as a `guess` for `AwareSearch`.

    It reports its progress on stderr. Save the result, since it serves every prompt of that goal.

    Args:
        reward: As for `AwareSearch`.
        words: The number of tokens: the model's `vocab_size`.
        batched: As for `AwareSearch`.
        rows: The batch size, for a batched reward with a different goal in each row. By default
            the reward's `prompt_count`.
        device: The device of the tensors passed to `reward`. By default its `device` attribute,
            or that of the models and tensors that it refers to, or else the CPU.
        words_per_call: The number of tokens per call of `reward`. Lower it if memory runs out.

    Returns:
        A float32 array of shape [words], or [rows, words] if `rows` is set.
    """
    rows = getattr(reward, "prompt_count", None) if rows is None else rows
    check_count("words", words)
    check_count("words_per_call", words_per_call)
    check_count("rows", 1 if rows is None else rows)
    batched = getattr(reward, "batched", False) if batched is None else batched
    guess, reward_function = (
        np.empty((rows or 1, words), np.float32),
        RewardFunction(reward, batched),
    )
    empty_context = torch.empty(len(guess), 0, dtype=torch.long)
    empty_context = empty_context.to(_find_device(reward) if device is None else device)
    blocks = [
        (row, start) for row in range(len(guess)) for start in range(0, words, words_per_call)
    ]
    for row, start in track_progress(blocks, "scoring each token alone"):
        token_ids = np.arange(start, min(start + words_per_call, words))
        guess[row, token_ids] = reward_function(
            empty_context, np.full(len(token_ids), row), token_ids
        )
    return guess if rows else guess[0]


def _find_device(reward: Any) -> Any:
    """Return the reward's `device`, or else that of the modules and tensors that it refers to."""
    if hasattr(reward, "device"):
        return reward.device
    values = [reward, *getattr(getattr(reward, "__self__", reward), "__dict__", {}).values()]
    if isinstance(reward, partial):
        values += [*reward.args, *reward.keywords.values()]
        reward = reward.func
    if inspect.isroutine(reward) and hasattr(reward, "__code__"):
        variables = inspect.getclosurevars(inspect.unwrap(reward))
        values += [*variables.nonlocals.values(), *variables.globals.values()]
    tensors = (
        next(value.parameters(), None) if isinstance(value, torch.nn.Module) else value
        for value in values
    )
    devices = {tensor.device for tensor in tensors if isinstance(tensor, torch.Tensor)}
    if len(accelerators := devices - {torch.device("cpu")}) > 1:
        raise OfflistError(
            f"`reward` refers to tensors on {sorted(map(str, accelerators))}: pass `device`."
        )
    return accelerators.pop() if accelerators else "cpu"
