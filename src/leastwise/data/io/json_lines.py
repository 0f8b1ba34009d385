"""The reader of JSON Lines. Values are read as text, and then parsed like the cells of a CSV file."""

import json
from collections.abc import Collection, Iterator
from typing import Any

import polars as pl

from leastwise.data.io.chunks import Chunk
from leastwise.data.io.table import (
    DtypeHints,
    RawBatch,
    build_empty_file_error,
    create_row_locator,
    require_column_limit,
)
from leastwise.data.io.text_table import TextTable
from leastwise.exceptions import DataError


class JsonLinesTable(TextTable):
    def _detect_column_names(self, text: str, sample: Chunk) -> list[str]:
        self._keys = list({key: None for row in self._iter_objects(sample) for key in row})
        if not self._keys:
            raise build_empty_file_error(self.name)
        require_column_limit(len(self._keys), self.name)
        return [key.encode(errors="replace").decode().strip() for key in self._keys]

    def _iter_objects(self, chunk: Chunk) -> Iterator[dict[str, Any]]:
        for line_number, line in enumerate(chunk.decode_text(self.name).split("\n"), chunk.first_line):
            if line.strip():
                try:
                    row = json.loads(line, parse_float=str, parse_int=str, parse_constant=str)
                except (ValueError, RecursionError):
                    row = None
                if not isinstance(row, dict):
                    raise DataError(
                        "invalid_json_line",
                        "{file}, line {line}: {excerpt!r} isn't a complete JSON object. "
                        "Save the data as JSON Lines, with one object per line, or as CSV.",
                        file=self.name,
                        line=line_number,
                        excerpt=line.strip()[:60],
                    )
                yield row

    def _parse_chunk(self, chunk: Chunk, indices: Collection[int], dtypes: DtypeHints) -> RawBatch:
        keys = {index: self._keys[index] for index in indices or [0]}
        try:
            columns = pl.read_ndjson(chunk.data, schema=dict.fromkeys(keys.values(), pl.String)).get_columns()
        except (pl.exceptions.PolarsError, UnicodeError):  # the json module accepts NaN, and locates an invalid line
            rows = list(self._iter_objects(chunk))
            columns = [pl.Series([_to_text(row.get(key)) for row in rows], dtype=pl.String) for key in keys.values()]
        line_numbers: range | list[int] = range(chunk.first_line, chunk.first_line + chunk.line_count)
        if len(columns[0]) < chunk.line_count:
            lines = chunk.data.split(b"\n")
            line_numbers = [number for number, line in enumerate(lines, chunk.first_line) if line.strip()]
        return RawBatch(
            row_count=len(columns[0]),
            columns={index: column.alias("") for index, column in zip(keys, columns, strict=True)},
            locate_row=create_row_locator(f"{self.name}, line", line_numbers),
            file_bytes=chunk.file_bytes,
        )


def _to_text(value: object) -> str | None:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # a JSON string can contain an unpaired surrogate
    return None if value is None else json.dumps(value)
