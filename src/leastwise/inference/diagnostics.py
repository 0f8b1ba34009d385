"""Leverage and influence for each training row, as R's `hatvalues`, `rstudent` and `cooks.distance`."""

import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from leastwise.array_types import FloatArray
from leastwise.data.block import Block
from leastwise.data.source import ColumnRequest, Source
from leastwise.design.model_spec import ModelSpec
from leastwise.exceptions import ModelError
from leastwise.inference.fit_result import FitResult
from leastwise.inference.residuals import ResidualEvaluator, Residuals
from leastwise.inference.statistics import Statistics
from leastwise.messages import Message
from leastwise.parallel import ordered_map, single_threaded_blas, tree_reduce

DIAGNOSTIC_COLUMNS = ("row", "actual", "fitted", "residual", "leverage", "studentised", "cooks_distance")
MAX_LEVERAGE = 1 - 1e-10  # beyond it, a leverage counts as 1
_MIN_REMAINING_RSS = 1e-5  # as a fraction; below it, subtracting one row's share of the RSS cancels
_MIN_MEASURABLE_RSS = 1e-22
_NO_COLUMNS = ColumnRequest()


class ResidualTotals(NamedTuple):
    """Over the usable rows. The sums are weighted, and in units of `get_residual_unit`."""

    row_count: int = 0
    residual_squares: float = 0.0
    target_squares: float = 0.0

    def merge(self, other: "ResidualTotals") -> "ResidualTotals":
        return ResidualTotals(*map(operator.add, self, other))


def is_perfect_fit(result: FitResult) -> bool:
    """Return whether the residuals are only rounding error."""
    return not result.totals.residual_norm > 1e-10 * result.totals.total_norm  # which is NaN for a constant target


def get_residual_unit(result: FitResult) -> float:
    return 1.0 if is_perfect_fit(result) else float(result.totals.residual_norm / np.sqrt(result.totals.row_count))


@np.errstate(all="ignore")
def sum_residuals(result: FitResult, residuals: Residuals) -> ResidualTotals:
    factor = np.sqrt(residuals.weights) / get_residual_unit(result)
    squares = (float(np.square((v * factor)[residuals.is_usable]).sum()) for v in (residuals.values, residuals.actual))
    return ResidualTotals(int(residuals.is_usable.sum()), *squares)


def matches_training_rows(result: FitResult, totals: ResidualTotals) -> bool:
    """Return whether `totals` has the row count and the RSS of the fit."""
    unit = get_residual_unit(result)
    expected, total_norm = result.totals.residual_norm / unit, np.nan_to_num(result.totals.total_norm) / unit
    tolerance = 1e-4 * expected + 1e-7 * total_norm + 1e-12 * totals.target_squares**0.5
    return bool(
        totals.row_count == result.totals.row_count and abs(totals.residual_squares**0.5 - expected) <= tolerance
    )


def get_available_spec(result: FitResult, source: Source) -> ModelSpec:
    """Return the model's specification, without the cluster column if `source` lacks it."""
    has_clusters = result.spec.cluster_column in source.columns
    return result.spec if has_clusters else result.spec.replace(cluster_column=None)


class InfluenceCalculator:
    """Computes the table of diagnostics for the blocks of `source`."""

    def __init__(self, result: FitResult, source: Source) -> None:
        self._result, self._source, self._residual_sd = result, source, float(Statistics(result).residual_sd) or np.nan
        self.evaluator = ResidualEvaluator(result, get_available_spec(result, source), source, with_leverage=True)

    def _measure_deleted_rss(self, residuals: Residuals, row: int) -> float:
        """Return RSS / s² for the fit without `row`, by a pass over the other rows' residuals in that fit."""
        root_weights, leverage = (
            np.broadcast_to(np.sqrt(residuals.weights), residuals.values.shape),
            residuals.leverage[row],
        )
        update = residuals.whitened[row] * (residuals.values[row] * root_weights[row] / (1 - leverage))
        deleted_row = residuals.block.row_offset + row

        def sum_squares(block: Block) -> float:
            other = self.evaluator(block)
            deleted = (other.values * np.sqrt(other.weights) + other.whitened @ update) / self._residual_sd
            is_other_row = np.arange(block.row_count) + block.row_offset != deleted_row
            return float(np.square(deleted[other.is_usable & is_other_row]).sum())

        rss: float = tree_reduce(operator.add, map(sum_squares, self._source.iter_blocks(self.evaluator.request)))
        return rss

    def _compute_deleted_rss(self, residuals: Residuals, standardized: FloatArray) -> FloatArray:
        df_residual = float(self._result.totals.df_residual)
        deleted_rss = df_residual - standardized**2
        cancelled = np.flatnonzero(np.abs(deleted_rss) < _MIN_REMAINING_RSS * df_residual)
        # More than a few such rows occur only among rows that weren't in the fit.
        can_measure = self._source.is_rereadable and len(cancelled) <= 4 and df_residual > 1
        for row in cancelled:
            deleted_rss[row] = self._measure_deleted_rss(residuals, int(row)) if can_measure else np.nan
        return np.where(deleted_rss < _MIN_MEASURABLE_RSS * df_residual, 0.0, deleted_rss)

    @np.errstate(all="ignore")
    def compute_table(self, residuals: Residuals) -> pl.DataFrame:
        """Return DIAGNOSTIC_COLUMNS. `row` counts the data rows from 1."""
        totals, leverage = self._result.totals, residuals.leverage
        complement = np.where(leverage < MAX_LEVERAGE, 1 - leverage, np.nan)
        standardized = residuals.values * np.sqrt(residuals.weights / complement) / self._residual_sd
        columns = (
            np.arange(1, residuals.block.row_count + 1) + residuals.block.row_offset,
            residuals.actual.astype(np.float64),
            residuals.fitted,
            residuals.values,
            leverage,
            standardized * np.sqrt((totals.df_residual - 1) / self._compute_deleted_rss(residuals, standardized)),
            standardized**2 * leverage / complement / totals.rank,
        )
        return pl.DataFrame(dict(zip(DIAGNOSTIC_COLUMNS, columns, strict=True)), nan_to_null=True)


def iter_diagnostics(
    result: FitResult, source: Source, warn: Callable[[Message], None], extra_columns: ColumnRequest = _NO_COLUMNS
) -> Iterator[tuple[Block, pl.DataFrame]]:
    """Yield each block with its diagnostics. Calls `warn` at the end if the rows weren't the training rows."""
    if not result.options.is_ordinary:
        raise ModelError(
            "diagnostics_need_ordinary_fit",
            "Leverage and influence are defined for ordinary least squares. "
            "Fit without [[ridge]] or [[positive=True]], or use evaluate.",
        )
    calculator, totals = InfluenceCalculator(result, source), ResidualTotals()

    def diagnose_block(block: Block) -> tuple[Residuals, pl.DataFrame]:
        residuals = calculator.evaluator(block)
        return residuals, calculator.compute_table(residuals)

    with single_threaded_blas():
        blocks = source.iter_blocks(calculator.evaluator.request.union(extra_columns))
        for residuals, table in ordered_map(diagnose_block, blocks):
            totals = totals.merge(sum_residuals(result, residuals))
            yield residuals.block, table
    if not matches_training_rows(result, totals):
        warn(
            Message(
                "not_training_rows",
                "The rows of {source} aren't the same set that the model was fitted on. Their residuals are valid, but "
                "leverage, studentised and cooks_distance are defined only for rows that were in the fit.",
                source=source.name,
            )
        )
