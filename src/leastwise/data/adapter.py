"""A wrapper that adds column aliases or in-memory columns to a source."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from leastwise.data.block import Block, ColumnData
from leastwise.data.memory import MemorySource
from leastwise.data.source import ColumnRequest, Fingerprint, Source, require_column_length
from leastwise.exceptions import DataError
from leastwise.messages import Message

T = TypeVar("T")


@dataclass(frozen=True)
class _ColumnMapping:
    aliases: Mapping[str, str]  # requested name -> name in the source
    extra_columns: Mapping[str, ColumnData]

    def adapt_request(self, request: ColumnRequest) -> ColumnRequest:
        def resolve_names(names: tuple[str, ...]) -> tuple[str, ...]:
            resolved = (self.aliases.get(name, name) for name in names if name not in self.extra_columns)
            return tuple(dict.fromkeys(resolved))

        return ColumnRequest(
            numbers=resolve_names(request.numbers),
            labels=resolve_names(request.labels),
            verbatim=resolve_names(request.verbatim),
            block_rows=request.block_rows,
            label_kinds=tuple((self.aliases.get(name, name), kind) for name, kind in request.label_kinds),
        )

    def adapt_block(self, block: Block) -> Block:
        def add_aliases(columns: Mapping[str, T]) -> dict[str, T]:
            return {**columns, **{alias: columns[name] for alias, name in self.aliases.items() if name in columns}}

        rows = slice(block.row_offset, block.row_offset + block.row_count)
        for name, column in self.extra_columns.items():
            if rows.stop > len(column):
                raise DataError(
                    "column_too_short",
                    "{column} has {length:count value}, but the data have more rows. Pass one value for each row.",
                    column=name,
                    length=len(column),
                )
        return replace(
            block,
            columns=add_aliases(block.columns) | {name: column[rows] for name, column in self.extra_columns.items()},
            label_overrides=add_aliases(block.label_overrides),
            verbatim_overrides=add_aliases(block.verbatim_overrides),
        )


@dataclass(frozen=True)
class _AdaptedMapper(Generic[T]):
    """The composition of `map_block` and `mapping.adapt_block`, as a picklable callable."""

    map_block: Callable[[Block], T]
    mapping: _ColumnMapping

    def __call__(self, block: Block) -> T:
        return self.map_block(self.mapping.adapt_block(block))


class SourceAdapter(Source):
    def __init__(self, source: Source, aliases: Mapping[str, str], extra_columns: Mapping[str, ColumnData]) -> None:
        self._source, self._mapping = source, _ColumnMapping(aliases, extra_columns)
        self.name, self.row_count, self.parse_options = source.name, source.row_count, source.parse_options
        self.is_rereadable, self.is_in_memory = source.is_rereadable, source.is_in_memory
        aliased_columns = {alias: source.columns[name] for alias, name in aliases.items()}
        self.columns = {**source.columns, **aliased_columns, **MemorySource("", extra_columns).columns}

    def iter_blocks(self, request: ColumnRequest) -> Iterator[Block]:
        row_count = 0
        for block in self._source.iter_blocks(self._mapping.adapt_request(request)):
            row_count += block.row_count
            yield self._mapping.adapt_block(block)
        for name, column in self._mapping.extra_columns.items():
            require_column_length(name, len(column), self.name, row_count)

    def read_sample(self, request: ColumnRequest) -> Block:
        return self._mapping.adapt_block(self._source.read_sample(self._mapping.adapt_request(request)))

    def reduce(self, request: ColumnRequest, map_block: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        if self._mapping.extra_columns:  # they exist only in this process, so the reduction must be local
            return super().reduce(request, map_block, merge)
        mapper = _AdaptedMapper(map_block, self._mapping)
        return self._source.reduce(self._mapping.adapt_request(request), mapper, merge)

    def compute_fingerprints(self) -> tuple[Fingerprint, ...]:
        return self._source.compute_fingerprints()

    def select_files(self, mask: Sequence[bool]) -> Source | None:
        selected = self._source.select_files(mask)
        return selected and SourceAdapter(selected, self._mapping.aliases, self._mapping.extra_columns)

    def get_notes(self) -> tuple[Message, ...]:
        return self._source.get_notes()


def add_columns(source: Source, extra_columns: Mapping[str, ColumnData]) -> Source:
    """Return a source with the columns of `source` and `extra_columns`."""
    if not extra_columns:
        return source
    if isinstance(source, MemorySource):
        return source.with_columns(extra_columns)
    return SourceAdapter(source, {}, extra_columns)
