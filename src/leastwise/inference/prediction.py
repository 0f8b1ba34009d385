"""Predictions and their intervals, block by block, with a check that the training rows determine them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from leastwise.array_types import BoolArray, FloatArray
from leastwise.data.block import Block
from leastwise.data.source import ColumnRequest, Source
from leastwise.design.encoding import EncodedBlock, encode_block
from leastwise.design.model_spec import MISSING_LEVEL
from leastwise.design.usable_rows import count_dropped_rows, require_nonnegative_weights
from leastwise.exceptions import DataError, ModelError
from leastwise.formula.expressions import format_variable
from leastwise.formula.inverse import apply_inverse, get_inverse_steps
from leastwise.inference.block_columns import (
    BlockColumns,
    ColumnEvaluator,
    choose_block_rows,
    choose_prediction_backend,
)
from leastwise.inference.covariance import compute_covariance_factor
from leastwise.inference.fit_result import EstimabilityConstraints, FitResult
from leastwise.inference.statistics import Statistics
from leastwise.linalg.double_double import to_float64
from leastwise.options import IntervalKind, TargetScale, Unseen, require_choice
from leastwise.parallel import ordered_map, single_threaded_blas

CONSTRAINT_TOLERANCE = 1e-6  # a row violates a constraint if it misses by this, relative to the addends' magnitude
_NO_COLUMNS = ColumnRequest()


class IntervalRequest(NamedTuple):
    kind: IntervalKind
    level: float


class BlockPrediction(NamedTuple):
    block: Block
    encoded: EncodedBlock
    values: FloatArray
    bounds: FloatArray | None  # (2, rows)

    def to_columns(self, name: str = "prediction") -> dict[str, FloatArray]:
        suffix = name.removeprefix("prediction")
        bounds = {} if self.bounds is None else {f"lower{suffix}": self.bounds[0], f"upper{suffix}": self.bounds[1]}
        return {name: self.values, **bounds}


def get_prediction_names(results: Sequence[FitResult]) -> list[str]:
    return ["prediction"] if len(results) == 1 else [f"prediction_{result.spec.target_labels[0]}" for result in results]


def _find_violations(constraints: EstimabilityConstraints, columns: BlockColumns) -> BoolArray:
    """Flag, with shape (rows, constraints), where a row violates a constraint of an ungrouped model."""
    excess = np.abs(to_float64(columns.multiply(constraints.vectors.T))) - constraints.tolerances
    if (excess > 0).any():  # far from the training rows, the rounding error is larger too
        excess -= CONSTRAINT_TOLERANCE * to_float64(columns.multiply(constraints.vectors.T, absolute=True))
    return excess > 0


def _find_group_violations(constraints: EstimabilityConstraints, columns: BlockColumns) -> BoolArray:
    """Flag the rows that violate any constraint of their group."""
    starts, stops = (np.searchsorted(constraints.groups, columns.codes[-1], side) for side in ("left", "right"))
    is_violating = np.zeros(columns.row_count, dtype=np.bool_)
    for offset in range((stops - starts).max(initial=0)):
        indices = np.minimum(starts + offset, len(constraints.groups) - 1)
        magnitudes = columns.multiply_rowwise(constraints.vectors, indices, absolute=True)
        misses = np.abs(columns.multiply_rowwise(constraints.vectors, indices))
        is_violating |= (starts + offset < stops) & (
            misses > constraints.tolerances[indices] + CONSTRAINT_TOLERANCE * magnitudes
        )
    return is_violating


class BlockPredictor:
    """Predicts the blocks of one source."""

    def __init__(
        self,
        result: FitResult,
        source: Source,
        *,
        unseen: Unseen = "error",
        interval: IntervalRequest | None = None,
        target_scale: TargetScale = "formula",
    ) -> None:
        require_choice("unseen", unseen, Unseen)
        require_choice("target_scale", target_scale, TargetScale)
        self.result, self.source, self.unseen, self.interval = result, source, unseen, interval
        self._evaluator = ColumnEvaluator.for_predictor(result, choose_prediction_backend(result, source))
        self._coefficients = result.predictor.fold_offset()
        self.inverse_steps = get_inverse_steps(result.spec.targets[0]) if target_scale == "original" else []
        self.request, constraints = result.spec.predict_request, result.predictor.constraints
        output_width = 0 if constraints is None or result.group_keys is not None else len(constraints.vectors)
        if interval is not None:
            self._prepare_intervals(interval)
            output_width += self._covariance_factor.shape[1]
        self.request = self.request._replace(block_rows=choose_block_rows(result.spec, source, output_width))

    def _prepare_intervals(self, interval: IntervalRequest) -> None:
        require_choice("kind", interval.kind, IntervalKind)
        if self.result.group_keys is not None:
            raise ModelError(
                "intervals_for_groups",
                "Intervals are computed for one group at a time. In Python, use models[key].predict_interval().",
            )
        statistics, weights_column = Statistics(self.result), self.result.spec.weights_column
        self._critical_value, self._residual_sd = (
            statistics.compute_critical_value(interval.level),
            statistics.residual_sd,
        )
        self._covariance_factor = compute_covariance_factor(self.result, "An interval").feature_columns
        if interval.kind == "prediction" and weights_column is not None:
            if weights_column not in self.source.columns:
                raise DataError(
                    "interval_needs_weights",
                    "A prediction interval from a weighted fit needs the new rows' weights, and {source} has no "
                    "column {column!r}. [[Add it or pass weights=|Add it]], or request a confidence interval.",
                    source=self.source.name,
                    column=weights_column,
                )
            self.request = self.request.union(ColumnRequest(numbers=(weights_column,)))

    def __call__(self, block: Block, out: FloatArray | None = None) -> BlockPrediction:
        large_variables = self._evaluator.large_variables
        encoded = encode_block(self.result.spec, block, for_fitting=False, large_variables=large_variables)
        columns, values = self._evaluator.bind(encoded), np.empty(block.row_count) if out is None else out
        if not columns.predict(self._coefficients, values):
            self._check_non_finite_rows(block, encoded, columns, values)
        if (constraints := self.result.predictor.constraints) is not None:
            self._apply_constraints(block, constraints, columns, values)
        bounds = None
        if self.interval is not None:
            bounds = values + np.outer([-1, 1], self._compute_margins(block, columns, self.interval.kind))
        if self.inverse_steps:
            values[:] = apply_inverse(values, self.inverse_steps)
            bounds = None if bounds is None else np.sort(apply_inverse(bounds, self.inverse_steps), axis=0)
        return BlockPrediction(block, encoded, values, bounds)

    def _check_non_finite_rows(
        self, block: Block, encoded: EncodedBlock, columns: BlockColumns, values: FloatArray
    ) -> None:
        """Raise DataError unless each non-finite prediction has an accepted cause, and make those NaN."""
        spec, is_explained = self.result.spec, np.zeros(block.row_count, dtype=np.bool_)
        for index, key in enumerate(spec.keys):
            block_codes, block_levels = encoded.codes[index], encoded.levels[index]
            is_explained |= (is_unseen := (columns.codes[index] < 0) & (block_codes >= 0))
            if spec.imputed_means is not None:  # a missing value where the training rows had none
                is_unseen = is_unseen & (block_codes != block_levels.index_of(MISSING_LEVEL))
            if self.unseen == "error" and is_unseen.any():
                row = int(is_unseen.argmax())
                raise DataError(
                    "unseen_level",
                    "{variable} is {level!r} at {location}, a level that the model wasn't fitted on (it has "
                    "{levels:list}). Correct it, or use [[unseen=missing]] to leave such rows empty.",
                    variable=format_variable(key.variable),
                    level=block_levels[int(block_codes[row])],
                    location=block.locate_row(row),
                    levels=self._evaluator.levels[index].to_list(),
                )
        is_unfitted = np.isnan(self._coefficients[..., 0])  # a group without coefficients predicts nothing
        is_explained |= is_unfitted if self.result.group_keys is None else is_unfitted[columns.codes[-1]]
        count_dropped_rows(spec, block, ~np.isfinite(values) & ~is_explained, for_fitting=False)
        values[np.isinf(values)] = np.nan

    def _apply_constraints(
        self, block: Block, constraints: EstimabilityConstraints, columns: BlockColumns, values: FloatArray
    ) -> None:
        is_grouped = self.result.group_keys is not None
        violations = (
            _find_group_violations(constraints, columns)[:, None]
            if is_grouped
            else _find_violations(constraints, columns)
        )
        is_violating = violations.any(axis=1) & ~np.isnan(values)
        if self.unseen == "error" and is_violating.any():
            row, relations = int(is_violating.argmax()), list(self.result.dropped_terms.values())
            raise DataError(
                "not_estimable",
                "The training rows don't determine a prediction for {location}: in all of them {relation}, and this "
                "row violates that. Use [[unseen=missing]] to leave such rows empty, or fit again with [[ridge]] or "
                "with similar rows.",
                location=block.locate_row(row),
                relation="a term was constant or dependent in its group"
                if is_grouped
                else relations[violations[row].argmax()],
            )
        values[is_violating] = np.nan

    def _compute_margins(self, block: Block, columns: BlockColumns, kind: IntervalKind) -> FloatArray:
        std_err = np.linalg.norm(to_float64(columns.multiply(self._covariance_factor)), axis=1)
        if kind == "prediction":
            weights = np.ones(1)
            if (weights_column := self.result.spec.weights_column) is not None:
                require_nonnegative_weights(block, weights_column)
                weights = block.get_numbers(weights_column).astype(np.float64)
            std_err = np.hypot(std_err, self._residual_sd / np.sqrt(np.where(weights > 0, weights, np.nan)))
        return np.asarray(self._critical_value * std_err)

    def iter_predictions(self, extra_columns: ColumnRequest = _NO_COLUMNS) -> Iterator[BlockPrediction]:
        with single_threaded_blas():
            yield from ordered_map(self, self.source.iter_blocks(self.request.union(extra_columns)))

    def predict_all(self) -> FloatArray:
        if not self.source.is_in_memory:
            return np.concatenate([prediction.values for prediction in self.iter_predictions()])
        out = np.empty(self.source.row_count)
        if len(out) <= self.request.block_rows:
            return self(next(self.source.iter_blocks(self.request)), out).values

        def predict_in_place(block: Block) -> None:
            self(block, out[block.row_offset : block.row_offset + block.row_count])

        for _ in ordered_map(predict_in_place, self.source.iter_blocks(self.request)):
            pass
        return out


def find_extrapolated_rows(result: FitResult, encoded: EncodedBlock) -> BoolArray:
    """Flag the rows with a feature outside the range of the training rows."""
    is_outside, start = np.zeros(encoded.row_count, dtype=np.bool_), 0
    for panel in encoded.variables.panels:
        columns = slice(start, start + panel.shape[1])
        minimum, maximum = result.predictor.minimum[columns], result.predictor.maximum[columns]
        if len(panel) and not ((panel.min(axis=0) >= minimum) & (panel.max(axis=0) <= maximum)).all():
            is_outside |= ((panel < minimum) | (panel > maximum)).any(axis=1)
        start = columns.stop
    return is_outside
