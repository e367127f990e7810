"""Compute each continuation's log-perplexity under a model other than the decoder."""

from pathlib import Path

from offlist.comparing.fluency import compute_log_perplexities
from offlist.pipeline.job import run_job
from offlist.plumbing.device import select_device
from offlist.plumbing.schema import DeviceName
from offlist.plumbing.store import Arrays, read_header
from offlist.studies.guided.checkpointing import run_with_checkpoints, save_final_result
from offlist.studies.guided.loading import load_pretrained


def judge_fluency(
    judge: Path, texts: list[Path], output: Path, *, device: DeviceName = "auto", threads: int = 1
) -> None:
    """Save `log_perplexity` [len(texts), prompt_count] for each method's file of `texts`."""
    model, tokenizer = load_pretrained(judge, select_device(device, threads))

    def score_texts(path: Path) -> Arrays:
        header = read_header(path)
        losses = compute_log_perplexities(model, tokenizer, header["prompts"], header["texts"])
        return {"log_perplexity": losses[None]}

    save_final_result(output, run_with_checkpoints(output, texts, score_texts))


if __name__ == "__main__":
    run_job(judge_fluency)
