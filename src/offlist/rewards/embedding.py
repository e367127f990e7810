"""A sentence encoder as a reward."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from offlist.rewards.goals import parse_goals
from offlist.rewards.model_reward import ModelReward
from offlist.rewards.pooling import compute_mean_embeddings
from offlist.rewards.text_batches import run_in_batches


class EmbeddingReward(ModelReward):
    """The cosine between the mean-pooled embeddings of a text and of a goal, from -1 to 1.

    Args:
        model: A sentence encoder, as `AutoModel` loads it. It is put in eval mode.
        tokenizer: The tokenizer of `model`.
        decoder_tokenizer: The tokenizer of the model that generates.
        goal: A text, or a list with one for each prompt.
        include_prompt: Whether the reward reads the prompt and the reply, or the reply alone. Of
            a text beyond the model's length it reads the end.
    """

    reward_range = (-1, 1)

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        decoder_tokenizer: Any,
        goal: str | Sequence[str],
        *,
        include_prompt: bool,
    ) -> None:
        goals = parse_goals(goal)
        super().__init__(model, tokenizer, decoder_tokenizer, include_prompt)
        self._is_per_prompt = not isinstance(goal, str)
        self._targets = run_in_batches(self._forward, self._text_encoder.encode(goals), self.device)

    def _forward(self, token_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return compute_mean_embeddings(self.model, token_ids, attention_mask)

    def _compute_rewards(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs * targets).sum(1)
