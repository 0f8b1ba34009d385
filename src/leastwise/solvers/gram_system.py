"""A least-squares problem as its Gram matrix: X'X, X'y and y'y, with their error bounds."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leastwise.array_types import FloatArray, IndexArray
from leastwise.linalg.basis_transform import BasisTransform
from leastwise.linalg.double_double import (
    EXTENDED_ERROR,
    Precision,
    Real,
    get_diagonal,
    get_precision,
    match_precision,
    to_float64,
)


def center_gram(gram: Real) -> Real:
    """Return the Gram matrix about the columns' means. Column 0 must be the constant."""
    sums = gram[..., :1, :]
    centered = gram - sums.mT * (sums / sums[..., :1])
    centered[..., 0, :], centered[..., :, 0] = 0.0, 0.0  # exactly, because large multiples of it are added later
    return centered


class GramErrors(NamedTuple):
    """Each array has an entry for each working column."""

    norms: FloatArray  # before any cancellation
    summation: FloatArray  # the error of Gram entry (i, j) is at most summation[i] × summation[j]
    noise: FloatArray  # the norm by which rounding in the input may have perturbed the column
    relative_sum_error: float  # of the least precise sum


@dataclass(kw_only=True)
class GramSystem:
    """The columns are the terms and then the targets, each multiplied by its scale. Arrays may have batch axes.

    `gram` is that of well-conditioned *working* columns. The *user* columns are working columns @ `to_user`.
    """

    gram: Real
    column_sums: Real  # (1, columns), weighted
    to_user: BasisTransform
    scales: FloatArray
    term_count: int
    has_intercept: bool  # whether column 0 is the constant
    row_count: IndexArray
    weight_sum: Real
    errors: GramErrors
    centered_squares: FloatArray | None = None  # of the user columns; required if there is no intercept

    @property
    def precision(self) -> Precision:
        return get_precision(self.gram)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.row_count.shape

    @property
    def target_count(self) -> int:
        return self.gram.shape[-1] - self.term_count

    @property
    def _is_only_shifted(self) -> bool:
        """Whether user columns differ from working columns only by constants, which centering removes."""
        return self.has_intercept and len(self.to_user.pattern.entry_rows) <= 1

    def compute_coefficient_units(self, target: int) -> FloatArray:
        """Return the factors that convert the coefficients of `target` to the user's units."""
        return np.asarray(self.scales[: self.term_count] / self.scales[self.term_count + target])

    def compute_means(self) -> FloatArray:
        """Return the user columns' weighted means."""
        sums = to_float64(self.to_user.transform_columns(self.column_sums))[..., 0, :]
        return sums / to_float64(self.weight_sum)[..., None]

    def compute_user_gram(self, *, centered: bool) -> Real:
        """`centered` requires an intercept."""
        return self.to_user.transform_gram(center_gram(self.gram) if centered else self.gram)

    @cached_property
    def total_squares(self) -> FloatArray:
        """The user columns' sums of squares: about their means if there is an intercept, else about 0."""
        if self._is_only_shifted:
            sums = self.column_sums[..., 0, :]
            squares = to_float64(get_diagonal(self.gram) - sums * sums / sums[..., :1]).copy()
            squares[..., 0] = 0.0
        else:
            squares = get_diagonal(to_float64(self.compute_user_gram(centered=self.has_intercept)))
        return np.maximum(squares, 0.0)

    def compute_standard_deviations(self) -> FloatArray:
        """Return the user columns' population standard deviations."""
        squares = self.total_squares if self.centered_squares is None else self.centered_squares
        return np.sqrt(squares / to_float64(self.weight_sum)[..., None])

    def compute_penalized_gram(self, ridge: float) -> Real:
        """Return the Gram matrix with penalty `ridge` on the standardized coefficients, for weights of mean 1."""
        if not ridge:
            return self.gram
        deviations, weight_sum = self.compute_standard_deviations(), to_float64(self.weight_sum)
        if self.has_intercept:  # rounding may give a constant column some variance; it gets a coefficient of 0
            varies = deviations**2 * weight_sum[..., None] > 16 * EXTENDED_ERROR * self.errors.norms**2
            deviations[..., 1:] = np.where(varies, deviations, 1.0)[..., 1:]
        penalties = deviations**2 * (ridge * weight_sum / np.maximum(self.row_count, 1))[..., None]
        penalties[..., self.term_count :] = 0.0
        identity = np.eye(len(self.scales))
        if self._is_only_shifted:
            return self.gram + identity * penalties[..., None]
        identity = np.broadcast_to(identity, (*self.to_user.block.shape[:-2], *identity.shape))
        inverse = self.to_user.solve(match_precision(identity, self.gram))
        return self.gram + inverse.mT @ (inverse * penalties[..., None])
