"""What a search passes to a reward that keeps state for the length of a batch."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

# Maps `input_ids` [batch_size, length], `rows` [pair_count] and `candidate_ids` [pair_count] to
# the reward [pair_count] of each row followed by its candidate.
BatchedReward = Callable[[Tensor, Tensor, Tensor], Tensor]


class PromptBatch(NamedTuple):
    """The rows of a batch at its first step, and what is known of the decoder."""

    input_ids: Tensor  # [batch_size, prompt_length]
    attention_mask: Tensor | None = None  # in the same shape, 0 for padding; None if unknown
    num_return_sequences: int = 1  # the number of adjacent rows that share a prompt
    # The next two only serve to reject a reward with another vocabulary.
    vocab_size: int | None = None  # the width of the decoder's scores
    special_token_ids: tuple[int, ...] = ()  # the BOS and EOS ids in the decoder's model config
