"""Batch gradient descent: θj := θj − α (1/m) Σ (h(x) − y) xj, for all j at once."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from leastwise.array_types import BoolArray, FloatArray
from leastwise.progress import show_progress
from leastwise.solvers.quadratic import ExplicitQuadratic, Quadratic

MAX_LOOPED_ITERATIONS = 10_000  # later iterates of an explicit quadratic are subsampled, and in closed form
_BATCH_SIZE = 100
_MAX_CONDITION_NUMBER = 1e14  # beyond it, float64 doesn't resolve the smallest eigenvalue

StopReason = Literal["tol", "min_decrease", "max_iter", "diverged"]


class StoppingRule(NamedTuple):
    """Stop after `max_iter` iterations, at a relative error below `tol`, or when J falls by under `min_decrease`."""

    max_iter: int
    tol: float
    min_decrease: float | None = None


class DescentRun(NamedTuple):
    iterations: list[int]  # the iteration of each cost and error
    costs: list[float]
    errors: list[float]
    thetas: FloatArray  # every iterate if requested, else only the last
    stop_reason: StopReason


class _Batch(NamedTuple):
    iterations: FloatArray
    points: FloatArray
    gradients: FloatArray


def get_default_max_iter(quadratic: Quadratic) -> int:
    smallest, largest = quadratic.eigenvalue_range
    return 10**15 if quadratic.is_explicit and smallest * _MAX_CONDITION_NUMBER > largest else MAX_LOOPED_ITERATIONS


def _iter_batches(quadratic: Quadratic, x: FloatArray, alpha: float, max_iter: int) -> Iterator[_Batch]:
    """Yield the iterates from iteration 0 on, several at a time where an iteration is cheap."""
    iteration, right_side, multiply = 0, quadratic.right_side, quadratic.multiply
    last_looped = min(max_iter, MAX_LOOPED_ITERATIONS) if quadratic.is_explicit else max_iter
    while iteration <= last_looped:
        count = min(_BATCH_SIZE if quadratic.is_explicit else 1, last_looped + 1 - iteration)
        points, gradients = np.empty((count + 1, len(x))), np.empty((count, len(x)))
        points[0] = x
        for current, following, gradient in zip(points, points[1:], gradients, strict=False):
            np.subtract(multiply(current), right_side, out=gradient)
            np.subtract(current, alpha * gradient, out=following)
        yield _Batch(np.arange(iteration, iteration + count, dtype=np.float64), points[:-1], gradients)
        iteration, x = iteration + count, points[-1]
    first_closed_form = iteration
    while iteration <= max_iter and isinstance(quadratic, ExplicitQuadratic):
        iterations = np.unique(np.minimum(np.floor(iteration * 1.01 ** np.arange(1, _BATCH_SIZE)), max_iter))
        points = quadratic.advance_descent(x, alpha, iterations - first_closed_form)
        yield _Batch(iterations, points, quadratic.compute_gradient(points))
        iteration = int(iterations[-1]) + 1


def _find_stopping_iteration(
    quadratic: ExplicitQuadratic, x: FloatArray, alpha: float, max_count: int, min_decrease: float
) -> tuple[int, FloatArray]:
    """Bisect for the first iteration after `x` whose decrease, which only ever shrinks, is below `min_decrease`."""
    low, high = 0, max_count
    while high - low > 1:
        middle = (low + high) // 2
        previous = quadratic.advance_descent(x, alpha, np.array([middle - 1.0]))[0] if middle > 1 else x
        gradient = quadratic.compute_gradient(previous)
        decrease = alpha * gradient @ (gradient - 0.5 * alpha * quadratic.multiply(gradient))
        low, high = (low, middle) if decrease < min_decrease else (middle, high)
    return high, quadratic.advance_descent(x, alpha, np.array([float(high)]))[0]


def run_gradient_descent(
    quadratic: Quadratic, start: FloatArray, alpha: float, rule: StoppingRule, *, keep_path: bool = False
) -> DescentRun:
    iterations: list[int] = []
    costs: list[float] = []
    errors: list[float] = []
    path: list[FloatArray] = []
    reason: StopReason | None = None
    last_gradient = np.full((1, len(start)), np.nan)
    with (
        show_progress("gradient descent", None, " iterations") as advance,
        np.errstate(over="ignore", invalid="ignore"),
    ):
        for numbers, points, gradients in _iter_batches(quadratic, start - quadratic.origin, alpha, rule.max_iter):
            cost, error = quadratic.compute_cost(points, gradients), quadratic.compute_error(points, gradients)
            stops: dict[StopReason, BoolArray] = {
                "tol": quadratic.is_converged(points, error, rule.tol),
                "diverged": ~(cost <= 1e12 * (costs[0] if costs else cost[0])),
            }
            is_subsampled = numbers[0] > MAX_LOOPED_ITERATIONS and quadratic.is_explicit
            if rule.min_decrease is not None:
                # From the gradients, because the difference of two costs would be mostly rounding error.
                before = gradients if is_subsampled else np.concatenate([last_gradient, gradients[:-1]])
                after = gradients - alpha * quadratic.multiply(gradients.T).T if is_subsampled else gradients
                decreases = 0.5 * alpha * (before * (before + after)).sum(axis=1)
                stops["min_decrease"] = (decreases >= 0) & (decreases < rule.min_decrease)
            count, reason = min(
                ((int(mask.argmax()) + 1, name) for name, mask in stops.items() if mask.any()),
                default=(len(cost), None),
            )
            if is_subsampled and reason == "min_decrease" and isinstance(quadratic, ExplicitQuadratic):
                last = count - 1
                previous, x = (int(numbers[last - 1]), points[last - 1]) if last else (iterations[-1], path[-1][-1])
                offset, x = _find_stopping_iteration(
                    quadratic, x, alpha, int(numbers[last]) + 1 - previous, rule.min_decrease or 0.0
                )
                gradient = quadratic.compute_gradient(x)
                numbers[last], points[last] = previous + offset, x
                cost[last], error[last] = quadratic.compute_cost(x, gradient), quadratic.compute_error(x, gradient)
            iterations += numbers[:count].astype(np.int64).tolist()
            costs += cost[:count].tolist()
            errors += error[:count].tolist()
            path = [*path, points[:count]] if keep_path else [points[count - 1 : count]]
            last_gradient = gradients[-1:]
            advance(count)
            if reason:
                break
    return DescentRun(iterations, costs, errors, np.concatenate(path) + quadratic.origin, reason or "max_iter")


def estimate_iteration_count(quadratic: Quadratic, alpha: float, reduction: float) -> float:
    """Return about how many iterations shrink the slowest mode by the factor `reduction`."""
    smallest, largest = quadratic.eigenvalue_range
    rate = min(alpha * smallest, 2 - alpha * largest)
    return math.inf if rate <= 0 else 1.0 if rate >= 1 else math.log(reduction) / math.log1p(-rate)
