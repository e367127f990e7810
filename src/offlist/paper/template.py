"""Render the prose with Jinja, and guard each passage by the claims that it depends on."""

import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jinja2
from jinja2.ext import Extension
from jinja2.runtime import Context

from offlist.paper.number import Number
from offlist.paper.sources import (
    CODE_OR_MATH_PATTERN,
    COMMENT_PATTERN,
    FENCED_CODE_PATTERN,
    SourceEncodingError,
    SourceError,
    list_source_files,
    read_source,
)
from offlist.paper.template_values import FILTERS, UndefinedName, Verdict, format_template_value
from offlist.plumbing.errors import OfflistError
from offlist.plumbing.log import log_info

# Marks a line that stays blank. Any other line that renders as whitespace is removed.
BLANK_LINE = "\0"
# Inserted into a Jinja delimiter to make it literal text, and removed after rendering.
DELIMITER_ESCAPE = "\1"
NOT_MEASURED = "This run does not measure what this section needs"
RAW_TEX_PATTERN = (
    r"\\begin\{(?P<name>\w+\*?)\}(?s:.*?)\\end\{(?P=name)\}|^\\(?:\w+command|def|Declare).*"
)
# In formulas and code, braces are Jinja delimiters only before a variable name or a keyword.
NON_EXPRESSION_BRACE = r"\{(?=\{(?! [A-Za-z]|[a-z_]\w*[.[]))"
NON_STATEMENT_BRACE = r"\{(?=%(?!-? ?(?:if|el|end|for|raw)))"


def _escape_delimiters(match: re.Match[str]) -> str:
    if match[0].startswith("<!--"):
        return match[0]
    statement_delimiter = r"\{(?=%)|^%(?=%)" if match["fence"] else NON_STATEMENT_BRACE
    return re.sub(
        f"(?m){NON_EXPRESSION_BRACE}|{statement_delimiter}|<(?=!--)",
        rf"\g<0>{DELIMITER_ESCAPE}",
        match[0],
    )


class LineStatementExtension(Extension):
    """Allows statements between the lines of a paragraph, without ending the paragraph.

    A line that starts with %% is a statement, and only lines that are blank in the source stay
    blank. `%% given` guards the lines up to the next statement, blank line or `:::` fence.
    `%% needs` guards the rest of the file.
    """

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        """Translate `%%` lines to Jinja tags, and escape delimiters in code and formulas."""
        source = re.sub(
            f"{FENCED_CODE_PATTERN}|{COMMENT_PATTERN}|{CODE_OR_MATH_PATTERN}|{RAW_TEX_PATTERN}",
            _escape_delimiters,
            source,
            flags=re.M,
        )
        return "".join(self._translate_lines(source.rstrip().split("\n"), filename))

    def _translate_lines(self, lines: list[str], filename: str | None) -> Iterator[str]:
        paragraph_end = file_end = ""
        for line_number, line in enumerate(lines, 1):
            if not line.strip() or line.startswith(("%%", ":::")):
                yield paragraph_end
                paragraph_end = ""
            if guard := re.match(r"%% *(given|needs) (.*)", line):
                location = f"{filename}, line {line_number}"
                yield f"{{% call _{guard[1]}({guard[2]!r}, {location!r})\n%}}"
                if guard[1] == "given":
                    paragraph_end = "{% endcall %}"
                else:
                    file_end += "{% endcall %}"
            elif line.startswith("%%"):
                yield f"{{%{line[2:]}\n%}}"
            else:
                yield f"{line if line.strip() else BLANK_LINE}\n"
        yield paragraph_end + file_end


def _evaluate_terms(context: Context, terms: str) -> list[Any]:
    values: Any = context.environment.compile_expression(f"[{terms}]")(context.get_all())
    return values


def holds(*terms: Any) -> bool:
    """Return whether every verdict among `terms` passes and every other term is true."""
    return all(term.passes if isinstance(term, Verdict) else term for term in terms)


@jinja2.pass_context
def _render_given_guard(
    context: Context, terms: str, location: str, caller: Callable[[], str]
) -> str:
    if holds(*_evaluate_terms(context, terms)):
        return caller()
    log_info(f"{location}: the `given` guard is false, so generated sentences replace the passage.")
    return (
        " ".join(dict.fromkeys(filter(None, _generate_fallback_sentences(context, terms)))) + "\n"
    )


@jinja2.pass_context
def _render_needs_guard(
    context: Context, terms: str, location: str, caller: Callable[[], str]
) -> str:
    values = _evaluate_terms(context, terms)
    if all(term.measured if isinstance(term, Verdict) else term for term in values):
        return caller()
    advice = [term for term in values[1:] if isinstance(term, str) and "\n" not in term]
    log_info(f"{location}: the `needs` guard is not met in this run, so the section is omitted.")
    return f"{BLANK_LINE}\n{NOT_MEASURED}{''.join(f'; {line}' for line in advice)}.\n"


def _generate_fallback_sentences(context: Context, terms: str) -> Iterator[str]:
    """Yield a sentence for each verdict or number that the expression `terms` names."""
    for dotted_name in re.findall(r"(?<![\w.])[A-Za-z_][\w.\[\]]*", terms):
        value: Any = context.get_all()
        for part in re.findall(r"\w+", dotted_name):
            value = context.environment.getitem(value, part)
            if isinstance(value, Verdict | Number):
                yield (
                    value.plain
                    if isinstance(value, Verdict)
                    else f"`{value.name}` is {value.ranged}."
                )
                break


class TemplateRenderer:
    """Renders the templates of one directory. `loaded_files` lists the files read so far."""

    def __init__(self, directory: Path) -> None:
        self._path_by_name = {
            path.relative_to(directory).as_posix(): path for path in list_source_files(directory)
        }
        self.loaded_files: list[Path] = []
        self.environment = jinja2.Environment(
            loader=jinja2.FunctionLoader(self._load_template),
            undefined=UndefinedName,
            finalize=format_template_value,
            # Markdown needs `{#` for its labels.
            comment_start_string="<!--",
            comment_end_string="-->",
            extensions=["jinja2.ext.do", LineStatementExtension],
            keep_trailing_newline=True,
        )
        self.environment.filters |= FILTERS
        self.environment.globals |= {
            "_given": _render_given_guard,
            "_needs": _render_needs_guard,
            "holds": holds,
        }

    def _load_template(self, name: str) -> tuple[str, str, None]:
        """Load a template, but only from the files that the workflow tracks."""
        if not (path := self._path_by_name.get(Path(name).as_posix())):
            raise OfflistError(
                f"Template {name} not found: expected a non-hidden file in the source directory."
            )
        self.loaded_files.append(path)
        return read_source(path), str(path), None

    def render_file(self, name: str, context: Mapping[str, Any]) -> str:
        """Render the template `name` to Markdown. A template error names its file and line."""
        try:
            text = self.environment.get_template(name).render(context)
        except Exception as error:  # an author's expression can raise any exception
            loaded_names = set(map(str, self.loaded_files))
            frames = [
                frame
                for frame in traceback.extract_tb(error.__traceback__)
                if frame.filename in loaded_names
            ]
            if not frames or isinstance(error, SourceEncodingError):
                raise
            is_undefined = isinstance(error, jinja2.UndefinedError)
            prefix = "Undefined name in this run: " if is_undefined else ""
            is_expected = isinstance(error, jinja2.TemplateError | OfflistError)
            cause = (getattr(error, "message", None) or error) if is_expected else repr(error)
            raise OfflistError(
                f"{frames[-1].filename}, line {frames[-1].lineno}: {prefix}{cause}"
            ) from (None if is_expected else error)
        lines = [
            line.replace(BLANK_LINE, "").replace(DELIMITER_ESCAPE, "")
            for line in text.split("\n")
            if line.strip()
        ]
        markdown = "\n".join(lines).rstrip() + "\n"
        _check_table_rows(markdown)
        return markdown


def _check_table_rows(markdown: str) -> None:
    """Reject a row with more cells than its table has columns, since pandoc drops the excess."""
    prose = re.sub(FENCED_CODE_PATTERN, "", markdown, flags=re.M)
    for delimiter_row, rows in re.findall(r"(?m)^([ |:-]*-[ :]*\|[ |:-]*)\n((?:.*\|.*\n)+)", prose):
        for row in rows.splitlines():
            masked_row = re.sub(rf"\\.|{CODE_OR_MATH_PATTERN}", "x", row)
            if masked_row.strip(" |").count("|") > delimiter_row.strip(" |").count("|"):
                raise SourceError(
                    row, r"The row has more cells than its table has columns. Escape a pipe as \|."
                )


def render_template(path: Path, context: Mapping[str, Any]) -> str:
    """Render the template at `path` to Markdown. Its includes are relative to its directory."""
    return TemplateRenderer(path.parent).render_file(path.name, context)
