"""Runs an iterative solver with the user's settings, and reports how it ended."""

import math
from typing import NamedTuple

import numpy as np

from leastwise.array_types import BoolArray, FloatArray, IndexArray
from leastwise.exceptions import ConvergenceError, OptionError
from leastwise.messages import Message
from leastwise.options import GradientDescent, Options
from leastwise.solvers.conjugate_gradient import run_conjugate_gradient
from leastwise.solvers.gradient_descent import (
    MAX_LOOPED_ITERATIONS,
    DescentRun,
    StoppingRule,
    estimate_iteration_count,
    get_default_max_iter,
    run_gradient_descent,
)
from leastwise.solvers.quadratic import Quadratic
from leastwise.solvers.solution import DescentHistory

MAX_ITERATIVE_ERROR = 1e-8  # the accuracy promise for iterative solvers
_DEFAULT_TOL = 1e-9
_MAX_STORED_COSTS = 2000  # of a run with more than MAX_LOOPED_ITERATIONS


class IterativeResult(NamedTuple):
    theta: FloatArray  # on the scaled features
    cost: float
    iteration_count: int
    notes: list[Message]
    history: DescentHistory | None = None


def compute_max_stable_alpha(quadratic: Quadratic) -> float:
    """Return 2 / λmax."""
    largest = quadratic.eigenvalue_range[1]
    return 2 / largest if largest > 0 else math.inf


def build_start(settings: GradientDescent, is_searched: BoolArray) -> FloatArray:
    """Return the initial θ. `is_searched` flags the terms that the solver iterates on."""
    count = int(np.count_nonzero(is_searched))
    if isinstance(settings.start, str):
        is_zero = settings.start == "zero"
        return np.zeros(count) if is_zero else np.random.default_rng(settings.seed or 0).standard_normal(count)
    if len(settings.start) == count:
        return np.array(settings.start)
    if len(settings.start) != len(is_searched):
        raise OptionError(
            "start_length",
            "[[start]] has {value_count:count number}, but the model has {term_count:count term}. "
            "Give one for each term, the intercept first.",
            value_count=len(settings.start),
            term_count=len(is_searched),
        )
    return np.asarray(np.array(settings.start)[is_searched])


def _describe_error(quadratic: Quadratic, error: float) -> str:
    size = f"{100 * error:,.3g}%" if 1e-4 <= error < 9.99 else f"a relative {error:.1e}"
    return f"{'' if quadratic.is_explicit else 'an estimated '}{size} from the exact solution"


def _require_finite_cost(quadratic: Quadratic) -> None:
    largest = max(np.abs(quadratic.right_side).max(initial=0.0), np.abs(quadratic.origin).max(initial=0.0))
    if not np.isfinite(quadratic.diagonal).all() or not (largest == 0 or 1e-140 < largest < 1e140):
        raise ConvergenceError(
            "cost_out_of_range",
            "The cost J is outside the range of float64 in these units, so it can't be minimized iteratively. "
            "Use [[solver=normal]], or rescale the target and the features.",
        )


def _get_default_alpha(quadratic: Quadratic) -> float:
    return min(compute_max_stable_alpha(quadratic) / 2, 1e300)


def trace_gradient_descent(
    quadratic: Quadratic, settings: GradientDescent, is_searched: BoolArray, *, keep_path: bool = False
) -> DescentRun:
    """Run gradient descent with `settings` or their defaults. Raises ConvergenceError if it diverges."""
    _require_finite_cost(quadratic)
    alpha, max_stable_alpha = settings.alpha or _get_default_alpha(quadratic), compute_max_stable_alpha(quadratic)
    if alpha < max_stable_alpha:
        rule = StoppingRule(
            get_default_max_iter(quadratic) if settings.max_iter is None else settings.max_iter,
            _DEFAULT_TOL if settings.tol is None else settings.tol,
            settings.min_decrease,
        )
        run = run_gradient_descent(quadratic, build_start(settings, is_searched), alpha, rule, keep_path=keep_path)
        if run.stop_reason != "diverged":
            return run
    raise ConvergenceError(
        "descent_diverged",
        "Gradient descent diverges at alpha {alpha:g}: the cost rises with each iteration. The largest stable rate is "
        "{max_stable_alpha:.4g}. Use [[alpha={default_alpha:.2g}]], or omit alpha.{advice}",
        alpha=alpha,
        max_stable_alpha=max_stable_alpha,
        default_alpha=_get_default_alpha(quadratic),
        advice=Message("use_scaling", " [[scale=std]] allows a far larger rate.") if settings.scale == "none" else "",
    )


def _build_history(quadratic: Quadratic, run: DescentRun, alpha: float) -> DescentHistory:
    features, count = slice(int(quadratic.scaling.has_intercept), None), len(run.iterations)
    stored: IndexArray | slice = slice(None)
    if count > MAX_LOOPED_ITERATIONS + 1:
        stored = np.unique(np.append(np.geomspace(1, count, _MAX_STORED_COSTS).astype(np.int64), count)) - 1
    return DescentHistory(
        alpha=alpha,
        max_stable_alpha=min(compute_max_stable_alpha(quadratic), np.finfo(np.float64).max.item()),
        iterations=run.iterations[-1],
        converged=run.errors[-1] <= MAX_ITERATIVE_ERROR or run.stop_reason != "max_iter",
        means=quadratic.scaling.means[features].tolist(),
        scales=quadratic.scaling.scales[features].tolist(),
        theta_scaled=run.thetas[-1].tolist(),
        costs=np.nan_to_num(run.costs)[stored].tolist(),
        steps=None if isinstance(stored, slice) else np.array(run.iterations)[stored].tolist(),
    )


def _describe_early_stop(quadratic: Quadratic, run: DescentRun, alpha: float) -> Message:
    reasons = {"min_decrease": "J fell by less than min_decrease", "tol": "tol was reached"}
    remaining = estimate_iteration_count(quadratic, alpha, MAX_ITERATIVE_ERROR / run.errors[-1])
    return Message(
        "descent_stopped_early",
        "Gradient descent stopped after {iteration_count:count iteration} ({reason}), {distance}.{outlook}",
        iteration_count=run.iterations[-1],
        reason=reasons.get(run.stop_reason, "the iteration limit"),
        distance=_describe_error(quadratic, run.errors[-1]),
        outlook=f" About {remaining:,.0f} more iterations would reach 8 digits." if remaining < 1e15 else "",
    )


def _solve_by_descent(quadratic: Quadratic, settings: GradientDescent, is_searched: BoolArray) -> IterativeResult:
    run = trace_gradient_descent(quadratic, settings, is_searched)
    default_alpha = _get_default_alpha(quadratic)
    alpha, error, iteration_count = settings.alpha or default_alpha, run.errors[-1], run.iterations[-1]
    notes = []
    if alpha < default_alpha / 20 and (error > MAX_ITERATIVE_ERROR or iteration_count > 1000):
        notes.append(
            Message(
                "small_learning_rate",
                "alpha {alpha:g} is so small that progress is slow: {default_alpha:.2g} is stable, "
                "and about {speedup:,.0f} times as fast.",
                alpha=alpha,
                default_alpha=default_alpha,
                speedup=default_alpha / alpha,
            )
        )
    if (
        run.stop_reason == "max_iter"
        and settings.max_iter is None
        and error > max(settings.tol or 0, MAX_ITERATIVE_ERROR)
    ):
        ill_conditioned = Message(
            "ill_conditioned_features",
            "The features differ too much in scale, or are too strongly correlated. Use "
            + (
                "[[scale=std]], or [[solver=cg]]."
                if settings.scale == "none"
                else "[[solver=cg]] or [[solver=normal]]."
            ),
        )
        raise ConvergenceError(
            "descent_not_converged",
            "Gradient descent didn't converge: after {iteration_count:count iteration} it is {distance}. {cause}",
            iteration_count=iteration_count,
            distance=_describe_error(quadratic, error),
            cause=notes[0] if notes else ill_conditioned,
        )
    if error > MAX_ITERATIVE_ERROR:
        notes.insert(0, _describe_early_stop(quadratic, run, alpha))
    return IterativeResult(run.thetas[-1], run.costs[-1], iteration_count, notes, _build_history(quadratic, run, alpha))


def _solve_by_conjugate_gradient(quadratic: Quadratic, settings: GradientDescent) -> IterativeResult:
    _require_finite_cost(quadratic)
    default_tol = _DEFAULT_TOL / 100 if quadratic.is_explicit else MAX_ITERATIVE_ERROR / 2
    default_max_iter = MAX_LOOPED_ITERATIONS + 20 * len(quadratic.right_side) * quadratic.is_explicit
    tol = default_tol if settings.tol is None else settings.tol
    run = run_conjugate_gradient(quadratic, default_max_iter if settings.max_iter is None else settings.max_iter, tol)
    values = {"iteration_count": run.iteration_count, "distance": _describe_error(quadratic, run.error)}
    if not run.error <= max(tol, MAX_ITERATIVE_ERROR) and settings.max_iter is None:
        raise ConvergenceError(
            "cg_stalled",
            "Conjugate gradients stalled after {iteration_count:count iteration}, {distance}. "
            "The terms are nearly dependent. Use [[solver=normal]], or [[ridge]].",
            **values,
        )
    stopped = Message(
        "cg_stopped_early", "Conjugate gradients stopped after {iteration_count:count iteration}, {distance}.", **values
    )
    return IterativeResult(run.theta, run.cost, run.iteration_count, [stopped] * (run.error > MAX_ITERATIVE_ERROR))


def solve_iteratively(quadratic: Quadratic, options: Options, is_searched: BoolArray) -> IterativeResult:
    """Minimize `quadratic` by gradient descent if `options` select it, else by conjugate gradients."""
    if options.solver == "descent":
        return _solve_by_descent(quadratic, options.iteration, is_searched)
    return _solve_by_conjugate_gradient(quadratic, options.iteration)
