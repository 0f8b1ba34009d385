"""Detects rows of totals in exported tables. Read as data, such a row would dominate the fit."""

import itertools
import re

import numpy as np
import polars as pl

from leastwise.data.io.numbers import parse_numbers
from leastwise.data.io.table import RawBatch, Table
from leastwise.exceptions import DataError
from leastwise.messages import Message

_TOTAL_KEYWORDS = (
    r"(?:grand |sub-?)?total(?:s|es?| général| general| geral)?|totaal|sum|summe|gesamt(?:summe|ergebnis)?|insgesamt"
    r"|итого|合计|总计|汇总|合計|總計|総計"
)
_MEAN_KEYWORDS = r"average|mean|mittelwert|durchschnitt|moyenne|平均值?"
_KEYWORD_PATTERN = re.compile(rf"(?i){_TOTAL_KEYWORDS}|{_MEAN_KEYWORDS}")
_LABEL_PATTERN = re.compile(rf"(?i)(?:{_TOTAL_KEYWORDS}|{_MEAN_KEYWORDS})\s*[:：]?")
_LABEL_PREFIX_PATTERN = re.compile(rf"(?i)(?:{_TOTAL_KEYWORDS})\b")  # matches `Total 2026`, but also a company name
_MAX_TAIL_BYTES = 1 << 16
_LABEL_COLUMN_COUNT = 2


def get_last_line(data: bytes) -> bytes:
    """Return the last non-blank line within the final _MAX_TAIL_BYTES of `data`."""
    return data[-_MAX_TAIL_BYTES:].rstrip(b' \t\r\n,;|"').rpartition(b"\n")[2]


def contains_total_keyword(line: bytes) -> bool:
    return _KEYWORD_PATTERN.search(line.decode(errors="replace")) is not None


def _find_last_row_label(batch: RawBatch) -> tuple[pl.Series, str]:
    """Return the column and the text of the first non-blank cell in the last row."""
    for column in batch.columns.values():
        if label := (column[-1] or "").strip():
            return column, label
    return pl.Series(), ""


def _ends_with_sum(column: pl.Series) -> bool:
    """Return whether the last cell is the sum of the others, with either decimal mark."""
    for decimal_mark in ".,":
        values = parse_numbers(column.str.strip_chars(), decimal_mark)
        total, addends = values[-1], values[:-1].drop_nulls().to_numpy()
        if total is None or np.count_nonzero(addends) < 2 or not np.isfinite(addends).all():
            continue
        # Exports often round the cells after the total was computed.
        if abs(addends.sum() - total) < min(1e-4 * abs(total), 0.1 * np.abs(addends).mean()):
            return True
    return False


def _contains_column_sum(batch: RawBatch, row: int) -> bool:
    """Return whether any cell of `row` is the sum of the cells above it."""
    return any(_ends_with_sum(column[: row + 1]) for column in batch.columns.values())


def reject_labelled_last_row(batch: RawBatch) -> None:
    """Raise DataError if the last row has a label such as `Total`, unless other rows have the same label."""
    column, label = _find_last_row_label(batch) if batch.row_count else (pl.Series(), "")
    if _LABEL_PATTERN.fullmatch(label) and (column.str.strip_chars() == label).sum() == 1:
        raise DataError(
            "labelled_total_row",
            "{location} ({label!r}) looks like a row of totals, which would be read as data. "
            "Delete the row or, if it is data, move it up so that it isn't the last.",
            location=batch.locate_row(batch.row_count - 1),
            label=label,
        )


def _reject_subtotals(sample: RawBatch) -> None:
    """Raise DataError for subtotals, or totals above a footer. Only the first columns are searched for labels."""
    for column in itertools.islice(sample.columns.values(), _LABEL_COLUMN_COUNT):
        rows = column.str.contains(rf"(?i)^\s*(?:{_TOTAL_KEYWORDS})\s*[:：]?\s*$").arg_true()
        if len(rows) and _contains_column_sum(sample, rows[0]):
            raise DataError(
                "subtotal_row",
                "{location} ({label!r}) holds the totals of the rows above, and would be read as data. "
                "Delete it, and any other rows of totals, averages or comments.",
                location=sample.locate_row(rows[0]),
                label=column[rows[0]],
            )


def _reject_unlabelled_last_row(sample: RawBatch) -> None:
    """Raise DataError if the last row contains only column sums, as a spreadsheet's AutoSum writes."""
    columns = [column for column in sample.columns.values() if (column[-1] or "").strip()]
    if len(columns) < 2 or not all(map(_ends_with_sum, columns)):
        return
    # 0, 1, 2, 3 and doubling sequences also end with their sum, so more evidence is required.
    has_null_only_in_last_row = any(
        column.null_count() == 1 and column[-1] is None for column in sample.columns.values()
    )
    magnitudes = (parse_numbers(column.str.strip_chars(), mark).abs() for column in columns for mark in ".,")
    is_outlier = ((2.5 * values[:-1] < (values[-1] or 0)).all() for values in magnitudes if values[:-1].count())
    if has_null_only_in_last_row or any(is_outlier):
        raise DataError(
            "unlabelled_total_row",
            "{location} holds the sums of the rows above, and would be read as data. "
            "Delete the row or, if it is data, move it up so that it isn't the last.",
            location=sample.locate_row(sample.row_count - 1),
        )


def drop_or_reject_totals(table: Table) -> None:
    """Drop a last row of totals, or raise DataError for a suspected one.

    The row is dropped only if the sums confirm its label, which requires `table.fits_in_sample`.
    """
    if not (table.is_text and table.row_count > 2):
        return
    sample = table.get_sample()
    label = _find_last_row_label(sample)[1] if table.fits_in_sample else ""
    if _LABEL_PREFIX_PATTERN.match(label) and _contains_column_sum(sample, sample.row_count - 1):
        table.drop_last_row()
        table.notes.append(
            Message(
                "total_row_dropped",
                "{location} ({label!r}) holds the totals of the rows above, and is excluded.",
                location=sample.locate_row(sample.row_count - 1),
                label=label,
            )
        )
        return
    _reject_subtotals(sample)
    if label:
        reject_labelled_last_row(sample)
        _reject_unlabelled_last_row(sample)
