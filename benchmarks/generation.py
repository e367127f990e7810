"""The overhead of `Probe` inside `generate`, with distilgpt2."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import offlist
from benchmarks.timing import Row, time_alternately
from benchmarks.workload import Workload

PROMPT = "The committee met on Tuesday and"


def benchmark_probe(workload: Workload) -> Iterator[Row]:
    """Time `generate` with a logits processor, with and without `Probe` around it."""
    model = AutoModelForCausalLM.from_pretrained(workload.amateur_model, use_safetensors=True)
    tokenizer = AutoTokenizer.from_pretrained(workload.amateur_model)
    bias = torch.randn(model.config.vocab_size, generator=torch.Generator().manual_seed(0))
    step_count = workload.select_size(12, tiny=3)

    def add_bias(input_ids: Tensor, scores: Tensor) -> Tensor:
        return scores + bias

    def generate_tokens(batch_size: int, logits_processor: Any) -> Tensor:
        return model.generate(
            **tokenizer([PROMPT] * batch_size, return_tensors="pt"),
            logits_processor=[logits_processor],
            max_new_tokens=step_count,
            min_new_tokens=step_count,
            pad_token_id=tokenizer.eos_token_id,
        )

    for batch_size in (1, 32):
        (reference_seconds, seconds), (expected_ids, token_ids) = time_alternately(
            partial(generate_tokens, batch_size, add_bias),
            lambda batch_size=batch_size: generate_tokens(batch_size, offlist.Probe(add_bias)),
            round_count=workload.round_count,
        )
        assert torch.equal(expected_ids, token_ids)
        yield Row(
            f"`generate` with `Probe`, batch of {batch_size}",
            "the same without it",
            reference_seconds,
            seconds,
            f"{seconds / reference_seconds - 1:+.1%}",
        )
