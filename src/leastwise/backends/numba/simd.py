"""An explicit SIMD vector of float64 for Numba, so that the kernels control their register use and rounding.

Numba's auto-vectorizer needs fast-math flags, which would optimize away error-free transformations. These
operations carry no such flags. Memory is accessed by integer address, without bounds checks.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import binding, ir
from numba import config, njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

Vector = Any
Address = Any  # an integer
FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def _detect_lane_count() -> int:
    # The same features key Numba's cache, so cached code always agrees with this constant.
    features = config.CPU_FEATURES if config.CPU_FEATURES is not None else binding.get_host_cpu_features().flatten()
    return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


LANES = _detect_lane_count()
VECTOR_BYTES = 8 * LANES
FLOAT64, FLOAT32, INT64, INT32 = range(4)

_DOUBLE, _I32, _I64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_ELEMENT_TYPES = {FLOAT64: _DOUBLE, FLOAT32: ir.FloatType(), INT64: _I64, INT32: _I32}
_VECTOR = ir.VectorType(_DOUBLE, LANES)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_vector = _VectorType()


def jit_kernel(function: FunctionT, *, fastmath: set[str] | bool = False) -> FunctionT:
    """Compile a function that Python calls."""
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": fastmath}
    try:
        return cast(FunctionT, njit(function, cache=True, **options))
    except RuntimeError:  # no cache directory is writable, so each process recompiles
        return cast(FunctionT, njit(function, **options))


def jit_reassociating_kernel(function: FunctionT) -> FunctionT:
    """Compile a kernel whose sums may be reordered, so that Numba can vectorize them."""
    return jit_kernel(function, fastmath={"reassoc", "contract"})


def jit_helper(function: FunctionT) -> FunctionT:
    """Compile a function that only kernels call. Without wrappers and reference counts it compiles faster."""
    return cast(
        FunctionT, njit(function, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
    )


def _define_intrinsic(return_type: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)`, which writes LLVM instructions, callable from compiled code."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def resolve_types(typing_context: Any, *arguments: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                value = emit(builder, *cgutils.unpack_tuple(builder, values[0]))
                return context.get_dummy_value() if return_type is types.void else value

            argument_types = [types.unliteral(argument) for argument in arguments]
            return return_type(types.StarArgTuple.from_types(argument_types)), generate

        resolve_types.__name__ = emit.__name__
        return intrinsic(resolve_types)

    return decorate


@intrinsic  # type: ignore[untyped-decorator]
def get_address(typing_context: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, values[0]).data, _I64)

    return types.int64(array), generate


def _to_pointer(builder: Any, address: Any, pointee_type: Any) -> Any:
    return builder.inttoptr(address, pointee_type.as_pointer())


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _to_float64(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    return (builder.sitofp if isinstance(value.type.element, ir.IntType) else builder.fpext)(value, _VECTOR)


def _call_llvm_intrinsic(builder: Any, name: str, *values: Any) -> Any:
    signature = ir.FunctionType(_VECTOR, [_VECTOR] * len(values))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f64"), values)


def _load(builder: Any, address: Any, element_type: Any = _DOUBLE) -> Any:
    vector_type = ir.VectorType(element_type, LANES)
    return _to_float64(builder, builder.load(_to_pointer(builder, address, vector_type), align=1, typ=vector_type))


def _store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, _to_pointer(builder, address, value.type), align=1)


def _splat(builder: Any, value: Any) -> Any:
    first_lane = builder.insert_element(ir.Constant(_VECTOR, ir.Undefined), value, _I32(0))
    return _shuffle(builder, first_lane, first_lane, [0] * LANES)


def _load_scalar(builder: Any, address: Any, element_type: Any = _DOUBLE) -> Any:
    return builder.load(_to_pointer(builder, address, element_type), align=1, typ=element_type)


def _offset_address(builder: Any, address: Any, stride: Any, count: int) -> Any:
    return builder.add(address, builder.mul(stride, _I64(count)))


load = _define_intrinsic(_vector)(_load)
load_float32 = _define_intrinsic(_vector)(lambda builder, address: _load(builder, address, _ELEMENT_TYPES[FLOAT32]))
store = _define_intrinsic(types.void)(_store)  # a vector or a scalar
load_scalar = _define_intrinsic(types.float64)(_load_scalar)
load_int64 = _define_intrinsic(types.int64)(lambda builder, address: _load_scalar(builder, address, _I64))
splat = _define_intrinsic(_vector)(_splat)
add = _define_intrinsic(_vector)(lambda builder, a, b: builder.fadd(a, b))
subtract = _define_intrinsic(_vector)(lambda builder, a, b: builder.fsub(a, b))
multiply = _define_intrinsic(_vector)(lambda builder, a, b: builder.fmul(a, b))
divide = _define_intrinsic(_vector)(lambda builder, a, b: builder.fdiv(a, b))
sqrt = _define_intrinsic(_vector)(lambda builder, a: _call_llvm_intrinsic(builder, "sqrt", a))
multiply_add = _define_intrinsic(_vector)(lambda builder, a, b, c: _call_llvm_intrinsic(builder, "fma", a, b, c))
multiply_subtract = _define_intrinsic(_vector)(
    lambda builder, a, b, c: _call_llvm_intrinsic(builder, "fma", a, b, builder.fneg(c))
)
product_error = _define_intrinsic(types.float64)(  # of two scalars, given their rounded product
    lambda builder, a, b, product: builder.fma(a, b, builder.fneg(product))
)
# These three return their last argument where the first is NaN.
minimum = _define_intrinsic(_vector)(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _define_intrinsic(_vector)(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
where_positive = _define_intrinsic(_vector)(
    lambda builder, condition, a, b: builder.select(
        builder.fcmp_ordered(">", condition, ir.Constant(_VECTOR, None)), a, b
    )
)


@_define_intrinsic(types.float64)
def sum_lanes(builder: Any, value: Any) -> Any:
    while (half := value.type.count // 2) > 0:
        lower, upper = (_shuffle(builder, value, value, list(range(start, start + half))) for start in (0, half))
        value = builder.fadd(lower, upper)
    return builder.extract_element(value, _I32(0))


def _interleave(builder: Any, a: Any, b: Any, run_length: int) -> tuple[Any, Any]:
    """Swap the odd runs of `a` with the even runs of `b`: one stage of a transposition."""
    even_lanes = [lane + (LANES - run_length if lane & run_length else 0) for lane in range(LANES)]
    return _shuffle(builder, a, b, even_lanes), _shuffle(builder, a, b, [lane + run_length for lane in even_lanes])


@_define_intrinsic(types.void)
def store_lane_sums(builder: Any, address: Any, *groups: Any) -> None:
    """Sum the lanes of each vector in the tuples `groups`, and store the sums contiguously."""
    vectors = [vector for group in groups for vector in cgutils.unpack_tuple(builder, group)]
    count = len(vectors)
    vectors += [ir.Constant(_VECTOR, None)] * (-count % LANES)
    for stage in range(LANES.bit_length() - 1):
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [builder.fadd(*_interleave(builder, a, b, 1 << stage)) for a, b in pairs]
    for index, vector in enumerate(vectors):
        sums = _shuffle(builder, vector, vector, list(range(min(LANES, count))))
        _store(builder, _offset_address(builder, address, _I64(VECTOR_BYTES), index), sums)


@_define_intrinsic(types.void)
def prefetch(builder: Any, address: Any) -> None:
    pointer = _to_pointer(builder, address, ir.IntType(8))
    signature = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, [pointer, _I32(0), _I32(2), _I32(1)])  # for reading, into L2, as data


def _dispatch_on_dtype(builder: Any, dtype_code: Any, emit: Callable[[Any], None]) -> None:
    for candidate_code, element_type in _ELEMENT_TYPES.items():
        with builder.if_then(builder.icmp_signed("==", dtype_code, _I64(candidate_code))):
            emit(element_type)


@_define_intrinsic(types.void)
def copy_transposed(builder: Any, dtype_code: Any, source: Any, stride: Any, destination: Any, pitch: Any) -> None:
    """Copy a LANES × LANES block of row-major values of type `dtype_code` into columns of float64."""

    def emit(element_type: Any) -> None:
        rows = [_load(builder, _offset_address(builder, source, stride, row), element_type) for row in range(LANES)]
        for run_length in (1 << stage for stage in range(LANES.bit_length() - 1)):
            for row in (row for row in range(LANES) if not row & run_length):
                rows[row], rows[row + run_length] = _interleave(builder, rows[row], rows[row + run_length], run_length)
        for column, vector in enumerate(rows):
            _store(builder, _offset_address(builder, destination, pitch, column), vector)

    _dispatch_on_dtype(builder, dtype_code, emit)


@_define_intrinsic(types.void)
def copy_column(builder: Any, dtype_code: Any, source: Any, stride: Any, destination: Any, count: Any) -> None:
    """Copy `count` values of type `dtype_code`, `stride` bytes apart, into contiguous float64."""

    def emit(element_type: Any) -> None:
        vector_count = builder.sdiv(count, _I64(LANES))
        item_size = _I64(8 if element_type in (_DOUBLE, _I64) else 4)
        with builder.if_else(builder.icmp_signed("==", stride, item_size)) as (contiguous, strided):
            for branch in (contiguous, strided):
                with branch, cgutils.for_range(builder, vector_count) as loop:
                    start = _offset_address(builder, source, builder.mul(stride, loop.index), LANES)
                    value = (
                        _load(builder, start, element_type)
                        if branch is contiguous
                        else gather_lanes(start, element_type, LANES)
                    )
                    _store(builder, _offset_address(builder, destination, loop.index, VECTOR_BYTES), value)
        with cgutils.for_range(builder, count, start=builder.mul(vector_count, _I64(LANES))) as loop:
            value = gather_lanes(builder.add(source, builder.mul(stride, loop.index)), element_type, 1)
            _store(
                builder, _offset_address(builder, destination, loop.index, 8), builder.extract_element(value, _I32(0))
            )

    def gather_lanes(start: Any, element_type: Any, lane_count: int) -> Any:
        value = ir.Constant(ir.VectorType(element_type, LANES), None)
        for lane in range(lane_count):
            value = builder.insert_element(
                value, _load_scalar(builder, _offset_address(builder, start, stride, lane), element_type), _I32(lane)
            )
        return _to_float64(builder, value)

    _dispatch_on_dtype(builder, dtype_code, emit)
