"""The inverse of a Cholesky factor in float64: S, upper triangular, with Sᵀ G S = I."""

from collections.abc import Callable

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.parallel import ordered_map, single_threaded_blas

_MAX_NUMPY_SIZE = 64  # up to here a general inverse costs less than importing SciPy
_MAX_LAPACK_SIZE = 600
_STRIP_WIDTH = 256


def compute_inverse_factor(gram: FloatArray) -> FloatArray:
    """Return S. Raises LinAlgError unless `gram` is positive definite."""
    if len(gram) <= _MAX_NUMPY_SIZE:
        return np.asarray(np.linalg.inv(np.linalg.cholesky(gram, upper=True)), dtype=np.float64)
    import scipy.linalg  # noqa: F401 (loads its own BLAS, which the limit below must cover)

    with single_threaded_blas():
        start, stop = _find_diagonal_block(gram)
        if stop - start > max(_STRIP_WIDTH, 4 * start):
            return _invert_around_diagonal_block(gram, start, stop)
        work = np.array(gram.T, order="F")
        _invert_in_place(work)
    return work


def _find_diagonal_block(gram: FloatArray) -> tuple[int, int]:
    """Return the longest range of mutually orthogonal columns, such as indicators of levels. It may be empty."""
    edges = np.concatenate([[0], np.flatnonzero(gram.diagonal(1)) + 1, [len(gram)]])
    longest = np.diff(edges).argmax()
    start, stop = int(edges[longest]), int(edges[longest + 1])
    is_nonzero = gram[start:stop, start:stop] != 0
    is_diagonal = np.count_nonzero(is_nonzero) == len(is_nonzero) and (gram.diagonal()[start:stop] > 0).all()
    return (start, stop) if is_diagonal else (0, 0)


def _invert_around_diagonal_block(gram: FloatArray, start: int, stop: int) -> FloatArray:
    """Eliminate the diagonal block by division, which leaves small dense problems: O(n²) in all."""
    result, leading = np.zeros(gram.shape, order="F"), np.arange(start)

    def fill_columns(first: int, end: int) -> None:
        dense, earlier = np.append(leading, np.arange(first, end)), slice(start, first)
        coupled = dense if first == stop else leading
        cross_products = gram[earlier, coupled]
        slopes = cross_products / gram.diagonal()[earlier, None]
        reduced = gram[np.ix_(dense, dense)]
        reduced[: len(coupled), : len(coupled)] -= cross_products.T @ slopes
        columns = compute_inverse_factor(reduced)[:, start:]
        result[dense, first:end] = columns
        np.matmul(-columns[: len(coupled)].T, slopes.T, out=result[earlier, first:end].T)

    if start:
        result[:start, :start] = compute_inverse_factor(gram[:start, :start])
    _run_in_strips(stop - start, lambda strip: fill_columns(start + strip.start, start + strip.stop))
    if stop < len(gram):
        fill_columns(stop, len(gram))
    return result


def _run_in_strips(count: int, task: Callable[[slice], None]) -> None:
    """Run `task` on fixed strips in parallel. Threads in LAPACK would make the rounding depend on their count."""
    for _ in ordered_map(
        task, [slice(start, min(start + _STRIP_WIDTH, count)) for start in range(0, count, _STRIP_WIDTH)]
    ):
        pass


def _invert_in_place(work: FloatArray) -> None:
    """Replace the upper triangle of `work` with S, recursing on halves."""
    from scipy.linalg import lapack

    if len(work) <= _MAX_LAPACK_SIZE:
        factor, info = lapack.dpotrf(work)
        if info:
            raise np.linalg.LinAlgError
        work[:] = lapack.dtrtri(factor, overwrite_c=True)[0]
        return
    half = len(work) // 2
    first, corner, last = work[:half, :half], work[:half, half:], work[half:, half:]
    scratch = work[half:, :half].T  # the lower corner, which ends as zeros

    def factor_corner(rows: slice) -> None:
        scratch[rows] = first[: rows.stop, rows].T @ corner[: rows.stop]

    def reduce_last(columns: slice) -> None:
        last[: columns.stop, columns] -= scratch[:, : columns.stop].T @ scratch[:, columns]

    def multiply_left(rows: slice) -> None:
        corner[rows] = -(first[rows, rows.start :] @ scratch[rows.start :])

    def multiply_right(columns: slice) -> None:
        scratch[:, columns] = corner[:, : columns.stop] @ last[: columns.stop, columns]

    _invert_in_place(first)
    _run_in_strips(half, factor_corner)
    _run_in_strips(len(last), reduce_last)
    _invert_in_place(last)
    _run_in_strips(half, multiply_left)
    _run_in_strips(len(last), multiply_right)
    corner[:] = scratch
    scratch[:] = 0.0
