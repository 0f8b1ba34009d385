"""Which rows a fit uses, and the accounting for the others.

A row is usable if its variables are finite, its weight is finite and positive, and none of its keys or its
cluster is missing. Backends apply the numeric half of the rule while they sum, which saves a pass over memory.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from leastwise.array_types import BoolArray, FloatArray
from leastwise.backends.protocol import Panels
from leastwise.data.block import Block
from leastwise.design.encoding import EncodedBlock, evaluate_variable
from leastwise.design.model_spec import ModelSpec
from leastwise.exceptions import DataError
from leastwise.formula.expressions import Name, format_variable, get_column_names
from leastwise.messages import Message


def find_unlabeled_rows(encoded: EncodedBlock) -> BoolArray:
    """Flag the rows with a missing key or cluster."""
    is_unlabeled = np.zeros(encoded.row_count, dtype=np.bool_)
    for codes in encoded.codes:
        is_unlabeled |= codes < 0
    return is_unlabeled if encoded.is_cluster_missing is None else is_unlabeled | encoded.is_cluster_missing


def find_usable_rows(encoded: EncodedBlock, panels: Panels | None = None) -> BoolArray:
    """Flag the usable rows. `panels` replace the variables with fewer columns derived from them, such as residuals."""
    is_usable = ~find_unlabeled_rows(encoded)
    for panel in encoded.variables.panels if panels is None else panels:
        # A row's sum is finite if its entries are, and doesn't densify a sparse matrix.
        values: FloatArray = panel[:, 0] if panel.shape[1] == 1 and isinstance(panel, np.ndarray) else _sum_rows(panel)
        is_usable &= np.isfinite(values)
    if encoded.weights is not None:
        is_usable &= (encoded.weights > 0) & (encoded.weights < np.inf)
    return is_usable


@np.errstate(all="ignore")
def _sum_rows(panel: FloatArray) -> FloatArray:
    return np.ravel(panel.sum(axis=1, dtype=np.float64))


class DroppedRowCounts(NamedTuple):
    missing: int = 0
    zero_weight: int = 0
    missing_by_column: tuple[tuple[str, int], ...] = ()  # a row may count in several columns

    @property
    def total(self) -> int:
        return self.missing + self.zero_weight

    def merge(self, other: "DroppedRowCounts") -> "DroppedRowCounts":
        if not other.total:
            return self
        by_column = Counter(dict(self.missing_by_column)) + Counter(dict(other.missing_by_column))
        return DroppedRowCounts(
            self.missing + other.missing, self.zero_weight + other.zero_weight, tuple(by_column.items())
        )

    def describe(self) -> list[Message]:
        """Return a phrase for each reason."""
        columns = [f"{name} ({count:,})" for name, count in self.missing_by_column]
        phrases = [
            Message(
                "rows_with_missing_values",
                "{row_count:count row} with a missing value in {columns:list 12}",
                row_count=self.missing,
                columns=columns,
            ),
            Message("rows_with_zero_weight", "{row_count:count row} of weight 0", row_count=self.zero_weight),
        ]
        return [phrase for phrase in phrases if phrase.values["row_count"]]


def require_usable_rows(used_count: int, dropped: DroppedRowCounts, source_name: str) -> None:
    if used_count:
        return
    if not dropped.total:
        raise DataError("no_rows", "There are no rows in {source}, so there is nothing to fit.", source=source_name)
    raise DataError(
        "no_usable_rows",
        "No rows of {source} are left to fit, after dropping {reasons:list}. "
        "Remove the columns with the most missing values from the formula, or use [[missing=impute]].",
        source=source_name,
        reasons=dropped.describe(),
    )


def _find_missing_values(spec: ModelSpec, block: Block, *, for_fitting: bool) -> dict[str, BoolArray]:
    request = spec.fit_request if for_fitting else spec.predict_request
    imputed_numbers = dict(spec.imputed_means or ())
    imputed_labels = set() if spec.imputed_means is None else {key.variable for key in spec.categories}
    masks = {name: np.isnan(block.get_numbers(name)) for name in request.numbers if name not in imputed_numbers}
    return masks | {name: block.get_missing_mask(name) for name in request.labels if Name(name) not in imputed_labels}


def _explain_non_finite_row(spec: ModelSpec, row: Block, *, for_fitting: bool) -> DataError:
    location = row.locate_row(0)
    for name in (spec.fit_request if for_fitting else spec.predict_request).numbers:
        if np.isinf(value := row.get_numbers(name)[0]):
            return DataError(
                "infinite_value",
                "Column {column!r} is infinite ({value}) at {location}. Correct that cell, or empty it to skip "
                "the row.",
                column=name,
                value=float(value),
                location=location,
            )
    computed_keys = (key.variable for key in spec.keys if not isinstance(key.variable, Name))
    for variable in (*(spec.variables if for_fitting else spec.features), *computed_keys):
        if not np.isfinite(evaluate_variable(variable, row, dict(spec.imputed_means or ()))[0]):
            names = dict.fromkeys(get_column_names(variable))
            return DataError(
                "outside_domain",
                "{variable} has no finite value at {location}, where {inputs}. "
                "Correct or remove that row, or use a function that is defined there.",
                variable=format_variable(variable),
                location=location,
                inputs=", ".join(f"{name} is {row.get_numbers(name)[0]:g}" for name in names),
            )
    return DataError(
        "row_overflow", "The terms overflow float64 at {location}. Check that row's values.", location=location
    )


def require_nonnegative_weights(block: Block, column: str) -> None:
    weights = block.get_numbers(column)
    if (is_negative := weights < 0).any():
        row = int(is_negative.argmax())
        raise DataError(
            "negative_weight",
            "The weight in column {column!r} is negative ({weight:g}) at {location}. "
            "Correct it, or give the row a weight of 0 to exclude it.",
            column=column,
            weight=float(weights[row]),
            location=block.locate_row(row),
        )


def count_dropped_rows(
    spec: ModelSpec, block: Block, is_dropped: BoolArray, *, for_fitting: bool = True, allow_missing: bool = True
) -> DroppedRowCounts:
    """Count the rows of `block` that `is_dropped` flags, by reason.

    Raises DataError for any reason other than a weight of 0 or, if `allow_missing`, a missing value.
    """
    if not is_dropped.any():
        return DroppedRowCounts()
    dropped = block.take(np.flatnonzero(is_dropped))
    has_zero_weight = np.zeros(dropped.row_count, dtype=np.bool_)
    if for_fitting and spec.weights_column is not None:
        require_nonnegative_weights(dropped, spec.weights_column)
        has_zero_weight = dropped.get_numbers(spec.weights_column) == 0
    masks = _find_missing_values(spec, dropped, for_fitting=for_fitting)
    masks = {name: mask & ~has_zero_weight for name, mask in masks.items() if mask.any()}
    is_incomplete = np.logical_or.reduce([np.zeros_like(has_zero_weight), *masks.values()])
    if (is_invalid := ~(has_zero_weight | is_incomplete)).any():
        row = int(is_invalid.argmax())
        raise _explain_non_finite_row(spec, dropped.take(slice(row, row + 1)), for_fitting=for_fitting)
    if not allow_missing and is_incomplete.any():
        row = int(is_incomplete.argmax())
        raise DataError(
            "missing_value",
            "Column {column!r} has no value (it is empty or NaN) at {location}. "
            "Fill it in, or choose [[missing=drop]] or [[missing=impute]].",
            column=next(name for name, mask in masks.items() if mask[row]),
            location=dropped.locate_row(row),
        )
    by_column = tuple((name, int(mask.sum())) for name, mask in masks.items() if mask.any())
    return DroppedRowCounts(int(is_incomplete.sum()), int(has_zero_weight.sum()), by_column)
