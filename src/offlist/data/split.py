"""The 80/10/10 split by document."""

from collections.abc import Iterator

from offlist.data.corpus import hash_document

# With fewer, a tenth is a single document and no interval over documents is defined.
MIN_DOCUMENTS = 20
BLOCK_COUNT = 50


def split_text(text: str, max_length: int) -> Iterator[str]:
    """Yield contiguous parts of at most `max_length`, cut at whitespace if possible."""
    start = 0
    while len(text) - start > max_length:
        window = (start + (max_length + 1) // 2, start + max_length)
        break_indices = (text.rfind(separator, *window) for separator in "\n ")
        end = next((index for index in break_indices if index >= 0), start + max_length)
        yield text[start:end]
        start = end
    yield text[start:]


def shuffle_documents(documents: list[str]) -> list[str]:
    """Return the distinct documents in an order that depends only on their content.

    If there are too few to split, or one would dominate its split, long ones are cut into blocks.
    """
    total_length = sum(map(len, documents))
    max_document_length = total_length // (BLOCK_COUNT if len(documents) < MIN_DOCUMENTS else 4)
    block_size = max(1, total_length // BLOCK_COUNT)
    blocks = {
        block.strip()
        for document in documents
        for block in (
            split_text(document, block_size) if len(document) > max_document_length else [document]
        )
    }
    return sorted(filter(None, blocks), key=hash_document)


def split_documents(documents: list[str]) -> dict[str, list[str]]:
    """Return the documents of "train", "validation" and "test"."""
    shuffled = shuffle_documents(documents)
    held_out_count = round(len(shuffled) / 10)
    return {
        "train": shuffled[2 * held_out_count :],
        "validation": shuffled[held_out_count : 2 * held_out_count],
        "test": shuffled[:held_out_count],
    }
