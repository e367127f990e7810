"""Authors restyle the chapter from report/source alone, and no format loses their input."""

import io
import json
import shutil
import tarfile

import numpy as np
import pytest
from helpers import ROOT, append_text, compile_latex, remove_whitespace, requires_pdflatex
from matplotlib.colors import to_rgb
from PIL import Image
from pypdf import PdfReader
from pypdf.generic import ContentStream

from offlist.paper import style
from offlist.paper.arxiv import render_arxiv
from offlist.paper.chapter import render_chapter
from offlist.paper.sources import get_image_copy_names
from offlist.plumbing.errors import FormatFailure, OfflistError
from offlist.plumbing.files import write_atomically, write_json

SOURCE = ROOT / "report/source"
SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="200" height="20">%s</svg>'
LABEL = '<foreignObject %s width="90" height="20"><p>A</p></foreignObject>'
FILLER = "Some words fill the column. " * 30
TWO_COLUMN_CHAPTER = f"""# Title

::: abstract
abstractword
:::

![widecaption.](box.svg){{#fig:wide width=100%}}

## First

{FILLER}

![narrowcaption.](box.svg){{width={style.COLUMN_WIDTH}in}}

leftcell | Two | Three | Four | Five | rightcell
--|--|--|--|--|--
inconclusive | inconclusive | inconclusive | inconclusive | inconclusive | inconclusive

: Wide.

narrowleft | narrowright
--|--
1 | 2

: Narrow.

$${"+".join(f"x_{{{index}}}" for index in range(20))}$$

With `{"a_path/" * 12}`, $é × 2$ and a note.[^note]

[^note]: Code:

    ```
    \\end{{verbatim}} {"long " * 20} codeword
    ```

## Grid

+------+--------+
| Head | Value  |
+======+========+
| - a  | $$y$$  |
|      |        |
|      | within |
+------+--------+

## Last

{FILLER} lastword
"""
OWN_CLASS = r"""\ProvidesClass{venue}\LoadClass[twocolumn]{article}
\RequirePackage{venue-names}\RequirePackage[numbers]{natbib}"""
OWN_TEMPLATE = r"""\documentclass{venue}
\begin{document}
\title{$title$ \venuename}\maketitle
$body$
\end{document}
"""


class Project:
    """The chapter's templates, with one image and no measured results."""

    def __init__(self, directory):
        self.report = directory / "report"
        self.source = shutil.copytree(SOURCE, self.report / "source")
        (self.source / "box.svg").write_text(SVG % '<rect width="200" height="20"/>')
        (self.source / "references.bib").write_text(
            "@book{key, author = {Li, Wu}, title = {A Book}, year = {2020}}"
        )
        summary = {"numbers": {}, "claims": {}, "labels": {}, "run": {"id": "0"}}
        write_json(self.report / "numbers.json", summary)
        write_json(self.report / "printed.json", {"plain": {}, "checks": {}, "tables": {}})
        write_json(self.report / "figures.json", {})

    def replace_text(self, name, old, new):
        text = (self.source / name).read_text()
        assert old in text
        (self.source / name).write_text(text.replace(old, new))

    def render(self, markdown, **options):
        (self.source / "chapter.md").write_text(markdown)
        numbers, printed, figures = (
            self.report / f"{name}.json" for name in ("numbers", "printed", "figures")
        )
        files = render_chapter(
            numbers, printed, [figures], **options, source=self.source, report=self.report
        )
        for name, content in files.items():
            if not isinstance(content, FormatFailure):
                write_atomically(self.report / name, content)
        return files


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def get_failure_causes(files):
    return {name: file.cause for name, file in files.items() if isinstance(file, FormatFailure)}


def test_style_sheet_sets_every_series_colour(tmp_path):
    palette = [f"#{index}{index}00ff" for index in range(1, 10)]
    sheet = shutil.copy(SOURCE / "figures.mplstyle", tmp_path / "figures.mplstyle")
    colour_list = json.dumps([colour[1:] for colour in palette])
    append_text(sheet, f"axes.prop_cycle: cycler(color={colour_list})\n")
    colours = [style.TOP_K_COLOUR, style.AWARE_COLOUR, style.CERTIFIED_COLOUR, *style.ARM_COLOURS]
    with style.use_style_sheet(sheet):
        figure, (axes,) = style.panels(1, 1, width=style.COLUMN_WIDTH)
        axes.bar(range(len(colours)), 1, color=colours)
        svg = style.export_figure(figure, "bars")["bars.svg"].decode()
    assert [colour for colour in palette if colour not in svg] == []


@pytest.mark.parametrize("colours", [style.COLOURS[:3], style.ARM_COLOURS[:3]])
def test_default_palette_is_distinct_in_grey(colours):
    with style.use_style_sheet(SOURCE / "figures.mplstyle"):
        srgb = np.array([to_rgb(colour) for colour in colours])
    luminance = srgb**2.2 @ [0.2126, 0.7152, 0.0722]
    cie_lightness = 116 * np.cbrt(luminance) - 16
    assert np.diff(cie_lightness).min() > 15


def measure_images(page):
    """Return the widths in inches of the PDF images on `page`, in ascending order."""
    widths, scales = [], [1.0]
    for operands, operator in ContentStream(page.get_contents(), page.pdf).operations:
        if operator == b"q":
            scales.append(scales[-1])
        elif operator == b"Q":
            scales.pop()
        elif operator == b"cm":
            scales[-1] *= float(operands[0])
        elif operator == b"Do":
            form = page["/Resources"]["/XObject"][operands[0]]
            width = float(form["/BBox"][2]) * float(form.get("/Matrix", [1])[0])
            widths.append(width * scales[-1] / 72)
    return sorted(widths)


def find_x_positions(reader, *words):
    """Return where the line or cell of each of `words` starts, as a fraction of the page width."""
    positions = {}

    def record_position(text, matrix, text_matrix, *_):
        x = text_matrix[4] * matrix[0] + matrix[4]
        positions.update({word: x / page.mediabox.width for word in words if word in text})

    for page in reader.pages:
        page.extract_text(visitor_text=record_position)
    return [positions[word] for word in words]


@pytest.fixture(scope="module")
def two_column_report(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("two_columns"))
    project.replace_text("template.typ", "columns: 1,", "columns: 2,")
    project.replace_text("template.tex", "a4paper]", "a4paper,twocolumn]")
    assert get_failure_causes(project.render(TWO_COLUMN_CHAPTER)) == {}
    return project.report


def assert_two_column_layout(reader):
    first_page = reader.pages[0]
    assert measure_images(first_page) == pytest.approx([style.COLUMN_WIDTH, 6.3], abs=0.05)
    text = remove_whitespace("".join(page.extract_text() for page in reader.pages))
    assert all(word in text for word in ("abstractword", "codeword", "within", "lastword"))
    assert "Figure1.widecaption" in text and "Figure2.narrowcaption" in text


def test_typst_spans_two_columns_with_wide_floats_only(two_column_report):
    reader = PdfReader(two_column_report / "chapter.pdf")
    assert_two_column_layout(reader)
    left, right = find_x_positions(reader, "leftcell", "rightcell")
    assert right - left > 0.55
    left, right = find_x_positions(reader, "narrowleft", "narrowright")
    assert (left < 0.5) == (right < 0.5)


@requires_pdflatex
def test_latex_spans_two_columns_with_wide_floats_only(two_column_report, tmp_path):
    report = shutil.copytree(two_column_report, tmp_path / "report")
    compile_latex(report, "pdflatex")
    assert_two_column_layout(PdfReader(report / "chapter.pdf"))
    latex = (report / "chapter.tex").read_text()
    assert latex.count(r"\begin{table*}") == latex.count(r"\begin{table}") == 1


@requires_pdflatex
def test_tarball_compiles_with_own_class_and_minimal_template(project, tmp_path):
    (project.source / "venue.cls").write_text(OWN_CLASS)
    (project.source / "venue-names.sty").write_text(r"\newcommand{\venuename}{venueword}")
    (project.source / "template.tex").write_text(OWN_TEMPLATE)
    files = project.render(f"{TWO_COLUMN_CHAPTER}\nSee [@key].\n")
    write_json(project.report / "record.json", {"refused": {}})
    (tarball,) = render_arxiv([project.report / name for name in files], []).values()
    with tarfile.open(fileobj=io.BytesIO(tarball)) as tar:
        tar.extractall(tmp_path / "arxiv", filter="data")
    text = compile_latex(tmp_path / "arxiv", "pdflatex", "pdflatex")
    assert all(word in text for word in ("venueword", "abstractword", "widecaption", "See [1]"))


def test_typst_template_error_names_its_line(project):
    append_text(project.source / "template.typ", "#set page(colums: 2)\n")
    line_count = (project.source / "template.typ").read_text().count("\n")
    causes = get_failure_causes(project.render("# Title\n"))
    assert f"template.typ, line {line_count}: " in causes["chapter.pdf"]


def test_latex_template_error_names_its_line(project):
    (project.source / "template.tex").write_text(OWN_TEMPLATE.replace("$body$", "$x^2$"))
    with pytest.raises(OfflistError, match=r'template\.tex" \(line 4,'):
        project.render("# Title\n")


def test_outputs_with_user_image_are_those_that_the_rules_declare(project):
    Image.new("RGB", (90, 40)).save(image := project.source / "mine.png")
    markdown = "# Title\n\n![Mine.](mine.png){#fig:mine}\n"
    assert list(project.render(markdown, word=True)) == ["chapter.docx"]
    assert b"word/media/" in (project.report / "chapter.docx").read_bytes()
    assert {*get_image_copy_names(image, project.report)} < {*project.render(markdown)}


def test_user_pandoc_data_directory_changes_nothing(project, tmp_path, monkeypatch):
    markdown = "# Title\n\nSee [@key], e.g. here.\n"
    expected = project.render(markdown)
    for name in ("default.csl", "abbreviations", "init.lua", "templates/hypersetup.latex"):
        write_atomically(tmp_path / "data/pandoc" / name, "invalid")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    assert project.render(markdown) == expected


def format_nested_list(*markers):
    return "\n".join(
        f"{'    ' * depth}{marker} level {depth + 1}" for depth, marker in enumerate(markers)
    )


@pytest.mark.parametrize(
    ("markdown", "expected_line", "expected_cause"),
    [
        (format_nested_list(*"-----"), 7, "nested too deeply"),
        (format_nested_list(*["1.", "-"] * 3, "1."), 9, "nested too deeply"),
        ("z) last\na) next", 3, "past z"),
        ("Text.[^a]\n\n[^a]: Note.\n\n    ![Floating.](box.svg)", 7, "a figure in a footnote"),
        ("Text.^[Outer.^[Inner.]]", 3, "a footnote in a footnote"),
        ("Term^[Lost.]\n: Definition.", 3, "a definition's term"),
        ("## Heading $$y^2$$", 3, "a display formula in a heading"),
        (r"$\cancel{x}$", 3, r"\usepackage{cancel}"),
        (r"$\llbracket x \rrbracket$", 3, "⟦"),
        (r"$\text{top_k}$", 3, "unescaped _"),
        (r"$\mathds{1}$", 3, "only capitals"),
        ("$x^a_b^c$", 3, "double subscript or superscript"),
        (r"$\left( x$", 3, "unpaired"),
        (r"$\begin{cases} a & b & c \end{cases}$", 3, "too many &"),
    ],
)
def test_markup_beyond_latex_fails_only_latex(project, markdown, expected_line, expected_cause):
    causes = get_failure_causes(project.render(f"# Title\n\n{markdown}\n"))
    assert set(causes) == {"chapter.tex", "fragment.tex", "fragment-preamble.tex"}
    assert f"chapter.md, line {expected_line}: " in causes["chapter.tex"]
    assert expected_cause in causes["chapter.tex"]


@requires_pdflatex
def test_markup_at_latex_limits_compiles(project):
    formulas = r"$\mathbb{R}^{a^b}_c \text{top\_k} 5\% \left(\leftarrow\right.$"
    cases = r"$\begin{cases} a & \begin{matrix} b & c \end{matrix} \\ d & e \end{cases}$"
    nested_list = format_nested_list(*"----", "1.", "1.")
    assert not get_failure_causes(project.render(f"# T\n\n{nested_list}\n\n{formulas} {cases}\n"))
    assert "level 6" in compile_latex(project.report, "pdflatex")


@pytest.mark.parametrize(
    ("markdown", "svg_content", "expected_cause"),
    [
        (r"$y + {\color{blue} z}$", "", r"\color"),
        ("$50% + z$", "", "unescaped %"),
        (r"$\begin{array}{c|c} a & b \end{array}$", "", "vertical rule"),
        (r"$\begin{matrix} a \\ \hline b \end{matrix}$", "", r"\hline"),
        (r"$\begin{pmatrix*}[r] a \end{pmatrix*}$", "", "alignment"),
        ('[Blue]{style="color: blue"}', "", "style="),
        ("![Mine.](box.svg)", LABEL % "", "<foreignObject>"),
        ("![Mine.](box.svg)", "<flowRoot><flowPara>A</flowPara></flowRoot>", "<flowRoot>"),
        ("![Mine.](box.svg)", '<image href="photo.png"/>', "photo.png"),
        ("![Mine.](box.svg)", "<text>中</text>", "U+4E2D"),
        ("![Mine.](box.svg)", "<text>", "not a valid image"),
    ],
)
def test_content_that_a_format_would_drop_raises(project, markdown, svg_content, expected_cause):
    (project.source / "box.svg").write_text(SVG % svg_content)
    with pytest.raises(OfflistError, match=r"chapter\.md, line 3: ") as error_info:
        project.render(f"# Title\n\n{markdown}\n")
    assert expected_cause in str(error_info.value)


def test_svg_label_with_text_fallback_is_printed(project):
    label = LABEL % 'requiredFeatures="http://www.w3.org/TR/SVG11/feature#Extensibility"'
    fallback = '<text y="15" font-family="Helvetica">fallbackword</text>'
    (project.source / "box.svg").write_text(SVG % f"<switch>{label}{fallback}</switch>")
    project.render("# Title\n\n![Mine.](box.svg)\n")
    assert "fallbackword" in PdfReader(project.report / "chapter.pdf").pages[0].extract_text()


def test_pdf_has_symbols_that_typst_renamed(project):
    files = project.render("# Title\n\n$$a \\cap b \\otimes c \\text{sect}$$ {#eq:a}\n\n@eq:a\n")
    assert get_failure_causes(files) == {}
    text = PdfReader(project.report / "chapter.pdf").pages[0].extract_text()
    assert all(word in text for word in ("∩", "⊗", "sect"))
