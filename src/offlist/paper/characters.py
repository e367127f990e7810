"""LaTeX encodings for the Unicode characters that pdflatex does not support natively."""

import re
import unicodedata
from collections.abc import Callable

from offlist.paper.text import format_code_point

# The characters that pdflatex typesets with the T1 encoding and Latin Modern.
NATIVE_CHARACTERS = set(map(chr, range(0xA0, 0x180))) - set("ĦħĸĿŀŉŦŧſ") | set("–—‘’‚“”„†‡•…‰‹›€™")
ACCENT_TEMPLATES = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327\u0328\u0331",
        (f"\\{command}{{%s}}" for command in "`'^~=u.\"rHvdckb"),
        strict=True,
    )
) | {
    "\u0326": r"\textcommabelow{%s}",
    "\u0309": r"\textcommaabove{%s}",
    "\u031b": r"%s\kern-.1em\raisebox{-.25ex}{'}",
}
# Symbols that pandoc does not convert to a LaTeX formula.
EXTRA_ENCODINGS = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)) | {
    "√": r"\ensuremath{\surd}",
    "≔": r"\ensuremath{\mathrel{:=}}",
    "✓": r"\ensuremath{\checkmark}",
    "✗": r"\ensuremath{\times}",
    "☐": r"\ensuremath{\square}",
    "☒": r"\ensuremath{\boxtimes}",
    "⁄": "/",
    "‐": "-",
    "\u200b": r"\hspace{0pt}",
}
COMBINING_CLASS_ABOVE = 230  # Unicode's combining class of accents above a letter
ALLOW_BREAK = r"\allowbreak{}"
SCRIPT_TEMPLATES = {"<sub>": r"\textsubscript{%s}", "<super>": r"\textsuperscript{%s}"}


def build_latex_encodings(text: str, html_to_latex: Callable[[str], str]) -> dict[str, str | None]:
    """Map each non-native character of `text` to its LaTeX encoding, or to None if it has none.

    `html_to_latex` converts HTML with pandoc, whose MathML reader knows most symbols. Any other
    character is built from its Unicode decomposition.
    """
    non_native = sorted(set(re.findall(r"[^\0-\x7f]", text)) - NATIVE_CHARACTERS)
    components = sorted(
        {*non_native, *unicodedata.normalize("NFKD", "".join(non_native))} - {*map(chr, range(128))}
    )
    html = "".join(f"<p>x<math><mo>{character}</mo></math></p>" for character in components)
    formulas = html_to_latex(html).strip().split("\n\n") if components else []
    symbol_encodings = {
        character: rf"\ensuremath{{{formula[3:-2]}}}"
        for character, formula in zip(components, formulas, strict=True)
        if formula.isascii() and formula[3:-2] and not unicodedata.combining(character)
    } | EXTRA_ENCODINGS

    def encode_character(character: str) -> str | None:
        if character.isascii() or character in NATIVE_CHARACTERS or character in symbol_encodings:
            return symbol_encodings.get(character, character)
        code_points = unicodedata.decomposition(character).split()
        tag = code_points.pop(0) if code_points and code_points[0][0] == "<" else ""
        constituents, template = (
            [chr(int(code, 16)) for code in code_points],
            SCRIPT_TEMPLATES.get(tag, "%s"),
        )
        if not tag and constituents and constituents[-1] in ACCENT_TEMPLATES:
            is_above, template = (
                unicodedata.combining(constituents[-1]) == COMBINING_CLASS_ABOVE,
                ACCENT_TEMPLATES[constituents.pop()],
            )
            # TeX's accent commands cannot be nested.
            if is_above and not constituents[0].isascii():
                template = rf"\offliststacked{{{template % ''}}}{{%s}}"
        encoded_parts = [
            part
            for part in map(encode_character, constituents)
            if part and part not in r"#$%&\^_{}~"
        ]
        return (
            template % "".join(encoded_parts)
            if encoded_parts and len(encoded_parts) == len(constituents)
            else None
        )

    return {character: encode_character(character) for character in non_native}


def format_unicode_declarations(encodings: dict[str, str | None]) -> str:
    """Return preamble lines that declare each character, unless the host document has done so.

    A character whose encoding is None is declared as its code point.
    """
    return "\n".join(
        rf"\ifdefined\DeclareUnicodeCharacter\ifcsname u8:\detokenize{{{character}}}\endcsname\else"
        rf"\DeclareUnicodeCharacter{{{ord(character):04X}}}"
        rf"{{{encoding or format_code_point(character) + ALLOW_BREAK}}}\fi\fi"
        for character, encoding in encodings.items()
    )
