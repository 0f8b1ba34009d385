"""The source that reads one or more files as a single table."""

import copy
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Unpack

import polars as pl

from leastwise.data.block import Block
from leastwise.data.io import schema_inference
from leastwise.data.io.column_parser import ColumnParser, replace_na_values
from leastwise.data.io.input_file import InputFile, Paths, expand_paths
from leastwise.data.io.numbers import contains_large_values
from leastwise.data.io.options import ReadOptions, validate_options
from leastwise.data.io.table import SAMPLE_ROWS, DtypeHints, RawBatch, ReadTask, Table
from leastwise.data.io.total_rows import drop_or_reject_totals
from leastwise.data.source import ColumnKind, ColumnRequest, Fingerprint, ParseOptions, Source, require_column
from leastwise.exceptions import DataError
from leastwise.messages import Message
from leastwise.parallel import ordered_map
from leastwise.progress import show_progress
from leastwise.text import format_count

_MAX_FILE_NOTES = 6
_ParserKey = tuple[str, str]  # (locale, column name)


def scan(paths: Paths, **options: Unpack[ReadOptions]) -> "FileSource":
    """Open a file, a glob, a list of those, or "-" (standard input). Only a sample of the rows is read now.

    sep: the field separator: one character, "tab" or "space".
    decimal: the decimal mark, "." or ",".
    encoding: the text encoding, such as "gbk".
    na: additional values to read as missing.
    names: the column names, for a file with no header.
    skip: the number of lines before the table.
    sheet: the name or the 1-based number of a workbook's sheet.
    date_format: a strftime format, such as "%d/%m/%Y".
    """
    config = validate_options(options)
    tables: dict[str, Table] = {}
    notes: list[Message] = []
    expanded_paths = expand_paths(paths)
    for path in expanded_paths:
        if (real_path := os.path.realpath(path)) in tables:
            notes.append(Message("duplicate_path", "{file} is given more than once, and is read once.", file=path))
            continue
        table = tables[real_path] = schema_inference.open_table(InputFile(path), config)
        drop_or_reject_totals(table)
        if len(expanded_paths) > 1:
            table.decimal_marks = schema_inference.detect_decimal_marks(table)
        if len(tables) > schema_inference.MAX_SAMPLED_FILES:
            table.release_sample()
    return FileSource(list(tables.values()), notes)


def _has_fingerprint(table: Table) -> bool:
    """Pipes have none. Nor do header-only files, which have equal hashes but no rows to count twice."""
    return table.file.is_rereadable and (table.row_count > 0 or not table.fits_in_sample or table.sheet is not None)


class FileSource(Source):
    """The concatenation of `tables`, with their columns matched by name."""

    def __init__(self, tables: Sequence[Table], notes: Sequence[Message] = ()) -> None:
        schema_inference.unify_column_names(tables)
        samples = schema_inference.collect_text_samples(tables)
        global_parsers = schema_inference.infer_parsers(tables, samples)
        self.columns = {
            name: schema_inference.merge_column_metadata(name, tables, parser)
            for name, parser in global_parsers.items()
        }
        self._parsers: dict[_ParserKey, ColumnParser] = {}
        self._ambiguous_keys: list[_ParserKey] = []
        self._scanned_keys: set[_ParserKey] = set()
        for locale, locale_tables in schema_inference.group_by_locale(tables).items():
            locale_samples, locale_parsers = samples, global_parsers
            if len(locale_tables) < len(tables):
                locale_samples = schema_inference.collect_text_samples(locale_tables)
                locale_parsers = schema_inference.infer_parsers(locale_tables, locale_samples)
            for name, parser in locale_parsers.items():
                kind = global_parsers[name].kind  # all files determine the kind, and each locale its own format
                is_compatible = kind is None or parser.kind == kind or (parser.kind is None and kind != "text")
                parser = self._parsers[locale, name] = parser if is_compatible else global_parsers[name]
                if name in locale_samples and parser.needs_inference(locale_samples[name]):
                    self._ambiguous_keys.append((locale, name))
        has_decimal_commas = any(parser.formats == (",",) for parser in self._parsers.values())
        self.parse_options = ParseOptions(tables[0].config.na, has_decimal_commas)
        self._notes = [*notes] + [
            Message("percentages", "Percentages in column {column!r} are read as fractions: 5% is 0.05.", column=name)
            for name, sample in samples.items()
            if self.columns[name].kind == "number" and not global_parsers[name].is_native_float
            if sample.str.contains("[%％]").any()
        ]
        self._set_tables(tables)

    def _set_tables(self, tables: Sequence[Table]) -> None:
        self._tables = tuple(tables)
        suffix = f" and {format_count(len(tables) - 1, 'other file')}" if len(tables) > 1 else ""
        self.name = tables[0].name + suffix
        self.row_count = sum(table.row_count for table in tables)
        self.is_rereadable = all(table.file.is_rereadable for table in tables)

    def _with_tables(self, tables: Sequence[Table]) -> "FileSource":
        source = copy.copy(self)
        source._parsers, source._scanned_keys = dict(self._parsers), set(self._scanned_keys)
        source._set_tables(tables)
        return source

    def split_by_file(self) -> list["FileSource"]:
        """Return a picklable source for each file, which parses its columns as this source does."""
        if self.is_rereadable and len(self._tables) > 1:
            for key in self._ambiguous_keys:
                self._resolve_parser(key)
        return [self._with_tables([table]) for table in self._tables]

    @property
    def paths(self) -> list[str]:
        return [table.file.path for table in self._tables]

    def select_files(self, mask: Sequence[bool]) -> "FileSource | None":
        flags = iter(mask)
        tables = [
            table
            for table in self._tables
            if (next(flags) if _has_fingerprint(table) else not table.file.is_rereadable)
        ]
        return self._with_tables(tables) if tables else None

    def with_parse_options(self, model_options: ParseOptions) -> "FileSource":
        config = self._tables[0].config
        added_na = [value for value in model_options.na if value not in config.na]
        new_config = config._replace(
            na=(*config.na, *added_na), model_has_decimal_commas=model_options.has_decimal_commas
        )
        if new_config == config:
            return self
        notes = list(self._notes)
        if added_na:
            notes.append(
                Message(
                    "inherited_na_values",
                    "Read {na_values:list} as missing, as in the model's training files.",
                    na_values=[repr(value) for value in added_na],
                )
            )
        return FileSource([table.with_config(new_config) for table in self._tables], notes)

    def drop_duplicate_files(self) -> "FileSource":
        size_counts = Counter(table.file.size for table in self._tables)
        originals: dict[object, Table] = {}
        notes = []
        for table in self._tables:
            needs_digest = table.file.is_rereadable and table.row_count and size_counts[table.file.size] > 1
            original = originals.setdefault(table.file.compute_digest() if needs_digest else id(table), table)
            if original is not table:
                notes.append(
                    Message(
                        "duplicate_file",
                        "{file} is a copy of {original}, and is counted once.",
                        file=table.name,
                        original=original.name,
                    )
                )
        if not notes:
            return self
        source = self._with_tables(list(originals.values()))
        source._notes = self._notes + notes[:_MAX_FILE_NOTES]
        return source

    def compute_fingerprints(self) -> tuple[Fingerprint, ...]:
        def compute_fingerprint(table: Table) -> Fingerprint:
            sheet_suffix = "" if table.sheet is None else f"#{table.sheet}"
            return Fingerprint(table.file.path + sheet_suffix, table.file.compute_digest() + sheet_suffix)

        return tuple(ordered_map(compute_fingerprint, list(filter(_has_fingerprint, self._tables))))

    def get_notes(self) -> tuple[Message, ...]:
        notes = [note for table in self._tables for note in table.notes]
        if (omitted_count := len(notes) - _MAX_FILE_NOTES) > 0:
            notes[_MAX_FILE_NOTES:] = [
                Message("file_notes_omitted", "Omitted {count:count more note} on the files.", count=omitted_count)
            ]
        return (*notes, *dict.fromkeys(self._notes))

    def read_sample(self, request: ColumnRequest) -> Block:
        table = next((table for table in self._tables if table.row_count), self._tables[0])
        block = self._parse_batch(table, table.read_sample_columns(_get_column_indices(table, request)), request)
        return block.take(slice(SAMPLE_ROWS)) if block.row_count > SAMPLE_ROWS else block

    def iter_blocks(self, request: ColumnRequest) -> Iterator[Block]:
        def read_block(item: tuple[Table, Callable[[], RawBatch]]) -> tuple[Block, int]:
            table, task = item
            batch = task()
            return self._parse_batch(table, batch, request), batch.file_bytes

        max_threads = min(table.max_threads for table in self._tables)
        total_bytes = sum(table.file.size for table in self._tables)
        row_offset = 0
        with show_progress(self.name, total_bytes or None, "B") as update_progress:
            for block, file_bytes in ordered_map(read_block, self._iter_tasks(request), max_threads):
                block.row_offset = row_offset
                row_offset += block.row_count
                if block.row_count > 2 * request.block_rows:
                    yield from block.split(block.row_count // request.block_rows)
                elif block.row_count:
                    yield block
                update_progress(file_bytes)
        if not row_offset:
            yield block

    def _iter_tasks(self, request: ColumnRequest) -> Iterator[tuple[Table, Callable[[], RawBatch]]]:
        text_names = {*request.labels, *request.verbatim}
        for table in self._tables:
            indices = _get_column_indices(table, request)
            parsers = {
                table.column_indices[name]: parser
                for name in request.numbers
                if (parser := self._parsers[table.locale, name]).is_native_float and name not in text_names
            }
            dtypes = {index: pl.Int64 if parser.has_large_integers else pl.Float64 for index, parser in parsers.items()}
            integer_indices = [index for index, parser in parsers.items() if parser.is_integer and table.is_text]
            for task in table.iter_tasks(indices):
                yield table, partial(_read_without_rounding, task, dtypes, integer_indices)

    def _resolve_parser(self, key: _ParserKey) -> ColumnParser:
        """Scan a column until a cell determines its format. Concurrent calls give the same result, so need no lock."""
        if key not in self._scanned_keys:
            (locale, name), parser = key, self._parsers[key]
            text_columns = (
                task({}).columns[table.column_indices[name]]
                for table in self._tables
                if table.is_text and table.locale == locale and name in table.column_indices
                for task in table.iter_tasks([table.column_indices[name]])
            )
            for texts in text_columns:
                parser = parser.infer_format(texts)
                if parser.is_resolved:
                    break
            self._parsers[key] = parser
            self._scanned_keys.add(key)
        return self._parsers[key]

    def _get_parser(self, name: str, table: Table, texts: pl.Series, kind: ColumnKind | None = None) -> ColumnParser:
        """Return the parser for `texts`, a batch of column `name`. `kind` overrides the inferred kind."""
        parser = self._parsers[table.locale, name].override_kind(kind)
        if not parser.needs_inference(texts):
            return parser
        if self.is_rereadable and table.is_text:
            return self._resolve_parser((table.locale, name)).override_kind(kind)
        return parser.infer_format(texts).override_kind(kind)

    def _parse_batch(self, table: Table, batch: RawBatch, request: ColumnRequest) -> Block:
        def get_column(name: str) -> pl.Series:
            return batch.columns[table.column_indices[name]]

        def create_cell_locator(name: str) -> Callable[[int], str]:
            return lambda row: f"{batch.locate_row(row)}, column {name!r}"

        columns: dict[str, pl.Series] = {}
        labels: dict[str, pl.Series] = {}
        for name in request.labels:
            column = get_column(name)
            if table.is_text:
                parser = self._get_parser(name, table, column, dict(request.label_kinds).get(name))
                labels[name] = parser.parse_labels(column, create_cell_locator(name)).alias(name)
            else:
                columns[name] = replace_na_values(column, table.config.na).alias(name)
        for name in request.numbers:
            column, kind = get_column(name), table.columns[name].kind
            if kind == "other":
                raise DataError(
                    "non_numeric_dtype",
                    "Column {column!r} of {file} is of type {dtype}. Save it with a numeric type.",
                    column=name,
                    file=table.name,
                    dtype=str(column.dtype),
                )
            if table.is_text or kind == "text":
                if name in columns:
                    labels[name] = columns[name]
                column = column if table.is_text else column.cast(pl.String)
                column = self._get_parser(name, table, column).parse_values(column, name, create_cell_locator(name))
            else:
                column = replace_na_values(column, table.config.na)
            columns[name] = column.alias(name)
        return Block(
            row_count=batch.row_count,
            columns=columns,
            locate_row=batch.locate_row,
            label_overrides=labels,
            verbatim_overrides={name: get_column(name).alias(name) for name in request.verbatim},
        )


def _get_column_indices(table: Table, request: ColumnRequest) -> list[int]:
    names = dict.fromkeys(request.numbers + request.labels + request.verbatim)
    for name in names:
        require_column(name, table.columns, table.name)
    return [table.column_indices[name] for name in names]


def _read_without_rounding(task: ReadTask, dtypes: DtypeHints, integer_indices: Sequence[int]) -> RawBatch:
    """Run `task`, and rerun it with Int64 for the columns at `integer_indices` that Float64 may have rounded."""
    batch = task(dtypes)
    overrides = {
        index: pl.Int64
        for index in integer_indices
        if batch.columns[index].dtype == pl.Float64 and contains_large_values(batch.columns[index])
    }
    return task({**dtypes, **overrides}) if overrides else batch
