"""Reject SVG content that a browser shows and typst drops. The PDF, LaTeX and Word use typst."""

from pathlib import Path
from xml.etree import ElementTree

from offlist.paper.sources import SourceError
from offlist.paper.text import format_code_point, has_glyph

# Mermaid writes its labels as foreignObject, and old versions of Inkscape as flowRoot.
UNSUPPORTED_TEXT_TAGS = ("foreignObject", "flowRoot")
EXPORT_ADVICE = "Export the image as PDF or PNG."


def check_svg(path: Path) -> None:
    """Raise a `SourceError` if converting the SVG file `path` would lose text or an image."""
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise SourceError(path.name, f"{path} is not a valid image: {error}") from None
    for parent in root.iter():
        # draw.io gives each foreignObject a fallback, which typst draws instead.
        has_fallback = _get_tag(parent) == "switch" and parent.find("{*}text") is not None
        for element in parent:
            if problem := _describe_dropped_content(element, has_fallback):
                raise SourceError(path.name, f"{path.name} has {problem}. {EXPORT_ADVICE}")


def _get_tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _describe_dropped_content(element: ElementTree.Element, has_fallback: bool) -> str | None:
    tag = _get_tag(element)
    if tag == "image":
        target = element.get("href") or element.get("{http://www.w3.org/1999/xlink}href", "data:")
        return None if target.startswith("data:") else f"a link to {target}, which would be dropped"
    if tag not in ("text", *UNSUPPORTED_TEXT_TAGS):
        return None
    text = "".join("".join(element.itertext()).split())
    if tag in UNSUPPORTED_TEXT_TAGS and text and not has_fallback:
        return f"text in a <{tag}>, which would be dropped"
    if character := next((character for character in text if not has_glyph(character)), None):
        return f"the character {format_code_point(character)}, which the PDF's fonts lack"
    return None
