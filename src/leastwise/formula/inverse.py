"""Inverse transforms, which convert predictions of a target such as log(price) to the original scale."""

from collections.abc import Callable

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.exceptions import OptionError
from leastwise.formula.expressions import Call, Expression, Name, Number, Operation, format_variable

InverseStep = tuple[str, float]  # the function or operator to invert, and the operator's constant operand

_INVERSES: dict[str, Callable[[FloatArray, float], FloatArray]] = {
    "log": lambda values, _: np.exp(values),
    "log2": lambda values, _: np.exp2(values),
    "log10": lambda values, _: np.asarray(10.0**values),
    "log1p": lambda values, _: np.expm1(values),
    "exp": lambda values, _: np.log(values),
    "sqrt": lambda values, _: np.square(np.maximum(values, 0.0)),
    "negative": lambda values, _: -values,
    "+": np.subtract,
    "-": np.add,
    "*": np.divide,
    "/": np.multiply,
}


def get_inverse_steps(target: Expression) -> list[InverseStep]:
    """Return the operations of `target`, outermost first. Raises OptionError if one has no unique inverse."""
    match target:
        case Name():
            return []
        case Call(function, inner) if function in _INVERSES:
            return [(function, 0.0), *get_inverse_steps(inner)]
        case Operation(operator, inner, Number(value)) if operator in _INVERSES and value:
            return [(operator, value), *get_inverse_steps(inner)]
    raise OptionError(
        "target_not_invertible",
        "{target} has no unique inverse. Omit [[target_scale=original]], and convert the predictions yourself.",
        target=format_variable(target),
    )


@np.errstate(all="ignore")
def apply_inverse(values: FloatArray, steps: list[InverseStep]) -> FloatArray:
    for operation, operand in steps:
        values = _INVERSES[operation](values, operand)
    return values
