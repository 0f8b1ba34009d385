"""A batch of rows with named columns, and each row's location in its source."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from leastwise.array_types import FloatArray
from leastwise.linalg.double_double import two_sum

ColumnData = NDArray[Any] | pl.Series

ZERO_COPY_DTYPES = (pl.Float64, pl.Float32, pl.Int64, pl.Int32)
_TICKS_PER_DAY = {"ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


@dataclass(slots=True)
class Block:
    """`columns` hold numbers, booleans, dates or text. A missing value is null or NaN.

    The columns of a NumPy or SciPy matrix stay in `matrix`, and `matrix_columns` maps their names to indices.
    A text file also supplies columns as level names (`label_overrides`) and as unparsed text (`verbatim_overrides`).
    `locate_row` converts a row index in this block to a location for messages, such as "houses.csv, line 12".
    """

    row_count: int
    columns: Mapping[str, ColumnData]
    locate_row: Callable[[int], str]
    row_offset: int = 0
    label_overrides: Mapping[str, pl.Series] = field(default_factory=dict)
    verbatim_overrides: Mapping[str, pl.Series] = field(default_factory=dict)
    matrix: Any = None
    matrix_columns: Mapping[str, int] = field(default_factory=dict)
    _array_cache: dict[str, NDArray[Any]] = field(default_factory=dict, init=False)

    def _get_column(self, name: str) -> ColumnData:
        if name in self.columns:
            return self.columns[name]
        column = self.matrix[:, self.matrix_columns[name]]
        return column if isinstance(column, np.ndarray) else np.ravel(column.toarray())

    def get_numbers(self, name: str) -> NDArray[Any]:
        """Return column `name` in its own numeric dtype, as a view if possible. Missing is NaN; dates are in days."""
        column = self._array_cache[name] if name in self._array_cache else self._get_column(name)
        if isinstance(column, np.ndarray):
            return column
        numbers = _series_to_numpy(column)
        if column.dtype == pl.Float64:  # the conversion is lossless, so the array can replace the series
            self._array_cache[name] = numbers
        return numbers

    def get_remainders(self, name: str) -> FloatArray | None:
        """Return what converting column `name` to float64 rounds away. None unless it has integers past 2**53."""
        column = self._get_column(name)
        if isinstance(column, pl.Series):
            if column.dtype not in (pl.Int64, pl.UInt64):
                return None
            column = column.alias("").fill_null(0).to_numpy()  # polars treats a name such as `^a$` as a regex
        if column.dtype.kind not in "iu" or not len(column) or max(int(column.max()), -int(column.min())) <= 2**53:
            return None
        low_bits = column & 2047  # both parts then fit in 53 bits
        remainders: FloatArray = two_sum((column - low_bits).astype(np.float64), low_bits.astype(np.float64))[1]
        return remainders

    def get_panels(self, names: Sequence[str]) -> list[NDArray[Any]]:
        """Return numeric (row_count, k) arrays whose columns, concatenated, are `names`.

        A sparse matrix stays sparse.
        """
        matrix_width = len(self.matrix_columns)
        if matrix_width and tuple(names[:matrix_width]) == tuple(self.matrix_columns):
            return [self.matrix, *(self.get_numbers(name)[:, None] for name in names[matrix_width:])]
        return [self.get_numbers(name)[:, None] for name in names]

    def get_labels(self, name: str) -> pl.Series:
        """Return column `name` as categorical values. The series is unnamed, because polars treats `^a$` as a regex."""
        column = self.label_overrides[name] if name in self.label_overrides else self._get_column(name)
        return pl.Series(column) if isinstance(column, np.ndarray) else column.alias("")

    def get_missing_mask(self, name: str) -> NDArray[np.bool_]:
        """Return a mask of the missing values in the categorical column `name`."""
        labels = self.get_labels(name)
        return (labels.fill_nan(None) if labels.dtype.is_float() else labels).is_null().to_numpy()

    def get_verbatim(self, name: str) -> pl.Series:
        """Return column `name` unparsed, for copying to the output."""
        return (self.verbatim_overrides[name] if name in self.verbatim_overrides else self.get_labels(name)).alias(name)

    def take(self, rows: slice | NDArray[np.intp]) -> "Block":
        """Return a block of the selected `rows`, which keep their original locations."""
        row_indices = range(self.row_count)[rows] if isinstance(rows, slice) else rows
        locate_parent_row = self.locate_row
        return Block(
            row_count=len(row_indices),
            columns={name: self._array_cache.get(name, column)[rows] for name, column in self.columns.items()},
            locate_row=lambda row: locate_parent_row(int(row_indices[row])),
            row_offset=self.row_offset + (int(row_indices[0]) if len(row_indices) else 0),
            label_overrides={name: column[rows] for name, column in self.label_overrides.items()},
            verbatim_overrides={name: column[rows] for name, column in self.verbatim_overrides.items()},
            matrix=None if self.matrix is None else _take_matrix_rows(self.matrix, rows),
            matrix_columns=self.matrix_columns,
        )

    def split(self, block_count: int) -> Iterator["Block"]:
        """Split the rows into `block_count` consecutive blocks of nearly equal size."""
        return (
            self.take(slice(self.row_count * index // block_count, self.row_count * (index + 1) // block_count))
            for index in range(block_count)
        )


def _take_matrix_rows(matrix: Any, rows: slice | NDArray[np.intp]) -> Any:
    if isinstance(matrix, np.ndarray) or not isinstance(rows, slice) or rows.step is not None:
        return matrix[rows]
    # SciPy's slicing and its constructor would both copy the entries of a CSR matrix.
    start, stop, _ = rows.indices(matrix.shape[0])
    indptr = matrix.indptr[start : stop + 1]
    entries = slice(indptr[0], indptr[-1])
    view = type(matrix)((stop - start, matrix.shape[1]), dtype=matrix.dtype)
    view.data, view.indices, view.indptr = matrix.data[entries], matrix.indices[entries], indptr - indptr[0]
    return view


def _series_to_numpy(series: pl.Series) -> NDArray[Any]:
    if series.dtype in ZERO_COPY_DTYPES and not series.has_nulls():
        return series.to_numpy()
    dtype, series = series.dtype, series.alias("")  # polars treats a name such as `^a$` as a regex
    if isinstance(dtype, pl.Datetime | pl.Duration | pl.Time):
        ticks = series.to_physical().cast(pl.Float64).to_numpy()
        return np.asarray(ticks / _TICKS_PER_DAY[getattr(dtype, "time_unit", "ns")])
    if dtype == pl.Date:
        series = series.to_physical()
        if not series.has_nulls():
            return series.to_numpy()
    series = series.cast(pl.Float64)
    # Seven times as fast as letting `to_numpy` convert the nulls.
    return (series.zip_with(series.is_not_null(), pl.Series([np.nan])) if series.has_nulls() else series).to_numpy()


def format_levels(values: pl.Series) -> pl.Series:
    """Convert `values` to canonical level names, so that 1, 1.0 and "1" are one level in every source."""
    text = values.cast(pl.String)
    if values.dtype.is_float():
        return text.str.strip_suffix(".0").replace("-0", "0")
    if values.dtype == pl.Datetime:
        return text.str.replace(r"\.0+$", "").str.strip_suffix(" 00:00:00")
    return text.str.replace(r"(\.\d*[1-9])0+$|\.0+$", "${1}") if values.dtype.is_decimal() else text
