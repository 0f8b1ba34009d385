"""Detects file formats, and infers the columns' types from a sample of the rows."""

import codecs
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from leastwise.data.io import columnar, workbook
from leastwise.data.io.column_parser import ColumnParser
from leastwise.data.io.delimited import DelimitedTable
from leastwise.data.io.input_file import InputFile
from leastwise.data.io.json_lines import JsonLinesTable
from leastwise.data.io.layout import LAYOUT_SAMPLE_LINES
from leastwise.data.io.options import ReaderConfig
from leastwise.data.io.table import Table
from leastwise.data.source import Column
from leastwise.messages import Message

MAX_SAMPLED_FILES = 8
_UNAMBIGUOUS_DECIMAL_PATTERNS = {
    ".": r"^[^\pL\d]*\d[\d,' ]*\.(?:\d\d?|\d{4,})[^\pL\d]*$",
    ",": r"^[^\pL\d]*\d[\d.' ]*,(?:\d\d?|\d{4,})[^\pL\d]*$",
}


def open_table(file: InputFile, config: ReaderConfig) -> Table:
    """Open `file` in the format of its first bytes, which also works for a pipe or a wrong suffix."""
    prefix = file.first_bytes.removeprefix(codecs.BOM_UTF8)
    if prefix.startswith(columnar.SIGNATURES) and not re.match(rb"(PAR1|ARROW1)[ -~\t]*\r?\n[ -~]{3}", prefix):
        return columnar.ColumnarTable(file, config)
    if prefix.startswith(workbook.SIGNATURES):
        return workbook.WorkbookTable(file, config)
    if re.match(rb'\s*(\[\s*)?\{\s*"', prefix) or re.search(r"(?i)\.(nd)?jsonl?(\.gz)?$", file.name):
        return JsonLinesTable(file, config)
    return DelimitedTable(file, config)


def unify_column_names(tables: Sequence[Table]) -> None:
    """Rename each column that differs only in case from a column of an earlier table."""
    known_names: dict[str, None] = {}
    for table in tables:
        unmatched_names = {name.casefold(): name for name in known_names if name not in table.columns}
        for name in [name for name in table.columns if name not in known_names]:
            if known_name := unmatched_names.pop(name.casefold(), None):
                table.columns[known_name] = table.columns.pop(name)
                table.column_indices[known_name] = table.column_indices.pop(name)
        known_names |= dict.fromkeys(table.columns)


def collect_text_samples(tables: Sequence[Table]) -> dict[str, pl.Series]:
    """Return each column's sample cells, concatenated over the text tables."""
    samples: dict[str, list[pl.Series]] = {}
    for table in tables[:MAX_SAMPLED_FILES]:
        if table.is_text:
            for name, index in table.column_indices.items():
                samples.setdefault(name, []).append(table.get_sample().columns[index])
    return {name: pl.concat(parts) if len(parts) > 1 else parts[0] for name, parts in samples.items()}


def infer_parsers(tables: Sequence[Table], samples: dict[str, pl.Series]) -> dict[str, ColumnParser]:
    """Return a parser for each column. `1.234` has a decimal point, unless decimal commas or semicolons occur."""
    initial_parser = ColumnParser(tables[0].config, assume_decimal_point=True)
    parsers = {name: initial_parser.infer_format(sample) for name, sample in samples.items()}
    has_decimal_commas = any(parser.formats == (",",) for parser in parsers.values())
    has_semicolons = any(table.separator == ";" for table in tables)
    if has_decimal_commas or has_semicolons or initial_parser.config.model_has_decimal_commas:
        strict_parsers = parsers | {
            name: replace(initial_parser, assume_decimal_point=False).infer_format(samples[name])
            for name, parser in parsers.items()
            if parser.kind is None or "." in parser.formats
        }
        if has_decimal_commas or not any(parser.formats == (".",) for parser in strict_parsers.values()):
            parsers = strict_parsers
    return {name: parsers.get(name, initial_parser) for table in tables for name in table.columns}


def merge_column_metadata(name: str, tables: Sequence[Table], parser: ColumnParser) -> Column:
    """Merge the metadata of column `name` over `tables`. A conflict becomes an error only if the column is used."""
    tables_with_column = [table for table in tables if name in table.columns]
    columns = [table.columns[name] for table in tables_with_column]
    tables_by_kind = {
        parser.kind if table.is_text and parser.kind else column.kind: table
        for table, column in zip(tables_with_column, columns, strict=True)
        if table.row_count and (parser.kind or not table.is_text)
    }
    problem = next((column.deferred_error for column in columns if column.deferred_error), None)
    if table_without_column := next((table for table in tables if name not in table.columns), None):
        problem = Message(
            "column_not_in_all_files",
            "{file} has a column {column!r} and {other_file} doesn't. Add the column, or don't use it.",
            file=tables_with_column[0].name,
            column=name,
            other_file=table_without_column.name,
        )
    elif len(tables_by_kind) > 1:
        problem = Message(
            "column_type_conflict",
            "Column {column!r} has conflicting types: {types:list}. Save the files with one type, or don't use it.",
            column=name,
            types=[
                Message("type_in_file", "{kind} in {file}", kind=kind, file=table.name)
                for kind, table in tables_by_kind.items()
            ],
        )
    is_fully_sampled = len(tables) <= MAX_SAMPLED_FILES and all(table.fits_in_sample for table in tables)
    is_empty = not tables_by_kind and is_fully_sampled and any(table.row_count for table in tables)
    return Column(
        kind=next(iter(tables_by_kind), columns[0].kind),
        epsilon=max(column.epsilon for column in columns),
        level_order=tuple(dict.fromkeys(level for column in columns for level in column.level_order)),
        is_excluded_from_dot=is_empty or columns[0].is_excluded_from_dot,
        deferred_error=problem,
    )


def detect_decimal_marks(table: Table) -> str:
    """Return the decimal marks of the unambiguous numbers in the first rows: "", ".", "," or ".,"."""
    if not table.is_text:
        return ""
    cells = pl.concat([column[:LAYOUT_SAMPLE_LINES] for column in table.get_sample().columns.values()])
    return "".join(mark for mark, pattern in _UNAMBIGUOUS_DECIMAL_PATTERNS.items() if cells.str.contains(pattern).any())


def group_by_locale(tables: Sequence[Table]) -> dict[str, list[Table]]:
    """Set each table's `locale` from its separator and decimal marks, and group the tables by it.

    `2.5` in one file doesn't determine the meaning of `1.234` in a file of another locale.
    """
    conventions = {(table.separator, table.decimal_marks) for table in tables if table.decimal_marks}
    convention_counts = Counter(separator for separator, _ in conventions)
    groups: dict[str, list[Table]] = {}
    for table in tables:
        table.locale = f"{table.separator} {table.decimal_marks if convention_counts[table.separator] > 1 else ''}"
        groups.setdefault(table.locale, []).append(table)
    return groups
