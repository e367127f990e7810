"""Prompts that are texts or chats: instructions, tokenization and left padding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from offlist.plumbing.errors import OfflistError

# A text, or a chat: messages with the keys "role" and "content".
Prompt = str | Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Prompted:
    """A method for `compare_searches` that states the goal in the prompt.

    The model reads `instruction` and a line break before the prompt, or before the last user
    message of a chat. Rewards, the perplexity and the judge see the prompt without it.

    Args:
        instruction: One text, or a list with one for each prompt.
        search: A logits processor, or a list of them, to apply as well. None is no guidance.
    """

    instruction: str | Sequence[str]
    search: Any = None

    def __post_init__(self) -> None:
        # A string is a sequence of strings too.
        if not isinstance(self.instruction, Sequence) or not all(
            isinstance(text, str) for text in self.instruction
        ):
            raise OfflistError(
                f"`instruction` must be a text or a list of texts, got {self.instruction!r}."
            )

    def select_prompts(self, indices: Sequence[int]) -> "Prompted":
        """Return a copy with the instructions of the prompts at `indices`, and the same search."""
        if isinstance(self.instruction, str):
            return replace(self, instruction=[self.instruction] * len(indices))
        return replace(self, instruction=[self.instruction[index] for index in indices])


def find_last_user_index(chat: Sequence[Mapping[str, Any]]) -> int:
    """Return the index of the last message in `chat` whose role is "user"."""
    return max(index for index, message in enumerate(chat) if message["role"] == "user")


def get_prompt_text(prompt: Prompt) -> str:
    """Return a text prompt itself, or the last user message of a chat."""
    return prompt if isinstance(prompt, str) else prompt[find_last_user_index(prompt)]["content"]


def prepend_instruction(prompt: Prompt, instruction: str) -> Prompt:
    """Return a copy of `prompt` with `instruction` and a line break before its text."""
    text = f"{instruction}\n{get_prompt_text(prompt)}"
    if isinstance(prompt, str):
        return text
    messages, index = list(prompt), find_last_user_index(prompt)
    messages[index] = {**messages[index], "content": text}
    return messages


def encode_prompt(tokenizer: Any, prompt: Prompt) -> list[int]:
    """Return the token ids of a text, or of a chat up to the start of the assistant's reply."""
    if isinstance(prompt, str):
        return tokenizer.encode(prompt)
    text = tokenizer.apply_chat_template(list(prompt), tokenize=False, add_generation_prompt=True)
    # The template has added the special tokens.
    return tokenizer.encode(text, add_special_tokens=False)


def get_pad_token_id(tokenizer: Any) -> int:
    """Return the pad token's id, else the EOS token's, else 0."""
    token_ids = (tokenizer.pad_token_id, tokenizer.eos_token_id, 0)
    return next(token_id for token_id in token_ids if token_id is not None)


def pad_left(
    sequences: Sequence[list[int]], pad_token_id: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return `input_ids` and `attention_mask`, both [len(sequences), max_length]."""
    max_length = max(map(len, sequences))
    input_ids = [[pad_token_id] * (max_length - len(ids)) + ids for ids in sequences]
    attention_mask = [[0] * (max_length - len(ids)) + [1] * len(ids) for ids in sequences]
    return torch.tensor(input_ids, device=device), torch.tensor(attention_mask, device=device)
