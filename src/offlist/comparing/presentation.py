"""A comparison's plot and report files.

The paper's code draws the plot and typesets the PDF. Its imports are deferred, since the library
must work without the paper's dependencies.
"""

from base64 import b64encode
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from offlist.auditing.presentation import explain_missing_module
from offlist.comparing.report_content import build_report, is_proportion
from offlist.plumbing.files import write_atomically, write_csv
from offlist.plumbing.log import log_info

if TYPE_CHECKING:
    from offlist.comparing.result import Comparison


def plot_comparison(result: "Comparison", axes: Any) -> Any:
    """Draw outcome against log-perplexity on `axes`, or on new axes if None, and return them."""
    with explain_missing_module("matplotlib"):
        from offlist.paper.searches_plot import plot_searches
    return plot_searches(axes, result.summary, is_proportion(result, "judge"))


def write_report(result: "Comparison", directory: Path) -> None:
    """Write the CSV files and the HTML, and the plot and the PDF if their modules are installed."""
    write_csv(directory / "texts.csv", result.texts)
    write_csv(directory / "off_list_tokens.csv", result.off_list_tokens)
    write_csv(directory / "summary.csv", result.summary.reset_index())
    # An earlier report's PDF must not remain beside the new tables.
    (directory / "comparison.pdf").unlink(missing_ok=True)
    report, figure_files = build_report(result), {}
    try:
        from offlist.paper.searches_plot import export_searches_plot

        figure_files = export_searches_plot(result.summary, is_proportion(result, "judge"))
        from offlist.paper.searches_pdf import render_pdf

        write_atomically(directory / "comparison.pdf", render_pdf(report, figure_files))
    except ModuleNotFoundError as error:
        log_info(
            f"The report has no {'PDF' if figure_files else 'plot and no PDF'}, since module "
            f"{error.name} is missing: install offlist with all its dependencies."
        )
    finally:
        template = Path(__file__).with_name("report.html").read_text("utf-8")
        html = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
            report=report, svg_base64=b64encode(figure_files.get("comparison.svg", b"")).decode()
        )
        write_atomically(directory / "comparison.html", html)
