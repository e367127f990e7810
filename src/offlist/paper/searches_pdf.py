"""The PDF report of `compare_searches`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from offlist.paper.audit_report import typeset_report
from offlist.paper.chapter import format_figure_link
from offlist.paper.template_values import format_pipe_table, mark_as_text
from offlist.paper.text import to_markdown

if TYPE_CHECKING:
    from offlist.comparing.report_content import Report


def render_pdf(report: "Report", figure_files: dict[str, bytes]) -> bytes:
    """Typeset `report`, with the `figure_files` of `export_searches_plot`."""
    return typeset_report("\n\n".join(_format_blocks(report)), figure_files, ["pdf"])["pdf"]


def _format_blocks(report: "Report") -> Iterator[str]:
    yield f"# {to_markdown(report.title)}"
    for section_index, section in enumerate(report.sections):
        yield f"## {to_markdown(section.title)}"
        yield to_markdown(section.text)
        if section.figure_caption:
            link = format_figure_link("comparison", "", "offlist.paper.searches_plot")
            yield f"![{to_markdown(section.figure_caption)}]{link}"
        for table_index, table in enumerate(section.tables):
            yield format_pipe_table(mark_as_text([table.header, *table.rows]))
            yield f": {to_markdown(table.caption)} {{#tbl:table{section_index}_{table_index}}}"
