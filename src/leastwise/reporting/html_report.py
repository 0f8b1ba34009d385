"""The report: one HTML file with no scripts and no external resources."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from leastwise.data.source import Source
from leastwise.inference.fit_result import FitResult
from leastwise.inference.residual_summary import SAMPLE_SIZE, ResidualSummary, summarize_residuals
from leastwise.inference.statistics import Statistics
from leastwise.output import open_atomic, require_writable
from leastwise.reporting import descent_plots, fit_plots
from leastwise.reporting.findings import collect_findings
from leastwise.reporting.layout import Table, format_number, truncate_middle
from leastwise.reporting.plotting import render_figure, validate_suffix
from leastwise.reporting.summary import build_coefficient_parts, build_descent_parts, format_heading, format_statistics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_EQUATION_TERMS = 40
_MAX_NAME_WIDTH = 100  # names are truncated, to bound the file's size


def validate_report_path(path: str | os.PathLike[str]) -> None:
    validate_suffix(path, "a report", ".html", ".htm")
    require_writable(path)


def _render_svg(figure: "Figure") -> str:
    """Return an <svg> element, in which matplotlib has escaped the text."""
    document = render_figure(figure, "svg").decode()
    return document[document.index("<svg") :]


def _build_equation(result: FitResult) -> tuple[list[tuple[str, str]], int]:
    """Return the first (signed coefficient, term) pairs, and the count of those omitted."""
    estimated, addends = np.flatnonzero(np.isfinite(result.estimates.coef)), list[tuple[str, str]]()
    for index in estimated[:_MAX_EQUATION_TERMS]:
        coef, is_intercept = result.estimates.coef[index], index == 0 and result.spec.has_intercept
        sign = ("− " if coef < 0 else "+ ") if addends else "−" if coef < 0 else ""
        term = "" if is_intercept else truncate_middle(result.term_names[index], _MAX_NAME_WIDTH)
        addends.append((sign + format_number(abs(coef), 6), term))
    return addends, len(estimated) - len(addends)


def _build_influence_table(summary: ResidualSummary) -> Table | None:
    if summary.influence is None or summary.influence.top_rows.is_empty():
        return None
    digits_by_column = {"actual": 6, "fitted": 6, "leverage": 3, "studentised": 3, "cooks_distance": 3}
    rows = [
        [str(rank), row["location"], *(format_number(row[name], digits) for name, digits in digits_by_column.items())]
        for rank, row in enumerate(summary.influence.top_rows.iter_rows(named=True), 1)
    ]
    return Table(["", "row", "actual", "fitted", "leverage", "studentised", "Cook's D"], rows, text_column_count=2)


def _strip_directory(summary: ResidualSummary) -> ResidualSummary:
    """Remove the files' common directory: a report is shared, and the author's paths are of no use to its readers."""
    influence = summary.influence
    locations = [] if influence is None else influence.top_rows["location"].to_list()
    directory = os.path.join(os.path.dirname(summary.source_name), "")
    while not all(location.startswith(directory) for location in locations):  # a glob may span directories
        directory = directory[: directory.rfind(os.sep, 0, -1) + 1]
    if influence is not None:
        top_rows = influence.top_rows.with_columns(pl.col("location").str.strip_prefix(directory))
        influence = influence._replace(top_rows=top_rows)
    return summary._replace(influence=influence, source_name=summary.source_name.replace(directory, ""))


def _build_template_context(summary: ResidualSummary) -> dict[str, Any]:
    result, statistics = summary.result, Statistics(summary.result)
    formula, fit_details = format_heading(result).split("\n")
    equation, omitted_term_count = _build_equation(result)
    return {
        "target": truncate_middle(result.spec.target_labels[0], _MAX_NAME_WIDTH),
        "formula": formula,
        "fit_details": fit_details,
        "source": summary.source_name,
        "findings": collect_findings(summary),
        "equation": equation,
        "omitted_term_count": omitted_term_count,
        "has_categories": bool(result.spec.categories),
        "coefficient_parts": build_coefficient_parts(result, statistics),
        "statistics": format_statistics(result, statistics),
        "sample_size": SAMPLE_SIZE if len(summary.sample) < summary.row_count else None,
        "row_count": summary.row_count,
        "influence_table": _build_influence_table(summary),
        "descent_parts": build_descent_parts(result)[:1],
        "plots": {
            "coefficients": _render_svg(fit_plots.plot_coefficients(result)),
            "actual": _render_svg(fit_plots.plot_actual(summary)),
            "residuals": _render_svg(fit_plots.plot_residuals(summary)),
            "qq": _render_svg(fit_plots.plot_qq(summary)),
            "influence": None if summary.influence is None else _render_svg(fit_plots.plot_influence(summary)),
            "cost": None if result.descent is None else _render_svg(descent_plots.plot_cost(result)),
        },
    }


def write_report(result: FitResult, source: Source, path: str | os.PathLike[str]) -> None:
    import jinja2  # deferred: only the report needs it

    validate_report_path(path)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("leastwise.reporting", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["truncate_middle"] = truncate_middle
    context = _build_template_context(_strip_directory(summarize_residuals(result, source)))
    document = environment.get_template("html_report.html").render(context)
    with open_atomic(path) as file:
        file.write(document.encode())
