"""Find the exact minimum under a weak topic reward, by certified search at many contexts."""

from pathlib import Path

import numpy as np

from offlist import CertifiedSearch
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
from offlist.studies.guided.contexts import build_contexts
from offlist.studies.guided.loading import load_decoder
from offlist.studies.guided.topic_reward import assign_goals, load_topic_reward

CONTEXT_BATCH_SIZE = 32


def search_weak_end(
    decoder: Path,
    encoder: Path,
    prompts: Path,
    output: Path,
    goals: list[str],
    weight: float,
    *,
    device: DeviceName = "auto",
    threads: int = 1,
) -> None:
    """Save the minimum's `rank` and the number of `evaluations` at one context for each prompt.

    Args:
        decoder: Record of the causal language model, from `fetch_model`.
        encoder: Record of the sentence encoder.
        prompts: Output of `draw_prompts`.
        goals: Goal sentences, assigned to the contexts cyclically.
        weight: The reward's weight.
    """
    prompt_texts = read_json(prompts)["prompts"]
    pretrained = load_decoder(decoder, select_device(device, threads))
    reward = load_topic_reward(encoder, pretrained, assign_goals(goals, len(prompt_texts)))

    def search_batch(batch: slice) -> Arrays:
        indices, positions = range(batch.start, batch.stop), []
        contexts = build_contexts(pretrained, prompt_texts, indices)
        for index, (context_ids, log_probs) in zip(indices, contexts, strict=True):
            search = CertifiedSearch(reward.select_prompts([index]), weight)
            search(context_ids[None], log_probs[None])
            positions.append(search.audit([1]).columns)
        return {
            name: np.concatenate([position[name] for position in positions])
            for name in ("rank", "evaluations")
        }

    batches = make_slices(len(prompt_texts), CONTEXT_BATCH_SIZE)
    save_final_result(output, run_with_checkpoints(output, batches, search_batch))


if __name__ == "__main__":
    run_job(search_weak_end)
