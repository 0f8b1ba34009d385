"""Finds a value or a weight so extreme that the sums lose the other rows, and what those rows alone determine."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.design.encoding import EncodedBlock, encode_block
from leastwise.design.monomials import get_degree, get_monomials
from leastwise.design.usable_rows import find_usable_rows
from leastwise.exceptions import DataError, FormulaError
from leastwise.fitting.plan import FitPlan
from leastwise.formula.expressions import format_variable
from leastwise.linalg.double_double import Precision, get_diagonal, to_float64
from leastwise.moments.moments import Moments
from leastwise.moments.origin import estimate_origin, gather_values
from leastwise.moments.problem import SolvedProblem, build_problem
from leastwise.moments.transforms import sort_levels
from leastwise.solvers.cholesky import solve_normal_equation

_MIN_OUTLIER_RATIO = 1e6  # of an outlier's highest power to a typical row's
_MAX_ORDINARY_DISTANCE = 100.0  # from the median, in robust spreads
_MIN_INDEPENDENCE_MARGIN = 1e3  # times the rank tolerance


class SampleStatistics(NamedTuple):
    values: FloatArray  # (variables, usable rows)
    medians: FloatArray
    spreads: FloatArray  # the median absolute deviation of the values that differ from the median; inf if none


class Outlier(NamedTuple):
    variable: int | None  # None for a weight
    value: float


def describe_sample(plan: FitPlan) -> SampleStatistics:
    encoded = encode_block(plan.spec, plan.sample, for_fitting=True)
    values = gather_values(encoded)[:, find_usable_rows(encoded)]
    if not values.shape[1]:
        return SampleStatistics(values, plan.origin.shifts, np.full(len(values), np.inf))
    medians = np.quantile(values, 0.5, axis=1, method="lower")
    with np.errstate(over="ignore"):
        deviations = np.sort(np.abs(values - medians[:, None]), axis=1)
    zero_counts = (deviations == 0).sum(axis=1)
    spreads = deviations[np.arange(len(values)), (zero_counts + values.shape[1] - 1) // 2]
    return SampleStatistics(values, medians, np.where(spreads > 0, spreads, np.inf))


@np.errstate(all="ignore")
def find_outlier(plan: FitPlan, moments: Moments) -> Outlier | None:
    sample, (minimum, maximum, _) = describe_sample(plan), moments.ranges
    extremes = np.where(maximum - sample.medians >= sample.medians - minimum, maximum, minimum)
    distances, degrees = np.abs(extremes - sample.medians) / sample.spreads, np.ones(len(extremes))
    for monomial in get_monomials(plan.spec).all[1 + len(extremes) :]:
        for variable, _ in monomial:
            degrees[variable] = max(degrees[variable], get_degree(monomial))
    ratios = np.where(distances > _MAX_ORDINARY_DISTANCE, distances**degrees, 0.0)
    gram = to_float64(moments.sums[0])
    if not (moments.batch_shape or plan.source.is_in_memory):  # the sample of a sorted file is narrower than the file
        squares = get_diagonal(gram)[1 : 1 + len(extremes)] / gram[0, 0] / moments.origin.scales**2
        means = moments.compute_means()
        ratios *= (extremes - means) ** 2 > 4 * (squares - (means - moments.origin.shifts) ** 2)
    if ratios.max() > _MIN_OUTLIER_RATIO:
        return Outlier(int(ratios.argmax()), float(extremes[ratios.argmax()]))
    row_count, weight_sum = moments.row_count.sum(), gram[..., 0, 0].sum() / moments.origin.weight_scale
    geometric_mean = np.exp(moments.log_weight_sum.sum() / row_count)
    return Outlier(None, float(weight_sum)) if weight_sum / row_count > _MIN_OUTLIER_RATIO**2 * geometric_mean else None


def _get_outlier_column(encoded: EncodedBlock, outlier: Outlier) -> FloatArray:
    return np.asarray(encoded.weights if outlier.variable is None else gather_values(encoded)[outlier.variable])


def create_outlier_error(plan: FitPlan, outlier: Outlier) -> DataError:
    """Return the error that names the row of `outlier`. Finding that takes a pass."""
    spec, value, location, distance = plan.spec, outlier.value, plan.source.name, np.inf
    for block in plan.source.iter_blocks(spec.fit_request) if plan.source.is_rereadable else ():
        encoded = encode_block(spec, block, for_fitting=True)
        column = _get_outlier_column(encoded, outlier)
        distances = np.where(find_usable_rows(encoded), np.abs(column - outlier.value), np.inf)
        if distances.min(initial=np.inf) < distance:
            row = int(distances.argmin())
            value, location, distance = float(column[row]), block.locate_row(row), distances[row]
    return DataError(
        "outlier_exhausts_precision",
        "{variable} is {value:.10g} at {location}, so far from the other rows that 31-digit sums can't resolve the "
        "fit. Correct or remove that row. If the value is a code for a missing value, declare it with [[na]].",
        variable=str(spec.weights_column)
        if outlier.variable is None
        else format_variable(spec.variables[outlier.variable]),
        value=value,
        location=location,
    )


def get_numeric_term_names(solved: SolvedProblem, is_selected: np.ndarray) -> frozenset[str]:
    """Return the selected terms that have no category. Only those keep their meaning when levels change."""
    basis = solved.problem.basis
    pairs = zip(basis.term_names, basis.display_order, strict=True)
    return frozenset(name for name, column in pairs if is_selected[column] and not basis.columns[column].cell)


@np.errstate(all="ignore")
def find_independent_terms(plan: FitPlan) -> frozenset[str]:
    """Return the terms that the sample's ordinary rows prove independent. More rows can't make those dependent."""
    sample, encoded = describe_sample(plan), encode_block(plan.spec, plan.sample, for_fitting=True)
    distances = np.abs(sample.values - sample.medians[:, None]) / sample.spreads[:, None]
    rows = np.flatnonzero(find_usable_rows(encoded))[(distances <= _MAX_ORDINARY_DISTANCE).all(axis=0)]
    if not len(rows):
        return frozenset()
    encoded = encode_block(plan.spec, plan.sample.take(rows), for_fitting=True)._replace(weights=None)
    accumulator = replace(
        plan.accumulator, origin=estimate_origin(encoded), precision=Precision.EXTENDED, backend="numpy"
    )
    try:
        problem = build_problem(sort_levels(accumulator.accumulate_encoded(encoded, None)), Precision.EXTENDED)
    except FormulaError:  # the sample lacks a reference level
        return frozenset()
    solved = SolvedProblem(problem, solve_normal_equation(problem.system).solutions)
    factorization = solved.factorization
    margins = 1 / (factorization.whitening * factorization.tolerances[: problem.system.term_count])
    return get_numeric_term_names(solved, factorization.is_kept & (margins > _MIN_INDEPENDENCE_MARGIN))
