"""What even extended sums can't resolve. Such a value is measured from the rows, withheld, or an error."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from leastwise.array_types import BoolArray, FloatArray
from leastwise.design.internal_columns import ColumnKey
from leastwise.design.monomials import expand_binomial, get_degree
from leastwise.exceptions import DataError
from leastwise.fitting.outliers import (
    create_outlier_error,
    describe_sample,
    find_independent_terms,
    find_outlier,
    get_numeric_term_names,
)
from leastwise.fitting.plan import FitPlan
from leastwise.fitting.residual_pass import measure_rss_in_extended
from leastwise.inference.fit_result import FitResult
from leastwise.linalg.double_double import EXTENDED_ERROR, Precision, to_float64
from leastwise.moments.problem import Problem, SolvedProblem
from leastwise.solvers.error_bounds import MAX_RSS_ERROR
from leastwise.solvers.solution import Solution

_MAX_CANCELLATION = 1e6  # in a column's norm; that of the next power may then exceed what extended sums hold
_MAX_ACCEPTED_ERROR = 1e-6  # of (X'X)⁻¹, where the cause is known and the user can remove it
MAX_REPORTED_ERROR = 1e-4  # a relative bound; a value past it is withheld


class PriorKnowledge(NamedTuple):
    """What the models in an update or a merge prove about the result, since it holds all of their rows."""

    independent_terms: frozenset[str] = frozenset()
    has_residuals: bool = False

    @classmethod
    def from_results(cls, results: Sequence[FitResult]) -> "PriorKnowledge":
        # Only the default treatment of dependent terms records which were kept.
        ordinary = [
            r for r in results if r.group_keys is None and r.options.is_ordinary and r.options.singular == "drop"
        ]
        names = frozenset(name for r in ordinary for name in r.term_names if name not in r.dropped_terms)
        return cls(names, any((r.totals.residual_norm > 1e-20 * r.totals.total_norm).any() for r in ordinary))


def _compute_cancellation(solved: SolvedProblem) -> FloatArray:
    errors, count = solved.problem.system.errors, solved.problem.system.term_count
    # Sums that were moved to a nearer origin keep the errors of their larger norms.
    norms = np.maximum(errors.norms, errors.summation / errors.relative_sum_error**0.5)
    return np.asarray(solved.factorization.whitening * norms[..., :count])


def find_suspect_powers(solved: SolvedProblem) -> BoolArray:
    """Flag the dropped products whose divisors were all kept, but with so much cancellation that precision ran out."""
    basis, system, is_kept = solved.problem.basis, solved.problem.system, solved.factorization.is_kept
    cancellation, is_suspect = _compute_cancellation(solved), np.zeros(is_kept.shape, dtype=np.bool_)
    may_be_lost = ~is_kept & (system.errors.norms[..., : system.term_count] > 0)
    may_be_lost &= ((is_kept.sum(axis=-1) < system.row_count) & (cancellation.max(axis=-1) > _MAX_CANCELLATION))[
        ..., None
    ]
    indices = {key: index for index, key in enumerate(basis.columns)} if may_be_lost.any() else {}
    for column in np.flatnonzero(may_be_lost.reshape(-1, system.term_count).any(axis=0)):
        monomial, cell = basis.columns[column]
        keys = (ColumnKey(term.divisor, cell) for term in expand_binomial(monomial))
        divisors = [indices[key] for key in keys if key in indices]
        if divisors and get_degree(monomial) > 1:
            is_explained = ~is_kept[..., divisors].all(axis=-1) | (
                cancellation[..., divisors].max(-1) <= _MAX_CANCELLATION
            )
            is_suspect[..., column] = may_be_lost[..., column] & ~is_explained
    return is_suspect


def find_lost_term(solved: SolvedProblem, plan: FitPlan | None, prior: PriorKnowledge) -> str | None:
    """Return a term that was dropped as dependent, but may be or must be independent."""
    problem, is_kept = solved.problem, solved.factorization.is_kept
    if problem.system.precision is Precision.FLOAT64 or is_kept.all():  # float64 drops only columns of zeros
        return None
    basis, suspects = problem.basis, np.flatnonzero(find_suspect_powers(solved))
    distinct_counts = (
        [] if plan is None or not len(suspects) else [len(np.unique(v)) for v in describe_sample(plan).values]
    )
    for column in suspects:
        if plan is None or all(
            distinct_counts[variable] > exponent for variable, exponent in basis.columns[column].monomial
        ):
            return basis.term_names[int(np.argmax(basis.display_order == column))]
    independent = prior.independent_terms
    if plan is not None and not plan.options.feature_error and find_outlier(plan, problem.moments) is not None:
        independent |= find_independent_terms(plan)
    return min(independent & get_numeric_term_names(solved, ~is_kept), default=None)


def require_resolved(solved: SolvedProblem, plan: FitPlan | None, lost_term: str | None) -> None:
    """Raise DataError if a term was lost, or if an outlier or a distant level leaves too few digits."""
    basis = solved.problem.basis
    if lost_term is None and not solved.factorization.relative_error > _MAX_ACCEPTED_ERROR:
        return
    if plan is not None and plan.options.feature_error:  # the estimators accept any X, as scikit-learn does
        return
    if plan is not None and (outlier := find_outlier(plan, solved.problem.moments)) is not None:
        raise create_outlier_error(plan, outlier)
    worst = int(_compute_cancellation(solved).argmax())
    if basis.columns[worst].cell and basis.columns[worst].monomial:
        raise DataError(
            "level_exhausts_precision",
            "The rows of {term} lie so far from those of the other levels, relative to their spread, that 31-digit "
            "sums can't resolve the fit. Fit each level separately with [[by]], or lower the degree.",
            term=basis.term_names[int(np.argmax(basis.display_order == worst))],
        )
    if lost_term is not None:
        raise DataError(
            "term_exhausts_precision",
            "31-digit sums can't separate {term} from the terms before it, though it isn't a combination of them. "
            "Lower the degree, or remove the rows that lie far from the others.",
            term=lost_term,
        )


def find_inexact_rss(problem: Problem, solution: Solution) -> BoolArray:
    """Flag where the RSS misses the accuracy promise, other than by being 0 for a perfect fit."""
    system, resolution = problem.system, EXTENDED_ERROR * solution.errors.magnitude
    column = system.term_count + solution.target
    total_squares = system.total_squares[..., column]
    is_constant = total_squares <= 4 * EXTENDED_ERROR * system.errors.norms[..., column] ** 2
    is_perfect = (solution.rss == 0) & ((resolution <= 1e-24 * total_squares) | is_constant)
    has_df = solution.has_std_err.sum(axis=-1) < system.row_count
    return np.asarray((resolution > MAX_RSS_ERROR * solution.rss) & has_df & ~is_perfect)


def withhold_unresolved(problem: Problem, solution: Solution, *, may_be_perfect: bool) -> Solution:
    """Remove the standard errors and the RSS where they have too few digits.

    If `may_be_perfect`, an unresolved RSS within the rounding error of the input is 0.
    """
    factorization, resolution = solution.get_factorization(), EXTENDED_ERROR * solution.errors.magnitude
    has_df = solution.has_std_err.sum(axis=-1) < problem.system.row_count
    is_unresolved = has_df & (resolution > MAX_REPORTED_ERROR * solution.rss)
    input_noise = np.maximum(
        factorization.tolerances[..., problem.system.term_count + solution.target] ** 2, resolution
    )
    is_zero = may_be_perfect & (solution.rss <= 256 * input_noise)
    return replace(
        solution,
        rss=np.where(is_unresolved, np.where(is_zero, 0.0, np.nan), solution.rss),
        has_std_err=solution.has_std_err & ~(factorization.relative_error > MAX_REPORTED_ERROR)[..., None],
    )


def _measure_rss(solved: SolvedProblem, solution: Solution, plan: FitPlan) -> Solution:
    problem, error = solved.problem, float(solution.errors.fitted) ** 2
    rss = measure_rss_in_extended(solved, solution.target, plan.source)
    if error > MAX_RSS_ERROR * rss:
        # The residuals are within the coefficients' error, which is harmless unless an outlier inflates it.
        spread = describe_sample(plan).spreads[problem.get_target_variable(solution.target)]
        typical_squares = (spread * problem.system.scales[problem.system.term_count + solution.target]) ** 2
        outlier = find_outlier(plan, problem.moments)
        if outlier is not None and error > 1e-30 * typical_squares * to_float64(problem.system.weight_sum):
            raise create_outlier_error(plan, outlier)
        rss = 0.0
    # The magnitude no longer limits the resolution of the RSS.
    withheld = withhold_unresolved(problem, solution, may_be_perfect=True)
    return replace(withheld, rss=np.array(rss))


def resolve_solutions(solved: SolvedProblem, plan: FitPlan | None, prior: PriorKnowledge | None) -> SolvedProblem:
    """Return `solved` with each RSS and standard error either accurate or withheld."""
    problem, solutions = solved.problem, []
    if problem.system.precision is Precision.FLOAT64:  # a float64 solve is kept only if it meets the promise
        return solved
    for solution in solved.solutions:
        is_zero = solution.rss == 0 and solution.has_std_err.sum() < problem.system.row_count
        has_outlier = bool(is_zero) and plan is not None and find_outlier(plan, problem.moments) is not None
        can_measure = plan is not None and prior is None and plan.source.is_rereadable
        if plan is not None and can_measure and (has_outlier or find_inexact_rss(problem, solution)):
            solutions.append(_measure_rss(solved, solution, plan))
        else:
            may_be_perfect = not (has_outlier or (prior is not None and prior.has_residuals))
            solutions.append(withhold_unresolved(problem, solution, may_be_perfect=may_be_perfect))
    return SolvedProblem(problem, solutions)
