"""The backend on Numba. This module lays out memory, and the kernel modules do the arithmetic."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.array_types import BoolArray, FloatArray, IndexArray
from leastwise.backends import numpy_backend
from leastwise.backends.numba import dense, row_wise, simd, sparse
from leastwise.backends.numba.simd import LANES
from leastwise.backends.protocol import BlockSums, GroupedSumSpec, MonomialSpec, Panels, SumRequest, Variables
from leastwise.linalg.double_double import (
    EXTENDED_ERROR,
    UNIT_ROUNDOFF,
    DoubleDouble,
    Precision,
    Real,
    map_parts,
    to_extended,
)

_DTYPE_CODES = {
    np.dtype(np.float64): simd.FLOAT64,
    np.dtype(np.float32): simd.FLOAT32,
    np.dtype(np.int64): simd.INT64,
    np.dtype(np.int32): simd.INT32,
}
_PREFETCH_ROWS = 128  # beyond the next chunk
_WIDE_ROW_SIZE = 32  # a longer row is efficient as a dot product of its own
_MAX_DOUBLE_DOUBLE_TERMS = 256  # the most it can add within EXTENDED_ERROR, even if every rounding has one sign


def _get_address(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


def _allocate_aligned(*shape: int) -> FloatArray:
    """Return zeros that start at a cache line."""
    size = math.prod(shape)
    padded = np.zeros(size + dense.CACHE_LINE_BYTES // 8)
    offset = -_get_address(padded) % dense.CACHE_LINE_BYTES // 8
    return padded[offset : offset + size].reshape(shape)


def _to_supported_dtype(panel: NDArray[Any]) -> NDArray[Any]:
    return panel if panel.dtype in _DTYPE_CODES else panel.astype(np.float32 if panel.itemsize <= 2 else np.float64)


def _build_layout(panels: Panels, chunk_rows: int) -> IndexArray:
    """Return the memory layout of each variable. The caller must keep `panels` alive."""
    layout: list[tuple[int, ...]] = []
    for panel in panels:
        start, dtype_code, column_count = _get_address(panel), _DTYPE_CODES[panel.dtype], panel.shape[1]
        row_stride, column_stride = panel.strides
        prefetch_start = start + (_PREFETCH_ROWS * row_stride if abs(row_stride) <= 8 * _WIDE_ROW_SIZE else 0)
        if column_stride == panel.itemsize:  # row-major: a chunk is contiguous, and each variable prefetches a part
            run_length, prefetch_stride = column_count, column_stride * chunk_rows
        else:
            run_length, prefetch_stride = 1, column_stride
        layout += [
            (start + i * column_stride, row_stride, dtype_code, run_length, prefetch_start + i * prefetch_stride)
            for i in range(column_count)
        ]
    return np.array(layout, dtype=np.int64).reshape(-1, 5)


def _count_tiles_per_side(monomial_count: int) -> int:
    return -(-monomial_count // dense.TILE)


def _choose_chunk_rows(panels: Panels, monomial_count: int, *, is_extended: bool) -> int:
    """Short chunks overlap memory reads with arithmetic. Long ones amortize a tile's fixed cost."""
    # With 8 lanes, a few row-major columns are summed faster than memory delivers them.
    prefers_short = LANES == 8 and 6 < monomial_count <= 32 and panels[0].shape[1] > 1
    if is_extended:  # its error grows with the terms in a lane
        return (16 if prefers_short else 32) * LANES
    if monomial_count > 2000:  # the sums no longer fit in cache, and each chunk traverses them all
        return 512
    if any(panel.itemsize not in panel.strides for panel in panels):  # no prefetch helps, so reads should be long
        return 256 if monomial_count > 32 else 512
    return 128 if prefers_short and panels[0].flags.c_contiguous else 256


def _allocate_workspace(monomial_count: int, chunk_rows: int, part_count: int) -> FloatArray:
    # One cache line of padding keeps the monomials out of each other's cache sets.
    return _allocate_aligned(
        part_count, _count_tiles_per_side(monomial_count) * dense.TILE, chunk_rows + dense.CACHE_LINE_BYTES // 8
    )


def _pack_monomials(monomials: MonomialSpec) -> tuple[FloatArray, IndexArray]:
    origin = np.array([monomials.shifts, monomials.scales])
    return origin, np.array([monomials.parents, monomials.factors], dtype=np.int64)


def _estimate_max_cell_rows(codes: IndexArray) -> int:
    """Estimate the maximum row count of a cell, from a sample of `codes`."""
    return 31 * int(np.bincount(codes[::31].clip(0), minlength=1).max() - 3)


class _GroupedSumBuffer:
    """A grouped sum in the kernel's layout: each distinct product once, padded to whole vectors."""

    def __init__(self, spec: GroupedSumSpec, *, is_extended: bool) -> None:
        self.is_extended, self.codes = is_extended, np.ascontiguousarray(spec.codes, dtype=np.int64)
        left, right = spec.left[:, None], spec.right
        distinct, self.pair_indices = np.unique(
            np.minimum(left, right) << 32 | np.maximum(left, right), return_inverse=True
        )
        self.pairs = np.zeros((2, len(distinct) + -len(distinct) % LANES), dtype=np.int64)
        self.pairs[:, : len(distinct)] = divmod(distinct, 1 << 32)
        needs_three_parts = is_extended and _estimate_max_cell_rows(self.codes) > _MAX_DOUBLE_DOUBLE_TERMS
        self.sums = _allocate_aligned(math.prod(spec.shape), 3 if needs_three_parts else 2, self.pairs.shape[1])

    def get_sums(self) -> Real:
        parts = list(self.sums.swapaxes(0, 1))
        total = DoubleDouble(*parts) if len(parts) == 2 else to_extended(parts[0]) + parts[1] + parts[2]
        return map_parts(lambda part: part.take(self.pair_indices, axis=1), total if self.is_extended else total.hi)


def accumulate(
    variables: Variables, weights: FloatArray | None, is_skipped: BoolArray, request: SumRequest
) -> BlockSums:
    if variables.remainders:  # too rare to justify a kernel's compile time
        return numpy_backend.accumulate(variables, weights, is_skipped, request)
    panels, monomials = variables.panels, request.monomials
    grouped_specs, with_gram = request.grouped_sums, request.with_gram
    is_extended = request.precision is Precision.EXTENDED
    if not isinstance(panels[0], np.ndarray):
        return sparse.accumulate(panels, weights, is_skipped, monomials)
    monomial_count, variable_count, part_count = monomials.size, len(monomials.shifts), 2 if is_extended else 1
    panels = [_to_supported_dtype(panel) for panel in panels]
    chunk_rows = _choose_chunk_rows(panels, monomial_count, is_extended=is_extended)
    weights = None if weights is None else np.ascontiguousarray(weights)
    tiles_per_side = _count_tiles_per_side(monomial_count)
    partial_gram, tiles = (
        _allocate_aligned(part_count, tiles_per_side * (tiles_per_side + 1) // 2 * with_gram, 16) for _ in range(2)
    )
    ranges = np.empty((2, variable_count, 2, LANES))
    ranges[0] = [[np.inf], [-np.inf]]

    buffers = [_GroupedSumBuffer(spec, is_extended=is_extended) for spec in grouped_specs]
    pair_offsets = np.cumsum([0, *(buffer.pairs.shape[1] for buffer in buffers)])
    descriptors = [
        (_get_address(buffer.codes), _get_address(buffer.sums), buffer.sums.shape[1], *pair_offsets[index : index + 2])
        for index, buffer in enumerate(buffers)
    ]
    grouped_scratch = _allocate_aligned(2 * LANES, LANES + pair_offsets[-1])

    dense.accumulate(
        _build_layout(panels, chunk_rows),
        *_pack_monomials(monomials),
        0 if weights is None else _get_address(weights),
        is_skipped,
        np.array(descriptors, dtype=np.int64).reshape(-1, 5),
        np.hstack([np.empty((2, 0), dtype=np.int64), *(buffer.pairs for buffer in buffers)]),
        _allocate_workspace(monomial_count, chunk_rows, part_count),
        chunk_rows,
        ranges,
        partial_gram,
        tiles,
        np.empty(variable_count, dtype=np.int64),
        _allocate_aligned((2 * dense.TILE_BYTES + tiles_per_side * dense.TILE * dense.NORM_BYTES) // 8),
        _get_address(grouped_scratch),
    )
    gram = np.empty((part_count, monomial_count * with_gram, monomial_count * with_gram))
    for part in range(part_count):
        dense.unpack_tiles(tiles[part], gram[part])
    # Adding k equal terms can accumulate k / 4 roundings of one sign.
    float64_error = UNIT_ROUNDOFF * (8 + (chunk_rows / LANES + dense.CHUNKS_PER_FLUSH) / 4)
    return BlockSums(
        gram=DoubleDouble(*gram) if is_extended else gram[0],
        grouped_sums=[
            spec.reshape_sums(buffer.get_sums()) for spec, buffer in zip(grouped_specs, buffers, strict=True)
        ],
        minimum=ranges[0, :, 0].min(axis=1),
        maximum=ranges[0, :, 1].max(axis=1),
        relative_error=EXTENDED_ERROR if is_extended else float64_error,
    )


def predict(variables: Variables, monomials: MonomialSpec, coefficients: FloatArray, out: FloatArray) -> bool:
    if variables.remainders:
        return numpy_backend.predict(variables, monomials, coefficients, out)
    panels = [_to_supported_dtype(panel) for panel in variables.panels]
    if len(panels) == 1 and panels[0].flags.c_contiguous and panels[0].shape[1] + 1 == monomials.size > _WIDE_ROW_SIZE:
        row_wise.predict_dense(
            panels[0], np.array(monomials.shifts), coefficients[1:] * monomials.scales, coefficients[0], out
        )
        return bool(np.isfinite(out).all())
    chunk_rows = 64
    addresses = np.empty(len(monomials.shifts), dtype=np.int64)
    workspace = _allocate_workspace(monomials.size, chunk_rows, 1)
    layout = _build_layout(panels, chunk_rows)
    return dense.predict(
        layout, *_pack_monomials(monomials), np.array(coefficients), workspace, chunk_rows, addresses, out
    )
