"""Converts a formula's syntax tree to targets and terms, following R's rules."""

import difflib
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, cast

from leastwise.exceptions import FormulaError
from leastwise.formula.expressions import (
    FUNCTIONS,
    Call,
    Expression,
    Name,
    Number,
    Operation,
    Operator,
    format_expression,
    format_number,
    format_variable,
    get_column_names,
    quote_name,
)
from leastwise.formula.factors import Category, Factor, Power, Term
from leastwise.formula.parser import Node
from leastwise.limits import require_terms
from leastwise.messages import Message

MAX_EXPONENT = 30  # higher powers are computed in float64, like fractional ones
MAX_CHAINED_OPERATIONS = 200  # in one sum or product inside I()
_FUNCTION_ALIASES = {"ln": "log", "factor": "C", "as.factor": "C", "c": "C"}  # for suggestions only


class NameResolver(NamedTuple):
    """Callbacks that resolve a formula's names against the data's columns."""

    resolve_numeric: Callable[[str], str]  # a name in arithmetic -> its column name
    resolve_factor: Callable[[str], Factor]  # a bare name -> a numeric or categorical factor
    resolve_category: Callable[[str], Category]  # a name in C()
    expand_dot: Callable[[], list[Factor]]


def _split_arguments(call: Node, *allowed_keywords: str) -> tuple[list[Node], dict[str, Node]]:
    """Return the positional and the keyword arguments of `call`."""
    function, *nodes = call.children
    keywords = {node.children[0].text: node.children[1] for node in nodes if node.kind == "keyword"}
    if unknown := [keyword for keyword in keywords if keyword not in allowed_keywords]:
        raise FormulaError(
            "unknown_function_keyword",
            "{function}() has no keyword argument {keyword!r}. Remove it.",
            function=function.text,
            keyword=unknown[0],
        )
    return [node for node in nodes if node.kind != "keyword"], keywords


def _get_single_argument(call: Node, *allowed_keywords: str) -> Node:
    arguments, _ = _split_arguments(call, *allowed_keywords)
    if len(arguments) != 1:
        raise FormulaError(
            "wrong_argument_count",
            "{function}() takes one argument, but got {argument_count}.",
            function=call.children[0].text,
            argument_count=len(arguments),
        )
    return arguments[0]


def _parse_arithmetic(node: Node, resolve_name: Callable[[str], str]) -> Expression:
    """Convert `node` with its operators taken as arithmetic, as inside I()."""
    match node.kind, node.children:
        case "NAME", _:
            return Name(resolve_name(node.text))
        case "NUMBER", _:
            if not math.isfinite(float(node.text)):
                raise FormulaError(
                    "number_overflow", "The number {number} in the formula is too large for float64.", number=node.text
                )
            return Number(float(node.text))
        case "group", (inner,):
            return _parse_arithmetic(inner, resolve_name)
        case "signed", (sign, inner):
            result = _parse_arithmetic(inner, resolve_name)
            if sign.text == "+":
                return result
            return Number(-result.value) if isinstance(result, Number) else Call("negative", result)
        case "power", (base, exponent):
            return Operation("^", _parse_arithmetic(base, resolve_name), _parse_arithmetic(exponent, resolve_name))
        case "sum" | "product", (first, *rest):
            if len(rest) > 2 * MAX_CHAINED_OPERATIONS:
                raise FormulaError(
                    "too_many_operations",
                    "An expression chains more than {limit} operations. Compute it as a column first.",
                    limit=MAX_CHAINED_OPERATIONS,
                )
            result = _parse_arithmetic(first, resolve_name)
            for operator, operand in zip(rest[::2], rest[1::2], strict=True):
                result = Operation(cast(Operator, operator.text), result, _parse_arithmetic(operand, resolve_name))
            return result
        case "call", (function, *_):
            if function.text == "I":
                return _parse_arithmetic(_get_single_argument(node), resolve_name)
            for function_name in FUNCTIONS:
                if function.text == function_name:
                    return Call(function_name, _parse_arithmetic(_get_single_argument(node), resolve_name))
            raise _build_function_error(function.text)
    operands = {"DOT": "'.'", "STRING": f"The string {node.text!r}", "interaction": "':'"}
    raise FormulaError(
        "invalid_operand",
        "{operand} can't be used in arithmetic. Put a column name in `backticks`, and multiply with *.",
        operand=operands.get(node.kind, "This expression"),
    )


def _build_function_error(name: str) -> FormulaError:
    """Return the error for a call of `name`, which isn't an arithmetic function."""
    if name == "cbind":
        return FormulaError("misplaced_cbind", "cbind() is allowed only as the entire left side of ~.")
    if name in ("C", "poly"):
        return FormulaError(
            "misplaced_function", "{function}() is allowed only on the right of ~, outside arithmetic.", function=name
        )
    functions = [*FUNCTIONS, "I", "C", "poly"]
    alias = _FUNCTION_ALIASES.get(name)
    matches = [alias] if alias else difflib.get_close_matches(name.removeprefix("np."), functions, n=1)
    return FormulaError(
        "unknown_function",
        "There is no function {function}().{suggestion} The functions are {functions:list 20}. "
        "If the parentheses are part of a column name, put the name in `backticks`.",
        function=name,
        suggestion=Message("similar_function", " Did you mean {function}()?", function=matches[0]) if matches else "",
        functions=functions,
    )


def _parse_variable(node: Node, resolve_name: Callable[[str], str]) -> Expression:
    """Convert `node` to an expression that references at least one column."""
    expression = _parse_arithmetic(node, resolve_name)
    if not get_column_names(expression):
        raise FormulaError(
            "constant_expression",
            "{expression} references no column, so it can't be a term or a target. "
            "Put a column name in `backticks` if it looks like a number.",
            expression=format_expression(expression),
        )
    return expression


def _format_operands(sum_node: Node, resolve_name: Callable[[str], str]) -> list[str]:
    return [format_variable(_parse_arithmetic(node, resolve_name), quote_name) for node in sum_node.children[::2]]


def parse_targets(node: Node, resolve_name: Callable[[str], str]) -> tuple[Expression, ...]:
    """Return the distinct targets of `node`, the left side of a formula."""
    if node.kind == "sum":
        raise FormulaError(
            "ambiguous_target",
            "'{expression}' on the left of ~ is ambiguous. Write cbind({arguments}) for a model of each, "
            "or I({expression}) for one model of the result.",
            expression=format_expression(_parse_arithmetic(node, resolve_name), quote_name),
            arguments=", ".join(_format_operands(node, resolve_name)),
        )
    is_cbind = node.kind == "call" and node.children[0].text == "cbind"
    target_nodes = _split_arguments(node)[0] if is_cbind else [node]
    return tuple(dict.fromkeys(_parse_variable(target, resolve_name) for target in target_nodes))


def _to_power(expression: Expression) -> Power:
    match expression:
        case Operation("^", Name() | Call() as base, Number(exponent)) if exponent in range(1, MAX_EXPONENT + 1):
            return Power(base, int(exponent))
    return Power(expression)


def _multiply_terms(left: Term, right: Term) -> Term:
    """Return the interaction `left:right`. As in R, `a:a` is `a`. Different powers of one variable multiply."""
    factors = list(left)
    for factor in (factor for factor in right if factor not in left):
        for index, existing in enumerate(factors):
            if isinstance(existing, Power) and isinstance(factor, Power) and existing.variable == factor.variable:
                factors[index] = Power(existing.variable, existing.exponent + factor.exponent)
                break
        else:
            factors.append(factor)
    return tuple(factors)


def generate_polynomial_terms(variables: Sequence[Expression], degree: int) -> list[Term]:
    """Return every monomial of `variables` up to `degree`, in order of increasing degree."""
    require_terms(
        math.comb(len(variables) + degree, degree), f"A polynomial of degree {degree} in {len(variables)} columns"
    )
    return [
        tuple(Power(variable, len(list(repeats))) for variable, repeats in itertools.groupby(combination))
        for term_degree in range(1, degree + 1)
        for combination in itertools.combinations_with_replacement(variables, term_degree)
    ]


def _deduplicate_terms(terms: Iterable[Term]) -> list[Term]:
    unique_terms: dict[frozenset[Factor], Term] = {}
    for term in terms:
        unique_terms.setdefault(frozenset(term), term)
    return list(unique_terms.values())


def sort_terms(terms: Iterable[Term]) -> tuple[Term, ...]:
    """Deduplicate `terms` and sort them stably by factor count, so that main effects come first."""
    return tuple(sorted(_deduplicate_terms(terms), key=len))


def _build_power_error(node: Node) -> FormulaError:
    """Return the error for `.^n` or `(...)^n`, which R expands to interactions."""
    base, exponent = node.children
    degree = exponent.text or "2"
    if base.kind == "DOT":
        return FormulaError(
            "ambiguous_dot_power",
            "'.^{degree}' is ambiguous. Write .*. for all pairwise interactions, or poly(., {degree}).",
            degree=degree,
        )
    expression = format_expression(_parse_arithmetic(node, str), quote_name)
    alternatives: Message | str = ""
    if base.children[0].kind == "sum":
        operands = _format_operands(base.children[0], str)
        alternatives = Message(
            "power_alternatives",
            ", {product} for interactions, or poly({arguments}, {degree}) for all products",
            product="*".join(operands),
            arguments=", ".join(operands),
            degree=degree,
        )
    return FormulaError(
        "ambiguous_power",
        "{expression} is ambiguous. Write I({expression}) for the power{alternatives}.",
        expression=expression,
        alternatives=alternatives,
    )


class TermBuilder:
    """Expands the right side of a formula into terms, and records whether it has an intercept."""

    def __init__(self, resolver: NameResolver) -> None:
        self.resolver = resolver
        self.has_intercept = True
        self._variable_order: dict[Expression, int] = {}

    def build_terms(self, node: Node) -> list[Term]:
        """Return the terms of `node`. The factors of an interaction are in order of first appearance in the formula."""
        terms = self._expand_node(node)
        for factor in itertools.chain(*terms):
            self._variable_order.setdefault(factor.variable, len(self._variable_order))
        return [tuple(sorted(term, key=lambda factor: self._variable_order[factor.variable])) for term in terms]

    def _expand_node(self, node: Node) -> list[Term]:
        match node.kind, node.children:
            case "sum", children:
                return self._expand_sum([Node("SIGN", "+"), *children])
            case "signed", children:
                return self._expand_sum(children)
            case "NUMBER", _ if float(node.text) in (0, 1):
                return self._expand_sum([Node("SIGN", "+"), node])
            case "group", (inner,):
                return self.build_terms(inner)
            case "product", children:
                if any(operator.text == "/" for operator in children[1::2]):
                    raise FormulaError(
                        "ambiguous_division", "'/' is ambiguous. Write I(a / b) to divide, or a + a:b to nest."
                    )
                return self._expand_interaction(children[::2], include_operands=True)
            case "interaction", children:
                return self._expand_interaction(children, include_operands=False)
            case "DOT", _:
                return [(factor,) for factor in self.resolver.expand_dot()]
            case "NAME", _:
                return [(self.resolver.resolve_factor(node.text),)]
            case "power", (base, _) if base.kind in ("group", "DOT"):
                raise _build_power_error(node)
            case "call", (function, *_) if function.text == "poly":
                return self._expand_polynomial(node)
            case "call", (function, *_) if function.text == "C":
                return [(self._parse_category(node),)]
        return [(_to_power(_parse_variable(node, self.resolver.resolve_numeric)),)]

    def _expand_sum(self, nodes: Sequence[Node]) -> list[Term]:
        """`nodes` alternates signs and operands."""
        terms: list[Term] = []
        for sign, operand in zip(nodes[::2], nodes[1::2], strict=True):
            if operand.kind == "NUMBER" and float(operand.text) in (0, 1):
                self.has_intercept = (float(operand.text) == 1) == (sign.text == "+")
            elif sign.text == "+":
                terms += self.build_terms(operand)
            else:
                removed = {frozenset(term) for term in self.build_terms(operand)}
                terms = [term for term in terms if frozenset(term) not in removed]
        return _deduplicate_terms(terms)

    def _expand_interaction(self, operands: Sequence[Node], *, include_operands: bool) -> list[Term]:
        """Expand `a*b` if `include_operands`, and otherwise `a:b`."""
        if any(operand.kind == "NUMBER" for operand in operands):
            raise FormulaError(
                "number_in_interaction", "A number can't be part of an interaction. For arithmetic, write I(2 * x)."
            )
        terms = self.build_terms(operands[0])
        for right_terms in map(self.build_terms, operands[1:]):
            require_terms(len(terms) * len(right_terms), "Expanding the interaction")
            products = [_multiply_terms(left, right) for left in terms for right in right_terms]
            terms = _deduplicate_terms(terms + right_terms + products if include_operands else products)
        return terms

    def _expand_polynomial(self, call: Node) -> list[Term]:
        arguments, keywords = _split_arguments(call, "degree", "raw")
        if "raw" in keywords and keywords["raw"].text not in ("TRUE", "True", "T"):
            raise FormulaError(
                "orthogonal_polynomial",
                "poly() always gives raw powers, because the solver needs no orthogonal polynomials. Remove raw.",
            )
        degree = keywords["degree"] if "degree" in keywords else arguments.pop() if arguments else Node("")
        if not arguments or degree.kind != "NUMBER" or float(degree.text) not in range(1, MAX_EXPONENT + 1):
            raise FormulaError(
                "invalid_polynomial",
                "poly() takes columns and then an integer degree from 1 to {max_degree}, as in poly(x, 3).",
                max_degree=MAX_EXPONENT,
            )
        variables: list[Expression] = []
        category_terms: list[Term] = []
        for argument in arguments:
            if argument.kind == "DOT":
                factors = self.resolver.expand_dot()
                variables += [factor.variable for factor in factors if isinstance(factor, Power)]
                category_terms += [(factor,) for factor in factors if isinstance(factor, Category)]
            else:
                variables.append(_parse_variable(argument, self.resolver.resolve_numeric))
        return generate_polynomial_terms(list(dict.fromkeys(variables)), int(float(degree.text))) + category_terms

    def _parse_category(self, call: Node) -> Category:
        argument, reference_node = _get_single_argument(call, "ref"), _split_arguments(call, "ref")[1].get("ref")
        if argument.kind == "NAME":
            category = self.resolver.resolve_category(argument.text)
        else:
            category = Category(_parse_variable(argument, self.resolver.resolve_numeric), is_numeric=True)
        if reference_node is None:
            return category
        if reference_node.kind in ("STRING", "NAME"):
            reference = reference_node.text
        elif isinstance(number := _parse_arithmetic(reference_node, str), Number):
            reference = format_number(number.value)
        else:
            raise FormulaError("invalid_reference", 'ref takes a level, as in C(g, ref="north").')
        return Category(category.variable, reference, category.level_order, category.is_numeric)
