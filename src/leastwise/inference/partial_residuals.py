"""The hypothesis along one input, with the others held at typical values, and the partial residuals around it."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from leastwise.array_types import FloatArray
from leastwise.data.block import Block, format_levels
from leastwise.data.source import Source
from leastwise.design.encoding import encode_block
from leastwise.exceptions import ModelError, OptionError
from leastwise.inference.block_columns import ColumnEvaluator
from leastwise.inference.fit_result import FitResult
from leastwise.inference.residual_summary import ResidualSummary, summarize_residuals

_MAX_INPUTS = 2000  # the sample holds a column for each
_GRID_SIZE = 300


class PartialResiduals(NamedTuple):
    summary: ResidualSummary
    feature: str
    grid: FloatArray
    curve: FloatArray  # on `grid`
    x: FloatArray  # of the sampled rows
    y: FloatArray  # the curve at `x` plus the row's residual: the target itself, if there is no other input


def _choose_feature(result: FitResult, feature: str | None) -> str:
    request = result.spec.predict_request
    names = [name for name in request.numbers if name not in request.labels]
    if not names or len(names) > _MAX_INPUTS:
        raise ModelError(
            "numeric_input_count",
            "A fitted curve needs from 1 to {limit:,} numeric inputs, and this model has {count:,}. "
            "Plot the coefficients, or actual against fitted values.",
            limit=_MAX_INPUTS,
            count=len(names),
        )
    if feature is not None and feature not in names:
        raise OptionError(
            "unknown_feature",
            "{feature!r} isn't a numeric input of the model. Choose from {names:list}.",
            feature=feature,
            names=names,
        )
    return names[0] if feature is None else feature


@np.errstate(all="ignore")
def _predict_along(result: FitResult, sample: pl.DataFrame, feature: str, values: FloatArray) -> FloatArray:
    """Other numbers are held at their medians in `sample`, and categories at their modes."""
    request, count = result.spec.predict_request, len(values)
    numbers = {
        name: np.full(count, sample[f"number {name}"].fill_nan(None).median(), dtype=np.float64)
        for name in request.numbers
    }
    labels = {name: sample[f"label {name}"].mode().sort().gather([0] * count) for name in request.labels}
    block = Block(row_count=count, columns={**numbers, feature: values}, locate_row=str, label_overrides=labels)
    curve, encoded = np.empty(count), encode_block(result.spec, block, for_fitting=False)
    ColumnEvaluator.for_predictor(result).bind(encoded).predict(result.predictor.fold_offset(), curve)
    return curve


def compute_partial_residuals(result: FitResult, source: Source, feature: str | None) -> PartialResiduals:
    """`feature` defaults to the first numeric input."""
    feature, request = _choose_feature(result, feature), result.spec.predict_request

    def extract_inputs(block: Block) -> dict[str, Any]:
        numbers = {f"number {name}": block.get_numbers(name).astype(np.float64) for name in request.numbers}
        return numbers | {f"label {name}": format_levels(block.get_labels(name)) for name in request.labels}

    summary = summarize_residuals(result, source, with_influence=False, extract_columns=extract_inputs)
    x = summary.sample[f"number {feature}"].to_numpy()
    finite = x[np.isfinite(x)]
    grid = np.linspace(finite.min(), finite.max(), _GRID_SIZE) if len(finite) else finite
    predictions = _predict_along(result, summary.get_random_sample(), feature, np.concatenate([grid, x]))
    y = predictions[len(grid) :] + summary.sample["residual"].to_numpy()
    return PartialResiduals(summary=summary, feature=feature, grid=grid, curve=predictions[: len(grid)], x=x, y=y)
