"""Training the byte-level tokenizer and applying it to the three splits."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from offlist.data.corpus import Corpus
from offlist.data.overlap import TrainingTextIndex
from offlist.data.split import split_documents, split_text
from offlist.data.tokens import RESERVED_TOKEN_COUNT, Split, TokenizedCorpus

# Bounds the tokenizer's memory, and its time on scripts that are written without spaces.
MAX_CHUNK_CHARACTERS = 2000
CHUNKS_PER_BATCH = 512


def tokenize_corpus(corpus: Corpus, vocab_size: int) -> TokenizedCorpus:
    """Split `corpus`, train a BPE of at most `vocab_size` ids, and encode each split."""
    splits = split_documents(corpus.documents)
    training_index = TrainingTextIndex(splits["train"])
    held_out = {name: splits[name] for name in ("validation", "test")}
    unseen = {
        name: [
            chunk
            for document in texts
            for chunk in training_index.extract_unseen_passages(document)
        ]
        for name, texts in held_out.items()
    }
    held_out_length, unseen_length = (
        sum(len(text) for texts in parts.values() for text in texts) for parts in (held_out, unseen)
    )
    if not corpus.is_default:
        splits |= unseen
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size - RESERVED_TOKEN_COUNT,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator((chunk for _, chunk in _iterate_chunks(splits["train"])), trainer)
    # The reserved ids lie past the tokenizer's own, so no text encodes to one.
    separator_id = tokenizer.get_vocab_size()
    return TokenizedCorpus(
        tokenizer_json=tokenizer.to_str(),
        vocab_size=separator_id + RESERVED_TOKEN_COUNT,
        corpus_checksum=corpus.compute_checksum(),
        corpus_bytes=sum(len(document.encode()) for document in corpus.documents),
        overlap_fraction=1 - unseen_length / held_out_length if held_out_length else 0,
        splits={
            name: encode_documents(tokenizer, texts, separator_id) for name, texts in splits.items()
        },
    )


def encode_documents(tokenizer: Tokenizer, documents: list[str], separator_id: int) -> Split:
    """Return the token ids of `documents`, each followed by `separator_id`."""
    id_arrays = [np.empty(0, np.int32)]
    lengths = np.zeros(len(documents), np.int64)
    chunks = _iterate_chunks(documents)
    while batch := list(islice(chunks, CHUNKS_PER_BATCH)):
        texts = [text for _, text in batch]
        encodings = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        for (document, _), encoding in zip(batch, encodings, strict=True):
            id_arrays.append(np.array(encoding.ids, np.int32))
            lengths[document] += len(encoding)
    return Split(np.insert(np.concatenate(id_arrays), lengths.cumsum(), separator_id), lengths)


def _iterate_chunks(documents: list[str]) -> Iterator[tuple[int, str]]:
    """Yield each chunk of text with the index of its document."""
    for index, document in enumerate(documents):
        for chunk in split_text(document, MAX_CHUNK_CHARACTERS):
            yield index, chunk
