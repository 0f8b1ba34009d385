"""Wald F tests that several coefficients are 0, under the classical or a robust covariance.

They work in *whitened* coordinates, where the classical covariance is a multiple of the identity. There, a
hypothesis is a subspace. An orthonormal basis of it removes the ill-conditioning of the user's columns.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from leastwise.array_types import IndexArray
from leastwise.formula.factors import format_term_label
from leastwise.inference.covariance import get_whitening_directions
from leastwise.inference.fit_result import FitResult, TermTest
from leastwise.inference.statistics import Statistics
from leastwise.linalg.double_double import UNIT_ROUNDOFF, Precision, Real, concatenate, to_extended, to_float64
from leastwise.linalg.elimination import eliminate
from leastwise.linalg.orthonormalization import orthonormalize_rows
from leastwise.moments.problem import SolvedProblem, build_problem
from leastwise.parallel import single_threaded_blas

_MAX_TEST_ERROR = 1e-7  # a relative bound; a test that can't meet it has no statistic
_MAX_FLOAT64_ERROR = 1e-12
_MIN_PROJECTION_COLUMNS = 256


class WhitenedFactor(NamedTuple):
    """A robust covariance factor, in the coordinates of `directions`, and a bound on the error of its rows."""

    matrix: Real
    directions: Real  # see `get_whitening_directions`
    error: float


class WaldTester:
    """`covariance` is a robust factor or, for the classical covariance, the residual SD in scaled units."""

    def __init__(self, solved: SolvedProblem, target: int, covariance: WhitenedFactor | float) -> None:
        self._solved, self._system, self._covariance = solved, solved.problem.system, covariance
        self._solution, self._kept = solved.solutions[target], np.flatnonzero(solved.factorization.is_kept)
        self._is_extended = isinstance(covariance, WhitenedFactor) and not isinstance(covariance.matrix, np.ndarray)

    def _get_directions(self) -> Real:
        if isinstance(self._covariance, WhitenedFactor):
            return self._covariance.directions
        return get_whitening_directions(self._solved)

    @cached_property
    def _extended_rows(self) -> Real:
        """[the whitening directions | the coefficients] on the user columns, transformed in extended precision."""
        problem = self._solved.problem
        if self._system.precision is not Precision.EXTENDED:
            problem = build_problem(problem.moments, Precision.EXTENDED, basis=problem.basis)
        working = concatenate([self._get_directions(), -self._solution.relation], axis=1)
        return problem.system.to_user.solve(to_extended(working))

    def _orthonormalize_hypothesis(self, columns: IndexArray) -> tuple[Real, Real] | None:
        """Return an orthonormal basis of the hypothesis that `columns` are 0, and the estimate's coordinates in it."""
        factorization = self._solved.factorization
        norms = np.sqrt(factorization.variances[columns])
        if not self._is_extended:
            rows = factorization.user_relations[np.ix_(columns, self._kept)] * factorization.whitening[self._kept]
            values = self._solution.coefficients[columns, None]
            if basis := orthonormalize_rows(rows, values, UNIT_ROUNDOFF * norms, _MAX_FLOAT64_ERROR):
                return basis
        extended = self._extended_rows[columns]
        return orthonormalize_rows(extended[:, :-1], extended[:, -1:], 4 * UNIT_ROUNDOFF**2 * norms, _MAX_TEST_ERROR)

    def _compute_f(self, factor_rows: Real, values: Real) -> float | None:
        """Return valuesᵀ V⁻¹ values / df, where V = factor_rows @ factor_rowsᵀ. None if V is singular."""
        assert isinstance(self._covariance, WhitenedFactor)
        noise = np.full(values.shape[0], self._covariance.error)
        whitened = orthonormalize_rows(factor_rows, values, noise, _MAX_TEST_ERROR)
        return None if whitened is None else float(np.mean(to_float64(whitened[1]) ** 2))

    def _compute_explained_squares(self, columns: IndexArray) -> float | None:
        """Return the extra sum of squares of most of a model's columns in O(n²), by regressing on the few others.

        None unless the other working columns span the same space as their user columns.
        """
        system, others = self._system, np.setdiff1d(self._kept, columns)
        is_large = len(columns) >= max(_MIN_PROJECTION_COLUMNS, system.term_count / 2)
        if not is_large or not np.isin(system.to_user.pattern.entry_rows, others).all():
            return None
        contribution = np.zeros((len(system.scales), 1))
        contribution[columns, 0] = self._solution.coefficients[columns]
        products = system.gram @ contribution
        top = concatenate([system.gram[np.ix_(others, others)], products[others]], axis=1)
        gram = concatenate([top, concatenate([products[others].mT, contribution.T @ products], axis=1)])
        return max(float(eliminate(gram, len(others), np.zeros(len(others) + 1), len(others)).pivots[-1]), 0.0)

    def test_columns(self, columns: IndexArray) -> float | None:
        """Return F for the hypothesis that the user `columns`, in solving order, are all 0."""
        covariance = self._covariance
        if isinstance(covariance, float) and (squares := self._compute_explained_squares(columns)) is not None:
            return squares / len(columns) / covariance**2
        if (hypothesis := self._orthonormalize_hypothesis(columns)) is None:
            return None
        basis, values = hypothesis
        if isinstance(covariance, WhitenedFactor):
            return self._compute_f(basis @ covariance.matrix, values)
        return float(np.mean((to_float64(values) / covariance) ** 2))

    def test_all_slopes(self) -> float | None:
        """Return the robust F for all coefficients but the intercept: those of the directions after its own."""
        assert isinstance(self._covariance, WhitenedFactor)
        system, first_slope = self._system, int(self._system.has_intercept)
        if len(self._kept) <= first_slope:
            return None
        target_column = np.zeros((len(system.scales), 1))
        target_column[system.term_count + self._solution.target] = 1.0
        # Without an intercept, the terms must explain the target's shift too.
        target = target_column if first_slope else system.to_user.multiply(system.precision.convert(target_column))
        values = self._get_directions()[:, first_slope:].mT @ (system.gram @ target)
        return self._compute_f(self._covariance.matrix[first_slope:], values)


def _create_classical_tester(result: FitResult) -> WaldTester:
    solved, target = result.get_solved("A joint F test")
    return WaldTester(solved, target, float(Statistics(result).residual_sd) * solved.problem.get_residual_scale(target))


def compute_term_tests(result: FitResult, tester: WaldTester | None = None) -> tuple[TermTest, ...]:
    """Test each formula term given all the others, so that a category is tested as a whole."""
    if result.term_tests is not None:
        return result.term_tests
    if not result.has_std_err:
        return ()
    spec, coef, std_err = result.spec, result.estimates.coef, result.estimates.std_err
    term_indices, display_order = np.arange(len(coef)) - spec.has_intercept, np.arange(len(coef))
    if spec.categories:
        basis = result.get_solved("A joint F test")[0].problem.basis
        term_indices, display_order = basis.formula_term_indices, basis.display_order
    starts, tests = np.searchsorted(term_indices, np.arange(len(spec.terms) + 1)), []
    for term, start, stop in zip(spec.terms, starts, starts[1:], strict=False):
        columns, statistic = start + np.flatnonzero(np.isfinite(coef[start:stop])), None
        if len(columns) == 1 and std_err[columns[0]] > 0:
            statistic = float(coef[columns[0]] / std_err[columns[0]]) ** 2
        elif len(columns) > 1 and (std_err[columns] > 0).all():
            with single_threaded_blas():
                tester = tester or _create_classical_tester(result)
                statistic = tester.test_columns(display_order[columns])
        tests.append(TermTest(format_term_label(term), len(columns), statistic))
    return tuple(tests)
