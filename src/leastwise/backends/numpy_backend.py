"""The backend on NumPy and BLAS: for small inputs, and for files, where parsing dominates the time."""

import math
from collections.abc import Iterator

import numpy as np

from leastwise.array_types import BoolArray, FloatArray, IndexArray
from leastwise.backends.protocol import BlockSums, GroupedSumSpec, MonomialSpec, Panels, SumRequest, Variables
from leastwise.linalg.double_double import (
    EXTENDED_ERROR,
    UNIT_ROUNDOFF,
    DoubleDouble,
    Precision,
    Real,
    assign,
    compute_extended_sqrt,
    split_into_slices,
    to_extended,
    to_float64,
    two_sum,
)
from leastwise.parallel import tree_reduce

_CHUNK_SIZE = 1 << 18  # values
_MAX_BLAS_SUM_LENGTH = 384  # BLAS adds at most about this many products sequentially


def _iter_chunks(row_count: int, column_count: int) -> Iterator[slice]:
    step = min(max(_CHUNK_SIZE // column_count, 1024), 8192)  # NumPy broadcasts three times as fast over 8,192
    return (slice(start, min(start + step, row_count)) for start in range(0, max(row_count, 1), step))


def gather_variables(panels: Panels, rows: slice, size: int) -> FloatArray:
    """Return a (size, rows) float64 buffer that starts with the constant and the unshifted variables."""
    buffer = np.empty((size, rows.stop - rows.start))
    buffer[0], start = 1.0, 1
    for panel in panels:
        values = panel[rows] if isinstance(panel, np.ndarray) else panel[rows].toarray()
        buffer[start : start + panel.shape[1]] = values.T
        start += panel.shape[1]
    return buffer


def _expand_buffer(
    buffer: FloatArray, remainders: dict[int, FloatArray], spec: MonomialSpec, precision: Precision
) -> Real:
    """Turn the variables in `buffer` into monomials, in place."""
    first_product = 1 + len(spec.shifts)
    values, scales = buffer[1:first_product], spec.scales[:, None]
    monomials: Real = buffer
    if precision is Precision.EXTENDED:
        monomials = DoubleDouble(buffer, np.zeros(buffer.shape))
        shifted = DoubleDouble(*two_sum(values, -spec.shifts[:, None]))
        for index, remainder in remainders.items():
            shifted[index] += remainder
        monomials[1:first_product] = DoubleDouble(shifted.hi * scales, shifted.lo * scales)
    else:
        values -= spec.shifts[:, None]
        for index, remainder in remainders.items():
            values[index] += remainder
        values *= scales
    for index in range(len(spec.parents)):
        assign(monomials, first_product + index, monomials[spec.parents[index]] * monomials[spec.factors[index]])
    return monomials


def _compute_rows(variables: Variables, rows: slice, spec: MonomialSpec, precision: Precision) -> Real:
    remainders = {index: remainder[rows] for index, remainder in variables.remainders.items()}
    return _expand_buffer(gather_variables(variables.panels, rows, spec.size), remainders, spec, precision)


@np.errstate(all="ignore")
def compute_monomials(variables: Variables, spec: MonomialSpec, precision: Precision) -> Real:
    """Return the monomials, with shape (monomials, rows)."""
    return _compute_rows(variables, slice(0, variables.panels[0].shape[0]), spec, precision)


@np.errstate(all="ignore")
def predict(variables: Variables, monomials: MonomialSpec, coefficients: FloatArray, out: FloatArray) -> bool:
    for rows in _iter_chunks(len(out), monomials.size):
        # Not BLAS, which may skip a zero coefficient, and with it the NaN of a missing value.
        values = to_float64(_compute_rows(variables, rows, monomials, Precision.FLOAT64))
        np.einsum("i,ij->j", coefficients, values, out=out[rows])
    return bool(np.isfinite(out).all())


def sum_by_cell(values: Real, codes: IndexArray, cell_count: int) -> DoubleDouble:
    """Return the (cells, k) sums of (k, rows) `values`. Slices with a shared exponent add without rounding."""
    bins = (codes + cell_count * np.arange(values.shape[0])[:, None]).ravel()
    slices, remainders = split_into_slices(to_extended(values), -1, 51 - len(codes).bit_length())
    parts = [*slices, remainders[2]] if isinstance(values, DoubleDouble) else [slices[0], remainders[0]]
    total = to_extended(0.0)
    for part in reversed(parts):
        total = total + np.asarray(np.bincount(bins, part.ravel(), cell_count * len(part)), np.float64).reshape(
            -1, cell_count
        )
    return total.mT


def _add_grouped_sums(monomials: Real, codes: IndexArray, spec: GroupedSumSpec, total: DoubleDouble) -> None:
    cells, local_codes = np.unique(codes, return_inverse=True)
    for position, left in enumerate(spec.left if len(cells) else ()):
        total[cells, position] += sum_by_cell(monomials[left] * monomials[spec.right], local_codes, len(cells))


def _compute_ranges(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    return values.min(axis=1, initial=np.inf), values.max(axis=1, initial=-np.inf)


def accumulate(
    variables: Variables, weights: FloatArray | None, is_skipped: BoolArray, request: SumRequest
) -> BlockSums:
    spec, precision, is_extended = request.monomials, request.precision, request.precision is Precision.EXTENDED
    variable_rows = slice(1, 1 + len(spec.shifts))
    minimum, maximum = np.full(len(spec.shifts), np.inf), np.full(len(spec.shifts), -np.inf)
    totals = [to_extended(np.zeros((math.prod(g.shape), len(g.left), len(g.right)))) for g in request.grouped_sums]
    if weights is not None:
        is_skipped |= ~((weights > 0) & (weights < np.inf))

    def accumulate_chunk(rows: slice) -> Real:
        buffer = gather_variables(variables.panels, rows, spec.size)
        used: IndexArray | slice = slice(None)
        chunk_minimum, chunk_maximum = _compute_ranges(buffer[variable_rows])
        if not np.isfinite(chunk_maximum - chunk_minimum).all() or is_skipped[rows].any():
            is_skipped[rows] |= ~np.isfinite(buffer[variable_rows]).all(axis=0)
            used = np.flatnonzero(~is_skipped[rows])
            buffer = buffer.compress(~is_skipped[rows], axis=1)
            chunk_minimum, chunk_maximum = _compute_ranges(buffer[variable_rows])
        np.minimum(minimum, chunk_minimum, out=minimum)
        np.maximum(maximum, chunk_maximum, out=maximum)
        remainders = {index: remainder[rows][used] for index, remainder in variables.remainders.items()}
        monomials = _expand_buffer(buffer, remainders, spec, precision)
        if weights is not None:
            used_weights = weights[rows][used]
            monomials = monomials * (compute_extended_sqrt(used_weights) if is_extended else np.sqrt(used_weights))
        for grouped, total in zip(request.grouped_sums, totals, strict=True):
            _add_grouped_sums(monomials, grouped.codes[rows][used], grouped, total)
        return monomials @ monomials.mT if request.with_gram else np.empty((0, 0))

    with np.errstate(all="ignore"):  # the caller checks the sums for overflow
        gram = tree_reduce(lambda a, b: a + b, map(accumulate_chunk, _iter_chunks(len(is_skipped), spec.size)))
    for index in (index for index in variables.remainders if not is_skipped.all()):  # to cover the exact values
        minimum[index], maximum[index] = np.nextafter([minimum[index], maximum[index]], [-np.inf, np.inf])
    # Adding k equal terms can accumulate k / 4 roundings of one sign.
    error = EXTENDED_ERROR if is_extended else UNIT_ROUNDOFF * (4 + min(len(is_skipped), _MAX_BLAS_SUM_LENGTH) / 4)
    grouped_sums = [g.reshape_sums(precision.convert(t)) for g, t in zip(request.grouped_sums, totals, strict=True)]
    return BlockSums(gram, grouped_sums, minimum, maximum, error)
