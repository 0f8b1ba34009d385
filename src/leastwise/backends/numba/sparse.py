"""The Gram matrix of a sparse (CSR) matrix and its targets."""

import numpy as np

from leastwise.array_types import BoolArray, FloatArray
from leastwise.backends.numba.row_wise import Array, get_csr_arrays
from leastwise.backends.numba.simd import get_address, jit_helper, jit_kernel, prefetch, product_error
from leastwise.backends.protocol import BlockSums, MonomialSpec, Panels
from leastwise.linalg.double_double import EXTENDED_ERROR, DoubleDouble, two_sum

_two_sum = jit_helper(two_sum)


@jit_kernel
def _accumulate_upper_triangle(
    data: Array,
    indices: Array,
    indptr: Array,
    scales: FloatArray,
    targets: FloatArray,
    weights: FloatArray,
    is_skipped: BoolArray,
    gram: FloatArray,
    ranges: FloatArray,
) -> None:
    """`targets` is (rows, k, 2) and `gram` is (size, size, 3), high parts first."""
    size = len(gram)
    positions, highs, lows = np.empty(size, np.uint64), np.ones(size), np.zeros(size)
    positions[0] = 0
    for row in range(len(is_skipped)):
        start, stop = np.int64(indptr[row]), np.int64(indptr[row + 1])
        for entry in range(start, stop):
            is_skipped[row] |= not np.isfinite(data[entry])
        if is_skipped[row]:
            continue
        count = 1
        for entry in range(start, stop):
            column = indices[entry]
            ranges[column, 0], ranges[column, 1] = (
                min(ranges[column, 0], data[entry]),
                max(ranges[column, 1], data[entry]),
            )
            ranges[column, 2] += 1.0
            positions[count], highs[count], lows[count] = 1 + column, data[entry] * scales[column], 0.0
            count += 1
        for target in range(targets.shape[1]):
            positions[count] = size - targets.shape[1] + target
            highs[count], lows[count] = targets[row, target, 0], targets[row, target, 1]
            count += 1
        for i in range(1, count):  # the cells are scattered, so prefetch them all before reading any
            for j in range(i + 1, count):
                cell = (
                    get_address(gram)
                    + np.int64(positions[i]) * gram.strides[0]
                    + np.int64(positions[j]) * gram.strides[1]
                )
                prefetch(cell)
                prefetch(cell + 2 * gram.itemsize)  # it may straddle two cache lines
        for i in range(count):
            left = highs[i] * weights[row]
            left_low = product_error(highs[i], weights[row], left) + lows[i] * weights[row]
            for j in range(i, count):
                product = left * highs[j]
                product_low = product_error(left, highs[j], product) + (left * lows[j] + left_low * highs[j])
                a, b = positions[i], positions[j]
                gram[a, b, 0], error = _two_sum(gram[a, b, 0], product)
                middle, first_error = _two_sum(gram[a, b, 1], error)
                gram[a, b, 1], second_error = _two_sum(middle, product_low)
                gram[a, b, 2] += first_error + second_error


@jit_kernel
def _symmetrize(upper: FloatArray) -> FloatArray:
    """Return the triple-double sums as a symmetric double-double matrix, with shape (2, size, size)."""
    gram = np.empty((2, len(upper), len(upper)))
    for first_row in range(0, len(upper), 16):
        for b in range(first_row, len(upper)):
            for a in range(first_row, min(first_row + 16, b + 1)):
                high, low = _two_sum(upper[a, b, 0], upper[a, b, 1])
                high, low = _two_sum(high, low + upper[a, b, 2])
                gram[0, a, b], gram[1, a, b], gram[0, b, a], gram[1, b, a] = high, low, high, low
    return gram


def accumulate(panels: Panels, weights: FloatArray | None, is_skipped: BoolArray, spec: MonomialSpec) -> BlockSums:
    """The backend's `accumulate` for an unshifted, canonical CSR matrix and its targets. Always extended."""
    matrix, feature_count = panels[0], panels[0].shape[1]
    raw_targets = np.hstack(panels[1:], dtype=np.float64)
    weights = np.ones(len(raw_targets)) if weights is None else np.ascontiguousarray(weights)
    is_skipped |= ~(np.isfinite(raw_targets).all(axis=1) & (weights > 0) & (weights < np.inf))
    with np.errstate(all="ignore"):
        targets = (
            np.stack(two_sum(raw_targets, -spec.shifts[feature_count:]), axis=-1) * spec.scales[feature_count:, None]
        )
    upper, ranges = np.zeros((spec.size, spec.size, 3)), np.tile([np.inf, -np.inf, 0.0], (feature_count, 1))
    _accumulate_upper_triangle(
        *get_csr_arrays(matrix), np.array(spec.scales), targets, weights, is_skipped, upper, ranges
    )
    raw_targets = raw_targets[~is_skipped]
    implicit_zero = np.where(ranges[:, 2] < len(raw_targets), 0.0, np.nan)
    minimum = np.append(np.fmin(ranges[:, 0], implicit_zero), raw_targets.min(axis=0, initial=np.inf))
    maximum = np.append(np.fmax(ranges[:, 1], implicit_zero), raw_targets.max(axis=0, initial=-np.inf))
    return BlockSums(
        gram=DoubleDouble(*_symmetrize(upper)),
        grouped_sums=[],
        minimum=minimum,
        maximum=maximum,
        relative_error=EXTENDED_ERROR,
    )
