"""Detects a table's layout from its first rows: the separator, title lines, header and field count."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from leastwise.data.io.column_parser import NUMERIC_NA_VALUES
from leastwise.data.io.numbers import CURRENCY_PATTERN
from leastwise.data.io.options import WHITESPACE_SEPARATOR, ReaderConfig
from leastwise.data.io.records import Record, parse_records
from leastwise.data.io.table import build_empty_file_error
from leastwise.exceptions import DataError
from leastwise.messages import Message

LAYOUT_SAMPLE_LINES = 200
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE_SEPARATOR)  # on a tie, the earlier one is chosen
_MAX_SAMPLED_COLUMNS = 64
# Deliberately permissive: it only has to distinguish numbers, dates and booleans from column names.
_VALUE_PATTERN = re.compile(
    rf"(?i)[-+−(]?(?:{CURRENCY_PATTERN})? ?[-+−]?[.,]?\d[-\d.,'\s/:+年月日]*"
    rf"(?:[et][-+]?\d[-\d:.+]*z?)? ?(?:%|{CURRENCY_PATTERN})?\)?|true|false|[-+]?inf"
)
_NUMBER_PATTERN = re.compile(r"[-+]?\d+(?:[ ,.]\d{3})*(?:[.,]\d+)?")
_NUMBER_LIST_PATTERN = re.compile(r"[-+]?[\d.]+(?: +[-+]?[\d.]+)+")
# Cell types, one character each, so that the types of a row form a string.
_VALUE, _TEXT, _MISSING = "v", "t", " "


class Layout(NamedTuple):
    names: list[str]  # "" for a column with no name in the header
    first_data_line: int
    field_count: int  # per row; any fields beyond `names` are empty
    notes: list[Message]


def detect_separator(lines: Sequence[str]) -> str:
    """Return the separator that gives the most `lines` the same field count."""
    lines = [line.strip("\r ") for line in lines if line.strip()]
    lines = [line for line in lines if not line.startswith("#")] or lines
    if len(lines) > 1 and _NUMBER_PATTERN.fullmatch(lines[-1]) and not re.search(r"[\t;|,]", lines[0]):
        has_title = any(re.search(r"[\t;|,]", line) and not _NUMBER_PATTERN.fullmatch(line) for line in lines)
        if not has_title and (" " not in lines[0] or " " not in lines[-1]):
            return ";"  # a single column, in which any commas are part of the numbers
    scores = {separator: _score_separator(lines, separator) for separator in _SEPARATORS}
    best_separator = max(scores, key=scores.__getitem__)
    return best_separator if scores[best_separator] else ","


def _score_separator(lines: Sequence[str], separator: str) -> float:
    """Return a score from 0 to 1 for how consistently `separator` splits `lines`."""
    if not any(separator in line for line in lines):
        return 0
    rows = [record.cells for record in parse_records(lines, separator, 0)]
    field_count = _find_modal_count([len(row) for row in rows])
    matching_rows = [row[:_MAX_SAMPLED_COLUMNS] for row in rows if len(row) == field_count]
    if field_count < 2:
        return 0.4 * (len(rows[0]) > 1 and separator != WHITESPACE_SEPARATOR)  # a header above malformed rows
    match_fraction = len(matching_rows) / len(rows)
    if separator == WHITESPACE_SEPARATOR:  # spaces also occur in names, in text and in rows with other separators
        clean_count = sum(
            all(_NUMBER_PATTERN.fullmatch(cell) or not re.search("[,;|]", cell) for cell in row)
            for row in matching_rows
        )
        is_table = match_fraction == 1 or any(map(_VALUE_PATTERN.fullmatch, matching_rows[-1]))
        return is_table * (clean_count + 0.1 * (len(matching_rows) - clean_count)) / len(rows)
    has_number_list = any(
        _NUMBER_LIST_PATTERN.fullmatch(cell) and not _NUMBER_PATTERN.fullmatch(cell) for cell in matching_rows[-1]
    )
    return match_fraction * (0.99 if has_number_list and separator == "\t" else 1)


def _find_modal_count(field_counts: Sequence[int]) -> int:
    """Return the mode of the second half of `field_counts`, which excludes title lines."""
    return Counter(field_counts[len(field_counts) // 2 :]).most_common(1)[0][0]


def detect_layout(records: Sequence[Record], config: ReaderConfig, file_name: str, separator: str | None) -> Layout:
    """Detect the layout from a file's first `records`. `separator` is None for a workbook."""
    rows = [record._replace(cells=[cell.strip() for cell in record.cells]) for record in records]
    rows = [row for row in rows if any(row.cells)]
    if not rows:
        raise build_empty_file_error(file_name, config.skip)
    field_count = _find_modal_count([len(row.cells) for row in rows])
    start, has_header = _find_table_start(rows, field_count, config)
    first_row, data_rows = rows[start], rows[start + has_header :]
    notes = []
    if start:
        notes.append(
            Message(
                "title_lines_skipped",
                "Skipped {line_count:count line} above the table in {file}.",
                line_count=first_row.line - 1,
                file=file_name,
            )
        )
    if config.names:
        names = list(config.names)
        _require_name_count(len(names), first_row, file_name)
        if has_header and names != first_row.cells:
            notes.append(
                Message(
                    "header_replaced",
                    "[[names]] replaces the header in line {line} of {file}.",
                    line=first_row.line,
                    file=file_name,
                )
            )
    elif has_header:
        names = [first_row.cells[0].removeprefix("# "), *first_row.cells[1:]]
        if separator == WHITESPACE_SEPARATOR and names[0] == "#" and len(names) == field_count + 1:
            del names[0]
        if len(names) + 1 == field_count and _has_row_names(data_rows, separator):
            names.insert(0, "")
            notes.append(
                Message(
                    "row_names",
                    "The header of {file} has one field fewer than the rows, so the first column is read as row names.",
                    file=file_name,
                )
            )
    else:
        names = [f"c{index + 1}" for index in range(len(first_row.cells) if len(rows) < 3 else field_count)]
        notes.append(
            Message(
                "no_header",
                "{file} has no header, so its columns are c1 to c{column_count}. Pass [[names]] to name them.",
                file=file_name,
                column_count=len(names),
            )
        )
    first_data_line = first_row.line + first_row.line_count * has_header
    # Every row, or only the header, can have trailing separators.
    padded_count = sum(len(row.cells) == field_count and not any(row.cells[len(names) :]) for row in data_rows)
    if 2 * padded_count > len(data_rows) and not any(names[field_count:]):
        return Layout(names[:field_count], first_data_line, field_count, notes)
    return Layout(names, first_data_line, len(names), notes)


def _require_name_count(name_count: int, first_row: Record, file_name: str) -> None:
    """Require a name for each field of `first_row`, except for empty trailing fields."""
    min_count = max(index for index, cell in enumerate(first_row.cells) if cell) + 1
    if not min_count <= name_count <= len(first_row.cells):
        raise DataError(
            "name_count_mismatch",
            "[[names]] has {name_count:count name}, but {file}, line {line} has {field_count:count field}. "
            "Pass a name for each column.",
            name_count=name_count,
            file=file_name,
            line=first_row.line,
            field_count=len(first_row.cells),
        )


def _find_table_start(rows: Sequence[Record], field_count: int, config: ReaderConfig) -> tuple[int, bool]:
    """Return the index of the table's first row, and whether it is a header: text above columns of values."""
    na_values = {*NUMERIC_NA_VALUES, *(value.lower() for value in config.na)}
    row_types = [
        "".join(
            _VALUE if _VALUE_PATTERN.fullmatch(cell[:64]) else _MISSING if cell.lower() in na_values else _TEXT
            for cell in row.cells[:_MAX_SAMPLED_COLUMNS]
        ).ljust(_MAX_SAMPLED_COLUMNS, _MISSING)
        for row in rows
    ]
    column_types = ["".join(types) for types in zip(*row_types[len(row_types) // 2 :], strict=True)]
    value_columns = [index for index, types in enumerate(column_types) if types.count(_VALUE) > types.count(_TEXT)]
    nonempty_column_count = sum(bool(types.strip(_MISSING)) for types in column_types)
    value_column_types = ["".join(types[index] for index in value_columns) for types in row_types]

    def has_text(index: int) -> bool:
        return _TEXT in value_column_types[index]

    def has_value(index: int) -> bool:
        return _VALUE in value_column_types[index]

    def spans_table(index: int) -> bool:
        cells = rows[index].cells
        return len(cells) >= min(2, field_count) and 2 * sum(map(bool, cells)) >= nonempty_column_count

    def is_text_row(index: int) -> bool:
        return index < len(rows) and spans_table(index) and has_text(index) and not has_value(index)

    def is_data_row(index: int) -> bool:
        is_complete = len(rows[index].cells) == field_count and spans_table(index)
        return is_complete and has_value(index) and not has_text(index) and not is_text_row(index + 1)

    def score_header(index: int) -> tuple[int, ...]:
        cells = rows[index].cells
        blank_lines_above = rows[index].line - rows[0].line - index  # a blank line separates titles from the table
        return (
            value_column_types[index].count(_TEXT),
            len(cells) == field_count,
            not cells[0].startswith("#"),
            row_types[index].count(_TEXT),
            blank_lines_above,
        )

    row_indices = range(len(rows))
    if config.skip is not None or not value_columns:
        if config.names:
            return 0, is_text_row(0) or tuple(rows[0].cells) == config.names
        start = 0 if config.skip is not None else next(filter(spans_table, row_indices), 0)
        return start, not has_value(start) or has_text(start) or _has_numeric_header(rows[start:])
    first_data_row = next(filter(is_data_row, row_indices), len(rows))
    candidates = [index for index in range(first_data_row) if spans_table(index) and has_text(index)]
    header = max(candidates, key=score_header, default=None)
    start = next(index for index in row_indices if has_value(index) or spans_table(index))
    if header is not None and (not config.names or (is_text_row(header) and header <= start)):
        return header, True
    is_header = _VALUE not in row_types[start] and has_text(start)
    return start, not config.names and (is_header or _has_numeric_header(rows[start:]))


def _has_numeric_header(rows: Sequence[Record]) -> bool:
    """Return whether the first row is consecutive years, or 0, 1, ... as pandas writes, and the next rows aren't."""
    cells = rows[0].cells
    start = next((index for index, cell in enumerate(cells) if re.fullmatch(r"0|(19|20)\d\d", cell)), None)
    if start is None or len(cells) < 3 or len(cells) - start < 2 or any(map(_VALUE_PATTERN.fullmatch, cells[:start])):
        return False
    if cells[start:] != [str(int(cells[start]) + offset) for offset in range(len(cells) - start)]:
        return False
    header_pattern = r"\d+" if cells[start] == "0" else r"(19|20)\d\d"
    next_rows = [row.cells[start:] for row in rows[1:4]]
    return bool(next_rows) and not any(re.fullmatch(header_pattern, cell) for row in next_rows for cell in row)


def _has_row_names(data_rows: Sequence[Record], separator: str | None) -> bool:
    """Return whether the first column holds row names, for which R's write.table writes no header field.

    In a comma-separated file, the extra field is as likely to come from an unquoted comma in a number.
    """
    first_cells = [row.cells[0] for row in data_rows]
    if len(data_rows) < 3 or not any(row.cells[-1] for row in data_rows) or len(set(first_cells)) < len(first_cells):
        return False
    is_row_number = first_cells == [str(index + 1) for index in range(len(first_cells))]
    return is_row_number or (separator != "," and not any(map(_VALUE_PATTERN.fullmatch, first_cells)))
