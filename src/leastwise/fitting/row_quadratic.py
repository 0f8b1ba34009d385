"""The cost as a Quadratic whose products are passes over the rows, for problems too wide for moments."""

import itertools
import operator
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TypeVar

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.backends.row_block import ColumnSums, RowBlock
from leastwise.data.block import Block
from leastwise.data.source import Source
from leastwise.design.encoding import encode_block
from leastwise.design.model_spec import ModelSpec
from leastwise.design.usable_rows import DroppedRowCounts, count_dropped_rows, find_usable_rows, require_usable_rows
from leastwise.exceptions import DataError
from leastwise.options import Options
from leastwise.parallel import ordered_map, tree_reduce
from leastwise.solvers.conjugate_gradient import compute_ritz_range, iter_conjugate_gradient
from leastwise.solvers.quadratic import FeatureScaling, Quadratic
from leastwise.solvers.scaling import compute_scales

T = TypeVar("T")

_BLOCK_SIZE = 1 << 22  # stored values
_LANCZOS_ITERATIONS = 60


class RowQuadratic(Quadratic):
    """For one `target` of `spec`. X is never copied, so centering and scaling are implicit.

    A constant column gets a coefficient of 0.
    """

    is_explicit = False

    def __init__(self, spec: ModelSpec, target: int, source: Source, options: Options) -> None:
        source.require_rereadable("A fit without moments")
        self._spec, self._target, self._source, self._allow_missing = spec, target, source, options.missing != "error"
        self._first_slope = int(spec.has_intercept)
        self._cached_blocks: list[RowBlock] | None = None
        # At first only the targets and weights are checked for missing values. One in X shows in the sums.
        for self._checks_features in (False, True):
            self._summarize_target()
            if self._summarize_features():
                break
        else:
            raise DataError(
                "overflow", "The features' squares overflow float64. Divide the largest columns by a power of 10."
            )
        self._apply_scaling(options)

    def _prepare_block(self, block: Block) -> tuple[RowBlock, DroppedRowCounts]:
        encoded, target_count = encode_block(self._spec, block, for_fitting=True), len(self._spec.targets)
        features, targets = encoded.variables.panels[:-target_count], encoded.variables.panels[-target_count:]
        is_usable = find_usable_rows(encoded, None if self._checks_features else targets)
        rows = np.flatnonzero(is_usable)
        weights = np.ones(len(rows)) if encoded.weights is None else encoded.weights[rows]
        dropped = count_dropped_rows(self._spec, block, ~is_usable, allow_missing=self._allow_missing)
        return RowBlock(features, rows, weights, targets[self._target][rows, 0].astype(np.float64)), dropped

    def _iter_blocks(self) -> Iterator[tuple[RowBlock, DroppedRowCounts]]:
        row_count = self._source.row_count
        size = self._source.nonzero_count or row_count * len(self._spec.features)
        block_rows = max(row_count * _BLOCK_SIZE // max(size, 1), row_count // 16, 256)
        return map(
            self._prepare_block, self._source.iter_blocks(self._spec.fit_request._replace(block_rows=block_rows))
        )

    def _reduce(self, summarize: Callable[[RowBlock], T], merge: Callable[[T, T], T]) -> T:
        def summarize_quietly(block: RowBlock) -> T:
            with np.errstate(all="ignore"):
                return summarize(block)

        blocks = self._cached_blocks or (block for block, _ in self._iter_blocks())
        return tree_reduce(merge, ordered_map(summarize_quietly, blocks))

    def _summarize_target(self) -> None:
        keeps_features = self._source.is_in_memory
        parts = [(block if keeps_features else block._replace(panels=()), d) for block, d in self._iter_blocks()]
        self._cached_blocks = [block for block, _ in parts] if keeps_features else None
        weights = np.concatenate([block.weights for block, _ in parts])
        target = np.concatenate([block.target for block, _ in parts])
        self.row_count, self.weight_sum, self.log_weight_sum = len(weights), weights.sum(), np.log(weights).sum()
        self.dropped_rows = tree_reduce(DroppedRowCounts.merge, (dropped for _, dropped in parts))
        require_usable_rows(self.row_count, self.dropped_rows, self._source.name)
        self._target_mean = float(weights @ target / self.weight_sum) if np.ptp(target) else float(target[0])
        self.target_deviation = float(weights @ (target - self._target_mean) ** 2 / self.weight_sum) ** 0.5
        self._target_center = self._target_mean if self._spec.has_intercept else 0.0
        self.total_squares = float(weights @ (target - self._target_center) ** 2)

    def _summarize_features(self) -> bool:
        """Compute the features' means, deviations and ranges. Return whether they are finite."""
        shifts = np.zeros(len(self._spec.features))
        for _ in range(2):  # again about the means, if those are large relative to the deviations
            summarize = operator.methodcaller("sum_columns", shifts, self._target_center)
            sums = self._reduce(summarize, ColumnSums.merge)
            offsets, mean_squares = sums.values / self.weight_sum, sums.squares / self.weight_sum
            if not np.isfinite(mean_squares).all():
                return False
            self.minimum, self.maximum, self._means = sums.minimum + shifts, sums.maximum + shifts, shifts + offsets
            varies = self.maximum > self.minimum
            self.deviations = np.sqrt(np.maximum(mean_squares - offsets**2, 0.0)) * varies
            self._cross_products = sums.with_target / self.weight_sum + shifts * (
                self._target_mean - self._target_center
            )
            if not ((np.abs(offsets) > 100 * self.deviations) & varies).any():
                break
            shifts = self._means
        return True

    def _apply_scaling(self, options: Options) -> None:
        has_intercept, first_slope, scale = self._spec.has_intercept, self._first_slope, options.iteration.scale
        self._centers = self._means if has_intercept else np.zeros(len(self._means))
        self.varies = self.maximum > self.minimum if has_intercept else (self.maximum != 0) | (self.minimum != 0)
        self._has_large_centers = bool((np.abs(self._centers) > 10 * self.deviations)[self.varies].any())
        scales = compute_scales(scale, self.deviations, self.maximum - self.minimum, self.row_count)
        self._inverse_scales = self.varies / scales
        self._penalties = options.ridge / self.row_count * (self.deviations * self._inverse_scales) ** 2
        means = np.concatenate([np.zeros(first_slope), self._centers * (scale != "none")])
        self.scaling = FeatureScaling(means, np.concatenate([np.ones(first_slope), scales]), has_intercept)
        self._scaled_means = (self._centers - means[first_slope:]) * self._inverse_scales
        right_side = self._cross_products * self._inverse_scales + self._scaled_means * self._target_center
        self.right_side = np.concatenate([np.full(first_slope, self._target_center), right_side])
        self.origin = np.zeros(len(self.right_side))

    def multiply(self, vector: FloatArray) -> FloatArray:
        slopes = vector[self._first_slope :]
        multiply_block = operator.methodcaller(
            "multiply_gram", self._centers, slopes * self._inverse_scales, center_first=self._has_large_centers
        )
        product = self._reduce(multiply_block, operator.add) * self._inverse_scales / self.weight_sum
        product += self._penalties * slopes
        if not self._first_slope:
            return np.asarray(product)
        mean_prediction = vector[0] + self._scaled_means @ slopes
        return np.concatenate([[mean_prediction], product + mean_prediction * self._scaled_means])

    @property
    def diagonal(self) -> FloatArray:
        mean_squares = self.deviations**2 + (self._means - self.scaling.means[self._first_slope :]) ** 2
        return np.concatenate([np.ones(self._first_slope), mean_squares * self._inverse_scales**2 + self._penalties])

    def compute_cost(self, x: FloatArray, gradient: FloatArray) -> FloatArray:
        # About the target's mean, which would otherwise dominate the rest.
        slopes, mean_residual = x[..., self._first_slope :], np.zeros(x.shape[:-1])
        if self._first_slope:
            mean_residual = x[..., 0] + slopes @ self._scaled_means - self._target_center
        centered_gradient = gradient[..., self._first_slope :] - mean_residual[..., None] * self._scaled_means
        explained = (slopes * (self._cross_products * self._inverse_scales - centered_gradient)).sum(axis=-1)
        return np.asarray(0.5 * (np.maximum(self.total_squares / self.weight_sum - explained, 0.0) + mean_residual**2))

    def measure_rss(self, slopes: FloatArray, offset: float) -> float:
        """Return the RSS of `offset` + (X − `scaling.means`) @ `slopes`, by one pass."""
        centers = self.scaling.means[self._first_slope :]
        rss: float = self._reduce(operator.methodcaller("sum_squared_residuals", centers, slopes, offset), operator.add)
        return rss

    def compute_penalty(self, theta: FloatArray) -> float:
        return float(0.5 * self._penalties @ theta[self._first_slope :] ** 2)

    def compute_error(self, x: FloatArray, gradient: FloatArray) -> FloatArray:
        scale, distance = self.compute_error_scale(x), np.abs(gradient).max(axis=-1) / self.eigenvalue_range[0]
        return np.asarray(np.where(scale > 0, distance / np.maximum(scale, 1e-300), distance > 0))

    @cached_property
    def _ritz_range(self) -> tuple[float, float]:
        # Start in the range of A, so that directions along which J is flat don't count.
        start = self.multiply(np.random.default_rng(0).standard_normal(len(self.right_side)))
        estimates = 1.0, 1.0
        for iterate in itertools.islice(
            iter_conjugate_gradient(self, start, np.ones(len(start))), 1, _LANCZOS_ITERATIONS
        ):
            estimates = compute_ritz_range(iterate)
            if np.abs(iterate.gradient).max() < 1e-10 * np.abs(start).max():
                break
        return estimates

    @property
    def eigenvalue_range(self) -> tuple[float, float]:
        return self._ritz_range
