"""Builds a ModelSpec from a formula and the columns of a source."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from leastwise.data.source import ColumnRequest, Source
from leastwise.design.model_spec import ModelSpec
from leastwise.exceptions import DataError, FormulaError
from leastwise.formula.expressions import Expression, Name, format_variable, get_column_names, quote_name
from leastwise.formula.factors import Category, Factor, Power, Term, format_term_label
from leastwise.formula.parser import Node, parse_formula
from leastwise.formula.terms import NameResolver, TermBuilder, parse_targets, sort_terms
from leastwise.messages import Message

_MIN_ID_DISTINCT_FRACTION = 0.95  # text with this many distinct values is an id, which `.` excludes
_MIN_NUMERIC_FRACTION = 0.8  # text with more numbers than this is a numeric column with invalid cells


class ColumnRoles(NamedTuple):
    """The names of the columns that aren't terms or targets."""

    weights: str | None = None
    by: str | None = None
    cluster: str | None = None


def _is_numeric_text(values: pl.Series) -> pl.Series:
    return values.cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False).is_not_null()


def _is_nearly_all_distinct(values: pl.Series) -> bool:
    return values.count() > 2 and values.drop_nulls().n_unique() >= _MIN_ID_DISTINCT_FRACTION * values.count()


class _ColumnResolver:
    """Resolves a formula's names to the columns of `source`."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.role_descriptions: dict[str, str] = {}  # by column
        self.target_columns: set[str] = set()
        self.notes: list[Message] = []

    def _find_supported_column(self, name: str) -> str:
        name = self.source.find_column(name)
        if self.source.columns[name].kind == "other":
            raise DataError(
                "unsupported_column_type",
                "Column {column!r} of {source} holds neither numbers, dates nor text. Convert it.",
                column=name,
                source=self.source.name,
            )
        return name

    def resolve_number(self, name: str) -> str:
        name = self._find_supported_column(name)
        if self.source.columns[name].kind != "text":
            return name
        self.reject_mixed_column(name)
        block = self.source.read_sample(ColumnRequest(labels=(name,)))
        values = block.get_labels(name).cast(pl.String)
        row = int(values.is_not_null().arg_max() or 0)
        raise DataError(
            "text_in_arithmetic",
            "Column {column!r} holds text{example}, where numbers are needed. "
            "Text can only be a category, right of ~ and outside any arithmetic.",
            column=name,
            example=f" ({block.locate_row(row)} has {values[row]!r})" if block.row_count else "",
        )

    def resolve_factor(self, name: str) -> Factor:
        name = self._find_supported_column(name)
        return self.resolve_category(name) if self.source.columns[name].kind == "text" else Power(Name(name))

    def resolve_category(self, name: str) -> Category:
        name = self._find_supported_column(name)
        column = self.source.columns[name]
        return Category(Name(name), level_order=column.level_order, is_numeric=column.kind == "number")

    def reject_mixed_column(self, name: str) -> None:
        """One text cell turns a frame's numeric column into text. File readers detect that themselves."""
        if not self.source.is_in_memory or self.source.columns[name].level_order:
            return
        request = ColumnRequest(labels=(name,))
        sample = self.source.read_sample(request).get_labels(name).drop_nulls()
        if sample.dtype != pl.String or _is_numeric_text(sample).sum() <= _MIN_NUMERIC_FRACTION * len(sample):
            return
        for block in self.source.iter_blocks(request):
            values = block.get_labels(name)
            if len(text_rows := (values.is_not_null() & ~_is_numeric_text(values)).arg_true()):
                raise DataError(
                    "text_in_numeric_column",
                    "Column {column!r} holds numbers, but {location} has {value!r}. "
                    "Correct that cell or make it null, or write C({quoted_column}) if the column is a category.",
                    column=name,
                    location=block.locate_row(text_rows[0]),
                    value=values[text_rows[0]],
                    quoted_column=quote_name(name),
                )

    def _is_id_column(self, name: str) -> bool:
        request = ColumnRequest(labels=(name,), block_rows=1 << 18)
        sample = self.source.read_sample(request)
        if not _is_nearly_all_distinct(sample.get_labels(name)):
            return False
        if sample.row_count >= self.source.row_count or not self.source.is_rereadable:
            return True
        # Thousands of levels look all distinct in a small sample.
        return _is_nearly_all_distinct(next(self.source.iter_blocks(request)).get_labels(name))

    @functools.cached_property
    def dot_factors(self) -> list[Factor]:
        """The expansion of `.`."""
        factors: list[Factor] = []
        excluded = []
        for name, column in self.source.columns.items():
            if name in self.target_columns or column.is_excluded_from_dot:
                continue
            if name in self.role_descriptions:
                excluded.append(f"{name} ({self.role_descriptions[name]})")
            elif column.kind == "other":
                excluded.append(f"{name} (neither numbers, dates nor text)")
            elif column.deferred_error:  # raised later, unless the formula removes the term
                factors.append(Power(Name(name)))
            elif column.kind == "text" and self._is_id_column(name):
                self.reject_mixed_column(name)
                excluded.append(f"{name} (text that is nearly all distinct)")
            else:
                factors.append(self.resolve_factor(name))
        if excluded:
            self.notes.append(Message("excluded_from_dot", "'.' excludes {columns:list}.", columns=excluded))
        return factors


def _parse_sides(formula: str | tuple[str, ...], source: Source) -> Sequence[Node]:
    if not isinstance(formula, str):
        return Node("call", children=tuple(Node("NAME", name) for name in ("cbind", *formula))), Node("DOT")
    if formula in source.columns or not any(sign in formula for sign in "~～(`+^*"):
        return Node("NAME", formula), Node("DOT")
    return parse_formula(formula if "~" in formula else f"{formula} ~ .").children


def _find_explicit_categories(node: Node) -> set[str]:
    """Return the names inside C()."""
    if node.kind == "call" and node.children[0].text == "C":
        return {node.children[1].text}
    return set().union(*map(_find_explicit_categories, node.children))


def _unify_categories(terms: Sequence[Term]) -> list[Term]:
    """Make `g` and `C(g, ref="b")` in one formula the same category."""
    unified: dict[Expression, Category] = {}
    for factor in (factor for term in terms for factor in term if isinstance(factor, Category)):
        earlier = unified.setdefault(factor.variable, factor)
        if earlier.reference is None:
            unified[factor.variable] = factor
        elif factor.reference not in (None, earlier.reference):
            raise FormulaError(
                "conflicting_references",
                "{variable} is given two references. Keep one.",
                variable=format_variable(factor.variable),
            )
    return [tuple(dict.fromkeys(unified[f.variable] if isinstance(f, Category) else f for f in term)) for term in terms]


def bind_formula(
    formula: str | tuple[str, ...], source: Source, roles: ColumnRoles, *, has_intercept: bool = True
) -> tuple[ModelSpec, list[Message]]:
    """Return the specification, and notes on the columns that `.` excluded.

    A tuple in place of `formula` names the targets, which are fitted on `.`.
    """
    left, right = _parse_sides(formula, source)
    resolver = _ColumnResolver(source)
    weights_column = None if roles.weights is None else resolver.resolve_number(roles.weights)
    group_key = None if roles.by is None else resolver.resolve_category(roles.by)
    group_column, cluster_column = (None if n is None else source.find_column(n) for n in (roles.by, roles.cluster))
    descriptions = {weights_column: "the weights", group_column: "the groups", cluster_column: "the clusters"}
    resolver.role_descriptions = {name: role for name, role in descriptions.items() if name is not None}
    targets = parse_targets(left, resolver.resolve_number)
    resolver.target_columns = {name for target in targets for name in get_column_names(target)}

    builder = TermBuilder(
        NameResolver(
            resolver.resolve_number, resolver.resolve_factor, resolver.resolve_category, lambda: resolver.dot_factors
        )
    )
    terms = sort_terms(_unify_categories(builder.build_terms(right)))
    has_intercept = has_intercept and builder.has_intercept
    if not terms and not has_intercept:
        raise FormulaError(
            "empty_model", "The formula has no terms and no intercept, so there is nothing to fit. Add a term."
        )
    target_terms = {(Power(target),) for target in targets}
    if repeated := next((term for term in terms if term in target_terms), None):
        raise FormulaError(
            "target_among_terms",
            "{term} is on both sides of ~. Remove it from the right side.",
            term=format_term_label(repeated),
        )
    names = dict.fromkeys(source.find_column(n) for term in terms for f in term for n in get_column_names(f.variable))
    explicit_categories = {name.strip().casefold() for name in _find_explicit_categories(right)}
    for name in names:
        if source.columns[name].kind == "text" and name.strip().casefold() not in explicit_categories:
            resolver.reject_mixed_column(name)
    spec = ModelSpec(
        targets=targets,
        terms=terms,
        has_intercept=has_intercept,
        inputs=tuple((name, source.columns[name].kind) for name in names),
        weights_column=weights_column,
        cluster_column=cluster_column,
        group_key=group_key,
        group_kind="text" if group_column is None else source.columns[group_column].kind,
        parse_options=source.parse_options,
    )
    return spec, resolver.notes


@functools.lru_cache(maxsize=16)
def get_matrix_spec(
    names: tuple[str, ...], targets: tuple[str, ...], weights_column: str | None, *, has_intercept: bool
) -> ModelSpec:
    """Return a specification with a term for each column. It is cached for callers who fit in a loop."""
    if not names and not has_intercept:
        raise DataError("empty_model", "X has no columns and there is no intercept, so there is nothing to fit.")
    return ModelSpec(
        targets=tuple(map(Name, targets)),
        terms=tuple((Power(Name(name)),) for name in names),
        has_intercept=has_intercept,
        inputs=tuple((name, "number") for name in names),
        weights_column=weights_column,
    )
