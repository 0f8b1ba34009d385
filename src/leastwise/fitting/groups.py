"""One model for each group, solved in batches. A group that can't be fitted gets a status, and stops nothing."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from leastwise.array_types import BoolArray, FloatArray, IndexArray
from leastwise.design.basis import Basis, get_basis
from leastwise.fitting import notes
from leastwise.fitting.plan import PrecisionLevel
from leastwise.fitting.precision import BatchPart, solve_batch
from leastwise.fitting.precision_limits import (
    MAX_REPORTED_ERROR,
    find_inexact_rss,
    find_suspect_powers,
    withhold_unresolved,
)
from leastwise.fitting.result_builder import build_predictor, build_result, summarize_problem
from leastwise.inference.fit_result import (
    GROUP_STATUSES,
    EstimabilityConstraints,
    Estimates,
    FitResult,
    MomentStore,
    Totals,
)
from leastwise.linalg.double_double import Precision, get_diagonal, to_float64
from leastwise.messages import Message
from leastwise.moments.moments import Moments
from leastwise.moments.problem import SolvedProblem
from leastwise.options import Options
from leastwise.parallel import ordered_map
from leastwise.solvers.solution import Status

_BATCH_SIZE = 1 << 17  # Gram entries
_STATUS_DESCRIPTIONS = {
    "dependent terms": "with dependent or constant terms, which are dropped there",
    "other reference": "without the usual reference level, and so measured from the first level there",
    "too few rows": "with fewer rows than terms, and so without coefficients",
}


class _BatchResult(NamedTuple):
    """The results of the groups at `indices`. Those that `is_final` excludes are superseded by a later batch."""

    indices: IndexArray
    is_final: BoolArray
    results: list[FitResult]  # one for each target
    is_accurate: bool


def _iter_batches(moments: Moments, common: Basis) -> Iterator[tuple[IndexArray, Basis]]:
    """Yield groups that share their reference levels: the usual ones, or a group's first where it lacks those."""
    references = np.zeros((len(moments.row_count), len(common.references)), dtype=np.int64)
    for category, usual in enumerate(common.references):
        has_level = moments.compute_level_weights(category) > 0
        keeps_usual = has_level[:, usual] | ~has_level.any(axis=1)
        references[:, category] = np.where(keeps_usual, usual, has_level.argmax(axis=1))
    order = np.lexsort(references.T) if common.references else np.arange(len(references))
    step = max(_BATCH_SIZE // common.internal.size**2, 1)
    for groups in np.split(order, 1 + np.flatnonzero(np.diff(references[order], axis=0).any(axis=1))):
        basis = get_basis(moments.spec, common.levels, tuple(references[groups[0]].tolist()))
        for start in range(0, len(groups), step):
            yield groups[start : start + step], basis


def _find_underresolved_groups(moments: Moments) -> BoolArray:
    """Flag the groups in which a variable looks constant only because its values are tiny beside the shift."""
    origin, gram = moments.origin, moments.sums[0]
    variables = slice(1, 1 + len(origin.scales))
    weight_sums, sums = gram[:, 0, :1], gram[:, 0, variables]
    squares = get_diagonal(gram)[:, variables]
    looks_constant = to_float64(squares - sums * sums / weight_sums) <= 1e-24 * to_float64(squares)
    shifts = origin.shifts * origin.scales
    relative_means = np.abs(to_float64(sums / weight_sums + shifts) / shifts)
    is_tiny = (relative_means > 1e-28) & (relative_means < 1e-4)
    return np.asarray((looks_constant & is_tiny).any(axis=1) & (moments.row_count > 1))


def _find_unresolved_groups(solved: SolvedProblem) -> tuple[BoolArray, BoolArray]:
    """Flag the groups whose coefficients can't be trusted at all, and those that another origin may improve."""
    is_unusable = find_suspect_powers(solved).any(axis=-1) | _find_underresolved_groups(solved.problem.moments)
    is_unusable |= solved.factorization.relative_error > MAX_REPORTED_ERROR
    is_inexact = is_unusable.copy()
    for solution in solved.solutions:
        is_inexact |= (solution.status >= Status.INEXACT_SUMS) | find_inexact_rss(solved.problem, solution)
    return is_unusable, is_inexact


def _build_batch_results(
    part: BatchPart, groups: IndexArray, common: Basis, options: Options, *, may_be_perfect: bool
) -> _BatchResult:
    problem, factorization = part.solved.problem, part.solved.factorization
    basis, row_count, is_extended = (
        problem.basis,
        problem.system.row_count,
        problem.system.precision is Precision.EXTENDED,
    )
    indicators = [basis.internal.find_column((), cell) for _, cell in basis.columns[: basis.term_count]]
    is_absent = problem.internal_norms[:, indicators] == 0  # the group lacks that level
    is_kept = factorization.is_kept & ~is_absent  # ridge would give an absent level a coefficient of 0
    has_dependent, rank = (~is_kept & ~is_absent).any(axis=1), is_kept.sum(axis=1, dtype=np.float64)
    has_too_few = (row_count == 0) | (has_dependent & (rank >= row_count) & (not options.ridge))
    is_unusable, is_inexact = (
        _find_unresolved_groups(part.solved) if is_extended else np.zeros((2, len(rank)), np.bool_)
    )
    conditions = {
        "too few rows": has_too_few,
        "ill-conditioned": is_unusable,
        "dependent terms": has_dependent,
        "other reference": np.full(len(rank), basis.term_names != common.term_names),
    }
    status = np.select(list(conditions.values()), [float(GROUP_STATUSES.index(name)) for name in conditions])
    has_model, results = ~(has_too_few | is_unusable), []
    for solution in part.solved.solutions:
        if is_extended:
            solution = withhold_unresolved(problem, solution, may_be_perfect=may_be_perfect)
        solution = replace(
            solution,
            rss=np.where(has_model, solution.rss, np.nan),
            errors=solution.errors._replace(relative=np.where(has_model, solution.errors.relative, np.nan)),
            is_estimated=is_kept & has_model[:, None],
            has_std_err=solution.has_std_err & is_kept & has_model[:, None],
        )
        summary, predictor = summarize_problem(problem, solution.target), build_predictor(problem, solution)
        result = build_result(summary, solution, predictor, options, None)
        totals = result.totals._replace(status=status, rank=rank, df_residual=row_count - rank)
        results.append(replace(result, totals=totals))
    return _BatchResult(groups[part.indices], part.is_final, results, not (is_inexact & ~has_too_few).any())


def _concatenate_constraints(batches: list[_BatchResult]) -> EstimabilityConstraints | None:
    parts = []
    for batch in batches:
        if (constraints := batch.results[0].predictor.constraints) is not None:
            is_final = batch.is_final[constraints.groups]
            parts.append([array[is_final] for array in constraints._replace(groups=batch.indices[constraints.groups])])
    if not any(len(part[0]) for part in parts):
        return None
    vectors, tolerances, groups = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(groups, kind="stable")
    return EstimabilityConstraints(vectors[order], tolerances[order], groups[order])


def _concatenate_batches(batches: list[_BatchResult], target: int, moments: Moments, common: Basis) -> FitResult:
    """Return one result for all groups, with the estimates under the term names of `common`."""
    first, group_count, names = batches[0].results[target], len(moments.row_count), common.term_names
    estimates = Estimates(*(np.empty((group_count, len(names))) for _ in Estimates._fields))
    totals = Totals(*(np.empty(group_count) for _ in Totals._fields))
    coefficients, offset = np.empty((group_count, first.predictor.coefficients.shape[1])), np.empty(group_count)
    for batch in batches:
        result = batch.results[target]
        by_term: list[FloatArray] = list(result.estimates)
        if result.term_names != names:
            indices = {name: index for index, name in enumerate(result.term_names)}
            columns = np.array([indices.get(name, -1) for name in names])
            by_term = [np.where(columns < 0, np.nan, array[:, columns]) for array in by_term]
        values = *by_term, *result.totals, result.predictor.coefficients, result.predictor.offset
        for array, part in zip((*estimates, *totals, coefficients, offset), values, strict=True):
            array[batch.indices] = part
    origin = moments.origin.select_variables(slice(len(moments.spec.features)))
    predictor = first.predictor._replace(origin=origin, coefficients=coefficients, offset=offset)
    return replace(
        first, term_names=names, estimates=estimates, totals=totals, predictor=predictor, group_keys=moments.group_keys
    )


def _describe_groups(result: FitResult) -> list[Message]:
    assert result.group_keys is not None
    totals, keys, messages = result.totals, result.group_keys, []
    is_ill_conditioned = totals.status == GROUP_STATUSES.index("ill-conditioned")
    has_model = ~np.isnan(result.estimates.coef).all(axis=1)
    warnings = (
        (
            "ill_conditioned_groups",
            "There are no coefficients for {group_count:count group}, such as {example!r}: 31-digit sums can't resolve "
            "the fit there. Fit such a group separately to find the cause, or lower the degree.",
            is_ill_conditioned,
        ),
        (
            "low_accuracy",
            "The coefficients are accurate to fewer than the usual 10 digits in {group_count:count group}, such as "
            "{example!r}: the terms there are very nearly dependent, or explain almost nothing.",
            totals.digits < 10,
        ),
        (
            "unresolved_rss",
            "There are no standard errors for {group_count:count group}, such as {example!r}: the residuals there are "
            "too small, relative to the values, for the sums to resolve. Fit such a group separately.",
            has_model & np.isnan(totals.residual_norm),
        ),
    )
    for code, template, is_affected in warnings:
        if is_affected.any():
            example = keys[int(is_affected.argmax())]
            messages.append(Message(code, template, group_count=int(is_affected.sum()), example=example))
    for status, description in _STATUS_DESCRIPTIONS.items():
        if count := int((totals.status == GROUP_STATUSES.index(status)).sum()):
            template = "{group_count:count group} {description}."
            messages.append(Message("group_status", template, group_count=count, description=description))
    return (
        messages + notes.describe_options(result.options) + notes.describe_levels(result.spec, result.predictor.levels)
    )


def solve_groups(
    moments: Moments, options: Options, store: MomentStore, *, may_be_perfect: bool = True
) -> tuple[Status, list[FitResult]]:
    """Return whether every group is accurate, and a result for each target. See `withhold_unresolved`."""
    common = get_basis(moments.spec, moments.get_level_names())

    def solve(batch: tuple[IndexArray, Basis]) -> list[_BatchResult]:
        groups, basis = batch
        with np.errstate(all="ignore"):
            parts = solve_batch(moments.select_batch(groups), basis, options, PrecisionLevel.EXTENDED_SUMS) or []
            return [
                _build_batch_results(part, groups, common, options, may_be_perfect=may_be_perfect) for part in parts
            ]

    batches = [result for results in ordered_map(solve, _iter_batches(moments, common)) for result in results]
    constraints, results = _concatenate_constraints(batches), []
    for target in range(len(moments.spec.targets)):
        result = _concatenate_batches(batches, target, moments, common)
        predictor = result.predictor._replace(constraints=constraints)
        results.append(replace(result, predictor=predictor, store=store, notes=tuple(_describe_groups(result))))
    return Status.OK if all(batch.is_accurate for batch in batches) else Status.INEXACT_SUMS, results
