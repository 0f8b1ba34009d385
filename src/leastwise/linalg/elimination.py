"""Symmetric Gaussian elimination of a Gram matrix in column order, which also decides its rank."""

from typing import NamedTuple

import numpy as np

from leastwise.array_types import BoolArray, FloatArray, IndexArray
from leastwise.linalg.cholesky import compute_inverse_factor
from leastwise.linalg.double_double import (
    Real,
    assign,
    compute_equilibration,
    get_diagonal,
    map_parts,
    match_precision,
    to_float64,
)

_LEAF_SIZE = 8


class Elimination(NamedTuple):
    """Column j of `relations` holds 1 at j and, above it, the negated regression of j on the earlier kept columns.

    So a target's column holds its negated coefficients, and a dropped column holds a null vector.
    `pivots` are the residual sums of squares of those regressions.
    """

    relations: Real
    pivots: FloatArray
    is_kept: BoolArray  # for the pivot columns only


def eliminate(gram: Real, pivot_count: int, noise: FloatArray, max_rank: IndexArray | int) -> Elimination:
    """Eliminate the first `pivot_count` columns, in either precision and for any batch shape.

    A column is dropped if perturbing each column by its `noise`, in norm, could explain its pivot.
    """
    size, batch_shape = gram.shape[-1], gram.shape[:-2]
    scales = compute_equilibration(get_diagonal(to_float64(gram)))  # which the extended matrix product needs
    noise = noise * scales
    work = match_precision(np.zeros((*batch_shape, size, 2 * size)), gram)  # [gram | identity]
    assign(work, np.s_[..., :size], map_parts(lambda part: part * scales[..., None] * scales[..., None, :], gram))
    work[..., size:] = np.eye(size)
    is_kept = np.zeros((*batch_shape, size), dtype=np.bool_)
    reciprocals = match_precision(np.zeros((*batch_shape, size)), gram)
    rank = np.zeros(batch_shape, dtype=np.int64)

    def eliminate_column(index: int, stop: int) -> None:
        pivot = work[..., index, index]
        relation = to_float64(work)[..., index, size : size + index + 1]
        tolerance = (np.abs(relation) * noise[..., : index + 1]).sum(axis=-1)
        is_kept[..., index] = keep = (to_float64(pivot) > tolerance**2) & (rank < max_rank)
        rank[...] += keep
        if keep.any():
            assign(reciprocals, np.s_[..., index], (keep * 1.0) / (pivot + 2.0 * ~keep))
            if index + 1 < stop:
                rows, columns = slice(index + 1, stop), slice(index + 1, size + index + 1)
                update = (work[..., index, rows] * reciprocals[..., index, None])[..., None]
                update = update * work[..., index, None, columns]
                assign(work, np.s_[..., rows, columns], work[..., rows, columns] - update)

    def eliminate_range(start: int, stop: int) -> None:
        if stop - start <= _LEAF_SIZE:
            for index in range(start, min(stop, pivot_count)):
                eliminate_column(index, stop)
            return
        middle = (start + stop) // 2
        eliminate_range(start, middle)
        kept = start + np.flatnonzero(is_kept[..., start:middle].reshape(-1, middle - start).any(axis=0))
        if len(kept):
            rows, columns = slice(middle, stop), slice(middle, size + middle)
            balance = np.ldexp(1.0, np.frexp(to_float64(reciprocals)[..., kept, None])[1] // 2)
            multipliers = work[..., kept, rows] * (reciprocals[..., kept, None] / balance)
            pivot_rows = map_parts(lambda part: part[..., kept, columns] * balance, work)
            assign(work, np.s_[..., rows, columns], work[..., rows, columns] - multipliers.mT @ pivot_rows)
        if middle < pivot_count:
            eliminate_range(middle, stop)

    eliminate_range(0, size)
    relations = map_parts(lambda part: part[..., size:].mT * (scales[..., None] / scales[..., None, :]), work)
    return Elimination(relations, get_diagonal(to_float64(work)) / scales**2, is_kept[..., :pivot_count])


def eliminate_with_lapack(gram: FloatArray, pivot_count: int) -> Elimination:
    """As `eliminate`, for one float64 matrix. Raises LinAlgError if a non-zero column is dependent."""
    pivot_block = gram[:pivot_count, :pivot_count]
    is_kept = pivot_block.diagonal() > 0
    inverse = compute_inverse_factor(pivot_block if is_kept.all() else pivot_block + np.diag(~is_kept))
    relations, diagonal = np.eye(len(gram), order="F"), inverse.diagonal()
    np.divide(inverse, diagonal, out=relations[:pivot_count, :pivot_count])
    relations[:pivot_count, pivot_count:] = -(inverse @ (inverse.T @ gram[:pivot_count, pivot_count:]))
    pivots = np.zeros(len(gram))
    pivots[:pivot_count] = is_kept / diagonal**2
    return Elimination(relations, pivots, is_kept)
