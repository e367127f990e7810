"""Removing passages of the training split from the held-out splits."""

from collections.abc import Iterator

import numpy as np

# A window has 128 bytes of letters and digits, about 28 words. Training text is sampled every
# STRIDE_BYTES, so each repeat of a window plus a stride is found, whatever its line breaks.
WINDOW_BYTES, STRIDE_BYTES = 128, 32
MIN_PASSAGE_BYTES = 200
_IS_ALPHANUMERIC = np.array([byte > 127 or chr(byte).isalnum() for byte in range(256)])
_HASH_FACTORS = (
    np.random.default_rng(0).integers(2**63, size=WINDOW_BYTES // 8, dtype=np.uint64) * 2 + 1
)


def _hash_windows(text: bytes, stride: int) -> np.ndarray:
    """Return a 64-bit hash of every `stride`-th window of the letters and digits of `text`."""
    alphanumeric = text.lower().translate(None, bytes(np.flatnonzero(~_IS_ALPHANUMERIC).tolist()))
    window_count = max(0, (len(alphanumeric) - WINDOW_BYTES) // stride + 1)
    hashes = np.zeros(window_count, np.uint64)
    for index, factor in enumerate(_HASH_FACTORS if window_count else ()):
        hashes += factor * np.ndarray(window_count, "<u8", alphanumeric, 8 * index, (stride,))
    return hashes


class TrainingTextIndex:
    """The sorted window hashes of the training documents."""

    def __init__(self, documents: list[str]) -> None:
        # The largest value is a sentinel, at which every search may end.
        sentinel = np.array([2**64 - 1], np.uint64)
        self._hashes = np.sort(
            np.concatenate(
                [
                    sentinel,
                    *(_hash_windows(document.encode(), STRIDE_BYTES) for document in documents),
                ]
            )
        )

    def extract_unseen_passages(self, document: str) -> Iterator[str]:
        """Yield the contiguous parts of `document` that do not occur in the training text."""
        text = document.encode()
        hashes = _hash_windows(text, 1)
        repeat_indices = np.flatnonzero(
            self._hashes[np.searchsorted(self._hashes, hashes)] == hashes
        )
        if not len(repeat_indices):
            yield document
            return
        byte_offsets = np.append(
            np.flatnonzero(_IS_ALPHANUMERIC[np.frombuffer(text, np.uint8)]), len(text)
        )
        # A repeat may reach up to a stride past the windows that show it.
        starts = byte_offsets[np.maximum(repeat_indices - STRIDE_BYTES, 0)]
        ends = byte_offsets[
            np.minimum(repeat_indices + WINDOW_BYTES + STRIDE_BYTES, len(byte_offsets) - 1)
        ]
        for start, end in zip([0, *ends], [*starts, len(text)], strict=True):
            if end - start >= MIN_PASSAGE_BYTES:
                yield text[start:end].decode(errors="ignore").strip()
