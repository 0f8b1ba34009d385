"""The normal equation, θ = (X'X)⁻¹X'y, by Cholesky elimination, with error bounds and a status."""

from typing import NamedTuple

import numpy as np

from leastwise.array_types import BoolArray, FloatArray, IndexArray
from leastwise.linalg.double_double import EXTENDED_ERROR, Precision, Real, assign, compute_quadratic_forms, to_float64
from leastwise.linalg.elimination import eliminate, eliminate_with_lapack
from leastwise.solvers.error_bounds import (
    MAX_RSS_ERROR,
    ErrorBounds,
    compute_coefficient_errors,
    compute_error_bounds,
    compute_relative_errors,
)
from leastwise.solvers.gram_system import GramSystem
from leastwise.solvers.solution import Factorization, Solution, SolutionErrors, Status


class CholeskyResult(NamedTuple):
    solutions: list[Solution]  # one for each target
    bounds: ErrorBounds
    status: IndexArray  # the most severe of the solutions'


def _zero_dropped_rows(relations: Real, user_relations: Real, is_kept: BoolArray) -> None:
    """Unshifting x² reintroduces x, even if x was dropped. Subtracting its null vector removes it again."""
    for index in np.flatnonzero(~is_kept.reshape(-1, is_kept.shape[-1]).all(axis=0))[::-1]:
        multipliers = user_relations[..., index, None, index + 1 :] * (~is_kept[..., index, None, None]).astype(
            np.float64
        )
        if to_float64(multipliers).any():
            later = np.s_[..., : index + 1, index + 1 :]
            for matrix in (relations, user_relations):
                assign(matrix, later, matrix[later] - matrix[..., : index + 1, index, None] * multipliers)


def _factorize(system: GramSystem, ridge: float) -> tuple[Factorization, ErrorBounds]:
    count, gram = system.term_count, system.compute_penalized_gram(ridge)
    noise = system.errors.norms * EXTENDED_ERROR**0.5 if ridge else system.errors.noise
    if system.precision is Precision.EXTENDED or system.batch_shape:
        relations, pivots, is_kept = eliminate(gram, count, noise, system.row_count + (count if ridge else 0))
    else:
        relations, pivots, is_kept = eliminate_with_lapack(to_float64(gram), count)
    tolerances = (noise[..., None, :] @ np.abs(to_float64(relations)))[..., 0, :]
    user_relations = system.to_user.solve(relations)
    if len(system.to_user.pattern.entry_rows) > system.has_intercept and not is_kept.all():
        _zero_dropped_rows(relations, user_relations, is_kept)
    inverse_pivots = np.divide(1.0, pivots[..., :count], out=np.zeros(is_kept.shape), where=is_kept)
    bounds = compute_error_bounds(system, to_float64(relations), inverse_pivots)
    factorization = Factorization(
        is_kept=is_kept,
        relations=relations,
        user_relations=to_float64(user_relations),
        whitening=np.sqrt(inverse_pivots),
        variances=(to_float64(user_relations)[..., :count, :count] ** 2 @ inverse_pivots[..., None])[..., 0],
        tolerances=tolerances,
        relative_error=bounds.amplification[..., 1, 0] ** 2,
    )
    return factorization, bounds


def _judge_float64(
    system: GramSystem, factorization: Factorization, bounds: ErrorBounds, relative_errors: FloatArray, rss: FloatArray
) -> IndexArray:
    count = system.term_count
    # A column of zeros is certainly dependent. Any other rank decision near the tolerance needs extended precision.
    is_uncertain = 2 * factorization.whitening * factorization.tolerances[..., :count] >= 1
    is_uncertain |= (system.errors.norms[..., :count] != 0) > factorization.is_kept
    coefficients_hold = (
        bounds.check_coefficients(relative_errors) > np.logical_or.reduce(is_uncertain, -1, keepdims=True)[..., None]
    )
    both_hold = coefficients_hold & bounds.check_rss(rss)
    if both_hold.all():
        return np.zeros(rss.shape, dtype=np.int64)  # Status.OK
    conditions = [both_hold[..., 1, :], both_hold[..., 0, :], coefficients_hold[..., 1, :]]
    return np.select(conditions, [Status.OK, Status.INEXACT_SOLVE, Status.INEXACT_RSS], Status.INEXACT_SUMS)


def _judge_extended(bounds: ErrorBounds, relative_errors: FloatArray, rss: FloatArray) -> IndexArray:
    status = np.where(bounds.rss_resolution > MAX_RSS_ERROR * rss, Status.INEXACT_RSS, Status.OK)
    return np.where(bounds.check_coefficients(relative_errors)[..., 1, :], status, Status.INEXACT_SUMS)


@np.errstate(all="ignore")  # a numerical breakdown shows in the status
def solve_normal_equation(system: GramSystem, ridge: float = 0.0) -> CholeskyResult:
    """Raises LinAlgError if a single float64 system isn't positive definite. Others always have a result."""
    count = system.term_count
    factorization, bounds = _factorize(system, ridge)
    relations, coefficients = (
        factorization.relations[..., count:],
        0.0 - factorization.user_relations[..., :count, count:],
    )
    errors = compute_coefficient_errors(factorization.variances, bounds, coefficients)
    relative_errors = compute_relative_errors(system, coefficients, errors)
    is_saturated = (factorization.is_kept.sum(axis=-1) >= system.row_count)[..., None] & (not ridge)
    rss = compute_quadratic_forms(system.gram, relations)
    rss = np.where(is_saturated | (rss <= bounds.rss_resolution), 0.0, rss)
    if system.precision is Precision.EXTENDED:
        status = _judge_extended(bounds, relative_errors, np.where(is_saturated, np.inf, rss))
    else:
        status = _judge_float64(system, factorization, bounds, relative_errors, rss)
    solutions = [
        Solution(
            target=target,
            coefficients=coefficients[..., target],
            relation=relations[..., target, None],
            rss=rss[..., target],
            status=status[..., target],
            errors=SolutionErrors(
                errors[..., target],
                relative_errors[..., target],
                bounds.fitted[..., 1, target],
                bounds.magnitude[..., target],
            ),
            is_estimated=factorization.is_kept,
            has_std_err=factorization.is_kept & (not ridge),
            factorization=factorization,
        )
        for target in range(system.target_count)
    ]
    return CholeskyResult(solutions, bounds, np.asarray(status.max(axis=-1)))
