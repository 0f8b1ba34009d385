"""The residuals and leverages of a block of rows, in float64 or in extended precision."""

from functools import cached_property

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.backends.protocol import Variables
from leastwise.data.block import Block
from leastwise.data.source import Source
from leastwise.design.encoding import encode_block
from leastwise.design.model_spec import ModelSpec
from leastwise.design.usable_rows import find_usable_rows
from leastwise.exceptions import ModelError
from leastwise.inference.block_columns import ColumnEvaluator, choose_block_rows, choose_prediction_backend
from leastwise.inference.covariance import get_whitening_directions
from leastwise.inference.fit_result import FitResult
from leastwise.linalg.double_double import Precision, Real, to_extended, to_float64
from leastwise.moments.problem import SolvedProblem

_EXTENDED_BLOCK_SIZE = 1 << 17  # values; extended products make a dozen temporaries


class ResidualEvaluator:
    """A picklable function from a block to its `Residuals`.

    `spec` decides which rows are usable. It may have more targets than `result`, and may lack the cluster column.
    """

    def __init__(self, result: FitResult, spec: ModelSpec, source: Source, *, with_leverage: bool) -> None:
        if result.group_keys is not None:
            raise ModelError(
                "diagnostics_for_groups",
                "Diagnostics are computed for one group at a time. In Python, use models[key] with that group's rows.",
            )
        self.spec, self.predictor, self.target = spec, result.predictor, spec.targets.index(result.spec.targets[0])
        self.columns = ColumnEvaluator.for_predictor(result, choose_prediction_backend(result, source))
        is_target_large = abs(float(result.predictor.offset)) >= 2.0**51
        self.large_variables = self.columns.large_variables + [len(spec.features) + self.target] * is_target_large
        self.whitener = np.empty((0, 0))
        if with_leverage:
            solved, _ = result.get_solved("Leverage")
            directions = solved.problem.convert_to_feature_columns(get_whitening_directions(solved))
            self.whitener = to_float64(directions) * solved.problem.moments.origin.weight_scale**0.5
        self.request = spec.fit_request._replace(block_rows=choose_block_rows(spec, source, self.whitener.shape[1]))

    def __call__(self, block: Block) -> "Residuals":
        return Residuals(self, block)


class Residuals:
    """`values` are NaN in the rows that aren't usable."""

    @np.errstate(all="ignore")
    def __init__(self, evaluator: ResidualEvaluator, block: Block) -> None:
        spec, predictor = evaluator.spec, evaluator.predictor
        self.block, self._whitener, self._offset = block, evaluator.whitener, predictor.offset
        self.encoded = encode_block(spec, block, for_fitting=True, large_variables=evaluator.large_variables)
        panels, remainders = self.encoded.variables.panels, dict(self.encoded.variables.remainders)
        feature_panels, target_panels = panels[: -len(spec.targets)], panels[-len(spec.targets) :]
        target_remainders = remainders.pop(len(spec.features) + evaluator.target, None)
        features = Variables(feature_panels or [np.empty((block.row_count, 0))], remainders)
        self.columns = evaluator.columns.bind(self.encoded._replace(variables=features))
        self.actual: FloatArray = target_panels[evaluator.target][:, 0]
        self.weights: FloatArray | float = 1.0 if self.encoded.weights is None else self.encoded.weights
        self._shifted_fitted = np.empty(block.row_count)
        is_finite = self.columns.predict(predictor.coefficients, self._shifted_fitted)
        self.values: FloatArray = np.subtract(self.actual, self._offset, dtype=np.float64)
        if target_remainders is not None:
            self.values += target_remainders
        self.values -= self._shifted_fitted
        self.is_usable = find_usable_rows(
            self.encoded, target_panels if is_finite else [self.values[:, None], *target_panels]
        )
        if not self.is_usable.all():
            self.values[~self.is_usable] = np.nan

    @cached_property
    def fitted(self) -> FloatArray:
        return self._shifted_fitted + self._offset

    @cached_property
    @np.errstate(all="ignore")
    def whitened(self) -> FloatArray:
        """(rows, rank): the weighted terms, in a basis that is orthonormal over the training rows."""
        whitened = to_float64(self.columns.multiply(self._whitener))
        return whitened if self.encoded.weights is None else whitened * np.sqrt(self.encoded.weights)[:, None]

    @cached_property
    @np.errstate(all="ignore")
    def leverage(self) -> FloatArray:
        return np.where(self.is_usable, np.einsum("ij,ij->i", self.whitened, self.whitened), np.nan)


class ExtendedResidualEvaluator:
    """A picklable function from a block to its `ExtendedResiduals`, for one target of an extended solve."""

    def __init__(self, solved: SolvedProblem, target: int) -> None:
        problem, moments = solved.problem, solved.problem.moments
        self.spec, self.weight_scale = moments.spec, moments.origin.weight_scale
        self.columns = ColumnEvaluator(moments.spec, moments.origin, problem.basis.levels)
        self.relation = problem.to_working.multiply(to_extended(solved.solutions[target].relation))
        block_rows = max(_EXTENDED_BLOCK_SIZE // problem.basis.internal.size, 256)
        self.request = moments.spec.fit_request._replace(block_rows=block_rows)

    def __call__(self, block: Block) -> "ExtendedResiduals":
        return ExtendedResiduals(self, block)


class ExtendedResiduals:
    """Of the usable rows only, in the scaled units of the system."""

    def __init__(self, evaluator: ExtendedResidualEvaluator, block: Block) -> None:
        spec, large_variables = evaluator.spec, evaluator.columns.large_variables
        self.block = block.take(np.flatnonzero(find_usable_rows(encode_block(spec, block, for_fitting=True))))
        encoded = encode_block(spec, self.block, for_fitting=True, large_variables=large_variables)
        self.columns = evaluator.columns.bind(encoded, Precision.EXTENDED)
        self.values: Real = self.columns.multiply(evaluator.relation)[:, 0]
        weights = np.ones(encoded.row_count) if encoded.weights is None else encoded.weights
        self.weights: FloatArray = weights * evaluator.weight_scale
