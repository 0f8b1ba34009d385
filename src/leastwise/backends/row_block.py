"""Column sums and products with X'X, computed directly from a block of a wide matrix."""

import importlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from leastwise.array_types import FloatArray, IndexArray
from leastwise.backends.numpy_backend import gather_variables
from leastwise.backends.protocol import Panels

_CHUNK_SIZE = 1 << 16  # values
_WEIGHT, _SUM, _SQUARES, _WITH_TARGET, _MINIMUM, _MAXIMUM, _COUNT = range(7)  # the columns of the kernels' output


def _import_kernels() -> ModuleType:
    return importlib.import_module("leastwise.backends.numba.row_wise")  # which loads Numba


class ColumnSums(NamedTuple):
    """Weighted sums and ranges of each shifted column."""

    values: FloatArray
    squares: FloatArray
    with_target: FloatArray
    minimum: FloatArray
    maximum: FloatArray

    def merge(self, other: "ColumnSums") -> "ColumnSums":
        return ColumnSums(
            values=self.values + other.values,
            squares=self.squares + other.squares,
            with_target=self.with_target + other.with_target,
            minimum=np.minimum(self.minimum, other.minimum),
            maximum=np.maximum(self.maximum, other.maximum),
        )


class RowBlock(NamedTuple):
    """A block's features, and the indices, weights and target of its usable rows."""

    panels: Panels
    rows: IndexArray
    weights: FloatArray
    target: FloatArray

    @property
    def _sparse_matrix(self) -> Any:
        return None if isinstance(self.panels[0], np.ndarray) else self.panels[0]

    @property
    def _is_row_major(self) -> bool:
        first = self.panels[0]
        return len(self.panels) == 1 and first.flags.c_contiguous and first.dtype in (np.float64, np.float32)

    def _iter_centered_chunks(self, centers: FloatArray) -> Iterator[tuple[slice, FloatArray]]:
        """Yield ranges of the usable rows, with their (rows, features) values."""
        is_contiguous = len(self.panels) == 1 and self.panels[0].flags.c_contiguous
        chunk_rows = max(_CHUNK_SIZE // len(centers), 1 if is_contiguous else 256)
        for start in range(0, len(self.rows), chunk_rows):
            rows = self.rows[start : start + chunk_rows]
            if len(self.panels) == 1 and rows[-1] - rows[0] < len(rows):
                values = self.panels[0][rows[0] : rows[-1] + 1]
            else:
                values = gather_variables(
                    [panel[rows] for panel in self.panels], slice(0, len(rows)), 1 + len(centers)
                )[1:].T
            yield slice(start, start + chunk_rows), values - centers

    def sum_columns(self, centers: FloatArray, target_center: float) -> ColumnSums:
        matrix, weights, target = self._sparse_matrix, self.weights, self.target - target_center
        sums = np.zeros((len(centers), 8), order="F" if matrix is None else "C")
        sums[:, _MINIMUM], sums[:, _MAXIMUM] = np.inf, -np.inf
        if matrix is not None:
            kernels = _import_kernels()
            kernels.sum_columns_sparse(*kernels.get_csr_arrays(matrix), self.rows, weights, target, centers, sums)
            has_zeros = sums[:, _COUNT] < len(weights)  # which aren't stored, and are −centers once shifted
            zero_weights = np.where(has_zeros, weights.sum() - sums[:, _WEIGHT], 0.0)
            sums[:, _SUM] -= zero_weights * centers
            sums[:, _SQUARES] += zero_weights * centers**2
            sums[:, _WITH_TARGET] -= centers * (weights @ target)
            np.minimum(sums[:, _MINIMUM], -centers, out=sums[:, _MINIMUM], where=has_zeros)
            np.maximum(sums[:, _MAXIMUM], -centers, out=sums[:, _MAXIMUM], where=has_zeros)
        elif self._is_row_major:
            _import_kernels().sum_columns_dense(self.panels[0], self.rows, weights, target, centers, sums.T)
        else:
            for rows, chunk in self._iter_centered_chunks(centers):
                np.minimum(sums[:, _MINIMUM], chunk.min(axis=0), out=sums[:, _MINIMUM])
                np.maximum(sums[:, _MAXIMUM], chunk.max(axis=0), out=sums[:, _MAXIMUM])
                sums[:, _SUM] += weights[rows] @ chunk
                sums[:, _WITH_TARGET] += (weights[rows] * target[rows]) @ chunk
                sums[:, _SQUARES] += weights[rows] @ np.square(chunk, out=chunk)
        return ColumnSums(*sums[:, _SUM:_COUNT].T)

    def multiply_gram(self, centers: FloatArray, slopes: FloatArray, *, center_first: bool) -> FloatArray:
        """Return (X − centers)ᵀ W (X − centers) slopes. Centering afterwards is faster, but may cancel."""
        product, matrix = np.zeros(len(centers)), self._sparse_matrix
        if not len(self.rows):
            return product
        if matrix is None and not self._is_row_major:
            for rows, chunk in self._iter_centered_chunks(centers):
                product += (self.weights[rows] * (chunk @ slopes)) @ chunk
            return product
        kernels, rows_and_weights = _import_kernels(), (self.rows, self.weights)
        if matrix is not None:
            fitted_sum = kernels.multiply_gram_sparse(
                *kernels.get_csr_arrays(matrix), *rows_and_weights, slopes, centers @ slopes, product
            )
        elif center_first:
            kernels.multiply_gram_dense(self.panels[0], *rows_and_weights, centers, slopes, 0.0, product)
            return product
        else:
            fitted_sum = kernels.multiply_gram_dense(
                self.panels[0], *rows_and_weights, centers[:0], slopes, centers @ slopes, product
            )
        return np.asarray(product - centers * fitted_sum)

    def sum_squared_residuals(self, centers: FloatArray, slopes: FloatArray, offset: float) -> float:
        residuals = self.target - offset
        if (matrix := self._sparse_matrix) is not None:
            residuals -= (matrix @ slopes)[self.rows] - centers @ slopes
        else:
            for rows, chunk in self._iter_centered_chunks(centers):
                residuals[rows] -= chunk @ slopes
        return float(self.weights @ residuals**2)
