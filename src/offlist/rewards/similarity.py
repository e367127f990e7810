"""An estimate of each token's relevance to a goal, from the decoder's own embeddings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from offlist.plumbing.errors import OfflistError
from offlist.rewards.goals import parse_goals
from offlist.rewards.text_batches import get_max_length

# The decoder's mean prediction along this text estimates how common each token is. The text has
# many function words and sentence openings, and no subject.
REFERENCE_TEXT = (
    "It was not the first time that this had happened, and it would not be the last. The two of "
    "them had talked about it for a while, but they did not agree on what to do. Some said that "
    "there was more to it than one might think. Others were not so sure. In the end, we went back "
    "to where we had started. What is the reason for all of this? I do not know, but you can see "
    "why it matters. A few things have changed since then, while most are as they were."
)
# Embeddings are centered in blocks, since a float32 copy of them all can take gigabytes.
TOKENS_PER_BLOCK = 8192


@torch.no_grad()
def compute_similarity_guess(model: Any, tokenizer: Any, goal: str | Sequence[str]) -> np.ndarray:
    """Compute a `guess` for `AwareSearch` from one forward pass, without calling a reward.

    A token's guess is the largest, over the goal's tokens, of its cosine to that token times that
    token's surprisal, so that the goal's rare words count most. Cosines are between the centered
    input embeddings.

    Args:
        model: The causal language model that generates.
        tokenizer: Its tokenizer.
        goal: A text, or a list with one for each prompt.

    Returns:
        A float32 array of shape [vocab_size], or [len(goal), vocab_size] for a list.
    """
    goals = parse_goals(goal)
    if model.get_output_embeddings() is None or model.config.is_encoder_decoder:
        raise OfflistError(
            f"`model` must be the causal language model that generates, got {type(model).__name__}."
        )
    embeddings = model.get_input_embeddings().weight
    if tokenizer.vocab_size > len(embeddings):
        raise OfflistError(
            f"`tokenizer` has {tokenizer.vocab_size} tokens, but `model` embeds only "
            f"{len(embeddings)}. Pass the decoder's own tokenizer."
        )
    surprisals = _estimate_surprisals(model, tokenizer).to(embeddings.device)
    blocks = embeddings[: len(surprisals)].split(TOKENS_PER_BLOCK)
    mean = torch.stack([block.float().sum(0) for block in blocks]).sum(0) / len(surprisals)
    # The leading space gives the first word the token that it has inside a text.
    ids_by_goal = {
        text: tokenizer(f" {text.strip()}", add_special_tokens=False)["input_ids"] for text in goals
    }
    goal_ids = [token_id for token_ids in ids_by_goal.values() for token_id in token_ids]
    directions = functional.normalize(embeddings[goal_ids] - mean) * surprisals[goal_ids, None]
    lengths = list(map(len, ids_by_goal.values()))

    def compute_block_guess(block: Tensor) -> Tensor:
        similarities = directions @ functional.normalize(block - mean).T
        return torch.stack([rows.amax(0) for rows in similarities.split(lengths)])

    guesses = torch.cat(list(map(compute_block_guess, blocks)), 1).cpu().numpy()
    guess_by_goal = dict(zip(ids_by_goal, guesses, strict=True))
    return (
        guesses[0] if isinstance(goal, str) else np.stack([guess_by_goal[text] for text in goals])
    )


def _estimate_surprisals(model: Any, tokenizer: Any) -> Tensor:
    """Return −log of the mean next-token probabilities along `REFERENCE_TEXT`, [vocab_size]."""
    token_ids = tokenizer(REFERENCE_TEXT)["input_ids"][: get_max_length(model, tokenizer)]
    logits = model(torch.tensor([token_ids], device=model.device), use_cache=False).logits[0]
    return np.log(len(logits)) - logits.float().log_softmax(1).logsumexp(0)
