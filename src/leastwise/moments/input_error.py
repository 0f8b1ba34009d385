"""The rounding error that the input carries, which sets the tolerance for calling a term dependent."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.array_types import FloatArray
from leastwise.data.block import Block
from leastwise.data.source import FLOAT64_EPSILON, Source
from leastwise.design.encoding import EncodedBlock
from leastwise.design.model_spec import ModelSpec
from leastwise.formula.expressions import Expression, Name, evaluate_expression, get_column_names

_RELATIVE_STEP = 2.0**-30  # of the finite differences


def _is_integral(values: NDArray[Any], epsilon: float) -> bool:
    """Past 2 / epsilon, a float is integral only because it was rounded."""
    return not ((np.floor(values) < values) | (np.abs(values) > 2 / epsilon)).any()


class InputError(NamedTuple):
    bounds: FloatArray  # (variables, 2) each one's relative error, and a typical absolute error in addition
    low_precision_columns: tuple[tuple[int, str], ...] = ()  # (variable, name) where the type is coarser than float64

    def tighten_for_block(self, block: Block, encoded: EncodedBlock) -> FloatArray:
        """Return `bounds`, tightened where the block holds integers, which are exact in any type."""
        bounds = self.bounds.copy()
        is_dense = block.matrix is None or isinstance(block.matrix, np.ndarray)
        for index, name in self.low_precision_columns if is_dense else ():
            values = block.get_numbers(name)
            if _is_integral(values[:64], bounds[index, 0]) and _is_integral(values, bounds[index, 0]):
                bounds[index, 0] = FLOAT64_EPSILON
        bounds[list(encoded.variables.remainders), 0] = 0.0
        return bounds


@np.errstate(all="ignore")
def _estimate_propagated_error(variable: Expression, source: Source, sample: Block) -> float:
    """Estimate the error that a computed variable inherits from its columns. For `end - start` that dominates."""

    def evaluate_perturbed(perturbed_name: str | None) -> FloatArray:
        def get_column(name: str) -> FloatArray:
            return sample.get_numbers(name).astype(np.float64) * (1 + _RELATIVE_STEP * (name == perturbed_name))

        return evaluate_expression(variable, get_column, sample.get_numbers)

    values, errors = evaluate_perturbed(None), np.zeros(sample.row_count)
    for name in dict.fromkeys(get_column_names(variable)):
        if sample.get_remainders(name) is None:
            epsilon = source.columns[name].epsilon
            epsilon = FLOAT64_EPSILON if _is_integral(sample.get_numbers(name), epsilon) else epsilon
            errors += np.abs(evaluate_perturbed(name) - values) * (epsilon / _RELATIVE_STEP)
    errors = errors[np.isfinite(errors)]
    return float(np.hypot.reduce(errors, initial=0.0) / max(len(errors), 1) ** 0.5)


def estimate_input_error(spec: ModelSpec, source: Source, sample: Block) -> InputError:
    bounds, low_precision_columns = np.zeros((len(spec.variables), 2)), []
    bounds[:, 0] = FLOAT64_EPSILON
    for index, variable in enumerate(spec.variables):
        if not isinstance(variable, Name):
            bounds[index, 1] = _estimate_propagated_error(variable, source, sample)
        elif (epsilon := source.columns[variable.name].epsilon) > FLOAT64_EPSILON:
            bounds[index, 0] = epsilon
            low_precision_columns.append((index, variable.name))
    return InputError(bounds, tuple(low_precision_columns))
