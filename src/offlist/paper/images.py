"""Convert each image to the file type and size that each output format needs."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import typst

from offlist.paper.sources import (
    SourceError,
    find_images,
    get_image_copy_names,
    is_generated_figure,
)
from offlist.paper.svg import check_svg
from offlist.paper.text import get_fallback_font

# In points. The height leaves room for a caption on the small page of a book.
TEXT_WIDTH, MAX_IMAGE_HEIGHT = 6.3 * 72, 6.5 * 72
DOCX_PPI = 220


def compile_typst(
    source: str, root_directory: Path, output_format: Any = "pdf", **options: Any
) -> bytes:
    """Compile the typst `source`, whose paths are relative to `root_directory`.

    The timestamp is fixed and system fonts are ignored, so the bytes are the same on any machine.
    `options` are passed to `typst.compile`.
    """
    output = typst.compile(  # type: ignore[misc]
        source.encode(),
        root=str(root_directory),
        format=output_format,
        font_paths=[str(get_fallback_font().parent)],
        ignore_system_fonts=True,
        timestamp=0,
        **options,
    )
    assert isinstance(output, bytes)
    return output


def convert_image(
    file_name: str, content: bytes, output_format: str, width_inches: float | None = None
) -> bytes:
    """Convert an image to "pdf", "svg" or "png". The suffix of `file_name` gives its type."""
    width_argument = f", width: {width_inches}in" if width_inches else ""
    source = (
        f'#set page(width: auto, height: auto, margin: 0pt)\n#image("{file_name}"{width_argument})'
    )
    with TemporaryDirectory() as temporary_directory:
        Path(temporary_directory, file_name).write_bytes(content)
        return compile_typst(source, Path(temporary_directory), output_format, ppi=DOCX_PPI)


class ImageResolver(NamedTuple):
    """Resolves the image paths of a document to generated figures and the user's images."""

    report_directory: Path
    generated_figures: Mapping[str, Path] = {}  # PDF paths by name, each with an SVG beside it
    user_images: Sequence[Path] = ()
    search_directories: Sequence[Path] = ()  # as `list_image_directories` returns them

    @property
    def report_directories(self) -> list[Path]:
        """The run's report directory and the source's, which differ if `out` is set."""
        return [self.report_directory, *self.search_directories[:2]]

    def convert_user_images(self) -> dict[str, bytes]:
        """Return the converted copies of `user_images`, by file name in `report_directory`."""
        copies = {}
        for path in self.user_images:
            if path.suffix.lower() == ".svg":
                check_svg(path)
            for name in get_image_copy_names(path, self.report_directory):
                try:
                    copies[name] = convert_image(
                        f"a{path.suffix.lower()}", path.read_bytes(), name[-3:]
                    )
                except typst.TypstError as error:
                    raise SourceError(path.name, f"{path} is not a valid image: {error}") from None
        return copies

    def resolve_image(
        self, image: list[Any], copies: dict[str, bytes], for_docx: bool
    ) -> dict[str, bytes]:
        """Add a width and a path per pandoc writer to the attributes of `image`, in place.

        Args:
            image: The content of an Image node of pandoc's JSON AST.
            copies: The result of `convert_user_images`.
            for_docx: Whether to render a PNG for Word too.

        Returns:
            The files to embed, by name.
        """
        (_, _, attribute_pairs), _, (target, _) = image
        name, attributes = unquote(target), dict(attribute_pairs)
        directories = [self.report_directory, *self.search_directories]
        matches = find_images(glob.escape(name), directories)
        if any(
            is_generated_figure(directory / name, self.report_directories, self.generated_figures)
            for directory in directories
        ):
            figure_name = Path(name).stem
            # Links point to the published figures, but the embedded files are this run's.
            pdf_path = Path(
                os.path.normpath(self.report_directory / f"../figures/{figure_name}.pdf")
            )
            web_path = pdf_path.with_suffix(".svg")
            pdf_content, web_content = (
                self.generated_figures[figure_name].with_name(path.name).read_bytes()
                for path in (pdf_path, web_path)
            )
        elif not matches:
            raise SourceError(
                Path(name).name, f"Image {name} not found: expected the path of a local file."
            )
        elif matches[0] in self.user_images:
            pdf_path, *svg_paths = (
                self.report_directory / copy_name
                for copy_name in get_image_copy_names(matches[0], self.report_directory)
            )
            web_path = svg_paths[0] if svg_paths else matches[0]
            pdf_content, web_content = (
                copies.get(path.name) or path.read_bytes() for path in (pdf_path, web_path)
            )
        else:
            raise SourceError(
                Path(name).name, f"Write the image path {name} literally, with an image suffix."
            )
        media_box = re.search(rb"/MediaBox ?\[ ?0 0 ([\d.]+) ([\d.]+)", pdf_content)
        assert media_box, "typst and matplotlib write the MediaBox uncompressed"
        width, height = float(media_box[1]), float(media_box[2])
        width_fraction = (
            min(
                _compute_requested_width(attributes, width, height),
                TEXT_WIDTH,
                MAX_IMAGE_HEIGHT * width / height,
            )
            / TEXT_WIDTH
        )
        files = {pdf_path.name: pdf_content, pdf_path.stem + web_path.suffix.lower(): web_content}
        if for_docx:
            files[f"{pdf_path.stem}-word.png"] = convert_image(
                "a.pdf", pdf_content, "png", width_fraction * TEXT_WIDTH / 72
            )
        path_by_writer = {
            "gfm": quote(os.path.relpath(web_path, self.report_directory)),
            "latex": os.path.relpath(pdf_path, self.report_directory),
            "typst": pdf_path.name,
            "html": pdf_path.stem + web_path.suffix.lower(),
            "docx": f"{pdf_path.stem}-word.png",
        }
        attribute_pairs[:] = (
            attributes | path_by_writer | {"width": f"{100 * width_fraction:.1f}%"}
        ).items()
        return files


def _compute_requested_width(attributes: dict[str, str], width: float, height: float) -> float:
    """Return the width in points that `attributes` request, by default the intrinsic `width`."""
    for dimension, full_size, scale in (
        ("width", TEXT_WIDTH, 1),
        ("height", MAX_IMAGE_HEIGHT, width / height),
    ):
        points_per_unit = {
            "%": full_size / 100,
            "in": 72,
            "cm": 72 / 2.54,
            "mm": 7.2 / 2.54,
            "pt": 1,
            "px": 0.75,
        }
        if dimension in attributes:
            match = re.fullmatch(
                rf"(\d*\.?\d+)({'|'.join(points_per_unit)})?", attributes[dimension]
            )
            if not match:
                raise SourceError(
                    attributes[dimension],
                    f"Invalid image size {dimension}={attributes[dimension]}; expected a number "
                    f"with one of the units {', '.join(points_per_unit)}.",
                )
            return float(match[1]) * points_per_unit[match[2] or "px"] * scale
    return width
