"""Split the corpus, train the tokenizer and encode the three splits."""

from pathlib import Path

from pydantic import Json

from offlist.data.corpus_size import CorpusRequirements, check_corpus_size
from offlist.data.readers import read_corpus
from offlist.data.tokenize import tokenize_corpus
from offlist.pipeline.job import run_job
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.log import log_info


def run_tokenization(
    output: Path,
    vocabulary: int,
    corpus_checksum: str | None = None,
    *,
    corpus: Path,
    encoding: str = "utf-8",
    text_field: str = "text",
    quoted: bool | None = None,
    needs: Json[CorpusRequirements] | None = None,
) -> None:
    """Tokenize `corpus` and write it to `output`, after checking `corpus_checksum` and `needs`."""
    documents = read_corpus(str(corpus), encoding, text_field, quoted)
    log_info(documents.load_summary)
    if corpus_checksum not in (None, documents.compute_checksum()):
        raise OfflistError(
            f"The corpus {corpus} changed after this run began: its checksum is no longer "
            f"{corpus_checksum}. Start the run again."
        )
    tokenized = tokenize_corpus(documents, vocabulary)
    if tokenized.overlap_fraction and not documents.is_default:
        log_info(
            f"Excluded {tokenized.overlap_fraction:.1%} of the held-out text, "
            "which also occurs in the training split."
        )
    if needs:
        check_corpus_size(tokenized, needs)
    tokenized.save(output)


run_job(run_tokenization)
