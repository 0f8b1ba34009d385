"""Finds the record and field boundaries of delimited text. A quoted field can contain separators and line breaks."""

import csv
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.data.io.chunks import CARRIAGE_RETURN, LINE_FEED, MAX_LINE_BYTES, Chunk
from leastwise.data.io.options import WHITESPACE_SEPARATOR
from leastwise.exceptions import DataError

QUOTE = ord('"')


class Record(NamedTuple):
    line: int  # the number of its first line
    cells: list[str]
    line_count: int = 1


def parse_records(lines: Iterable[str], separator: str, first_line: int, *, strict: bool = False) -> Iterator[Record]:
    """Parse `lines` with the csv module. It is slower than polars, but accepts `12" pipe` and spaces before a quote."""
    if csv.field_size_limit() < 2 * MAX_LINE_BYTES:
        csv.field_size_limit(2 * MAX_LINE_BYTES)
    if separator == WHITESPACE_SEPARATOR:
        lines = (line.replace("\t", " ").strip() for line in lines)
    terminated_lines = (line.removesuffix("\r").replace("\r", " ") + "\n" for line in lines)
    reader = csv.reader(terminated_lines, delimiter=separator, skipinitialspace=True, strict=strict)
    lines_read = 0
    for cells in reader:
        yield Record(first_line + lines_read, cells, reader.line_num - lines_read)
        lines_read = reader.line_num


def parse_chunk_records(chunk: Chunk, separator: str, file_name: str) -> Iterator[Record]:
    """Parse `chunk`. Raises DataError for an unclosed quote, which would merge the rows up to the next quote."""
    lines = chunk.decode_text(file_name).split("\n")[:-1]
    for record in parse_records(lines, separator, chunk.first_line):
        if record.line_count > 1:
            start = record.line - chunk.first_line
            try:
                list(parse_records(lines[start : start + record.line_count], separator, 0, strict=True))
            except csv.Error:
                raise _build_unclosed_quote_error(file_name, record.line) from None
        yield record


def _build_unclosed_quote_error(file_name: str, line: int) -> DataError:
    return DataError(
        "unclosed_quote",
        '{file}, line {line}: a cell has an opening quote (") but no closing quote. '
        "Close or remove the quote, and check that the file isn't truncated.",
        file=file_name,
        line=line,
    )


def _find_byte(data: bytes, byte: int) -> NDArray[np.intp]:
    return np.flatnonzero(np.frombuffer(data, np.uint8) == byte)


def find_well_formed_quotes(data: bytes, separator: str) -> NDArray[np.intp] | None:
    """Return the offsets of the quotes, or None unless each one opens a field, closes a field or is doubled."""
    if b'"' not in data:
        return np.empty(0, np.intp)
    byte_values, quotes = np.frombuffer(data, np.uint8), _find_byte(data, QUOTE)
    is_boundary = np.zeros(256, bool)
    is_boundary[[ord(separator), LINE_FEED, CARRIAGE_RETURN, QUOTE]] = True
    # Index -1 is the final line feed of `data`, so the first field needs no special case.
    if is_boundary[byte_values[quotes[::2] - 1]].all() and is_boundary[byte_values[quotes[1::2] + 1]].all():
        return quotes
    return None


def find_unquoted(data: bytes, byte: int, quotes: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the offsets of `byte` outside quoted fields. `quotes` is the result of `find_well_formed_quotes`."""
    offsets = _find_byte(data, byte)
    return offsets[np.searchsorted(quotes, offsets) % 2 == 0] if len(quotes) else offsets


def _find_last_record_end(data: bytes, separator: str) -> int:
    """Return the offset just after the last complete record."""
    quotes = find_well_formed_quotes(data, separator)
    if quotes is None:
        # The empty line after the final line feed is a separate record, unless a quote is still open.
        *_, last_record = parse_records(data.decode(errors="replace").split("\n"), separator, 0)
        return len(data) - len(data.split(b"\n", last_record.line)[-1])
    if len(quotes) % 2 == 0:
        return len(data)
    record_ends = find_unquoted(data, LINE_FEED, quotes)
    return int(record_ends[-1]) + 1 if len(record_ends) else 0


def align_chunks_to_records(chunks: Iterable[Chunk], separator: str, file_name: str) -> Iterator[Chunk]:
    """Move the boundaries of `chunks` to record boundaries, and drop blank lines at the end of the file."""
    remainder, remainder_line_count = b"", 0
    for chunk in chunks:
        data, first_line = remainder + chunk.data, chunk.first_line - remainder_line_count
        end = _find_last_record_end(data, separator)
        if end < len(data) and (chunk.is_last or len(data) - end > MAX_LINE_BYTES):
            raise _build_unclosed_quote_error(file_name, first_line + data.count(b"\n", 0, end))
        if end and not data[data.rfind(b"\n", 0, end - 1) + 1 : end].strip():
            content_end = len(data[:end].rstrip())
            end = data.find(b"\n", content_end) + 1 if content_end else 0
        line_count, remainder = remainder_line_count + chunk.line_count, data[end:]
        remainder_line_count = remainder.count(b"\n")
        yield chunk._replace(data=data[:end], first_line=first_line, line_count=line_count - remainder_line_count)
