"""`compare_searches`: generate, score and judge the replies of each search."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any

import pandas as pd
import torch

from offlist.comparing import validation
from offlist.comparing.fluency import compute_token_log_perplexities
from offlist.comparing.generation import GeneratedText, decode_continuation, generate_texts
from offlist.comparing.prompts import Prompt, Prompted
from offlist.comparing.result import OFF_LIST_COLUMNS, Comparison
from offlist.comparing.search_runner import list_processors
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.log import log_info, track_progress
from offlist.processors.recording_processor import RecordingLogitsProcessor
from offlist.processors.reward_evaluation import UNBOUNDED_RANGE
from offlist.processors.validation import check_count

DEFAULT_LIST_SIZE = 20
Judge = Callable[[Any, str], Any]


def compare_searches(
    model: Any,
    tokenizer: Any,
    prompts: Iterable[Prompt],
    reward: Callable[..., Any],
    searches: Mapping[str, Any],
    *,
    max_new_tokens: int = 20,
    judge: Judge | None = None,
    batch_size: int = 16,
) -> Comparison:
    """Generate a reply to each prompt under each search, and compare them with the first search's.

    Decoding is greedy unless a search samples, and otherwise follows `model.generation_config`.
    Progress goes to stderr. A search that records adds these texts to its record.

    Args:
        model: A causal language model of `transformers`.
        tokenizer: Its tokenizer, which needs no pad token and is not modified.
        prompts: Texts, or chats: lists of messages with a "role" and a "content".
        reward: Scores each finished reply. A `ClassifierReward` or an `EmbeddingReward`, whose
            per-prompt goals follow `prompts`, or a function as for `CertifiedSearch`. The `rows`
            of a batched function index the current batch, not `prompts`.
        searches: Maps a label to a logits processor, a list of them, an `offlist.Prompted`, or
            None for no guidance. The first is the baseline.
        max_new_tokens: The limit on the length of a reply.
        judge: `judge(prompt, reply)` returns a boolean or a number, for an entry of `prompts` and
            the text of a reply.
        batch_size: The number of prompts per call of `generate`.
    """
    check_count("max_new_tokens", max_new_tokens)
    check_count("batch_size", batch_size)
    if isinstance(prompts, str | Mapping):
        raise OfflistError(f"`prompts` must be a list, got one {type(prompts).__name__}.")
    prompts = list(prompts)
    if not callable(reward):
        raise OfflistError(f"`reward` must be callable, got {type(reward).__name__}.")
    if not (judge is None or callable(judge)):
        raise OfflistError(f"`judge` must be callable or None, got {type(judge).__name__}.")
    validation.validate_model(model)
    validation.validate_prompts(tokenizer, prompts)
    validation.validate_prompt_count("reward", reward, len(prompts))
    validation.validate_searches(searches, len(prompts))
    validation.validate_lengths(model, tokenizer, prompts, searches, max_new_tokens)
    _run_trial_step(model, tokenizer, prompts, reward, searches, judge)

    log_info(f"Generating {len(prompts) * len(searches):,} replies.")
    list_size = _find_list_size(searches.values())
    text_rows: dict[str, list[dict[str, Any]]] = {label: [] for label in searches}
    token_rows: dict[str, list[tuple[Any, ...]]] = {label: [] for label in searches}
    # The searches alternate, so that a change in the machine's load affects all their times.
    jobs = [(start, label) for start in range(0, len(prompts), batch_size) for label in searches]
    for start, label in track_progress(jobs, "comparing searches"):
        indices = range(len(prompts))[start : start + batch_size]
        texts = generate_texts(
            model,
            tokenizer,
            prompts,
            reward,
            searches[label],
            prompt_indices=indices,
            max_new_tokens=max_new_tokens,
        )
        log_perplexities = compute_token_log_perplexities(
            model, [text.prompt_ids for text in texts], [text.token_ids for text in texts]
        )
        for index, text, log_perplexity in zip(indices, texts, log_perplexities, strict=True):
            row = {"search": label, "prompt_index": index, "prompt": text.prompt}
            row |= {"reply": text.reply, "log_perplexity": log_perplexity}
            if judge is not None:
                row["judge"] = _call_judge(judge, prompts[index], text.reply)
            row |= text._asdict() | {"batch": start // batch_size}
            if not text.evaluations and _has_custom_processor(searches[label]):
                row["evaluations"] = math.nan  # it may call a reward that cannot be counted
            text_rows[label].append(row)
            token_rows[label] += [
                (label, index, *cells)
                for cells in _describe_off_list_tokens(tokenizer, text, list_size)
            ]
    return Comparison(
        pd.DataFrame([row for rows in text_rows.values() for row in rows]),
        pd.DataFrame(
            [row for rows in token_rows.values() for row in rows], columns=OFF_LIST_COLUMNS
        ),
        list_size=list_size,
        max_new_tokens=max_new_tokens,
        # Only the last component, since a local path does not belong in a paper.
        model_name=PurePath(model.name_or_path).name or type(model).__name__,
        reward_range=getattr(reward, "reward_range", UNBOUNDED_RANGE),
    )


def _run_trial_step(
    model: Any,
    tokenizer: Any,
    prompts: Sequence[Prompt],
    reward: Any,
    searches: Mapping[str, Any],
    judge: Judge | None,
) -> None:
    """Generate and judge one token under each search, so that errors precede the slow work.

    This also keeps one-time initialization out of the measured times.
    """
    for label, search in searches.items():
        trial_search: Any = list(map(_detach_processor, list_processors(search)))
        if isinstance(search, Prompted):
            trial_search = Prompted(search.instruction, trial_search)
        try:
            with torch.random.fork_rng(devices=[]):
                (text,) = generate_texts(
                    model,
                    tokenizer,
                    prompts,
                    reward,
                    trial_search,
                    prompt_indices=[0],
                    max_new_tokens=1,
                )
        except Exception as error:
            error.add_note(f"In the trial step of searches[{label!r}], or in `reward` after it.")
            raise
    if judge is not None:
        _call_judge(judge, prompts[0], text.reply)


def _detach_processor(processor: Any) -> Any:
    """Return a copy of one of our processors with its own record and generator; others as is."""
    if not isinstance(processor, RecordingLogitsProcessor):
        return processor
    # A reward or an inner processor may hold a model, so it is shared.
    shared = {id(value): value for value in vars(processor).values() if callable(value)}
    return copy.deepcopy(processor, shared)


def _call_judge(judge: Judge, prompt: Prompt, reply: str) -> Any:
    """Return the judge's result as a Python boolean or number."""
    result = judge(prompt, reply)
    is_scalar_array = hasattr(result, "shape") and math.prod(result.shape) == 1
    value = result.item() if is_scalar_array else result
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise OfflistError(
            f"`judge` must return a boolean or a finite number, got {result!r:.200} for the "
            f"reply {reply!r:.200}."
        )
    return value


def _has_custom_processor(search: Any) -> bool:
    """Return whether `search` has a processor that is not built into `transformers`."""
    modules = (type(processor).__module__ for processor in list_processors(search))
    return not all(module.startswith("transformers.") for module in modules)


def _find_list_size(searches: Iterable[Any]) -> int:
    """Return the first `top_k` or `k` among the processors, or else `DEFAULT_LIST_SIZE`."""
    sizes = (
        getattr(processor, name, None)
        for search in searches
        for processor in list_processors(search)
        for name in ("top_k", "k")
    )
    return next((int(size) for size in sizes if isinstance(size, Integral)), DEFAULT_LIST_SIZE)


def _describe_off_list_tokens(
    tokenizer: Any, text: GeneratedText, list_size: int
) -> Iterator[tuple[Any, ...]]:
    """Yield the `OFF_LIST_COLUMNS` from "step" on, for each token with a rank >= `list_size`."""
    for step, (token_id, rank) in enumerate(zip(text.token_ids, text.ranks, strict=True)):
        if rank < list_size:
            continue
        context_ids = text.prompt_ids + text.token_ids[:step]
        token = decode_continuation(tokenizer, context_ids, [token_id])
        if not token or "\N{REPLACEMENT CHARACTER}" in token:  # special, or part of a character
            token = tokenizer.convert_ids_to_tokens(token_id) or f"<id {token_id}>"
        before = decode_continuation(tokenizer, text.prompt_ids, text.token_ids[:step])
        after = decode_continuation(tokenizer, [*context_ids, token_id], text.token_ids[step + 1 :])
        yield step, rank, token_id, text.prompt, before, token, after
