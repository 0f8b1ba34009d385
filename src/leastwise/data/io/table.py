"""The base class of the file format readers."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import polars as pl

from leastwise.data.io.input_file import InputFile
from leastwise.data.io.options import ReaderConfig
from leastwise.data.source import TEXT_EPSILON, Column
from leastwise.exceptions import DataError
from leastwise.messages import Message

MAX_COLUMNS = 100_000
SAMPLE_ROWS = 4096
_PANDAS_INDEX_NAMES = ("", "Unnamed: 0", "__index_level_0__")


class RawBatch(NamedTuple):
    """Consecutive rows as the file stores them, with `columns` keyed by their index in the file."""

    row_count: int
    columns: Mapping[int, pl.Series]
    locate_row: Callable[[int], str]
    file_bytes: int = 0  # the bytes of the file that it consumed, for progress reporting


# The numeric dtypes that a task can parse columns as, by column index. It can also return those columns as text.
DtypeHints = Mapping[int, type[pl.DataType]]
ReadTask = Callable[[DtypeHints], RawBatch]


def create_row_locator(prefix: str, row_numbers: Any) -> Callable[[int], str]:
    """Return a function that maps an index into `row_numbers` to a location, such as "houses.csv, line 12"."""
    return lambda row: f"{prefix} {row_numbers[row]}"


def require_column_limit(column_count: int, file_name: str) -> None:
    if column_count > MAX_COLUMNS:
        raise DataError(
            "too_many_columns",
            "{file} has {column_count:,} columns, and the limit is {limit:,}. "
            "Check that it has one row per observation, or pass a matrix from Python.",
            file=file_name,
            column_count=column_count,
            limit=MAX_COLUMNS,
        )


def build_empty_file_error(file_name: str, skip_count: int | None = None) -> DataError:
    skipped = Message("skipped_lines", " after the {count:count line} skipped", count=skip_count) if skip_count else ""
    return DataError(
        "empty_file",
        "{file} is empty{skipped}. Check that it was saved or downloaded completely.",
        file=file_name,
        skipped=skipped,
    )


class Table(ABC):
    """The table in one file. It caches a sample of its first rows, which pickling omits."""

    is_text = True  # its cells are untyped strings
    separator: str | None = None
    sheet: str | None = None
    decimal_marks = ""  # those found in the sample; detected only if there are several files
    locale = ""  # tables with the same locale share their inferred formats
    max_threads = 4  # each thread holds a batch in memory
    row_count: int  # exact if `fits_in_sample`, and otherwise an estimate
    fits_in_sample: bool

    def __init__(self, file: InputFile, config: ReaderConfig) -> None:
        self.file, self.config, self.name = file, config, file.name
        self.column_indices: dict[str, int] = {}
        self.columns: dict[str, Column] = {}
        self.notes: list[Message] = []
        self._sample: RawBatch | None = None
        self._is_last_row_dropped = False

    def _register_columns(self, names: Sequence[str], metadata: Sequence[Column] | None = None) -> None:
        """Fill `columns` and `column_indices`. An unnamed column is named by position, or skipped if it is blank."""
        require_column_limit(len(names), self.name)
        name_counts = Counter(names)
        for index, name in enumerate(names):
            column = metadata[index] if metadata else Column("number", TEXT_EPSILON)
            if name in _PANDAS_INDEX_NAMES:
                column = column._replace(is_excluded_from_dot=True)
            if not name:
                cells = self.get_sample().columns[index]
                if self.is_text and not cells.str.contains(r"\S").any():
                    continue
                name = f"c{index + 1}"
                while name in name_counts:
                    name += "_"
            elif name_counts[name] > 1:
                problem = Message(
                    "duplicate_column",
                    "{source} has {count} columns named {column!r}. Rename them, or pass [[names]].",
                    source=self.name,
                    count=name_counts[name],
                    column=name,
                )
                column = column._replace(deferred_error=problem)
            self.column_indices.setdefault(name, index)
            self.columns.setdefault(name, column)

    def get_sample(self) -> RawBatch:
        """Return the first rows, with every column, and cache them."""
        self._sample = self._load_sample()
        return self._sample

    def _load_sample(self) -> RawBatch:
        """Return the sample without adding it to the cache."""
        sample = self._sample or self._read_sample()
        if not self._is_last_row_dropped or sample.row_count == self.row_count:
            return sample
        columns = {index: column[: self.row_count] for index, column in sample.columns.items()}
        return sample._replace(row_count=self.row_count, columns=columns)

    def drop_last_row(self) -> None:
        """Exclude the last row from the table. Requires `fits_in_sample`."""
        self.row_count, self._is_last_row_dropped = self.row_count - 1, True

    def read_sample_columns(self, indices: Collection[int]) -> RawBatch:
        """Return the first rows, with at least the columns at `indices`."""
        return self.get_sample()

    def with_config(self, config: ReaderConfig) -> Self:
        """Return a copy with `config`, which can change how cells are parsed but not the layout."""
        table = object.__new__(type(self))  # copy.copy would drop the sample, which can't be reread from a pipe
        vars(table).update(vars(self), config=config)
        return table

    def release_sample(self) -> None:
        """Free the cached sample if it can be read again."""
        if self.file.is_rereadable:
            self._sample = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sample": None}

    def iter_tasks(self, indices: Collection[int]) -> Iterator[ReadTask]:
        """Yield tasks that read the columns at `indices`, covering every row once, in order. A task can be rerun."""
        if not self.fits_in_sample:
            return self._iter_chunk_tasks(indices)
        return iter([lambda _: self._load_sample()._replace(file_bytes=self.file.size)])

    @abstractmethod
    def _read_sample(self) -> RawBatch: ...

    def _iter_chunk_tasks(self, indices: Collection[int]) -> Iterator[ReadTask]:
        raise NotImplementedError
