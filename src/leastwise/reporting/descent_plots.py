"""Plots of gradient descent: the cost curve, the learning-rate ladder, and the path over the contours of J."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.exceptions import ModelError, OptionError
from leastwise.fitting.cost_surface import CostSurface
from leastwise.fitting.learning_rate_sweep import SweepResult, SweepRun
from leastwise.inference.fit_result import FitResult
from leastwise.reporting.layout import format_number
from leastwise.reporting.plotting import BLUE, GRAY, ORANGE, create_figure, format_label
from leastwise.text import format_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_COST_RATIO = 30  # to the initial cost; a diverging run is clipped there


class CostCurve(NamedTuple):
    label: str
    iterations: FloatArray
    costs: FloatArray


def build_cost_curve(result: FitResult) -> CostCurve:
    if (descent := result.descent) is None:
        raise ModelError(
            "no_cost_curve",
            "This model wasn't fitted by gradient descent, so it has no cost curve. Fit it with [[solver=descent]].",
        )
    iterations = np.array(descent.steps or range(len(descent.costs)), dtype=np.float64)
    return CostCurve(f"α = {format_number(descent.alpha, 3)}", iterations, np.array(descent.costs))


def build_sweep_curves(runs: Sequence[SweepRun]) -> list[CostCurve]:
    return [
        CostCurve(f"α = {format_number(run.alpha)}, {run.status}", np.array(run.steps, float), np.array(run.costs))
        for run in runs
    ]


def compute_cost_limits(curves: Sequence[CostCurve]) -> tuple[float, float]:
    """Return positive limits for a logarithmic cost axis."""
    costs = np.concatenate([curve.costs for curve in curves])
    initial_cost = float(costs[0]) if len(costs) and costs[0] > 0 else 1.0
    costs = np.clip(np.append(costs, initial_cost), 1e-16 * initial_cost, _MAX_COST_RATIO * initial_cost)
    return float(costs.min()) / 1.5, float(costs.max()) * 1.5


def _set_log_iteration_axis(axes: "Axes") -> None:
    axes.set_xscale("symlog", linthresh=1, linscale=0.3)
    axes.set_xlim(left=0)
    axes.set_xlabel("iteration (log scale)")


def _set_log_cost_axis(axes: "Axes", curves: Sequence[CostCurve]) -> None:
    lower, upper = compute_cost_limits(curves)
    axes.set(ylim=(lower, upper), ylabel="cost J (log scale)")
    axes.set_yscale("log")
    if upper < 1000 * lower:
        axes.locator_params(axis="y", subs=(1, 2, 5))


def plot_cost(result: FitResult) -> "Figure":
    curve = build_cost_curve(result)
    title = f"Cost over {format_count(int(curve.iterations[-1]), 'iteration')} of gradient descent, {curve.label}"
    with create_figure(title, "iteration", "cost J") as (figure, axes):
        axes.plot(curve.iterations, curve.costs, color=BLUE, marker="." if len(curve.iterations) <= 60 else "")
        axes.plot([], [], " ", label=f"final J = {format_number(curve.costs[-1], 5, 1e6)}")
        axes.legend(loc="upper right")
        if curve.costs[0] > 30 * curve.costs[-1]:
            _set_log_cost_axis(axes, [curve])
        if curve.iterations[-1] > 2000:
            _set_log_iteration_axis(axes)
    return figure


def plot_sweep(sweep: SweepResult) -> "Figure":
    curves = build_sweep_curves(sweep.runs)
    with create_figure("Cost at each learning rate", "iteration", "cost J", size=(8.0, 4.2)) as (figure, axes):
        _set_log_cost_axis(axes, curves)  # first, or a diverging run would overflow the automatic limits
        for run, curve in zip(sweep.runs, curves, strict=True):
            is_best = run.alpha == sweep.best_alpha
            axes.plot(
                curve.iterations,
                curve.costs,
                "--" if run.status == "diverged" else "-",
                linewidth=2.6 if is_best else 1.4,
                label=curve.label + (" (best)" if is_best else ""),
            )
        if sweep.normal_cost:
            axes.axhline(sweep.normal_cost, color="black", linestyle=":", linewidth=1, label="normal equation")
        _set_log_iteration_axis(axes)
        figure.legend(loc="outside right center")
    return figure


def _choose_axis_terms(terms: list[str], x_term: str | None, y_term: str | None, *, has_intercept: bool) -> list[int]:
    """Return the indices of `x_term` and `y_term` in `terms`. They default to the first slopes."""
    if len(terms) < 2:
        raise ModelError(
            "too_few_coefficients", "A contour plot needs two coefficients, and this model has fewer. Add a term."
        )
    if unknown := [name for name in (x_term, y_term) if name is not None and name not in terms]:
        raise OptionError(
            "unknown_coefficient",
            "The model has no coefficient {name!r}. Choose from {terms:list 20}.",
            name=unknown[0],
            terms=terms,
        )
    if x_term is not None and x_term == y_term:
        raise OptionError(
            "duplicate_coefficient",
            "A contour plot needs two different coefficients, and both are {name!r}. Change one.",
            name=x_term,
        )
    defaults = (term for term in terms[has_intercept and len(terms) > 2 :] if term not in (x_term, y_term))
    return [terms.index(next(defaults) if name is None else name) for name in (x_term, y_term)]


def _build_grid(points: FloatArray, *, is_square: bool) -> list[FloatArray]:
    """Return the x and y coordinates of a grid that encloses `points`."""
    lower, upper = points.min(axis=0), points.max(axis=0)
    extent = np.full(2, (upper - lower).max()) if is_square else upper - lower
    center, half_width = (lower + upper) / 2, 0.8 * np.where(extent > 0, extent, 1.0)
    return list(np.linspace(center - half_width, center + half_width, 200).T)


def plot_contours(result: FitResult, surface: CostSurface, x_term: str | None, y_term: str | None) -> "Figure":
    terms, descent = surface.term_names, result.descent
    indices = _choose_axis_terms(terms, x_term, y_term, has_intercept=result.spec.has_intercept)
    path = np.zeros((1, 2)) if surface.path is None else surface.path[:, indices]
    minimizer, is_scaled = surface.minimizer[indices], result.options.iteration.scale != "none"
    x_grid, y_grid = _build_grid(np.vstack([path, minimizer]), is_square=is_scaled)
    offsets = np.stack(np.meshgrid(x_grid, y_grid), axis=-1) - minimizer
    excess_cost = 0.5 * ((offsets @ surface.hessian[np.ix_(indices, indices)]) * offsets).sum(axis=-1)
    levels = np.unique(surface.minimum_cost + excess_cost.max() * np.linspace(0.04, 0.9, 13) ** 2)
    x_label, y_label = (f"{'scaled θ' if is_scaled else 'θ'} of {format_label(terms[index])}" for index in indices)
    footnote = "The other coefficients are held at their optimal values." if len(terms) > 2 else ""
    title = "Contours of J" + ("" if descent is None else " and the gradient descent path")
    with create_figure(title, x_label, y_label, size=(5.6, 5.4), footnote=footnote) as (figure, axes):
        contours = axes.contour(x_grid, y_grid, surface.minimum_cost + excess_cost, levels, colors=BLUE, linewidths=0.7)
        axes.clabel(contours, levels[2::2].tolist(), fmt=lambda cost: format_number(cost, 3, 1e6), fontsize=7)
        if descent is not None:
            axes.plot(*path.T, color=ORANGE, linewidth=1.2, label=format_count(descent.iterations, "iteration"))
            axes.plot(*path[:200].T, ".", color=ORANGE)
            axes.plot(*path[0], "o", color=GRAY, label="start")
        axes.plot(*minimizer, "*", color="black", markersize=11, label="minimum")
        axes.set(aspect="equal" if is_scaled else "auto")
        axes.grid(False)
        axes.legend(frameon=True, framealpha=0.95, edgecolor="none", loc="best")
    return figure
