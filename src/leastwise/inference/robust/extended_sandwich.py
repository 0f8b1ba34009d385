"""The sandwich in extended precision, as the sum of squares of each row's or cluster's influence on the coefficients.

A sum of squares doesn't cancel, so one huge residual leaves the variances that don't depend on it intact.
"""

from dataclasses import dataclass

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.data.block import Block
from leastwise.data.source import Source
from leastwise.inference.covariance import convert_factor, get_whitening_directions
from leastwise.inference.fit_result import FitResult
from leastwise.inference.hypothesis_tests import WhitenedFactor
from leastwise.inference.residuals import ExtendedResidualEvaluator
from leastwise.inference.robust.scores import (
    LEVERAGE_EXPONENTS,
    BlockSummary,
    ClusterScores,
    LeverageOne,
    Sandwich,
    describe_residuals,
    find_indicator_terms,
    merge_summaries,
    sum_cluster_scores,
)
from leastwise.linalg.double_double import (
    EXTENDED_ERROR,
    DoubleDouble,
    Real,
    compute_equilibration,
    get_diagonal,
    map_parts,
    to_float64,
)
from leastwise.linalg.elimination import eliminate
from leastwise.moments.problem import SolvedProblem

_MIN_SIGNAL_RATIO = 1e4  # a value within this factor of its error bound is 0
_MIN_LEVERAGE_RATIO = 1e5  # the same for 1 − leverage, by which the residual is divided
_MAX_NESTED_RATIO = 1e-12  # of a clustered to a typical standard error, for one that only input rounding causes


@dataclass(frozen=True)
class _BlockSummarizer:
    evaluator: ExtendedResidualEvaluator
    whitener: Real  # (internal columns, rank)
    bread: Real  # (internal columns, working columns)
    gram_errors: FloatArray  # see `GramErrors.summation`
    residual_noise: float
    leverage_exponent: int

    @np.errstate(all="ignore")
    def __call__(self, block: Block) -> BlockSummary:
        residuals, cluster_column, complements = self.evaluator(block), self.evaluator.spec.cluster_column, None
        values, weights = to_float64(residuals.values), residuals.weights
        influence = residuals.columns.multiply(self.bread) if cluster_column is None else np.empty((0, 0))
        if self.leverage_exponent:
            whitened = residuals.columns.multiply(self.whitener)
            complements = to_float64(1.0 - ((whitened * whitened) @ np.ones((whitened.shape[1], 1)))[:, 0] * weights)
            errors = weights * (to_float64(influence) ** 2 @ self.gram_errors**2) + EXTENDED_ERROR
            complements = np.where(complements > _MIN_LEVERAGE_RATIO * errors, complements, 0.0)
        statistics = describe_residuals(residuals.block, values, weights, self.residual_noise, complements)
        if cluster_column is not None:
            labels, rows = residuals.block.get_labels(cluster_column), np.arange(len(values))
            scores = sum_cluster_scores(
                residuals.columns, labels, residuals.values * weights, rows, self.bread.shape[0]
            )
            return BlockSummary(scores, statistics)
        multipliers = values * weights / (1.0 if complements is None else complements ** (self.leverage_exponent / 2))
        influence = influence * multipliers[:, None]
        return BlockSummary(influence.mT @ influence, statistics)


def _compute_exact_directions(solved: SolvedProblem) -> tuple[Real, Real]:
    """Return the whitening directions S, normalized in extended precision by one Newton step, and G @ S."""
    gram = solved.problem.system.gram
    scales = compute_equilibration(get_diagonal(to_float64(gram)))[:, None]
    gram = map_parts(lambda part: part * scales * scales.T, gram)
    directions = map_parts(lambda part: part / scales, get_whitening_directions(solved))
    directions = directions @ (1.5 * np.eye(directions.shape[1]) - 0.5 * (directions.mT @ (gram @ directions)))
    return map_parts(lambda part: part * scales, directions), map_parts(lambda part: part / scales, gram @ directions)


def _factorize_covariance(covariance: Real) -> Real:
    """Return F with F @ F.T = `covariance`, which may be singular."""
    scales = compute_equilibration(get_diagonal(to_float64(covariance)))[:, None]
    covariance = map_parts(lambda part: part * scales * scales.T, covariance)
    noise = np.sqrt(EXTENDED_ERROR * get_diagonal(to_float64(covariance)))
    relations, pivots, is_kept = eliminate(covariance, len(noise), noise, len(noise))
    kept = np.flatnonzero(is_kept)
    return map_parts(lambda part: part / scales, covariance @ relations[:, kept]) / np.sqrt(pivots[kept])


@np.errstate(all="ignore")
def compute_extended_sandwich(result: FitResult, source: Source) -> Sandwich | LeverageOne:
    """`result` must come from extended moments, solved in extended precision."""
    solved, target = result.get_solved("A robust covariance")
    problem, system, factorization = solved.problem, solved.problem.system, solved.factorization
    residual_error = float(solved.solutions[target].errors.fitted)
    directions, dual_directions = _compute_exact_directions(solved)
    whitener = problem.to_working.multiply(directions)
    summarizer = _BlockSummarizer(
        evaluator=ExtendedResidualEvaluator(solved, target),
        whitener=whitener,
        bread=whitener @ directions.mT,
        gram_errors=system.errors.summation,
        residual_noise=100 * residual_error,
        leverage_exponent=LEVERAGE_EXPONENTS.get(result.options.se, 0),
    )
    sums, statistics = source.reduce(summarizer.evaluator.request, summarizer, merge_summaries)
    if statistics.min_complement == 0:
        return LeverageOne(statistics.min_complement_location)
    cluster_count = None
    if isinstance(sums, ClusterScores):
        sums.require_two_clusters(str(result.spec.cluster_column))
        cluster_count, influence = len(sums.clusters), sums.sums.mT @ summarizer.bread
        sums = influence.mT @ influence
    assert isinstance(sums, DoubleDouble)

    root = _factorize_covariance(sums)
    user_root, order = to_float64(system.to_user.solve(root)), problem.basis.display_order
    std_err, unit_std_err = np.linalg.norm(user_root[order], axis=1), np.sqrt(factorization.variances[order])
    is_zero = std_err <= _MIN_SIGNAL_RATIO * residual_error * unit_std_err
    if cluster_count is not None and np.isfinite(statistics.typical_size):
        is_zero |= find_indicator_terms(solved) & (
            std_err <= _MAX_NESTED_RATIO * statistics.typical_size * unit_std_err
        )
    whitened = dual_directions.mT @ root
    # The factorization errs by 1e-15 of the largest entry, but in quadrature, which a test tolerates far better.
    root_error = residual_error + 1e-19 * float(np.abs(to_float64(whitened)).max(initial=0.0))
    if cluster_count is not None and np.isfinite(statistics.typical_size):
        root_error += 1e-7 * _MAX_NESTED_RATIO * statistics.typical_size
    return Sandwich(
        factor=convert_factor(problem, target, root, user_root),
        whitened=WhitenedFactor(whitened, directions, root_error),
        std_err=std_err * system.compute_coefficient_units(target)[order],
        is_zero=is_zero,
        cluster_count=cluster_count,
    )
