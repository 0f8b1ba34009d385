"""Orthonormalization of a matrix's rows, in extended precision where they are nearly dependent."""

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.linalg.double_double import Real, map_parts, to_extended, to_float64

_MAX_ITERATIONS = 5
_MAX_FINAL_CONDITION = 1e3  # a float64 transform of this size leaves rows that are orthonormal to 1e-13
_MIN_PIVOT = 1e-14


def orthonormalize_rows(rows: Real, values: Real, noise: FloatArray, tolerance: float) -> tuple[Real, Real] | None:
    """Return (T @ rows, T @ values), where T makes the rows orthonormal.

    `noise` bounds each row's error, in norm. Returns None if T amplifies that past `tolerance`: the rows are
    then dependent, to within their error. Each iteration applies a float64 QR factor, which gains 14 digits.
    """
    if rows.shape[0] > rows.shape[1]:
        return None
    for _ in range(_MAX_ITERATIONS):
        scales = np.ldexp(1.0, -np.frexp(np.abs(to_float64(rows)).max(axis=1, keepdims=True))[1])
        rows, values = (map_parts(scales.__mul__, matrix) for matrix in (rows, values))
        triangle = np.asarray(np.linalg.qr(to_float64(rows).T, mode="r"))
        pivots = triangle.diagonal()
        np.fill_diagonal(triangle, np.where(np.abs(pivots) > _MIN_PIVOT, pivots, _MIN_PIVOT))
        transform = np.linalg.inv(triangle).T
        noise = np.sqrt(transform**2 @ (noise * scales[:, 0]) ** 2)
        if not noise.max() <= tolerance:
            return None
        if np.abs(transform).max() <= _MAX_FINAL_CONDITION:
            return transform @ rows, transform @ values
        rows, values = transform @ to_extended(rows), transform @ to_extended(values)
    return None
