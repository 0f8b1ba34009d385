"""Merges the moments of two sets of rows."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from leastwise.array_types import FloatArray, IndexArray
from leastwise.design.levels import find_indices, require_level_count
from leastwise.linalg.double_double import Real, assign, map_parts, to_extended, to_float64
from leastwise.moments.moments import MomentErrors, Moments, Ranges
from leastwise.moments.origin import Origin
from leastwise.moments.transforms import reindex_levels, shift_origin

_GROUP_CHUNK_SIZE = 512  # so that temporaries stay in cache


def _merge_ranges(first: Ranges, second: Ranges) -> Ranges:
    products = None
    if first.products is not None and second.products is not None:
        products = dict(first.products)
        for name, (minimum, maximum) in second.products.items():
            other_minimum, other_maximum = products.get(name, (minimum, maximum))
            products[name] = min(minimum, other_minimum), max(maximum, other_maximum)
    return Ranges(np.minimum(first.minimum, second.minimum), np.maximum(first.maximum, second.maximum), products)


def _get_weight_sums(moments: Moments) -> FloatArray:
    return to_float64(moments.sums[0])[..., 0, 0] / moments.origin.weight_scale


def _choose_shared_origin(first: Moments, second: Moments, ranges: Ranges) -> Origin:
    """Return the origin of the side with more weight, with new scales where its own don't suit `ranges`."""
    origin = (first if _get_weight_sums(first).sum() >= _get_weight_sums(second).sum() else second).origin
    centers = ranges.minimum / 2 + ranges.maximum / 2 if origin.is_per_group else origin.shifts
    radii = np.maximum(ranges.maximum / 2 - centers / 2, centers / 2 - ranges.minimum / 2)
    scales = np.ldexp(1.0, -np.frexp(radii)[1].clip(-1000, 1000))
    keeps_scale = ~(radii > 0) | ((scales < 16 * origin.scales) & (origin.scales < 16 * scales))
    return origin._replace(scales=np.where(keeps_scale, origin.scales, scales))


@np.errstate(all="ignore")
def _align_group_origins(
    first: Moments, second: Moments, indices: IndexArray, shared: Origin
) -> tuple[Moments, Moments]:
    """Give each group on both sides the shift that is nearer to its mean. One origin for all would cost digits."""
    first, second = first.with_per_group_origin(), second.with_per_group_origin()
    in_second = np.flatnonzero(indices >= 0)
    sides = (first, indices[in_second]), (second, in_second)
    weights = np.array([_get_weight_sums(side)[groups, None] for side, groups in sides])
    means = np.nan_to_num([side.compute_means()[groups] for side, groups in sides])
    candidates = np.array([side.origin.shifts[groups] for side, groups in sides])
    distances = np.abs(candidates - (means * (weights / weights.sum(axis=0))).sum(axis=0))
    chosen, aligned = np.where(distances[1] < distances[0], candidates[1], candidates[0]), []
    for side, groups in sides:
        shifts = side.origin.shifts.copy()
        shifts[groups] = chosen
        aligned.append(shift_origin(side, shared._replace(shifts=shifts)))
    return aligned[0], aligned[1]


def _add_by_group(indices: IndexArray, first: Real, second: Real) -> Real:
    """`indices` locates the second's groups among the first's. Its new groups (-1) are appended."""
    new, shared = np.flatnonzero(indices < 0), np.flatnonzero(indices >= 0)
    first = to_extended(first) if type(first) is not type(second) else first
    total = map_parts(lambda part: np.empty((len(part) + len(new), *part.shape[1:]), part.dtype), first)
    assign(total, np.s_[: first.shape[0]], first)
    for start in range(0, len(new), _GROUP_CHUNK_SIZE):
        chunk = new[start : start + _GROUP_CHUNK_SIZE]
        assign(total[first.shape[0] + start :], np.s_[: len(chunk)], second[chunk])
    for start in range(0, len(shared), _GROUP_CHUNK_SIZE):
        chunk = shared[start : start + _GROUP_CHUNK_SIZE]
        assign(total, indices[chunk], total[indices[chunk]] + second[chunk])
    return total


def merge_moments(first: Moments, second: Moments) -> Moments:
    """Return the moments of the rows of both. The two must have the same specification."""
    ranges, group_keys = _merge_ranges(first.ranges, second.ranges), first.group_keys
    levels = [
        a if a.equals(b) else pl.concat([a, b]).unique(maintain_order=True)
        for a, b in zip(first.levels, second.levels, strict=True)
    ]
    add: Callable[[Any, Any], Any] = operator.add
    indices = np.arange(first.row_count.size)
    if group_keys is not None and second.group_keys is not None and not group_keys.equals(second.group_keys):
        indices = find_indices(second.group_keys, group_keys)
        group_keys, add = (
            pl.concat([group_keys, second.group_keys.filter(indices < 0)]),
            partial(_add_by_group, indices),
        )
    require_level_count(first.spec, [len(keys) for keys in (*levels, group_keys) if keys is not None])

    if first.origin.is_per_group or not first.origin.equals(second.origin):
        origin = _choose_shared_origin(first, second, ranges)
        if group_keys is None:
            first, second = shift_origin(first, origin), shift_origin(second, origin)
        else:
            first, second = _align_group_origins(first, second, indices, origin)
    first, second = reindex_levels(first, levels), reindex_levels(second, levels)
    origin = first.origin
    if origin.is_per_group:
        origin = origin._replace(shifts=np.concatenate([origin.shifts, second.origin.shifts[indices < 0]]))
    with np.errstate(over="ignore", invalid="ignore"):  # the pipeline checks the final sums for overflow
        sums = tuple(map(add, first.sums, second.sums))
    return replace(
        first,
        origin=origin,
        sums=sums,
        row_count=np.asarray(add(first.row_count, second.row_count)),
        log_weight_sum=np.asarray(add(first.log_weight_sum, second.log_weight_sum)),
        ranges=ranges,
        errors=MomentErrors(
            (add if origin.is_per_group else operator.add)(first.errors.sums, second.errors.sums),
            max(first.errors.relative, second.errors.relative),
            np.maximum(first.errors.inputs, second.errors.inputs),
        ),
        dropped_rows=first.dropped_rows.merge(second.dropped_rows),
        group_keys=group_keys,
    )
