"""The inputs and outputs of a backend."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from leastwise.array_types import BoolArray, FloatArray, IndexArray
from leastwise.linalg.double_double import Precision, Real, map_parts

Panels = Sequence[NDArray[Any]]  # (rows, k) arrays of any numeric type and layout, side by side


class Variables(NamedTuple):
    """The values of a block's numeric variables.

    `remainders` maps a variable's index to what its float64 values lack, such as the low bits of an int64.
    """

    panels: Panels
    remainders: Mapping[int, FloatArray] = MappingProxyType({})


class MonomialSpec(NamedTuple):
    """How variables become monomials.

    Monomial 0 is the constant. The next are the variables, as (x − shift) × scale. Each later one is the
    product of two earlier ones, `parents[i]` and `factors[i]`.
    """

    shifts: FloatArray
    scales: FloatArray
    parents: IndexArray
    factors: IndexArray

    @property
    def size(self) -> int:
        return 1 + len(self.shifts) + len(self.parents)


class GroupedSumSpec(NamedTuple):
    """Requests the sums of `left` × `right` monomials in each cell. A code is a flat index into `shape`."""

    codes: IndexArray
    shape: tuple[int, ...]
    left: IndexArray
    right: IndexArray

    def reshape_sums(self, sums: Real) -> Real:
        return map_parts(lambda part: part.reshape(*self.shape, len(self.left), len(self.right)), sums)


class SumRequest(NamedTuple):
    monomials: MonomialSpec
    precision: Precision
    grouped_sums: Sequence[GroupedSumSpec] = ()
    with_gram: bool = True


class BlockSums(NamedTuple):
    gram: Real  # (monomials, monomials), if requested
    grouped_sums: list[Real]  # each of shape (*cells, left, right)
    minimum: FloatArray  # of each variable, unshifted
    maximum: FloatArray
    relative_error: float  # bounds a sum's rounding error, relative to the product of the two columns' norms


class Backend(Protocol):
    def accumulate(
        self, variables: Variables, weights: FloatArray | None, is_skipped: BoolArray, request: SumRequest
    ) -> BlockSums:
        """Return the weighted sums of products of monomials, over the rows that `is_skipped` doesn't flag.

        Rows with a non-finite value or a weight that isn't positive are skipped too, and get flagged.
        """

    def predict(self, variables: Variables, monomials: MonomialSpec, coefficients: FloatArray, out: FloatArray) -> bool:
        """Write each row's Σ coefficient × monomial to `out`. Return whether all of those are finite."""
