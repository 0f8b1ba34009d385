"""In-memory arrays and tables. Blocks are views, so the input is never copied in full or modified."""

import functools
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from leastwise.data.block import ZERO_COPY_DTYPES, Block, ColumnData, format_levels
from leastwise.data.source import (
    FLOAT64_EPSILON,
    Column,
    ColumnRequest,
    Source,
    describe_polars_dtype,
    require_column_length,
)
from leastwise.exceptions import DataError
from leastwise.messages import Message

SAMPLE_ROWS = 2048


def is_sparse(data: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(data))


def is_pandas(data: Any, class_name: str) -> bool:
    return "pandas" in sys.modules and isinstance(data, getattr(sys.modules["pandas"], class_name))


def is_table(data: Any) -> bool:
    if isinstance(data, np.ndarray | list | tuple):
        return False
    is_arrow = hasattr(data, "__arrow_c_stream__") and (hasattr(data, "schema") or hasattr(data, "columns"))
    return is_arrow or isinstance(data, pl.DataFrame | pl.LazyFrame | Mapping) or is_pandas(data, "DataFrame")


def _describe_column(column: ColumnData) -> Column:
    return describe_polars_dtype(column.dtype) if isinstance(column, pl.Series) else _describe_numpy_dtype(column.dtype)


@functools.cache
def _describe_numpy_dtype(dtype: np.dtype[Any]) -> Column:
    if dtype.kind == "f":
        return Column("number", max(float(np.finfo(dtype).eps), FLOAT64_EPSILON))
    return Column("boolean" if dtype.kind == "b" else "number")


def to_numeric_array(data: Any, name: str) -> NDArray[Any]:
    """Convert array-like `data` to a NumPy array of real numbers. `name` identifies it in errors."""
    if np.ma.isMaskedArray(data):
        data = np.ma.filled(data.astype(np.float64), np.nan) if np.ma.is_masked(data) else data.data
    try:
        array = np.asarray(data)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(
            "invalid_array",
            "{name} isn't a rectangular array of numbers ({reason}). Pass a table to use text.",
            name=name,
            reason=str(error),
        ) from None
    if array.dtype.kind not in "fiub":
        raise DataError(
            "non_numeric_array",
            "{name} holds {dtype} values, not real numbers. Pass a table to use text or dates.",
            name=name,
            dtype=str(array.dtype),
        )
    return array


def _convert_pandas_series(series: Any) -> ColumnData:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return np.asarray(series)
    if dtype.name.startswith("Sparse"):
        return _convert_pandas_series(series.sparse.to_dense())
    if dtype.name.startswith(("interval", "period")):
        return _convert_pandas_series(series.astype("category"))
    if dtype.name == "category":
        categories = dtype.categories
        categories = categories.astype(str) if categories.dtype.name.startswith(("interval", "period")) else categories
        levels = format_levels(pl.Series(to_column(categories.to_series(), "levels")))
        codes = pl.Series(series.cat.codes.to_numpy())
        return levels.cast(pl.Enum(levels)).gather(codes.set(codes < 0, None))
    if isinstance(dtype, np.dtype) and dtype.kind in "mM":
        return _convert_temporal_array(series.to_numpy())
    if dtype.kind != "O" or getattr(dtype, "storage", "") == "pyarrow":
        try:
            return pl.Series(series)
        except ImportError:  # pyarrow isn't installed
            pass
    return _convert_objects(series.to_numpy(dtype=object, na_value=None).tolist())


def _convert_temporal_array(array: NDArray[Any]) -> pl.Series:
    has_polars_unit = np.datetime_data(array.dtype)[0] in ("ms", "us", "ns")
    return pl.Series(array if has_polars_unit else array.astype(f"{array.dtype.kind}8[ms]"))


def _convert_objects(values: list[Any]) -> pl.Series:
    values = [None if value != value else value for value in values]  # NaN is a missing value in text columns too
    try:
        return pl.Series(values)
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        is_numeric = all(value is None or isinstance(value, int | float | np.number) for value in values)
        convert = float if is_numeric else str
        return pl.Series([None if value is None else convert(value) for value in values])


def to_column(data: Any, name: str) -> ColumnData:
    """Convert one-dimensional `data` of any supported type to a column. `name` identifies it in errors."""
    if isinstance(data, pl.Series):
        return data
    if is_pandas(data, "Series"):
        return _convert_pandas_series(data)
    if hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
        return pl.Series(data)
    if isinstance(data, list | tuple) and not (data and isinstance(data[0], list | tuple | np.ndarray)):
        return _convert_objects(list(data))
    array = to_numeric_array(data, name) if np.ma.isMaskedArray(data) else np.asarray(data)
    if array.ndim != 1:
        raise DataError(
            "not_one_dimensional",
            "{name} must be one column, but its shape is {shape}. Pass a list, even for one row.",
            name=name,
            shape=str(array.shape),
        )
    if array.dtype.kind in "mM":
        return _convert_temporal_array(array)
    return _convert_objects(array.tolist()) if array.dtype.kind in "OU" else to_numeric_array(array, name)


def _try_numpy_view(column: ColumnData) -> ColumnData:
    """Return `column` as a NumPy array if that needs no copy, because arrays are faster to slice."""
    if (
        isinstance(column, pl.Series)
        and column.dtype in ZERO_COPY_DTYPES
        and column.n_chunks() == 1
        and not column.has_nulls()
    ):
        return column.to_numpy()
    return column


@functools.lru_cache(maxsize=8)
def generate_names(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{number}" for number in range(1, count + 1))


@functools.lru_cache(maxsize=8)
def _index_names(names: tuple[str, ...]) -> dict[str, int]:
    return {name: index for index, name in enumerate(names)}


class MemorySource(Source):
    """Named columns, a matrix with column names, or both."""

    is_in_memory = True

    def __init__(
        self, name: str, data: Mapping[str, ColumnData], matrix: Any = None, matrix_names: tuple[str, ...] = ()
    ) -> None:
        self.name, self._data, self._matrix, self._matrix_names = name, data, matrix, matrix_names
        self._matrix_columns = _index_names(matrix_names)
        self.nonzero_count = matrix.nnz if is_sparse(matrix) else None
        self.row_count = matrix.shape[0] if matrix is not None else next(map(len, data.values()), 0)
        self.columns: dict[str, Column] = (
            {} if matrix is None else dict.fromkeys(matrix_names, _describe_numpy_dtype(matrix.dtype))
        )
        for column_name, column in data.items():
            require_column_length(column_name, len(column), name, self.row_count)
            self.columns[column_name] = _describe_column(column)

    @classmethod
    def from_table(cls, table: Any, name: str = "the table") -> "MemorySource":
        """Create a source from a mapping of columns, or from a polars, pandas or Arrow table."""
        if isinstance(table, pl.LazyFrame):
            table = table.collect()
        if isinstance(table, Mapping) or is_pandas(table, "DataFrame"):
            items = [(str(key), to_column(values, f"Column {key!r}")) for key, values in table.items()]
        else:
            frame = table if isinstance(table, pl.DataFrame) else pl.DataFrame(table)
            items = [(series.name, series) for series in frame]
        source = cls(name, dict(items))
        if len(source.columns) < len(items):
            column_names = [column_name for column_name, _ in items]
            for column_name in source._data:
                if (count := column_names.count(column_name)) > 1:
                    problem = Message(
                        "duplicate_column",
                        "There are {count} columns named {column!r} in {source}. Rename them.",
                        count=count,
                        column=column_name,
                        source=name,
                    )
                    source.columns[column_name] = Column("number", deferred_error=problem)
        return source

    def with_columns(self, extra_columns: Mapping[str, ColumnData]) -> "MemorySource":
        source = MemorySource(self.name, {**self._data, **extra_columns}, self._matrix, self._matrix_names)
        source.columns |= self.columns
        return source

    def _locate_row(self, row: int) -> str:
        return f"row {row + 1} (index {row}) of {self.name}"

    def _to_block(self, request: ColumnRequest) -> Block:
        """Return all rows as one block."""
        columns = self._data
        if self._matrix is None:
            columns = {name: _try_numpy_view(self._data[name]) for name in request.numbers}
            columns |= {name: self._data[name] for name in (*request.labels, *request.verbatim)}
        return Block(
            row_count=self.row_count,
            columns=columns,
            locate_row=self._locate_row,
            matrix=self._matrix,
            matrix_columns=self._matrix_columns,
        )

    def iter_blocks(self, request: ColumnRequest) -> Iterator[Block]:
        block = self._to_block(request)
        block_count = -(-self.row_count // request.block_rows)
        if block_count <= 1:
            return iter([block])
        # Round up to 2 or a multiple of 4, which common core counts divide evenly.
        return block.split(block_count + -block_count % (2 if block_count <= 2 else 4))

    def read_sample(self, request: ColumnRequest) -> Block:
        """Return rows at a regular stride, so that the sample of sorted data is representative."""
        stride = self.row_count // (request.block_rows if request.block_rows < 1 << 15 else SAMPLE_ROWS)
        block = self._to_block(request)
        return block if stride <= 1 else block.take(slice(0, self.row_count, stride | 1))
