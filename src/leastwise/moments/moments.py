"""Sums of products of a model's internal columns. They merge, so every kind of fit is one reduction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from leastwise.array_types import FloatArray, IndexArray
from leastwise.design.internal_columns import InternalColumns, Levels
from leastwise.design.model_spec import ModelSpec
from leastwise.design.monomials import get_monomials
from leastwise.design.usable_rows import DroppedRowCounts
from leastwise.linalg.double_double import (
    EXTENDED_ERROR,
    Precision,
    Real,
    assign,
    concatenate,
    get_diagonal,
    match_precision,
    to_float64,
)
from leastwise.moments.origin import Origin


class Ranges(NamedTuple):
    """Over all usable rows, in the user's units."""

    minimum: FloatArray  # (variables,)
    maximum: FloatArray
    products: Mapping[str, tuple[float, float]] | None = None  # by term name; tracked only for scaling by range


class MomentErrors(NamedTuple):
    # (monomials,), or (groups, monomials) with a per-group origin. Gram entry (i, j) errs by √(sums[i] × sums[j]).
    sums: FloatArray
    relative: float  # of the least precise sum
    inputs: FloatArray  # (variables, 2) the relative and the absolute rounding error in each variable


@dataclass(frozen=True, slots=True, kw_only=True)
class Moments:
    """`sums` has an array for each pair of families, of shape (*batch, *cells, left monomials, right monomials).

    The first is the Gram matrix of all monomials. The batch axis, if any, runs over groups or folds.
    Every level is stored, including the reference, so a level that appears late was just a column of zeros before.
    """

    spec: ModelSpec
    origin: Origin
    levels: tuple[pl.Series, ...]  # of each category
    sums: tuple[Real, ...]
    row_count: IndexArray  # (*batch)
    log_weight_sum: FloatArray  # (*batch) for the likelihood
    ranges: Ranges
    errors: MomentErrors
    dropped_rows: DroppedRowCounts
    group_keys: pl.Series | None = None  # the labels of the batch axis, if it runs over groups

    @property
    def precision(self) -> Precision:
        return Precision.EXTENDED if self.errors.relative <= EXTENDED_ERROR else Precision.FLOAT64

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.row_count.shape

    def get_level_names(self) -> Levels:
        return tuple(map(tuple, self.levels))

    def compute_squares(self) -> FloatArray:
        """Return each monomial's sum of squares, in the shape of `errors.sums`."""
        squares = get_diagonal(to_float64(self.sums[0]))
        return squares.sum(axis=0) if self.batch_shape and not self.origin.is_per_group else squares

    def compute_level_weights(self, category: int) -> FloatArray:
        """Return the sum of the weights in each level of `category`, with shape (*batch, levels)."""
        index, pair = next((i, p) for i, p in enumerate(get_monomials(self.spec).pairs) if category in p.categories)
        other_axes = [len(self.batch_shape) + axis for axis, key in enumerate(pair.categories) if key != category]
        return np.asarray(to_float64(self.sums[index])[..., 0, 0].sum(axis=tuple(other_axes)))

    @np.errstate(all="ignore")
    def compute_means(self) -> FloatArray:
        """Return the variables' weighted means, with shape (*batch, variables). NaN where there are no rows."""
        totals = to_float64(self.sums[0])[..., 0, : 1 + len(self.origin.scales)]
        return self.origin.shifts + totals[..., 1:] / totals[..., :1] / self.origin.scales

    def select_batch(self, indices: IndexArray) -> "Moments":
        """Return the entries of the batch axis at `indices`."""
        moments = replace(
            self,
            sums=tuple(part[indices] for part in self.sums),
            row_count=self.row_count[indices],
            log_weight_sum=self.log_weight_sum[indices],
            group_keys=None if self.group_keys is None else self.group_keys[indices],
        )
        if not self.origin.is_per_group:
            return moments
        origin = self.origin._replace(shifts=self.origin.shifts[indices])
        return replace(moments, origin=origin, errors=self.errors._replace(sums=self.errors.sums[indices]))

    def _apportion_errors(self, group_grams: FloatArray) -> FloatArray:
        return self.errors.sums * (get_diagonal(group_grams) / np.maximum(self.compute_squares(), 1e-300))

    def with_per_group_origin(self) -> "Moments":
        """Return the same moments, with the origin and the error bounds stated for each group."""
        if self.origin.is_per_group:
            return self
        origin = self.origin._replace(shifts=np.tile(self.origin.shifts, (*self.batch_shape, 1)))
        return replace(
            self, origin=origin, errors=self.errors._replace(sums=self._apportion_errors(to_float64(self.sums[0])))
        )

    def extract_group(self, index: int) -> "Moments":
        """Return one group's moments, without a batch axis."""
        if self.origin.is_per_group:
            shifts, errors = self.origin.shifts[index], self.errors.sums[index]
        else:
            shifts, errors = self.origin.shifts, self._apportion_errors(to_float64(self.sums[0])[index])
        return replace(
            self,
            spec=self.spec.replace(group_key=None),
            origin=self.origin._replace(shifts=shifts),
            sums=tuple(part[index] for part in self.sums),
            row_count=np.asarray(self.row_count[index]),
            log_weight_sum=np.asarray(self.log_weight_sum[index]),
            errors=self.errors._replace(sums=errors),
            dropped_rows=DroppedRowCounts(),
            group_keys=None,
        )

    def assemble_gram(self, internal: InternalColumns) -> Real:
        """Return the dense Gram matrix of the internal columns, with shape (*batch, columns, columns)."""
        if len(self.sums) == 1:
            return self.sums[0]
        gram = match_precision(np.zeros((*self.batch_shape, internal.size, internal.size)), self.sums[0])
        for pair, sums in zip(internal.monomials.pairs, self.sums, strict=True):
            grid = np.indices([internal.level_counts[category] for category in pair.categories], sparse=True)
            codes = dict(zip(pair.categories, grid, strict=True))
            left, right = (internal.find_cell_starts(f, codes)[..., None, None] for f in (pair.left, pair.right))
            rows, columns = left + np.arange(sums.shape[-2])[:, None], right + np.arange(sums.shape[-1])
            assign(gram, np.s_[..., columns, rows], sums)
            assign(gram, np.s_[..., rows, columns], sums)
        return gram


def stack_moments(parts: Sequence[Moments], total: Moments) -> Moments:
    """Stack `parts` along a new batch axis. They must have the origin and the levels of `total`."""
    return replace(
        total,
        sums=tuple(
            concatenate([sums[None] for sums in column]) for column in zip(*(p.sums for p in parts), strict=True)
        ),
        row_count=np.array([part.row_count for part in parts]),
        log_weight_sum=np.array([part.log_weight_sum for part in parts]),
        errors=total.errors._replace(sums=np.sum([part.errors.sums for part in parts], axis=0)),
    )
