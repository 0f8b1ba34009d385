"""The covariance of the coefficients, as a factor, and the cost at any coefficients."""

import math

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.exceptions import ModelError, OptionError
from leastwise.inference.fit_result import CovarianceFactor, FitResult
from leastwise.inference.statistics import Statistics
from leastwise.linalg.double_double import Precision, Real, compute_quadratic_forms, to_extended, to_float64
from leastwise.moments.problem import Problem, SolvedProblem, build_problem


def get_whitening_directions(solved: SolvedProblem) -> Real:
    """Return S, of shape (working columns, rank): the working columns @ S are orthonormal, and S Sᵀ = (X'X)⁻¹."""
    factorization = solved.factorization
    kept = np.flatnonzero(factorization.is_kept)
    return factorization.relations[:, kept] * factorization.whitening[kept]


def convert_factor(problem: Problem, target: int, working: Real, user: FloatArray) -> CovarianceFactor:
    """Convert a covariance factor, given on both the `working` and the `user` columns, to the user's units."""
    system = problem.system
    terms = user[: system.term_count] * system.compute_coefficient_units(target)[:, None]
    feature_columns = (
        to_float64(problem.convert_to_feature_columns(working)) / system.scales[system.term_count + target]
    )
    return CovarianceFactor(terms[problem.basis.display_order], feature_columns)


def compute_unit_factor(solved: SolvedProblem, target: int) -> CovarianceFactor:
    """Return the covariance factor for residuals of variance 1 in scaled units."""
    factorization = solved.factorization
    kept = np.flatnonzero(factorization.is_kept)
    user = factorization.user_relations[:, kept] * factorization.whitening[kept]
    return convert_factor(solved.problem, target, get_whitening_directions(solved), user)


def compute_covariance_factor(result: FitResult, operation: str) -> CovarianceFactor:
    """`operation` is the subject of the error if the model has no covariance."""
    if not result.options.is_ordinary:
        raise ModelError(
            "no_standard_errors",
            "{operation} needs standard errors, which a fit with [[ridge]] or [[positive=True]] lacks. Fit without it.",
            operation=operation,
        )
    if result.robust is not None and result.robust.factor is not None:
        return result.robust.factor
    solved, target = result.get_solved(operation)
    scaled_sd = float(Statistics(result).residual_sd) * solved.problem.get_residual_scale(target)
    multiplier = scaled_sd if result.robust is None and result.has_std_err else np.nan
    return CovarianceFactor(*(matrix * multiplier for matrix in compute_unit_factor(solved, target)))


@np.errstate(over="ignore")
def compute_covariance(result: FitResult) -> FloatArray:
    if not result.has_std_err:
        return np.broadcast_to(np.nan, (len(result.term_names),) * 2)
    factor = compute_covariance_factor(result, "The covariance").terms
    factor = np.where(np.isnan(result.estimates.std_err)[:, None], np.nan, factor)
    return factor @ factor.T


def compute_cost(result: FitResult, theta: FloatArray) -> float:
    """Return J at `theta`, in the user's units and order. NaN, the coefficient of a dropped term, counts as 0."""
    if theta.shape != (len(result.term_names),):
        raise OptionError(
            "theta_shape",
            "theta needs one number for each of the {term_count} terms, but its shape is {shape}.",
            term_count=len(result.term_names),
            shape=str(theta.shape),
        )
    if np.isinf(theta).any():
        return math.inf
    moments = result.require_store("cost_at").moments
    problem, target = build_problem(moments, Precision.EXTENDED), moments.spec.targets.index(result.spec.targets[0])
    system, order = problem.system, problem.basis.display_order
    relation = np.zeros((len(system.scales), 1))
    relation[order, 0] = -np.nan_to_num(theta) / system.compute_coefficient_units(target)[order]
    relation[system.term_count + target] = 1.0
    rss = compute_quadratic_forms(system.gram, system.to_user.multiply(to_extended(relation)))[0]
    target_scale = system.scales[system.term_count + target]
    return float(max(rss, 0.0) / to_float64(system.weight_sum) / target_scale / target_scale / 2)
