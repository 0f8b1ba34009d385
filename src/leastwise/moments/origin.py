"""The origin of the moments: shifts and scales that keep sums from cancelling or overflowing in any units."""

from typing import NamedTuple

import numpy as np

from leastwise.array_types import FloatArray, IndexArray
from leastwise.backends.numpy_backend import gather_variables
from leastwise.backends.protocol import MonomialSpec, Variables
from leastwise.design.encoding import EncodedBlock
from leastwise.design.model_spec import ModelSpec
from leastwise.design.monomials import get_monomials
from leastwise.linalg.double_double import two_sum

_NO_PRODUCTS = np.zeros(0, dtype=np.int64)


class Origin(NamedTuple):
    """Variables enter as (x − shift) × scale, and weights as w × weight_scale. Scales are powers of two."""

    shifts: FloatArray  # (variables,), or (groups, variables) if each group has its own
    scales: FloatArray
    weight_scale: float = 1.0

    @property
    def is_per_group(self) -> bool:
        return self.shifts.ndim > 1

    def equals(self, other: "Origin") -> bool:
        return self is other or (
            self.weight_scale == other.weight_scale
            and np.array_equal(self.shifts, other.shifts)
            and np.array_equal(self.scales, other.scales)
        )

    def select_variables(self, indices: IndexArray | slice) -> "Origin":
        return Origin(self.shifts[..., indices], self.scales[indices], self.weight_scale)

    def create_monomial_spec(self, spec: ModelSpec) -> MonomialSpec:
        """For a per-group origin the result has no shifts, which `shift_by_group` must apply first."""
        shifts = np.zeros(len(self.scales)) if self.is_per_group else self.shifts
        if spec.is_plain_matrix:  # which may be too wide for moments
            return MonomialSpec(shifts, self.scales, _NO_PRODUCTS, _NO_PRODUCTS)
        monomials = get_monomials(spec)
        # Products are numbered after the variables, and the origin may lack the targets.
        is_product, omitted_count = monomials.parents > len(spec.variables), len(spec.variables) - len(self.scales)
        return MonomialSpec(shifts, self.scales, monomials.parents - omitted_count * is_product, monomials.factors)

    def find_large_variables(self) -> list[int]:
        """Return the variables that come near 2**53, past which float64 rounds integers."""
        magnitudes = np.abs(self.shifts).max(axis=0, initial=0.0) if self.is_per_group else np.abs(self.shifts)
        indices: list[int] = (magnitudes + 4 / self.scales >= 2.0**52).nonzero()[0].tolist()
        return indices


def gather_values(encoded: EncodedBlock) -> FloatArray:
    """Return the variables of `encoded` in float64, with shape (variables, rows)."""
    panels = encoded.variables.panels
    return gather_variables(panels, slice(0, encoded.row_count), 1 + sum(panel.shape[1] for panel in panels))[1:]


@np.errstate(all="ignore")
def shift_by_group(encoded: EncodedBlock, shifts: FloatArray, groups: IndexArray) -> Variables:
    """Subtract from each row, exactly, the `shifts` of its entry in `groups`."""
    values, errors = two_sum(gather_values(encoded), -shifts[groups].T if len(shifts) else 0.0)
    for index, remainder in encoded.variables.remainders.items():
        errors[index] += remainder
    return Variables([values.T], {index: row for index, row in enumerate(errors) if (np.abs(row) > 0).any()})


def create_origin(centers: FloatArray, minimum: FloatArray, maximum: FloatArray, weight_scale: float) -> Origin:
    """Return an origin near `centers`, for variables in the given ranges."""
    varies = maximum > minimum
    exponents = np.frexp(np.where(varies, maximum / 2 - minimum / 2, minimum))[1]
    exponents = np.minimum(np.maximum(exponents, -1000), 1000)  # `clip` is slow on small arrays
    # A shift with few significant bits subtracts exactly from integers, and a constant becomes exactly 0.
    spacing = np.ldexp(2.0**-6, exponents)
    shifts = np.where(varies, np.rint(centers / spacing) * spacing, minimum)
    return Origin(shifts, np.ldexp(1.0, -exponents), weight_scale)


def _choose_weight_scale(largest: float) -> float:
    return float(np.ldexp(1.0, -2 * (int(np.frexp(largest)[1]) // 2)))  # an even power, whose square root is exact


@np.errstate(all="ignore")
def estimate_origin(sample: EncodedBlock) -> Origin:
    """Estimate the origin from a sample. A poor sample costs precision, which the error bounds detect."""
    values, weights = gather_values(sample), sample.weights
    if weights is None and sample.row_count and np.isfinite(means := values.sum(axis=1) / sample.row_count).all():
        return create_origin(means, values.min(axis=1), values.max(axis=1), 1.0)
    # Each variable uses all of its own finite values, since few rows of the sample may be complete.
    weights = np.ones(sample.row_count) if weights is None else np.where(weights < np.inf, weights.clip(0.0), 0.0)
    weight_scale = 1.0 if sample.weights is None else _choose_weight_scale(weights.max(initial=0.0))
    is_valid = np.isfinite(values) & (weights > 0)
    shares = is_valid * (weights * weight_scale)
    means = (np.where(is_valid, values, 0.0) * (shares / shares.sum(axis=1, keepdims=True))).sum(axis=1)
    minimum = values.min(axis=1, initial=np.inf, where=is_valid)
    maximum = values.max(axis=1, initial=-np.inf, where=is_valid)
    means, minimum, maximum = np.where(minimum <= maximum, [means, minimum, maximum], 0.0)
    return create_origin(means, minimum, maximum, weight_scale)
