"""The checks of `compare_searches` that need no forward pass."""

from collections.abc import Mapping, Sequence
from typing import Any

from offlist.comparing.prompts import Prompt, Prompted, encode_prompt, prepend_instruction
from offlist.comparing.search_runner import list_processors, select_prompts
from offlist.plumbing.errors import OfflistError


def validate_model(model: Any) -> None:
    """Raise unless `model` is a causal language model that `generate_texts` supports."""
    if not hasattr(model, "generate") or model.config.is_encoder_decoder:
        raise OfflistError(f"`model` must be a causal language model, got {type(model).__name__}.")
    if model.training:
        raise OfflistError("`model` is in training mode, which applies dropout: call model.eval().")
    config = model.generation_config
    if config.stop_strings:
        raise OfflistError(
            "A reply must end at an EOS token: set `model.generation_config.stop_strings` to None."
        )
    if config.cache_implementation == "paged":
        raise OfflistError(
            'With cache_implementation="paged", transformers calls no logits processor: set '
            "`model.generation_config.cache_implementation` to None."
        )


def validate_prompts(tokenizer: Any, prompts: Sequence[Prompt]) -> None:
    """Raise unless each of `prompts` is a text or a chat, and has at least one token."""
    if not prompts:
        raise OfflistError("`prompts` is empty.")
    for index, prompt in enumerate(prompts):
        if not (isinstance(prompt, str) or _is_chat(prompt)):
            raise OfflistError(
                f"`prompts[{index}]` must be a text, or a chat: a list of messages with the texts "
                f"'role' and 'content', at least one with the role 'user'. Got {prompt!r:.200}."
            )
        if not (isinstance(prompt, str) or tokenizer.chat_template):
            raise OfflistError(
                f"`prompts[{index}]` is a chat, but `tokenizer` has no chat template: pass texts."
            )
        if not encode_prompt(tokenizer, prompt):
            raise OfflistError(f"`prompts[{index}]` has no tokens.")


def validate_searches(searches: Any, prompt_count: int) -> None:
    """Raise unless `searches` maps text labels to searches that cover `prompt_count` prompts."""
    if not (isinstance(searches, Mapping) and searches):
        raise OfflistError(
            f"`searches` must be a dict from a label to a search, got {searches!r:.200}."
        )
    for label, search in searches.items():
        if not (isinstance(label, str) and label.strip()):
            raise OfflistError(f"A label of `searches` must be a non-empty text, got {label!r}.")
        name = f"searches[{label!r}]"
        instruction = search.instruction if isinstance(search, Prompted) else ""
        if not isinstance(instruction, str) and len(instruction) != prompt_count:
            raise OfflistError(
                f"`{name}` has {len(instruction)} instructions for {prompt_count} prompts."
            )
        for processor in list_processors(search):
            if not callable(processor) or isinstance(processor, type):
                raise OfflistError(
                    f"`{name}` must be None, a logits processor, a list of processors, or an "
                    f"offlist.Prompted around one of those. Got {processor!r:.200}."
                )
            validate_prompt_count(name, processor, prompt_count)


def validate_prompt_count(name: str, component: Any, prompt_count: int) -> None:
    """Raise if the reward or processor `component` has per-prompt values for another count."""
    goal_count = getattr(getattr(component, "reward", component), "prompt_count", None)
    if goal_count not in (None, prompt_count):
        raise OfflistError(f"`{name}` has {goal_count} goals or labels for {prompt_count} prompts.")
    try:
        select_prompts(component, range(prompt_count))
    except (IndexError, OfflistError) as error:
        raise OfflistError(f"`{name}` does not cover {prompt_count} prompts: {error}") from error


def validate_lengths(
    model: Any,
    tokenizer: Any,
    prompts: Sequence[Prompt],
    searches: Mapping[str, Any],
    max_new_tokens: int,
) -> None:
    """Raise if a prompt, its instruction and its reply may exceed the model's context length."""
    context_length = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    model_inputs = list(enumerate(prompts))
    for search in searches.values():
        if isinstance(search, Prompted):
            instructions = search.select_prompts(range(len(prompts))).instruction
            model_inputs += enumerate(map(prepend_instruction, prompts, instructions))
    length, index = max(
        (len(encode_prompt(tokenizer, prompt)), index) for index, prompt in model_inputs
    )
    if context_length and length + max_new_tokens > context_length:
        raise OfflistError(
            f"`prompts[{index}]` has {length} tokens with any instruction, and `max_new_tokens` "
            f"is {max_new_tokens}, but the model's context length is {context_length}."
        )


def _is_chat(prompt: Any) -> bool:
    return (
        isinstance(prompt, Sequence)
        and all(
            isinstance(message, Mapping) and isinstance(message.get(key), str)
            for message in prompt
            for key in ("role", "content")
        )
        and any(message["role"] == "user" for message in prompt)
    )
