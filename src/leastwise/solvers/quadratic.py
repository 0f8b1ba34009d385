"""The cost as iterative solvers see it: J(θ) = ½ θᵀAθ − bᵀθ + c on scaled features, where A = X'X / m."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leastwise.array_types import BoolArray, FloatArray

_MAX_REPRESENTABLE_RATIO = 1e4  # of the coefficients to their tolerance scale, before float64 iterates stagnate


class FeatureScaling(NamedTuple):
    """Column j enters as (x − means[j]) / scales[j], in the user's units. The intercept has 0 and 1."""

    means: FloatArray
    scales: FloatArray
    has_intercept: bool

    def unscale(self, theta: FloatArray) -> FloatArray:
        """Return `theta` as coefficients on the unscaled columns."""
        coefficients = theta / self.scales
        if self.has_intercept:
            coefficients[..., 0] -= coefficients[..., 1:] @ self.means[1:]
        return coefficients


class Quadratic(ABC):
    """Solvers iterate on x = θ − `origin`, and solve A x = `right_side`.

    Methods that take x and its gradient accept several of them as rows.
    """

    scaling: FeatureScaling
    right_side: FloatArray
    origin: FloatArray
    target_deviation: float  # the target's standard deviation
    is_explicit: bool  # whether A is in memory, so that `multiply` needs no pass over the rows

    @abstractmethod
    def multiply(self, vector: FloatArray) -> FloatArray:
        """Return A @ vector."""

    @abstractmethod
    def compute_cost(self, x: FloatArray, gradient: FloatArray) -> FloatArray: ...

    @abstractmethod
    def compute_error(self, x: FloatArray, gradient: FloatArray) -> FloatArray:
        """Return the relative distance from the minimum, on standardized slopes."""

    def compute_error_scale(self, standardized: FloatArray) -> FloatArray:
        """Return what errors are relative to: the largest standardized slope.

        Without an intercept, columns that span the constant absorb the target's offset. The target's standard
        deviation then caps the scale, or the offset would loosen the tolerance of the other coefficients.
        """
        has_intercept = self.scaling.has_intercept
        largest = np.abs(standardized[..., has_intercept and standardized.shape[-1] > 1 :]).max(axis=-1, initial=0.0)
        return np.asarray(largest if has_intercept else np.minimum(largest, self.target_deviation or np.inf))

    def is_converged(self, x: FloatArray, error: FloatArray, tol: float) -> BoolArray:
        return error < tol

    @property
    @abstractmethod
    def eigenvalue_range(self) -> tuple[float, float]:
        """The smallest and largest eigenvalues of A."""

    @property
    @abstractmethod
    def diagonal(self) -> FloatArray: ...


class ExplicitQuadratic(Quadratic):
    """A and the exact minimum are known, so the error of an iterate is measured and not estimated.

    `column_deviations` standardize θ.
    """

    is_explicit = True

    def __init__(
        self,
        *,
        matrix: FloatArray,
        right_side: FloatArray,
        scaling: FeatureScaling,
        minimizer: FloatArray,
        minimum_cost: float,
        column_deviations: FloatArray,
        target_deviation: float,
    ) -> None:
        self.matrix, self.scaling, self.minimizer, self.minimum_cost = matrix, scaling, minimizer, minimum_cost
        self._deviations = column_deviations if (column_deviations * minimizer).any() else np.ones(len(minimizer))
        self.target_deviation, standardized = target_deviation, np.abs(minimizer * self._deviations)
        self._error_scale = float(self.compute_error_scale(standardized) or standardized.max(initial=0.0)) or 1.0
        if standardized.max(initial=0.0) > _MAX_REPRESENTABLE_RATIO * self._error_scale:
            self.origin, self.right_side = minimizer, np.zeros(len(minimizer))  # the same iterates, less rounding
        else:
            self.origin, self.right_side = np.zeros(len(minimizer)), right_side
        self._solution = minimizer - self.origin

    def multiply(self, vector: FloatArray) -> FloatArray:
        product: FloatArray = self.matrix.dot(vector)
        return product

    def compute_gradient(self, x: FloatArray) -> FloatArray:
        """Return A (x − x*), which unlike A x − b doesn't cancel near the minimum."""
        return (x - self._solution) @ self.matrix

    def compute_cost(self, x: FloatArray, gradient: FloatArray) -> FloatArray:
        excess = 0.5 * (gradient * (x - self._solution)).sum(axis=-1)
        return np.asarray(self.minimum_cost + np.maximum(excess, 0.0))

    def compute_error(self, x: FloatArray, gradient: FloatArray) -> FloatArray:
        distance = np.abs(x - self._solution)
        slope_error = (distance * self._deviations).max(axis=-1, initial=0.0) / self._error_scale
        if not self.scaling.has_intercept:
            return np.asarray(slope_error)
        return np.asarray(np.maximum(slope_error, distance[..., 0] / max(abs(self.minimizer[0]), self._error_scale)))

    def is_converged(self, x: FloatArray, error: FloatArray, tol: float) -> BoolArray:
        """A large target mean must not excuse an intercept error that would show in every residual."""
        if not self.scaling.has_intercept:
            return error < tol
        allowed = tol * max(self._error_scale, abs(self.minimizer[0]) / _MAX_REPRESENTABLE_RATIO)
        return np.asarray((error < tol) & (np.abs(x[..., 0] - self._solution[0]) < allowed))

    @cached_property
    def _eigenvalues(self) -> FloatArray:
        return np.asarray(np.linalg.eigvalsh(self.matrix), dtype=np.float64)

    @property
    def eigenvalue_range(self) -> tuple[float, float]:
        return (float(self._eigenvalues[0]), float(self._eigenvalues[-1])) if len(self.matrix) else (1.0, 1.0)

    @property
    def diagonal(self) -> FloatArray:
        return self.matrix.diagonal()

    @cached_property
    def _eigendecomposition(self) -> tuple[FloatArray, FloatArray]:
        values, vectors = np.linalg.eigh(self.matrix)
        return np.maximum(values, 0.0), vectors

    def advance_descent(self, x: FloatArray, alpha: float, iteration_counts: FloatArray) -> FloatArray:
        """Return the iterates of gradient descent after `iteration_counts`: each mode shrinks by 1 − αλ per step."""
        values, vectors = self._eigendecomposition
        rates = alpha * values
        log_factors = np.log1p(-np.minimum(np.minimum(rates, 2 - rates), 1 - 1e-16))
        signs = np.where((rates > 1) & (iteration_counts[:, None] % 2 == 1), -1.0, 1.0)
        factors = np.exp(np.outer(iteration_counts, log_factors)) * signs
        return np.asarray(self._solution + (factors * ((x - self._solution) @ vectors)) @ vectors.T)
