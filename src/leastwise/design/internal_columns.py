"""The internal columns: monomials of shifted variables, times the indicator of every cell.

Moments and predictors are stored on these columns, so their numbering is part of the model file format.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from leastwise.array_types import IndexArray
from leastwise.design.model_spec import ModelSpec
from leastwise.design.monomials import Monomial, get_monomials

Cell = tuple[tuple[int, int], ...]  # (category, level) pairs, sorted by category
Levels = tuple[tuple[str, ...], ...]  # the level names of each category


class ColumnKey(NamedTuple):
    monomial: Monomial
    cell: Cell


class InternalColumns:
    """Numbers the internal columns by family, then cell, then monomial."""

    def __init__(self, spec: ModelSpec, level_counts: tuple[int, ...]) -> None:
        self.monomials, self.level_counts = get_monomials(spec), level_counts
        families, sizes = self.monomials.families, self.monomials.count_family_columns(level_counts)
        self.family_offsets = [0, *itertools.accumulate(sizes)]
        self.size = self.family_offsets[-1]
        self.monomial_indices = np.concatenate(
            [np.resize(family.monomials, size) for size, family in zip(sizes, families, strict=True)]
        )
        self._family_indices = {family.categories: index for index, family in enumerate(families)}
        self._offsets_in_cell = [{int(m): offset for offset, m in enumerate(family.monomials)} for family in families]

    def find_column(self, monomial: Monomial, cell: Cell) -> int:
        family, cell_index = self._family_indices[tuple(category for category, _ in cell)], 0
        for category, level in cell:
            cell_index = cell_index * self.level_counts[category] + level
        offsets = self._offsets_in_cell[family]
        return self.family_offsets[family] + cell_index * len(offsets) + offsets[self.monomials.index[monomial]]

    def find_cell_starts(self, family: int, codes: Sequence[IndexArray] | Mapping[int, IndexArray]) -> IndexArray:
        """Return the first column of `family` in each cell that `codes`, indexed by category, selects."""
        categories, monomials = self.monomials.families[family]
        cell_indices: IndexArray = np.array(0)
        for category in categories:
            cell_indices = cell_indices * self.level_counts[category] + codes[category]
        return self.family_offsets[family] + cell_indices * len(monomials)


@functools.lru_cache(maxsize=8)
def get_internal_columns(spec: ModelSpec, level_counts: tuple[int, ...]) -> InternalColumns:
    return InternalColumns(spec, level_counts)
