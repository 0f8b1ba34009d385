"""The kernels for dense panels. They stay in one file because Numba's cache watches only a kernel's own file.

Rows are processed in chunks. A chunk is copied into a buffer that stays in cache: `byte_count` bytes for each
monomial, `pitch` bytes apart. In extended precision the low parts follow `low_offset` bytes later; in float64
`low_offset` is 0. Then 4 × 4 tiles of products are summed in registers.
"""

from typing import Any

import numpy as np

from leastwise.array_types import BoolArray, FloatArray, IndexArray
from leastwise.backends.numba.simd import (
    FLOAT64,
    LANES,
    VECTOR_BYTES,
    Address,
    Vector,
    add,
    copy_column,
    copy_transposed,
    divide,
    get_address,
    jit_helper,
    jit_kernel,
    load,
    load_int64,
    load_scalar,
    maximum,
    minimum,
    multiply,
    multiply_add,
    multiply_subtract,
    prefetch,
    splat,
    sqrt,
    store,
    store_lane_sums,
    subtract,
    sum_lanes,
    where_positive,
)

# The columns of `layout`, which has a row for each variable.
ADDRESS, STRIDE, DTYPE_CODE, RUN_LENGTH, PREFETCH_ADDRESS = range(5)
# The columns of `grouped_sums`. The last two delimit a grouped sum's range in `pairs`.
CODES_ADDRESS, SUMS_ADDRESS, PART_COUNT, FIRST_PAIR, END_PAIR = range(5)
TILE = 4
TILE_ROWS = 2 if LANES == 4 else TILE  # AVX has 16 vector registers; AVX-512 and Arm have 32
TILE_BYTES = 8 * TILE * TILE
NORM_BYTES = 2 * VECTOR_BYTES  # a monomial's norm in each lane, then its norm over all lanes
CACHE_LINE_BYTES = 64
STEPS_PER_CARRY = 4
CHUNKS_PER_FLUSH = 32  # float64 sums are kept this short, to bound their error
PANEL_BYTES = 1 << 18  # of the buffer, kept in L2 while the rest is streamed

Pair = tuple[Vector, Vector]
Quad = tuple[Vector, Vector, Vector, Vector]


@jit_helper
def _two_sum(a: Vector, b: Vector) -> Pair:
    rounded = add(a, b)
    b_part = subtract(rounded, a)
    return rounded, add(subtract(a, subtract(rounded, b_part)), subtract(b, b_part))


@jit_helper
def _multiply_extended(a: Vector, a_low: Vector, b: Vector, b_low: Vector) -> Pair:
    rounded = multiply(a, b)
    return rounded, multiply_add(a, b_low, multiply_add(a_low, b, multiply_subtract(a, b, rounded)))


@jit_helper
def _add_double_double(destination: Address, low_offset: int, value: Vector, value_low: Vector) -> None:
    """A double-double `+=` in memory."""
    rounded, error = _two_sum(load(destination), value)
    error = add(error, add(load(destination + low_offset), value_low))
    high = add(rounded, error)
    store(destination, high)
    store(destination + low_offset, subtract(error, subtract(high, rounded)))


@jit_helper
def _gather_variables(
    layout: IndexArray,
    start: int,
    row_count: int,
    buffer: Address,
    pitch: int,
    addresses: IndexArray,
    allow_in_place: bool,
) -> None:
    """Copy the raw variables into `buffer`, and record their `addresses`. Contiguous float64 may stay in place."""
    variable = 0
    while variable < len(layout):
        stride = layout[variable, STRIDE]
        dtype_code = layout[variable, DTYPE_CODE]
        run_length = layout[variable, RUN_LENGTH]
        destination = buffer + (variable + 1) * pitch
        copied_rows = 0
        if run_length >= LANES:  # adjacent columns of a row-major panel
            copied_rows = row_count - row_count % LANES
            base_address = layout[variable, ADDRESS]
            item_size = layout[variable + 1, ADDRESS] - layout[variable, ADDRESS]
            for row in range(0, copied_rows, LANES):
                for run_offset in range(0, run_length, LANES):
                    column = min(run_offset, run_length - LANES)
                    source = base_address + column * item_size + (start + row) * stride
                    copy_transposed(dtype_code, source, stride, destination + column * pitch + 8 * row, pitch)
        for column in range(run_length):
            source = layout[variable + column, ADDRESS] + (start + copied_rows) * stride
            if allow_in_place and dtype_code == FLOAT64 and stride == 8 and copied_rows == 0:
                addresses[variable + column] = source
            else:
                addresses[variable + column] = destination + column * pitch
                copy_column(
                    dtype_code, source, stride, destination + column * pitch + 8 * copied_rows, row_count - copied_rows
                )
        variable += run_length


@jit_helper
def _mark_skipped(addresses: IndexArray, is_skipped: BoolArray, weights: FloatArray) -> int:
    """Flag rows with a missing value or no positive weight. Give those and the padding weight 0, and count them."""
    weights_address = get_address(weights)
    for offset in range(0, weights.nbytes, VECTOR_BYTES):
        weight = load(weights_address + offset)
        nan_check = subtract(weight, weight)  # x − x is NaN unless x is finite
        for source in addresses:
            nan_check = add(nan_check, subtract(load(source + offset), load(source + offset)))
        store(weights_address + offset, add(weight, nan_check))
    skipped_count = len(weights) - len(is_skipped)
    for row in range(len(is_skipped)):
        skip_row = is_skipped[row] | (not weights[row] > 0.0)
        is_skipped[row], weights[row] = skip_row, 0.0 if skip_row else weights[row]
        skipped_count += skip_row
    for row in range(len(is_skipped), len(weights)):
        weights[row] = 0.0
    return skipped_count


@jit_helper
def _shift_and_scale(
    addresses: IndexArray,
    origin: FloatArray,
    buffer: Address,
    pitch: int,
    byte_count: int,
    low_offset: int,
    ranges: Address,
    is_masked: bool,
) -> bool:
    """Write (x − shift) × scale, and each lane's range. Return whether all the values are finite.

    If `is_masked`, rows of weight 0 are written as zeros, and are excluded from the ranges.
    """
    nan_check = splat(0.0)
    for variable in range(len(addresses)):
        source, destination = addresses[variable], buffer + (variable + 1) * pitch
        shift = splat(origin[0, variable])
        negated_shift = splat(-origin[0, variable])
        scale = splat(origin[1, variable])
        lane_minimum, lane_maximum, sums = splat(np.inf), splat(-np.inf), splat(0.0)
        for pair_offset in range(0, byte_count, 2 * VECTOR_BYTES):
            pair_sum = splat(-0.0)  # a separate sum, to shorten the dependency chain through `sums`
            for offset in (pair_offset, pair_offset + VECTOR_BYTES):
                raw = range_value = load(source + offset)
                if is_masked:
                    range_value = where_positive(load(buffer + offset), raw, splat(np.nan))
                    raw = where_positive(load(buffer + offset), raw, shift)
                lane_minimum, lane_maximum = minimum(range_value, lane_minimum), maximum(range_value, lane_maximum)
                shifted, error = _two_sum(raw, negated_shift)
                pair_sum = add(pair_sum, shifted)
                store(destination + offset, multiply(shifted, scale))
                if low_offset:
                    store(destination + low_offset + offset, multiply(error, scale))
            sums = add(sums, pair_sum)
        nan_check = add(nan_check, subtract(sums, sums))
        store(ranges + 2 * variable * VECTOR_BYTES, lane_minimum)
        store(ranges + (2 * variable + 1) * VECTOR_BYTES, lane_maximum)
    return bool(sum_lanes(nan_check) == 0.0)


@jit_helper
def _multiply_columns(destination: Address, a: Address, b: Address, byte_count: int, low_offset: int) -> None:
    for offset in range(0, byte_count, VECTOR_BYTES):
        if low_offset:
            high, low = _multiply_extended(
                load(a + offset), load(a + low_offset + offset), load(b + offset), load(b + low_offset + offset)
            )
            store(destination + low_offset + offset, low)
        else:
            high = multiply(load(a + offset), load(b + offset))
        store(destination + offset, high)


@jit_helper
def _compute_products(
    products: IndexArray, first_product: int, buffer: Address, pitch: int, byte_count: int, low_offset: int
) -> None:
    for index in range(products.shape[1]):
        parent, factor = buffer + products[0, index] * pitch, buffer + products[1, index] * pitch
        _multiply_columns(buffer + (first_product + index) * pitch, parent, factor, byte_count, low_offset)


@jit_helper
def _load_four(address: Address, pitch: int) -> Quad:
    return load(address), load(address + pitch), load(address + 2 * pitch), load(address + 3 * pitch)


@jit_helper
def _store_four(address: Address, values: Quad) -> None:
    for index in range(len(values)):
        store(address + index * VECTOR_BYTES, values[index])


@jit_helper
def _add_products(sums: Quad, a: Vector, b: Quad) -> Quad:
    return (
        multiply_add(a, b[0], sums[0]),
        multiply_add(a, b[1], sums[1]),
        multiply_add(a, b[2], sums[2]),
        multiply_add(a, b[3], sums[3]),
    )


@jit_helper
def _sum_tile(
    a: Address,
    b: Address,
    row_count: int,
    pitch: int,
    byte_count: int,
    out: Address,
    prefetch_addresses: tuple[Address, Address],
    prefetch_shift: int,
) -> None:
    """Sixteen sums and their operands need 21 registers. With fewer, the tile is summed in two halves."""
    zero = splat(0.0)
    for first_row in range(0, row_count, TILE_ROWS):
        s0 = s1 = s2 = s3 = (zero, zero, zero, zero)
        left = a + first_row * pitch
        for offset in range(0, byte_count, VECTOR_BYTES):
            prefetch((prefetch_addresses[1] if first_row else prefetch_addresses[0]) + (offset >> prefetch_shift))
            right = _load_four(b + offset, pitch)
            s0 = _add_products(s0, load(left + offset), right)
            s1 = _add_products(s1, load(left + pitch + offset), right)
            if TILE_ROWS == TILE:
                prefetch(prefetch_addresses[1] + (offset >> prefetch_shift))
                s2 = _add_products(s2, load(left + 2 * pitch + offset), right)
                s3 = _add_products(s3, load(left + 3 * pitch + offset), right)
        if TILE_ROWS == TILE:
            store_lane_sums(out, s0, s1, s2, s3)
        else:
            store_lane_sums(out + 8 * TILE * first_row, s0, s1)


@jit_helper
def _sum_diagonal_tile(
    a: Address,
    pitch: int,
    byte_count: int,
    out: Address,
    prefetch_addresses: tuple[Address, Address],
    prefetch_shift: int,
) -> None:
    """Sum only the lower triangle: the compiler eliminates the products that aren't stored."""
    zero = splat(0.0)
    s0 = s1 = s2 = s3 = (zero, zero, zero, zero)
    for offset in range(0, byte_count, VECTOR_BYTES):
        prefetch(prefetch_addresses[0] + (offset >> prefetch_shift))
        prefetch(prefetch_addresses[1] + (offset >> prefetch_shift))
        values = _load_four(a + offset, pitch)
        s0, s1 = _add_products(s0, values[0], values), _add_products(s1, values[1], values)
        s2, s3 = _add_products(s2, values[2], values), _add_products(s3, values[3], values)
    store_lane_sums(out, (s0[0], zero, zero, zero), (s1[0], s1[1], zero, zero), (s2[0], s2[1], s2[2], zero), s3)


@jit_helper
def _add_product_extended(sums: Pair, a: Vector, a_low: Vector, b: Address, low_offset: int) -> Pair:
    """The running sum starts at a bias that dominates it, so each addition's rounding error is known exactly."""
    right = load(b)
    running_sum = multiply_add(a, right, sums[0])
    error = multiply_subtract(a, right, subtract(running_sum, sums[0]))
    return running_sum, add(sums[1], multiply_add(a, load(b + low_offset), multiply_add(a_low, right, error)))


@jit_helper
def _renormalize(sums: Pair) -> Pair:
    """Carry the low part into the high part, before its own rounding error can grow."""
    running_sum = add(sums[0], sums[1])
    return running_sum, subtract(sums[1], subtract(running_sum, sums[0]))


@jit_helper
def _remove_bias(sums: Pair, bias: Vector, total_bias: float) -> Pair:
    """Return the lanes' sums, with the high parts rounded to a common exponent so that they add exactly."""
    high, common_bias = subtract(sums[0], bias), splat(total_bias)
    rounded_high = subtract(add(high, common_bias), common_bias)
    return rounded_high, add(sums[1], subtract(high, rounded_high))


@jit_helper
def _sum_extended_tile_row(
    a: Address,
    b: Address,
    pitch: int,
    byte_count: int,
    low_offset: int,
    norms: tuple[Address, Address],
    out: Address,
    prefetch_address: Address,
) -> None:
    """By Cauchy–Schwarz, sums that start at a bias of 3‖a‖‖b‖ stay within a factor of 2."""
    zero, a_norms, b_norms = splat(0.0), norms[0], norms[1]
    lane_factor, total_factor = multiply(load(a_norms), splat(3.0)), 3.0 * load_scalar(a_norms + VECTOR_BYTES)
    b_lane_norms = _load_four(b_norms, NORM_BYTES)
    bias0 = multiply(lane_factor, b_lane_norms[0])
    bias1 = multiply(lane_factor, b_lane_norms[1])
    bias2 = multiply(lane_factor, b_lane_norms[2])
    bias3 = multiply(lane_factor, b_lane_norms[3])
    s0, s1, s2, s3 = (bias0, zero), (bias1, zero), (bias2, zero), (bias3, zero)
    for offset in range(0, byte_count, VECTOR_BYTES):  # an inner loop would be unrolled, and spill registers
        prefetch(prefetch_address + offset)
        left, left_low = load(a + offset), load(a + low_offset + offset)
        s0 = _add_product_extended(s0, left, left_low, b + offset, low_offset)
        s1 = _add_product_extended(s1, left, left_low, b + pitch + offset, low_offset)
        s2 = _add_product_extended(s2, left, left_low, b + 2 * pitch + offset, low_offset)
        s3 = _add_product_extended(s3, left, left_low, b + 3 * pitch + offset, low_offset)
        if (offset + VECTOR_BYTES) % (STEPS_PER_CARRY * VECTOR_BYTES) == 0:
            s0, s1, s2, s3 = _renormalize(s0), _renormalize(s1), _renormalize(s2), _renormalize(s3)
    b_total_norms = b_norms + VECTOR_BYTES
    s0 = _remove_bias(s0, bias0, total_factor * load_scalar(b_total_norms))
    s1 = _remove_bias(s1, bias1, total_factor * load_scalar(b_total_norms + NORM_BYTES))
    s2 = _remove_bias(s2, bias2, total_factor * load_scalar(b_total_norms + 2 * NORM_BYTES))
    s3 = _remove_bias(s3, bias3, total_factor * load_scalar(b_total_norms + 3 * NORM_BYTES))
    store_lane_sums(out, (s0[0], s1[0], s2[0], s3[0]))
    store_lane_sums(out + TILE_BYTES, (s0[1], s1[1], s2[1], s3[1]))


@jit_helper
def _add_gram(
    layout: IndexArray,
    next_row: int,
    monomial_count: int,
    buffer: Address,
    pitch: int,
    byte_count: int,
    low_offset: int,
    partial_gram: FloatArray,
    out: Address,
) -> None:
    """Add the chunk's products to `partial_gram`: (parts, tiles, 16), the lower triangle in column order."""
    tiles_per_side, norms = -(-monomial_count // TILE), out + 2 * TILE_BYTES
    for column in range(tiles_per_side * TILE if low_offset else 0):
        squares = splat(0.0)
        for address in range(buffer + column * pitch, buffer + column * pitch + byte_count, VECTOR_BYTES):
            squares = multiply_add(load(address), load(address), squares)
        store(norms + column * NORM_BYTES, sqrt(squares))
        store(norms + column * NORM_BYTES + VECTOR_BYTES, np.sqrt(sum_lanes(squares)))
    # Meanwhile the next chunk is prefetched, each variable over 2**prefetch_shift tiles.
    prefetch_shift, tile_counter, last_index = 0, 0, len(layout) - 1
    while (len(layout) + 1) // 2 << (prefetch_shift + 1) <= partial_gram.shape[1] and prefetch_shift < 5:
        prefetch_shift += 1
    panel_tiles = max(PANEL_BYTES // (TILE * pitch * (2 if low_offset else 1)), 1)
    for panel_start in range(0, tiles_per_side, panel_tiles):
        for i in range(min(panel_start + panel_tiles, tiles_per_side)):
            for j in range(max(i, panel_start), min(panel_start + panel_tiles, tiles_per_side)):
                a, b = buffer + j * TILE * pitch, buffer + i * TILE * pitch
                destination = get_address(partial_gram) + TILE_BYTES * (i * tiles_per_side - i * (i + 1) // 2 + j)
                row_count = min(monomial_count - j * TILE, TILE)  # the padding's sums are never read
                if low_offset:
                    for row in range(row_count):
                        norm_addresses = norms + (TILE * j + row) * NORM_BYTES, norms + TILE * i * NORM_BYTES
                        prefetch_address = (
                            layout[min(tile_counter, last_index), PREFETCH_ADDRESS]
                            + next_row * layout[min(tile_counter, last_index), STRIDE]
                        )
                        _sum_extended_tile_row(
                            a + row * pitch,
                            b,
                            pitch,
                            byte_count,
                            low_offset,
                            norm_addresses,
                            out + 8 * TILE * row,
                            prefetch_address,
                        )
                        tile_counter += 1
                    for offset in range(0, TILE_BYTES, VECTOR_BYTES):
                        _add_double_double(
                            destination + offset,
                            partial_gram.strides[0],
                            load(out + offset),
                            load(out + TILE_BYTES + offset),
                        )
                    continue
                first = min(2 * (tile_counter >> prefetch_shift), last_index)
                second = min(2 * (tile_counter >> prefetch_shift) + 1, last_index)
                prefetch_offset = (tile_counter & ((1 << prefetch_shift) - 1)) * (byte_count >> prefetch_shift)
                prefetch_addresses = (
                    layout[first, PREFETCH_ADDRESS] + next_row * layout[first, STRIDE] + prefetch_offset,
                    layout[second, PREFETCH_ADDRESS] + next_row * layout[second, STRIDE] + prefetch_offset,
                )
                if i == j:
                    _sum_diagonal_tile(a, pitch, byte_count, out, prefetch_addresses, prefetch_shift)
                else:
                    _sum_tile(a, b, row_count, pitch, byte_count, out, prefetch_addresses, prefetch_shift)
                tile_counter += 1
                for offset in range(0, TILE_BYTES, VECTOR_BYTES):
                    store(destination + offset, add(load(destination + offset), load(out + offset)))


@jit_helper
def _flush_partial_gram(partial_gram: FloatArray, gram: FloatArray) -> None:
    partial_address, gram_address = get_address(partial_gram), get_address(gram)
    for offset in range(0, partial_gram.strides[0], VECTOR_BYTES):
        if len(partial_gram) == 2:
            _add_double_double(
                gram_address + offset,
                gram.strides[0],
                load(partial_address + offset),
                load(partial_address + partial_gram.strides[0] + offset),
            )
            store(partial_address + partial_gram.strides[0] + offset, splat(0.0))
        else:
            store(gram_address + offset, add(load(gram_address + offset), load(partial_address + offset)))
        store(partial_address + offset, splat(0.0))


@jit_helper
def _add_triple_double(destination: Address, low_offset: int, value: Vector, value_low: Vector) -> None:
    """A triple-double `+=` in memory, for sums so long that a double-double's rounding errors would accumulate."""
    high, error = _two_sum(load(destination), value)
    middle, first_error = _two_sum(load(destination + low_offset), error)
    middle, second_error = _two_sum(middle, value_low)
    store(destination, high)
    store(destination + low_offset, middle)
    store(destination + 2 * low_offset, add(load(destination + 2 * low_offset), add(first_error, second_error)))


@jit_helper
def _add_grouped_sums(
    descriptor: IndexArray,
    pairs: IndexArray,
    start: int,
    row_count: int,
    buffer: Address,
    pitch: int,
    low_offset: int,
    scratch: Address,
) -> None:
    """Compute products along the rows, then transpose them, so that a cell's sums are updated a vector at a time.

    A cell holds `descriptor[PART_COUNT]` arrays of sums, high parts first.
    """
    # Read into locals, because the compiler can't prove that stores by address don't alias the arrays.
    codes = descriptor[CODES_ADDRESS] + 8 * start
    sums = descriptor[SUMS_ADDRESS]
    part_count = descriptor[PART_COUNT]
    part_bytes = 8 * (descriptor[END_PAIR] - descriptor[FIRST_PAIR])
    left_indices = get_address(pairs) + 8 * descriptor[FIRST_PAIR]
    right_indices = get_address(pairs) + pairs.strides[0] + 8 * descriptor[FIRST_PAIR]
    block_bytes, transposed = LANES * VECTOR_BYTES, scratch + 2 * LANES * VECTOR_BYTES
    for first_row in range(0, row_count, LANES):
        for offset in range(0, part_bytes, VECTOR_BYTES):
            for lane in range(LANES):
                a = buffer + 8 * first_row + load_int64(left_indices + offset + 8 * lane) * pitch
                b = buffer + 8 * first_row + load_int64(right_indices + offset + 8 * lane) * pitch
                high, low = _multiply_extended(load(a), load(a + low_offset), load(b), load(b + low_offset))
                store(scratch + lane * VECTOR_BYTES, high)
                if low_offset:
                    store(scratch + block_bytes + lane * VECTOR_BYTES, low)
            copy_transposed(FLOAT64, scratch, VECTOR_BYTES, transposed + offset, 2 * part_bytes)
            if low_offset:
                copy_transposed(
                    FLOAT64, scratch + block_bytes, VECTOR_BYTES, transposed + part_bytes + offset, 2 * part_bytes
                )
        for row in range(first_row, min(first_row + LANES, row_count)):
            if load_scalar(buffer + 8 * row) == 0.0:  # skipped
                continue
            cell = sums + load_int64(codes + 8 * row) * part_count * part_bytes
            products = transposed + (row - first_row) * 2 * part_bytes
            for offset in range(0, part_bytes, VECTOR_BYTES):
                low = load(products + part_bytes + offset) if low_offset else splat(0.0)
                if part_count == 3:
                    _add_triple_double(cell + offset, part_bytes, load(products + offset), low)
                else:
                    _add_double_double(cell + offset, part_bytes, load(products + offset), low)


@jit_kernel
def accumulate(
    layout: IndexArray,
    origin: FloatArray,
    products: IndexArray,
    weights: Address,
    is_skipped: BoolArray,
    grouped_sums: IndexArray,
    pairs: IndexArray,
    workspace: FloatArray,
    chunk_rows: int,
    ranges: FloatArray,
    partial_gram: FloatArray,
    gram: FloatArray,
    addresses: IndexArray,
    scratch: FloatArray,
    grouped_scratch: Address,
) -> None:
    """`workspace` is the buffer, (parts, monomials, padded chunk rows). `ranges` is (2, variables, 2, LANES)."""
    buffer, pitch, byte_count = get_address(workspace), workspace.strides[1], 8 * chunk_rows
    low_offset = workspace.strides[0] if len(workspace) == 2 else 0
    variable_count, total_rows = len(layout), len(is_skipped)
    monomial_count = 1 + variable_count + products.shape[1]
    running_ranges, chunk_ranges = get_address(ranges), get_address(ranges) + ranges.strides[0]
    had_no_skips = True  # in the previous chunk
    for start in range(0, total_rows, chunk_rows):
        row_count = min(chunk_rows, total_rows - start)
        # Monomial 0 holds each row's weight for now, or 0 where the row is skipped.
        skipped_count = 0
        for row in range(row_count):
            skipped_count += is_skipped[np.uint64(start + row)]
        try_unmasked = had_no_skips and row_count == chunk_rows and not skipped_count
        for offset in range(0, byte_count, VECTOR_BYTES):
            store(buffer + offset, splat(1.0))
        if weights:
            copy_column(FLOAT64, weights + 8 * start, 8, buffer, row_count)
            nan_check = splat(0.0)
            for offset in range(0, byte_count, VECTOR_BYTES):
                weight = load(buffer + offset)
                nan_check = add(nan_check, where_positive(weight, subtract(weight, weight), splat(np.nan)))
            try_unmasked = try_unmasked and sum_lanes(nan_check) == 0.0
        _gather_variables(layout, start, row_count, buffer, pitch, addresses, row_count == chunk_rows)
        for attempt in range(0 if try_unmasked else 1, 2):
            if attempt:
                if try_unmasked:  # the first attempt has overwritten the raw values
                    _gather_variables(layout, start, row_count, buffer, pitch, addresses, True)
                had_no_skips = (
                    _mark_skipped(addresses, is_skipped[start : start + row_count], workspace[0, 0, :chunk_rows]) == 0
                )
            if _shift_and_scale(addresses, origin, buffer, pitch, byte_count, low_offset, chunk_ranges, attempt == 1):
                break
        for offset in range(0, ranges.strides[0], 2 * VECTOR_BYTES):
            store(running_ranges + offset, minimum(load(chunk_ranges + offset), load(running_ranges + offset)))
            store(
                running_ranges + offset + VECTOR_BYTES,
                maximum(load(chunk_ranges + offset + VECTOR_BYTES), load(running_ranges + offset + VECTOR_BYTES)),
            )
        _compute_products(products, variable_count + 1, buffer, pitch, byte_count, low_offset)
        if weights:
            for offset in range(0, byte_count, VECTOR_BYTES):
                weight = load(buffer + offset)
                sqrt_weight = sqrt(weight)
                store(buffer + offset, sqrt_weight)
                if low_offset:
                    low = divide(
                        multiply_subtract(sqrt_weight, sqrt_weight, weight), multiply(sqrt_weight, splat(-2.0))
                    )
                    store(buffer + low_offset + offset, where_positive(weight, low, splat(0.0)))
            for column in range(buffer + pitch, buffer + monomial_count * pitch, pitch):
                _multiply_columns(column, column, buffer, byte_count, low_offset)
        if partial_gram.size:
            _add_gram(
                layout,
                start + chunk_rows,
                monomial_count,
                buffer,
                pitch,
                byte_count,
                low_offset,
                partial_gram,
                get_address(scratch),
            )
        for index in range(len(grouped_sums)):
            _add_grouped_sums(grouped_sums[index], pairs, start, row_count, buffer, pitch, low_offset, grouped_scratch)
        if partial_gram.size and (
            (start // chunk_rows + 1) % CHUNKS_PER_FLUSH == 0 or start + chunk_rows >= total_rows
        ):
            _flush_partial_gram(partial_gram, gram)


@jit_kernel
def unpack_tiles(tiles: FloatArray, matrix: FloatArray) -> None:
    """Expand the lower triangle of `tiles` into the symmetric `matrix`."""
    size, tile = len(matrix), 0
    for top in range(0, size, TILE):
        for left in range(top, size, TILE):
            for row in range(top, min(top + TILE, size)):
                for column in range(max(left, row), min(left + TILE, size)):
                    matrix[row, column] = matrix[column, row] = tiles[tile, (column - left) * TILE + row - top]
            tile += 1


@jit_kernel
def predict(
    layout: IndexArray,
    origin: FloatArray,
    products: IndexArray,
    coefficients: FloatArray,
    workspace: FloatArray,
    chunk_rows: int,
    addresses: IndexArray,
    out: Any,
) -> bool:
    buffer, pitch, byte_count = get_address(workspace), workspace.strides[1], 8 * chunk_rows
    variable_count, has_products = len(layout), products.shape[1] > 0
    nan_check, constant = splat(0.0), splat(coefficients[0])
    for start in range(0, len(out), chunk_rows):
        row_count = min(chunk_rows, len(out) - start)
        _gather_variables(layout, start, row_count, buffer, pitch, addresses, row_count == chunk_rows)
        destination = get_address(out) + 8 * start if row_count == chunk_rows else buffer
        for offset in range(0, byte_count, TILE * VECTOR_BYTES):  # several vectors share each variable's setup
            sums = (constant, constant, constant, constant)
            for variable in range(variable_count):
                prefetch_address = (
                    layout[variable, PREFETCH_ADDRESS] + (start + 2 * chunk_rows) * layout[variable, STRIDE] + offset
                )
                # On AVX2, prefetching slows the reads.
                for line_offset in range(0, TILE * VECTOR_BYTES if LANES == 8 else 0, CACHE_LINE_BYTES):
                    prefetch(prefetch_address + line_offset)
                raw = _load_four(addresses[variable] + offset, VECTOR_BYTES)
                shift, scale = splat(origin[0, variable]), splat(origin[1, variable])
                shifted = (
                    multiply(subtract(raw[0], shift), scale),
                    multiply(subtract(raw[1], shift), scale),
                    multiply(subtract(raw[2], shift), scale),
                    multiply(subtract(raw[3], shift), scale),
                )
                sums = _add_products(sums, splat(coefficients[variable + 1]), shifted)
                if has_products:
                    _store_four(buffer + (variable + 1) * pitch + offset, shifted)
            for index in range(products.shape[1]):
                parent, factor = buffer + products[0, index] * pitch, buffer + products[1, index] * pitch
                product = buffer + (variable_count + 1 + index) * pitch + offset
                _multiply_columns(product, parent + offset, factor + offset, TILE * VECTOR_BYTES, 0)
                sums = _add_products(
                    sums, splat(coefficients[variable_count + 1 + index]), _load_four(product, VECTOR_BYTES)
                )
            _store_four(destination + offset, sums)
            if row_count == chunk_rows:
                for vector in sums:
                    nan_check = add(nan_check, subtract(vector, vector))
        for row in range(row_count if row_count < chunk_rows else 0):
            out[start + row] = workspace[0, 0, row]
            nan_check = add(nan_check, splat(out[start + row] - out[start + row]))
    return bool(sum_lanes(nan_check) == 0.0)
