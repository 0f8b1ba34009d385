"""Tests for heteroskedasticity and nonlinearity, from sums that add over blocks.

With Z the weighted terms in an orthonormal basis, regressing columns A on the terms leaves the cross-products
AᵀA − (ZᵀA)ᵀ(ZᵀA). So both auxiliary regressions need only the sums of [Z A]ᵀA.
"""

from typing import NamedTuple

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.inference.fit_result import FitResult
from leastwise.inference.residuals import Residuals
from leastwise.inference.statistics import import_special

# The columns of A.
_CONSTANT, _SQUARED_RESIDUAL, _RESIDUAL, _FITTED_POWERS, _COLUMN_COUNT = 0, 1, 2, [3, 4], 5
_RANK_TOLERANCE = 1e-9  # of a column's sum of squares: what rounding leaves of a column that the terms span


class TestResult(NamedTuple):
    statistic: float
    df: int
    p_value: float


class AuxiliarySums:
    """A function from a block's residuals to the sums of [Z A]ᵀA."""

    def __init__(self, result: FitResult) -> None:
        (solved, target), totals = result.get_solved("A test of the residuals"), result.totals
        system = solved.problem.system
        mean = (system.compute_means() / system.scales)[system.term_count + target]
        # Without an intercept, centering the fitted values would change the span of their powers.
        self._center = mean if result.spec.has_intercept else 0.0
        self._target_sd = totals.total_norm / np.sqrt(totals.weight_sum)
        self._residual_rms = totals.residual_norm / np.sqrt(totals.row_count)

    @np.errstate(all="ignore")
    def __call__(self, residuals: Residuals) -> FloatArray:
        root_weights, is_usable = np.sqrt(residuals.weights), residuals.is_usable
        scaled = root_weights * residuals.values / self._residual_rms
        fitted = (residuals.fitted - self._center) / self._target_sd
        square = root_weights * fitted * fitted
        auxiliary = np.column_stack([np.ones(len(scaled)), scaled**2, scaled, square, square * fitted])[is_usable]
        return np.concatenate([residuals.whitened[is_usable].T @ auxiliary, auxiliary.T @ auxiliary])


def _regress_auxiliary(sums: FloatArray, target: int, added: list[int]) -> tuple[float, float, int]:
    """Return the RSS of column `target` on the terms, the part of it that `added` explain, and their rank."""
    projections, gram = sums[:-_COLUMN_COUNT], sums[-_COLUMN_COUNT:]
    residual_gram = gram - projections.T @ projections
    norms = np.sqrt(np.maximum(gram.diagonal()[added], np.finfo(np.float64).tiny))
    values, vectors = np.linalg.eigh(residual_gram[np.ix_(added, added)] / norms / norms[:, None])
    is_kept = values > _RANK_TOLERANCE
    components = (residual_gram[added, target] / norms) @ vectors[:, is_kept]
    return float(residual_gram[target, target]), float((components**2 / values[is_kept]).sum()), int(is_kept.sum())


def run_breusch_pagan_test(sums: FloatArray) -> TestResult | None:
    """Koenker's studentized version: m R² of the squared residuals on the terms and a constant."""
    gram = sums[-_COLUMN_COUNT:]
    row_count, squares = gram[_CONSTANT, _CONSTANT], gram[_SQUARED_RESIDUAL, _SQUARED_RESIDUAL]
    total_squares = squares - gram[_CONSTANT, _SQUARED_RESIDUAL] ** 2 / row_count
    rss, explained, added_rank = _regress_auxiliary(sums, _SQUARED_RESIDUAL, [_CONSTANT])
    df = len(sums) - _COLUMN_COUNT + added_rank - 1
    if df < 1 or row_count <= df + 1 or total_squares <= _RANK_TOLERANCE * squares:
        return None
    statistic = float(row_count * max(1 - (rss - explained) / total_squares, 0.0))
    return TestResult(statistic, df, float(import_special().chdtrc(df, statistic)))


def run_reset_test(sums: FloatArray) -> TestResult | None:
    """Ramsey's RESET: the F test for adding the square and the cube of the fitted values."""
    rss, explained, df = _regress_auxiliary(sums, _RESIDUAL, _FITTED_POWERS)
    df_residual = sums[-_COLUMN_COUNT + _CONSTANT, _CONSTANT] - (len(sums) - _COLUMN_COUNT) - df
    if df < 1 or df_residual < 1 or rss <= 0:
        return None
    statistic = float(explained / df / (max(rss - explained, 1e-16 * rss) / df_residual))
    return TestResult(statistic, df, float(import_special().fdtrc(df, df_residual, statistic)))
