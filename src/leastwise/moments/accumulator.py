"""Computes the moments of a block, and of a whole source in one pass."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leastwise.array_types import BoolArray, FloatArray
from leastwise.backends import BackendName, get_backend
from leastwise.backends.protocol import GroupedSumSpec, SumRequest
from leastwise.data.block import Block
from leastwise.data.source import ColumnRequest, Source
from leastwise.design.encoding import EncodedBlock, combine_codes, encode_block
from leastwise.design.levels import require_level_count
from leastwise.design.model_spec import ModelSpec
from leastwise.design.monomials import get_monomials
from leastwise.design.usable_rows import DroppedRowCounts, count_dropped_rows, find_unlabeled_rows, find_usable_rows
from leastwise.formula.factors import Category, Power, format_column_label
from leastwise.linalg.double_double import Precision, get_diagonal, to_float64
from leastwise.moments.input_error import InputError
from leastwise.moments.merge import merge_moments
from leastwise.moments.moments import MomentErrors, Moments, Ranges
from leastwise.moments.origin import Origin, gather_values, shift_by_group
from leastwise.moments.transforms import sort_levels

_BLOCK_SIZE = 1 << 22  # values


def create_block_request(spec: ModelSpec, source: Source) -> ColumnRequest:
    """Request blocks that are long enough to amortize their Gram matrix, and short enough to copy if necessary."""
    column_count, is_grouped = len(get_monomials(spec).all), spec.group_key is not None
    block_size = _BLOCK_SIZE if spec.is_plain_matrix or is_grouped else _BLOCK_SIZE // 4
    block_rows = max(
        min(block_size // column_count, source.row_count // 2),
        (1 << 18) // column_count,
        min(16 * column_count, 16_384, max(source.row_count // 4 + 1, 2 * column_count)),
    )
    if is_grouped and source.is_in_memory:  # each block may have to allocate sums for every group
        block_rows = max(block_rows, source.row_count // 8 + 1)
    if source.nonzero_count is not None:  # a sparse block's Gram matrix costs more than its rows
        block_rows = max(block_rows, source.row_count // 2 + 1)
    return spec.fit_request._replace(block_rows=block_rows)


def _compute_product_ranges(
    spec: ModelSpec, encoded: EncodedBlock, is_used: BoolArray
) -> dict[str, tuple[float, float]]:
    """Return the range of each column that is a power or a product, in the user's units."""
    values, ranges = gather_values(encoded)[:, is_used], {}
    for term in spec.terms:
        powers = [factor for factor in term if isinstance(factor, Power)]
        keys = [spec.categories.index(factor) for factor in term if isinstance(factor, Category)]
        if not powers or (len(term) == 1 and powers[0].exponent == 1):
            continue
        product = math.prod(values[spec.features.index(power.variable)] ** power.exponent for power in powers)
        codes, shape = combine_codes(encoded, keys) if keys else (np.zeros(encoded.row_count, dtype=np.int64), ())
        # Outside its own cell, a column is 0.
        minimum, maximum = (np.full(math.prod(shape), 0.0 if keys else initial) for initial in (np.inf, -np.inf))
        np.minimum.at(minimum, codes[is_used], product)
        np.maximum.at(maximum, codes[is_used], product)
        for cell, levels in enumerate(itertools.product(*(encoded.levels[key] for key in keys))):
            ranges[format_column_label(term, levels)] = float(minimum[cell]), float(maximum[cell])
    return ranges


def _choose_group_shifts(encoded: EncodedBlock) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each group's first usable row, as its shifts, and the variables' minimum and maximum."""
    is_usable = find_usable_rows(encoded)
    values = gather_values(encoded)[:, is_usable]
    groups, first_rows = np.unique(encoded.codes[-1][is_usable], return_index=True)
    shifts = np.zeros((len(encoded.levels[-1]), len(values)))
    shifts[groups] = values[:, first_rows].T
    return shifts, values.min(axis=1, initial=np.inf), values.max(axis=1, initial=-np.inf)


@dataclass(frozen=True, kw_only=True)
class MomentAccumulator:
    """A pure, picklable function from a block to its moments.

    With `per_group_origin`, only the scales of `origin` are used, and each group is shifted by one of its own rows.
    """

    spec: ModelSpec
    origin: Origin
    input_error: InputError
    precision: Precision
    backend: BackendName
    allow_missing: bool = True
    track_product_ranges: bool = False
    per_group_origin: bool = False

    @cached_property
    def large_variables(self) -> list[int]:
        return self.origin.find_large_variables()

    def accumulate_source(self, source: Source) -> Moments:
        return sort_levels(source.reduce(create_block_request(self.spec, source), self, merge_moments))

    def __call__(self, block: Block) -> Moments:
        encoded = encode_block(self.spec, block, for_fitting=True, large_variables=self.large_variables)
        return self.accumulate_encoded(encoded, block)

    def _create_request(self, encoded: EncodedBlock, origin: Origin) -> SumRequest:
        monomials = get_monomials(self.spec)
        batch_keys = () if self.spec.group_key is None else (len(self.spec.categories),)
        grouped_sums = [
            GroupedSumSpec(
                *combine_codes(encoded, batch_keys + pair.categories),
                monomials.families[pair.left].monomials,
                monomials.families[pair.right].monomials,
            )
            for pair in monomials.pairs[0 if batch_keys else 1 :]
        ]
        return SumRequest(origin.create_monomial_spec(self.spec), self.precision, grouped_sums, not batch_keys)

    def accumulate_encoded(self, encoded: EncodedBlock, block: Block | None) -> Moments:
        """Return the moments of `encoded`. Without its `block`, skipped rows are neither validated nor counted."""
        spec, origin, variables, weights = self.spec, self.origin, encoded.variables, encoded.weights
        require_level_count(spec, [len(levels) for levels in encoded.levels])
        if self.per_group_origin:
            shifts, minimum, maximum = _choose_group_shifts(encoded)
            origin, variables = origin._replace(shifts=shifts), shift_by_group(encoded, shifts, encoded.codes[-1])
        is_skipped, request = find_unlabeled_rows(encoded), self._create_request(encoded, origin)
        scaled_weights = None if weights is None else weights * origin.weight_scale
        block_sums = get_backend(self.backend).accumulate(variables, scaled_weights, is_skipped, request)
        if not self.per_group_origin:
            minimum, maximum = block_sums.minimum, block_sums.maximum

        skipped_count, dropped_rows, input_errors = int(np.count_nonzero(is_skipped)), DroppedRowCounts(), None
        used = ~is_skipped if skipped_count and block is not None else slice(None)
        log_weights = None if weights is None or block is None else np.log(weights[used])
        if block is not None and skipped_count:
            dropped_rows = count_dropped_rows(spec, block, is_skipped, allow_missing=self.allow_missing)
        if block is not None and self.precision is Precision.EXTENDED:  # only it makes close rank decisions
            input_errors = self.input_error.tighten_for_block(block, encoded)
        if spec.group_key is None:
            sums, group_keys = (block_sums.gram, *block_sums.grouped_sums), None
            row_count = np.array(encoded.row_count - skipped_count)
            log_weight_sum = np.array(0.0 if log_weights is None else log_weights.sum())
        else:
            sums, group_keys = tuple(block_sums.grouped_sums), encoded.levels[-1]
            row_count = np.bincount(encoded.codes[-1][used], minlength=len(group_keys))
            log_weight_sum = np.zeros(len(group_keys))
            if log_weights is not None:
                log_weight_sum += np.bincount(encoded.codes[-1][used], log_weights, len(group_keys))
        squares = get_diagonal(to_float64(sums[0]))
        sum_errors = block_sums.relative_error * (squares.sum(axis=0) if squares.ndim > origin.shifts.ndim else squares)
        sum_errors[..., 0] = 0.0  # an error in the total weight acts as one in the weights, which matters far less
        products = _compute_product_ranges(spec, encoded, ~is_skipped) if self.track_product_ranges else None
        return Moments(
            spec=spec,
            origin=origin,
            levels=tuple(encoded.levels[: len(spec.categories)]),
            sums=sums,
            row_count=row_count,
            log_weight_sum=log_weight_sum,
            ranges=Ranges(minimum, maximum, products),
            errors=MomentErrors(
                sum_errors, block_sums.relative_error, self.input_error.bounds if input_errors is None else input_errors
            ),
            dropped_rows=dropped_rows,
            group_keys=group_keys,
        )
