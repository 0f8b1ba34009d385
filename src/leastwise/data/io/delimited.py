"""The reader of delimited text. polars parses each chunk, and the csv module those that polars could misread."""

import itertools
from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np
import polars as pl
from numpy.typing import NDArray

from leastwise.data.io.chunks import LINE_FEED, Chunk, count_byte
from leastwise.data.io.column_parser import CSV_NULL_VALUE
from leastwise.data.io.layout import LAYOUT_SAMPLE_LINES, detect_layout, detect_separator
from leastwise.data.io.options import WHITESPACE_SEPARATOR
from leastwise.data.io.records import (
    Record,
    align_chunks_to_records,
    find_unquoted,
    find_well_formed_quotes,
    parse_chunk_records,
    parse_records,
)
from leastwise.data.io.table import DtypeHints, RawBatch, create_row_locator, require_column_limit
from leastwise.data.io.text_table import TextTable
from leastwise.exceptions import DataError


class DelimitedTable(TextTable):
    separator: str

    def _detect_column_names(self, text: str, sample: Chunk) -> list[str]:
        blank_line_count = text.count("\n", 0, len(text) - len(text.lstrip()))
        lines = text.split("\n", blank_line_count + LAYOUT_SAMPLE_LINES)[:-1]
        self.separator = self.config.sep or detect_separator(lines)
        records = list(parse_records(lines, self.separator, sample.first_line))
        require_column_limit(max((len(record.cells) for record in records), default=0), self.name)
        self._layout = detect_layout(records, self.config, self.name, self.separator)
        self.notes = self._layout.notes
        return self._layout.names

    def _iter_data_chunks(self, line_chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        first_chunk = next(line_chunks)
        first_chunk = first_chunk.skip_lines(self._layout.first_data_line - first_chunk.first_line)
        return align_chunks_to_records(itertools.chain([first_chunk], line_chunks), self.separator, self.name)

    def _parse_chunk(self, chunk: Chunk, indices: Collection[int], dtypes: DtypeHints) -> RawBatch:
        data = chunk.data
        if self.separator == WHITESPACE_SEPARATOR and b'"' not in data:
            data = _collapse_whitespace(data)
        quotes = find_well_formed_quotes(data, self.separator)
        if data and quotes is not None and not (self.separator == WHITESPACE_SEPARATOR and len(quotes)):
            # If polars can't parse a cell as a number, the second attempt reads every column as text.
            for attempt in (dtypes, {}) if dtypes else ({},):
                with suppress(pl.exceptions.PolarsError):
                    if batch := self._parse_with_polars(chunk._replace(data=data), quotes, indices, attempt):
                        return batch
                    break
        return self._parse_with_csv_module(chunk, indices)

    def _parse_with_polars(
        self, chunk: Chunk, quotes: NDArray[np.intp], indices: Collection[int], dtypes: DtypeHints
    ) -> RawBatch | None:
        """Return None if a row has the wrong field count, because polars silently pads or truncates such a row."""
        data, field_count = chunk.data, self._layout.field_count
        read_indices = sorted({*indices, *range(self._column_count - 1, field_count)})
        null_values = {str(index): CSV_NULL_VALUE for index in dtypes}
        frame = pl.read_csv(
            data,
            has_header=False,
            separator=self.separator,
            schema={str(index): dtypes.get(index, pl.String) for index in range(field_count)},
            null_values=null_values if null_values and b"N" in data else None,
            columns=read_indices if len(read_indices) < field_count else None,
        )
        if any(frame[str(index)].count() for index in range(self._column_count, field_count)):
            return None
        line_numbers: range | NDArray[np.intp] = range(chunk.first_line, chunk.first_line + frame.height)
        if frame.height != chunk.line_count or not self._is_rectangular(frame, data, has_quotes=len(quotes) > 0):
            row_ends = find_unquoted(data, LINE_FEED, quotes)
            if len(row_ends) != frame.height:
                return None
            row_starts = np.append(0, row_ends[:-1] + 1)
            separators = find_unquoted(data, ord(self.separator), quotes)
            field_counts = np.diff(np.searchsorted(separators, row_ends), prepend=0) + 1
            is_data_row = np.ones(len(row_ends), bool)
            if field_count > 1:
                blank_bytes = b' \t\r"' + self.separator.encode()
                for row in _find_blank_rows(frame):
                    is_data_row[row] = bool(data[row_starts[row] : row_ends[row]].strip(blank_bytes))
            if (field_counts[is_data_row] != field_count).any():
                return None
            line_ends = np.flatnonzero(np.frombuffer(data, np.uint8) == LINE_FEED)
            frame = frame.filter(is_data_row)
            line_numbers = chunk.first_line + np.searchsorted(line_ends, row_starts[is_data_row])
        columns = dict(zip(read_indices, frame.rechunk().get_columns(), strict=True))
        return RawBatch(frame.height, columns, create_row_locator(f"{self.name}, line", line_numbers), chunk.file_bytes)

    def _is_rectangular(self, frame: pl.DataFrame, data: bytes, *, has_quotes: bool) -> bool:
        """Return True if cheap checks prove that no row is short, long or blank. False is inconclusive."""
        field_count = self._layout.field_count
        no_long_rows = frame.width == field_count  # polars rejects long rows only if it reads every column
        no_short_rows = not _is_blank(frame[:, -1]).any()
        if no_long_rows and no_short_rows:
            return True
        if not no_short_rows and (not no_long_rows or has_quotes or len(_find_blank_rows(frame))):
            return False
        # One of the two is excluded, so the expected separator count excludes the other.
        return count_byte(data, ord(self.separator)) == frame.height * (field_count - 1)

    def _parse_with_csv_module(self, chunk: Chunk, indices: Collection[int]) -> RawBatch:
        rows, line_numbers = [], []
        for record in parse_chunk_records(chunk, self.separator, self.name):
            if "".join(record.cells).strip():
                self._require_field_count(record)
            elif self._layout.field_count > 1:
                continue
            rows.append(record.cells + [""] * (self._column_count - len(record.cells)))
            line_numbers.append(record.line)
        columns = {index: pl.Series([row[index] or None for row in rows], dtype=pl.String) for index in indices}
        locate_row = create_row_locator(f"{self.name}, line", np.array(line_numbers))
        return RawBatch(len(rows), columns, locate_row, chunk.file_bytes)

    def _require_field_count(self, record: Record) -> None:
        names, count = self._layout.names, len(record.cells)
        if count > self._layout.field_count or (count > len(names) and "".join(record.cells[len(names) :]).strip()):
            raise DataError(
                "too_many_fields",
                "{file}, line {line} has {field_count:count field} and should have {expected_count}: "
                "{cell!r} has no column. Put quotes around a cell that contains {separator!r}. "
                "If the layout was detected incorrectly, pass [[sep]] or [[skip]].",
                file=self.name,
                line=record.line,
                field_count=count,
                expected_count=len(names),
                cell=record.cells[len(names)][:60],
                separator=self.separator,
            )
        if count < len(names) and any(names[count:]):
            raise DataError(
                "too_few_fields",
                "{file}, line {line} has {field_count:count field} and should have {expected_count}: "
                "it ends at {cell!r}, before column {column!r}. Complete or remove the row, and check that the file "
                "isn't truncated. If the layout was detected incorrectly, pass [[sep]] or [[skip]].",
                file=self.name,
                line=record.line,
                field_count=count,
                expected_count=len(names),
                cell=record.cells[-1][:60],
                column=names[count],
            )


def _is_blank(column: pl.Series) -> pl.Series:
    return column.is_null() if column.dtype != pl.String else (column.str.strip_chars() == "").fill_null(True)


def _find_blank_rows(frame: pl.DataFrame) -> NDArray[np.intp]:
    return np.flatnonzero(np.logical_and.reduce([_is_blank(column).to_numpy() for column in frame]))


def _collapse_whitespace(data: bytes) -> bytes:
    """Reduce whitespace to one space between fields, and none at the start or end of a line."""
    byte_values = np.frombuffer(data.translate(bytes.maketrans(b"\t\r", b"  ")), np.uint8)
    next_values = np.roll(byte_values, -1)
    is_redundant = (byte_values == ord(" ")) & ((next_values == ord(" ")) | (next_values == LINE_FEED))
    return bytes(byte_values[~is_redundant].data).replace(b"\n ", b"\n").removeprefix(b" ")
