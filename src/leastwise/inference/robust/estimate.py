"""Replaces a result's classical standard errors and tests with robust ones."""

from dataclasses import replace

import numpy as np

from leastwise.data.source import Source
from leastwise.inference.fit_result import CovarianceFactor, FitResult, RobustCovariance
from leastwise.inference.hypothesis_tests import WaldTester, compute_term_tests
from leastwise.inference.robust.extended_sandwich import compute_extended_sandwich
from leastwise.inference.robust.float64_sandwich import compute_float64_sandwich
from leastwise.inference.robust.scores import LeverageOne, Sandwich
from leastwise.linalg.double_double import Precision
from leastwise.messages import Message
from leastwise.moments.accumulator import MomentAccumulator

_MIN_RELIABLE_CLUSTERS = 30
_UNDEFINED = RobustCovariance(None, None, None)


def _remove_standard_errors(result: FitResult, note: Message) -> FitResult:
    estimates = result.estimates._replace(std_err=np.full(len(result.term_names), np.nan))
    return replace(result, estimates=estimates, robust=_UNDEFINED, notes=(*result.notes, note))


def _describe_sandwich(result: FitResult, sandwich: Sandwich) -> list[Message]:
    notes, is_zero = [], sandwich.is_zero & np.isfinite(result.estimates.std_err)
    if is_zero.any():
        is_clustered = sandwich.cluster_count is not None
        notes.append(
            Message(
                "zero_robust_variance",
                "There is no standard error for {terms:list}: the robust variance is 0 by construction, because "
                "{cause}.",
                terms=[result.term_names[index] for index in np.flatnonzero(is_zero)],
                cause="the fit makes the scores sum to 0 in every cluster, as for a unit's indicator clustered by unit"
                if is_clustered
                else "the rows that determine it are fitted exactly, as for a level with one row",
            )
        )
    if sandwich.cluster_count is not None and sandwich.cluster_count < _MIN_RELIABLE_CLUSTERS:
        notes.append(
            Message(
                "few_clusters",
                "With only {cluster_count} clusters, clustered errors tend to be too small.",
                cluster_count=sandwich.cluster_count,
            )
        )
    return notes


def _apply_sandwich(result: FitResult, sandwich: Sandwich) -> FitResult:
    row_count, df_residual, cluster_count = result.totals.row_count, result.totals.df_residual, sandwich.cluster_count
    if cluster_count is None:
        correction = float(row_count / df_residual if result.options.se == "hc1" else 1.0) ** 0.5
    else:
        correction = float(cluster_count / (cluster_count - 1) * (row_count - 1) / df_residual) ** 0.5
    is_perfect = bool(result.totals.residual_norm == 0)  # all standard errors are then 0, as the classical ones are
    if is_perfect:
        correction, sandwich = 0.0, sandwich._replace(is_zero=np.zeros_like(sandwich.is_zero))
    # A term that the data don't determine has no standard error of any kind.
    std_err = np.where(np.isnan(result.estimates.std_err) | sandwich.is_zero, np.nan, sandwich.std_err * correction)
    whitened = sandwich.whitened._replace(matrix=sandwich.whitened.matrix * correction)
    tester = WaldTester(*result.get_solved("A robust covariance"), whitened)
    factor = CovarianceFactor(*(matrix * correction for matrix in sandwich.factor))
    f_statistic, notes = None if is_perfect else tester.test_all_slopes(), _describe_sandwich(result, sandwich)
    if f_statistic is None and not is_perfect and result.totals.rank > result.spec.has_intercept:
        template = (
            "There is no overall F test, because the robust covariance of the coefficients is singular to working "
            "precision. Too few clusters, a level with one row or cluster, or an extreme outlier can cause that."
        )
        notes.append(Message("singular_robust_covariance", template))
    result = replace(
        result,
        estimates=result.estimates._replace(std_err=std_err),
        robust=RobustCovariance(f_statistic, cluster_count, factor),
        notes=(*result.notes, *notes),
    )
    return replace(result, term_tests=compute_term_tests(result, tester))


def add_robust_covariance(
    result: FitResult, source: Source, accumulator: MomentAccumulator, residual_precision: Precision
) -> FitResult | None:
    """Return None if float64 residuals can't meet the accuracy promise. `accumulator` is that of the fit."""
    if not result.has_std_err:
        return replace(result, robust=_UNDEFINED)
    if residual_precision is Precision.EXTENDED:
        sandwich: Sandwich | LeverageOne | None = compute_extended_sandwich(result, source)
    else:
        sandwich = compute_float64_sandwich(result, source, accumulator)
    if isinstance(sandwich, LeverageOne):
        note = Message(
            "leverage_one",
            "{kind} standard errors are undefined, because {location} has leverage 1: the fit passes through it "
            "whatever its value. Use [[se=hc1]], or remove the term that isolates that row.",
            kind=result.options.se.upper(),
            location=sandwich.location,
        )
        return _remove_standard_errors(result, note)
    return None if sandwich is None else _apply_sandwich(result, sandwich)
