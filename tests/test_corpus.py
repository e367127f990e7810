import csv
import gzip
import io
import json
import subprocess
import sys
import textwrap
import unicodedata

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, generate_documents
from hypothesis import given
from hypothesis import strategies as st

from offlist.data.corpus import Corpus
from offlist.data.corpus_size import CorpusRequirements, check_corpus_size
from offlist.data.positions import sample_positions
from offlist.data.readers import file_io, read_corpus
from offlist.data.readers.columns import MissingColumnError
from offlist.data.readers.delimited import CsvParseError
from offlist.data.readers.file_io import DecodingError
from offlist.data.readers.formats import READERS
from offlist.data.split import split_documents, split_text
from offlist.data.tokenize import tokenize_corpus
from offlist.data.tokens import RESERVED_TOKEN_COUNT, Split
from offlist.data.vocabulary import Vocabulary
from offlist.pipeline.cache.source_code import find_hashed_modules
from offlist.plumbing.errors import OfflistError

DEFAULT_NEEDS = CorpusRequirements(context=64, batch_size=16, test_batches=6, positions=1024)

TEXTS = ["Le café était fermé.\nΚαλημέρα κόσμε.", "你好，世界。\nЁлка 🦀"]


@pytest.mark.slow
def test_default_corpus_splits_80_10_10_and_fills_vocabulary():
    corpus = read_corpus(None)
    splits = split_documents(corpus.documents)
    assert sorted(text for split in splits.values() for text in split) == sorted(corpus.documents)
    shares = [len(split) / len(corpus.documents) for split in splits.values()]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.005)
    tokens = tokenize_corpus(corpus, 16_392)
    assert tokens.vocab_size == 16_392 and corpus.compute_checksum().startswith("390bdf18a49c0b0f")
    assert [len(each.lengths) for each in tokens.splits.values()] == [199, 25, 25]


def test_splits_are_disjoint_with_duplicate_documents():
    documents = generate_documents()
    splits = split_documents(documents * 3)
    assert sorted(text for split in splits.values() for text in split) == sorted(documents)
    assert splits == split_documents(documents[::-1])


def test_single_document_is_split_into_contiguous_blocks():
    text = "\n".join(generate_documents())
    splits = split_documents([text])
    blocks = sorted((block for split in splits.values() for block in split), key=text.index)
    assert "\n".join(blocks) == text
    assert len(splits["test"]) >= 2


@given(st.text("ab \n中", max_size=200), st.integers(1, 30))
def test_chunks_concatenate_to_original_text(text, size):
    pieces = list(split_text(text, size))
    assert "".join(pieces) == text
    assert max(map(len, pieces)) <= size


def test_tokenizer_is_trained_on_training_split_only():
    documents = [
        f"{text} {f'q{letter}z{letter}q ' * 500}".strip()
        for letter, text in zip("ABCDEFGHIJKLMNOPQRST", generate_documents(), strict=False)
    ]
    vocabulary = Vocabulary(tokenize_corpus(Corpus(documents), 400).tokenizer_json)
    for name, split in split_documents(documents).items():
        for document in split:
            assert (len(vocabulary.encode(document.split()[-1])) < 5) == (name == "train")


@pytest.mark.parametrize(
    "transform_text",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n") + "\r\n",
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n\n" + text.replace("\n", "  \n \n\n") + "\n\n",
        lambda text: text.replace("Le ", "Le\xa0"),
        lambda text: unicodedata.normalize("NFD", text),
    ],
)
def test_whitespace_and_unicode_variants_give_same_documents(tmp_path, transform_text):
    directory = tmp_path / "texts"
    (directory / ".git").mkdir(parents=True)
    (directory / "deeper").mkdir()
    (directory / "a.TXT").write_bytes(transform_text(TEXTS[0]).encode())
    (directory / "deeper/b.Md").write_bytes(transform_text(TEXTS[1]).encode())
    (directory / "empty.txt").touch()
    for ignored in ("._a.txt", ".git/c.txt", "picture.png"):
        (directory / ignored).write_bytes(b"\xff\x00")
    lines = "\n".join(json.dumps({"id": 1, "text": text}, ensure_ascii=False) for text in TEXTS)
    (tmp_path / "texts.JSONL").write_bytes(transform_text(lines).encode())
    assert read_corpus(str(directory)).documents == TEXTS
    assert read_corpus(str(tmp_path / "texts.JSONL")).documents == TEXTS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-32"])
def test_undeclared_encoding_requires_encoding_option(tmp_path, encoding):
    path = tmp_path / "old.txt"
    path.write_bytes("un café".encode(encoding))
    with pytest.raises(DecodingError, match=r"old\.txt.*`encoding`"):
        read_corpus(str(path))
    assert read_corpus(str(path), encoding).documents == ["un café"]


@pytest.mark.parametrize("line", ["{", '{"text": 3}', "3", '{"text": "\\ud83d"}'])
def test_invalid_json_error_names_line(tmp_path, line):
    (tmp_path / "a.jsonl").write_text('{"text": "fine"}\n\n' + line)
    with pytest.raises(OfflistError, match=r"a\.jsonl, line 3"):
        read_corpus(str(tmp_path / "a.jsonl"))


ROWS = [*TEXTS, 'She said: "a, b; c"']


def format_table(delimiter=",", **options):
    rows = [["id", "text", "mail"], *([n, text, "a@b.c"] for n, text in enumerate([*ROWS, ""]))]
    csv.writer(content := io.StringIO(), delimiter=delimiter, **options).writerows(rows)
    return content.getvalue()


RECORDS = [{"id": 1, "text": text} for text in [*ROWS, None]]
LINES = "\n".join(map(json.dumps, RECORDS))


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", format_table()),
        ("a.CSV", "\ufeff" + format_table(";", quoting=csv.QUOTE_ALL) + ";;\r\n"),
        ("a.csv", "sep=;\r\n" + format_table(";").replace("text", " Text", 1)),
        ("a.csv", format_table().replace("\r\n", "\r")),
        ("a.tsv", format_table("\t")),
        ("a.json", json.dumps(RECORDS, indent=2)),
        ("a.json", json.dumps([*ROWS, ""])),
        ("a.json", LINES),
        ("a.ndjson", LINES.replace(', "text": null', "")),
        ("a.jl", LINES),
    ],
)
def test_all_table_formats_give_same_documents(tmp_path, name, content, is_compressed):
    path = tmp_path / (name + ".gz" * is_compressed)
    path.write_bytes((gzip.compress if is_compressed else bytes)(content.encode()))
    for corpus in map(read_corpus, map(str, (path, tmp_path))):
        assert corpus.documents == ROWS and "without text (" in corpus.load_summary


def test_parquet_shards_are_read_and_readme_is_skipped(tmp_path):
    for index, text in enumerate([*ROWS, None]):
        pd.DataFrame({"body": [text]}, dtype="str").to_parquet(tmp_path / f"{index}.parquet")
    (tmp_path / "README.md").write_text("About these shards.")
    with pytest.raises(MissingColumnError, match=r"`text_field`.*'body'"):
        read_corpus(str(tmp_path))
    corpus = read_corpus(str(tmp_path), text_field="body")
    assert corpus.documents == ROWS and "README.md" in corpus.load_summary


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.tsv", 'text\tid\n"Go," she said.\t1\n', ['"Go," she said.']),
        ("a.csv", "text\nOne, two.\n", ["One, two."]),
        ("a.py", "  if a:\r\n      b()  \r\n", ["if a:\n    b()"]),
    ],
)
def test_literal_quotes_commas_and_indentation_are_preserved(tmp_path, name, content, expected):
    (tmp_path / name).write_text(content)
    assert read_corpus(str(tmp_path / name)).documents == expected


@pytest.mark.parametrize(
    ("name", "content", "error_type", "pattern"),
    [
        ("a.csv", b"id;body\n1;x", MissingColumnError, "`text_field`.*'id', 'body'"),
        ("a.jsonl", b'{"body": "x"}', MissingColumnError, "`text_field`.*'body'"),
        ("a.csv", b"text,id\nOne, two,1", CsvParseError, "line 2"),
        ("a.csv", b'id,text\n1,"open\n2,x', CsvParseError, "line 2.*`quoted`"),
        ("a.csv", b"text,text\na,b", OfflistError, "`text_field`"),
        ("a.pdf", b"%PDF\xff", OfflistError, "PDF"),
        ("a.xlsx", b"PK\xff", OfflistError, "CSV"),
    ],
)
def test_invalid_file_raises_error_that_names_it(tmp_path, name, content, error_type, pattern):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(error_type, match=f"{name}.*{pattern}"):
        read_corpus(str(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "content", "cause_type"),
    [
        ("a.csv.gz", gzip.compress(b"text\nx", mtime=0)[:-4], EOFError),
        ("a.parquet", b"junk", ValueError),
        ("a.json", b"{", json.JSONDecodeError),
        ("a.txt", b"caf\xe9", UnicodeDecodeError),
    ],
)
def test_read_error_keeps_its_cause(tmp_path, name, content, cause_type):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(OfflistError, match=name) as error_info:
        read_corpus(str(tmp_path / name))
    cause = error_info.value.__cause__
    assert isinstance(cause, cause_type)
    assert getattr(cause, "msg", str(cause)) in str(error_info.value)


@pytest.mark.parametrize("byte_order", ["le", "be"])
def test_excel_unicode_text_is_read_beside_utf8_files(tmp_path, byte_order):
    content = "\ufeff" + format_table("\t")
    (tmp_path / "a.txt").write_bytes(content.encode(f"utf-16-{byte_order}"))
    (tmp_path / "b.txt").write_bytes("Déjà vu.".encode())
    assert read_corpus(str(tmp_path)).documents == [*ROWS, "Déjà vu."]


def test_cp1252_file_among_utf8_files_is_rejected_with_advice_to_convert_it(tmp_path):
    (tmp_path / "a.txt").write_bytes("Déjà vu.".encode())
    (tmp_path / "b.csv").write_bytes("text\nun café".encode("cp1252"))
    with pytest.raises(DecodingError, match=r"b\.csv.*UTF-8") as error_info:
        read_corpus(str(tmp_path))
    assert "encoding=" not in str(error_info.value)


def test_reading_a_corpus_imports_neither_torch_nor_pandas(tmp_path):
    (tmp_path / "a.csv").write_text("text\nOne")
    program = (
        "import sys; from offlist.data.readers import read_corpus; "
        "print(read_corpus(sys.argv[1]).documents, {'torch', 'pandas'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    assert output == "['One'] set()\n"


def test_readers_are_in_no_cache_key():
    modules = find_hashed_modules(ROOT / "scripts/tokenize_corpus.py")
    directories = {path.parent.name for path in modules}
    assert "data" in directories and "readers" not in directories


def test_registering_a_reader_adds_a_format(tmp_path, monkeypatch):
    (tmp_path / "a.words").write_text("One Two")
    monkeypatch.setitem(READERS, ".words", lambda path, options: path.read_text().split())
    assert read_corpus(str(tmp_path)).documents == ["One", "Two"]


def test_directory_summary_lists_skipped_entries(tmp_path):
    directory = tmp_path / "corpus"
    files = {"corpus/a.rst": "Read in full, " * 9, "far/b.txt": "Linked.", "corpus/c.pdf": "%PDF"}
    files |= {"corpus/ids.csv": "id\n1", "corpus/runs/x/report/chapter.md": "Our own chapter."}
    for name, text in (files | {"corpus/runs/x/report/manifests/a.json": "{}"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for name, target in {"linked": "../far", "loop": ".", "gone.txt": "nowhere"}.items():
        (directory / name).symlink_to(target)
    corpus = read_corpus(str(directory))
    assert [text[:4] for text in corpus.documents] == ["Read", "Link"]
    assert all(
        each in corpus.load_summary for each in ("gone.txt", "a PDF (1)", "ids.csv", "output")
    )


def test_size_limit_applies_after_decompression(tmp_path, monkeypatch):
    monkeypatch.setattr(file_io, "MAX_CORPUS_BYTES", 10_000)
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"a" * 100_000))
    with pytest.raises(OfflistError, match=r"`corpus`.*10,000"):
        read_corpus(str(tmp_path))


def collect_ngrams(tokens, name, length=50):
    text = Vocabulary(tokens.tokenizer_json)
    ends = (tokens.splits[name].lengths + 1).cumsum()
    documents = (
        text.decode_tokens(*ids[:-1].tolist())
        for ids in np.split(tokens.splits[name].ids, ends[:-1])
    )
    word_lists = (document.replace("\\n", " ").split() for document in documents)
    return {
        tuple(words[start : start + length])
        for words in word_lists
        for start in range(len(words) - length)
    }


def test_held_out_splits_share_no_ngram_with_training_split():
    chapters = generate_documents(40)
    whole = textwrap.fill(" ".join(chapters[:24]), 33)
    tokens = tokenize_corpus(Corpus([*chapters, whole]), 400)
    held_out = collect_ngrams(tokens, "test") | collect_ngrams(tokens, "validation")
    assert held_out and not held_out & collect_ngrams(tokens, "train")
    assert 0.2 < tokens.overlap_fraction < 1
    assert tokenize_corpus(Corpus(chapters), 400).overlap_fraction == 0


def test_near_duplicate_corpus_is_rejected_with_overlap_rate():
    (text,) = generate_documents(1, 2000)
    drafts = [f"Draft {number}.\n{text}" for number in range(30)]
    with pytest.raises(OfflistError, match="100%"):
        check_corpus_size(tokenize_corpus(Corpus(drafts), 400), DEFAULT_NEEDS)


def test_empty_or_oversized_corpus_is_rejected(tmp_path, monkeypatch):
    with pytest.raises(OfflistError, match="`corpus`"):
        read_corpus(str(tmp_path))
    monkeypatch.setattr(file_io, "MAX_CORPUS_BYTES", 3)
    (tmp_path / "a.txt").write_bytes(b"\xff" * 4)  # refused by size, before it is read
    with pytest.raises(OfflistError, match=r"`corpus`.*\b4\b.*\b3\b"):
        read_corpus(str(tmp_path))


@pytest.mark.parametrize("documents", [["x"], generate_documents(20, 100)])
def test_small_corpus_is_rejected_with_required_size(documents):
    with pytest.raises(OfflistError, match=r"`landscape.batches`.*[\d,]+ kB"):
        check_corpus_size(tokenize_corpus(Corpus(documents), 16_392), DEFAULT_NEEDS)


def test_documents_shorter_than_context_are_rejected():
    with pytest.raises(OfflistError, match=r"`model.context`"):
        check_corpus_size(tokenize_corpus(Corpus(generate_documents(4000, 10)), 400), DEFAULT_NEEDS)


def test_small_corpus_gets_smaller_vocabulary():
    tokens = tokenize_corpus(Corpus(generate_documents()), 16_392)
    assert 256 + RESERVED_TOKEN_COUNT < tokens.vocab_size < 2000
    check_corpus_size(
        tokens, CorpusRequirements(context=8, batch_size=4, test_batches=2, positions=20)
    )


def test_tokenizer_round_trips_and_escapes_partial_characters(tokens):
    vocabulary = Vocabulary(tokens.tokenizer_json)
    token_ids = vocabulary.encode("<reserved0> 中é")
    assert max(token_ids) < tokens.vocab_size - RESERVED_TOKEN_COUNT
    assert vocabulary.decode_tokens(*token_ids) == "<reserved0> 中é"
    assert vocabulary.decode_tokens(vocabulary.encode("中")[0]) == "\\xe4"
    assert vocabulary.decode_tokens(tokens.vocab_size - 1) == "<reserved7>"


def test_position_and_goal_come_from_different_documents():
    lengths = np.array([30, 3, 9, 8, 40])
    ids = np.concatenate([[*[index] * size, 99] for index, size in enumerate(lengths)])
    positions = sample_positions(Split(ids, lengths), 22 + 1 + 32, context_length=8)
    assert np.bincount(positions.documents).tolist() == [22, 0, 1, 0, 32]
    assert (positions.passages == positions.documents[:, None]).all()
    assert (positions.goals == positions.goals[:, :1]).all()
    assert (positions.goals[:, 0] != positions.documents).all()


def test_smaller_position_sample_is_prefix_of_larger(tokens):
    few, many = (sample_positions(tokens.splits["test"], count, 8) for count in (10, 50))
    assert (many.passages[:10] == few.passages).all()
    assert (many.goals[:10] == few.goals).all()


def test_held_out_batches_are_disjoint():
    batches = Split(np.arange(1000), np.array([999])).sample_disjoint_batches(6, 4, 9)
    assert len(np.unique(batches)) == batches.size == 6 * 4 * 9
