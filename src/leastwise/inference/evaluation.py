"""A model's prediction error on other rows."""

import math
from typing import NamedTuple, TypedDict

import numpy as np

from leastwise.data.source import Source
from leastwise.design.encoding import encode_block
from leastwise.design.model_spec import ModelSpec
from leastwise.design.usable_rows import count_dropped_rows, find_usable_rows
from leastwise.exceptions import DataError
from leastwise.formula.inverse import InverseStep, apply_inverse
from leastwise.inference.fit_result import FitResult
from leastwise.inference.prediction import BlockPrediction, BlockPredictor, IntervalRequest
from leastwise.options import TargetScale, Unseen, validate_level


class Evaluation(TypedDict):
    rows_used: int
    rows_dropped: int
    rmse: float
    mae: float
    r_squared: float | None
    level: float
    rows_covered: int | None
    coverage: float | None


class _ErrorSums(NamedTuple):
    row_count: int = 0
    covered_count: int = 0
    weight_sum: float = 0.0
    target_mean: float = 0.0
    target_squares: float = 0.0  # about `target_mean`
    squared_error: float = 0.0
    absolute_error: float = 0.0

    def merge(self, other: "_ErrorSums") -> "_ErrorSums":
        if not other.row_count:
            return self
        weight_sum, difference = self.weight_sum + other.weight_sum, other.target_mean - self.target_mean
        between_squares = difference**2 * self.weight_sum * other.weight_sum / weight_sum
        return _ErrorSums(
            row_count=self.row_count + other.row_count,
            covered_count=self.covered_count + other.covered_count,
            weight_sum=weight_sum,
            target_mean=self.target_mean + difference * (other.weight_sum / weight_sum),
            target_squares=self.target_squares + other.target_squares + between_squares,
            squared_error=self.squared_error + other.squared_error,
            absolute_error=self.absolute_error + other.absolute_error,
        )


def _sum_errors(target_spec: ModelSpec, prediction: BlockPrediction, inverse_steps: list[InverseStep]) -> _ErrorSums:
    """`target_spec` is the model's specification without its terms."""
    block, _, values, bounds = prediction
    encoded = encode_block(target_spec, block, for_fitting=True)
    is_usable = find_usable_rows(encoded)
    count_dropped_rows(target_spec, block, ~is_usable)
    used = np.flatnonzero(is_usable & np.isfinite(values))
    if not len(used):
        return _ErrorSums()
    actual = apply_inverse(encoded.variables.panels[0][used, 0].astype(np.float64), inverse_steps)
    weights, errors = np.ones(len(used)) if encoded.weights is None else encoded.weights[used], actual - values[used]
    mean = float(actual[0] + np.average(actual - actual[0], weights=weights))  # exact for a constant
    return _ErrorSums(
        row_count=len(used),
        covered_count=0 if bounds is None else int(((bounds[0, used] <= actual) & (actual <= bounds[1, used])).sum()),
        weight_sum=float(weights.sum()),
        target_mean=mean,
        target_squares=float(weights @ (actual - mean) ** 2),
        squared_error=float(weights @ errors**2),
        absolute_error=float(weights @ np.abs(errors)),
    )


def evaluate_predictions(
    result: FitResult, source: Source, *, level: float, unseen: Unseen, target_scale: TargetScale
) -> Evaluation:
    """The errors are weighted if the model has weights and `source` has that column."""
    spec, level = result.spec, validate_level(level)
    weights_column = spec.weights_column if spec.weights_column in source.columns else None
    has_intervals = result.has_std_err and result.store is not None and result.group_keys is None
    has_intervals = has_intervals and weights_column == spec.weights_column
    interval = IntervalRequest("prediction", level) if has_intervals else None
    predictor = BlockPredictor(result, source, unseen=unseen, interval=interval, target_scale=target_scale)
    target_spec = spec.replace(
        terms=(), group_key=None, cluster_column=None, imputed_means=None, weights_column=weights_column
    )
    sums, total_row_count = _ErrorSums(), 0
    for prediction in predictor.iter_predictions(target_spec.fit_request):
        total_row_count += prediction.block.row_count
        sums = sums.merge(_sum_errors(target_spec, prediction, predictor.inverse_steps))
    if not sums.row_count:
        raise DataError(
            "no_rows_to_evaluate",
            "No row of {source} has both a prediction and a value of {target}. {cause}"
            "Give other rows, or fit on similar ones.",
            source=source.name,
            target=spec.target_labels[0],
            cause="Each has a missing value, or is unlike all the training rows. " if unseen == "missing" else "",
        )
    return Evaluation(
        rows_used=sums.row_count,
        rows_dropped=total_row_count - sums.row_count,
        rmse=math.sqrt(sums.squared_error / sums.weight_sum),
        mae=sums.absolute_error / sums.weight_sum,
        r_squared=1 - sums.squared_error / sums.target_squares if sums.target_squares else None,
        level=level,
        rows_covered=sums.covered_count if has_intervals else None,
        coverage=sums.covered_count / sums.row_count if has_intervals else None,
    )
