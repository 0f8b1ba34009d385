"""The printed summaries of a model, a ladder, a selection and an evaluation."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from leastwise.array_types import FloatArray
from leastwise.fitting.learning_rate_sweep import SweepResult
from leastwise.fitting.selection import SelectionResult
from leastwise.formula.expressions import get_column_names
from leastwise.inference.fit_result import GROUP_STATUSES, FitResult
from leastwise.inference.statistics import Statistics
from leastwise.messages import Message
from leastwise.reporting.layout import BulletList, Part, Table, format_number, format_p_value
from leastwise.reporting.tables import (
    build_term_test_table,
    collect_notes,
    get_group_key_name,
    get_group_keys,
    get_std_err_kind,
)
from leastwise.text import escape_control_characters, format_count

_MAX_TERMS = 200
_MAX_GROUPS = 10
_SOLVER_NAMES = {"normal": "the normal equation", "descent": "gradient descent", "cg": "conjugate gradients"}


def format_heading(result: FitResult) -> str:
    """Return two lines: the formula, then the row counts, weights and solver."""
    spec, formula = result.spec, escape_control_characters(result.spec.formula)
    if len(formula) > 400:
        formula = f"{formula[:300].rpartition(' + ')[0]} + ... ({len(spec.terms):,} terms)"
    used_count, dropped_count = int(result.totals.row_count.sum()), result.provenance.dropped_rows.total
    details = [f"{format_count(used_count, 'row')} used, {dropped_count:,} dropped"]
    if spec.weights_column is not None:
        details.append(f"weighted by {escape_control_characters(spec.weights_column)}")
    return f"{formula}\n{'; '.join(details)}; solved by {_SOLVER_NAMES[result.solver]}"


def build_coefficient_parts(result: FitResult, statistics: Statistics) -> list[Part]:
    estimates, interval = result.estimates, statistics.compute_interval(0.95)
    columns = estimates.coef, estimates.std_err, statistics.t_value, statistics.p_value, *interval
    rows = [
        [term, "dropped", *[""] * 5]
        if math.isnan(coef)
        else [
            term,
            format_number(coef),
            format_number(std_err, 4),
            f"{t_value:.2f}" if abs(t_value) < 1e4 else format_number(t_value, 2),
            format_p_value(p_value),
            format_number(lower, 4),
            format_number(upper, 4),
        ]
        for term, coef, std_err, t_value, p_value, lower, upper in zip(
            result.term_names[:_MAX_TERMS], *columns, strict=False
        )
    ]
    header = ["term", "estimate", "std err", "t", "p", "95% CI lower", "upper"]
    column_count = len(header) if result.has_std_err else 2
    parts: list[Part] = [Table(header[:column_count], [row[:column_count] for row in rows])]
    if len(result.term_names) > _MAX_TERMS:
        template = "... and {term_count:count more term}, which [[table()|--json]] lists."
        parts.append(str(Message("terms_omitted", template, term_count=len(result.term_names) - _MAX_TERMS)))
    if result.spec.categories:
        tests = build_term_test_table(result).filter(pl.col("df") > 1).head(_MAX_TERMS)
        test_rows = [
            [term, str(df), format_number(f_statistic, 4), format_p_value(p_value)]
            for term, df, f_statistic, p_value in tests.iter_rows()
        ]
        if test_rows:
            parts.append(Table(["joint F test", "df", "F", "p"], test_rows))
    return parts


def _format_finite_values(values: Mapping[str, Any]) -> str:
    return "   ".join(
        f"{name} {format_number(float(value), 6)}" for name, value in values.items() if np.isfinite(value)
    )


def format_statistics(result: FitResult, statistics: Statistics) -> str:
    goodness_of_fit = {
        "R²": statistics.r_squared,
        "adjusted R²": statistics.adj_r_squared,
        "residual SD": statistics.residual_sd,
        "cost J": statistics.cost,
    }
    lines = [_format_finite_values(goodness_of_fit)]
    if np.isfinite(statistics.f_statistic):
        lines.append(
            f"F {format_number(float(statistics.f_statistic))} "
            f"on {int(statistics.df_model):,} and {int(statistics.df_tests):,} degrees of freedom, "
            f"p {format_p_value(float(statistics.f_p_value))}"
        )
    criteria = {"log-likelihood": statistics.log_likelihood, "AIC": statistics.aic, "BIC": statistics.bic}
    lines += map(_format_finite_values, (criteria, {"numerical accuracy (digits)": result.totals.digits}))
    if result.robust is not None:
        kind = get_std_err_kind(result).replace("hc", "HC")
        if cluster_count := result.robust.cluster_count:
            kind += f" by {escape_control_characters(str(result.spec.cluster_column))} ({cluster_count:,} clusters)"
        elif kind.startswith("HC"):
            kind = f"heteroskedasticity-robust ({kind})"
        lines.append(f"Standard errors, tests and intervals are {kind}.")
    return "\n".join(filter(None, lines))


def build_descent_parts(result: FitResult) -> list[Part]:
    if (descent := result.descent) is None:
        return []
    terms = [term for term in result.term_names if result.is_matrix_free or term not in result.dropped_terms]
    intercept_cells = ["-"] if result.spec.has_intercept else []
    means = intercept_cells + [format_number(mean) for mean in descent.means[:_MAX_TERMS]]
    scales = intercept_cells + [format_number(scale) for scale in descent.scales[:_MAX_TERMS]]
    rows = [
        [term, format_number(theta, 6), mean, scale]
        for term, theta, mean, scale in zip(terms[:_MAX_TERMS], descent.theta_scaled, means, scales, strict=False)
    ]
    return [
        f"Gradient descent: {format_count(descent.iterations, 'iteration')} "
        f"at alpha {format_number(descent.alpha, 4)} (stable below {format_number(descent.max_stable_alpha, 4)}).\n"
        f"Feature scaling: {result.options.iteration.scale}. "
        f"The cost J went from {format_number(descent.costs[0])} to {format_number(descent.costs[-1])}.",
        Table(["term", "scaled θ", "mean", "scale"], rows),
    ]


def build_fit_summary(result: FitResult) -> list[Part]:
    statistics, notes = Statistics(result), collect_notes(result)
    return [
        format_heading(result),
        *(str(note) for note in notes if note.code == "more_terms_than_rows"),  # it qualifies everything below
        *build_coefficient_parts(result, statistics),
        *filter(None, [format_statistics(result, statistics)]),  # empty for a group with no coefficients
        *build_descent_parts(result),
        BulletList("Notes", [str(note) for note in notes if note.code != "more_terms_than_rows"]),
    ]


def _format_distribution(values: FloatArray) -> list[str]:
    """Return the count, minimum, quartiles and maximum of the finite `values`."""
    finite = values[np.isfinite(values)]
    quantiles = np.percentile(finite, [0, 25, 50, 75, 100]) if len(finite) else [None] * 5
    return [f"{len(finite):,}", *map(format_number, quantiles)]


def build_groups_summary(result: FitResult) -> list[Part]:
    keys, key_name, coefficients = get_group_keys(result), get_group_key_name(result), result.estimates.coef
    distribution_rows = [
        [term, *_format_distribution(values)]
        for term, values in zip(result.term_names[:_MAX_TERMS], coefficients.T, strict=False)
    ]
    cumulative_widths = itertools.accumulate(max(len(term), 12) for term in result.term_names[:3])
    term_count = sum(width <= 36 for width in cumulative_widths)  # the columns that fit in a line
    columns = result.totals.status, result.totals.row_count, Statistics(result).r_squared, coefficients
    group_rows = [
        [
            str(key),
            GROUP_STATUSES[int(status)],
            f"{int(row_count):,}",
            format_number(r_squared, 3),
            *map(format_number, coef[:term_count]),
        ]
        for key, status, row_count, r_squared, coef in zip(keys.head(_MAX_GROUPS), *columns, strict=False)
    ]
    hint = Message(
        "group_table_hint", "For every group and term, use [[table()|'leastwise show MODEL -o coefficients.csv']]."
    )
    return [
        f"{format_heading(result)}\n{format_count(len(keys), 'group')} by {escape_control_characters(key_name)}",
        Table(["coefficient", "groups", "minimum", "25%", "median", "75%", "maximum"], distribution_rows),
        Table([key_name, "status", "rows", "R²", *result.term_names[:term_count]], group_rows, text_column_count=2),
        str(hint),
        BulletList("Notes", list(map(str, collect_notes(result)))),
    ]


def build_sweep_summary(sweep: SweepResult) -> list[Part]:
    rows = [
        [
            format_number(run.alpha),
            run.status,
            f"{run.steps[-1] if run.converged_at is None else run.converged_at:,}",
            format_number(run.costs[-1], 8),
            "-" if run.status == "diverged" else format_number(run.error, 2),
        ]
        for run in sweep.runs
    ]
    if sweep.best_alpha is None:
        conclusion = "Every learning rate diverges."
    else:
        conclusion = f"The best learning rate is {format_number(sweep.best_alpha)}."
    lines = [f"{conclusion} Rates below {format_number(sweep.max_stable_alpha, 4)} are stable."]
    if sweep.normal_cost is not None and sweep.normal_seconds is not None:
        lines.append(
            f"The normal equation gives J = {format_number(sweep.normal_cost, 8)} "
            f"in {1000 * sweep.normal_seconds:,.1f} ms, with no learning rate."
        )
    header = ["alpha", "status", "iterations", "final cost J", "relative error"]
    return [Table(header, rows, text_column_count=2), "\n".join(lines)]


def build_selection_summary(selection: SelectionResult) -> list[Part]:
    best, rows = min(selection.candidates, key=lambda candidate: candidate.mean_error), []
    for index, candidate in enumerate(selection.candidates):
        if candidate.removed:
            description = f"  also without {candidate.removed[-1]}"
        else:
            description = f"degree {candidate.degree}" if candidate.degree else "as written"
            description += f", ridge {candidate.ridge:g}" if candidate.ridge else ""
        rows.append(
            [
                description,
                str(candidate.coefficient_count),
                format_number(candidate.mean_error),
                format_number(candidate.std_err, 3),
                format_number(candidate.mean_error**0.5),
                "chosen" if index == selection.chosen_index else "best" if candidate is best else "",
            ]
        )
    return [
        f"{len(best.fold_errors)}-fold cross-validation, by mean squared error (MSE).\n"
        "The chosen candidate is the simplest within one standard error of the best.",
        Table(["candidate", "terms", "MSE", "± std err", "RMSE", ""], rows),
        *build_fit_summary(selection.result),
    ]


def build_evaluation_summary(result: FitResult, evaluation: Mapping[str, Any], target_scale: str) -> list[Part]:
    spec = result.spec
    target = get_column_names(spec.targets[0])[0] if target_scale == "original" else spec.target_labels[0]
    rows = [
        ["RMSE", format_number(evaluation["rmse"], 6)],
        ["MAE", format_number(evaluation["mae"], 6)],
        ["R²", format_number(evaluation["r_squared"], 6)],
    ]
    parts: list[Part] = [
        f"{escape_control_characters(target)} on {format_count(evaluation['rows_used'], 'row')} "
        f"({evaluation['rows_dropped']:,} dropped)",
        Table(["metric", "value"], rows),
    ]
    if evaluation["coverage"] is not None:
        parts.append(
            f"The {100 * evaluation['level']:g}% prediction intervals cover "
            f"{format_count(evaluation['rows_covered'], 'row')} ({evaluation['coverage']:.1%})."
        )
    return parts
