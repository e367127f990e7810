"""Checks of a processor's arguments, and of what runs after a search."""

from numbers import Integral
from typing import Any

import transformers

from offlist.plumbing.errors import OfflistError
from offlist.processors.generation_context import GenerationContext

# Only for the error message: the argument of `generate` that removes each of its processors.
DISABLING_ARGUMENTS = {
    "TemperatureLogitsWarper": "temperature=1.0",
    "TopHLogitsWarper": "top_h=None",
    "TopKLogitsWarper": "top_k=0",
    "TopPLogitsWarper": "top_p=1.0",
    "MinPLogitsWarper": "min_p=None",
    "TypicalLogitsWarper": "typical_p=1.0",
    "EpsilonLogitsWarper": "epsilon_cutoff=0.0",
    "EtaLogitsWarper": "eta_cutoff=0.0",
    "WatermarkLogitsProcessor": "watermarking_config=None",
    "SynthIDTextWatermarkLogitsProcessor": "watermarking_config=None",
}


def check_count(name: str, value: Any, minimum: int = 1) -> None:
    """Raise `OfflistError` for parameter `name` unless `value` is an integer >= `minimum`."""
    if not (isinstance(value, Integral) and int(value) >= minimum):
        raise OfflistError(f"`{name}` must be an integer of at least {minimum}, got {value!r}.")


def check_search_is_last(
    context: GenerationContext, temperature: float | None, top_k: int | None
) -> None:
    """Raise if the call samples from a greedy search, or processes the search's output.

    That output has one finite score per row, so a later processor either has no effect or masks
    every token. `temperature` and `top_k` are the search's.
    """
    names = [
        getattr(processor, "__name__", type(processor).__name__)
        for processor in context.find_later_processors()
        if not _is_redundant(processor, context, temperature, top_k)
    ]
    arguments = ", ".join(filter(None, map(DISABLING_ARGUMENTS.get, names)))
    if temperature is None and getattr(context.config, "do_sample", False):
        advice = "set the search's `temperature`" + (arguments and f" and pass {arguments}")
        if context.config.num_return_sequences in (None, 1):
            advice = f"pass do_sample=False to generate, or {advice}"
        raise OfflistError(f"generate has do_sample=True, but this search is greedy: {advice}.")
    if names:
        advice = f" If generate added it, pass {arguments} to generate." if arguments else ""
        raise OfflistError(
            f"{', '.join(names)} would run after the search, which leaves only one token, and so "
            "would be ignored or override it. Put it before the search in `logits_processor`."
            + advice
        )


def _is_redundant(
    processor: Any, context: GenerationContext, temperature: float | None, top_k: int | None
) -> bool:
    """Return whether `processor` asks for nothing that the search does not already do."""
    match processor:
        case transformers.LogitNormalization() | transformers.InfNanRemoveLogitsProcessor():
            return True
        case transformers.TemperatureLogitsWarper():
            return processor.temperature in (1, temperature)
        case transformers.MinPLogitsWarper():
            return processor.min_p == 0
        case transformers.TopKLogitsWarper():
            # With do_sample=True, `generate` adds a top-k warper that nobody asked for.
            is_from_config = processor.top_k == getattr(context.config, "top_k", None)
            return processor.top_k == top_k or (
                is_from_config and context.config.do_sample and context.is_default_setting("top_k")
            )
    # Other wrappers may handle the other rows. Each written token is checked at the next step.
    return context.is_slice and not type(processor).__module__.startswith("transformers.")
