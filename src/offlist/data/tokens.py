"""The tokenized corpus, and its file."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from offlist.plumbing.store import load_arrays, save_arrays

RESERVED_TOKEN_COUNT = 8
SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Split:
    ids: np.ndarray  # the concatenated documents, each followed by the first reserved id
    lengths: np.ndarray  # of each document, without that separator

    def gather_windows(self, starts: np.ndarray, window_length: int) -> np.ndarray:
        """Return the token ids at each of `starts`, as int64 [*starts.shape, window_length]."""
        return self.ids[starts[..., None] + np.arange(window_length)].astype(np.int64)

    def sample_disjoint_batches(
        self, batch_count: int, batch_size: int, window_length: int
    ) -> np.ndarray:
        """Return [batch_count, batch_size, window_length] token ids in windows that do not overlap.

        It returns fewer batches if the split is too short.
        """
        window_indices = np.random.default_rng(0).permutation(len(self.ids) // window_length)
        batch_count = min(batch_count, len(window_indices) // batch_size)
        return self.gather_windows(
            window_indices[: batch_count * batch_size].reshape(batch_count, batch_size)
            * window_length,
            window_length,
        )


@dataclass(frozen=True)
class TokenizedCorpus:
    tokenizer_json: str
    vocab_size: int
    corpus_checksum: str
    corpus_bytes: int
    splits: dict[str, Split]
    overlap_fraction: float = 0  # of the held-out text that also occurs in training

    @cached_property
    def token_counts(self) -> np.ndarray:
        """[vocab_size]: how often each token occurs in the training split."""
        return np.bincount(self.splits["train"].ids, minlength=self.vocab_size)

    def save(self, path: Path) -> None:
        """Write the tokenizer and the splits to the safetensors file `path`."""
        arrays = {"tokenizer": np.frombuffer(self.tokenizer_json.encode(), np.uint8)}
        for name, split in self.splits.items():
            arrays |= {f"{name}.ids": split.ids, f"{name}.lengths": split.lengths}
        corpus_header = {"corpus": self.corpus_checksum, "corpus_bytes": self.corpus_bytes}
        save_arrays(
            path,
            arrays,
            vocabulary=self.vocab_size,
            repeated=self.overlap_fraction,
            **corpus_header,
        )

    @classmethod
    def load(cls, path: Path) -> "TokenizedCorpus":
        """Read a file that `save` wrote."""
        arrays, header = load_arrays(path)
        splits = {name: Split(arrays[f"{name}.ids"], arrays[f"{name}.lengths"]) for name in SPLITS}
        tokenizer_json = arrays["tokenizer"].tobytes().decode()
        metadata = header["vocabulary"], header["corpus"], header["corpus_bytes"]
        return cls(tokenizer_json, *metadata, splits, header.get("repeated", 0))
