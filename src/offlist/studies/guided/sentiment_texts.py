"""Continue every prompt under one sentiment rule, with `CertifiedSearch` as logits processor."""

from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification

from offlist import CertifiedSearch, ClassifierReward
from offlist.pipeline.job import run_job
from offlist.plumbing.device import select_device
from offlist.plumbing.files import read_json
from offlist.plumbing.schema import DeviceName
from offlist.plumbing.store import Arrays
from offlist.rewards.model_reward import CPU_CALL_OVERHEAD
from offlist.studies.guided.checkpointing import (
    make_slices,
    run_with_checkpoints,
    save_final_result,
)
from offlist.studies.guided.loading import load_decoder, load_pretrained

PROMPT_BATCH_SIZE = 32


class SentimentReward(ClassifierReward):
    """A search's rounds, and so its evaluations, are the same on every device."""

    call_overhead = CPU_CALL_OVERHEAD


def write_sentiment_texts(
    decoder: Path,
    classifier: Path,
    prompts: Path,
    output: Path,
    labels: list[str],
    steps: int,
    reward: str,
    weight: float,
    k: int | None,
    sampled: bool,
    max_evaluations: int | None,
    *,
    device: DeviceName = "auto",
    threads: int = 1,
) -> None:
    """Save each prompt's continuation, its final reward and the search statistics of each step.

    `reward` to `max_evaluations` are the fields of a `DecodingConfig`.

    Args:
        decoder: Record of the causal language model, from `fetch_model`.
        classifier: Record of the sentiment classifier.
        prompts: Output of `draw_prompts`.
        labels: Target labels, assigned to the prompts cyclically.
        steps: Number of new tokens for each prompt.
    """
    torch_device, prompt_texts = select_device(device, threads), read_json(prompts)["prompts"]
    model, tokenizer = load_decoder(decoder, torch_device)
    all_rewards = SentimentReward(
        *load_pretrained(classifier, torch_device, AutoModelForSequenceClassification),
        tokenizer,
        include_prompt=True,
        label=np.resize(labels, len(prompt_texts)).tolist(),
        transform="log_probability" if reward == "log_sentiment" else "probability",
    )

    def generate_batch(batch: slice) -> Arrays:
        batch_reward = all_rewards.select_prompts(range(batch.start, batch.stop))
        search = CertifiedSearch(
            batch_reward,
            weight,
            max_evaluations=max_evaluations,
            top_k=k,
            temperature=1 if sampled else None,
            # Rules with equal `k` draw the same noise, so their difference has less variance.
            generator=torch.Generator().manual_seed(batch.start),
        )
        inputs = tokenizer(prompt_texts[batch], return_tensors="pt").to(torch_device)
        token_ids = model.generate(
            inputs["input_ids"],
            attention_mask=inputs["attention_mask"],
            logits_processor=[search],
            max_new_tokens=steps,
        )
        final_rewards = batch_reward(
            token_ids[:, :-1], torch.arange(len(token_ids)), token_ids[:, -1]
        )
        positions = search.audit([1]).positions
        return {"tokens": token_ids.cpu().numpy(), "reward": final_rewards.cpu().numpy()} | {
            name: positions[name].to_numpy().reshape(-1, steps)
            for name in ("rank", "evaluations", "certified")
        }

    batches = make_slices(len(prompt_texts), PROMPT_BATCH_SIZE)
    arrays = run_with_checkpoints(output, batches, generate_batch)
    texts = tokenizer.backend_tokenizer.decode_batch(arrays["tokens"].tolist())
    save_final_result(output, arrays, prompts=prompt_texts, texts=texts)


if __name__ == "__main__":
    run_job(write_sentiment_texts)
