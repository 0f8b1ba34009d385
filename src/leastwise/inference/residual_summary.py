"""What the report and the plots need from the rows, in one pass and bounded memory."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from leastwise.array_types import FloatArray
from leastwise.data.block import Block
from leastwise.data.source import Source
from leastwise.exceptions import DataError
from leastwise.inference.diagnostics import (
    MAX_LEVERAGE,
    InfluenceCalculator,
    ResidualTotals,
    get_available_spec,
    get_residual_unit,
    is_perfect_fit,
    matches_training_rows,
    sum_residuals,
)
from leastwise.inference.fit_result import FitResult
from leastwise.inference.residuals import ResidualEvaluator
from leastwise.inference.specification_tests import AuxiliarySums, TestResult, run_breusch_pagan_test, run_reset_test
from leastwise.messages import Message
from leastwise.parallel import ordered_map, single_threaded_blas

SAMPLE_SIZE = 1500
TAIL_SIZE = 15  # rows kept from each end of the residuals
_INFLUENTIAL_COUNT = 10

ColumnExtractor = Callable[[Block], dict[str, Any]]


class InfluenceSummary(NamedTuple):
    top_rows: pl.DataFrame  # by Cook's distance, with each row's `location`
    leverage_one_count: int
    heteroskedasticity: TestResult | None
    nonlinearity: TestResult | None


class ResidualSummary(NamedTuple):
    result: FitResult
    source_name: str
    row_count: int  # of usable rows
    is_training_data: bool  # whether those have the count and the RSS of the fit
    sample: pl.DataFrame  # random and extreme rows; `scaled` is the weighted residual over its RMS in the fit
    influence: InfluenceSummary | None = None

    def get_random_sample(self) -> pl.DataFrame:
        return self.sample.sort("random_key").head(SAMPLE_SIZE)


def explain_missing_influence(result: FitResult) -> Message | None:
    """Return why `result` has no influence measures, or None if it has them."""
    if not result.options.is_ordinary:
        return Message(
            "not_ordinary_fit",
            "they are defined for ordinary least squares, and this fit used [[ridge]] or [[positive=True]]",
        )
    if result.is_matrix_free:
        return Message("too_wide_for_moments", "the model is too wide for moments")
    if result.store is None:
        return Message("saved_without_moments", "the model was saved without its moments")
    if is_perfect_fit(result) or result.totals.df_residual < 2:
        return Message("no_residual_variation", "the fit leaves too little residual variation")
    return None


def _select_most_influential(rows: pl.DataFrame) -> pl.DataFrame:
    top_rows = rows.drop_nulls("cooks_distance").top_k(_INFLUENTIAL_COUNT, by="cooks_distance")
    return top_rows.sort("cooks_distance", "row", descending=[True, False])


def _subsample(rows: pl.DataFrame) -> pl.DataFrame:
    """Subsampling parts and then their union equals subsampling the whole."""
    parts = [rows.bottom_k(SAMPLE_SIZE, by="random_key")]
    parts += [rows.bottom_k(TAIL_SIZE, by="scaled"), rows.top_k(TAIL_SIZE, by="scaled")]
    parts += [_select_most_influential(rows)] if "cooks_distance" in rows else []
    return pl.concat(parts).unique("row").sort("row")


class _BlockSummary(NamedTuple):
    block: Block
    sample: pl.DataFrame
    totals: ResidualTotals
    leverage_one_count: int = 0
    auxiliary_sums: FloatArray | None = None


class _BlockSummarizer:
    def __init__(
        self, result: FitResult, source: Source, extract_columns: ColumnExtractor | None, *, with_influence: bool
    ) -> None:
        self._result, self._extract_columns = result, extract_columns
        self._influence = (InfluenceCalculator(result, source), AuxiliarySums(result)) if with_influence else None
        if self._influence is None:
            self.evaluator = ResidualEvaluator(result, get_available_spec(result, source), source, with_leverage=False)
        else:
            self.evaluator = self._influence[0].evaluator

    @np.errstate(all="ignore")
    def __call__(self, block: Block) -> _BlockSummary:
        residuals = self.evaluator(block)
        columns = {
            "row": np.arange(1, block.row_count + 1) + block.row_offset,
            "actual": residuals.actual.astype(np.float64),
            "fitted": residuals.fitted,
            "residual": residuals.values,
            "scaled": residuals.values * (np.sqrt(residuals.weights) / get_residual_unit(self._result)),
            "random_key": np.random.default_rng(block.row_offset).random(block.row_count),
            **(self._extract_columns(block) if self._extract_columns else {}),
        }
        rows, totals = pl.DataFrame(columns), sum_residuals(self._result, residuals)
        if self._influence is None:
            return _BlockSummary(block, _subsample(rows.filter(residuals.is_usable)), totals)
        calculator, compute_auxiliary_sums = self._influence
        rows = rows.hstack(calculator.compute_table(residuals).select("leverage", "studentised", "cooks_distance"))
        sample, leverage_one_count = (
            _subsample(rows.filter(residuals.is_usable)),
            (residuals.leverage >= MAX_LEVERAGE).sum(),
        )
        return _BlockSummary(block, sample, totals, int(leverage_one_count), compute_auxiliary_sums(residuals))


def summarize_residuals(
    result: FitResult, source: Source, *, with_influence: bool = True, extract_columns: ColumnExtractor | None = None
) -> ResidualSummary:
    """`extract_columns` adds columns to the sample."""
    with_influence = with_influence and explain_missing_influence(result) is None
    sample, totals, auxiliary_sums, leverage_one_count, locations = pl.DataFrame(), ResidualTotals(), np.zeros(1), 0, {}
    with single_threaded_blas():
        summarizer = _BlockSummarizer(result, source, extract_columns, with_influence=with_influence)
        for part in ordered_map(summarizer, source.iter_blocks(summarizer.evaluator.request)):
            sample, totals = _subsample(pl.concat([sample, part.sample])), totals.merge(part.totals)
            if part.auxiliary_sums is not None:
                auxiliary_sums = auxiliary_sums + part.auxiliary_sums
                leverage_one_count += part.leverage_one_count
                for row in _select_most_influential(sample).filter(pl.col("row") > part.block.row_offset)["row"]:
                    locations[row] = part.block.locate_row(row - 1 - part.block.row_offset)
    if not totals.row_count:
        raise DataError(
            "no_rows_to_evaluate",
            "No row of {source} has both a prediction and a value of {target}. "
            "Give the rows that the model was fitted on.",
            source=source.name,
            target=result.spec.target_labels[0],
        )
    summary = ResidualSummary(result, source.name, totals.row_count, matches_training_rows(result, totals), sample)
    if not (with_influence and summary.is_training_data):
        return summary
    top_rows = _select_most_influential(sample)
    top_rows = top_rows.with_columns(location=pl.Series([locations[row] for row in top_rows["row"]], dtype=pl.String))
    tests = run_breusch_pagan_test(auxiliary_sums), run_reset_test(auxiliary_sums)
    return summary._replace(influence=InfluenceSummary(top_rows, leverage_one_count, *tests))
