"""What every solver returns. Values are in the system's scaled units and column order, after any batch axes."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

from leastwise.array_types import BoolArray, FloatArray, IndexArray
from leastwise.linalg.double_double import Real
from leastwise.messages import Message


class Status(enum.IntEnum):
    """Whether a result meets the accuracy promise and, if not, why. Higher values are more severe."""

    OK = 0
    INEXACT_COVARIANCE = 1  # only a robust covariance misses it
    INEXACT_RSS = 2  # the coefficients meet it, but the sums can't resolve the residual sum of squares
    INEXACT_SOLVE = 3  # the same sums would meet it in a more precise solve
    INEXACT_SUMS = 4
    UNCERTAIN_RANK = 5  # a dropped term may be independent
    OVERFLOW = 6  # a sum overflowed or underflowed


class Factorization(NamedTuple):
    """Of the Gram matrix of n terms and k targets. The solutions for all targets share it."""

    is_kept: BoolArray  # (n,) false for a dependent term
    relations: Real  # (n + k, n + k) between working columns; see `Elimination`
    user_relations: FloatArray  # the same, between user columns
    whitening: FloatArray  # (n,) the factors that make the relations orthonormal; 0 for a dependent term
    variances: FloatArray  # (n,) the diagonal of (X'X)⁻¹, for user columns
    tolerances: FloatArray  # (n + k,) the largest residual norm that input noise could leave in a dependent column
    relative_error: FloatArray  # () bounds that of (X'X)⁻¹


class SolutionErrors(NamedTuple):
    coefficients: FloatArray  # (n,) a bound for each
    relative: FloatArray  # () the largest of those over the largest coefficient, standardized; NaN if unknown
    fitted: FloatArray  # () bounds the norm of the error in the fitted values
    magnitude: FloatArray  # () the sum of squares of the addends of the residuals, before they cancel


class DescentHistory(NamedTuple):
    """A run of gradient descent. `theta_scaled` includes the intercept; `means` and `scales` don't."""

    alpha: float
    max_stable_alpha: float
    iterations: int
    converged: bool
    means: list[float]
    scales: list[float]
    theta_scaled: list[float]
    costs: list[float]
    steps: list[int] | None = None  # the iteration of each cost, if the costs are subsampled


@dataclass(kw_only=True, slots=True)
class Solution:
    """The solution for one target."""

    target: int
    coefficients: FloatArray  # (n,) on user columns; 0 where not estimated
    relation: Real  # (n + k, 1) the residuals are the working columns @ this
    rss: FloatArray  # ()
    status: IndexArray  # () a `Status`
    errors: SolutionErrors
    is_estimated: BoolArray  # (n,) false for a dropped term
    has_std_err: BoolArray  # (n,)
    factorization: Factorization | None  # None for a matrix-free solver
    history: DescentHistory | None = None
    notes: tuple[Message, ...] = ()

    def get_factorization(self) -> Factorization:
        assert self.factorization is not None
        return self.factorization
