"""The null space of a singular system, and the minimum-norm solution."""

from dataclasses import replace

import numpy as np

from leastwise.array_types import FloatArray, IndexArray
from leastwise.linalg.double_double import EXTENDED_ERROR, to_extended, to_float64
from leastwise.linalg.elimination import eliminate
from leastwise.solvers.gram_system import GramSystem
from leastwise.solvers.solution import Factorization, Solution


def compute_null_vectors(factorization: Factorization) -> FloatArray:
    """Return the (terms, dropped terms) relations between user columns, with rounding noise set to 0.

    A term belongs to a relation if removing it would break the relation by more than the tolerance.
    """
    dropped = np.flatnonzero(~factorization.is_kept)
    vectors = factorization.user_relations[: len(factorization.is_kept), dropped]
    thresholds = np.outer(np.sqrt(factorization.variances), factorization.tolerances[dropped])
    return np.where(np.abs(vectors) > thresholds, vectors, 0.0)


def _project_out(
    coefficients: FloatArray, null_vectors: FloatArray, dropped: IndexArray, *, exclude_intercept: bool
) -> FloatArray:
    """With X_dropped = X_kept C, the minimum-norm solution is (u, Cᵀu), where (I + CCᵀ) u = θ_kept."""
    is_involved = np.asarray(null_vectors.any(axis=1))
    is_involved[dropped] = False
    is_involved[0] &= not exclude_intercept
    result, count = coefficients.copy(), int(is_involved.sum())
    if not count:
        return result
    relations = to_extended(-null_vectors[is_involved])
    augmented = to_extended(np.eye(count + 1))
    augmented[:count, :count] += relations @ relations.mT
    augmented[:count, count], augmented[count, :count] = coefficients[is_involved], coefficients[is_involved]
    kept_part = -eliminate(augmented, count, np.full(count + 1, EXTENDED_ERROR), count).relations[:count, count:]
    result[is_involved], result[dropped] = to_float64(kept_part)[:, 0], to_float64(relations.mT @ kept_part)[:, 0]
    if exclude_intercept and 0 not in dropped:
        result[0] += null_vectors[0] @ result[dropped]
    return result


def solve_minimum_norm(system: GramSystem, solution: Solution, *, exclude_intercept: bool) -> Solution:
    """Return the solution with the same fitted values whose coefficients have the least norm, in the user's units."""
    factorization, units = solution.get_factorization(), system.compute_coefficient_units(solution.target)
    dropped, null_vectors = np.flatnonzero(~factorization.is_kept), compute_null_vectors(factorization)
    coefficients = _project_out(
        solution.coefficients * units,
        null_vectors * units[:, None] / units[dropped],
        dropped,
        exclude_intercept=exclude_intercept,
    )
    coefficients /= units
    return replace(
        solution,
        coefficients=coefficients,
        relation=solution.relation - factorization.relations[:, dropped] @ coefficients[dropped, None],
        errors=solution.errors._replace(relative=np.array(np.nan)),
        is_estimated=np.ones_like(solution.is_estimated),
        has_std_err=solution.has_std_err & ~null_vectors.any(axis=1),
    )
