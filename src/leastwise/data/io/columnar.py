"""The reader of Parquet and Arrow IPC files, whose columns are typed."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import polars as pl

from leastwise.data.io.input_file import InputFile
from leastwise.data.io.options import ReaderConfig
from leastwise.data.io.table import SAMPLE_ROWS, RawBatch, ReadTask, Table, create_row_locator
from leastwise.data.source import describe_polars_dtype
from leastwise.exceptions import DataError

PARQUET_SIGNATURE, ARROW_FILE_SIGNATURE, ARROW_STREAM_SIGNATURE = SIGNATURES = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
SLICE_CELLS = 6 << 20
_BATCHES_PER_SLICE = 5
_BATCHES_PER_STREAM = 28


class ColumnarTable(Table):
    is_text = False
    max_threads = 1  # polars reads each slice in parallel

    def __init__(self, file: InputFile, config: ReaderConfig) -> None:
        super().__init__(file, config)
        self._content = file.get_seekable_content()
        with self._translate_errors():
            frame = self._scan_file()
            schema = frame.collect_schema()
            self.row_count = frame.select(pl.len()).collect().item()
        if not schema:
            raise DataError("no_columns", "{file} has no columns. Check how it was saved.", file=self.name)
        self._column_count, self.fits_in_sample = len(schema), self.row_count <= SAMPLE_ROWS
        self._register_columns(schema.names(), [describe_polars_dtype(dtype) for dtype in schema.dtypes()])

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise DataError(
                "corrupt_file",
                "{file} is a truncated or corrupt {format} file ({reason}). Download or export it again.",
                file=self.name,
                format="Parquet" if self.file.first_bytes.startswith(PARQUET_SIGNATURE) else "Arrow",
                reason=str(error).partition("\n")[0],
            ) from None

    def _scan_file(self) -> pl.LazyFrame:
        if self.file.first_bytes.startswith(ARROW_STREAM_SIGNATURE):
            return pl.read_ipc_stream(self._content).lazy()
        scan = pl.scan_parquet if self.file.first_bytes.startswith(PARQUET_SIGNATURE) else pl.scan_ipc
        return scan(self._content, glob=False, hive_partitioning=False)

    def _scan_columns(self, indices: Collection[int]) -> pl.LazyFrame:
        return self._scan_file().select(pl.nth(index).alias(str(index)) for index in indices)

    def _create_batch(self, frame: pl.DataFrame, indices: Collection[int], start: int, max_rows: int) -> RawBatch:
        row_count = min(max_rows, self.row_count - start)
        return RawBatch(
            row_count=row_count,
            columns=dict(zip(indices, frame.get_columns(), strict=True)),
            locate_row=create_row_locator(f"{self.name}, row", range(start + 1, start + row_count + 1)),
            file_bytes=self.file.size * row_count // max(self.row_count, 1),
        )

    def read_sample_columns(self, indices: Collection[int]) -> RawBatch:
        with self._translate_errors():
            return self._create_batch(self._scan_columns(indices).head(SAMPLE_ROWS).collect(), indices, 0, SAMPLE_ROWS)

    def _read_sample(self) -> RawBatch:
        return self.read_sample_columns(range(self._column_count))

    def _iter_frames(self, indices: Collection[int], batch_rows: int) -> Iterator[pl.DataFrame]:
        """Yield frames of `batch_rows` rows.

        `collect_batches` is fastest, but buffers several row groups. Large row groups are sliced to bound the memory.
        """
        slice_rows, stream_rows = batch_rows * _BATCHES_PER_SLICE, batch_rows * _BATCHES_PER_STREAM
        with self._translate_errors():
            query = self._scan_columns(indices)
            probe = query.select(pl.nth(0)).head(slice_rows // 2)  # its result has one chunk per row group
            if self.row_count > slice_rows and indices and probe.collect(engine="in-memory").n_chunks() > 1:
                # Without the slice, polars prefetches about 12 row groups per core ahead of a slow consumer.
                for start in range(0, self.row_count, stream_rows):
                    yield from query.slice(start, stream_rows).collect_batches(chunk_size=batch_rows)
                return
            for start in range(0, max(self.row_count, 1), slice_rows):
                frame = query.slice(start, slice_rows).collect(engine="in-memory")
                yield from (frame.slice(offset, batch_rows) for offset in range(0, slice_rows, batch_rows))

    def iter_tasks(self, indices: Collection[int]) -> Iterator[ReadTask]:
        batch_rows = min(SLICE_CELLS // _BATCHES_PER_SLICE // max(len(indices), 1) + 1, 1 << 18)
        starts = range(0, max(self.row_count, 1), batch_rows)
        for start, frame in zip(starts, self._iter_frames(indices, batch_rows), strict=False):
            yield self._create_task(frame, indices, start, batch_rows)

    def _create_task(self, frame: pl.DataFrame, indices: Collection[int], start: int, max_rows: int) -> ReadTask:
        return lambda _: self._create_batch(frame, indices, start, max_rows)
