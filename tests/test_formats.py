"""Each Markdown construct appears in every format, or fails the build with its file and line."""

import html
import io
import json
import re
import shutil
import subprocess
import tarfile
import zipfile

import pytest
from helpers import (
    ROOT,
    SPECIAL_CHARACTERS,
    append_text,
    compile_latex,
    extract_pdf_text,
    remove_whitespace,
    requires_pdflatex,
)
from PIL import Image
from pypdf import PdfReader
from results_builder import DATA, FIGURES, SOURCE, ResultsBuilder, render_default_figures

from offlist.paper.arxiv import render_arxiv
from offlist.paper.formats import PANDOC
from offlist.paper.notebook import render_notebook
from offlist.paper.text import escape_undrawable, has_glyph
from offlist.plumbing.errors import FormatFailure, OfflistError
from offlist.plumbing.files import write_json

pytestmark = pytest.mark.slow
CONSTRUCTS = (ROOT / "tests/constructs.md").read_text()
EXPECTED_WORDS = {*re.findall(r"\b[a-z]+(?:word|note|caption|heading)\b|\b\d{5}\b", CONSTRUCTS)}
EXPECTED_WORDS |= {f"row{row}end" for row in range(90)} | {
    "partword",
    "Institute of Tests",
    "Second Writer",
}
EXPECTED_WORDS |= {"2027-03-04", "Ioana", "insertedword", "markedword"}
SVG = """<svg xmlns="http://www.w3.org/2000/svg" width="200" height="50">
<text x="5" y="30" font-family="Arial">drawnword</text></svg>"""
BIBLIOGRAPHY_ENTRIES = r"""@book{mine2027, title = {A Book}, publisher = {B}, year = {2027},
  author = {Trần, Mai and Ștefan, Ioana and Mart{\'\i}nez, Ana}}
@misc{board2026, author = {{Board of Tides (BOT)}},
  title = {{\relax T}ides \& $\alpha$}, year = {2026},
  file = {C:\Users\me\a_b.pdf}}"""
TRACKED_CHANGES = """
Kept [insertedword]{.insertion author="A"} [goneword @nobody]{.deletion author="A"}
[remarkword]{.comment-start id="0" author="A"}markedword[]{.comment-end id="0"}, after @board2026.
"""
HOST_DOCUMENT = r"""\documentclass%s
\input{%s/fragment-preamble}
\usepackage[%s]{natbib}%s
\begin{document}\listoffigures\listoftables
\chapter{Mine}\section{Method}\label{sec:method}
\begin{figure}\caption{Own}\label{fig:model}\end{figure}
\input{%s/fragment}
\chapter{After}
\bibliographystyle{plainnat}\bibliography{%s/source/references}
\end{document}"""


def prepare_run(directory, corpus_name=None, edit=lambda builder: None, redrawn_figures=()):
    builder = ResultsBuilder(directory)
    edit(builder)
    builder.write_summary(corpus_name)
    builder.write_figures(*redrawn_figures)
    builder.source = shutil.copytree(SOURCE, builder.report / "source")
    return builder


@pytest.fixture(scope="module")
def constructs_report(tmp_path_factory):
    """The report directory of the chapter with every construct appended."""
    builder = prepare_run(tmp_path_factory.mktemp("constructs_report"))
    source, figures = builder.source, builder.report.parent / "figures"
    (source / "parts").mkdir()
    (source / "parts/a part.md").write_bytes(b"\xef\xbb\xbfpartword\r\n")
    append_text(source / "chapter.md", f"\n{CONSTRUCTS}{TRACKED_CHANGES}")
    append_text(source / "references.bib", BIBLIOGRAPHY_ENTRIES)
    (figures / "mine.svg").write_text(SVG)
    for name in ("plain.png", "50% of #1 (ä).v2.PNG", "vector.pdf"):
        Image.new("RGB", (90, 40), "teal").save(figures / name)
    Image.new("RGB", (500, 4000), "olive").save(source / "parts/tall.jpg")
    builder.write_chapter(source)
    builder.write_chapter(source, word=True)
    return builder.report


def build_tarball(report):
    figures = [report.parent / f"figures/{name}.pdf" for name in FIGURES]
    write_json(report / "record.json", {"refused": {}})
    return render_arxiv([*report.iterdir()], figures)


def compile_arxiv(report, directory):
    (tarball,) = build_tarball(report).values()
    with tarfile.open(fileobj=io.BytesIO(tarball)) as tar:
        tar.extractall(directory, filter="data")
    return compile_latex(directory, "pdflatex", "pdflatex")


def extract_text(path):
    """Return the visible text of a PDF, Markdown, HTML or Word file."""
    if path.suffix == ".pdf":
        return extract_pdf_text(path)
    reader = {".md": "gfm", ".html": "html", ".docx": "docx"}[path.suffix]
    command = [PANDOC, f"--from={reader}", "--to=html", "--wrap=none", "--mathml", "-s", path]
    html_text = (
        path.read_text() if reader == "html" else subprocess.check_output(command, text=True)
    )
    return html.unescape(re.sub(r"(?s)<annotation.*?</annotation>|<[^>]+>", "", html_text))


def assert_all_constructs_present(text):
    text = remove_whitespace(text)
    assert {word for word in EXPECTED_WORDS if remove_whitespace(word) not in text} == set()
    assert "10−3" in text and "CO2" in text and "{{braceword}}" in text
    assert not re.findall(r"goneword|remarkword|#eq:\w+|@\w+:\w+|##Next|‹U\+(?:0|2254)", text)


@pytest.mark.parametrize("extension", ["md", "html", "pdf", "docx"])
def test_every_construct_appears_in_format(constructs_report, extension):
    text = extract_text(constructs_report / f"chapter.{extension}")
    assert_all_constructs_present(text)
    assert all(name in text for name in ("Trần", "Ștefan", "Martínez"))


@requires_pdflatex
def test_tarball_compiles_and_meets_arxiv_requirements(constructs_report, tmp_path):
    text = compile_arxiv(constructs_report, tmp_path)
    assert_all_constructs_present(text)
    assert "drawnword" in text and "LeCun et al. (2006)" in text
    assert "Board of Tides (BOT) (2026)" in text
    assert re.search(r"\{arXiv:\d{4}\.\d{5}\}", bbl := (tmp_path / "chapter.bbl").read_text())
    assert "{arXiv}" not in bbl
    assert "\\pdfoutput" not in (tmp_path / "chapter.tex").read_text()
    for path in (tmp_path / "chapter.pdf", constructs_report / "chapter.pdf"):
        metadata = PdfReader(path).metadata
        assert "Trần Mai" in metadata.author and str(metadata.creation_date.date()) == "2027-03-04"
    first_page = PdfReader(tmp_path / "chapter.pdf").pages[0].extract_text()
    assert "Figure 1" in first_page


@requires_pdflatex
def test_chapter_compiles_in_two_columns_without_overflow(constructs_report, tmp_path):
    report = shutil.copytree(constructs_report.parent, tmp_path / "copy") / "report"
    latex = (report / "chapter.tex").read_text()
    (report / "chapter.tex").write_text(r"\PassOptionsToClass{twocolumn}{article}" + latex)
    assert_all_constructs_present(compile_latex(report, "pdflatex", "pdflatex"))


@requires_pdflatex
@pytest.mark.parametrize(
    ("document_class", "natbib_options", "packages"),
    [("{report}", "numbers", ""), ("[12pt]{book}", "round", r"\usepackage{hyperref}")],
)
def test_fragment_compiles_in_host_document_in_another_directory(
    constructs_report, tmp_path, document_class, natbib_options, packages
):
    (tmp_path / "chapter.tex").write_text(
        HOST_DOCUMENT
        % (
            document_class,
            constructs_report,
            natbib_options,
            packages,
            constructs_report,
            constructs_report,
        )
    )
    text = compile_latex(tmp_path, "pdflatex", "bibtex", "pdflatex", "pdflatex")
    assert_all_constructs_present(text)
    assert (
        "Figure 2.1" in text and "Chapter 3" in text and "A Tutorial on" in text.replace("tu", "Tu")
    )
    assert (tmp_path / "chapter.lof").read_text().count("{figure}") == 1 + len(FIGURES) + 4


@requires_pdflatex
@pytest.mark.parametrize("options", ["style=authoryear", "natbib"])
def test_fragment_compiles_in_host_document_with_biblatex(constructs_report, tmp_path, options):
    (tmp_path / "chapter.tex").write_text(
        rf"""\documentclass{{report}}
        \input{{{constructs_report}/fragment-preamble}}
        \usepackage[backend=bibtex,{options}]{{biblatex}}
        \addbibresource{{{constructs_report}/source/references.bib}}
        \begin{{document}}\input{{{constructs_report}/fragment}}\sloppy\printbibliography\end{{document}}"""
    )
    text = compile_latex(tmp_path, "pdflatex", "bibtex", "pdflatex", "pdflatex")
    assert_all_constructs_present(text)
    assert "LeCun et al." in text and "Board of Tides (BOT)" in text


def test_numbering_and_citations_match_across_formats(constructs_report):
    pattern = r"(?:Figure|Table|Equation|Section) \d+|Appendix [A-Z]\b|LeCun et al\. \(2006\)"
    texts = (
        extract_text(constructs_report / f"chapter.{extension}")
        for extension in ("md", "html", "pdf", "docx")
    )
    label_sets = [set(re.findall(pattern, " ".join(text.split()))) for text in texts]
    assert (
        label_sets[0] == label_sets[1] == label_sets[2] == label_sets[3]
        and f"Figure {len(FIGURES)}" in label_sets[0]
    )
    chapter = (constructs_report / "chapter.md").read_text().partition("Reproducing this run")[0]
    assert len(chapter) > 20_000 and not re.search(r"\{#|\{\.|:::|<span|<div", chapter)


def test_docx_has_images_equations_and_no_duplicate_captions(constructs_report):
    with zipfile.ZipFile(constructs_report / "chapter.docx") as archive:
        body, names = archive.read("word/document.xml").decode(), archive.namelist()
    assert body.count("<pic:pic>") == len(FIGURES) + 5 and "<m:oMathPara>" in body
    assert {name[-4:] for name in names if "media" in name} == {".png"}
    assert re.sub(r"<[^>]+>", "", body).count("svgcaption") == 1


def test_html_is_self_contained_and_links_resolve(constructs_report):
    html_text = (constructs_report / "chapter.html").read_text()
    assert not re.search(r"<script|<link|src=\"(?!data:)", html_text)
    assert html_text.count('href="data/coverage.csv"') == len(FIGURES)
    assert 'href="#sec:rewards"' in html_text.partition("</nav>")[0]
    assert set(re.findall(r'href="#(.+?)"', html_text)) <= set(re.findall(r'id="(.+?)"', html_text))
    assert re.search(
        r"claim\.steered_misses; 95% interval: .+? to .+?, n = [\d,]+; table cov", html_text
    )
    sources = json.loads(render_default_figures()["figures.json"]).values()
    assert all((DATA / table).is_file() for source in sources for table in source["tables"].split())


@pytest.fixture(scope="module")
def plain_run(tmp_path_factory):
    return prepare_run(tmp_path_factory.mktemp("plain_run"))


@pytest.mark.parametrize(
    ("source_text", "expected_value"),
    [
        (r"A \textbf{word}.", r"\textbf"),
        (r"\begin{align} a &= 98765 \end{align}", "aligned"),
        (r"As in \cite{lecun2006}.", r"\cite"),
        (r"Not $\alpha$ but \alpha here.", r"\alpha"),
        (r"\newpage", r"\newpage"),
        ("A <b>word</b> and <unk>.", "<b>"),
        (r"$\nosuch{x}$", r"\nosuch"),
        (r"$$x \label{a}$$", "{#eq:name}"),
        ("![A plot.](../figures/absent.svg){#fig:absent}", "../figures/absent.svg"),
        ("![Far.](https://example.org/a.png)", "https://example.org/a.png"),
        ("Words ![Lost.](../figures/model.svg)", "![](path)"),
        ("![Wide.](../figures/model.svg){width=big}", "width=big"),
        ("![A note.^[lost]](../figures/model.svg)", "caption"),
        ("As [@nobody2020] shows.", "@nobody2020"),
        ("See @fig:nowhere.", "label fig:nowhere"),
        ("See [this](#nowhere).", "label nowhere"),
        ("## Again {#sec:first}", "sec:first"),
        ("Words {#eq:stray}", "#eq:stray"),
        ("A note[^none].", "[^none]"),
        ("[^spare]: Unused.", "spare"),
        ("a | b\n--|--\n1 | 2 | 3", r"\|"),
        ("---\nkeywords: lost\n---", "`keywords`"),
        ("Joined[]{.paragraph-deletion}", ".paragraph-deletion"),
        ("caf\udce9", "UTF-8"),
        ("{{ miss.baseline.steerd }}", "miss.baseline.steerd"),
        ("{{ mis.baseline.steered.ranged }}", "mis.baseline.steered"),
        ("{{ miss.baseline }}", "miss.baseline"),
        ("{{ miss.baseline }}", "steered"),  # the message lists the group's members
        ("{{ 1 / 0 }}", "ZeroDivisionError"),
        ("{{ figure('nothing') }}", "figure 'nothing'"),
        ("%% given world_mises", "world_mises"),
        ("%% endfor", "endfor"),
        ("{% include 'absent.md' %}", "absent.md"),
    ],
)
def test_invalid_source_raises_with_file_and_line(plain_run, source_text, expected_value):
    (plain_run.source / "chapter.md").write_text("# Title\n\n{% include 'part.md' %}\n")
    part = f"## First {{#sec:first}}\n\nFine.\n\n{source_text}\n\nFine too.\n"
    (plain_run.source / "part.md").write_bytes(part.encode(errors="surrogateescape"))
    with pytest.raises(OfflistError) as error_info:
        plain_run.write_chapter(plain_run.source)
    location, _, message = str(error_info.value).partition(": ")
    line_numbers = range(5, 6 + source_text.count("\n"))
    assert location in [f"{plain_run.source / 'part.md'}, line {line}" for line in line_numbers], (
        error_info.value
    )
    assert expected_value in message and len(message.splitlines()) == 1 and len(message) < 200


def render_with_citation(plain_run, fields, prose=""):
    (plain_run.source / "chapter.md").write_text(f"# Title\n\nAs [@mine] shows. {prose}\n")
    entries = f'@string{{j = "\\apj"}}\n@article{{mine,\n  year = {{2020}}, {fields}}}\n'
    (plain_run.source / "references.bib").write_text(entries + "@misc{other, title = {\\nope & B}}")
    return plain_run.write_chapter(plain_run.source)


@pytest.mark.parametrize(
    "fields",
    [r"title = {A}, journal = {\apj}", "title = {A}, journal = j", r"author = {\apj{Li}, Wu}"],
)
def test_unknown_command_in_cited_entry_raises_with_its_line(plain_run, fields):
    with pytest.raises(OfflistError, match=r"references\.bib, line 2: .* mine .*\\apj"):
        render_with_citation(plain_run, fields)


LATEX_FILES = {"chapter.tex", "chapter.bbl", "fragment.tex", "fragment-preamble.tex"}


@pytest.mark.parametrize(
    ("fields", "prose", "expected", "expected_cause"),
    [
        ("author = {Юг, Ия}, title = {Юг}", "", LATEX_FILES, "bib, line 3: pdflatex "),
        ("title = {A}", "中", LATEX_FILES | {"chapter.pdf"}, "chapter.md, line 3: "),
        ("title = {A & B}", "", {"fragment.tex", "fragment-preamble.tex"}, "bib, line 2: "),
    ],
)
def test_unsupported_text_fails_only_the_affected_formats(
    plain_run, fields, prose, expected, expected_cause
):
    outputs = render_with_citation(plain_run, fields, prose)
    causes = {name: file.cause for name, file in outputs.items() if isinstance(file, FormatFailure)}
    assert set(causes) == expected and all(expected_cause in cause for cause in causes.values())
    outputs |= plain_run.write_chapter(plain_run.source, word=True)
    for name in {"chapter.md", "chapter.html", "chapter.pdf", "chapter.docx"} - expected:
        assert {*"Юг中"} & {*fields, *prose} <= {*extract_text(plain_run.report / name)}


def test_arxiv_warns_without_author_and_config_overrides_front_matter(plain_run, capsys):
    (plain_run.source / "chapter.md").write_text("# Heading\n\nWords.\n")
    plain_run.write_chapter(plain_run.source)
    build_tarball(plain_run.report)
    assert "`authors`" in capsys.readouterr().err
    (plain_run.source / "chapter.md").write_text(
        "---\ntitle: Front\nauthor: Second\n---\n\n# Heading\n"
    )
    plain_run.write_chapter(
        plain_run.source, front={"authors": [{"name": "First", "affiliation": None}]}
    )
    assert (plain_run.report / "chapter.md").read_text().split() == ["#", "Front", "First"]


def test_notebook_with_bom_reads_run_tables_and_user_files(tmp_path):
    cell = "int(open('data/a.csv').read()) * int(open('mine.txt').read())"
    cell = f"import os\nassert not os.path.exists('numbers.json')\n{cell}"
    source = (SOURCE / "explore.py").read_text().partition("# %%")[0] + f"# %%\n{cell}\n"
    (tmp_path / "explore.py").write_text(source, "utf-8-sig")
    for name, number in {"results/a.csv": 6, "report/data/a.csv": 1, "report/mine.txt": 7}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(number))
    (tmp_path / "report/numbers.json").write_text("of an earlier run")
    outputs = render_notebook([tmp_path / "results/a.csv"], tmp_path / "explore.py", tmp_path)
    assert '"42"' in outputs["explore.ipynb"]


SPECIAL_TEXT = f"{SPECIAL_CHARACTERS} [^x] #eq:x"


@pytest.fixture(scope="module")
def special_text_report(tmp_path_factory):
    """The report directory of a run with SPECIAL_TEXT in its title, author, labels and examples."""

    def edit(builder):
        builder.results.labels["arms"]["baseline"] = f"L {SPECIAL_TEXT}"
        step_records = builder.results.load_json("guided_steps")
        words = "a", SPECIAL_TEXT.replace(" ", "") + "\x07\u202e"
        for step in step_records["scan"]:
            step["context"] = f"C {SPECIAL_TEXT}"
            step["near_minima"] = [{"word": word, "log": 0} for word in words]
        builder.replace_json("guided_steps.json", step_records)
        builder.set_columns("guided_samples", "prompt >= 0", text=f"Text G {SPECIAL_TEXT}")
        builder.set_columns("guided_picks", "prompt >= 0", start=4, end=6)

    builder = prepare_run(
        tmp_path_factory.mktemp("it's a directory"), f"N {SPECIAL_TEXT}", edit, ["coverage"]
    )
    builder.write_chapter(
        front={"title": f"T {SPECIAL_TEXT}", "authors": [{"name": f'A {SPECIAL_TEXT} "'}]}
    )
    return builder.report


def test_consecutive_code_points_allow_a_line_break():
    assert escape_undrawable("a中文b", has_glyph) == "a‹U+4E2D› ‹U+6587›b"


@pytest.mark.parametrize("extension", ["md", "html"])
def test_special_text_is_literal_in_markdown_and_html(special_text_report, extension):
    text = remove_whitespace(extract_text(special_text_report / f"chapter.{extension}"))
    assert all(remove_whitespace(f"{prefix} {SPECIAL_TEXT}") in text for prefix in "TALCNG")
    assert f"{remove_whitespace(SPECIAL_TEXT)}‹U+0007›‹U+202E›" in text


def test_special_text_is_literal_in_pdf_and_figures(special_text_report):
    expected_text = remove_whitespace(
        SPECIAL_TEXT.replace("中", "‹U+4E2D›").replace("🦀", "‹U+1F980›")
    )
    text = remove_whitespace(extract_pdf_text(special_text_report / "chapter.pdf"))
    assert all(prefix + expected_text in text for prefix in "TALCN")
    legend = remove_whitespace(extract_pdf_text(special_text_report / "../figures/coverage.pdf"))
    assert remove_whitespace(r"L _a_ % & # $x$ \alpha") in legend


@requires_pdflatex
def test_special_text_is_literal_in_tarball(special_text_report, tmp_path):
    text = remove_whitespace(compile_arxiv(special_text_report, tmp_path))
    assert remove_whitespace(r"T _a_ % & # $x$ \alpha <unk> @name {b} | *c*") in text
    assert "≤‹U+4E2D›‹U+1F980›\\xe4" in text
