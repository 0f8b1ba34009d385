"""Non-negative least squares: Lawson and Hanson's method, on a square root of the Gram matrix."""

from dataclasses import replace

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.exceptions import ConvergenceError
from leastwise.linalg.double_double import to_float64
from leastwise.solvers.evaluation import replace_coefficients
from leastwise.solvers.gram_system import GramSystem
from leastwise.solvers.solution import Solution


def _compute_coefficients(system: GramSystem, exact: Solution, ridge: float) -> FloatArray:
    count, first_slope, factorization = system.term_count, int(system.has_intercept), exact.get_factorization()
    if (exact.coefficients[first_slope:] >= 0).all():
        return exact.coefficients
    from scipy.optimize import nnls  # imported late, because that takes longer than most fits

    # Row i holds each user column's component along orthonormal direction i. Direction 0 is the intercept's.
    kept = np.flatnonzero(factorization.is_kept)
    components = factorization.relations[:, kept].mT @ system.compute_penalized_gram(ridge)
    root = to_float64(system.to_user.transform_columns(components)) * factorization.whitening[kept, None]
    features, target = root[first_slope:, first_slope:count], root[:, count + exact.target]
    norms = np.linalg.norm(features, axis=0)
    varies = norms > factorization.tolerances[first_slope:count]
    slopes = np.zeros(count - first_slope)
    try:
        normalized = features[:, varies] / norms[varies]
        slopes[varies] = nnls(normalized, target[first_slope:], maxiter=30 * count)[0] / norms[varies]
    except RuntimeError:
        raise ConvergenceError(
            "nnls_not_converged", "Non-negative least squares didn't converge. Remove nearly dependent terms."
        ) from None
    intercept = [(target[0] - root[0, 1:count] @ slopes) / root[0, 0]] if first_slope else []
    return np.concatenate([intercept, slopes])


def solve_nonnegative(system: GramSystem, exact: Solution, ridge: float) -> Solution:
    """Return the best solution whose slopes are all at least 0. `exact` is the unconstrained one."""
    solution = replace_coefficients(system, exact, _compute_coefficients(system, exact, ridge), ridge)
    return replace(
        solution,
        errors=solution.errors._replace(relative=np.array(np.nan)),
        is_estimated=np.ones_like(exact.is_estimated),
        has_std_err=np.zeros_like(exact.has_std_err),
    )
