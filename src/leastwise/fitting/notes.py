"""The notes that say what is wrong with a model."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.design.internal_columns import Levels
from leastwise.design.model_spec import ModelSpec
from leastwise.formula.expressions import format_variable
from leastwise.inference.fit_result import FitResult
from leastwise.linalg.double_double import to_float64
from leastwise.messages import Message
from leastwise.moments.problem import SolvedProblem
from leastwise.options import Options
from leastwise.solvers.minimum_norm import compute_null_vectors

_NUMBER_WITH_UNIT = re.compile(r"[-+]?(?:0|[1-9][\d,]*)(?:[.,]\d+)?\s*(\D{0,8})")
_MIN_NOTABLE_VIF = 10
_MAX_ADDENDS = 12
_MAX_RELATIONS = 5


def _format_relation(name: str, multipliers: FloatArray, names: Sequence[str], *, has_intercept: bool) -> str:
    used = np.flatnonzero(multipliers)
    if len(used) == (has_intercept and multipliers[0] != 0):
        return f"{name} is constant" if has_intercept and (len(used) or "[" not in name) else f"{name} is always 0"
    text = ""
    for index in used[:_MAX_ADDENDS]:
        size = f"{abs(multipliers[index]):.6g}"
        addend = size if has_intercept and index == 0 else names[index] if size == "1" else f"{size} * {names[index]}"
        signs = (" + ", " - ") if text else ("", "-")
        text += signs[bool(multipliers[index] < 0)] + addend
    return f"{name} = {text}" + (f" + ... ({len(used) - _MAX_ADDENDS:,} more terms)" * (len(used) > _MAX_ADDENDS))


def format_relations(solved: SolvedProblem) -> dict[str, str]:
    """Map each dependent term to its relation to the earlier ones, such as `total = net + tax`."""
    if solved.factorization.is_kept.all():
        return {}
    basis, system, dropped = solved.problem.basis, solved.problem.system, np.flatnonzero(~solved.factorization.is_kept)
    scales = system.scales[: system.term_count]
    multipliers = -compute_null_vectors(solved.factorization) * scales[:, None] / scales[dropped]
    multipliers[dropped] = 0.0
    by_column = dict(zip(dropped.tolist(), multipliers[basis.display_order].T, strict=True))
    return {
        name: _format_relation(name, by_column[column], basis.term_names, has_intercept=system.has_intercept)
        for name, column in zip(basis.term_names, basis.display_order.tolist(), strict=True)
        if column in by_column
    }


def describe_too_many_terms(term_count: int, row_count: int) -> Message:
    return Message(
        "more_terms_than_rows",
        "MORE TERMS THAN ROWS: {row_count:count row} can't determine {term_count:count coefficient}, and any data "
        "would be fitted perfectly. Get more rows, remove terms, or use [[ridge]].",
        row_count=row_count,
        term_count=term_count,
    )


def describe_dropped_terms(names: Sequence[str]) -> Message:
    return Message("dropped_terms", "The fit drops {terms:list}.", terms=list(names))


def describe_dependence(relations: dict[str, str], options: Options) -> Message:
    if options.singular == "error":
        outcome = Message(
            "remove_dependent", "Remove one term of each relation, or use [[singular=drop]] or [[ridge]]."
        )
    elif options.positive:
        outcome = Message("not_identified", "The data don't determine those terms' coefficients.")
    elif options.singular == "drop":
        outcome = describe_dropped_terms(list(relations))
    else:
        outcome = Message(
            "minimum_norm", "This is the minimum-norm solution: the data don't determine those terms' coefficients."
        )
    texts, omitted_count = list(relations.values())[:_MAX_RELATIONS], len(relations) - _MAX_RELATIONS
    return Message(
        "dependent_terms",
        "X'X is singular, because terms are linearly dependent: {relations}. {outcome}",
        relations="; ".join(texts + [f"and {omitted_count:,} more"] * (omitted_count > 0)),
        outcome=outcome,
    )


def describe_multicollinearity(solved: SolvedProblem, vif: FloatArray) -> list[Message]:
    if not np.fmax.reduce(vif, initial=0.0) > _MIN_NOTABLE_VIF:
        return []
    basis, count, factorization = solved.problem.basis, solved.problem.system.term_count, solved.factorization
    # x and x² inflate each other merely by being far from 0, which their working columns are not.
    variances = to_float64(factorization.relations)[:count, :count] ** 2 @ factorization.whitening**2
    working_vif = (variances * to_float64(solved.problem.system.gram).diagonal()[:count])[basis.display_order]
    # A level's VIF mostly shows that the reference level is small.
    is_notable = (np.minimum(vif, working_vif) > _MIN_NOTABLE_VIF) & (basis.monomial_indices[basis.display_order] > 0)
    indices = sorted(np.flatnonzero(is_notable).tolist(), key=lambda index: -vif[index])
    note = Message(
        "multicollinearity",
        "Multicollinearity, with each term's VIF: {terms:list}. The data say little about their separate "
        "coefficients, though predictions are unaffected. Remove one, or use [[ridge]].",
        terms=[f"{basis.term_names[index]} ({vif[index]:.3g})" for index in indices],
    )
    return [note] if indices else []


def describe_residuals(result: FitResult) -> list[Message]:
    totals = result.totals
    residual_norm, total_norm = float(totals.residual_norm), float(totals.total_norm)
    if residual_norm > 1e-12 * total_norm:
        return []
    if np.isnan(totals.total_norm):
        return [
            Message("constant_target", "The target is constant, so there is nothing to explain and R² is undefined.")
        ]
    if np.isnan(totals.residual_norm):
        template = (
            "The residuals are too small, relative to the values, for the stored sums to resolve. So there are no "
            "standard errors. Fit all the rows at once, from a file or from memory, and check for outliers."
        )
        return [Message("unresolved_rss", template)]
    if totals.df_residual == 0 and totals.rank == len(result.term_names) and totals.residual_norm == 0:
        return [
            Message("saturated", "There are as many terms as rows, so the fit is exact and has no standard errors.")
        ]
    if totals.df_residual > 0 and totals.residual_norm <= 1e-12 * totals.total_norm:
        template = "The fit is perfect: the target is a combination of the terms. Is one of them derived from it?"
        return [Message("perfect_fit", template)]
    return []


def _find_numeric_level(levels: Sequence[str]) -> str | None:
    """Return an example level if most are bare numbers, or many are numbers with the same unit."""
    matches = [match for level in levels if (match := _NUMBER_WITH_UNIT.fullmatch(level))]
    unit, count = (Counter(match[1] for match in matches).most_common(1) or [("", 0)])[0]
    if count < max(10 if unit else 2, 0.6 * len(levels)):
        return None
    return next(match[0] for match in matches if match[1] == unit)


def describe_levels(spec: ModelSpec, levels: Levels) -> list[Message]:
    notes = []
    for category, names in zip(spec.categories, levels, strict=True):
        variable, variants = format_variable(category.variable), dict[str, list[str]]()
        for name in names:
            variants.setdefault(unicodedata.normalize("NFKC", name).strip().casefold(), []).append(name)
        if similar := [" / ".join(map(repr, group)) for group in variants.values() if len(group) > 1]:
            template = (
                "Levels of {variable} differ only in case, spaces or width, and count as different: "
                "{levels:list 5}. Unify them if they are the same."
            )
            notes.append(Message("similar_levels", template, variable=variable, levels=similar))
        if not category.is_numeric and (example := _find_numeric_level(names)):
            template = (
                "{variable} is text, so each of its {count:,} values is a level, though most look like numbers "
                "({example!r}). If they are, remove any unit, and declare missing values with [[na]]."
            )
            notes.append(Message("numeric_levels", template, variable=variable, count=len(names), example=example))
        if len(names) == 1:
            template = "{variable} has only one level, {level!r}, so it explains nothing."
            notes.append(Message("single_level", template, variable=variable, level=names[0]))
    return notes


def describe_options(options: Options) -> list[Message]:
    if options.ridge:
        template = "Ridge {ridge:g} shrinks the standardised coefficients, so they have no standard errors or p-values."
        return [Message("ridge", template, ridge=options.ridge)]
    if options.positive:
        return [
            Message("positive", "Slopes are constrained to be at least 0, so they have no standard errors or p-values.")
        ]
    return []


def describe_accuracy(digits: float, promised_digits: int) -> list[Message]:
    if not digits < promised_digits:
        return []
    template = (
        "The standardised coefficients are accurate to only about {digits:.0f} digits, fewer than the usual "
        "{promised_digits}: the terms are very nearly dependent, or explain almost nothing. "
        "Remove terms, or lower the degree."
    )
    return [Message("low_accuracy", template, digits=digits, promised_digits=promised_digits)]


def describe_unscaled_features(names: Sequence[str], minimum: FloatArray, maximum: FloatArray) -> list[Message]:
    """For gradient descent with scale="none"."""
    magnitudes = np.maximum(np.abs(minimum), np.abs(maximum))
    indices = np.flatnonzero((magnitudes > 3) | ((magnitudes < 1 / 3) & (magnitudes > 0))).tolist()
    note = Message(
        "unscaled_features",
        "Gradient descent is fastest with features near -1..1, and these are far from it: {terms:list}. "
        "Use [[scale=std]].",
        terms=[f"{names[index]} ({minimum[index]:.4g} to {maximum[index]:.4g})" for index in indices],
    )
    return [note] if indices else []
