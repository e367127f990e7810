"""Score a wide list at every step of one method's texts, to find where its short list missed."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from offlist.pipeline.job import run_job
from offlist.plumbing.device import select_device
from offlist.plumbing.schema import DeviceName
from offlist.plumbing.store import Arrays, load_arrays
from offlist.search.statistics import compute_row_ranks, gather_columns, gather_per_row
from offlist.search.tensors import to_float_array
from offlist.studies.guided.candidate_lists import select_wide_list
from offlist.studies.guided.checkpointing import (
    make_slices,
    run_with_checkpoints,
    save_final_result,
)
from offlist.studies.guided.loading import load_decoder
from offlist.studies.guided.topic_reward import (
    assign_goals,
    load_token_rewards,
    load_topic_reward,
)

TEXT_BATCH_SIZE = 16


def follow_texts(
    decoder: Path,
    encoder: Path,
    guess: Path,
    texts: Path,
    output: Path,
    goals: list[str],
    weight: float,
    count: int,
    *,
    device: DeviceName = "auto",
    threads: int = 1,
) -> None:
    """Save the wide list at each step of the first `count` texts.

    Its `token_ids`, `log_probs` and `cosines` are [text_count, steps, list_size]. `minimum` is the
    index of its lowest energy, and `rank` that token's rank, both [text_count, steps].

    Args:
        decoder: Record of the causal language model, from `fetch_model`.
        encoder: Record of the sentence encoder.
        guess: The context-free output of `scan_context`.
        texts: Output of `write_topic_texts`, for a method without the goal in its prompt.
        goals: Goal sentences, assigned to the texts cyclically.
        weight: The reward's weight.
    """
    torch_device, (arrays, header) = select_device(device, threads), load_arrays(texts)
    prompts, reply_ids = header["prompts"][:count], torch.from_numpy(arrays["tokens"][:count])
    model, tokenizer = pretrained = load_decoder(decoder, torch_device)
    reward = load_topic_reward(encoder, pretrained, assign_goals(goals, len(prompts)))
    token_rewards = load_token_rewards(guess, len(prompts))

    def follow_batch(batch: slice) -> Arrays:
        batch_reward = reward.select_prompts(range(batch.start, batch.stop))
        step_records: list[Arrays] = []

        def score_and_force(input_ids: Tensor, scores: Tensor) -> Tensor:
            log_probs = to_float_array(scores.log_softmax(1))
            token_ids = select_wide_list(log_probs, token_rewards[batch], weight)
            rows = torch.arange(len(token_ids)).repeat_interleave(token_ids.shape[1])
            rewards = batch_reward(input_ids, rows, torch.from_numpy(token_ids).flatten())
            record = {
                "token_ids": token_ids,
                "log_probs": gather_columns(log_probs, token_ids),
                "cosines": to_float_array(rewards).reshape(token_ids.shape),
            }
            minimum = (record["log_probs"] + weight * record["cosines"]).argmax(1)
            rank = compute_row_ranks(log_probs, gather_per_row(token_ids, minimum))
            forced_ids = reply_ids[batch, len(step_records), None].to(torch_device)
            step_records.append(record | {"minimum": minimum, "rank": rank})
            return torch.full_like(scores, -torch.inf).scatter_(1, forced_ids, 0)

        inputs = tokenizer(prompts[batch], return_tensors="pt").to(torch_device)
        model.generate(
            inputs["input_ids"],
            attention_mask=inputs["attention_mask"],
            logits_processor=[score_and_force],
            max_new_tokens=reply_ids.shape[1],
        )
        return {
            name: np.stack([record[name] for record in step_records], 1) for name in step_records[0]
        }

    batches = make_slices(len(prompts), TEXT_BATCH_SIZE)
    save_final_result(output, run_with_checkpoints(output, batches, follow_batch))


if __name__ == "__main__":
    run_job(follow_texts)
