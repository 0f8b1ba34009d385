"""Parses a formula into a syntax tree. The text is never evaluated as Python."""

import functools
from typing import Any, NamedTuple

from leastwise.exceptions import FormulaError
from leastwise.formula.expressions import NAME_PATTERN, NUMBER_PATTERN
from leastwise.messages import Message
from leastwise.text import escape_control_characters, get_display_width

MAX_NESTING_DEPTH = 100

_GRAMMAR = rf"""
    formula: sum "~" sum
    ?sum: product (SIGN product)*
    ?product: interaction (TIMES interaction)*
    ?interaction: signed (":" signed)*
    ?signed: power | SIGN signed
    ?power: atom (("^" | "**") signed)?
    ?atom: NAME | QUOTED | NUMBER | STRING | DOT | call | group
    group: "(" sum ")"
    call: NAME "(" argument ("," argument)* ")"
    ?argument: sum | NAME "=" sum -> keyword

    SIGN: "+" | "-"
    TIMES: /\*(?!\*)|\//
    DOT: "."
    NUMBER.2: /{NUMBER_PATTERN}/
    NAME: /{NAME_PATTERN}/
    QUOTED: /`(?:[^`]|``)+`/
    STRING: /"[^"]*"|'[^']*'/
    %ignore /\s+/
"""


class Node(NamedTuple):
    """A grammar rule (`sum`, `call`) with its children, or a token (`NAME`, `SIGN`) with its text."""

    kind: str
    text: str = ""
    children: tuple["Node", ...] = ()


@functools.cache
def _build_parser() -> Any:
    from lark import Lark  # imported lazily, because arrays and bare targets need no parser

    return Lark(_GRAMMAR, start="formula", parser="lalr", lexer="basic")


def _convert_tree(tree: Any, depth: int) -> Node:
    """Convert a lark tree or token to a Node."""
    if depth > MAX_NESTING_DEPTH:
        raise FormulaError(
            "formula_too_deep",
            "The formula nests more than {limit} levels deep. Compute the nested expression as a column first.",
            limit=MAX_NESTING_DEPTH,
        )
    if not isinstance(tree, str):
        return Node(str(tree.data), children=tuple(_convert_tree(child, depth + 1) for child in tree.children))
    kind, text = tree.type, str(tree)  # type: ignore[attr-defined]
    if kind == "QUOTED":
        return Node("NAME", text[1:-1].replace("``", "`"))
    return Node(kind, text[1:-1] if kind == "STRING" else text)


@functools.lru_cache(maxsize=64)
def parse_formula(formula: str) -> Node:
    """Return the syntax tree of `formula`. Raises FormulaError with the position of a syntax error."""
    from lark import UnexpectedInput

    try:
        return _convert_tree(_build_parser().parse(formula), 0)
    except UnexpectedInput as error:
        token = getattr(error, "token", None)
        index = len(formula) if getattr(token, "type", "") == "$END" else error.pos_in_stream or 0
        if index == len(formula):
            cause = Message("unexpected_end", "ends unexpectedly")
        else:
            cause = Message("unexpected_token", "has an unexpected {token!r}", token=str(token or formula[index]))
        prefix = escape_control_characters(formula[max(0, index - 50) : index])
        raise FormulaError(
            "formula_syntax",
            "The formula {cause} at character {position}:\n  {excerpt}\n  {caret}\n"
            "An example of a formula is 'price ~ area + district'. Put a name with spaces or symbols in `backticks`.",
            cause=cause,
            position=index + 1,
            excerpt=prefix + escape_control_characters(formula[index : index + 20]),
            caret=" " * get_display_width(prefix) + "^",
        ) from None
