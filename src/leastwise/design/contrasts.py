"""Treatment contrasts, by R's rules: which levels of a term's categories get a column."""

import itertools
from collections.abc import Iterator, Sequence

from leastwise.design.internal_columns import Cell, Levels
from leastwise.design.model_spec import ModelSpec
from leastwise.exceptions import FormulaError
from leastwise.formula.expressions import format_variable
from leastwise.formula.factors import Category, Term, format_column_label


def find_reduced_categories(spec: ModelSpec) -> list[set[Category]]:
    """Return, for each term, the categories whose reference level gets no column."""
    result: list[set[Category]] = []
    spans_constant = spec.has_intercept
    for index, term in enumerate(spec.terms):
        reduced = set()
        for category in (factor for factor in term if isinstance(factor, Category)):
            margin = set(term) - {category}
            if not spans_constant:
                spans_constant = True
            elif not margin or any(margin <= set(earlier) for earlier in spec.terms[:index]):
                reduced.add(category)
        result.append(reduced)
    return result


def find_reference_level(category: Category, levels: Sequence[str]) -> int:
    if category.reference is None:
        return 0
    if category.reference not in levels:
        raise FormulaError(
            "unknown_reference",
            "{variable} has no level {reference!r} in the rows used. Choose the reference from {levels:list 20}.",
            variable=format_variable(category.variable),
            reference=category.reference,
            levels=list(levels),
        )
    return levels.index(category.reference)


def iter_term_cells(
    spec: ModelSpec, term: Term, reduced: set[Category], levels: Levels, references: Sequence[int]
) -> Iterator[tuple[str, Cell]]:
    """Yield the label and the cell of each column of `term`. The first factor varies fastest, as in R."""
    choices = []
    for factor in (factor for factor in reversed(term) if isinstance(factor, Category)):
        category = spec.categories.index(factor)
        omitted = references[category] if factor in reduced else None
        choices.append([(category, level) for level in range(len(levels[category])) if level != omitted])
    for cell in itertools.product(*choices):
        names = [levels[category][level] for category, level in reversed(cell)]
        yield format_column_label(term, names), tuple(sorted(cell))
