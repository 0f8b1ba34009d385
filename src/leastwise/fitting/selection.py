"""Selects the polynomial degree, the ridge penalty and the terms by k-fold cross-validation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from leastwise.array_types import FloatArray
from leastwise.data.memory import generate_names
from leastwise.design.model_spec import ModelSpec
from leastwise.design.usable_rows import require_usable_rows
from leastwise.exceptions import DataError, OptionError
from leastwise.fitting.cross_validation import FoldMoments, FoldScores
from leastwise.fitting.pipeline import add_provenance, prepare_dataset, run_plan
from leastwise.fitting.plan import Dataset, FitPlan
from leastwise.fitting.precision import Attempt, create_plan, has_overflowed, run_with_escalation, solve_stored_moments
from leastwise.fitting.precision_limits import find_suspect_powers
from leastwise.formula.expressions import Call
from leastwise.formula.factors import Category, Power, Term, format_term_label
from leastwise.formula.terms import generate_polynomial_terms, sort_terms
from leastwise.inference.fit_result import FitResult
from leastwise.messages import Message
from leastwise.moments.moments import Moments
from leastwise.moments.transforms import restrict_moments
from leastwise.options import Options
from leastwise.parallel import single_threaded_blas
from leastwise.solvers.solution import Status

_MAX_FOLDS = 10_000  # each has its own moments
_MAX_REMOVAL_TRIALS = 12  # at each step of pruning, weakest term first
_TIE_TOLERANCE = 1e-20  # relative to the target's variance


class SearchSpace(NamedTuple):
    degrees: Sequence[int] | None
    ridges: Sequence[float] | None  # None selects a grid that suits the row count
    prune: bool
    fold_count: int
    seed: int


class Candidate(NamedTuple):
    spec: ModelSpec
    degree: int | None
    ridge: float
    removed: tuple[str, ...]
    coefficient_count: int
    has_dependent_terms: bool  # in the training rows of every fold
    fold_errors: FloatArray  # mean squared errors

    @property
    def mean_error(self) -> float:
        return float(self.fold_errors.mean())

    @property
    def std_err(self) -> float:
        return float(self.fold_errors.std(ddof=1) / len(self.fold_errors) ** 0.5)


class SelectionResult(NamedTuple):
    candidates: list[Candidate]
    chosen_index: int
    result: FitResult  # of the chosen candidate, on all the rows


class _InexactSumsError(Exception):
    """Unwinds the search, which then restarts on extended sums."""


def _expand_to_degree(spec: ModelSpec, degree: int | None) -> ModelSpec:
    """Add every product of the numeric main effects, up to `degree`."""
    if degree is None:
        return spec
    main_effects = [term[0].variable for term in spec.terms if len(term) == 1 and isinstance(term[0], Power)]
    variables = [v for v in dict.fromkeys(main_effects) if not (isinstance(v, Call) and v.function == "missing")]
    return spec.replace(terms=sort_terms([*spec.terms, *generate_polynomial_terms(variables, degree)]))


def _is_divisor(divisor: Term, term: Term) -> bool:
    exponents = {factor.variable: 1 if isinstance(factor, Category) else factor.exponent for factor in term}
    return all(exponents.get(f.variable, 0) >= (1 if isinstance(f, Category) else f.exponent) for f in divisor)


def _find_removable_terms(spec: ModelSpec, scores: FoldScores) -> list[Term]:
    """Return, weakest first, the terms that divide no other. The choice then doesn't depend on where 0 lies."""
    extra_squares = scores.extra_squares.mean(axis=0)[scores.basis.display_order]
    strengths = np.bincount(scores.basis.formula_term_indices + 1, extra_squares, len(spec.terms) + 1)[1:]
    terms = [spec.terms[index] for index in np.argsort(strengths, kind="stable")]
    return [term for term in terms if not any(other is not term and _is_divisor(term, other) for other in terms)]


def _score(
    folds: FoldMoments, spec: ModelSpec, degree: int | None, ridge: float, removed: tuple[str, ...] = ()
) -> tuple[Candidate, FoldScores]:
    if (scores := folds.score(spec, Options(ridge=ridge))) is None:
        raise _InexactSumsError
    candidate = Candidate(
        spec=spec,
        degree=degree,
        ridge=ridge,
        removed=removed,
        coefficient_count=int(scores.is_kept.any(axis=0).sum()),
        has_dependent_terms=not scores.is_kept.any(axis=0).all(),
        fold_errors=scores.mean_squared_errors,
    )
    return candidate, scores


def _iter_pruned(folds: FoldMoments, start: Candidate) -> Iterator[Candidate]:
    """Backward elimination: each step removes the term that leaves the lowest error."""
    current, scores = _score(folds, start.spec, start.degree, start.ridge)
    while len(current.spec.terms) > (not current.spec.has_intercept):
        spec, trials = current.spec, []
        for term in _find_removable_terms(spec, scores)[:_MAX_REMOVAL_TRIALS]:
            smaller = spec.select_terms(tuple(other for other in spec.terms if other is not term))
            trials.append(
                _score(folds, smaller, start.degree, start.ridge, (*current.removed, format_term_label(term)))
            )
        current, scores = min(trials, key=lambda trial: trial[0].mean_error)
        yield current


def _apply_one_se_rule(candidates: Sequence[Candidate], total: Moments) -> int:
    """Return the index of the simplest candidate within one standard error of the best."""
    squares, target_scale = total.compute_squares(), total.origin.scales[-1]
    tolerance = _TIE_TOLERANCE * float(squares[len(total.spec.variables)] / squares[0] / target_scale / target_scale)
    best = min(candidates, key=lambda candidate: candidate.mean_error)
    return min(
        (index for index, c in enumerate(candidates) if c.mean_error <= best.mean_error + best.std_err + tolerance),
        key=lambda index: (candidates[index].coefficient_count, -candidates[index].ridge, candidates[index].mean_error),
    )


def _create_ridge_grid(row_count: int) -> list[float]:
    """Return half-decades up to a few times `row_count`, where little of any slope remains."""
    return [0.0, *(float(f"{digit}e{power}") for power in range(-3, len(str(row_count))) for digit in (1, 3))]


def _attempt_search(plan: FitPlan, spec: ModelSpec, space: SearchSpace) -> Attempt[list[Candidate]]:
    folds = FoldMoments(plan, space.fold_count, space.seed)
    total, row_count = folds.total, int(folds.total.row_count)
    require_usable_rows(row_count, total.dropped_rows, plan.source.name)
    if row_count < space.fold_count or len(folds.parts) < 2:
        raise DataError(
            "too_few_rows_for_folds",
            "{row_count:count usable row} can't fill {fold_count} folds. Use fewer folds, or more rows.",
            row_count=row_count,
            fold_count=space.fold_count,
        )
    if has_overflowed(total):
        return Attempt(plan, total, Status.OVERFLOW)
    ridges = _create_ridge_grid(row_count) if space.ridges is None else space.ridges
    degrees: Sequence[int | None] = space.degrees or [None]
    try:
        candidates = [_score(folds, _expand_to_degree(spec, d), d, ridge)[0] for d in degrees for ridge in ridges]
        if space.prune:
            candidates += _iter_pruned(folds, candidates[_apply_one_se_rule(candidates, total)])
    except _InexactSumsError:
        return Attempt(plan, total, Status.INEXACT_SUMS)
    return Attempt(plan, total, Status.OK, candidates)


def _build_final_spec(total: Moments, original: ModelSpec, chosen: Candidate) -> ModelSpec:
    spec = chosen.spec
    if not chosen.ridge and chosen.has_dependent_terms:
        # An added term that is dependent, such as the square of a 0/1 column, isn't one that the user asked for.
        solved = solve_stored_moments(restrict_moments(total, spec), Options())
        basis, is_needed = solved.problem.basis, solved.factorization.is_kept | find_suspect_powers(solved)
        needed = set(basis.formula_term_indices[is_needed[basis.display_order]].tolist())
        spec = spec.select_terms(
            tuple(t for index, t in enumerate(spec.terms) if index in needed or t in original.terms)
        )
    # An array's columns are matched by position, so the model must keep taking all of them.
    is_from_array = original.input_names == generate_names("x", len(original.inputs))
    return spec.replace(inputs=original.inputs) if is_from_array else spec


def _fit_chosen(search_plan: FitPlan, total: Moments, spec: ModelSpec, options: Options) -> FitResult:
    source, used = search_plan.source, {*spec.fit_request.numbers, *spec.fit_request.labels}
    plan = create_plan(spec, source, options, search_plan.level)
    # Rows whose only missing value was in a removed column are usable now, and a later pass would count them.
    if source.is_rereadable and any(name not in used for name, _ in total.dropped_rows.missing_by_column):
        return run_plan(plan)[0]
    moments = restrict_moments(total, spec)
    plan = replace(plan, origin=moments.origin, level=search_plan.level, backend=search_plan.accumulator.backend)
    return run_plan(plan, moments=moments)[0]


def select_model(dataset: Dataset, options: Options, space: SearchSpace) -> SelectionResult:
    if len(dataset.spec.targets) > 1:
        raise OptionError("several_targets", "{job} takes one target. Run it for each in turn.", job="select")
    if space.fold_count > _MAX_FOLDS:
        raise OptionError(
            "too_many_folds",
            "[[folds]] can be at most {limit:,}, not {fold_count:,}. 5 or 10 is usual.",
            limit=_MAX_FOLDS,
            fold_count=space.fold_count,
        )
    with single_threaded_blas():
        dataset = prepare_dataset(dataset, options)
        widest = _expand_to_degree(dataset.spec, max(space.degrees) if space.degrees else None)
        plan = create_plan(widest, dataset.source, options)
        attempt, candidates = run_with_escalation(plan, partial(_attempt_search, spec=dataset.spec, space=space))
        index = _apply_one_se_rule(candidates, attempt.moments)
        spec = _build_final_spec(attempt.moments, dataset.spec, candidates[index])
        options = msgspec.structs.replace(options, ridge=candidates[index].ridge)
        result = _fit_chosen(attempt.plan, attempt.moments, spec, options)
    caveat = Message(
        "selected_on_same_rows",
        "This model was chosen from {candidate_count:,} candidates on these same rows, so its p-values and intervals "
        "are optimistic. Assess it on new rows with evaluate.",
        candidate_count=len(candidates),
    )
    return SelectionResult(candidates, index, add_provenance([result], dataset, [caveat] * (len(candidates) > 1))[0])
