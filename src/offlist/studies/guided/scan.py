"""Score every token of the vocabulary after one context, for every goal."""

from functools import partial
from pathlib import Path

import numpy as np
from transformers import AutoModel

from offlist.pipeline.job import run_job
from offlist.plumbing.device import select_device
from offlist.plumbing.files import read_json
from offlist.plumbing.schema import DeviceName
from offlist.plumbing.store import Arrays
from offlist.rewards.pooling import compute_mean_embeddings
from offlist.rewards.text_batches import TextEncoder, deduplicate_sequences, run_in_batches
from offlist.studies.guided.checkpointing import (
    make_slices,
    run_with_checkpoints,
    save_final_result,
)
from offlist.studies.guided.contexts import build_contexts
from offlist.studies.guided.loading import load_decoder, load_pretrained

TEXTS_PER_CHECKPOINT = 8192


def scan_context(
    decoder: Path,
    encoder: Path,
    prompts: Path,
    output: Path,
    goals: list[str],
    context: int | None,
    *,
    device: DeviceName = "auto",
    threads: int = 1,
) -> None:
    """Save `cosines` [goal_count, vocab_size]: each one-token continuation against each goal.

    With a `context`, also save its token ids (`context`) and the decoder's next-token
    log-probabilities (`logs`, [vocab_size]).

    Args:
        decoder: Record of the causal language model, from `fetch_model`.
        encoder: Record of the sentence encoder.
        prompts: Output of `draw_prompts`.
        goals: Goal sentences.
        context: Index of the context. With None each token is scored without a context, which
            gives the reward estimates (`guess`) of `AwareSearch`.
    """
    torch_device = select_device(device, threads)
    pretrained = load_decoder(decoder, torch_device)
    arrays, context_ids = {}, []
    if context is not None:
        ((token_ids, log_probs),) = build_contexts(
            pretrained, read_json(prompts)["prompts"], [context]
        )
        context_ids = token_ids.tolist()
        arrays = {"context": np.array(context_ids), "logs": log_probs.cpu().numpy()}
    texts = pretrained.tokenizer.backend_tokenizer.decode_batch(
        [[*context_ids, token_id] for token_id in range(pretrained.model.config.vocab_size)]
    )
    del pretrained

    model, tokenizer = load_pretrained(encoder, torch_device, AutoModel)
    text_encoder = TextEncoder(model, tokenizer)
    embed = partial(run_in_batches, partial(compute_mean_embeddings, model), device=torch_device)
    goal_embeddings = embed(text_encoder.encode(goals))
    sequences, inverse_indices = deduplicate_sequences(text_encoder.encode(texts))

    def score_chunk(chunk: slice) -> Arrays:
        return {"cosines": (embed(sequences[chunk]) @ goal_embeddings.T).cpu().numpy()}

    chunks = make_slices(len(sequences), TEXTS_PER_CHECKPOINT)
    cosines = run_with_checkpoints(output, chunks, score_chunk)["cosines"]
    save_final_result(
        output, arrays | {"cosines": cosines[inverse_indices].T}, passes=len(sequences)
    )


if __name__ == "__main__":
    run_job(scan_context)
