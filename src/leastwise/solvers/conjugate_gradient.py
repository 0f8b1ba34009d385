"""Conjugate gradients, with a diagonal preconditioner."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.progress import show_progress
from leastwise.solvers.quadratic import ExplicitQuadratic, Quadratic

_MAX_RESTARTS = 10


class Iterate(NamedTuple):
    x: FloatArray
    gradient: FloatArray
    step_lengths: list[float]  # of all iterations so far
    residual_ratios: list[float]  # of successive squared residuals


class ConjugateGradientRun(NamedTuple):
    theta: FloatArray
    cost: float
    error: float  # exact for an explicit quadratic, else an estimate
    iteration_count: int


def iter_conjugate_gradient(quadratic: Quadratic, right_side: FloatArray, diagonal: FloatArray) -> Iterator[Iterate]:
    """Yield x = 0 and then each iterate for A x = `right_side`, until the residual is 0."""
    x, residual = np.zeros(len(right_side)), right_side
    direction = residual / diagonal
    squared_residual = float(residual @ direction)
    step_lengths: list[float] = []
    ratios: list[float] = []
    yield Iterate(x, -residual, step_lengths, ratios)
    while squared_residual > 0:
        product = quadratic.multiply(direction)
        if not (curvature := float(direction @ product)) > 0:
            return
        step_lengths.append(squared_residual / curvature)
        x, residual = x + step_lengths[-1] * direction, residual - step_lengths[-1] * product
        preconditioned = residual / diagonal
        squared_residual, previous = float(residual @ preconditioned), squared_residual
        ratios.append(squared_residual / previous)
        direction = preconditioned + ratios[-1] * direction
        yield Iterate(x, -residual, step_lengths, ratios)


def compute_ritz_range(iterate: Iterate) -> tuple[float, float]:
    """Return the Lanczos estimates of the smallest and largest eigenvalues. They lie inside the true range."""
    from scipy.linalg import eigvalsh_tridiagonal

    lengths, ratios = np.array(iterate.step_lengths), np.array(iterate.residual_ratios[:-1])
    diagonal = 1 / lengths + np.append(0.0, ratios / lengths[:-1])
    off_diagonal = np.sqrt(ratios) / lengths[:-1]
    smallest, largest = (eigvalsh_tridiagonal(diagonal, off_diagonal, "i", (i, i))[0] for i in (0, len(diagonal) - 1))
    return float(smallest), float(largest)


def _estimate_error(quadratic: Quadratic, iterate: Iterate, diagonal: FloatArray) -> float:
    """The error is A⁻¹ × gradient. It is assumed to be distributed over the terms as the gradient is."""
    norms = np.sqrt(diagonal)
    scale = quadratic.compute_error_scale(iterate.x * norms)
    residual = np.abs(iterate.gradient / norms).max()
    return float(residual / (max(compute_ritz_range(iterate)[0], 1e-300) * scale) if scale else residual > 0)


def _iter_with_restarts(quadratic: ExplicitQuadratic, diagonal: FloatArray) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Rounding makes the recursive residual drift from the true one, so each round starts from a fresh gradient."""
    x = -quadratic.origin
    gradient = quadratic.multiply(x) - quadratic.right_side
    yield x, gradient
    for _ in range(1 + _MAX_RESTARTS):
        start = x
        for iterate in itertools.islice(iter_conjugate_gradient(quadratic, -gradient, diagonal), 1, 5 * len(x) + 10):
            x = start + iterate.x
            yield x, iterate.gradient
        gradient = quadratic.compute_gradient(x)


def run_conjugate_gradient(quadratic: Quadratic, max_iter: int, tol: float) -> ConjugateGradientRun:
    diagonal = np.where(quadratic.diagonal > 0, quadratic.diagonal, 1.0)
    if isinstance(quadratic, ExplicitQuadratic):
        iterates = ((x, g, float(quadratic.compute_error(x, g))) for x, g in _iter_with_restarts(quadratic, diagonal))
    else:
        iterates = (
            (iterate.x, iterate.gradient, _estimate_error(quadratic, iterate, diagonal))
            for iterate in iter_conjugate_gradient(quadratic, quadratic.right_side, diagonal)
        )
    with show_progress("conjugate gradients", None, " iterations") as advance:
        for iteration, (x, gradient, error) in enumerate(iterates):  # noqa: B007
            if quadratic.is_converged(x, np.array(error), tol) or iteration >= max_iter:
                break
            advance(1)
    return ConjugateGradientRun(x + quadratic.origin, float(quadratic.compute_cost(x, gradient)), error, iteration)
