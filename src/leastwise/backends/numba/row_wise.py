"""Kernels that take a wide matrix, dense or CSR, one row at a time: predictions, column sums and X'X products."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.array_types import FloatArray, IndexArray
from leastwise.backends.numba.simd import (
    LANES,
    Address,
    Vector,
    get_address,
    jit_helper,
    jit_kernel,
    jit_reassociating_kernel,
    load,
    load_float32,
    multiply_add,
    prefetch,
    splat,
    store,
    subtract,
    sum_lanes,
)

Array = NDArray[Any]

_PREFETCH_BYTES = 4096


def get_csr_arrays(matrix: Any) -> tuple[Array, Array, Array]:
    """Return `data`, `indices` and `indptr`. Unsigned indices let Numba omit its check for negative ones."""
    data = matrix.data if matrix.dtype in (np.float64, np.float32) else matrix.data.astype(np.float64)
    return data, *(index.view(f"u{index.itemsize}") for index in (matrix.indices, matrix.indptr))


@jit_reassociating_kernel
def predict_dense(matrix: Array, shifts: FloatArray, slopes: FloatArray, constant: float, out: FloatArray) -> None:
    for row in range(len(out)):
        dot = 0.0
        for column in range(len(shifts)):
            dot += (matrix[row, column] - shifts[column]) * slopes[column]
        out[row] = dot + constant


@jit_helper
def _load_floats(address: Address, item_size: int) -> Vector:
    return load(address) if item_size == 8 else load_float32(address)


@jit_kernel
def multiply_gram_dense(
    matrix: Array,
    used_rows: IndexArray,
    weights: FloatArray,
    centers: FloatArray,
    slopes: FloatArray,
    offset: float,
    out: FloatArray,
) -> float:
    """As `multiply_gram_sparse`, with `centers` subtracted from X unless it is empty.

    While three rows are read for their dot products, the previous three are added to `out` from cache.
    """
    item_size, last_index, vectorized_columns = matrix.itemsize, len(used_rows) - 1, len(out) // LANES * LANES
    is_centered = len(centers) > 0
    centers_address = get_address(centers)
    slopes_address = get_address(slopes)
    out_address = get_address(out)
    fitted, fitted_sum = (0.0, 0.0, 0.0), 0.0
    previous_rows = rows = (used_rows[0], used_rows[0], used_rows[0])
    for index in range(0, last_index + 4, 3):
        previous_rows = rows
        rows = (
            used_rows[min(index, last_index)],
            used_rows[min(index + 1, last_index)],
            used_rows[min(index + 2, last_index)],
        )
        a0, a1, a2 = get_address(matrix[rows[0]]), get_address(matrix[rows[1]]), get_address(matrix[rows[2]])
        b0 = get_address(matrix[previous_rows[0]])
        b1 = get_address(matrix[previous_rows[1]])
        b2 = get_address(matrix[previous_rows[2]])
        t0, t1, t2 = splat(fitted[0]), splat(fitted[1]), splat(fitted[2])
        s0 = s1 = s2 = center = splat(0.0)
        for column in range(0, vectorized_columns, LANES):
            byte_offset, slope = item_size * column, load(slopes_address + 8 * column)
            for row in (a0, a1, a2):
                prefetch(row + byte_offset + _PREFETCH_BYTES)
            if is_centered:
                center = load(centers_address + 8 * column)
            s0 = multiply_add(subtract(_load_floats(a0 + byte_offset, item_size), center), slope, s0)
            s1 = multiply_add(subtract(_load_floats(a1 + byte_offset, item_size), center), slope, s1)
            s2 = multiply_add(subtract(_load_floats(a2 + byte_offset, item_size), center), slope, s2)
            sums = multiply_add(
                subtract(_load_floats(b0 + byte_offset, item_size), center), t0, load(out_address + 8 * column)
            )
            sums = multiply_add(subtract(_load_floats(b1 + byte_offset, item_size), center), t1, sums)
            store(
                out_address + 8 * column,
                multiply_add(subtract(_load_floats(b2 + byte_offset, item_size), center), t2, sums),
            )
        dots = np.array((sum_lanes(s0), sum_lanes(s1), sum_lanes(s2))) - offset
        for member in range(3):
            for column in range(vectorized_columns, len(out)):
                shift = centers[column] if is_centered else 0.0
                dots[member] += (matrix[rows[member], column] - shift) * slopes[column]
                out[column] += (matrix[previous_rows[member], column] - shift) * fitted[member]
            dots[member] *= weights[index + member] if index + member <= last_index else 0.0
        fitted, fitted_sum = (dots[0], dots[1], dots[2]), fitted_sum + dots.sum()
    return fitted_sum


@jit_reassociating_kernel
def sum_columns_dense(
    matrix: Array, used_rows: IndexArray, weights: FloatArray, target: FloatArray, centers: FloatArray, out: FloatArray
) -> None:
    """As `sum_columns_sparse`, but `out` is transposed, and has no weight or count."""
    sums, squares, with_target, minimum, maximum = out[1], out[2], out[3], out[4], out[5]
    for index in range(len(used_rows)):
        row, weight, target_value = matrix[used_rows[index]], weights[index], target[index]
        for column in range(len(centers)):
            value = row[column] - centers[column]
            sums[column] += weight * value
            squares[column] += weight * value * value
            with_target[column] += weight * value * target_value
        for column in range(len(centers)):
            value = row[column] - centers[column]
            minimum[column] = value if value < minimum[column] else minimum[column]
            maximum[column] = value if value > maximum[column] else maximum[column]


@jit_kernel
def multiply_gram_sparse(
    data: Array,
    indices: Array,
    indptr: Array,
    used_rows: IndexArray,
    weights: FloatArray,
    slopes: FloatArray,
    offset: float,
    out: FloatArray,
) -> float:
    """Add Xᵀ W (X slopes − offset) to `out`, and return the sum of W (X slopes − offset)."""
    fitted_sum = 0.0
    for index in range(len(used_rows)):
        start, stop = indptr[used_rows[index]], indptr[used_rows[index] + 1]
        fitted = -offset
        for entry in range(start, stop):
            fitted += data[entry] * slopes[indices[entry]]
        fitted *= weights[index]
        fitted_sum += fitted
        for entry in range(start, stop):
            out[indices[entry]] += data[entry] * fitted
    return fitted_sum


@jit_kernel
def sum_columns_sparse(
    data: Array,
    indices: Array,
    indptr: Array,
    used_rows: IndexArray,
    weights: FloatArray,
    target: FloatArray,
    centers: FloatArray,
    out: FloatArray,
) -> None:
    """Accumulate over each column's stored entries: weight, sum, squares, sum with target, minimum, maximum, count."""
    for index in range(len(used_rows)):
        weight = weights[index]
        for entry in range(indptr[used_rows[index]], indptr[used_rows[index] + 1]):
            column = indices[entry]
            value = data[entry] - centers[column]
            out[column, 0] += weight
            out[column, 1] += weight * value
            out[column, 2] += weight * value * value
            out[column, 3] += weight * data[entry] * target[index]
            out[column, 4] = min(out[column, 4], value)
            out[column, 5] = max(out[column, 5], value)
            out[column, 6] += 1.0
