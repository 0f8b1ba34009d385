"""Gradient descent at several learning rates, from one pass over the data."""

import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.exceptions import OptionError
from leastwise.fitting.matrix_free import find_matrix_free_reason
from leastwise.fitting.pipeline import prepare_dataset, solve_plan
from leastwise.fitting.plan import Dataset
from leastwise.fitting.precision import create_plan
from leastwise.fitting.row_quadratic import RowQuadratic
from leastwise.fitting.single_fit import build_quadratic, find_searched_terms
from leastwise.options import GradientDescent, Options, validate_number
from leastwise.parallel import single_threaded_blas
from leastwise.solvers.gradient_descent import StoppingRule, run_gradient_descent
from leastwise.solvers.iterative import MAX_ITERATIVE_ERROR, build_start, compute_max_stable_alpha
from leastwise.solvers.quadratic import Quadratic

DEFAULT_ALPHAS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
DEFAULT_ITERATION_COUNT = 400


class SweepRun(NamedTuple):
    alpha: float
    status: Literal["converged", "slow", "diverged"]
    costs: list[float]  # J before the first iteration and after each; a diverging run is truncated
    steps: list[int]  # the iteration of each cost
    converged_at: int | None
    error: float


class SweepResult(NamedTuple):
    runs: list[SweepRun]
    best_alpha: float | None
    max_stable_alpha: float
    normal_cost: float | None  # of the normal equation; None for a matrix-free problem
    normal_seconds: float | None  # for the pass and the solve


def _run_at_rate(quadratic: Quadratic, start: FloatArray, alpha: float, settings: GradientDescent) -> SweepRun:
    run = run_gradient_descent(
        quadratic, start, alpha, StoppingRule(settings.max_iter or 0, 0.0, settings.min_decrease)
    )
    if alpha >= compute_max_stable_alpha(quadratic) or run.stop_reason == "diverged":
        count = int(np.isfinite(run.costs).sum())
        return SweepRun(
            alpha, "diverged", costs=run.costs[:count], steps=run.iterations[:count], converged_at=None, error=np.inf
        )
    tol = settings.tol or MAX_ITERATIVE_ERROR
    converged = (iteration for iteration, error in zip(run.iterations, run.errors, strict=True) if error <= tol)
    converged_at = next(converged, run.iterations[-1] if run.stop_reason == "min_decrease" else None)
    status: Literal["converged", "slow"] = "slow" if converged_at is None else "converged"
    return SweepRun(
        alpha, status, costs=run.costs, steps=run.iterations, converged_at=converged_at, error=run.errors[-1]
    )


def sweep_learning_rates(dataset: Dataset, options: Options, alphas: Sequence[float]) -> SweepResult:
    rates = [validate_number("alphas", alpha, inclusive=False) for alpha in alphas]
    if not rates:
        raise OptionError(
            "no_learning_rates", "The ladder needs at least one learning rate. Give some with [[alphas]]."
        )
    if len(dataset.spec.targets) > 1:
        raise OptionError("several_targets", "{job} takes one target. Run it for each in turn.", job="ladder")
    start_time = time.perf_counter()
    quadratic: Quadratic
    with single_threaded_blas():
        spec, source, _ = prepare_dataset(dataset, options)
        if find_matrix_free_reason(spec, source, options):
            quadratic = RowQuadratic(spec, 0, source, options)
            is_searched, cost, seconds = np.ones(len(quadratic.right_side), dtype=np.bool_), None, None
        else:
            _, solved = solve_plan(create_plan(spec, source, options))
            seconds = time.perf_counter() - start_time
            quadratic = build_quadratic(solved, 0, options)
            is_searched, cost = find_searched_terms(solved)[0], quadratic.minimum_cost
        start = build_start(options.iteration, is_searched)
        runs = [_run_at_rate(quadratic, start, alpha, options.iteration) for alpha in rates]
    stable_runs = [run for run in runs if run.status != "diverged"]
    best = min(stable_runs, key=lambda run: (run.converged_at is None, run.converged_at, run.costs[-1]), default=None)
    return SweepResult(
        runs=runs,
        best_alpha=None if best is None else best.alpha,
        max_stable_alpha=compute_max_stable_alpha(quadratic),
        normal_cost=cost,
        normal_seconds=seconds,
    )
