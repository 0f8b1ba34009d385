"""The fit pipeline: plan, accumulate, solve, infer. Every fit, update, merge and selection runs through it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.design.usable_rows import require_usable_rows
from leastwise.fitting.groups import solve_groups
from leastwise.fitting.imputation import add_imputation
from leastwise.fitting.matrix_free import find_matrix_free_reason, fit_matrix_free
from leastwise.fitting.outliers import find_outlier
from leastwise.fitting.plan import Dataset, FitPlan, PrecisionLevel
from leastwise.fitting.precision import (
    Attempt,
    create_plan,
    escalate_plan,
    has_overflowed,
    run_with_escalation,
    solve_moments,
    solve_stored_moments,
)
from leastwise.fitting.precision_limits import PriorKnowledge, find_lost_term, require_resolved, resolve_solutions
from leastwise.fitting.residual_pass import measure_rss_in_float64
from leastwise.fitting.single_fit import build_single_results
from leastwise.inference.fit_result import FitResult, MomentStore
from leastwise.inference.robust.estimate import add_robust_covariance
from leastwise.limits import require_terms
from leastwise.linalg.double_double import Precision
from leastwise.messages import Message, format_option
from leastwise.moments.merge import merge_moments
from leastwise.moments.moments import Moments
from leastwise.moments.problem import SolvedProblem
from leastwise.moments.transforms import sort_levels
from leastwise.options import Options
from leastwise.parallel import single_threaded_blas
from leastwise.solvers.solution import Status


class Prior(NamedTuple):
    """The rows that a model already holds."""

    moments: Moments
    knowledge: PriorKnowledge


class _SingleSolve(NamedTuple):
    solved: SolvedProblem
    lost_term: str | None


def create_store(moments: Moments, options: Options, solved: SolvedProblem | None = None) -> MomentStore:
    return MomentStore(moments, partial(solve_stored_moments, options=options), solved)


def prepare_dataset(dataset: Dataset, options: Options) -> Dataset:
    """Refuse options that need a second pass over a stream, before any work. Then fit the imputation, if any."""
    spec, source = dataset.spec, dataset.source
    if spec.cluster_column is not None:
        source.require_rereadable(format_option("cluster"))
    if options.se != "classical":
        source.require_rereadable(format_option("se", options.se))
    return dataset._replace(spec=add_imputation(spec, source)) if options.missing == "impute" else dataset


def _accumulate(plan: FitPlan, prior: Prior | None, reusable: list[Moments]) -> tuple[Moments, Moments]:
    """Return the moments of the plan's source, and those of all the rows. `reusable` may hold the former, once."""
    moments = reusable.pop() if reusable else plan.accumulator.accumulate_source(plan.source)
    if prior is None:
        require_usable_rows(int(moments.row_count.sum()), moments.dropped_rows, plan.source.name)
        return moments, moments
    return moments, moments if has_overflowed(moments) else sort_levels(merge_moments(prior.moments, moments))


def _attempt_single(plan: FitPlan, prior: Prior | None, reusable: list[Moments]) -> Attempt[_SingleSolve]:
    new_moments, moments = _accumulate(plan, prior, reusable)
    if has_overflowed(new_moments):
        return Attempt(plan, new_moments, Status.OVERFLOW)
    status, solved = solve_moments(moments, plan.options, plan.level)
    if solved is not None and solved.problem.system.precision is Precision.FLOAT64 and status is not Status.OK:
        solved = measure_rss_in_float64(solved, plan) if status is Status.INEXACT_RSS else None
        status = status if solved is None else Status.OK
    if solved is None:
        return Attempt(plan, new_moments, status)
    lost_term = find_lost_term(solved, plan, PriorKnowledge() if prior is None else prior.knowledge)
    status = status if lost_term is None else Status.UNCERTAIN_RANK
    if not new_moments.row_count:  # another pass over no rows can't help
        status = Status.OK
    return Attempt(
        plan, new_moments, status, _SingleSolve(solved, lost_term), float(solved.factorization.relative_error)
    )


def _attempt_groups(plan: FitPlan, prior: Prior | None) -> Attempt[list[FitResult]]:
    new_moments, moments = _accumulate(plan, prior, [])
    if has_overflowed(new_moments):
        return Attempt(plan, new_moments, Status.OVERFLOW)
    store, may_be_perfect = create_store(moments, plan.options), find_outlier(plan, moments) is None
    status, results = solve_groups(moments, plan.options, store, may_be_perfect=may_be_perfect)
    status = status if new_moments.row_count.any() else Status.OK
    return Attempt(plan, new_moments, status, results, error=-len(plan.origin_history))  # the latest is the best


def solve_plan(
    plan: FitPlan, prior: Prior | None = None, moments: Moments | None = None
) -> tuple[FitPlan, SolvedProblem]:
    """Accumulate and solve an ungrouped fit, escalating as needed. Return the final plan and the solution.

    `moments`, if given, are those of a pass under `plan` that has already been made.
    """
    run_attempt = partial(_attempt_single, prior=prior, reusable=[] if moments is None else [moments])
    attempt, (solved, lost_term) = run_with_escalation(plan, run_attempt)
    require_resolved(solved, attempt.plan, lost_term)
    return attempt.plan, resolve_solutions(solved, attempt.plan, None if prior is None else prior.knowledge)


def _build_results(solved: SolvedProblem, options: Options) -> list[FitResult]:
    return build_single_results(solved, options, create_store(solved.problem.moments, options, solved))


def _add_robust_covariances(results: list[FitResult], plan: FitPlan) -> list[FitResult] | None:
    precision = Precision.EXTENDED if plan.level is PrecisionLevel.EXTENDED_RESIDUALS else Precision.FLOAT64
    robust_results = []
    for result in results:
        if (robust := add_robust_covariance(result, plan.source, plan.accumulator, precision)) is None:
            return None
        robust_results.append(robust)
    return robust_results


def run_plan(plan: FitPlan, prior: Prior | None = None, moments: Moments | None = None) -> list[FitResult]:
    """Return a result for each target, for the rows of the plan's source and of `prior`."""
    if plan.spec.group_key is not None:
        return run_with_escalation(plan, partial(_attempt_groups, prior=prior))[1]
    while True:
        plan, solved = solve_plan(plan, prior, moments)
        results = _build_results(solved, plan.options)
        if plan.spec.cluster_column is None and plan.options.se == "classical":
            return results
        if (robust_results := _add_robust_covariances(results, plan)) is not None:
            return robust_results
        moments = solved.problem.moments
        if moments.precision is Precision.EXTENDED and solved.problem.system.precision is Precision.EXTENDED:
            plan = replace(plan, level=max(plan.level, PrecisionLevel.EXTENDED_SOLVE))
        next_plan = escalate_plan(plan, moments, Status.INEXACT_COVARIANCE)
        assert next_plan is not None  # extended residuals always give a covariance
        plan, moments = next_plan, moments if moments.precision is Precision.EXTENDED else None


def fit_moments(moments: Moments, options: Options, knowledge: PriorKnowledge) -> list[FitResult]:
    """Return the results for `moments` whose rows are no longer available."""
    with single_threaded_blas(), np.errstate(all="ignore"):
        if moments.group_keys is not None:
            return solve_groups(moments, options, create_store(moments, options))[1]
        solved = solve_stored_moments(moments, options)
        require_resolved(solved, None, find_lost_term(solved, None, knowledge))
        return _build_results(resolve_solutions(solved, None, knowledge), options)


def add_provenance(
    results: Sequence[FitResult], dataset: Dataset, extra_notes: Sequence[Message] = ()
) -> list[FitResult]:
    """Record the source's files and the notes on reading them."""
    notes, files = (*dataset.source.get_notes(), *dataset.notes, *extra_notes), dataset.source.compute_fingerprints()
    if not (notes or files):
        return list(results)
    return [replace(result, provenance=result.provenance._replace(notes=notes, files=files)) for result in results]


def fit_dataset(dataset: Dataset, options: Options, *, for_updates: bool = False) -> list[FitResult]:
    """Return a result for each target. `for_updates` keeps extended moments, which later rows may need."""
    with single_threaded_blas():
        dataset = prepare_dataset(dataset, options)
        spec, source = dataset.spec, dataset.source
        if not for_updates and (reason := find_matrix_free_reason(spec, source, options)):
            return add_provenance(fit_matrix_free(spec, source, options, reason), dataset)
        require_terms(len(spec.terms), "The model")
        level = PrecisionLevel.EXTENDED_SUMS if for_updates else PrecisionLevel.FLOAT64
        return add_provenance(run_plan(create_plan(spec, source, options, level)), dataset)
