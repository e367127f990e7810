"""Build the arXiv tarball, which plain pdflatex compiles in an empty directory."""

import gzip
import io
import re
import tarfile
from pathlib import Path

from offlist.paper.sources import LATEX_SUFFIXES
from offlist.plumbing.errors import FormatFailure
from offlist.plumbing.files import RENDER_RECORD_NAME, read_json
from offlist.plumbing.log import log_info

# The command that latex.lua emits.
INCLUDEGRAPHICS_PATTERN = r"(\\includegraphics\[width=\\offlistwidth\{[\d.]+\}\])\{(.+?\.pdf)\}"


def render_arxiv(chapter: list[Path], figures: list[Path]) -> dict[str, bytes | FormatFailure]:
    """Pack the LaTeX source with its bibliography and the images that it includes.

    Args:
        chapter: chapter.tex, its .bib and .bbl files, the PDF copies of the user's images, and
            the user's classes and packages.
        figures: The PDF files of the generated figures.

    Returns:
        The content of "arxiv.tar.gz" by that name, or a `FormatFailure` if chapter.tex failed.
    """
    tex_path = next(path for path in chapter if path.name == "chapter.tex")
    if cause := read_json(tex_path.with_name(RENDER_RECORD_NAME))["refused"].get(tex_path.name):
        return {"arxiv.tar.gz": FormatFailure(cause)}
    members = {path.name: path.read_bytes() for path in map(tex_path.with_suffix, (".bbl", ".bib"))}
    members |= {path.name: path.read_bytes() for path in chapter if path.suffix in LATEX_SUFFIXES}
    image_paths = {path.name: path for path in chapter}
    image_paths |= {f"../figures/{path.name}": path for path in figures}

    def bundle_image(match: re.Match[str]) -> str:
        path = image_paths[match[2]]
        members[path.name] = path.read_bytes()
        return f"{match[1]}{{{path.name}}}"

    latex = re.sub(INCLUDEGRAPHICS_PATTERN, bundle_image, tex_path.read_text("utf-8"))
    if r"\author{}" in latex:
        log_info("The chapter has no author, which arXiv requires: set `authors` in the config.")
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in ({tex_path.name: latex.encode()} | members).items():
            entry = tarfile.TarInfo(name)  # no owner and no mtime, for reproducible bytes
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return {"arxiv.tar.gz": gzip.compress(archive.getvalue(), mtime=0)}
