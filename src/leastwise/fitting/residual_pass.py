"""The residual sum of squares of a near-perfect fit, measured from the rows where the moments can't resolve it."""

import operator
from dataclasses import dataclass, replace

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.backends import get_backend
from leastwise.data.block import Block
from leastwise.data.source import Source
from leastwise.design.encoding import encode_block
from leastwise.design.usable_rows import find_usable_rows
from leastwise.fitting.outliers import find_outlier
from leastwise.fitting.plan import FitPlan
from leastwise.inference.residuals import ExtendedResidualEvaluator
from leastwise.linalg.double_double import EXTENDED_ERROR, Precision, to_extended, to_float64
from leastwise.moments.accumulator import MomentAccumulator, create_block_request
from leastwise.moments.problem import SolvedProblem, build_problem

# Below this fraction of the target's sum of squares, the coefficients' own error would show in a later merge.
_MIN_RSS_FRACTION = 1e-12
_MAX_ROUNDING_RSS = 16 * EXTENDED_ERROR  # of the magnitude: residuals of a few float64 roundings of the addends


@dataclass(frozen=True)
class _Float64Squares:
    accumulator: MomentAccumulator
    relation: FloatArray  # on the internal columns

    def __call__(self, block: Block) -> float:
        spec, origin = self.accumulator.spec, self.accumulator.origin
        encoded = encode_block(spec, block, for_fitting=True, large_variables=self.accumulator.large_variables)
        residuals, backend = np.empty(block.row_count), get_backend(self.accumulator.backend)
        is_finite = backend.predict(encoded.variables, origin.create_monomial_spec(spec), self.relation, residuals)
        if is_finite and encoded.weights is None:
            return float(residuals @ residuals)
        is_usable = find_usable_rows(encoded, [residuals[:, None]])
        weights = 1.0 if encoded.weights is None else encoded.weights[is_usable] * origin.weight_scale
        return float(np.sum(weights * residuals[is_usable] ** 2))


def measure_rss_in_float64(solved: SolvedProblem, plan: FitPlan) -> SolvedProblem | None:
    """Return `solved` with its measured RSS, and with moments that imply that. None if it takes extended sums.

    Only for one target whose residuals are orthogonal to every monomial. That is far cheaper than extended sums.
    """
    problem, solution, spec = solved.problem, solved.solutions[0], plan.spec
    is_simple = (
        not (spec.categories or spec.cluster_column) and problem.basis.internal.size == problem.basis.term_count + 1
    )
    if not is_simple or len(spec.targets) > 1 or plan.options.ridge or plan.accumulator.backend != "numba":
        return None
    relation = to_float64(problem.to_working.multiply(solution.relation))
    summarize = _Float64Squares(plan.accumulator, relation[:, 0])
    rss: float = plan.source.reduce(create_block_request(spec, plan.source), summarize, operator.add)
    if rss <= _MAX_ROUNDING_RSS * solution.errors.magnitude and find_outlier(plan, problem.moments) is None:
        rss = 0.0
    elif rss < _MIN_RSS_FRACTION * problem.system.errors.norms[-1] ** 2:
        return None
    # Move the target's sums, within their error, so that G r = 0 and rᵀ G r = RSS hold to 31 digits.
    gram, target = to_extended(problem.moments.sums[0]), len(spec.variables)
    coefficients = -relation
    coefficients[target] = 0.0
    products = gram @ coefficients
    products[target] = (coefficients.T @ products)[0] + rss
    gram[:, target], gram[target, :] = products[:, 0], products[:, 0]
    problem = build_problem(replace(problem.moments, sums=(gram,)), Precision.FLOAT64)
    return SolvedProblem(problem, [replace(solution, rss=np.array(rss))])


@dataclass(frozen=True)
class _ExtendedSquares:
    evaluator: ExtendedResidualEvaluator

    def __call__(self, block: Block) -> float:
        residuals = self.evaluator(block)
        return float(residuals.weights @ to_float64(residuals.values) ** 2)


def measure_rss_in_extended(solved: SolvedProblem, target: int, source: Source) -> float:
    evaluator = ExtendedResidualEvaluator(solved, target)
    rss: float = source.reduce(evaluator.request, _ExtendedSquares(evaluator), operator.add)
    return rss
