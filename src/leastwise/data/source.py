"""The interface of data sources, and the types that describe their columns."""

import difflib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

import msgspec
import polars as pl

from leastwise.data.block import Block
from leastwise.exceptions import DataError, FormulaError
from leastwise.messages import Message
from leastwise.parallel import ordered_map, tree_reduce

T = TypeVar("T")
ColumnKind = Literal["number", "boolean", "date", "text", "other"]

FLOAT64_EPSILON = 2.0**-52
FLOAT32_EPSILON = 2.0**-23
TEXT_EPSILON = 5e-15  # text files often store numbers to 15 significant digits


class Column(NamedTuple):
    """The metadata of a column."""

    kind: ColumnKind
    epsilon: float = FLOAT64_EPSILON  # the bound on the relative rounding error of its values
    level_order: tuple[str, ...] = ()  # the level order that its dtype declares
    is_excluded_from_dot: bool = False  # an index column or an empty column, which `.` excludes
    deferred_error: Message | None = (
        None  # an error, such as a duplicate name, that is raised only if the column is used
    )


class ColumnRequest(NamedTuple):
    """The columns that a pass needs, grouped by the `Block` method that will read them."""

    numbers: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    verbatim: tuple[str, ...] = ()
    block_rows: int = 1 << 16  # a hint; a source can choose other block boundaries, which depend only on the data
    # The kinds of `labels` in a fitted model. They override inference: "1.0" and "T" can be levels of a text column.
    label_kinds: tuple[tuple[str, ColumnKind], ...] = ()

    def union(self, other: "ColumnRequest") -> "ColumnRequest":
        return ColumnRequest(
            numbers=tuple(dict.fromkeys(self.numbers + other.numbers)),
            labels=tuple(dict.fromkeys(self.labels + other.labels)),
            verbatim=tuple(dict.fromkeys(self.verbatim + other.verbatim)),
            block_rows=self.block_rows,
            label_kinds=self.label_kinds + other.label_kinds,
        )


class Fingerprint(msgspec.Struct, frozen=True):
    """A file's path and content hash, used to detect that a model already includes the file."""

    path: str
    digest: str


class ParseOptions(msgspec.Struct, frozen=True):
    """The value formats of a model's training files, which also apply to the files that it reads later."""

    na: tuple[str, ...] = ()
    has_decimal_commas: bool = False

    def union(self, other: "ParseOptions") -> "ParseOptions":
        return ParseOptions(
            tuple(dict.fromkeys(self.na + other.na)), self.has_decimal_commas or other.has_decimal_commas
        )


class Source(ABC):
    name: str  # for messages: "houses.csv", "the table"
    columns: Mapping[str, Column]
    row_count: int  # exact in memory; an estimate for a file
    is_rereadable = True
    is_in_memory = False
    nonzero_count: int | None = None  # for a sparse matrix
    parse_options = ParseOptions()

    @abstractmethod
    def iter_blocks(self, request: ColumnRequest) -> Iterator[Block]:
        """Yield every row once, in order. A source with no rows yields one empty block."""

    @abstractmethod
    def read_sample(self, request: ColumnRequest) -> Block:
        """Return at most a few thousand rows, cheaply and without consuming a single-pass source."""

    def reduce(self, request: ColumnRequest, map_block: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        """Apply `map_block` to each block and combine the results with `merge`. Both functions must be pure."""
        return tree_reduce(merge, ordered_map(map_block, self.iter_blocks(request)))

    def compute_fingerprints(self) -> tuple[Fingerprint, ...]:
        return ()

    def select_files(self, mask: Sequence[bool]) -> "Source | None":
        """Return the files that `mask` selects, or None if there are none. `mask` has a flag for each fingerprint."""
        return self

    def with_parse_options(self, model_options: ParseOptions) -> "Source":
        """Return the same rows, parsed with `model_options` in addition to the source's own options."""
        return self

    def drop_duplicate_files(self) -> "Source":
        """Return the source without the files whose content equals an earlier file's."""
        return self

    def get_notes(self) -> tuple[Message, ...]:
        """Return notes for the user on how the data were read."""
        return ()

    def _find_similar_columns(self, name: str) -> list[str]:
        return [column for column in self.columns if column.strip().casefold() == name.strip().casefold()]

    def has_column(self, name: str) -> bool:
        """Return whether `find_column` would find `name`."""
        return name in self.columns or len(self._find_similar_columns(name)) == 1

    def find_column(self, name: str) -> str:
        """Return the column name that equals `name`, or the only one that matches ignoring case and outer spaces."""
        if name not in self.columns:
            matches = self._find_similar_columns(name)
            if len(matches) != 1:
                raise self._build_unknown_column_error(name, matches)
            name = matches[0]
        if problem := self.columns[name].deferred_error:
            raise DataError.from_message(problem)
        return name

    def _build_unknown_column_error(self, name: str, matches: Sequence[str]) -> FormulaError:
        suggestion: Message | str = ""
        if similar_names := matches or difflib.get_close_matches(name, list(self.columns), n=1):
            names = " or ".join(map(repr, similar_names))
            suggestion = Message("similar_column", " Did you mean {names}?", names=names)
        hint: Message | str = ""
        if all(column == f"c{number}" for number, column in enumerate(self.columns, 1)):
            hint = Message("headerless_hint", " If it has no header, name them with [[names]].")
        elif "=" in name:
            hint = Message("equals_sign_hint", " A formula uses ~ instead of =.")
        return FormulaError(
            "unknown_column",
            "There is no column {column!r} in {source}.{suggestion} Its columns are {columns:list 20}.{hint}",
            column=name,
            source=self.name,
            suggestion=suggestion,
            columns=list(self.columns),
            hint=hint,
        )

    def require_rereadable(self, subject: str | Message) -> None:
        """Raise DataError if the source allows only one pass. `subject` names the feature that needs two."""
        if not self.is_rereadable:
            raise DataError(
                "not_rereadable",
                "{subject} needs a second pass over the rows, but {source} can be read only once. "
                "Save the data to a file and pass its path.",
                subject=subject,
                source=self.name,
            )


def require_column(name: str, columns: Mapping[str, Column], source_name: str) -> None:
    """Raise DataError if `name` isn't among the `columns` of one file or partition."""
    if name not in columns:
        raise DataError(
            "missing_column",
            "There is no column {column!r} in {source}. Add the column, or don't use it.",
            column=name,
            source=source_name,
        )


def require_column_length(name: str, length: int, source_name: str, row_count: int) -> None:
    if length != row_count:
        raise DataError(
            "length_mismatch",
            "{source} has {row_count:count row}, but {column} has {length:,}. Pass one value for each row.",
            source=source_name,
            row_count=row_count,
            column=name,
            length=length,
        )


def describe_polars_dtype(dtype: pl.DataType) -> Column:
    if dtype == pl.Boolean:
        return Column("boolean")
    if dtype.is_numeric() or dtype in (pl.Null, pl.Duration, pl.Time):
        return Column("number", FLOAT32_EPSILON if dtype == pl.Float32 else FLOAT64_EPSILON)
    if dtype.is_temporal():
        return Column("date")
    if isinstance(dtype, pl.Enum):
        return Column("text", level_order=tuple(dtype.categories))
    return Column("text" if dtype in (pl.String, pl.Categorical) else "other")
