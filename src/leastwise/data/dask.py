"""Sources whose partitions are reduced on Dask workers. Only the results are transferred, and they merge as a tree."""

import copy
import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self, TypeVar

from leastwise.data.block import Block
from leastwise.data.io import FileSource
from leastwise.data.memory import MemorySource, to_column, to_numeric_array
from leastwise.data.source import (
    Column,
    ColumnRequest,
    Fingerprint,
    ParseOptions,
    Source,
    require_column,
    require_column_length,
)
from leastwise.exceptions import DataError, MissingExtraError
from leastwise.messages import Message
from leastwise.parallel import single_threaded_blas, tree_reduce

T = TypeVar("T")

_CONNECT_TIMEOUT_SECONDS = 10
_CLUSTER_FIT = Message("cluster_fit", "A fit on a cluster")


def is_dask(data: Any) -> bool:
    return "dask" in sys.modules and bool(sys.modules["dask"].is_dask_collection(data))


def _import_dask() -> Any:
    try:
        import dask
    except ImportError:
        raise MissingExtraError.for_extra("dask", _CLUSTER_FIT) from None
    return dask


def _compute_task(task: Any) -> Any:
    """Return the result of `task`. Raises DataError if the cluster fails."""
    cluster_errors: tuple[type[BaseException], ...] = ()
    if distributed := sys.modules.get("distributed"):
        cluster_errors = (distributed.KilledWorker, distributed.CancelledError, distributed.comm.CommClosedError)
    try:
        return task.compute()
    except cluster_errors as error:
        raise DataError(
            "cluster_failure",
            "The Dask cluster couldn't finish the pass: {reason}\n"
            "Check the worker logs. If the workers ran out of memory, use smaller partitions.",
            reason=str(error),
        ) from None


def _validate_partition(partition: Source, request: ColumnRequest) -> None:
    """Check the columns in `request`, because Dask doesn't enforce one schema across partitions."""
    for name in (*request.labels, *request.numbers):
        require_column(name, partition.columns, partition.name)
    if not (partition.is_in_memory and partition.row_count):
        return
    for name in request.numbers:
        if partition.columns[name].kind in ("text", "other"):
            raise DataError(
                "partition_type_mismatch",
                "Column {column!r} is numeric elsewhere, but not in {source}. "
                "Convert it to a numeric type in every partition.",
                column=name,
                source=partition.name,
            )


def _reduce_partition(
    partition: Source,
    row_offset: int,
    request: ColumnRequest,
    map_block: Callable[[Block], T],
    merge: Callable[[T, T], T],
) -> T:
    def map_with_offset(block: Block) -> T:
        return map_block(replace(block, row_offset=block.row_offset + row_offset))

    _validate_partition(partition, request)
    with single_threaded_blas():
        return partition.reduce(request, map_with_offset, merge)


def _count_rows(partition: Source, request: ColumnRequest) -> int:
    return partition.reduce(request, operator.attrgetter("row_count"), operator.add)  # type: ignore[no-any-return]


def _get_metadata(partition: Source) -> tuple[Mapping[str, Column], int]:
    return partition.columns, partition.row_count


def _read_detached_sample(partition: Source, request: ColumnRequest) -> Block:
    """Return a sample with no reference to `partition`, so that it can be serialized alone."""
    _validate_partition(partition, request)
    block = partition.read_sample(request)
    return replace(block, locate_row=[block.locate_row(row) for row in range(block.row_count)].__getitem__)


def _compute_fingerprints(partition: Source) -> tuple[Fingerprint, ...]:
    return partition.compute_fingerprints()


class _OpaqueValue:
    def __init__(self, value: Any) -> None:
        self.value = value

    def get_value(self) -> Any:
        return self.value


def _wrap_constant(value: Any) -> Any:
    """Return a task that evaluates to `value`. Dask would otherwise traverse tuples and dataclasses for tasks."""
    return _import_dask().delayed(_OpaqueValue(value).get_value)()


class PartitionedSource(Source):
    """`partitions` are Dask tasks that each create a Source. They can be rerun, so a worker failure loses no data."""

    _row_offsets: Sequence[int] = ()  # if empty, each partition numbers its rows from 0

    def __init__(self, name: str, partitions: Sequence[Any]) -> None:
        self.name, self._partitions = name, partitions
        for partition in partitions:  # an empty partition can lack its column types
            self.columns, row_count = _compute_task(_import_dask().delayed(_get_metadata)(partition))
            if row_count:
                break
        self._sample_partition, self.row_count = partition, row_count * len(partitions)

    def _map_partitions(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        delayed, constants = _import_dask().delayed, [_wrap_constant(argument) for argument in arguments]
        tasks = [delayed(function)(partition, *constants) for partition in self._partitions]
        return list(_compute_task(delayed(tasks)))

    def with_global_row_offsets(self, request: ColumnRequest) -> Self:
        """Return a copy whose row offsets are global across partitions. This takes a pass over one column."""
        row_counts = self._map_partitions(_count_rows, ColumnRequest(numbers=request.numbers[:1]))
        source = copy.copy(self)
        source._row_offsets = [0, *itertools.accumulate(row_counts[:-1])]
        return source

    def iter_blocks(self, request: ColumnRequest) -> Iterator[Block]:
        row_offset = 0
        for task in self._partitions:
            partition = _compute_task(task)
            _validate_partition(partition, request)
            for block in partition.iter_blocks(request):
                yield replace(block, row_offset=row_offset)
                row_offset += block.row_count

    def read_sample(self, request: ColumnRequest) -> Block:
        task = _import_dask().delayed(_read_detached_sample)(self._sample_partition, _wrap_constant(request))
        block: Block = _compute_task(task)
        return block

    def reduce(self, request: ColumnRequest, map_block: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        delayed, constants = _import_dask().delayed, [_wrap_constant(value) for value in (request, map_block, merge)]
        tasks = (
            delayed(_reduce_partition)(partition, row_offset, *constants)
            for partition, row_offset in zip(self._partitions, self._row_offsets or itertools.repeat(0), strict=False)
        )
        result: T = _compute_task(tree_reduce(delayed(merge), tasks))
        return result


class ClusterFileSource(PartitionedSource):
    """Files that the workers read directly. The paths must be the same on the workers and on this machine."""

    def __init__(self, files: FileSource) -> None:
        files.require_rereadable(_CLUSTER_FIT)
        files = files.drop_duplicate_files()
        self._files, self._partitions = files, [_wrap_constant(source) for source in files.split_by_file()]
        self.name, self.columns, self.row_count = files.name, files.columns, files.row_count
        self.parse_options = files.parse_options

    def iter_blocks(self, request: ColumnRequest) -> Iterator[Block]:
        return self._files.iter_blocks(request)

    def read_sample(self, request: ColumnRequest) -> Block:
        return self._files.read_sample(request)

    def compute_fingerprints(self) -> tuple[Fingerprint, ...]:
        return tuple(itertools.chain(*self._map_partitions(_compute_fingerprints)))

    def select_files(self, mask: Sequence[bool]) -> Source | None:
        selected = self._files.select_files(mask)
        return selected and ClusterFileSource(selected)

    def with_parse_options(self, model_options: ParseOptions) -> Source:
        return ClusterFileSource(self._files.with_parse_options(model_options))

    def get_notes(self) -> tuple[Message, ...]:
        return self._files.get_notes()


@contextmanager
def connect_to_scheduler(address: str) -> Iterator[None]:
    """Run Dask computations on the cluster at `address` within the context."""
    try:
        from distributed import Client
    except ImportError:
        raise MissingExtraError.for_extra("dask", Message("scheduler_option", "[[scheduler]]")) from None
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise DataError(
            "scheduler_unreachable",
            "Can't connect to a Dask scheduler at {address} ({reason}). Start one with: dask scheduler",
            address=str(address),
            reason=str(error),
        ) from None
    with client:
        yield


def _create_partition(
    name: str, data: Any, matrix_names: tuple[str, ...] | None, extra_names: Sequence[str], *extra_values: Any
) -> Source:
    extra_columns = {key: to_column(values, key) for key, values in zip(extra_names, extra_values, strict=True)}
    if matrix_names is None:
        return MemorySource.from_table(data, name).with_columns(extra_columns)
    return MemorySource(name, extra_columns, to_numeric_array(data, name), matrix_names)


def _align_chunks(matrix: Any, extra_columns: Mapping[str, Any]) -> list[Any]:
    """Return `matrix` chunked only by row, followed by `extra_columns` with the same row chunks."""
    from dask.array import asarray

    def to_sized_array(data: Any) -> Any:
        array = data.to_dask_array() if hasattr(data, "to_dask_array") else asarray(data)
        return array.copy().compute_chunk_sizes() if math.isnan(array.size) else array

    matrix, columns = to_sized_array(matrix), {name: to_sized_array(column) for name, column in extra_columns.items()}
    for name, column in columns.items():
        require_column_length(name, len(column), "X", len(matrix))
    return [matrix.rechunk({1: -1}), *(column.rechunk({0: matrix.chunks[0]}) for column in columns.values())]


def create_dask_source(data: Any, matrix_names: tuple[str, ...] | None, extra_columns: Mapping[str, Any]) -> Source:
    """Create a source from `data` and `extra_columns`.

    `data` is a Dask array with the column names `matrix_names`, or a Dask DataFrame if that is None.
    """
    if matrix_names is not None:
        chunk_lists = [array.to_delayed().ravel() for array in _align_chunks(data, extra_columns)]
    elif all(is_dask(column) and column.npartitions == data.npartitions for column in extra_columns.values()):
        chunk_lists = [collection.to_delayed() for collection in (data, *extra_columns.values())]
    else:
        raise DataError(
            "partitioning_mismatch",
            "With a Dask DataFrame, y and the weights must be Dask columns with the same partitioning.",
        )
    constants = _wrap_constant(matrix_names), _wrap_constant(tuple(extra_columns))
    partitions = [
        _import_dask().delayed(_create_partition)(f"partition {index}", data_chunk, *constants, *extra_chunks)
        for index, (data_chunk, *extra_chunks) in enumerate(zip(*chunk_lists, strict=True))
    ]
    return PartitionedSource("the Dask collection", partitions)
