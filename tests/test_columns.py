"""The column `text_field` is read, or the file is rejected. No other cell enters the text."""

import csv
import io
import json

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from offlist.data.corpus import normalize_text
from offlist.data.readers import read_corpus
from offlist.data.readers.columns import MissingColumnError
from offlist.data.readers.delimited import AmbiguousTableError, CsvParseError
from offlist.plumbing.errors import OfflistError

QUOTING_MODES = (csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC)
# As quoted TSV this is one row, whose text would contain two addresses.
MERGING_TSV = 'id\ttext\tmail\n1\t"One\ta@b\n2\tTwo\tc@d\n3\tThree"\te@f\n'


@pytest.fixture(scope="module")
def read_documents(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tables")

    def read_documents(name, content, **options):
        (directory / name).write_bytes(content.encode())
        return read_corpus(str(directory / name), **options).documents

    return read_documents


@st.composite
def draw_table(draw, alphabet, column_counts=(1, 2, 3)):
    """Return a header and rows. Each text contains an `a`, and each other cell an `@`."""
    header = draw(st.permutations(["text", "id", "mail"][: draw(st.sampled_from(column_counts))]))
    affixes = st.tuples(*2 * [st.text(alphabet, max_size=3)])
    row = st.tuples(*(affixes.map("a".join if name == "text" else "@".join) for name in header))
    return header, draw(st.lists(row, min_size=1, max_size=5))


def get_expected_documents(header, rows):
    return list(dict.fromkeys(normalize_text(row[header.index("text")]) for row in rows))


@st.composite
def draw_export(draw, alphabet, column_counts=(2, 3)):
    """Return a file name, the content as `csv` or pandas writes it, and its documents."""
    header, rows = draw(draw_table(alphabet, column_counts))
    delimiter, quoting = draw(st.sampled_from(",;\t|")), draw(st.sampled_from(QUOTING_MODES))
    if draw(st.booleans()):
        options = {"sep": delimiter, "quoting": quoting, "lineterminator": "\r\n"}
        content = pd.DataFrame(rows, columns=header).to_csv(index=draw(st.booleans()), **options)
    else:
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=delimiter, quoting=quoting).writerows([header, *rows])
        content = buffer.getvalue()
    return "a.tsv" if delimiter == "\t" else "a.csv", content, get_expected_documents(header, rows)


@settings(max_examples=200, derandomize=True)
@given(draw_export('b "\t,;|'))
def test_export_with_single_line_cells_is_read_without_options(read_documents, export):
    name, content, expected = export
    assert read_documents(name, content) == expected


@settings(max_examples=300, derandomize=True)
@given(draw_export('b "\t,;|\n\r'))
def test_export_with_multiline_cells_needs_at_most_quoted_option(read_documents, export):
    name, content, expected = export
    assert read_documents(name, content, quoted=True) == expected
    try:
        assert read_documents(name, content) == expected
    except AmbiguousTableError as error:
        assert "`quoted`" in str(error)


@settings(max_examples=100, derandomize=True)
@given(draw_export('b "\n\r', column_counts=(1,)))
def test_single_column_export_is_read(read_documents, export):
    name, content, expected = export
    assert read_documents(name, content, quoted=True) == expected


@settings(max_examples=300, derandomize=True)
@given(draw_table('b ",') | draw_table('"'))
@example((["text", "mail"], [('"a', "@"), ('a"', "@")]))
def test_unquoted_tsv_never_leaks_another_column(read_documents, table):
    header, rows = table
    content = "\n".join(map("\t".join, [header, *rows]))
    expected = get_expected_documents(header, rows)
    assert read_documents("a.tsv", content, quoted=False) == expected
    try:
        documents = read_documents("a.tsv", content)
    except AmbiguousTableError as error:
        assert "`quoted`" in str(error) and content.count('"') > 1
    else:
        # Standard quoting may remove quotation marks, and nothing else.
        assert {text.replace('"', "").strip() for text in documents} == {
            text.replace('"', "").strip() for text in expected
        }


@pytest.mark.slow
def test_default_corpus_round_trips_through_pandas_tsv(read_documents):
    texts = read_corpus(None).documents
    frame = pd.DataFrame({"id": range(len(texts)), "text": texts, "email": "a@b.c"})
    assert read_documents("a.tsv", frame.to_csv(sep="\t", index=False)) == texts
    assert len(texts) == 249


@pytest.mark.parametrize("name", ["a.tsv", "a.txt"])
@pytest.mark.parametrize("text", ['A 12" record', '"Go," she said.', '"Quoted"'])
def test_pandas_tsv_with_quotation_mark_is_read(read_documents, name, text):
    frame = pd.DataFrame({"text": ["Plain", text], "mail": "a@b"})
    assert read_documents(name, frame.to_csv(sep="\t", index=False)) == ["Plain", text]


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("a.tsv", 'text\tmail\n"One\n""Two"" more"\ta@b\n', {}, ['One\n"Two" more']),
        ("a.tsv", 'text\tmail\n"Open\ta@b\nNext\tc@d\n', {}, ['"Open', "Next"]),
        ("a.tsv", 'text\n"A ""B"""\n""\nC\n', {}, ['A "B"', "C"]),
        ("a.tsv", 'id\ttext\n1\t"One"\n', {"quoted": False}, ['"One"']),
        ("a.tsv", MERGING_TSV, {"quoted": False}, ['"One', "Two", 'Three"']),
        ("a.txt", "mail\tcomment\na@b\tFine\n", {"text_field": "comment"}, ["Fine"]),
        ("a.txt", "mail\ttext\na@b\tFine\n", {}, ["Fine"]),
        ("a.tsv", "mail,text\na@b,Fine\n", {}, ["Fine"]),
        ("a.txt", "id\ttext\n1\tImages, text, and more\n", {}, ["Images, text, and more"]),
        ("a.psv", "mail|text\na@b|Fine\n", {}, ["Fine"]),
        ("a.csv", "type,text\ntext,Hello\ntext,You\n", {}, ["Hello", "You"]),
        ("a.csv", "text,mail\nOne,a@b,\nTwo,c@d,\n", {}, ["One", "Two"]),
        ("a.csv", 'text,note\n"One, two",\n', {}, ["One, two"]),
        ("a.jsonl", '{"text": NaN}\n{"text": "One"}', {}, ["One"]),
        ("a.jsonl", '{"Text": "a@b"}\n{"text": "One", "Text": "c@d"}', {}, ["One"]),
    ],
)
def test_irregular_table_gives_text_column(read_documents, name, content, options, expected):
    assert read_documents(name, content, **options) == expected


@pytest.mark.parametrize("delimiter", "\t,;|")
@pytest.mark.parametrize(
    "content",
    [
        "Name\tEmail\tComment\nAnn\ta@b\tFine.\n",
        "Name\tEmail\tWhat did you think?\nAnn\ta@b\tFine.\nBob\tc@d\n\nCy\te@f\tGood\n",
        "\tName\tEmail\n0\tAnn\ta@b\n",
        "Survey\t\t\nName\tEmail\tComment\nAnn\ta@b\tFine.\n",
        "Survey\nName\tEmail\tComment\nAnn\ta@b\tFine.\n",
        "Name\tEmail\t2026\t(optional)\tComment:\nAnn\ta@b\t1\t\tFine.\n",
    ],
)
def test_txt_export_without_text_column_requires_text_field(read_documents, content, delimiter):
    with pytest.raises(MissingColumnError, match=r"survey\.txt.*`text_field`.*'Name', 'Email'"):
        read_documents("survey.txt", content.replace("\t", delimiter))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Images, text, and more.\nNext."),
        ("a.txt", "Images, text, and more."),
        ("a.txt", "Roses are red, violets are blue\nSugar is sweet, and so are you"),
        ("a.txt", "Title\n\tAn indented paragraph\n\tAnd another"),
        ("a.txt", "1\tIn the beginning\n2\tAnd the earth\n3\tAnd then"),
        ("a.txt", "ALICE:\tWho is there\nBOB:\tOnly me"),
        ("a.txt", "HAMLET\tI am here.\nHORATIO\tMy lord."),
        ("a.txt", "Chapter\tPage\nOne\t1\nIt began.\nIt went on.\nIt ended."),
        ("a.txt", "int\tcount;\nchar\t*name;"),
        ("a.txt", "def f(a,b):\n\treturn g(a,b)"),
        ("Makefile", "all:\tmain.o\nclean:\tmain.o"),
        ("a.s", "push\tebp\npop\tebp"),
        ("a.md", "Name\tEmail\nAnn\ta@b"),
    ],
)
def test_prose_and_code_with_delimiters_are_read_whole(read_documents, name, content):
    assert read_documents(name, content) == [content]


@pytest.mark.parametrize(
    ("name", "content", "pattern"),
    [
        ("a.csv", "Text,,\nemail,name,text\na@b,A,Fine", "line 1.*line 2.*`text_field`"),
        ("a.csv", "text\n\nemail;text\na@b;Fine", "line 1.*line 3.*`text_field`"),
        ("a.csv", "Text,May,2026\nemail,name,text\na@b,A,Fine", "line 1.*line 2.*`text_field`"),
        ("a.csv", "text,May,2026\nMail,Name,text\na@b,A,Fine", "line 1.*line 2.*`text_field`"),
        ("a.csv", "text\nemail,comment\na@b,Fine", "line 1.*`text_field`"),
        ("a.csv", "Text,,\nMail,Name,Your text\na@b,A,Fine", "line 1.*`text_field`"),
        ("a.tsv", MERGING_TSV, "line 2.*`quoted`"),
        ("a.tsv", MERGING_TSV.replace("\tc@d", ""), "line 2.*`quoted`"),
        ("a.csv", MERGING_TSV.replace("\t", ","), "line 2.*`quoted`"),
        ("a.tsv", 'text\tmail\n"One\ta@b"\t\n', "line 2.*`quoted`"),
    ],
)
def test_ambiguous_table_is_rejected(read_documents, name, content, pattern):
    with pytest.raises(AmbiguousTableError, match=pattern):
        read_documents(name, content)


@pytest.mark.parametrize(
    ("name", "content", "pattern"),
    [
        ("a.csv", 'id,text\n1,x\n2,"open\n3,y\n4,z', "line 3.*`quoted`"),
        ("a.csv", "id,text,mail\n1,One,a@b\n2,c@d", r"line 3\D+2\D+3"),
        ("a.csv", "name,text,note\nA,One,\nDoe, J,Two,", r"line 3\D+4\D+3"),
        ("a.tsv", "text\nOne\nTwo\ta@b", r"line 3\D+2\D+1"),
    ],
)
def test_malformed_row_is_rejected(read_documents, name, content, pattern):
    with pytest.raises(CsvParseError, match=pattern):
        read_documents(name, content)


@pytest.mark.parametrize(
    ("name", "content", "text_field"),
    [
        ("a.csv", "Report,\nid,text\n1,One", "text"),
        ("a.txt", "Survey\t\nmail\ttext\na@b\tFine", "text"),
        ("a.txt", "mail\tnote\na@b\tFine\n", "comment"),
        ("a.tsv", "May, text\nmail\tnote\na@b\tFine, a@b", "text"),
        ("a.txt", "Plain prose.", "comment"),
        ("a.json", '["One", "Two"]', "comment"),
    ],
)
def test_missing_column_is_rejected(read_documents, name, content, text_field):
    with pytest.raises(MissingColumnError, match=f"{name}.*'{text_field}'.*`text_field`"):
        read_documents(name, content, text_field=text_field)


def test_missing_column_error_omits_unnamed_columns(read_documents):
    with pytest.raises(MissingColumnError) as error_info:
        read_documents("a.csv", ",body,\n0,One,")
    assert "'body'" in str(error_info.value) and "''" not in str(error_info.value)


@pytest.mark.parametrize(
    "content", [pd.DataFrame({"text": ["One"]}).to_json(), 2 * (json.dumps(["One", "a@b"]) + "\n")]
)
def test_json_without_records_is_rejected(read_documents, content):
    with pytest.raises(OfflistError, match=r'`text_field`.*orient="records"'):
        read_documents("a.json", content)


@pytest.mark.parametrize("text_field", ["text", "comment"])
def test_directory_skips_small_table_without_text_field(tmp_path, text_field):
    (tmp_path / "a.csv").write_text(f"{text_field},mail\nA long enough remark,a@b\n")
    (tmp_path / "b.txt").write_text("who\tmail\nA\tc@d\n")
    corpus = read_corpus(str(tmp_path), text_field=text_field)
    assert corpus.documents == ["A long enough remark"] and "b.txt" in corpus.load_summary
