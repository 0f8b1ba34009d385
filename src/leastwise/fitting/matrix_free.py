"""Fits that are too wide for moments: the decision, and the solve by passes over the rows."""

from dataclasses import replace

import numpy as np

from leastwise.data.source import Source
from leastwise.design.model_spec import ModelSpec
from leastwise.exceptions import OptionError
from leastwise.fitting import notes
from leastwise.fitting.result_builder import ColumnSummary, ProblemSummary, RowSummary, build_result
from leastwise.fitting.row_quadratic import RowQuadratic
from leastwise.inference.fit_result import FitResult, Predictor
from leastwise.limits import estimate_moments_bytes, get_memory_limit
from leastwise.messages import Message
from leastwise.moments.origin import Origin
from leastwise.options import Options
from leastwise.solvers.iterative import IterativeResult, solve_iteratively
from leastwise.solvers.solution import Solution, SolutionErrors, Status

MAX_MOMENT_FEATURES = 10_000
_MAX_MOMENT_SECONDS = 60.0
# Seconds per operation on two cores, as in docs/benchmarks.md. They are fixed, so that only the data decide.
_DENSE_PRODUCT_SECONDS, _SPARSE_PRODUCT_SECONDS, _SOLVE_SECONDS = 1e-11, 5e-9, 1e-11
_DENSE_PASS_SECONDS, _SPARSE_PASS_SECONDS, _TYPICAL_PASS_COUNT = 1.2e-10, 6e-10, 50
_MIN_COMPUTED_RSS = 1e-4  # of the total sum of squares; a smaller RSS has cancelled, and is measured instead


def _find_option_needing_moments(spec: ModelSpec, options: Options) -> str | None:
    is_used = {
        "se": options.se != "classical",
        "cluster": spec.cluster_column is not None,
        "positive": options.positive,
        "singular": options.singular != "drop",
    }
    return next(filter(is_used.get, is_used), None)


def find_matrix_free_reason(spec: ModelSpec, source: Source, options: Options) -> str | None:
    """Return None where moments are affordable, because they give standard errors and exact updates."""
    feature_count, row_count = len(spec.terms), source.row_count
    if options.solver == "normal" or not spec.is_plain_matrix or not source.is_rereadable:
        return None
    fits_in_memory = estimate_moments_bytes(feature_count) <= get_memory_limit()
    if fits_in_memory and _find_option_needing_moments(spec, options):
        return None
    if not fits_in_memory or feature_count > MAX_MOMENT_FEATURES:
        return f"{feature_count:,} features are too many for X'X"
    if source.nonzero_count is None:
        seconds = row_count * feature_count**2 / 2 * _DENSE_PRODUCT_SECONDS
        pass_seconds = row_count * feature_count * _DENSE_PASS_SECONDS
    else:
        seconds = source.nonzero_count**2 / max(2 * row_count, 1) * _SPARSE_PRODUCT_SECONDS
        pass_seconds = source.nonzero_count * _SPARSE_PASS_SECONDS
    seconds += feature_count**3 * _SOLVE_SECONDS
    is_slow = source.is_in_memory and seconds > max(_MAX_MOMENT_SECONDS, 10 * _TYPICAL_PASS_COUNT * pass_seconds)
    return f"X'X would take about {seconds:,.0f} s" if is_slow else None


def _summarize_problem(spec: ModelSpec, quadratic: RowQuadratic) -> ProblemSummary:
    names = ("Intercept",) * spec.has_intercept + (spec.variable_columns or ())[: len(spec.features)]
    sd_ratios = quadratic.deviations / (quadratic.target_deviation or np.nan)
    columns = ColumnSummary(
        names=names,
        display_order=np.arange(len(names)),
        units=np.ones(len(names)),
        total_squares=np.full(len(names), np.nan),
        sd_ratios=np.append(np.zeros(int(spec.has_intercept)), sd_ratios),
    )
    rows = RowSummary(
        row_count=np.array(float(quadratic.row_count)),
        weight_sum=np.array(quadratic.weight_sum),
        log_weight_sum=np.array(quadratic.log_weight_sum),
        total_norm=np.array(quadratic.total_squares**0.5 if quadratic.target_deviation else np.nan),
        dropped_rows=quadratic.dropped_rows,
    )
    return ProblemSummary(spec, columns, rows, residual_scale=1.0)


def _build_solution(quadratic: RowQuadratic, outcome: IterativeResult, target: int) -> tuple[Solution, Predictor]:
    first_slope = int(quadratic.scaling.has_intercept)
    is_estimated = np.append(np.ones(first_slope, dtype=np.bool_), quadratic.varies)
    coefficients, offset = quadratic.scaling.unscale(outcome.theta * is_estimated), outcome.theta[0] * first_slope
    slopes, unknown = coefficients[first_slope:], np.array(np.nan)
    rss = 2 * (outcome.cost - quadratic.compute_penalty(outcome.theta)) * quadratic.weight_sum
    if rss < _MIN_COMPUTED_RSS * quadratic.total_squares:
        rss = quadratic.measure_rss(slopes, offset)
    solution = Solution(
        target=target,
        coefficients=coefficients,
        relation=np.append(-coefficients, 1.0)[:, None],
        rss=np.array(rss),
        status=np.array(Status.OK),
        errors=SolutionErrors(unknown, unknown, unknown, unknown),
        is_estimated=is_estimated,
        has_std_err=np.zeros_like(is_estimated),
        factorization=None,
        history=outcome.history,
        notes=tuple(outcome.notes),
    )
    predictor = Predictor(
        origin=Origin(quadratic.scaling.means[first_slope:], np.ones(len(slopes))),
        levels=(),
        coefficients=np.append(0.0, slopes),
        offset=np.array(offset),
        minimum=quadratic.minimum,
        maximum=quadratic.maximum,
    )
    return solution, predictor


@np.errstate(all="ignore")  # an undefined statistic is NaN
def _fit_target(spec: ModelSpec, target: int, source: Source, options: Options, reason: str) -> FitResult:
    quadratic = RowQuadratic(spec, target, source, options)
    outcome = solve_iteratively(quadratic, options, np.ones(len(quadratic.right_side), dtype=np.bool_))
    solution, predictor = _build_solution(quadratic, outcome, target)
    result = build_result(_summarize_problem(spec.select_target(target), quadratic), solution, predictor, options, None)
    names, messages = result.term_names, []
    dropped = {names[index]: f"{names[index]} is constant" for index in np.flatnonzero(~solution.is_estimated)}
    if solution.is_estimated.sum() > quadratic.row_count and not options.ridge:
        messages.append(notes.describe_too_many_terms(len(names), quadratic.row_count))
    messages.append(
        Message(
            "matrix_free",
            "{reason}, so this was solved by {method}, in {pass_count:,} passes over the rows. "
            "It has no standard errors, and no check for dependent terms.",
            reason=reason,
            method="gradient descent" if options.solver == "descent" else "conjugate gradients",
            pass_count=outcome.iteration_count,
        )
    )
    messages += result.notes
    if dropped:
        messages.append(Message("constant_terms", "The fit drops constant terms: {terms:list}.", terms=list(dropped)))
    if options.iteration.scale == "none":
        messages += notes.describe_unscaled_features(names[spec.has_intercept :], quadratic.minimum, quadratic.maximum)
    return replace(result, dropped_terms=dropped, notes=(*messages, *notes.describe_options(options)))


def fit_matrix_free(spec: ModelSpec, source: Source, options: Options, reason: str) -> list[FitResult]:
    if option := _find_option_needing_moments(spec, options):
        raise OptionError(
            "option_needs_moments",
            "{option:option} needs the moments, and {reason}. Remove it, or use fewer features.",
            option=option,
            reason=reason,
        )
    return [_fit_target(spec, target, source, options, reason) for target in range(len(spec.targets))]
