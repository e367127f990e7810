"""Find the chapter's source files and images, and the source line that caused an error."""

import glob
import os
import re
from collections.abc import Container, Iterable
from itertools import product
from pathlib import Path
from urllib.parse import unquote

from offlist.pipeline.cache.digests import compute_digest
from offlist.plumbing.errors import OfflistError

# Files in the source directory that the chapter does not read.
NON_PROSE_FILES = ("explore.py", "figures.mplstyle")
# Classes, packages and bibliography styles, which LaTeX looks for beside chapter.tex.
LATEX_SUFFIXES = (".cls", ".clo", ".sty", ".bst", ".cfg", ".def", ".fd", ".rtx")
IMAGE_SUFFIX_PATTERN = r"\.(?i:svg|png|jpe?g|gif|webp|pdf)"
IMAGE_LINK_PATTERN = rf"(?:\]\(|\]:)\s*<?((?:(?!\]\().)+?{IMAGE_SUFFIX_PATTERN})>?(?=[\s)]|$)"
FENCED_CODE_PATTERN = r"^[ \t]*(?P<fence>```+|~~~+)(?s:.*?)^[ \t]*(?P=fence)[`~]*[ \t]*$"
# Any character but a newline that ends a paragraph.
_INLINE_CHARACTER = r"(?:[^\n]|\n(?![ \t]*\n))"
CODE_OR_MATH_PATTERN = (
    rf"(?P<ticks>`+){_INLINE_CHARACTER}+?(?P=ticks)"
    rf"|\$\${_INLINE_CHARACTER}+?\$\$"
    rf"|(?<!\\)\$(?!\s){_INLINE_CHARACTER}+?(?<![\s\\])\$(?!\d)"
)
COMMENT_PATTERN = r"(?s:<!--.*?-->)"


class SourceError(OfflistError):
    """Source text that cannot be typeset. `snippet` is enough of that text to find its line."""

    def __init__(self, snippet: str, message: str) -> None:
        super().__init__(message)
        self.snippet = snippet

    def with_location(self, paths: Iterable[Path]) -> OfflistError:
        """Return an error whose message starts with the snippet's file and line among `paths`.

        The last match wins. Without a match, the message names the first path and no line.
        """
        texts = {path: read_source(path) for path in paths}
        first_line = self.snippet.strip().partition("\n")[0]
        # The same text is valid in a formula or in code, so search those last, and never comments.
        mask_patterns = (
            f"{FENCED_CODE_PATTERN}|{COMMENT_PATTERN}|{CODE_OR_MATH_PATTERN}",
            COMMENT_PATTERN,
        )
        word_boundary = r"(?![\w-])" if re.search("[A-Za-z0-9]$", first_line) else ""
        # Jinja may have generated the end of the snippet, so search for its prefixes too.
        prefixes = [re.escape(first_line[:length]) for length in (30, 12, 6)]
        search_patterns = [re.escape(first_line) + word_boundary, *prefixes] if first_line else []
        for pattern, mask_pattern, path in product(search_patterns, mask_patterns, reversed(texts)):
            masked_text = re.sub(
                mask_pattern, lambda match: "\n" * match[0].count("\n"), texts[path], flags=re.M
            )
            if matches := [*re.finditer(pattern, masked_text)]:
                line_number = masked_text.count("\n", 0, matches[-1].start()) + 1
                return OfflistError(f"{path}, line {line_number}: {self}")
        return OfflistError(f"{next(iter(texts))}: {self}")


class SourceEncodingError(OfflistError):
    """A source file is not UTF-8. The message already names the file and the line."""


def read_source(path: Path) -> str:
    """Read a UTF-8 file with or without a BOM. A decoding error names the file and the line."""
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise SourceEncodingError(
            f"{path}, line {line_number}: the text is not UTF-8. Save the file as UTF-8."
        ) from None


def list_source_files(source_directory: Path) -> list[Path]:
    """List the files that the prose may include, following symlinks and skipping hidden files."""
    names = glob.glob("**", root_dir=source_directory, recursive=True)  # noqa: PTH207
    return [
        source_directory / name
        for name in sorted(names)
        if (source_directory / name).is_file() and name not in NON_PROSE_FILES
    ]


def list_latex_files(source_directory: Path) -> list[Path]:
    """List the author's LaTeX classes and packages, which are beside the templates."""
    return [
        path
        for path in list_source_files(source_directory)
        if path.parent == source_directory and path.suffix in LATEX_SUFFIXES
    ]


def list_image_directories(source_directory: Path, report_directory: Path) -> list[Path]:
    """List the directories to which an image path may be relative, in search order.

    All but the first are independent of `out`, so a path works for any output directory.
    """
    return [
        report_directory,
        source_directory.parent,
        source_directory,
        source_directory / "sections",
    ]


def find_images(pattern: str, directories: list[Path]) -> list[Path]:
    """Return the matches of the glob `pattern` in each of `directories`, in order.

    `..` is resolved lexically, because the report directory may not exist yet.
    """
    full_patterns = (
        os.path.normpath(Path(glob.escape(str(directory)), pattern)) for directory in directories
    )
    return [
        Path(match)
        for full_pattern in full_patterns
        for match in sorted(glob.glob(full_pattern))  # noqa: PTH207
    ]


def find_user_images(
    source_directory: Path, report_directory: Path, figure_names: Container[str]
) -> list[Path]:
    """Return the images that the prose links to, except the generated figures `figure_names`.

    The prose is not rendered, so a Jinja expression in a path counts as a wildcard.
    """
    text_files = (
        path
        for path in list_source_files(source_directory)
        if not re.search(f"{IMAGE_SUFFIX_PATTERN}$", path.name)
    )
    prose = re.sub(
        COMMENT_PATTERN, "", "\n\n".join(path.read_text("utf-8", "replace") for path in text_files)
    )
    paragraphs = (
        paragraph for paragraph in prose.split("\n\n") if "![" in paragraph or "]:" in paragraph
    )
    links = (link for paragraph in paragraphs for link in re.findall(IMAGE_LINK_PATTERN, paragraph))
    literal_patterns = (glob.escape(unquote(re.sub(r"\\(\W)", r"\1", link))) for link in links)
    patterns = {re.sub(r"\{\{.*?\}\}", "*", pattern) for pattern in literal_patterns}
    matches = {
        path
        for pattern in patterns
        for path in find_images(pattern, list_image_directories(source_directory, report_directory))
    }
    # A wildcard may also match published files, which no rule may read.
    report_directories = [report_directory, source_directory.parent]
    return sorted(
        path
        for path in matches
        if not (
            is_generated_figure(path, report_directories, figure_names)
            or _is_published(path, report_directories)
        )
    )


def is_generated_figure(
    image_path: Path, report_directories: list[Path], figure_names: Container[str]
) -> bool:
    """Return whether the path is one of `figure_names` in ../figures of a report directory."""
    relative_parents = (
        Path(os.path.relpath(image_path.parent, directory)) for directory in report_directories
    )
    has_figure_name = image_path.stem in figure_names and image_path.suffix in (".svg", ".pdf")
    return has_figure_name and Path("../figures") in relative_parents


def _is_published(image_path: Path, report_directories: list[Path]) -> bool:
    reserved_stem = re.fullmatch(
        r"chapter|picture-[0-9a-f]{8}|.*\.edited-[0-9a-f]{8}", image_path.stem
    )
    is_in_report = any(
        os.path.relpath(image_path.parent, directory) == "." for directory in report_directories
    )
    return bool(reserved_stem) and image_path.suffix in (".svg", ".pdf") and is_in_report


def get_image_copy_names(image_path: Path, report_directory: Path) -> list[str]:
    """Return the TeX-safe names of an image's copies in `report_directory`.

    The first is a PDF. A PDF image also gets an SVG copy, for browsers.
    """
    stem = f"picture-{compute_digest(os.path.relpath(image_path, report_directory))[:8]}"
    return (
        [f"{stem}.pdf", f"{stem}.svg"] if image_path.suffix.lower() == ".pdf" else [f"{stem}.pdf"]
    )
