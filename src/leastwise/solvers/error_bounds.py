"""First-order error bounds for the normal equation.

δθ = G⁻¹ δG r, where r = (θ, −1) and δG is the error in the Gram matrix G.
"""

from typing import NamedTuple

import numpy as np

from leastwise.array_types import BoolArray, FloatArray
from leastwise.linalg.double_double import EXTENDED_ERROR, UNIT_ROUNDOFF, Precision
from leastwise.solvers.gram_system import GramSystem

MAX_COEFFICIENT_ERROR = 1e-10  # the accuracy promise, as relative errors
MAX_RSS_ERROR = 1e-9
MAX_AMPLIFICATION = 1e-4  # up to here, second-order terms are negligible
_SAFETY_FACTOR = 2.0


class ErrorBounds(NamedTuple):
    """For k targets. Axis -2 has two cases: the error of the sums alone, and with that of the solve added."""

    fitted: FloatArray  # (2, k) the norm of the fitted values' error; coefficient j errs by this × √(G⁻¹)jj
    rss: FloatArray  # (2, k)
    amplification: FloatArray  # (2, 1) its square bounds the relative error of G⁻¹
    magnitude: FloatArray  # (k,) see `SolutionErrors`

    @property
    def rss_resolution(self) -> FloatArray:
        """(k,) the smallest RSS that extended sums can distinguish from 0."""
        return EXTENDED_ERROR * self.magnitude

    def check_coefficients(self, relative_errors: FloatArray) -> BoolArray:
        """Return, with shape (2, k), whether the coefficients meet the promise."""
        errors = relative_errors[..., None, :] * self.fitted / np.maximum(self.fitted[..., 1:, :], 1e-300)
        return np.asarray(~(errors > MAX_COEFFICIENT_ERROR) & (self.amplification < MAX_AMPLIFICATION))

    def check_rss(self, rss: FloatArray) -> BoolArray:
        return self.rss <= MAX_RSS_ERROR * rss[..., None, :]

    def after_refinement(self) -> "ErrorBounds":
        """One step of refinement shrinks the error of the solve by at least the squared amplification."""
        remaining = MAX_AMPLIFICATION**2 * self.fitted[1]
        fitted, rss = self.fitted[0] + remaining, self.rss[0] + remaining * self.fitted[1] + self.rss_resolution
        return self._replace(fitted=np.stack([self.fitted[0], fitted]), rss=np.stack([self.rss[0], rss]))


def compute_error_bounds(system: GramSystem, relations: FloatArray, inverse_pivots: FloatArray) -> ErrorBounds:
    count, squares = system.term_count, system.errors.norms**2
    solve_error = EXTENDED_ERROR if system.precision is Precision.EXTENDED else UNIT_ROUNDOFF * (4 + count**0.5)
    # One product propagates all three: the sums' error, that plus the solve's, and the columns' magnitudes.
    sources = np.empty((*squares.shape[:-1], 3, squares.shape[-1]))
    sources[..., 0, :] = system.errors.summation**2
    sources[..., 1, :], sources[..., 2, :] = sources[..., 0, :] + solve_error * squares, squares
    propagated = sources @ relations**2
    amplification = np.sqrt(propagated[..., :2, :count] @ inverse_pivots[..., None])
    rss, magnitude = propagated[..., :2, count:], propagated[..., 2:, count:]
    # Errors in the first-order sums act as errors in the data, which are amplified less.
    fitted = _SAFETY_FACTOR * (amplification * np.sqrt(rss) + system.errors.relative_sum_error * np.sqrt(magnitude))
    return ErrorBounds(fitted, rss, amplification, magnitude[..., 0, :])


def compute_coefficient_errors(variances: FloatArray, bounds: ErrorBounds, coefficients: FloatArray) -> FloatArray:
    """Return the (n, k) bounds, which include the final rounding to float64."""
    return np.sqrt(variances)[..., None] * bounds.fitted[..., 1:, :] + 2 * UNIT_ROUNDOFF * np.abs(coefficients)


def compute_relative_errors(
    system: GramSystem, coefficients: FloatArray, errors: FloatArray, targets: slice = slice(None)
) -> FloatArray:
    """Return each target's largest error over its largest coefficient, both standardized. NaN if all are 0."""
    count = system.term_count
    norms = 1.0 if system.has_intercept and count == 1 else np.sqrt(system.total_squares[..., :count, None])
    largest, error = (np.abs(coefficients) * norms).max(axis=-2), (errors * norms).max(axis=-2)
    is_zero = (largest <= error) & (error <= 1e-20 * system.errors.norms[..., count:][..., targets]) | (largest == 0)
    return np.asarray(error / np.where(is_zero, np.nan, largest))
