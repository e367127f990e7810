"""The evaluations of every model, and what the models were trained on."""

from pathlib import Path

from offlist.data.tokens import TokenizedCorpus
from offlist.model.model_name import ModelName
from offlist.pipeline.tabulate import Tables, tabulate
from offlist.plumbing.store import get_output_relative_path, read_header


def tabulate_training(tokens: Path, models: list[Path]) -> Tables:
    """Return training.csv and models.json from the headers of `models`, and corpus.json."""
    corpus, evaluations, model_records = TokenizedCorpus.load(tokens), [], []
    for path in models:
        header, keys = read_header(path), ModelName.from_path(path)._asdict()
        evaluations += [
            keys | {"step": evaluation["step"]} | evaluation for evaluation in header["history"]
        ]
        environment = {
            name: header[name] for name in ("processor", "precision", "threads", "torch")
        }
        model_records.append(keys | environment | {"file": get_output_relative_path(path)})
    corpus_summary = {
        "checksum": corpus.corpus_checksum,
        "vocabulary": corpus.vocab_size,
        "repeated": round(corpus.overlap_fraction, 6),
        "documents": {name: len(split.lengths) for name, split in corpus.splits.items()},
        "tokens": {name: int(split.lengths.sum()) for name, split in corpus.splits.items()},
    }
    return {
        "training.csv": evaluations,
        "models.json": model_records,
        "corpus.json": corpus_summary,
    }


if __name__ == "__main__":
    tabulate(tabulate_training)
