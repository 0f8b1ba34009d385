"""Reads a text file as UTF-8 chunks of complete lines, with their line numbers."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from leastwise.data.io.input_file import InputFile
from leastwise.exceptions import DataError

SAMPLE_BYTES = 1 << 19
MIN_SAMPLE_LINES = 32  # the sample of a wide table grows to this many lines
CHUNK_BYTES = 1 << 23
MAX_LINE_BYTES = 1 << 24
LINE_FEED, CARRIAGE_RETURN = b"\n\r"


class Chunk(NamedTuple):
    data: bytes  # empty, or ending in a line feed
    first_line: int
    line_count: int
    file_bytes: int  # the bytes of the file that it consumed, for progress reporting
    is_last: bool

    def skip_lines(self, count: int) -> "Chunk":
        """Return the chunk without its first `count` lines."""
        count = min(count, self.line_count)
        data = self.data.split(b"\n", count)[-1]
        return self._replace(data=data, first_line=self.first_line + count, line_count=self.line_count - count)

    def decode_text(self, file_name: str) -> str:
        try:
            return self.data.decode()
        except UnicodeDecodeError as error:
            raise DataError(
                "invalid_utf8",
                "{file} isn't UTF-8 text (line {line}). Specify its encoding, as in [[encoding=gbk]] (others are "
                "big5, utf-16 and cp1252), or save it as UTF-8. If it is a binary file, export it as CSV.",
                file=file_name,
                line=self.first_line + self.data.count(b"\n", 0, error.start),
            ) from None


def count_byte(data: bytes, byte: int) -> int:
    # Ten times as fast as bytes.count, and it releases the GIL.
    byte_values, step = np.frombuffer(data, np.uint8), 1 << 18
    return sum(int(np.count_nonzero(byte_values[start : start + step] == byte)) for start in range(0, len(data), step))


def _replace_bare_carriage_returns(data: bytes) -> bytes:
    """Replace CR line endings, which polars doesn't support, with LF. A final CR stays, because its LF can follow."""
    if b"\r" not in data:
        return data
    byte_values = np.frombuffer(data, np.uint8)
    if (byte_values[np.flatnonzero(byte_values[:-1] == CARRIAGE_RETURN) + 1] == LINE_FEED).all():
        return data
    return re.sub(rb"\r(?=[^\n])", b"\n", data)


def _iter_utf8_buffers(file: InputFile, encoding: str) -> Iterator[tuple[bytes, int, bool]]:
    """Yield (UTF-8 data, bytes of the file consumed, whether it is the last buffer)."""
    with file.open() as (stream, hasher):
        reader = stream if encoding == "utf-8" else io.TextIOWrapper(stream, encoding, newline="")
        read_size, stream_offset, file_offset, is_last = SAMPLE_BYTES, 0, 0, False
        while not is_last:
            try:
                # Reading exactly to the end of a line avoids a copy of the buffer.
                read_size += file.count_bytes_to_line_end(stream_offset + read_size) if reader is stream else 0
                buffer = reader.read(read_size)
                stream_offset, is_last = stream_offset + len(buffer), len(buffer) < read_size
                data = buffer if isinstance(buffer, bytes) else buffer.encode()
            except UnicodeError as error:
                raise DataError(
                    "wrong_encoding",
                    "{file} isn't {encoding} text ({reason}). Try another value for [[encoding]].",
                    file=file.name,
                    encoding=encoding,
                    reason=str(error),
                ) from None
            yield data if file_offset else data.removeprefix(codecs.BOM_UTF8), hasher.bytes_read - file_offset, is_last
            read_size, file_offset = CHUNK_BYTES, hasher.bytes_read


def iter_line_chunks(file: InputFile, encoding: str, skip_count: int) -> Iterator[Chunk]:
    """Yield the lines after the first `skip_count`. There is at least one chunk, and the first is the sample."""
    remainder, line, file_bytes, is_sample = b"", 1, 0, True
    for buffer, consumed_bytes, is_last in _iter_utf8_buffers(file, encoding):
        data = _replace_bare_carriage_returns(remainder + buffer)
        file_bytes += consumed_bytes
        if is_last and data and not data.endswith(b"\n"):
            data += b"\n"
        if len(data) > MAX_LINE_BYTES and data.find(b"\n", 0, MAX_LINE_BYTES) < 0:
            raise DataError(
                "line_too_long",
                "{file}, line {line} is longer than the limit of {limit_megabytes} MB. "
                "Check that the file is a table, with one row per line.",
                file=file.name,
                line=line,
                limit_megabytes=MAX_LINE_BYTES >> 20,
            )
        end, line_count = data.rfind(b"\n") + 1, count_byte(data, LINE_FEED)
        is_too_short = is_sample and line + line_count <= skip_count + MIN_SAMPLE_LINES and len(data) < MAX_LINE_BYTES
        if not is_last and (not line_count or is_too_short):
            remainder = data
            continue
        chunk = Chunk(data=data[:end], first_line=line, line_count=line_count, file_bytes=file_bytes, is_last=is_last)
        if line <= skip_count:
            chunk = chunk.skip_lines(skip_count - line + 1)
        remainder, line = data[end:], line + line_count
        if chunk.line_count or is_last:
            yield chunk
            file_bytes, is_sample = 0, False
