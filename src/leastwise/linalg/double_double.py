"""Arrays of double-double numbers (about 31 digits), with NumPy's operators.

Code that uses only operators and the functions here runs unchanged on float64 and double-double arrays.
"""

import enum
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from leastwise.array_types import FloatArray

UNIT_ROUNDOFF = 2.0**-53
EXTENDED_ERROR = 1e-30  # of a double-double dot product, relative to the product of the two norms

_get_part_diagonal = operator.methodcaller("diagonal", 0, -2, -1)
_SPLITTER = 2.0**27 + 1
_MAX_THIN_COLUMNS = 16
_STRIP_SIZE = 1 << 16  # entries of a large matrix that are multiplied by a thin one at a time, to stay in cache


def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """Return the rounded sum and its exact error (Knuth)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _split_mantissa(a: Any) -> tuple[Any, Any]:
    scaled = a * _SPLITTER
    upper = scaled - (scaled - a)
    return upper, a - upper


def two_product(a: Any, b: Any) -> tuple[Any, Any]:
    """Return the rounded product and its exact error (Dekker)."""
    product = a * b
    (a1, a2), (b1, b2) = _split_mantissa(a), _split_mantissa(b)
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


class DoubleDouble:
    """The unevaluated sums hi + lo, where lo is below the last bit of hi."""

    __slots__ = ("hi", "lo")
    __array_ufunc__ = None  # so that `array + self` dispatches to __radd__

    def __init__(self, hi: FloatArray, lo: FloatArray) -> None:
        self.hi, self.lo = hi, lo

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.hi.shape)

    @property
    def mT(self) -> "DoubleDouble":
        return DoubleDouble(self.hi.mT, self.lo.mT)

    def copy(self) -> "DoubleDouble":
        return DoubleDouble(self.hi.copy(), self.lo.copy())

    def __getitem__(self, index: Any) -> "DoubleDouble":
        return DoubleDouble(self.hi[index], self.lo[index])

    def __setitem__(self, index: Any, value: "Real | float") -> None:
        self.hi[index], self.lo[index] = _get_parts(value)

    def __neg__(self) -> "DoubleDouble":
        return DoubleDouble(-self.hi, -self.lo)

    def __add__(self, other: "Real | float") -> "DoubleDouble":
        hi, lo = _get_parts(other)
        total, error = two_sum(self.hi, hi)
        return _normalize(total, error + (self.lo + lo))

    def __sub__(self, other: "Real | float") -> "DoubleDouble":
        return self.__add__(-other)

    def __rsub__(self, other: "Real | float") -> "DoubleDouble":
        return (-self).__add__(other)

    def __mul__(self, other: "Real | float") -> "DoubleDouble":
        hi, lo = _get_parts(other)
        product, error = two_product(self.hi, hi)
        return _normalize(product, error + (self.hi * lo + self.lo * hi))

    def __truediv__(self, other: "Real | float") -> "DoubleDouble":
        divisor = to_extended(other)
        quotient = self.hi / divisor.hi
        return _normalize(quotient, (self - divisor * quotient).hi / divisor.hi)

    def __rtruediv__(self, other: "Real | float") -> "DoubleDouble":
        return to_extended(other) / self

    def __matmul__(self, other: "Real | float") -> "DoubleDouble":
        return _multiply_matrices(self, to_extended(other))

    def __rmatmul__(self, other: "Real | float") -> "DoubleDouble":
        return _multiply_matrices(to_extended(other), self)

    __radd__ = __add__
    __rmul__ = __mul__


Real: TypeAlias = FloatArray | DoubleDouble
RealT = TypeVar("RealT", bound=Real)


class Precision(enum.Enum):
    FLOAT64 = "float64"
    EXTENDED = "extended"

    def convert(self, value: Real) -> Real:
        return to_extended(value) if self is Precision.EXTENDED else to_float64(value)


def get_precision(value: Real) -> Precision:
    return Precision.EXTENDED if isinstance(value, DoubleDouble) else Precision.FLOAT64


def _get_parts(value: Real | float) -> tuple[Any, Any]:
    return (value.hi, value.lo) if isinstance(value, DoubleDouble) else (value, 0.0)


def _normalize(large: FloatArray, small: FloatArray) -> DoubleDouble:
    hi = large + small
    return DoubleDouble(hi, small - (hi - large))


def to_extended(value: Real | float) -> DoubleDouble:
    if isinstance(value, DoubleDouble):
        return value
    hi = np.array(value, dtype=np.float64)
    return DoubleDouble(hi, np.zeros(hi.shape))


def to_float64(value: Real) -> FloatArray:
    """Return the nearest float64 values. They share memory with `value`."""
    return value.hi if isinstance(value, DoubleDouble) else value


def match_precision(value: FloatArray, reference: Real) -> Real:
    """Return `value`, without a copy, in the precision of `reference`."""
    return DoubleDouble(value, np.zeros(value.shape)) if isinstance(reference, DoubleDouble) else value


def map_parts(operation: Callable[[FloatArray], Any], value: RealT) -> RealT:
    """Apply an exact `operation` (indexing, masking, or scaling by powers of two) to each part of `value`."""
    if isinstance(value, DoubleDouble):
        return DoubleDouble(operation(value.hi), operation(value.lo))  # type: ignore[return-value]
    return operation(value)  # type: ignore[no-any-return]


def assign(target: Real, index: Any, value: Real) -> None:
    """Set `target[index]` to `value`, rounded if `target` is float64."""
    if isinstance(target, DoubleDouble):
        target[index] = value
    else:
        target[index] = value.hi if isinstance(value, DoubleDouble) else value


def concatenate(values: Sequence[Real], axis: int = 0) -> Real:
    """As `np.concatenate`. The result is extended if any of `values` is."""
    hi = np.concatenate([to_float64(value) for value in values], axis=axis)
    if not any(isinstance(value, DoubleDouble) for value in values):
        return hi
    return DoubleDouble(hi, np.concatenate([to_extended(value).lo for value in values], axis=axis))


def get_diagonal(matrix: RealT) -> RealT:
    return map_parts(_get_part_diagonal, matrix)


def compute_equilibration(squares: FloatArray) -> FloatArray:
    """Return the powers of two that bring the square roots of `squares` near 1."""
    return np.asarray(np.ldexp(1.0, -(np.frexp(squares)[1] // 2)))


def compute_quadratic_forms(matrix: Real, vectors: Real) -> FloatArray:
    """Return vᵀ `matrix` v for each column v of `vectors`."""
    if isinstance(matrix, np.ndarray) and isinstance(vectors, np.ndarray):
        return np.asarray(np.vecdot(vectors.mT, (matrix @ vectors).mT))
    if isinstance(matrix, DoubleDouble):  # its product is accurate relative to each row's largest entry
        scales = compute_equilibration(get_diagonal(matrix.hi))[..., None]
        matrix = map_parts(lambda part: part * scales * scales.mT, matrix)
        vectors = map_parts(lambda part: part / scales, vectors)
    rows = map_parts(lambda part: part.mT[..., None, :], vectors)
    products = map_parts(lambda part: part.mT[..., None], matrix @ vectors)
    return to_float64(rows @ products)[..., 0, 0]


def compute_extended_sqrt(value: FloatArray) -> DoubleDouble:
    """Return the square roots of positive numbers."""
    root = np.sqrt(value)
    square, error = two_product(root, root)
    return DoubleDouble(root, ((value - square) - error) / (2 * root))


def split_into_slices(value: DoubleDouble, axis: int, bits: int) -> tuple[list[FloatArray], list[FloatArray]]:
    """Return three slices of `bits` bits, with exponents shared along `axis`, and the remainder after each."""
    largest = np.abs(value.hi).max(axis=axis, keepdims=True, initial=0.0)
    anchor = np.ldexp(1.5, np.frexp(largest)[1] + (52 - bits))
    high_remainder = remainder = value.hi
    slices, remainders = [], []
    for _ in range(3):
        slices.append((remainder + anchor) - anchor)
        high_remainder = high_remainder - slices[-1]
        remainder = high_remainder + value.lo
        remainders.append(remainder)
        anchor = anchor * 2.0**-bits
    return slices, remainders


def _multiply_matrices(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """Ozaki's scheme: the slices have so few bits that BLAS multiplies and sums them without rounding."""
    inner_size = a.shape[-1]
    if inner_size == 1:
        return a * b
    step = _STRIP_SIZE // max(inner_size, 1) + _MAX_THIN_COLUMNS
    if len(a.shape) == len(b.shape) == 2 and b.shape[1] <= _MAX_THIN_COLUMNS and a.shape[0] > step:
        return to_extended(concatenate([a[start : start + step] @ b for start in range(0, a.shape[0], step)]))
    bits = (52 - inner_size.bit_length()) // 2
    (a1, a2, a3), (_, _, a_remainder) = split_into_slices(a, -1, bits)
    (b1, b2, b3), b_remainders = split_into_slices(b, -2, bits)
    remainder = a1 @ b_remainders[2] + a2 @ b_remainders[1] + a3 @ b_remainders[0] + a_remainder @ b.hi
    total, first_error = two_sum(a1 @ b1, a1 @ b2 + a2 @ b1)
    total, second_error = two_sum(total, a1 @ b3 + a2 @ b2 + a3 @ b1)
    return DoubleDouble(*two_sum(total, (first_error + second_error) + remainder))
