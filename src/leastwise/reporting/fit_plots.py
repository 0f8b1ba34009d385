"""Plots of a fit: its coefficients, its fitted curve, and its residuals."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from leastwise.exceptions import ModelError
from leastwise.inference.diagnostics import is_perfect_fit
from leastwise.inference.fit_result import FitResult
from leastwise.inference.partial_residuals import PartialResiduals
from leastwise.inference.residual_summary import SAMPLE_SIZE, TAIL_SIZE, ResidualSummary, explain_missing_influence
from leastwise.inference.statistics import Statistics, import_special
from leastwise.messages import Message
from leastwise.reporting.plotting import BLUE, GRAY, ORANGE, SQUARE_SIZE, WIDE_SIZE, create_figure, format_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_COEFFICIENTS = 25
_MARKED_ROW_COUNT = 3
_REFERENCE_LINE_STYLE: dict[str, Any] = {"color": GRAY, "linewidth": 1, "linestyle": "--"}


def _describe_sample(summary: ResidualSummary) -> str:
    if len(summary.sample) == summary.row_count:
        return ""
    return f"A random sample of {SAMPLE_SIZE:,} of {summary.row_count:,} rows, plus the most extreme."


def _create_residual_figure(
    summary: ResidualSummary, title: str, x_label: str, y_label: str
) -> AbstractContextManager[tuple["Figure", "Axes"]]:
    return create_figure(title, x_label, y_label, size=SQUARE_SIZE, footnote=_describe_sample(summary))


def _draw_points(axes: "Axes", x: Any, y: Any) -> None:
    marker_size, opacity = (4.5, 0.65) if len(x) <= 300 else (3, 0.4)
    axes.plot(x, y, "o", color=BLUE, markersize=marker_size, alpha=opacity, markeredgewidth=0)


def _mark_influential_rows(axes: "Axes", summary: ResidualSummary, x_column: str, y_column: str) -> None:
    """Label the most influential rows with their ranks in the report's table."""
    if summary.influence is None:
        return
    points = summary.influence.top_rows.head(_MARKED_ROW_COUNT).select(x_column, y_column).drop_nulls()
    for rank, point in enumerate(points.iter_rows(), 1):
        axes.plot(*point, "o", color=ORANGE, markersize=5)
        axes.annotate(str(rank), point, (4, 3), textcoords="offset points", color=ORANGE, weight="bold")


def _format_target(result: FitResult) -> str:
    return format_label(result.spec.target_labels[0])


def plot_coefficients(result: FitResult) -> "Figure":
    estimates, first_index = result.estimates, int(result.spec.has_intercept and len(result.term_names) > 1)
    estimated = first_index + np.flatnonzero(np.isfinite(estimates.coef[first_index:]))
    is_standardised = bool(np.isfinite(estimates.sd_ratio[estimated]).all() and estimates.sd_ratio[estimated].any())
    scales = estimates.sd_ratio if is_standardised else 1.0
    coef, (lower, upper) = estimates.coef * scales, np.multiply(Statistics(result).compute_interval(0.95), scales)
    plotted = estimated[np.argsort(-np.abs(coef[estimated]), kind="stable")[:_MAX_COEFFICIENTS]]
    title = "Standardised coefficients" if is_standardised else "Coefficients"
    title += ", with 95% confidence intervals" if np.isfinite(lower[plotted]).any() else ""
    target = _format_target(result)
    x_label = f"SDs of {target} per SD of the term" if is_standardised else f"{target} per unit of the term"
    footnote = f"The {len(plotted)} largest of {len(estimated):,}." if len(plotted) < len(estimated) else ""
    size = (WIDE_SIZE[0], 1.3 + 0.25 * max(len(plotted), 2))
    with create_figure("", x_label, "", size=size, footnote=footnote) as (figure, axes):
        figure.suptitle(title, fontsize=11, weight="bold")  # long names leave the axes too narrow for a title
        positions = np.arange(len(plotted))
        axes.axvline(0, **_REFERENCE_LINE_STYLE)
        axes.hlines(positions, lower[plotted], upper[plotted], color=BLUE, linewidth=1.6)
        axes.plot(coef[plotted], positions, "o", color=BLUE, markersize=5)
        axes.set_yticks(positions, [format_label(result.term_names[index]) for index in plotted])
        axes.set_ylim(len(plotted) - 0.4, -0.6)
    return figure


def plot_fit(residuals: PartialResiduals) -> "Figure":
    spec = residuals.summary.result.spec
    x_label, y_label = format_label(residuals.feature), _format_target(residuals.summary.result)
    footnotes = [_describe_sample(residuals.summary)]
    if len(spec.inputs) > 1:
        y_label += ", adjusted"
        footnotes.insert(0, "Partial residuals: the curve plus each residual, with other inputs at typical values.")
    footnote = "\n".join(filter(None, footnotes))
    with create_figure("The data and the fitted curve", x_label, y_label, footnote=footnote) as (figure, axes):
        _draw_points(axes, residuals.x, residuals.y)
        axes.plot(residuals.grid, residuals.curve, color=ORANGE, linewidth=2)
        if dict(spec.inputs)[residuals.feature] == "date":
            unit: Any = "D" if np.ptp(residuals.grid) > 10 else "m"
            axes.xaxis.set_major_formatter(
                lambda days, _: np.datetime_as_string(np.datetime64(round(days * 86_400), "s"), unit)
            )
    return figure


def plot_residuals(summary: ResidualSummary) -> "Figure":
    is_weighted = summary.result.spec.weights_column is not None
    y_column, y_label = ("scaled", "weighted residual, in SDs") if is_weighted else ("residual", "residual")
    x_label = f"fitted {_format_target(summary.result)}"
    with _create_residual_figure(summary, "Residuals against fitted values", x_label, y_label) as (figure, axes):
        axes.axhline(0, **_REFERENCE_LINE_STYLE)
        _draw_points(axes, summary.sample["fitted"], summary.sample[y_column])
        random_sample = summary.get_random_sample().sort("fitted")
        if (bin_count := min(len(random_sample) // 25, 15)) > 2:
            bins = random_sample.group_by(bin=pl.int_range(pl.len()) * bin_count // pl.len(), maintain_order=True)
            means = bins.agg(pl.col("fitted", y_column).mean())
            axes.plot(means["fitted"], means[y_column], color="black", linewidth=1.4, label="local mean")
            axes.legend(loc="best")
        _mark_influential_rows(axes, summary, "fitted", y_column)
    return figure


def _rank_residuals(summary: ResidualSummary) -> tuple[Any, Any]:
    """Return the sorted scaled residuals, and their ranks among all rows: exact in the tails, estimated between."""
    rows, row_count = summary.sample.sort("scaled"), summary.row_count
    if len(rows) == row_count:
        return rows["scaled"].to_numpy(), np.arange(1.0, row_count + 1)
    middle = rows[TAIL_SIZE:-TAIL_SIZE].join(summary.get_random_sample(), on="row", how="semi", maintain_order="left")
    middle_ranks = TAIL_SIZE + 0.5 + (np.arange(len(middle)) + 0.5) * (row_count - 2 * TAIL_SIZE) / len(middle)
    ranks = np.concatenate([np.arange(1, TAIL_SIZE + 1), middle_ranks, np.arange(1 - TAIL_SIZE, 1) + row_count])
    return pl.concat([rows[:TAIL_SIZE], middle, rows[-TAIL_SIZE:]])["scaled"].to_numpy(), ranks


def plot_qq(summary: ResidualSummary) -> "Figure":
    residuals, ranks = _rank_residuals(summary)
    is_perfect = is_perfect_fit(summary.result)
    y_label = "residual" if is_perfect else "residual, in SDs"
    with _create_residual_figure(summary, "Normal Q-Q plot", "normal quantile", y_label) as (figure, axes):
        _draw_points(axes, import_special().ndtri((ranks - 0.5) / summary.row_count), residuals)
        axes.axline((0, 0), slope=0 if is_perfect else 1, **_REFERENCE_LINE_STYLE)
    return figure


def get_missing_influence_reason(summary: ResidualSummary) -> Message:
    """Return why `summary.influence` is None."""
    return explain_missing_influence(summary.result) or Message(
        "different_rows", "the rows of {source} aren't those that the model was fitted on", source=summary.source_name
    )


def plot_influence(summary: ResidualSummary) -> "Figure":
    if summary.influence is None:
        raise ModelError(
            "no_influence_measures",
            "Leverage and influence aren't available: {reason}. Plot the residuals.",
            reason=get_missing_influence_reason(summary),
        )
    rows = summary.sample.drop_nulls("cooks_distance")
    with _create_residual_figure(summary, "Influence", "leverage", "studentised residual") as (figure, axes):
        axes.axhline(0, **_REFERENCE_LINE_STYLE)
        _draw_points(axes, rows["leverage"], rows["studentised"])
        _mark_influential_rows(axes, summary, "leverage", "studentised")
        leverage = rows["leverage"].to_numpy()
        if len(leverage) and leverage.max() > 100 * leverage.min() and summary.result.totals.rank > 1:
            axes.set(xscale="log", xlabel="leverage (log scale)")
    return figure


def plot_actual(summary: ResidualSummary) -> "Figure":
    target = _format_target(summary.result)
    x_label, y_label = f"fitted {target}", f"actual {target}"
    with _create_residual_figure(summary, "Actual against fitted values", x_label, y_label) as (figure, axes):
        _draw_points(axes, summary.sample["fitted"], summary.sample["actual"])
        axes.axline((summary.sample["fitted"][0],) * 2, slope=1, **_REFERENCE_LINE_STYLE)
        _mark_influential_rows(axes, summary, "fitted", "actual")
    return figure
