"""The topic reward, with the goals assigned to the prompts cyclically."""

from pathlib import Path

import numpy as np
from transformers import AutoModel

from offlist import EmbeddingReward
from offlist.plumbing.store import load_arrays
from offlist.rewards.model_reward import CPU_CALL_OVERHEAD
from offlist.studies.guided.loading import PretrainedModel, load_pretrained


class TopicReward(EmbeddingReward):
    """A search's rounds, and so its evaluations, are the same on every device."""

    call_overhead = CPU_CALL_OVERHEAD


def assign_goals(goals: list[str], prompt_count: int) -> list[str]:
    """Return the goal of each prompt."""
    return [goals[index % len(goals)] for index in range(prompt_count)]


def load_topic_reward(
    encoder: Path, decoder: PretrainedModel, prompt_goals: list[str]
) -> EmbeddingReward:
    """Load the cosine between each whole text and its goal, under the `encoder` record's model."""
    model, tokenizer = load_pretrained(encoder, decoder.model.device, AutoModel)
    return TopicReward(model, tokenizer, decoder.tokenizer, prompt_goals, include_prompt=True)


def load_token_rewards(scan: Path, prompt_count: int) -> np.ndarray:
    """Return each token's reward alone, [prompt_count, vocab_size], from the context-free scan."""
    cosines = load_arrays(scan)[0]["cosines"]
    return cosines[np.arange(prompt_count) % len(cosines)]
