"""The base class of the line-based formats, which read a sample when opened and then stream chunks."""

import itertools
from abc import abstractmethod
from collections.abc import Collection, Iterator
from functools import partial

from leastwise.data.io.chunks import Chunk, iter_line_chunks
from leastwise.data.io.input_file import InputFile
from leastwise.data.io.options import ReaderConfig
from leastwise.data.io.table import DtypeHints, RawBatch, ReadTask, Table
from leastwise.data.io.total_rows import contains_total_keyword, get_last_line, reject_labelled_last_row
from leastwise.exceptions import DataError


class TextTable(Table):
    def __init__(self, file: InputFile, config: ReaderConfig) -> None:
        super().__init__(file, config)
        line_chunks = self._iter_line_chunks()
        sample_chunk = next(line_chunks)
        text = sample_chunk.decode_text(self.name)
        if "\0" in text.partition("\n")[0] or text.count("\0") > len(text) / 20:  # a few NULs in cells are allowed
            raise DataError(
                "binary_file",
                "{file} is a binary file, or isn't UTF-8 text. Export it as CSV, Parquet or xlsx, or "
                "specify its encoding, as in [[encoding=utf-16]] or [[encoding=gbk]].",
                file=self.name,
            )
        if sample_chunk.is_last:
            next(line_chunks, None)  # exhausting the iterator closes the file and caches its digest
        names = self._detect_column_names(text, sample_chunk)
        self._column_count = len(names)
        data_chunks = self._iter_data_chunks(itertools.chain([sample_chunk], line_chunks))
        first_chunk = next(data_chunks)
        self._sample = self._parse_all_columns(first_chunk)
        # A pipe can't be rewound, so its pass continues after the sample.
        self._unread_chunks = None if file.is_rereadable else data_chunks
        self.fits_in_sample = first_chunk.is_last
        scale = 1 if first_chunk.is_last else max(file.size / max(first_chunk.file_bytes, 1), 1)
        self.row_count = round(self._sample.row_count * scale)
        self._register_columns(names)

    def _iter_line_chunks(self) -> Iterator[Chunk]:
        return iter_line_chunks(self.file, self.config.encoding, self.config.skip or 0)

    def _parse_all_columns(self, chunk: Chunk) -> RawBatch:
        return self._parse_chunk(chunk, range(self._column_count), {})

    def _read_sample(self) -> RawBatch:
        return self._parse_all_columns(next(self._iter_data_chunks(self._iter_line_chunks())))

    def _iter_chunk_tasks(self, indices: Collection[int]) -> Iterator[ReadTask]:
        chunks, self._unread_chunks = self._unread_chunks, None
        if chunks is None:
            chunks = self._iter_data_chunks(self._iter_line_chunks())
        else:
            yield lambda _: self.get_sample()
        last_nonblank_chunk = None
        for chunk in chunks:
            if get_last_line(chunk.data):
                last_nonblank_chunk = chunk
            yield partial(self._parse_chunk, chunk, indices)
        if last_nonblank_chunk is None:
            reject_labelled_last_row(self.get_sample())
        elif contains_total_keyword(get_last_line(last_nonblank_chunk.data)):
            reject_labelled_last_row(self._parse_all_columns(last_nonblank_chunk))

    @abstractmethod
    def _detect_column_names(self, text: str, sample: Chunk) -> list[str]:
        """Detect the layout from `sample`, whose decoded data is `text`, and return the column names."""

    def _iter_data_chunks(self, line_chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """Convert `line_chunks` to chunks of complete data records."""
        return line_chunks

    @abstractmethod
    def _parse_chunk(self, chunk: Chunk, indices: Collection[int], dtypes: DtypeHints) -> RawBatch: ...
