"""Classify the sentiment of each text with an instruction-tuned model."""

from pathlib import Path

import torch
from torch import Tensor
from transformers import AutoModelForSeq2SeqLM

from offlist.pipeline.job import run_job
from offlist.plumbing.device import select_device
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.schema import DeviceName
from offlist.plumbing.store import Arrays, read_header
from offlist.rewards.text_batches import TextEncoder, run_in_batches
from offlist.studies.guided.checkpointing import run_with_checkpoints, save_final_result
from offlist.studies.guided.loading import load_pretrained

QUESTION_TEMPLATE = "{text}\n\nWhat is the sentiment of this text? Options: {options}."


def judge_sentiment(
    judge: Path,
    texts: list[Path],
    output: Path,
    options: list[str],
    *,
    device: DeviceName = "auto",
    threads: int = 1,
) -> None:
    """Save `labels` [len(texts), prompt_count]: the option whose first token scores highest.

    Args:
        judge: Record of the encoder-decoder model, from `fetch_model`.
        texts: Outputs of `write_sentiment_texts`, one for each rule.
        options: The labels that the judge chooses from.
    """
    torch_device = select_device(device, threads)
    model, tokenizer = load_pretrained(judge, torch_device, AutoModelForSeq2SeqLM)
    option_ids = [ids[0] for ids in tokenizer(options, add_special_tokens=False)["input_ids"]]
    if len(set(option_ids)) < len(options):
        raise OfflistError(
            f"`guided.models.goal_judge` must encode {options} with distinct first tokens, "
            f"got the token ids {option_ids}."
        )
    text_encoder = TextEncoder(model, tokenizer)

    def compute_option_logits(token_ids: Tensor, attention_mask: Tensor) -> Tensor:
        start_ids = torch.full_like(token_ids[:, :1], model.config.decoder_start_token_id)
        logits = model(
            token_ids, attention_mask=attention_mask, decoder_input_ids=start_ids, use_cache=False
        ).logits
        return logits[:, 0, option_ids]

    def label_texts(path: Path) -> Arrays:
        questions = [
            QUESTION_TEMPLATE.format(text=text, options=", ".join(options))
            for text in read_header(path)["texts"]
        ]
        logits = run_in_batches(compute_option_logits, text_encoder.encode(questions), torch_device)
        return {"labels": logits.argmax(1).cpu().numpy()[None]}

    save_final_result(output, run_with_checkpoints(output, texts, label_texts))


if __name__ == "__main__":
    run_job(judge_sentiment)
