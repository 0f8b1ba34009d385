"""Changes of basis: matrices in which each column selects one row, and adds multiples of a few others."""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from leastwise.array_types import IndexArray
from leastwise.linalg.double_double import (
    DoubleDouble,
    Real,
    assign,
    get_precision,
    map_parts,
    match_precision,
    to_float64,
)


class PatternEntry(NamedTuple):
    """Adds `multiplier` × values[`value_index`] at (`row`, `column`)."""

    row: int
    column: int
    value_index: int
    multiplier: int | Fraction


class TransformPattern:
    """A (row_count, len(unit_rows)) matrix with 1 at (unit_rows[j], j), plus `entries` whose values come later."""

    def __init__(self, entries: Sequence[PatternEntry], unit_rows: IndexArray, row_count: int) -> None:
        rows, self._columns, self._value_indices = np.array([e[:3] for e in entries], dtype=np.int64).reshape(-1, 3).T
        self.entry_rows, self._block_rows = np.unique(rows, return_inverse=True)
        multipliers = [entry.multiplier for entry in entries]
        self._multipliers = DoubleDouble(
            np.array(multipliers, dtype=np.float64),
            np.array([0.0 if isinstance(m, int) else float(m - Fraction(float(m))) for m in multipliers]),
        )
        self.unit_rows, self.row_count = unit_rows, row_count
        self.is_square = len(unit_rows) == row_count and bool((unit_rows == np.arange(row_count)).all())
        self.is_identity = self.is_square and not entries

    def fill(self, values: Real) -> "BasisTransform":
        """Return the matrix at `values`, which may have batch axes."""
        block = match_precision(np.zeros((*values.shape[:-1], len(self.entry_rows), len(self.unit_rows))), values)
        if len(self.entry_rows):
            entries = values[..., self._value_indices] * get_precision(values).convert(self._multipliers)
            assign(block, np.s_[..., self._block_rows, self._columns], entries)
        return BasisTransform(self, block)


class BasisTransform:
    """The matrix M of a filled pattern. `block` holds its `entry_rows`. Operands may have batch axes."""

    def __init__(self, pattern: TransformPattern, block: Real) -> None:
        self.pattern, self.block = pattern, block

    def to_absolute(self) -> "BasisTransform":
        """Return |M| in float64, for propagating error bounds."""
        return self if self.pattern.is_identity else BasisTransform(self.pattern, np.abs(to_float64(self.block)))

    def transform_columns(self, matrix: Real) -> Real:
        """Return matrix @ M."""
        pattern = self.pattern
        selected = matrix if pattern.is_square else map_parts(lambda part: part.take(pattern.unit_rows, -1), matrix)
        return selected + matrix[..., pattern.entry_rows] @ self.block if len(pattern.entry_rows) else selected

    def transform_gram(self, gram: Real) -> Real:
        """Return Mᵀ @ gram @ M, for a symmetric `gram`."""
        pattern, product = self.pattern, self.transform_columns(gram)
        selected = product if pattern.is_square else product[..., pattern.unit_rows, :]
        return selected + self.block.mT @ product[..., pattern.entry_rows, :] if len(pattern.entry_rows) else selected

    def multiply(self, matrix: Real) -> Real:
        """Return M @ matrix."""
        pattern = self.pattern
        if pattern.is_identity:
            return matrix
        result = match_precision(np.zeros((*matrix.shape[:-2], pattern.row_count, matrix.shape[-1])), matrix)
        assign(result, np.s_[..., pattern.unit_rows, :], matrix)
        if len(pattern.entry_rows):
            assign(result, np.s_[..., pattern.entry_rows, :], result[..., pattern.entry_rows, :] + self.block @ matrix)
        return result

    def solve(self, matrix: Real) -> Real:
        """Return M⁻¹ @ matrix. M must be unit upper triangular, so that its Neumann series is finite."""
        rows, result = self.pattern.entry_rows, map_parts(np.copy, matrix)
        if len(rows):
            total = term = -(self.block @ matrix)
            for _ in range(len(rows) - 1):
                term = -(self.block[..., rows] @ term)
                if not to_float64(term).any():
                    break
                total = total + term
            assign(result, np.s_[..., rows, :], result[..., rows, :] + total)
        return result
