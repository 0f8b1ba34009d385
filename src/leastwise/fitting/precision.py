"""The precision policy: the cheapest plan and the cheapest solve whose error bounds meet the accuracy promise."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from leastwise.array_types import IndexArray
from leastwise.data.source import Source
from leastwise.design.basis import Basis, get_basis
from leastwise.design.encoding import encode_block
from leastwise.design.model_spec import ModelSpec
from leastwise.design.monomials import get_monomials
from leastwise.exceptions import DataError, LeastwiseError
from leastwise.fitting.outliers import describe_sample, find_outlier
from leastwise.fitting.plan import FitPlan, PrecisionLevel
from leastwise.limits import EXTENDED_MATRIX_COUNT, REFINEMENT_MATRIX_COUNT, require_precise_solve
from leastwise.linalg.double_double import Precision, to_float64
from leastwise.moments.input_error import estimate_input_error
from leastwise.moments.moments import Moments
from leastwise.moments.origin import Origin, create_origin, estimate_origin
from leastwise.moments.problem import Problem, SolvedProblem, build_problem
from leastwise.moments.transforms import sort_levels
from leastwise.options import Options
from leastwise.parallel import single_threaded_blas
from leastwise.solvers.cholesky import CholeskyResult, solve_normal_equation
from leastwise.solvers.error_bounds import MAX_AMPLIFICATION
from leastwise.solvers.refinement import refine_solutions
from leastwise.solvers.solution import Status

T = TypeVar("T")

_SAMPLE_ROWS = 256
_MAX_CHEAP_FILE_SIZE = 50_000  # values; opening a file costs more than summing these in extended precision
_MIN_TRIAL_ROWS = 1024
_MAX_FEW_ROWS = 256  # with so few, every digit that float64 can hold is cheap
_FEW_ROWS_ERROR = 2e-12  # a bound for each coefficient, which actual errors stay well below
_MAX_FEW_TERMS = 32  # an extended solve then takes milliseconds
_MIN_REFINEMENT_TERMS = 256  # from here it takes tenths of a second
_MAX_SAFE_SQUARES = 1e250


class SolveOutcome(NamedTuple):
    status: Status
    solved: SolvedProblem | None  # None if the status calls for another pass, and there is no usable solution


@dataclass(frozen=True)
class Attempt(Generic[T]):
    """One pass under `plan`, and what was solved from it."""

    plan: FitPlan
    moments: Moments
    status: Status
    value: T | None = None
    error: float = 0.0  # ranks attempts of equal status


def _solve(moments: Moments, options: Options, precision: Precision, basis: Basis) -> tuple[Problem, CholeskyResult]:
    if precision is Precision.EXTENDED:
        require_precise_solve(basis.term_count, EXTENDED_MATRIX_COUNT)
    problem = build_problem(moments, precision, basis=basis, feature_error=options.feature_error)
    return problem, solve_normal_equation(problem.system, options.ridge)


def _to_outcome(problem: Problem, result: CholeskyResult) -> SolveOutcome:
    return SolveOutcome(Status(int(result.status)), SolvedProblem(problem, result.solutions))


def _has_all_float64_digits(result: CholeskyResult) -> bool:
    return all(
        result.bounds.rss[1, solution.target] <= 5 * _FEW_ROWS_ERROR * float(solution.rss)
        and (solution.errors.coefficients <= _FEW_ROWS_ERROR * np.abs(solution.coefficients)).all()
        for solution in result.solutions
    )


def solve_moments(moments: Moments, options: Options, level: PrecisionLevel) -> SolveOutcome:
    """Solve in float64, with refinement, or in extended precision: the first of those that is accurate enough.

    At level FLOAT64, float64 moments that can't meet the promise return at once, since they can be accumulated again.
    """
    basis, is_extended = get_basis(moments.spec, moments.get_level_names()), moments.precision is Precision.EXTENDED
    can_reaccumulate = level is PrecisionLevel.FLOAT64 and not is_extended
    if level < PrecisionLevel.EXTENDED_SOLVE and not (is_extended and basis.term_count <= _MAX_FEW_TERMS):
        try:
            problem, result = _solve(moments, options, Precision.FLOAT64, basis)
        except np.linalg.LinAlgError:
            if can_reaccumulate:
                return SolveOutcome(Status.UNCERTAIN_RANK, None)
        else:
            outcome = _to_outcome(problem, result)
            if can_reaccumulate and moments.row_count <= _MAX_FEW_ROWS:
                is_accurate = outcome.status is Status.OK and _has_all_float64_digits(result)
                return outcome if is_accurate else SolveOutcome(Status.INEXACT_SUMS, None)
            if outcome.status is Status.OK or (can_reaccumulate and outcome.status is not Status.INEXACT_SOLVE):
                return outcome
            is_refinable = (
                outcome.status is Status.INEXACT_SOLVE and result.bounds.amplification.max() < MAX_AMPLIFICATION
            )
            if is_refinable and basis.term_count >= _MIN_REFINEMENT_TERMS and not options.ridge:
                require_precise_solve(basis.term_count, REFINEMENT_MATRIX_COUNT)
                result = refine_solutions(problem.system, build_problem(moments, Precision.EXTENDED).system, result)
                if result.status == Status.OK:
                    return _to_outcome(problem, result)
            del problem, result, outcome  # an extended solve needs the memory
    return _to_outcome(*_solve(moments, options, Precision.EXTENDED, basis))


def solve_stored_moments(moments: Moments, options: Options) -> SolvedProblem:
    """Solve the moments of a loaded model."""
    with single_threaded_blas():
        solved = solve_moments(moments, options, PrecisionLevel.EXTENDED_SUMS).solved
    assert solved is not None
    return solved


class BatchPart(NamedTuple):
    """The solutions of the entries `indices` of a batch. A later part supersedes those that `is_final` excludes."""

    indices: IndexArray
    is_final: np.ndarray
    solved: SolvedProblem


def solve_batch(moments: Moments, basis: Basis, options: Options, level: PrecisionLevel) -> list[BatchPart] | None:
    """As `solve_moments`, for groups or folds. Returns None if the moments must be accumulated again."""
    problem, result = _solve(moments, options, Precision.FLOAT64, basis)
    is_final = result.status == Status.OK
    parts = [BatchPart(np.arange(len(is_final)), is_final, SolvedProblem(problem, result.solutions))]
    if is_final.all():
        return parts
    can_reaccumulate = level is PrecisionLevel.FLOAT64 and moments.precision is Precision.FLOAT64
    if can_reaccumulate and (result.status[~is_final] != Status.INEXACT_SOLVE).any():
        return None
    indices = np.flatnonzero(~is_final)
    problem, result = _solve(moments.select_batch(indices), options, Precision.EXTENDED, basis)
    return [*parts, BatchPart(indices, ~is_final[indices], SolvedProblem(problem, result.solutions))]


def _needs_extended_sums(plan: FitPlan) -> bool:
    """Return whether to start in extended precision: it is cheap, or a trial on a sample predicts a second pass."""
    spec, source, sample = plan.spec, plan.source, plan.sample
    monomials = get_monomials(spec)
    if not source.is_in_memory and source.row_count * len(monomials.all) <= _MAX_CHEAP_FILE_SIZE:
        return True
    if source.is_in_memory:
        trial_rows = max(_MIN_TRIAL_ROWS, 8 * len(monomials.all))
        if source.row_count < 200 * trial_rows or spec.categories:
            return False
        sample = source.read_sample(spec.fit_request._replace(block_rows=trial_rows))
    try:
        moments = sort_levels(replace(plan.accumulator, backend="numpy")(sample))
        column_count = sum(monomials.count_family_columns([len(levels) for levels in moments.levels]))
        if moments.row_count < max(_MAX_FEW_ROWS, 4 * column_count):
            return False
        _, result = _solve(moments, plan.options, Precision.FLOAT64, get_basis(spec, moments.get_level_names()))
    except np.linalg.LinAlgError:
        return True
    except LeastwiseError:  # the full pass will show whether the error is real
        return False
    # In memory, a pass over the residuals is a cheaper remedy for an inexact RSS.
    return bool(
        result.status == Status.INEXACT_SUMS or (result.status == Status.INEXACT_RSS and not source.is_in_memory)
    )


def create_plan(
    spec: ModelSpec, source: Source, options: Options, level: PrecisionLevel = PrecisionLevel.FLOAT64
) -> FitPlan:
    """Plan the first pass from a sample of `source`, at `level` or above."""
    sample = source.read_sample(spec.fit_request._replace(block_rows=_SAMPLE_ROWS))
    plan = FitPlan(
        spec=spec,
        source=source,
        options=options,
        sample=sample,
        input_error=estimate_input_error(spec, source, sample),
        origin=estimate_origin(encode_block(spec, sample, for_fitting=True)),
        level=level,
    )
    if level is PrecisionLevel.FLOAT64 and (
        not source.is_rereadable or spec.group_key is not None or _needs_extended_sums(plan)
    ):
        return replace(plan, level=PrecisionLevel.EXTENDED_SUMS)
    return plan


def has_overflowed(moments: Moments) -> bool:
    """Return whether a sum overflowed, or squares underflowed, because the origin's scales didn't suit the rows."""
    squares, origin, (minimum, maximum, _) = moments.compute_squares(), moments.origin, moments.ranges
    if not squares.max() < _MAX_SAFE_SQUARES or not all(
        np.isfinite(to_float64(part)).all() for part in moments.sums[1:]
    ):
        return True
    if origin.is_per_group or squares.min() > 1 / _MAX_SAFE_SQUARES or not moments.row_count.any():
        return False
    radii = np.maximum(np.abs(maximum - origin.shifts), np.abs(minimum - origin.shifts))
    return not (radii * origin.scales > 1e-6)[radii > 0].all()


@np.errstate(all="ignore")
def _center_on_means(moments: Moments) -> Origin:
    (minimum, maximum, _), weights = moments.ranges, to_float64(moments.sums[0])[..., 0, 0].reshape(-1)
    means = (weights / weights.sum())[weights > 0] @ np.atleast_2d(moments.compute_means())[weights > 0]
    means = np.where(np.isfinite(means) & weights.any(), means, minimum / 2 + maximum / 2)
    return create_origin(means, minimum, maximum, moments.origin.weight_scale)


def _center_features_on_zero(moments: Moments) -> Origin:
    """That suits levels whose values differ by orders of magnitude."""
    origin, radii = moments.origin, np.maximum(moments.ranges.maximum, -moments.ranges.minimum)
    is_feature = np.arange(len(radii)) < len(moments.spec.features)
    scales = create_origin(0 * radii, -radii, radii, origin.weight_scale).scales
    return origin._replace(shifts=origin.shifts * ~is_feature, scales=np.where(is_feature, scales, origin.scales))


def escalate_plan(plan: FitPlan, moments: Moments, status: Status) -> FitPlan | None:
    """Return the plan that may remedy `status`, or None if there is none."""
    tried = plan.origin_history
    if status is Status.OK or not plan.source.is_rereadable:
        return None
    if status is Status.OVERFLOW:
        return plan.with_origin("mean", _center_on_means(moments)) if tried.count("mean") < 2 else None
    if status is Status.INEXACT_COVARIANCE:
        is_solve_extended = plan.level >= PrecisionLevel.EXTENDED_SOLVE
        level = PrecisionLevel.EXTENDED_RESIDUALS if is_solve_extended else PrecisionLevel.EXTENDED_SOLVE
        return replace(plan, level=level)
    if plan.accumulator.precision is Precision.FLOAT64:
        return plan.with_origin("mean", _center_on_means(moments))
    if plan.spec.group_key is not None:
        return None if "per_group" in tried else plan.with_origin("per_group", _center_on_means(moments))
    if status is Status.INEXACT_RSS:  # the pipeline measures the residuals instead
        return None
    if "median" not in tried and find_outlier(plan, moments) is not None:
        return plan.with_origin("median", _center_on_means(moments)._replace(shifts=describe_sample(plan).medians))
    if "zero" not in tried and plan.spec.categories and not all(len(term) == 1 for term in plan.spec.terms):
        return plan.with_origin("zero", _center_features_on_zero(moments))
    return None


def run_with_escalation(plan: FitPlan, run_attempt: Callable[[FitPlan], Attempt[T]]) -> tuple[Attempt[T], T]:
    """Call `run_attempt` under escalating plans until one is accurate or none is left. Return the best."""
    best: Attempt[T] | None = None
    while True:
        attempt = run_attempt(plan)
        if attempt.value is not None and (best is None or (attempt.status, attempt.error) < (best.status, best.error)):
            best = attempt
        if (next_plan := escalate_plan(plan, attempt.moments, attempt.status)) is None:
            break
        plan = next_plan
        del attempt
    if best is not None and best.value is not None:
        return best, best.value
    raise DataError(
        "overflow",
        "The values in {source} span so many orders of magnitude that their products overflow float64. {advice}",
        source=plan.source.name,
        advice="Look for an extreme value or weight, or lower the degree."
        if plan.source.is_rereadable
        else "Save the data to a file and give its name.",
    )
