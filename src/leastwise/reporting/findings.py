"""The report's findings: goodness of fit, the terms' significance, influential rows and specification tests."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from leastwise.formula.expressions import get_column_names
from leastwise.formula.factors import Category, Term, format_term_label
from leastwise.inference.diagnostics import is_perfect_fit
from leastwise.inference.fit_result import FitResult
from leastwise.inference.residual_summary import InfluenceSummary, ResidualSummary
from leastwise.inference.specification_tests import TestResult
from leastwise.inference.statistics import Statistics
from leastwise.messages import Message
from leastwise.reporting.fit_plots import get_missing_influence_reason
from leastwise.reporting.layout import format_number, format_p_value, truncate_middle
from leastwise.reporting.tables import build_term_test_table, collect_notes

_SIGNIFICANCE_LEVEL = 0.05
_COOKS_DISTANCE_THRESHOLD = 0.5
_MAX_NOTES = 20


class Finding(NamedTuple):
    topic: str
    message: Message
    is_warning: bool = False


def _format_quantity(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else format_number(value, 4)


def _format_p_relation(p_value: float) -> str:
    return "p < 0.0001" if p_value < 1e-4 else f"p = {format_p_value(p_value)}"


def _format_name(name: str) -> str:
    return truncate_middle(name, 60)


def _describe_goodness_of_fit(result: FitResult) -> Finding:
    statistics, target = Statistics(result), _format_name(result.spec.target_labels[0])
    if not result.totals.total_norm > 0:
        template = "{target} is the same in every row, so there is no variation to explain."
        return Finding("Fit", Message("constant_target", template, target=target), is_warning=True)
    if is_perfect_fit(result):
        if result.totals.df_residual <= 0:
            message = Message(
                "saturated",
                "The model reproduces {target} exactly. With as many coefficients as rows any data would fit, "
                "so this says nothing about new rows.",
                target=target,
            )
        else:
            template = "The model reproduces {target} exactly. Check that no term is computed from the target."
            message = Message("perfect_fit", template, target=target)
        return Finding("Fit", message, is_warning=True)
    r_squared = float(statistics.r_squared)
    message = Message(
        "goodness_of_fit",
        "The model explains {explained} of the variation in {target}{baseline} (R²). "
        "Its RMSE on the training rows, the typical size of an error, is {rmse}.",
        explained="over 99.9%" if r_squared > 0.999 else f"{r_squared:.1%}" if r_squared > 0 else "none",
        target=target,
        baseline="" if result.spec.has_intercept else " about zero",
        rmse=_format_quantity(float(result.totals.residual_norm / np.sqrt(result.totals.weight_sum))),
    )
    if not statistics.f_p_value > _SIGNIFICANCE_LEVEL:
        return Finding("Fit", message)
    message = Message(
        "fit_not_significant",
        "{goodness_of_fit} The fit isn't significant: chance alone could explain as much (F test, {p}).",
        goodness_of_fit=message,
        p=_format_p_relation(float(statistics.f_p_value)),
    )
    return Finding("Fit", message, is_warning=True)


def _get_term_columns(term: Term) -> set[str]:
    return {name for factor in term for name in get_column_names(factor.variable)}


def _describe_effects(result: FitResult, term_labels: list[str]) -> Iterator[Message]:
    """Yield the effect of each term that has one coefficient and can vary while the other terms are fixed."""
    use_counts = Counter(name for term in result.spec.terms for name in _get_term_columns(term))
    terms_by_label = {format_term_label(term): term for term in result.spec.terms}
    for label in term_labels:
        term = terms_by_label[label]
        if len(term) > 1 or any(use_counts[column] > 1 for column in _get_term_columns(term)):
            continue
        is_category = isinstance(term[0], Category)
        indices = [
            index
            for index, name in enumerate(result.term_names)
            if name == label or (is_category and name.startswith(f"{label}["))
        ]
        if len(indices) == 1 and math.isfinite(coef := result.estimates.coef[indices[0]]):
            yield Message(
                "term_effect",
                "{size} {direction} for {term}" if is_category else "{size} {direction} per unit of {term}",
                size=_format_quantity(abs(coef)),
                direction="higher" if coef > 0 else "lower",
                term=_format_name(result.term_names[indices[0]]),
            )


def _describe_significant_terms(result: FitResult, term_labels: list[str]) -> Message:
    """`term_labels` are in descending order of their contribution to the fit."""
    first, *others = map(_format_name, term_labels)
    ranking = Message(
        "significant_terms",
        "Given the others, the term that adds most to the fit is {first}, followed by {others:list}."
        if others
        else "Given the others, the term that adds most to the fit is {first}.",
        first=first,
        others=others,
    )
    if not (effects := list(_describe_effects(result, term_labels))):
        return ranking
    return Message(
        "term_effects",
        "{ranking} With the other terms fixed, {target} is {effects:list}.",
        ranking=ranking,
        target=_format_name(result.spec.target_labels[0]),
        effects=effects,
    )


def _describe_terms(result: FitResult) -> Iterator[Finding]:
    tests = build_term_test_table(result).drop_nulls()
    if tests.is_empty():
        sizes = np.nan_to_num(np.abs(result.estimates.coef * result.estimates.sd_ratio))
        if names := [_format_name(result.term_names[index]) for index in np.argsort(-sizes)[:3] if sizes[index] > 0]:
            template = "The largest standardised coefficients: {terms:list}."
            yield Finding("Largest terms", Message("largest_coefficients", template, terms=names))
        return
    tests = tests.sort(tests["df"] * tests["f_statistic"], descending=True, maintain_order=True)
    is_significant = tests["p_value"] < _SIGNIFICANCE_LEVEL
    if significant := tests.filter(is_significant)["term"].head(3).to_list():
        yield Finding("Significant terms", _describe_significant_terms(result, significant))
    if not_significant := tests.filter(~is_significant)["term"].to_list():
        message = Message(
            "terms_not_significant",
            "Given the other terms, the data show no significant effect of {terms:list} (joint F test, p ≥ {level}).",
            terms=list(map(_format_name, not_significant)),
            level=_SIGNIFICANCE_LEVEL,
        )
        yield Finding("Not significant", message)


def _describe_influence(influence: InfluenceSummary) -> Iterator[Finding]:
    if len(influence.top_rows):
        location, distance = influence.top_rows.select("location", "cooks_distance").row(0)
        values = {"location": location, "distance": format_number(distance, 2), "threshold": _COOKS_DISTANCE_THRESHOLD}
        if distance > _COOKS_DISTANCE_THRESHOLD:
            template = (
                "The coefficients depend heavily on single rows. The most influential is {location}, "
                "with a Cook's distance of {distance}. See the table below."
            )
            yield Finding("Influential rows", Message("influential_rows", template, **values), is_warning=True)
        else:
            template = (
                "No single row dominates the fit. The most influential is {location}, "
                "with a Cook's distance of {distance}. Above {threshold} would be a concern."
            )
            yield Finding("Influential rows", Message("no_influential_rows", template, **values))
    if influence.leverage_one_count:
        message = Message(
            "rows_of_leverage_one",
            "The fit passes exactly through {row_count:count row} of leverage 1, such as the only row of a level. "
            "Such a row alone determines a coefficient.",
            row_count=influence.leverage_one_count,
        )
        yield Finding("Leverage", message, is_warning=True)


def _describe_heteroskedasticity(test: TestResult, *, has_robust_errors: bool) -> Finding:
    topic, p = "Heteroskedasticity", _format_p_relation(test.p_value)
    if test.p_value >= _SIGNIFICANCE_LEVEL:
        template = "There is no evidence that the residual variance depends on the terms (Breusch-Pagan test, {p})."
        return Finding(topic, Message("no_heteroskedasticity", template, p=p))
    if has_robust_errors:
        template = (
            "The residual variance depends on the terms (Breusch-Pagan test, {p}). "
            "The robust standard errors allow for that."
        )
        return Finding(topic, Message("heteroskedasticity_with_robust_errors", template, p=p))
    template = (
        "The residual variance depends on the terms (Breusch-Pagan test, {p}), so the standard errors and p-values "
        "may mislead. Fit again with [[se=hc3]] for robust standard errors."
    )
    return Finding(topic, Message("heteroskedasticity", template, p=p), is_warning=True)


def _describe_nonlinearity(test: TestResult) -> Finding:
    topic, p = "Nonlinearity", _format_p_relation(test.p_value)
    if test.p_value >= _SIGNIFICANCE_LEVEL:
        template = "The residuals show no curvature along the fitted values (RESET test, {p})."
        return Finding(topic, Message("no_nonlinearity", template, p=p))
    template = (
        "The residuals show curvature that the model misses (RESET test, {p}). Try powers, interactions or "
        "the log of the target; [[select()|'leastwise select']] compares polynomial degrees."
    )
    return Finding(topic, Message("nonlinearity", template, p=p), is_warning=True)


def _describe_diagnostics(summary: ResidualSummary) -> Iterator[Finding]:
    if (influence := summary.influence) is None:
        template = "There are no influence measures or tests of the residuals: {reason}."
        yield Finding("Not checked", Message("no_diagnostics", template, reason=get_missing_influence_reason(summary)))
        return
    yield from _describe_influence(influence)
    if (test := influence.heteroskedasticity) is not None:
        yield _describe_heteroskedasticity(test, has_robust_errors=summary.result.robust is not None)
    if (test := influence.nonlinearity) is not None:
        yield _describe_nonlinearity(test)


def collect_findings(summary: ResidualSummary) -> list[Finding]:
    result, findings = summary.result, []
    if not summary.is_training_data:
        message = Message(
            "not_training_rows",
            "These aren't the rows that the model was fitted on: {source} has {row_count:count usable row}, "
            "the fit had {training_row_count:,}, and the residuals differ. "
            "The residual plots show these rows; the rest describes the original fit.",
            source=summary.source_name,
            row_count=summary.row_count,
            training_row_count=int(result.totals.row_count),
        )
        findings.append(Finding("Different data", message, is_warning=True))
    findings.append(_describe_goodness_of_fit(result))
    if not is_perfect_fit(result):
        findings += _describe_terms(result)
    findings += _describe_diagnostics(summary)
    notes = collect_notes(result)
    findings += [Finding("Note", note, is_warning=note in result.warnings) for note in notes[:_MAX_NOTES]]
    if len(notes) > _MAX_NOTES:
        template = "[[model.notes|'leastwise show']] lists {note_count:count more note}."
        findings.append(Finding("Note", Message("notes_omitted", template, note_count=len(notes) - _MAX_NOTES)))
    return findings
