"""Imputation: a missing number becomes its column's mean plus an indicator term, and a missing category a level."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leastwise.array_types import FloatArray
from leastwise.data.block import Block
from leastwise.data.source import Source
from leastwise.design.encoding import encode_block
from leastwise.design.model_spec import ModelSpec
from leastwise.design.usable_rows import find_usable_rows
from leastwise.exceptions import DataError
from leastwise.formula.expressions import Call, Name, get_column_names
from leastwise.formula.factors import Power
from leastwise.formula.terms import sort_terms
from leastwise.messages import format_option


class _ColumnStatistics(NamedTuple):
    """Each has an entry for each column, over the rows that the fit will use."""

    sums: FloatArray
    value_counts: FloatArray
    missing_counts: FloatArray
    minimum: FloatArray
    maximum: FloatArray

    def merge(self, other: "_ColumnStatistics") -> "_ColumnStatistics":
        return _ColumnStatistics(
            sums=self.sums + other.sums,
            value_counts=self.value_counts + other.value_counts,
            missing_counts=self.missing_counts + other.missing_counts,
            minimum=np.minimum(self.minimum, other.minimum),
            maximum=np.maximum(self.maximum, other.maximum),
        )

    def compute_means(self) -> FloatArray:
        # Clipped, so that rounding doesn't make a constant column vary.
        means = np.clip(self.sums / np.maximum(self.value_counts, 1), self.minimum, self.maximum)
        return np.where(self.value_counts > 0, means, 0.0)


@dataclass(frozen=True)
class _BlockSummarizer:
    spec_without_terms: ModelSpec  # its columns can still make a row unusable
    names: tuple[str, ...]

    def __call__(self, block: Block) -> _ColumnStatistics:
        is_usable = find_usable_rows(encode_block(self.spec_without_terms, block, for_fitting=True))
        table = np.empty((len(_ColumnStatistics._fields), len(self.names)))
        for index, name in enumerate(self.names):
            column = block.get_numbers(name)[is_usable].astype(np.float64)
            values = column[np.isfinite(column)]
            bounds = values.min(initial=np.inf), values.max(initial=-np.inf)
            table[:, index] = values.sum(), len(values), np.isnan(column).sum(), *bounds
        return _ColumnStatistics(*table)


def add_imputation(spec: ModelSpec, source: Source) -> ModelSpec:
    """Return `spec` with its numeric inputs' means, from one pass, and indicators of their missing values."""
    source.require_rereadable(format_option("missing", "impute"))
    excluded = {name for target in spec.targets for name in get_column_names(target)} | {spec.weights_column}
    names = tuple(name for name in spec.predict_request.numbers if name not in excluded)
    statistics = source.reduce(
        spec.fit_request, _BlockSummarizer(spec.replace(terms=()), names), _ColumnStatistics.merge
    )
    if (is_empty := (statistics.value_counts == 0) & (statistics.missing_counts > 0)).any():
        raise DataError(
            "nothing_to_impute",
            "Column {column!r} has no values in {source}, so it has no mean to impute. Remove it from the formula.",
            column=names[is_empty.argmax()],
            source=source.name,
        )
    indicators = [(Power(Call("missing", Name(names[index]))),) for index in np.flatnonzero(statistics.missing_counts)]
    means = tuple(zip(names, statistics.compute_means().tolist(), strict=True))
    return spec.replace(terms=sort_terms([*spec.terms, *indicators]), imputed_means=means)
