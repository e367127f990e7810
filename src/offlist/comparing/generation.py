"""Generation of one batch of replies under one search, with each reply's reward, ranks and cost."""

import inspect
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from offlist.comparing.prompts import (
    Prompt,
    Prompted,
    encode_prompt,
    get_pad_token_id,
    get_prompt_text,
    pad_left,
    prepend_instruction,
)
from offlist.comparing.search_runner import SearchRunner, list_processors, select_prompts
from offlist.processors.generation_context import get_special_token_ids
from offlist.processors.reward_evaluation import RewardFunction
from offlist.rewards.protocol import PromptBatch

# These override the model's defaults, so that `generate` takes the argmax of the search's scores.
GREEDY_OPTIONS = {
    "do_sample": False,
    "num_beams": 1,
    "num_return_sequences": 1,
    "return_dict_in_generate": False,
    **dict.fromkeys(("temperature", "top_k", "top_p", "prompt_lookup_num_tokens")),
}


class GeneratedText(NamedTuple):
    """One reply to one prompt."""

    prompt: str  # without any instruction; for a chat, its last user message
    reply: str  # without special tokens
    prompt_ids: list[int]  # without any instruction or padding
    token_ids: list[int]  # the reply's, with its EOS token if it has one, and without padding
    ranks: list[int]  # 0-based, of each of `token_ids` in the scores that reached the search
    reward: float  # of the last of `token_ids`, in its context
    evaluations: float  # of the search's reward, per token; the batch's mean if it is unbatched
    seconds: float  # the batch's generation time, divided by its row count


@torch.no_grad()
def generate_texts(
    model: Any,
    tokenizer: Any,
    prompts: Sequence[Prompt],
    reward: Any,
    search: Any,
    *,
    prompt_indices: Sequence[int],
    max_new_tokens: int,
) -> list[GeneratedText]:
    """Generate one batch: a reply to each of the `prompts` at `prompt_indices`, which may repeat.

    Decoding is greedy unless the search samples, and otherwise follows `model.generation_config`.
    Evaluations are counted on each processor's `reward` attribute. A search that records adds
    these texts to its record, as in any call of `generate`.

    Args:
        reward: Gives the final reward: a `ModelReward`, or a batched or unbatched function.
        search: None, a logits processor, a list of them, or a `Prompted`.
    """
    batch_prompts = [prompts[index] for index in prompt_indices]
    prompt_ids = model_prompt_ids = [encode_prompt(tokenizer, prompt) for prompt in batch_prompts]
    if isinstance(search, Prompted):
        instructions = search.select_prompts(prompt_indices).instruction
        model_prompt_ids = [
            encode_prompt(tokenizer, prepend_instruction(prompt, instruction))
            for prompt, instruction in zip(batch_prompts, instructions, strict=True)
        ]
    pad_token_id = get_pad_token_id(tokenizer)
    eos_token_id = model.generation_config.eos_token_id
    eos_token_ids = [] if eos_token_id is None else np.ravel(eos_token_id).tolist()
    prompt_batch = PromptBatch(
        *pad_left(prompt_ids, pad_token_id, model.device),
        vocab_size=model.config.get_text_config().vocab_size,
        special_token_ids=get_special_token_ids(model),
    )
    input_ids, attention_mask = pad_left(model_prompt_ids, pad_token_id, model.device)
    processors = [select_prompts(member, prompt_indices) for member in list_processors(search)]
    runner = SearchRunner(processors, prompt_batch, input_ids.shape[1], eos_token_ids)

    start_time = time.perf_counter()
    output_ids = model.generate(
        input_ids=input_ids,
        attention_mask=attention_mask,
        logits_processor=[runner],
        max_new_tokens=max_new_tokens,
        pad_token_id=pad_token_id,
        **GREEDY_OPTIONS,
    )
    reply_ids = output_ids[:, input_ids.shape[1] :]
    ranks = runner.collect_ranks(reply_ids).tolist()  # waits for the device
    seconds = (time.perf_counter() - start_time) / len(batch_prompts)

    lengths = _compute_reply_lengths(reply_ids, eos_token_ids)
    evaluations = runner.compute_evaluations_per_token(lengths)
    del runner  # frees the reward's cache
    rewards = _compute_final_rewards(
        select_prompts(reward, prompt_indices), prompt_batch, reply_ids, lengths
    )
    token_ids = [ids[:length] for ids, length in zip(reply_ids.tolist(), lengths, strict=True)]
    return [
        GeneratedText(
            prompt=get_prompt_text(prompt),
            reply=decode_continuation(tokenizer, prompt_ids[row], token_ids[row]),
            prompt_ids=prompt_ids[row],
            token_ids=token_ids[row],
            ranks=ranks[row][: lengths[row]],
            reward=float(rewards[row]),
            evaluations=float(evaluations[row]),
            seconds=seconds,
        )
        for row, prompt in enumerate(batch_prompts)
    ]


def decode_continuation(tokenizer: Any, context_ids: list[int], token_ids: list[int]) -> str:
    """Return the text that `token_ids` add to `context_ids`, without special tokens.

    Decoded alone, they would lose their leading space under a SentencePiece tokenizer.
    """
    context, text, continuation = tokenizer.batch_decode(
        [context_ids, context_ids + token_ids, token_ids],
        skip_special_tokens=True,
        clean_up_tokenization_spaces=False,
    )
    return text[len(context) :] if text.startswith(context) else continuation


def _compute_reply_lengths(reply_ids: Tensor, eos_token_ids: list[int]) -> np.ndarray:
    """Return each row's token count, up to and including its first EOS token."""
    is_eos = np.isin(reply_ids.cpu().numpy(), eos_token_ids)
    return np.where(is_eos.any(1), is_eos.argmax(1) + 1, reply_ids.shape[1])


def _compute_final_rewards(
    reward: Any, prompts: PromptBatch, reply_ids: Tensor, lengths: np.ndarray
) -> np.ndarray:
    """Return the reward of each row's last token, with one call for each reply length."""
    function = reward.start_batch(prompts) if hasattr(reward, "start_batch") else reward
    reward_function, rewards = RewardFunction(function, _is_batched(reward)), np.empty(len(lengths))
    for length in np.unique(lengths).tolist():
        row_indices = np.flatnonzero(lengths == length)
        rewards[row_indices] = reward_function(
            torch.cat([prompts.input_ids, reply_ids[:, : length - 1]], 1),
            row_indices,
            reply_ids[:, length - 1].cpu().numpy()[row_indices],
        )
    return rewards


def _is_batched(reward: Any) -> bool:
    """Return `reward.batched`, or else whether `reward` requires more than two arguments."""
    if hasattr(reward, "batched"):
        return reward.batched
    try:
        inspect.signature(getattr(reward, "forward", reward)).bind("context_ids", "candidate_ids")
    except TypeError:
        return True
    return False
