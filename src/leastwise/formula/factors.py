"""The factors of a term, and their labels."""

from collections.abc import Callable, Iterable

import msgspec

from leastwise.formula.expressions import Expression, format_expression, format_variable, quote_name


class Power(msgspec.Struct, frozen=True, tag="power"):
    """A numeric factor: `variable` raised to a positive integer `exponent`."""

    variable: Expression
    exponent: int = 1


class Category(msgspec.Struct, frozen=True, tag="category"):
    """A categorical factor."""

    variable: Expression
    reference: str | None = None  # the reference level; None selects the first level
    level_order: tuple[str, ...] = ()  # the level order that the column's dtype declares
    is_numeric: bool = False  # levels sort by numeric value


Factor = Power | Category
Term = tuple[Factor, ...]


def format_factor_label(factor: Factor, format_name: Callable[[str], str] = str) -> str:
    if isinstance(factor, Category) or factor.exponent == 1:
        return format_variable(factor.variable, format_name)
    return f"{format_variable(factor.variable, format_name)}^{factor.exponent}"


def format_term_label(term: Term) -> str:
    return ":".join(map(format_factor_label, term))


def format_column_label(term: Term, levels: Iterable[str]) -> str:
    """Return the label of a design matrix column, such as `x:g[b]`. `levels` has one level per category of `term`."""
    level_iterator = iter(levels)
    return ":".join(
        format_factor_label(factor) + (f"[{next(level_iterator)}]" if isinstance(factor, Category) else "")
        for factor in term
    )


def _quote_level(level: str) -> str:
    if '"' not in level:
        return f'"{level}"'
    # Formula strings have no escape sequences, but `ref` also accepts a name in backticks, which can hold any text.
    return f"'{level}'" if "'" not in level else quote_name(level)


def format_factor(factor: Factor, *, is_text: bool = True) -> str:
    """Return `factor` in formula syntax.

    `is_text` is whether a category's column holds text. Any other column is categorical only inside C().
    """
    if isinstance(factor, Power) or (is_text and factor.reference is None and not factor.is_numeric):
        return format_factor_label(factor, quote_name)
    reference = "" if factor.reference is None else f", ref={_quote_level(factor.reference)}"
    return f"C({format_expression(factor.variable, quote_name)}{reference})"
