"""Arithmetic expressions over columns: their syntax tree, formatting and evaluation."""

import re
from collections.abc import Callable
from typing import Literal

import msgspec
import numpy as np

from leastwise.array_types import FloatArray

FunctionName = Literal["sqrt", "log", "log2", "log10", "log1p", "exp", "abs", "sin", "cos", "negative", "missing"]
Operator = Literal["+", "-", "*", "/", "^"]


class Name(msgspec.Struct, frozen=True, tag="column"):
    name: str


class Number(msgspec.Struct, frozen=True, tag="number"):
    value: float


class Call(msgspec.Struct, frozen=True, tag="call"):
    function: FunctionName
    argument: "Expression"


class Operation(msgspec.Struct, frozen=True, tag="operation"):
    operator: Operator
    left: "Expression"
    right: "Expression"


Expression = Name | Number | Call | Operation

FUNCTIONS: tuple[FunctionName, ...] = ("sqrt", "log", "log2", "log10", "log1p", "exp", "abs", "sin", "cos")
_UFUNCS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "negative": 3, "^": 4, "atom": 5}

# Every non-ASCII character counts as a letter, except whitespace and the full-width ~ and +, which are typos.
_LETTER_PATTERN = r"(?:[A-Za-z_]|[^\x00-\x7f\s～＋])"
NAME_PATTERN = rf"[0-9]*{_LETTER_PATTERN}(?:{_LETTER_PATTERN}|[0-9.])*"
NUMBER_PATTERN = rf"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?!{_LETTER_PATTERN}|[0-9.])"


def quote_name(name: str) -> str:
    """Return `name` in formula syntax: in backticks, unless it is a valid identifier."""
    is_identifier = re.fullmatch(NAME_PATTERN, name) and not re.fullmatch(NUMBER_PATTERN, name)
    return name if is_identifier else "`" + name.replace("`", "``") + "`"


def format_number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def format_expression(expression: Expression, format_name: Callable[[str], str] = str, min_precedence: int = 0) -> str:
    """Return `expression` as text, in parentheses if its precedence is below `min_precedence`."""
    match expression:
        case Name(name):
            return format_name(name)
        case Number(value):
            text, precedence = format_number(value), _PRECEDENCE["negative" if value < 0 else "atom"]
        case Call("negative", argument):
            text, precedence = "-" + format_expression(argument, format_name, _PRECEDENCE["^"]), _PRECEDENCE["negative"]
        case Call(function, argument):
            return f"{function}({format_expression(argument, format_name)})"
        case Operation("^", base, exponent):
            precedence = _PRECEDENCE["^"]
            base_text = format_expression(base, format_name, precedence + 1)
            text = f"{base_text}^{format_expression(exponent, format_name, precedence - 1)}"
        case Operation(operator, left, right):
            precedence = _PRECEDENCE[operator]
            left_text = format_expression(left, format_name, precedence)
            text = f"{left_text} {operator} {format_expression(right, format_name, precedence + 1)}"
    return f"({text})" if precedence < min_precedence else text


def format_variable(expression: Expression, format_name: Callable[[str], str] = str) -> str:
    """Return `expression` as a term, wrapped in I() if its operators have another meaning in a formula."""
    match expression:
        case Operation("^", Name() | Call(), Number()) | Name():
            return format_expression(expression, format_name)
        case Call(function) if function != "negative":
            return format_expression(expression, format_name)
    return f"I({format_expression(expression, format_name)})"


def get_column_names(expression: Expression) -> list[str]:
    match expression:
        case Name(name):
            return [name]
        case Call(_, argument):
            return get_column_names(argument)
        case Operation(_, left, right):
            return get_column_names(left) + get_column_names(right)
    return []


def evaluate_expression(
    expression: Expression,
    get_column: Callable[[str], FloatArray],
    get_raw_column: Callable[[str], FloatArray],
    *,
    get_remainders: Callable[[str], FloatArray | None] | None = None,
) -> FloatArray:
    """Evaluate `expression` in float64. A non-finite intermediate result gives NaN, so 1 / (1 / 0) isn't 0.

    `get_column` returns a column after any imputation, and `get_raw_column` returns it before.
    `get_remainders` returns a column's float64 rounding error, or None. It corrects the sum or difference of bare
    columns, so that `end - start` is exact for integers above 2**53.
    """
    match expression:
        case Name(name):
            values = np.asarray(get_column(name), dtype=np.float64)
        case Number(value):
            return np.array(value)
        case Call("missing", Name(name)):
            return np.isnan(get_raw_column(name)).astype(np.float64)
        case Call(function, argument):
            values = evaluate_expression(argument, get_column, get_raw_column, get_remainders=get_remainders)
            values = getattr(np, function)(values)
        case Operation(operator, left, right):
            left_values = evaluate_expression(left, get_column, get_raw_column, get_remainders=get_remainders)
            right_values = evaluate_expression(right, get_column, get_raw_column, get_remainders=get_remainders)
            values = _UFUNCS[operator](left_values, right_values)
            if operator == "^":
                values = values + 0 * (left_values + right_values)  # propagates NaN: NaN^0 and 1^NaN are 1
            elif operator in ("+", "-") and get_remainders is not None:
                remainders = [get_remainders(node.name) if isinstance(node, Name) else None for node in (left, right)]
                if any(remainder is not None for remainder in remainders):
                    left_remainder, right_remainder = (0.0 if value is None else value for value in remainders)
                    values = values + _UFUNCS[operator](left_remainder, right_remainder)
    is_infinite = np.isinf(values)
    return np.where(is_infinite, np.nan, values) if is_infinite.any() else values
