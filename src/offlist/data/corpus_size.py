"""Checking that a corpus is large enough for a run."""

from offlist.data.positions import count_positions_per_document
from offlist.data.tokens import TokenizedCorpus
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.schema import Section

# A little more than English takes with a full vocabulary.
BYTES_PER_TOKEN = 6
CORPUS_TO_TEST_RATIO = 10
HIGH_OVERLAP_FRACTION = 0.25


class CorpusRequirements(Section):
    """The sizes that a run needs. They determine no result, so no cache key covers them."""

    context: int
    batch_size: int
    test_batches: int
    positions: int


def check_corpus_size(tokens: TokenizedCorpus, requirements: CorpusRequirements) -> None:
    """Raise an `OfflistError` that names the config key if `tokens` cannot meet `requirements`."""
    context_length, test_split = requirements.context, tokens.splits["test"]
    batch_tokens = requirements.batch_size * (context_length + 1)
    position_counts = count_positions_per_document(test_split, context_length)
    counts_by_resource = {
        "test tokens (`landscape.batches`)": (
            len(test_split.ids),
            requirements.test_batches * batch_tokens,
        ),
        "validation tokens (`train.batch_size`)": (
            len(tokens.splits["validation"].ids),
            batch_tokens,
        ),
        "training tokens (`train.batch_size`)": (len(tokens.splits["train"].ids), batch_tokens),
        "test positions (`search.positions`)": (int(position_counts.sum()), requirements.positions),
    }
    if (
        len(test_split.ids) >= requirements.test_batches * batch_tokens
        and (position_counts > 0).sum() < 2
    ):
        raise OfflistError(
            f"The corpus's documents are too short or too few: the test split needs two of more "
            f"than {context_length} tokens. Join them into longer ones, or lower `model.context`."
        )
    for resource, (available, required) in counts_by_resource.items():
        if available < required and tokens.overlap_fraction > HIGH_OVERLAP_FRACTION:
            raise OfflistError(
                f"The corpus repeats itself: {tokens.overlap_fraction:.0%} of its held-out text "
                f"also occurs in training. Expected {required:,} {resource}, got {available:,}. "
                "Remove its copies and drafts."
            )
        if available < required:
            # More text also makes longer tokens, so a proportional estimate would be too low.
            proportional_bytes = (
                1.3 * tokens.corpus_bytes * required / available if available else 0
            )
            suggested_bytes = max(
                proportional_bytes, required * CORPUS_TO_TEST_RATIO * BYTES_PER_TOKEN
            )
            raise OfflistError(
                f"The corpus is too small: expected {required:,} {resource}, got {available:,} "
                f"from {tokens.corpus_bytes:,} bytes. Give about {suggested_bytes / 1000:,.0f} kB, "
                "or lower that key."
            )
