"""Checking that token ids mean the same to a decoder and to a tokenizer."""

from typing import Any

from offlist.rewards.protocol import PromptBatch

# Models round their vocabulary size up for faster kernels, by fewer than this many unused ids.
MAX_VOCAB_PADDING = 1024


def is_vocabulary_subset(decoder_tokenizer: Any, tokenizer: Any) -> bool:
    """Return whether `tokenizer` gives each token of `decoder_tokenizer` the same id."""
    return decoder_tokenizer.get_vocab().items() <= tokenizer.get_vocab().items()


def describe_vocabulary_mismatch(tokenizer: Any, prompts: PromptBatch) -> str | None:
    """Return why `tokenizer` cannot be that of the decoder of `prompts`, or None if it can."""
    vocab_size, token_count = prompts.vocab_size, len(tokenizer)
    if vocab_size and not tokenizer.vocab_size <= vocab_size < token_count + MAX_VOCAB_PADDING:
        return f"it has {token_count} tokens, and the decoder scores {vocab_size}"
    # Two vocabularies of nearly equal size, such as GPT-2's and RoBERTa's, differ in these.
    special_ids = {
        token_id
        for token_id in prompts.special_token_ids
        if 0 <= token_id < (vocab_size or token_count)
    }
    tokenizer_special_ids = tokenizer.added_tokens_decoder.keys()
    if special_ids and tokenizer_special_ids and special_ids.isdisjoint(tokenizer_special_ids):
        return f"the decoder's special token ids {sorted(special_ids)} are ordinary tokens in it"
    return None
