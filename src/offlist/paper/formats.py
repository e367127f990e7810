"""Convert Markdown to each output format. The format-specific logic is in filters/."""

import io
import json
import os
import re
import subprocess
import unicodedata
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import pypandoc
import typst

from offlist.paper.characters import build_latex_encodings, format_unicode_declarations
from offlist.paper.images import ImageResolver, compile_typst
from offlist.paper.sources import SourceError, read_source
from offlist.paper.text import escape_undrawable, has_glyph
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.files import write_atomically

# The pinned binary. pypandoc's own functions prefer a newer one on the PATH.
PANDOC = Path(pypandoc.__file__).parent / "files" / "pandoc"
FILTER_DIRECTORY = Path(__file__).with_name("filters")
PREAMBLE_DIRECTORY = Path(__file__).with_name("preambles")
# The line of template-fragment.tex that separates the preamble from the body.
FRAGMENT_SEPARATOR = "%%% The fragment starts here.\n"
# A larger allocation area means fewer garbage collections, which saves a sixth of pandoc's time.
GHC_RUNTIME_OPTIONS = ("+RTS", "-A64m", "-RTS")
READER = "markdown-implicit_header_references-blank_before_header-blank_before_blockquote"
LATEX_WRITER = "--to=latex"
LATEX_OPTIONS = f"{LATEX_WRITER} --wrap=preserve --natbib"
# By format name: the pandoc template and the pandoc options.
WRITERS = {
    "md": (None, "--to=gfm --wrap=none"),
    "html": (
        "template.html",
        "--to=html --wrap=none --mathml --embed-resources --toc --toc-depth=3",
    ),
    "pdf": ("template.typ", "--to=typst-citations --wrap=none"),
    "tex": ("template.tex", LATEX_OPTIONS),
    "fragment": ("template-fragment.tex", f"{LATEX_OPTIONS} --metadata=fragment"),
    "bbl": (None, f"{LATEX_WRITER} --wrap=none --metadata=bbl"),
    "docx": (None, "--to=docx --output=-"),
}
# Regular expressions for word/styles.xml, whose font sizes are in half points.
DOCX_STYLE_REPLACEMENTS = {
    rb'(w:styleId="Table"[ >].*?)(<w:tblPr>)': rb'\1<w:rPr><w:sz w:val="16"/></w:rPr>\2',
    rb'(w:styleId="Caption"[ >].*?)<w:i ?/>': rb'\1<w:sz w:val="18"/>',
}


def convert_markdown(*args: Any, **kwargs: Any) -> dict[str, bytes]:
    """Return the outputs of `convert_to_formats`, or raise the first format's `SourceError`."""
    outputs, failures = convert_to_formats(*args, **kwargs)
    for error in failures.values():
        raise error
    return outputs


def convert_to_formats(
    markdown: str,
    formats: Iterable[str],
    template_directory: Path,
    image_resolver: ImageResolver,
    source_text: str = "",
    **metadata: Any,
) -> tuple[dict[str, bytes], dict[str, SourceError]]:
    """Parse `markdown` once, and write the formats in parallel.

    Args:
        markdown: The document, in pandoc Markdown.
        formats: Keys of `WRITERS`.
        template_directory: The directory of the pandoc templates and references.bib.
        image_resolver: Resolves the document's image paths.
        source_text: The text that the author typed. A format fails if it cannot typeset one of
            these characters. Any other unsupported character is printed as its code point.
        **metadata: `title`, `authors` and `date` in Markdown, which override the front matter.
            `floats=False` keeps the PDF's figures at their position in the text.

    Returns:
        The outputs by format name, with the copies of the user's images by file name; and the
        error of each format that failed.

    Raises:
        SourceError: If the document is invalid for all formats.
    """
    formats, image_copies = list(formats), image_resolver.convert_user_images()
    embedded_files: dict[str, bytes] = {}

    def resolve_node(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("t") == "Image":
            embedded_files.update(
                image_resolver.resolve_image(node["c"], image_copies, for_docx="docx" in formats)
            )
        return node

    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        _copy_templates(template_directory, directory)
        ast_json = json.dumps(
            json.loads(_parse_markdown(markdown, directory, metadata), object_hook=resolve_node),
            ensure_ascii=False,
        )
        for name, content in embedded_files.items():
            write_atomically(directory / name, content)
        encodings = build_latex_encodings(
            ast_json, lambda html: _run_pandoc(html, directory, "-fhtml", "-tlatex").decode()
        )
        source_encodings = {
            character: encoding
            for character, encoding in encodings.items()
            if character in source_text
        }

        def write_format(format_name: str) -> bytes:
            _check_characters(source_encodings, format_name)
            template, options = WRITERS[format_name]
            filter_name = "latex.lua" if LATEX_WRITER in options else "layout.lua"
            output = _run_pandoc(
                ast_json,
                directory,
                *f"--from=json --syntax-highlighting=none {options}".split(),
                *([f"--template={template}"] if template else []),
                f"--variable=characters:{format_unicode_declarations(encodings)}",
                f"--lua-filter={FILTER_DIRECTORY / filter_name}",
            )
            output = _shrink_docx_fonts(output) if format_name == "docx" else output
            return _compile_pdf(output.decode(), directory) if format_name == "pdf" else output

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            futures = {name: pool.submit(write_format, name) for name in formats}
    errors = {name: future.exception() for name, future in futures.items()}
    failures = {name: error for name, error in errors.items() if isinstance(error, SourceError)}
    outputs = {name: futures[name].result() for name in formats if name not in failures}
    return outputs | image_copies, failures


def _copy_templates(template_directory: Path, directory: Path) -> None:
    """Copy the templates and references.bib, and make each template include its preamble.

    The preambles define what the filters' output needs, so a template contains only style.
    """
    preamble_end_pattern = rf"^(?=[ \t]*\\begin\{{document\}}|{re.escape(FRAGMENT_SEPARATOR)})"
    for path in PREAMBLE_DIRECTORY.iterdir():
        # Pandoc removes one final newline from a partial.
        write_atomically(directory / path.name, read_source(path) + "\n")
    for path in (template_directory / "references.bib", *template_directory.glob("template*.*")):
        # No line is added, so that pandoc's errors give the author's line numbers.
        text = read_source(path)
        if path.name == "template.typ":
            text = "$offlist-preamble.typ()$" + text
        elif path.name in ("template.tex", "template-fragment.tex"):
            text = re.sub(
                preamble_end_pattern, "$offlist-preamble.tex()$", text, count=1, flags=re.M
            )
        write_atomically(directory / path.name, text)


def _check_characters(encodings: dict[str, str | None], format_name: str) -> None:
    """Raise a `SourceError` for the first character that the format cannot typeset."""
    for character, encoding in encodings.items():
        if format_name == "pdf" and not (
            has_glyph(character) or (encoding and not character.isprintable())
        ):
            typesetter = "The PDF's fonts"
        elif LATEX_WRITER in WRITERS[format_name][1] and not encoding:
            typesetter = "pdflatex"
        else:
            continue
        description = f"U+{ord(character):04X}, {unicodedata.name(character, 'unnamed')}"
        raise SourceError(character, f"{typesetter} cannot typeset {character} ({description}).")


def _parse_markdown(markdown: str, directory: Path, metadata: dict[str, Any]) -> str:
    """Return pandoc's JSON AST, validated, numbered and with resolved citations."""
    write_atomically(
        directory / "overrides.json", json.dumps({"overrides": metadata}, ensure_ascii=False)
    )
    ast_json = _run_pandoc(
        markdown,
        directory,
        *f"--from={READER} --to=json --columns=9999 --metadata-file=overrides.json".split(),
        *(
            f"--lua-filter={FILTER_DIRECTORY / name}.lua"
            for name in ("check", "formulas", "widths", "numbering")
        ),
    ).decode()
    # BibTeX's accented i is parsed as a dotless i and an accent, which NFC does not compose.
    return unicodedata.normalize("NFC", re.sub("ı(?=[\u0300-\u036f])", "i", ast_json))


def _run_pandoc(input_text: str, directory: Path, *options: str) -> bytes:
    """Return pandoc's stdout. Raise a `SourceError` for a failure that identifies source text."""
    process = subprocess.run(
        # The user's own data directory could override the citation style and the templates.
        [PANDOC, *GHC_RUNTIME_OPTIONS, "--fail-if-warnings", "--data-dir=.", *options],
        input=input_text.encode(),
        cwd=directory,
        capture_output=True,
        env=os.environ | {"SOURCE_DATE_EPOCH": "0", "LUA_PATH": str(FILTER_DIRECTORY / "?.lua")},
    )
    if not process.returncode:
        return process.stdout
    stderr = process.stderr.decode().partition("stack traceback")[0]
    # The separators are those of `raise_error` in filters/common.lua.
    if filter_error := re.search("\x1e(.*)\x1f(.*)", stderr, re.S):
        raise SourceError(filter_error[1], filter_error[2].strip())
    message = " ".join(stderr.replace("[WARNING]", "").partition("Failing because")[0].split())
    location = re.search(r" (?:defined )?at \(?(?:_chunk )?line (\d+),? column \d+\)?", message)
    if location and "references.bib" not in message:
        line = input_text.split("\n")[: int(location[1])][-1]
        raise SourceError(line, message.replace(location[0], ""))
    raise OfflistError(message)


def _compile_pdf(typst_source: str, directory: Path) -> bytes:
    try:
        return compile_typst(escape_undrawable(typst_source, has_glyph), directory)
    except typst.TypstError as error:
        quoted_line = re.search(r"^ *\d+ │[ ╭]*(\S.*)", error.diagnostic, re.M)
        is_template_line = quoted_line and quoted_line[1] in read_source(directory / "template.typ")
        snippet = (
            quoted_line[1]
            if quoted_line and is_template_line
            else error.message.rpartition(": ")[2]
        )
        raise SourceError(snippet, f"typst compilation failed: {error}") from None


def _shrink_docx_fonts(docx: bytes) -> bytes:
    """Set tables in 8 pt and captions in upright 9 pt.

    At pandoc's default, the body size, wide tables break inside words.
    """
    with (
        ZipFile(io.BytesIO(docx)) as input_archive,
        ZipFile(buffer := io.BytesIO(), "w") as output_archive,
    ):
        for entry in input_archive.infolist():
            content = input_archive.read(entry)
            if entry.filename == "word/styles.xml":
                for pattern, replacement in DOCX_STYLE_REPLACEMENTS.items():
                    content = re.sub(pattern, replacement, content, count=1, flags=re.S)
            output_archive.writestr(entry, content)
    return buffer.getvalue()
