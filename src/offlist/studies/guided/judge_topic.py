"""Judge whether each text is about its topic, with a model of natural language inference."""

from itertools import cycle
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification

from offlist.pipeline.job import run_job
from offlist.plumbing.device import select_device
from offlist.plumbing.schema import DeviceName
from offlist.plumbing.store import Arrays, read_header
from offlist.studies.guided.checkpointing import (
    make_slices,
    run_with_checkpoints,
    save_final_result,
)
from offlist.studies.guided.loading import load_pretrained

HYPOTHESIS_TEMPLATE = "This text is about {topic}."
TEXT_BATCH_SIZE = 16


@torch.no_grad()
def judge_topic(
    judge: Path,
    texts: Path,
    output: Path,
    topics: list[str],
    *,
    device: DeviceName = "auto",
    threads: int = 1,
) -> None:
    """Save each text's `probability` of entailment against contradiction, [prompt_count].

    Args:
        judge: Record of the classifier, from `fetch_model`.
        texts: Output of `write_topic_texts`.
        topics: The topics' names, assigned to the texts cyclically.
    """
    torch_device = select_device(device, threads)
    model, tokenizer = load_pretrained(judge, torch_device, AutoModelForSequenceClassification)
    index_by_label = {name.lower(): index for index, name in model.config.id2label.items()}
    pairs = [
        (text, HYPOTHESIS_TEMPLATE.format(topic=topic))
        for text, topic in zip(read_header(texts)["texts"], cycle(topics))
    ]
    # Texts of similar length share a batch, which minimizes padding.
    order = np.argsort([len(ids) for ids in tokenizer(pairs)["input_ids"]], kind="stable")

    def judge_batch(batch: slice) -> Arrays:
        inputs = tokenizer(
            [pairs[index] for index in order[batch]],
            padding=True,
            padding_side="right",
            split_special_tokens=True,
            return_tensors="pt",
        )
        logits = model(**inputs.to(torch_device)).logits
        margin = (
            logits[:, index_by_label["entailment"]] - logits[:, index_by_label["contradiction"]]
        )
        return {"probability": margin.sigmoid().cpu().numpy()}

    arrays = run_with_checkpoints(output, make_slices(len(pairs), TEXT_BATCH_SIZE), judge_batch)
    save_final_result(output, {"probability": arrays["probability"][order.argsort()]})


if __name__ == "__main__":
    run_job(judge_topic)
