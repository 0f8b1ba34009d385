"""Encodes a block of rows as the arrays that a backend takes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from leastwise.array_types import BoolArray, FloatArray, IndexArray
from leastwise.backends.protocol import Variables
from leastwise.data.block import Block
from leastwise.design.levels import factorize
from leastwise.design.model_spec import MISSING_LEVEL, ModelSpec
from leastwise.formula.expressions import Expression, Name, evaluate_expression
from leastwise.formula.factors import Category


class EncodedBlock(NamedTuple):
    row_count: int
    variables: Variables  # the features, then the targets if the block is for fitting
    codes: list[IndexArray]  # for each key of the specification, an index into its `levels`; -1 if missing
    levels: list[pl.Series]
    weights: FloatArray | None = None
    is_cluster_missing: BoolArray | None = None


def evaluate_variable(variable: Expression, block: Block, imputed_means: Mapping[str, float]) -> NDArray[Any]:
    def get_column(name: str) -> NDArray[Any]:
        values = block.get_numbers(name)
        return np.where(np.isnan(values), np.float64(imputed_means[name]), values) if name in imputed_means else values

    if isinstance(variable, Name):
        return get_column(variable.name)
    with np.errstate(all="ignore"):
        return evaluate_expression(variable, get_column, block.get_numbers, get_remainders=block.get_remainders)


def _encode_key(
    spec: ModelSpec, key: Category, block: Block, imputed_means: Mapping[str, float]
) -> tuple[IndexArray, pl.Series]:
    if not isinstance(key.variable, Name):
        return factorize(pl.Series(evaluate_variable(key.variable, block, imputed_means)))
    codes, levels = factorize(block.get_labels(key.variable.name))
    if spec.imputed_means is not None and key is not spec.group_key and (codes < 0).any():
        if MISSING_LEVEL not in levels:
            levels = pl.concat([levels, pl.Series([MISSING_LEVEL])])
        codes = np.where(codes < 0, levels.index_of(MISSING_LEVEL) or 0, codes)
    return codes, levels


def encode_block(
    spec: ModelSpec, block: Block, *, for_fitting: bool, large_variables: Sequence[int] = ()
) -> EncodedBlock:
    """Encode the features and keys and, if `for_fitting`, the targets, weights and clusters.

    `large_variables` indexes those that may hold integers which float64 would round.
    """
    variables = spec.variables if for_fitting else spec.features
    imputed_means = dict(spec.imputed_means or ())
    if spec.variable_columns is not None:
        panels = block.get_panels(spec.variable_columns[: len(variables)])
    else:
        panels = [evaluate_variable(feature, block, imputed_means)[:, None] for feature in spec.features]
        panels += [evaluate_variable(target, block, {})[:, None] for target in spec.targets if for_fitting]
    remainders = {}
    for index in large_variables:
        if (
            isinstance(variable := variables[index], Name)
            and (found := block.get_remainders(variable.name)) is not None
        ):
            remainders[index] = found
    keys = [_encode_key(spec, key, block, imputed_means) for key in spec.keys]
    weights_column, cluster_column = (spec.weights_column, spec.cluster_column) if for_fitting else (None, None)
    return EncodedBlock(
        row_count=block.row_count,
        variables=Variables(panels or [np.empty((block.row_count, 0))], remainders),
        codes=[codes for codes, _ in keys],
        levels=[levels for _, levels in keys],
        weights=None if weights_column is None else np.asarray(block.get_numbers(weights_column), dtype=np.float64),
        is_cluster_missing=None if cluster_column is None else block.get_missing_mask(cluster_column),
    )


def combine_codes(encoded: EncodedBlock, keys: Sequence[int]) -> tuple[IndexArray, tuple[int, ...]]:
    """Return each row's flat index among all combinations of the levels of `keys`, and the shape of those."""
    shape = tuple(len(encoded.levels[key]) for key in keys)
    codes = encoded.codes[keys[0]]
    for key, level_count in zip(keys[1:], shape[1:], strict=True):
        codes = codes * level_count + encoded.codes[key]
    return codes, shape
