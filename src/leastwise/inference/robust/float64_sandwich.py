"""The sandwich from float64 residuals, on the tuned kernels, with an error estimate that decides if it is kept."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.data.block import Block
from leastwise.data.source import Source
from leastwise.inference.covariance import compute_unit_factor, get_whitening_directions
from leastwise.inference.fit_result import CovarianceFactor, FitResult
from leastwise.inference.hypothesis_tests import WhitenedFactor
from leastwise.inference.residuals import ResidualEvaluator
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
from leastwise.linalg.double_double import UNIT_ROUNDOFF, Precision, to_float64
from leastwise.moments.accumulator import MomentAccumulator
from leastwise.moments.moments import Moments
from leastwise.moments.problem import SolvedProblem, build_problem
from leastwise.moments.transforms import reindex_levels

_MAX_VARIANCE_ERROR = 1e-8  # relative, as a bound, which actual errors stay well below
_MIN_SIGNAL_RATIO = 1e5  # a standard error within this factor of its error estimate may be 0
_MAX_CHEAP_OPERATIONS = 1e7  # rows × rank², up to which extended precision decides every doubtful case


@dataclass(frozen=True)
class _BlockSummarizer:
    evaluator: ResidualEvaluator
    accumulator: MomentAccumulator
    residual_scale: float  # from a weighted residual to scaled units
    weight_scale: float
    residual_noise: float
    leverage_exponent: int

    @np.errstate(all="ignore")
    def __call__(self, block: Block) -> BlockSummary:
        residuals, cluster_column = self.evaluator(block), self.evaluator.spec.cluster_column
        complements = 1 - residuals.leverage if self.leverage_exponent else None
        noise = self.residual_noise / self.residual_scale
        statistics = describe_residuals(block, residuals.values, residuals.weights, noise, complements)
        statistics = statistics._replace(typical_size=statistics.typical_size * self.residual_scale)
        scores = residuals.values * (residuals.weights * (self.residual_scale * self.weight_scale**0.5))
        if cluster_column is not None:
            rows, column_count = np.flatnonzero(residuals.is_usable), len(self.evaluator.predictor.coefficients)
            labels = block.get_labels(cluster_column)
            return BlockSummary(sum_cluster_scores(residuals.columns, labels, scores, rows, column_count), statistics)
        scores *= scores  # the meat is X'X again, with these weights
        if complements is not None:
            scores /= complements**self.leverage_exponent
        return BlockSummary(
            self.accumulator.accumulate_encoded(residuals.encoded._replace(weights=scores), None), statistics
        )


class _Meat(NamedTuple):
    """In whitened coordinates."""

    eigenvalues: FloatArray
    eigenvectors: FloatArray
    rounding_errors: FloatArray  # of the eigenvalues, from summing and decomposing
    cluster_scores: FloatArray | None = None  # (rank, clusters)


def _decompose(matrix: FloatArray) -> _Meat:
    values, vectors = np.linalg.eigh(matrix)
    error = UNIT_ROUNDOFF * (4 + len(values) ** 0.5) * values.max(initial=0.0)
    return _Meat(np.maximum(values, 0.0), vectors, np.full(len(values), error))


def _whiten_moments(solved: SolvedProblem, meat_moments: Moments) -> _Meat:
    problem, directions = solved.problem, get_whitening_directions(solved)
    meat_moments = reindex_levels(meat_moments, problem.moments.levels)
    system = build_problem(meat_moments, problem.system.precision, basis=problem.basis).system
    matrix = to_float64(directions.mT @ system.gram @ directions)
    meat = _decompose(matrix if np.isfinite(matrix).all() else np.zeros(matrix.shape))
    summation_errors = system.errors.norms**2 @ (to_float64(directions) @ meat.eigenvectors) ** 2
    relative_error = meat_moments.errors.relative + 4 * UNIT_ROUNDOFF * (system.precision is Precision.FLOAT64)
    return meat._replace(rounding_errors=meat.rounding_errors + relative_error * summation_errors)


def _whiten_scores(solved: SolvedProblem, scores: ClusterScores) -> _Meat:
    directions = solved.problem.convert_to_feature_columns(get_whitening_directions(solved))
    whitened = to_float64(directions).T @ to_float64(scores.sums)
    return _decompose(whitened @ whitened.T)._replace(cluster_scores=whitened)


class _ErrorEstimate(NamedTuple):
    residuals: float  # the norm of their error: from the coefficients, from evaluating them, and from whitening
    leverage: float


def _estimate_errors(solved: SolvedProblem, target: int) -> _ErrorEstimate:
    solution, directions = solved.solutions[target], to_float64(get_whitening_directions(solved))
    condition = float(np.linalg.norm(solved.problem.system.errors.norms[:, None] * directions))
    rounding_error = 4 * UNIT_ROUNDOFF * (solution.errors.magnitude**0.5 + condition * solution.rss**0.5)
    leverage_error = solved.factorization.relative_error + 4 * UNIT_ROUNDOFF * condition
    return _ErrorEstimate(float(solution.errors.fitted + rounding_error), float(leverage_error))


def _build_sandwich(
    result: FitResult, meat: _Meat, score_error: float, typical_residual: float | None
) -> Sandwich | None:
    """Return None unless every variance is resolved.

    A variance that is 0 within its error is accepted only if there is a `typical_residual` to compare that with.
    """
    solved, target = result.get_solved("A robust covariance")
    cluster_count = None if meat.cluster_scores is None else meat.cluster_scores.shape[1]
    errors = meat.rounding_errors + score_error * (2 * np.sqrt(meat.eigenvalues) + score_error)
    is_null, is_perfect = meat.eigenvalues <= 4 * errors, result.totals.residual_norm == 0
    # An outlier's rounding error hides the other directions, which then only look null.
    accepts_null = typical_residual is not None and errors[is_null].max(initial=0.0) <= 1e-6 * typical_residual**2
    expected_null_count = 0 if cluster_count is None else max(len(errors) + 1 - cluster_count, 0)
    is_meat_resolved = (is_null | (errors <= _MAX_VARIANCE_ERROR * meat.eigenvalues)).all() and (
        accepts_null or is_null.sum() <= expected_null_count
    )

    root = meat.eigenvectors[:, ~is_null] * np.sqrt(meat.eigenvalues[~is_null])
    bread = compute_unit_factor(solved, target)
    units = solved.problem.system.compute_coefficient_units(target)[solved.problem.basis.display_order]
    scaled_bread = bread.terms / units[:, None]  # squares in the user's units could overflow
    std_err = np.linalg.norm(scaled_bread @ (root if meat.cluster_scores is None else meat.cluster_scores), axis=1)
    std_err_errors = np.linalg.norm(scaled_bread, axis=1) * score_error
    is_resolved = 2 * std_err_errors <= _MAX_VARIANCE_ERROR * std_err
    if cluster_count is None:
        null_variances = (scaled_bread @ meat.eigenvectors[:, is_null]) ** 2 @ errors[is_null]
        is_resolved &= null_variances <= _MAX_VARIANCE_ERROR * std_err**2
    may_be_nested = find_indicator_terms(solved) & (cluster_count is not None and accepts_null)
    if not (
        is_perfect or (is_meat_resolved and (is_resolved | may_be_nested | np.isnan(result.estimates.std_err)).all())
    ):
        return None
    root_error = score_error + float((meat.rounding_errors / np.sqrt(meat.eigenvalues))[~is_null].max(initial=0.0))
    return Sandwich(
        factor=CovarianceFactor(bread.terms @ root, bread.feature_columns @ root),
        whitened=WhitenedFactor(root, get_whitening_directions(solved), root_error),
        std_err=std_err * units,
        is_zero=may_be_nested & (std_err <= _MIN_SIGNAL_RATIO * std_err_errors),
        cluster_count=cluster_count,
    )


@np.errstate(all="ignore")
def compute_float64_sandwich(
    result: FitResult, source: Source, accumulator: MomentAccumulator
) -> Sandwich | LeverageOne | None:
    """Return None if the estimated error breaks the accuracy promise. `accumulator` is that of the fit."""
    solved, target = result.get_solved("A robust covariance")
    problem, exponent = solved.problem, LEVERAGE_EXPONENTS.get(result.options.se, 0)
    row_count, rank, origin = int(result.totals.row_count), int(result.totals.rank), problem.moments.origin
    residual_error, leverage_error = _estimate_errors(solved, target)
    summarizer = _BlockSummarizer(
        evaluator=ResidualEvaluator(result, problem.moments.spec, source, with_leverage=exponent > 0),
        accumulator=replace(
            accumulator,
            origin=origin._replace(weight_scale=1.0),
            precision=problem.system.precision,
            track_product_ranges=False,
        ),
        residual_scale=problem.get_residual_scale(target),
        weight_scale=origin.weight_scale,
        residual_noise=100 * residual_error / row_count**0.5,
        leverage_exponent=exponent,
    )
    sums, statistics = source.reduce(summarizer.evaluator.request, summarizer, merge_summaries)
    is_costly = row_count * rank**2 > _MAX_CHEAP_OPERATIONS
    if exponent:
        if is_costly and result.spec.categories and statistics.min_complement < 10 * leverage_error:
            return LeverageOne(statistics.min_complement_location)
        if not leverage_error < _MAX_VARIANCE_ERROR * statistics.min_complement:
            return None
        residual_error /= statistics.min_complement ** (exponent / 2)
    if isinstance(sums, ClusterScores):
        sums.require_two_clusters(str(result.spec.cluster_column))
        meat, unit_count = _whiten_scores(solved, sums), len(sums.clusters)
    else:
        assert isinstance(sums, Moments)
        meat, unit_count = _whiten_moments(solved, sums), row_count
    # Each row or cluster carries a small part of the residuals' error, unless its leverage is far above the mean.
    score_error = residual_error * min(1.0, 100 * rank / unit_count) ** 0.5
    return _build_sandwich(result, meat, score_error, statistics.typical_size if is_costly else None)
