"""Linear functions of a block's internal columns, computed without materializing the indicators."""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from leastwise.array_types import BoolArray, FloatArray, IndexArray
from leastwise.backends import BackendName, get_backend
from leastwise.backends.numpy_backend import compute_monomials
from leastwise.data.source import Source
from leastwise.design.encoding import EncodedBlock
from leastwise.design.internal_columns import InternalColumns, Levels, get_internal_columns
from leastwise.design.levels import find_indices
from leastwise.design.model_spec import ModelSpec
from leastwise.inference.fit_result import FitResult
from leastwise.linalg.double_double import Precision, Real, to_float64
from leastwise.moments.origin import Origin, shift_by_group

_MIN_NUMBA_SIZE = 1 << 19  # values
_MAX_SPARSE_SHIFT = 8.0  # in scaled units; a larger shift would cancel if it were applied after the product

_EVALUATORS: WeakKeyDictionary[FitResult, dict[BackendName, "ColumnEvaluator"]] = WeakKeyDictionary()


def choose_prediction_backend(result: FitResult, source: Source) -> BackendName:
    is_large = source.row_count * len(result.spec.features) >= _MIN_NUMBA_SIZE
    return "numba" if source.is_in_memory and source.nonzero_count is None and is_large else "numpy"


def choose_block_rows(spec: ModelSpec, source: Source, output_width: int = 0) -> int:
    """`output_width` is the number of values, beyond a prediction, that the pass computes for each row."""
    if not output_width and spec.is_plain_matrix and source.is_in_memory:
        return max(min((1 << 22) // max(len(spec.features), 1), source.row_count // 2), 1 << 15)
    return max((1 << 20) // (1 + len(spec.features) + len(spec.terms) + output_width), 256)


class ColumnEvaluator:
    """Evaluates a fitted model's internal columns on new blocks. It includes the targets if `origin` does."""

    def __init__(
        self,
        spec: ModelSpec,
        origin: Origin,
        levels: Levels,
        *,
        group_keys: pl.Series | None = None,
        backend: BackendName = "numpy",
    ) -> None:
        self.spec, self.origin, self.backend = spec, origin, backend
        self.monomial_spec, self.large_variables = origin.create_monomial_spec(spec), origin.find_large_variables()
        self._level_counts = tuple(map(len, levels))
        self.levels = [pl.Series(names, dtype=pl.String) for names in levels]
        self.levels += [] if group_keys is None else [group_keys]

    @classmethod
    def for_predictor(cls, result: FitResult, backend: BackendName = "numpy") -> "ColumnEvaluator":
        """The evaluator is cached, for callers who predict one row at a time."""
        cache, predictor = _EVALUATORS.setdefault(result, {}), result.predictor
        if backend not in cache:
            cache[backend] = cls(
                result.spec, predictor.origin, predictor.levels, group_keys=result.group_keys, backend=backend
            )
        return cache[backend]

    @cached_property
    def internal(self) -> InternalColumns:
        has_targets = len(self.origin.scales) > len(self.spec.features)
        return get_internal_columns(self.spec if has_targets else self.spec.replace(targets=()), self._level_counts)

    def bind(self, encoded: EncodedBlock, precision: Precision = Precision.FLOAT64) -> "BlockColumns":
        return BlockColumns(self, encoded, precision)


class BlockColumns:
    """The internal columns of one block. Results are NaN in rows with a missing value or an unseen level."""

    def __init__(self, evaluator: ColumnEvaluator, encoded: EncodedBlock, precision: Precision) -> None:
        self.evaluator, self.row_count, self.precision = evaluator, encoded.row_count, precision
        self.codes: list[IndexArray] = [  # into the model's levels; -1 if missing or unseen
            np.append(find_indices(block_levels, model_levels), -1)[codes]
            for codes, block_levels, model_levels in zip(encoded.codes, encoded.levels, evaluator.levels, strict=True)
        ]
        origin = evaluator.origin
        self._variables = (
            shift_by_group(encoded, origin.shifts, self.codes[-1]) if origin.is_per_group else encoded.variables
        )

    @cached_property
    def has_unknown_level(self) -> BoolArray:
        masks = [np.zeros(self.row_count, dtype=np.bool_), *(codes < 0 for codes in self.codes)]
        return np.asarray(np.logical_or.reduce(masks))

    @cached_property
    def monomials(self) -> Real:
        """(monomials, rows): the internal columns of family 0."""
        return compute_monomials(self._variables, self.evaluator.monomial_spec, self.precision)

    def find_cell_columns(self) -> list[tuple[IndexArray, int]]:
        """Return the non-zero entries of the other families: each row's column index, and the monomial in it."""
        if not self.evaluator.spec.categories:
            return []
        internal, codes = self.evaluator.internal, [np.maximum(codes, 0) for codes in self.codes]
        entries = []
        for index, family in enumerate(internal.monomials.families[1:], 1):
            starts = internal.find_cell_starts(index, codes)
            entries += [(starts + offset, int(monomial)) for offset, monomial in enumerate(family.monomials)]
        return entries

    def predict(self, coefficients: FloatArray, out: FloatArray) -> bool:
        """Write the columns @ `coefficients`, which have a row for each group if any, to `out`. Return if finite."""
        spec, (panels, remainders) = self.evaluator.monomial_spec, self._variables
        is_sparse = not isinstance(panels[0], np.ndarray) and not len(spec.parents) and not remainders
        if coefficients.ndim > 1:
            out[:] = self.multiply_rowwise(coefficients, self.codes[-1])
        elif is_sparse and not self.codes and np.abs(spec.shifts * spec.scales).max() <= _MAX_SPARSE_SHIFT:
            slopes = coefficients[1:] * spec.scales
            out[:] = panels[0] @ slopes + (coefficients[0] - slopes @ spec.shifts)
        else:
            is_finite = get_backend(self.evaluator.backend).predict(
                self._variables, spec, coefficients[: spec.size], out
            )
            if not self.codes:
                return is_finite
            with np.errstate(all="ignore"):
                for columns, monomial in self.find_cell_columns():
                    out += coefficients[columns] * (to_float64(self.monomials)[monomial] if monomial else 1.0)
            out[self.has_unknown_level] = np.nan
        return bool(np.isfinite(out).all())

    @np.errstate(all="ignore")
    def multiply_rowwise(self, vectors: FloatArray, indices: IndexArray, *, absolute: bool = False) -> FloatArray:
        """Return the dot product of row i with `vectors[indices[i]]`, or that of their absolute values."""
        monomials = to_float64(self.monomials)
        monomials, vectors = (np.abs(monomials), np.abs(vectors)) if absolute else (monomials, vectors)
        result = np.einsum("ij,ji->i", vectors[:, : len(monomials)][indices], monomials)
        for columns, monomial in self.find_cell_columns():
            result += vectors[indices, columns] * monomials[monomial]
        return np.where(self.has_unknown_level, np.nan, result)

    @np.errstate(all="ignore")
    def multiply(self, matrix: Real, *, absolute: bool = False) -> Real:
        """Return the (rows, internal columns) matrix @ `matrix`, or the product of their absolute values."""
        monomials = self.monomials
        if absolute:
            monomials, matrix = np.abs(to_float64(monomials)), np.abs(to_float64(matrix))
        result = monomials.mT @ matrix[: monomials.shape[0]]
        for columns, monomial in self.find_cell_columns():
            result += matrix[columns] * monomials[monomial, :, None] if monomial else matrix[columns]
        if self.codes:
            result[self.has_unknown_level] = np.nan
        return result
