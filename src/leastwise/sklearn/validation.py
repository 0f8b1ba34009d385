"""scikit-learn's input validation, without its copy of X or its scan for NaN."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import validate_data

from leastwise.array_types import FloatArray
from leastwise.data.memory import MemorySource, is_pandas, is_sparse, to_column
from leastwise.exceptions import DataError, OptionError


def require_booleans(estimator: Any, *names: str) -> None:
    for name in names:
        if not isinstance(value := getattr(estimator, name), bool | np.bool_):
            raise OptionError(
                "invalid_boolean", "{parameter} must be True or False, not {value}.", parameter=name, value=repr(value)
            )


def is_frame(data: Any) -> bool:
    return isinstance(data, pl.DataFrame) or is_pandas(data, "DataFrame")


def _is_series(data: Any) -> bool:
    return isinstance(data, pl.Series) or is_pandas(data, "Series")


def _is_numeric_dtype(dtype: Any) -> bool:
    if isinstance(dtype, pl.DataType):
        return dtype.is_numeric() or dtype == pl.Boolean
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def _is_directly_readable(data: Any) -> bool:
    """Return whether the core can read `data` without a conversion."""
    if isinstance(data, np.ndarray):
        return type(data) in (np.ndarray, np.memmap) and data.size > 0 and _is_numeric_dtype(data.dtype)
    if is_frame(data):
        return all(data.shape) and len(set(data.columns)) == data.shape[1] and all(map(_is_numeric_dtype, data.dtypes))
    return _is_series(data) and len(data) > 0 and _is_numeric_dtype(data.dtype)


def _convert_to_array(estimator: Any, data: Any, name: str, **check_options: Any) -> Any:
    array = check_array(data, ensure_all_finite=False, estimator=estimator, input_name=name, **check_options)
    return array if _is_numeric_dtype(array.dtype) else array.astype(np.float64)


def validate_features(estimator: Any, X: Any, *, reset: bool, accept_sparse: bool = True) -> Any:
    """Return an array, a CSR matrix or a frame. Its column count and names are recorded if `reset`, else checked."""
    is_readable = _is_directly_readable(X) and len(X.shape) == 2
    if is_readable and isinstance(X, np.ndarray) and not hasattr(estimator, "feature_names_in_"):
        if reset:  # validate_data would take a tenth of a small fit's time
            estimator.n_features_in_ = X.shape[1]
        if getattr(estimator, "n_features_in_", None) == X.shape[1]:
            return X
    features = X if is_readable else _convert_to_array(estimator, X, "X", accept_sparse=accept_sparse and "csr")
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    return features


def validate_targets(estimator: Any, y: Any) -> Any:
    if y is None:
        raise DataError(
            "missing_target",
            "{estimator} requires y to be passed, but the target y is None.",
            estimator=type(estimator).__name__,
        )
    if _is_directly_readable(y) and len(y.shape) in (1, 2):
        return y
    return _convert_to_array(estimator, y.toarray() if is_sparse(y) else y, "y", ensure_2d=False)


def validate_weights(estimator: Any, weights: Any, row_count: int) -> FloatArray | None:
    if weights is None:
        return None
    if isinstance(weights, numbers.Real):
        return np.full(row_count, float(weights))
    return np.asarray(
        weights
        if _is_directly_readable(weights)
        else _convert_to_array(estimator, weights, "sample_weight", ensure_2d=False)
    )


def _get_columns(frame: Any) -> list[Any]:
    return frame.get_columns() if isinstance(frame, pl.DataFrame) else [column for _, column in frame.items()]


def require_finite(estimator: Any, **inputs: Any) -> None:
    """Run scikit-learn's scan for NaN and infinity: for its messages, and for rows that the core doesn't check."""
    for name, data in inputs.items():
        for part in [] if data is None else _get_columns(data) if is_frame(data) else [data]:
            values = part.cast(pl.Float64) if isinstance(part, pl.Series) else part
            assert_all_finite(
                values if is_sparse(values) else np.asarray(values),
                estimator_name=type(estimator).__name__,
                input_name=name,
            )


def create_named_source(X: Any, names: Sequence[str]) -> MemorySource:
    """Return X with the column names `names`, because scikit-learn matches columns by position and the core by name."""
    if not is_frame(X):
        return MemorySource("X", {}, X, tuple(names))
    return MemorySource(
        "X", {name: to_column(column, name) for name, column in zip(names, _get_columns(X), strict=True)}
    )
