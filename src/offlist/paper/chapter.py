"""Render the chapter and the README's verdict table from the prose, numbers and figures."""

import re
from pathlib import Path
from typing import Any

from offlist.model.design import CONTROLS, RANKING, STANDARD_ARMS
from offlist.paper.formats import FRAGMENT_SEPARATOR, convert_markdown, convert_to_formats
from offlist.paper.images import ImageResolver
from offlist.paper.sources import (
    COMMENT_PATTERN,
    SourceError,
    find_user_images,
    list_image_directories,
    list_latex_files,
    read_source,
)
from offlist.paper.template import BLANK_LINE, TemplateRenderer, render_template
from offlist.paper.template_values import UndefinedName, Verdict, build_name_tree, mark_as_text
from offlist.paper.text import to_markdown
from offlist.plumbing.errors import FormatFailure, OfflistError
from offlist.plumbing.files import read_json, write_atomically
from offlist.plumbing.log import log_info

README_MARKERS = ("<!-- verdicts: written by `snakemake readme` -->\n", "<!-- end of verdicts -->")
FRAGMENT_FILES = ("fragment.tex", "fragment-preamble.tex")


def format_figure_link(name: str, tables: str, code: str) -> str:
    """Return the Markdown that follows `![caption]` for the generated figure `name`.

    The HTML prints `tables` (file names, separated by spaces) and `code` under the figure.
    """
    return f'(../figures/{name}.svg){{#fig:{name} tables="{tables}" code="{code}"}}'


def build_template_context(numbers_path: Path, printed_path: Path) -> dict[str, Any]:
    """Return the Jinja context (numbers, verdicts, labels, tables) of the two summary files."""
    summary, printed = read_json(numbers_path), read_json(printed_path)
    number_tree = build_name_tree(summary.pop("numbers"))
    claim_numbers, fallbacks = (
        number_tree.get("claim", UndefinedName(name="claim")),
        printed["plain"],
    )
    claims = {
        name: Verdict(**claim, number=claim_numbers[name], plain=fallbacks[name])
        for name, claim in summary.pop("claims").items()
    }
    checks = {
        name: Verdict(verdict, plain=fallbacks[name]) for name, verdict in printed["checks"].items()
    }
    labels = {name: name for name in (*STANDARD_ARMS, RANKING, *CONTROLS)}
    labels |= summary["labels"].get("arms", {}) | summary["labels"].get("controls", {})
    return (number_tree | claims | checks | mark_as_text(summary)) | {
        "claims": claims,
        "arm": {name: f"*{to_markdown(label)}*" for name, label in labels.items()},
        # The blank line lets a caption follow on the next source line, under the same guard.
        "tables": {
            name: table and f"{table}\n{BLANK_LINE}" for name, table in printed["tables"].items()
        },
    }


def render_chapter(
    numbers: Path,
    printed: Path,
    figures: list[Path],
    front: dict[str, Any] | None = None,
    rerun: str = "",
    word: bool = False,
    *,
    source: Path,
    report: Path,
) -> dict[str, bytes | FormatFailure]:
    """Render chapter.md to the output formats.

    Args:
        numbers: The path of numbers.json.
        printed: The path of printed.json.
        figures: The generated figures' files, in one directory with figures.json.
        front: The config's title, authors and date.
        rerun: The command that repeats the run, with its config if it is no preset.
        word: Whether to render only the Word file. By default all other formats are rendered.
        source: The directory of chapter.md, the pandoc templates and references.bib.
        report: The directory to which links in the output are relative.

    Returns:
        By file name, the content, or a `FormatFailure` if that format cannot typeset the text.
    """
    figure_directory = figures[0].parent
    figure_sources, renderer, front = (
        read_json(figure_directory / "figures.json"),
        TemplateRenderer(source),
        front or {},
    )

    def link_figure(name: str) -> str:
        if name not in figure_sources:
            raise OfflistError(f"Unknown figure {name!r}; expected: {', '.join(figure_sources)}.")
        return format_figure_link(name, **figure_sources[name])

    fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", rerun))])
    context: dict[str, Any] = build_template_context(numbers, printed) | {
        "title": mark_as_text(front.get("title")),
        "figure": link_figure,
        "rerun": f"{fence}\n{rerun}\n{fence}",
    }
    image_resolver = ImageResolver(
        report,
        {name: figure_directory / f"{name}.pdf" for name in figure_sources},
        find_user_images(source, report, figure_sources),
        list_image_directories(source, report),
    )
    bibliography = source / "references.bib"
    try:
        markdown = renderer.render_file("chapter.md", context)
        source_text = re.sub(
            COMMENT_PATTERN, "", "".join(map(read_source, [*renderer.loaded_files, bibliography]))
        )
        formats = ["docx"] if word else ["pdf", "html", "tex", "fragment", "md", "bbl"]
        outputs, failures = convert_to_formats(
            markdown, formats, source, image_resolver, source_text, **_escape_metadata(front)
        )
    except SourceError as error:
        raise error.with_location([*renderer.loaded_files, bibliography]) from None
    if not word:
        log_info(f"The chapter reports run {context['run']['id']}.")
    if "fragment" in outputs:
        preamble, _, fragment = outputs.pop("fragment").partition(FRAGMENT_SEPARATOR.encode())
        outputs |= dict(zip(FRAGMENT_FILES, (fragment, preamble), strict=True))
    files: dict[str, bytes | FormatFailure] = {
        f"chapter.{name}" if name in formats else name: content for name, content in outputs.items()
    }
    for format_name, cause in failures.items():
        paths = [*renderer.loaded_files, bibliography]
        if format_name == "pdf":
            paths.insert(1, source / "template.typ")  # later paths take precedence
        failure = FormatFailure(str(cause.with_location(paths)))
        files |= dict.fromkeys(
            FRAGMENT_FILES if format_name == "fragment" else [f"chapter.{format_name}"], failure
        )
    if word:
        return {"chapter.docx": files["chapter.docx"]}
    files |= {path.name: path.read_bytes() for path in list_latex_files(source)}
    return files | {"chapter.bib": read_source(bibliography).encode()}


def _escape_metadata(value: Any) -> Any:
    """Escape each string inside `value` as Markdown, and drop empty dictionary entries."""
    if isinstance(value, dict):
        return {key: _escape_metadata(item) for key, item in value.items() if item}
    return list(map(_escape_metadata, value)) if isinstance(value, list) else to_markdown(value)


def update_readme(numbers: Path, printed: Path, *, readme: Path, source: Path) -> None:
    """Replace the text between `README_MARKERS` in `readme` with the rendered verdicts.md.

    `numbers`, `printed` and `source` are as in `render_chapter`.
    """
    start_marker, end_marker = README_MARKERS
    head, separator, tail = (readme.read_text("utf-8") if readme.exists() else "").partition(
        start_marker
    )
    if not separator or end_marker not in tail:
        raise OfflistError(
            f"{readme} must contain the lines {start_marker.strip()} and {end_marker}."
        )
    markdown = render_template(source / "verdicts.md", build_template_context(numbers, printed))
    table = convert_markdown(markdown, ["md"], source, ImageResolver(source))["md"]
    write_atomically(readme, head + start_marker + table.decode() + tail[tail.index(end_marker) :])
