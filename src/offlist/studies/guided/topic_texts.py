"""Continue every prompt under one topic method, with the code of `compare_searches`."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from offlist import AwareSearch, CertifiedSearch, EmbeddingReward, compute_similarity_guess
from offlist.comparing.generation import generate_texts
from offlist.comparing.prompts import Prompted
from offlist.pipeline.job import run_job
from offlist.plumbing.device import select_device
from offlist.plumbing.files import read_json
from offlist.plumbing.schema import DeviceName
from offlist.plumbing.store import Arrays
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
from offlist.studies.guided.topic_searches import LogitBias, OnePickFilter

PROMPT_BATCH_SIZE = 32
# Best-of-k draws its samples from this many of the most probable tokens.
SAMPLING_TOP_K = 20


def build_search(
    kind: str, weight: float, k: int, reward: EmbeddingReward, guess: Any, seed: int
) -> Any:
    """Return the logits processors of a `TopicMethod`. `guess` is [prompt_count, vocab_size]."""
    match kind:
        case "top":
            return CertifiedSearch(reward, weight, top_k=k, record=False)
        case "aware" | "similar":
            return AwareSearch(reward, weight, guess, k, record=False)
        case "one_pick":
            return [OnePickFilter(guess, k), CertifiedSearch(reward, weight, record=False)]
        case "bias":
            return LogitBias(weight * guess)
        case "best_of":
            # With a constant reward, the search is a seeded top-k sampler.
            return CertifiedSearch(
                _get_zero_rewards,
                0,
                top_k=SAMPLING_TOP_K,
                temperature=1,
                generator=torch.Generator().manual_seed(seed),
                batched=True,
                record=False,
            )
    return None


def _get_zero_rewards(input_ids: Tensor, rows: Tensor, candidate_ids: Tensor) -> Tensor:
    return torch.zeros(len(rows))


def write_topic_texts(
    decoder: Path,
    encoder: Path,
    prompts: Path,
    guess: list[Path],
    output: Path,
    goals: list[str],
    steps: int,
    kind: str,
    weight: float,
    k: int,
    prompted: bool,
    *,
    device: DeviceName = "auto",
    threads: int = 1,
) -> None:
    """Save each reply's `tokens`, their `rank`, its final `reward` and its `evaluations` a token.

    `kind` to `prompted` are the fields of a `TopicMethod`.

    Args:
        decoder: Record of the causal language model, from `fetch_model`.
        encoder: Record of the sentence encoder.
        prompts: Output of `draw_prompts`.
        guess: The context-free output of `scan_context` if the method needs it; otherwise empty.
        goals: Goal sentences, assigned to the prompts cyclically.
        steps: Number of new tokens for each prompt.
    """
    prompt_texts = read_json(prompts)["prompts"]
    model, tokenizer = pretrained = load_decoder(decoder, select_device(device, threads))
    prompt_goals = assign_goals(goals, len(prompt_texts))
    reward, token_guess = load_topic_reward(encoder, pretrained, prompt_goals), None
    if guess:
        token_guess = load_token_rewards(guess[0], len(prompt_texts))
    elif kind in ("similar", "one_pick"):
        token_guess = compute_similarity_guess(model, tokenizer, prompt_goals)
    sample_count = k if kind == "best_of" else 1

    def generate_batch(batch: slice) -> Arrays:
        search = build_search(kind, weight, k, reward, token_guess, batch.start)
        samples = generate_texts(
            model,
            tokenizer,
            prompt_texts,
            reward,
            Prompted(prompt_goals, search) if prompted else search,
            prompt_indices=np.arange(batch.start, batch.stop).repeat(sample_count).tolist(),
            max_new_tokens=steps,
        )
        texts = [
            max(samples[group], key=lambda sample: sample.reward)
            for group in make_slices(len(samples), sample_count)
        ]
        return {
            "tokens": np.array([text.token_ids for text in texts]),
            "rank": np.array([text.ranks for text in texts]),
            "reward": np.array([text.reward for text in texts]),
            "evaluations": np.array(
                [k / steps if kind == "best_of" else text.evaluations for text in texts]
            ),
        }

    batches = make_slices(len(prompt_texts), max(1, PROMPT_BATCH_SIZE // sample_count))
    arrays = run_with_checkpoints(output, batches, generate_batch)
    sequences = np.hstack([tokenizer(prompt_texts)["input_ids"], arrays["tokens"]])
    texts = tokenizer.backend_tokenizer.decode_batch(sequences.tolist())
    save_final_result(output, arrays, prompts=prompt_texts, texts=texts)


if __name__ == "__main__":
    run_job(write_topic_texts)
