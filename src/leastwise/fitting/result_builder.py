"""Builds a FitResult from a Solution. Single fits, groups and matrix-free fits all end here."""

from typing import NamedTuple

import numpy as np

from leastwise.array_types import BoolArray, FloatArray, IndexArray
from leastwise.design.model_spec import ModelSpec
from leastwise.design.usable_rows import DroppedRowCounts
from leastwise.inference.fit_result import (
    EstimabilityConstraints,
    Estimates,
    FitResult,
    MomentStore,
    Predictor,
    Provenance,
    Totals,
)
from leastwise.inference.prediction import CONSTRAINT_TOLERANCE
from leastwise.linalg.double_double import EXTENDED_ERROR, to_float64
from leastwise.moments.problem import Problem
from leastwise.options import Options
from leastwise.solvers.solution import Solution

MAX_DIGITS = 13.0  # beyond that, it matters how the input's decimals were rounded to float64
_CONSTRAINT_MARGIN = 30  # a new row may miss a relation by this many times what the training rows could


class ColumnSummary(NamedTuple):
    """Of the terms, in solving order."""

    names: tuple[str, ...]  # in the user's order
    display_order: IndexArray
    units: FloatArray  # convert a solution's coefficients to the user's units
    total_squares: FloatArray  # in the solution's units
    sd_ratios: FloatArray


class RowSummary(NamedTuple):
    """In the user's units."""

    row_count: FloatArray
    weight_sum: FloatArray
    log_weight_sum: FloatArray
    total_norm: FloatArray
    dropped_rows: DroppedRowCounts


class ProblemSummary(NamedTuple):
    """What a result needs from the data, for one target."""

    spec: ModelSpec
    columns: ColumnSummary
    rows: RowSummary
    residual_scale: float  # from a weighted residual to the solution's units


def summarize_problem(problem: Problem, target: int) -> ProblemSummary:
    system, moments, count = problem.system, problem.moments, problem.system.term_count
    deviations, column = system.compute_standard_deviations() / system.scales, count + target
    sd_ratios = deviations[..., :count] / deviations[..., column, None]
    sd_ratios[np.isinf(sd_ratios)] = np.nan
    total_squares, variable = system.total_squares[..., column], problem.get_target_variable(target)
    varies = total_squares > 4 * EXTENDED_ERROR * system.errors.norms[..., column] ** 2
    varies &= moments.ranges.minimum[variable] < moments.ranges.maximum[variable]
    residual_scale = problem.get_residual_scale(target)
    columns = ColumnSummary(
        names=problem.basis.term_names,
        display_order=problem.basis.display_order,
        units=system.compute_coefficient_units(target),
        total_squares=system.total_squares[..., :count],
        sd_ratios=sd_ratios,
    )
    rows = RowSummary(
        row_count=moments.row_count.astype(np.float64),
        weight_sum=np.asarray(to_float64(system.weight_sum) / moments.origin.weight_scale),
        log_weight_sum=moments.log_weight_sum,
        total_norm=np.where(varies, np.sqrt(total_squares) / residual_scale, np.nan),
        dropped_rows=moments.dropped_rows,
    )
    return ProblemSummary(moments.spec.select_target(target), columns, rows, residual_scale)


def _build_constraints(problem: Problem, solution: Solution, is_dropped: BoolArray) -> EstimabilityConstraints:
    system, factorization = problem.system, solution.get_factorization()
    columns = np.flatnonzero(is_dropped.reshape(-1, system.term_count).any(axis=0))
    is_dropped, relations = is_dropped[..., columns], factorization.relations[..., columns]
    vectors = to_float64(problem.convert_to_feature_columns(relations)).mT[is_dropped]
    magnitudes = (system.errors.norms[..., None, :] @ np.abs(to_float64(relations)))[..., 0, :]
    tolerances = _CONSTRAINT_MARGIN * factorization.tolerances[..., columns] + CONSTRAINT_TOLERANCE * magnitudes
    tolerances /= np.sqrt(to_float64(system.weight_sum))[..., None]
    groups = np.nonzero(is_dropped)[0] if system.batch_shape else np.zeros(len(vectors), dtype=np.int64)
    return EstimabilityConstraints(vectors, tolerances[is_dropped], groups)


def build_predictor(problem: Problem, solution: Solution) -> Predictor:
    moments, variable = problem.moments, problem.get_target_variable(solution.target)
    features = slice(len(moments.spec.features))
    # The relation gives y − h(x).
    coefficients = (
        to_float64(problem.convert_to_feature_columns(solution.relation))[..., 0] / -moments.origin.scales[variable]
    )
    is_dropped = ~solution.is_estimated
    if problem.system.batch_shape:  # a group without a model predicts NaN, and needs no constraints
        has_model = solution.is_estimated.any(axis=-1, keepdims=True)
        coefficients, is_dropped = np.where(has_model, coefficients, np.nan), is_dropped & has_model
    return Predictor(
        origin=moments.origin.select_variables(features),
        levels=problem.basis.levels,
        coefficients=coefficients,
        offset=np.asarray(moments.origin.shifts[..., variable] + np.zeros(problem.system.batch_shape)),
        minimum=moments.ranges.minimum[features],
        maximum=moments.ranges.maximum[features],
        constraints=_build_constraints(problem, solution, is_dropped) if is_dropped.any() else None,
    )


def _compute_digits(relative_error: FloatArray) -> FloatArray:
    tenths = np.minimum(-10 * np.log10(np.minimum(relative_error, 1.0)), 10 * MAX_DIGITS)
    return np.asarray(np.floor(tenths) / 10 + 0.0)


def build_result(
    summary: ProblemSummary, solution: Solution, predictor: Predictor, options: Options, store: MomentStore | None
) -> FitResult:
    """The result has the solver's notes only. The caller adds the others, and silences NumPy's warnings of NaN."""
    spec, columns, rows, factorization = summary.spec, summary.columns, summary.rows, solution.factorization
    rank = np.array(np.nan) if factorization is None else factorization.is_kept.sum(axis=-1, dtype=np.float64)
    df_residual = rows.row_count - rank
    variances = np.where(solution.has_std_err, np.nan if factorization is None else factorization.variances, np.nan)
    residual_variance = solution.rss / np.where(df_residual > 0, df_residual, np.nan)
    vif, sd_ratios = variances * columns.total_squares, columns.sd_ratios
    if spec.has_intercept:
        vif[..., 0] = sd_ratios[..., 0] = np.nan
    coef = np.where(solution.is_estimated, solution.coefficients * columns.units, np.nan)
    std_err = np.sqrt(variances * residual_variance[..., None]) * columns.units
    estimates = Estimates(*np.array([coef, std_err, vif, sd_ratios]).take(columns.display_order, axis=-1))
    totals = Totals(
        row_count=rows.row_count,
        weight_sum=rows.weight_sum,
        log_weight_sum=rows.log_weight_sum,
        rank=np.asarray(rank),
        df_residual=np.asarray(df_residual),
        residual_norm=np.asarray(np.sqrt(solution.rss) / summary.residual_scale),
        total_norm=rows.total_norm,
        digits=_compute_digits(solution.errors.relative),
        status=np.asarray(rank < len(columns.names), dtype=np.float64),
    )
    return FitResult(
        spec=spec,
        options=options,
        solver=("cg" if factorization is None else "normal") if options.solver == "auto" else options.solver,
        term_names=columns.names,
        estimates=estimates,
        totals=totals,
        predictor=predictor,
        provenance=Provenance(rows.dropped_rows),
        store=store,
        notes=solution.notes,
        descent=solution.history,
    )
