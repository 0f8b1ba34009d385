"""The same moments on other levels, about another origin, or for part of the model."""

import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from leastwise.array_types import FloatArray, IndexArray
from leastwise.design.levels import argsort_levels, find_indices
from leastwise.design.model_spec import ModelSpec
from leastwise.design.monomials import Monomials, get_monomials
from leastwise.linalg.basis_transform import BasisTransform, TransformPattern
from leastwise.linalg.double_double import EXTENDED_ERROR, Real, map_parts, to_extended, to_float64
from leastwise.moments.moments import Moments
from leastwise.moments.origin import Origin


def _take_levels(sums: Real, first_axis: int, indices: Sequence[IndexArray | None]) -> Real:
    """Index the axes from `first_axis` on. An index of -1 gives zeros, and None leaves an axis unchanged."""

    def take(part: FloatArray) -> FloatArray:
        for axis, index in enumerate(indices, first_axis):
            if index is not None and not part.shape[axis]:
                part = np.zeros((*part.shape[:axis], len(index), *part.shape[axis + 1 :]))
            elif index is not None:
                part = part.take(index, axis=axis)
                part[(slice(None),) * axis + (index < 0,)] = 0
        return part

    return map_parts(take, sums)


def reindex_levels(moments: Moments, levels: Sequence[pl.Series]) -> Moments:
    """Return the moments on `levels`, which must include every level that has rows."""
    indices = [
        None if new is old or new.equals(old) else find_indices(new, old)
        for new, old in zip(levels, moments.levels, strict=True)
    ]
    if all(index is None for index in indices):
        return moments
    sums = (
        _take_levels(part, len(moments.batch_shape), [indices[category] for category in pair.categories])
        for pair, part in zip(get_monomials(moments.spec).pairs, moments.sums, strict=True)
    )
    return replace(moments, levels=tuple(levels), sums=tuple(sums))


def sort_levels(moments: Moments) -> Moments:
    """Sort the levels and groups, and remove the levels with no usable rows. An empty group stays, to get a status."""
    if not moments.spec.keys:
        return moments
    levels, batch_axes = [], tuple(range(len(moments.batch_shape)))
    for index, (category, names) in enumerate(zip(moments.spec.categories, moments.levels, strict=True)):
        order, has_rows = argsort_levels(names, category), (moments.compute_level_weights(index) > 0).any(batch_axes)
        levels.append(names[order[np.asarray(has_rows)[order]]])
    moments = reindex_levels(moments, levels)
    if moments.group_keys is None or moments.spec.group_key is None:
        return moments
    order = argsort_levels(moments.group_keys, moments.spec.group_key)
    return moments if np.array_equal(order, np.arange(len(order))) else moments.select_batch(order)


def _create_shift_transform(monomials: Monomials, members: IndexArray, offsets: Real) -> BasisTransform:
    """Return the binomial expansion of the monomials `members`, given every monomial's value at the offset."""
    positions = {int(member): position for position, member in enumerate(members)}
    entries = [
        entry._replace(row=positions[entry.row], column=positions[entry.column])
        for entry in monomials.binomial_entries
        if entry.column in positions
    ]
    return TransformPattern(entries, np.arange(len(members)), len(members)).fill(offsets)


@np.errstate(over="ignore", invalid="ignore")  # the pipeline checks the final sums for overflow
def shift_origin(moments: Moments, origin: Origin) -> Moments:
    """Return the moments about `origin`, by the binomial theorem in extended precision."""
    old, monomials, ranges = moments.origin, get_monomials(moments.spec), moments.ranges
    if old.equals(origin):
        return moments
    # A variable that always equals its shift has sums of 0, whatever its scale.
    varies = np.asarray(np.atleast_2d((ranges.minimum < old.shifts) | (ranges.maximum > old.shifts)).any(axis=0))
    rescaling = monomials.evaluate(np.divide(origin.scales, old.scales, where=varies, out=np.ones(len(varies))))
    has_rows = (moments.row_count > 0)[..., None] if old.is_per_group else moments.row_count.any()
    difference = to_extended(old.shifts) - origin.shifts
    offsets = monomials.evaluate(map_parts(lambda part: np.where(has_rows, part * origin.scales, 0.0), difference))
    weight_ratio = origin.weight_scale / old.weight_scale

    def shift_sums(sums: Real, left: IndexArray, right: IndexArray) -> Real:
        factors = np.outer(rescaling[left], rescaling[right]) * weight_ratio
        sums = map_parts(lambda part: part * factors, to_extended(sums))
        if not offsets.hi[..., 1:].any():
            return sums
        cell_offsets = offsets[(slice(None),) + (None,) * (len(sums.shape) - 3)] if old.is_per_group else offsets
        for members in (right, left):
            sums = _create_shift_transform(monomials, members, cell_offsets).transform_columns(sums).mT
        return sums

    families = [family.monomials for family in monomials.families]
    pairs = zip(monomials.pairs, moments.sums, strict=True)
    sums = tuple(shift_sums(part, families[pair.left], families[pair.right]) for pair, part in pairs)
    norms = np.sqrt(moments.errors.sums + EXTENDED_ERROR * moments.compute_squares()) * rescaling
    transform = _create_shift_transform(monomials, families[0], np.abs(offsets.hi))
    errors = to_float64(transform.transform_columns(norms[..., None, :]))[..., 0, :] ** 2 * weight_ratio
    errors[..., 0] = 0.0
    return replace(moments, origin=origin, sums=sums, errors=moments.errors._replace(sums=errors))


def restrict_moments(moments: Moments, spec: ModelSpec) -> Moments:
    """Return the moments of `spec`, whose terms and targets must be among those of `moments`, in any order."""
    old_spec = moments.spec
    if spec == old_spec:
        return moments
    old, new = get_monomials(old_spec), get_monomials(spec)
    feature_indices = {feature: index for index, feature in enumerate(old_spec.features)}
    target_indices = [len(old_spec.features) + old_spec.targets.index(target) for target in spec.targets]
    variables = np.array([*(feature_indices[feature] for feature in spec.features), *target_indices])
    old_categories = [category.variable for category in old_spec.categories]
    categories = [old_categories.index(category.variable) for category in spec.categories]
    monomial_indices = np.array([old.index[tuple(sorted((int(variables[v]), k) for v, k in m))] for m in new.all])
    family_indices = {family.categories: index for index, family in enumerate(old.families)}
    pair_indices = {(pair.left, pair.right): index for index, pair in enumerate(old.pairs)}

    sums, batch_rank = [], len(moments.batch_shape)
    for pair in new.pairs:
        families = new.families[pair.left], new.families[pair.right]
        left, right = (family_indices[tuple(sorted(categories[c] for c in family.categories))] for family in families)
        index = pair_indices[min(left, right), max(left, right)]
        part = moments.sums[index] if left <= right else moments.sums[index].mT
        cell_axes = [batch_rank + old.pairs[index].categories.index(categories[c]) for c in pair.categories]
        rows, columns = (
            np.searchsorted(old.families[old_family].monomials, monomial_indices[family.monomials])
            for old_family, family in zip((left, right), families, strict=True)
        )
        transpose = operator.methodcaller("transpose", [*range(batch_rank), *cell_axes, -2, -1])
        sums.append(map_parts(transpose, part)[..., rows[:, None], columns])
    ranges, errors = moments.ranges, moments.errors
    return replace(
        moments,
        spec=spec,
        origin=moments.origin.select_variables(variables),
        levels=tuple(moments.levels[index] for index in categories),
        sums=tuple(sums),
        ranges=ranges._replace(minimum=ranges.minimum[variables], maximum=ranges.maximum[variables]),
        errors=errors._replace(sums=errors.sums[..., monomial_indices], inputs=errors.inputs[variables]),
    )
