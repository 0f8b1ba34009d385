"""Factorizes and sorts the levels of a category."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from leastwise.array_types import IndexArray
from leastwise.data.block import format_levels
from leastwise.design.model_spec import ModelSpec
from leastwise.design.monomials import get_monomials
from leastwise.exceptions import DataError
from leastwise.formula.expressions import format_variable
from leastwise.formula.factors import Category
from leastwise.limits import estimate_moments_bytes, require_memory, require_terms

MAX_LEVELS = 20_000


def find_indices(values: pl.Series, levels: pl.Series) -> IndexArray:
    """Return each value's index in `levels`, or -1."""
    if levels.is_empty():
        return np.full(len(values), -1)
    found = values.replace_strict(levels, pl.Series(np.arange(len(levels))), default=-1, return_dtype=pl.Int64)
    return found.to_numpy(writable=True)


def factorize(values: pl.Series) -> tuple[IndexArray, pl.Series]:
    """Return each row's code (-1 if missing) and the levels. A level may have no rows."""
    if values.dtype.is_float():
        values = values.fill_nan(None) + 0.0  # −0.0 becomes 0.0
    if isinstance(values.dtype, pl.Enum):
        codes, present = _factorize_small_integers(values.to_physical(), 0, len(values.dtype.categories))
        return codes, values.dtype.categories[present]
    if values.dtype.is_integer() and values.count() and values.dtype not in (pl.UInt64, pl.Int128):
        non_null = values.drop_nulls().to_numpy() if values.has_nulls() else values.to_numpy()
        minimum, maximum = int(non_null.min()), int(non_null.max())
        if maximum - minimum < 4 * len(values) and maximum < 2**63 - 1:
            codes, present = _factorize_small_integers(values, minimum, maximum - minimum + 1)
            return codes, format_levels(pl.Series(present + minimum))
    distinct = values.drop_nulls().unique().sort()  # sorted, so that the summation order is deterministic
    if values.dtype in (pl.String, pl.Categorical):
        levels = format_levels(distinct)
        return _to_int64(values.cast(pl.Enum(levels)).to_physical(), -1), levels
    return find_indices(values, distinct), format_levels(distinct)


def _to_int64(values: pl.Series, null_value: int) -> IndexArray:
    return (
        (values.cast(pl.Int64).fill_null(null_value) if values.has_nulls() else values)
        .to_numpy()
        .astype(np.int64, copy=False)
    )


def _factorize_small_integers(values: pl.Series, minimum: int, span: int) -> tuple[IndexArray, IndexArray]:
    """Return the codes, and the offsets from `minimum` that occur. A lookup table is faster than hashing."""
    offsets = _to_int64(values, minimum + span) - minimum
    occurs = np.zeros(span + 1, dtype=np.bool_)
    occurs[offsets] = True
    present = np.flatnonzero(occurs[:span])
    if len(present) == span and not occurs[span]:
        return offsets, present
    table = np.full(span + 1, -1)
    table[present] = np.arange(len(present))
    return table[offsets], present


def argsort_levels(levels: pl.Series, category: Category) -> IndexArray:
    """Return the order: declared levels, then numbers by value if the column is numeric, then text by code point."""
    keys = pl.DataFrame({"text": levels})
    if category.is_numeric:
        exact = levels.cast(pl.Int64, strict=False)  # distinguishes ids past 2**53
        keys = keys.select(value=levels.cast(pl.Float64, strict=False), exact=exact, text="text")
    if category.level_order:
        declared = find_indices(levels, pl.Series(category.level_order))
        keys.insert_column(0, pl.Series("declared", np.where(declared < 0, len(category.level_order), declared)))
    return keys.select(pl.arg_sort_by(keys.columns, nulls_last=True)).to_series().to_numpy().astype(np.int64)


def require_level_count(spec: ModelSpec, level_counts: Sequence[int]) -> None:
    """Refuse too many levels before their sums are allocated. `level_counts` has an entry for each key."""
    if not level_counts:
        return
    for category, count in zip(spec.categories, level_counts, strict=False):
        if count > MAX_LEVELS:
            raise DataError(
                "too_many_levels",
                "{variable} has more than {limit:,} levels, the limit for a category. "
                "If it is an id, remove it from the formula; for one model per level, use [[by]].",
                variable=format_variable(category.variable),
                limit=MAX_LEVELS,
            )
    column_count = sum(get_monomials(spec).count_family_columns(level_counts))
    require_terms(column_count, "The formula, with its categories' levels,")
    if spec.group_key is not None:
        require_memory(
            estimate_moments_bytes(column_count) * level_counts[-1],
            f"Fitting {column_count:,} terms in each of {level_counts[-1]:,} groups",
            "Fit fewer groups at a time, or fewer terms.",
        )
