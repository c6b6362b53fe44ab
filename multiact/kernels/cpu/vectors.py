"""A vector of 16 numbers for Numba. LLVM maps it to whatever registers the CPU has."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from multiact.kernels.cpu.compiling import intrinsic

LANES = 16
INT = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


# Emitters of LLVM code, from which the intrinsics below and the matrix tile are built.


def data_of(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return context.make_array(array_type)(context, builder, array).data


def emit_load(builder: Any, pointer: Any) -> Any:
    vector = ir.VectorType(pointer.type.pointee, LANES)
    return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=4)


def emit_store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=4)


def emit_shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(INT, len(lanes))(lanes))


def emit_splat(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, LANES)(None), scalar, INT(0))
    return emit_shuffle(builder, vector, vector, [0] * LANES)


def emit_call(builder: Any, name: str, *operands: Any) -> Any:
    vector = operands[0].type
    signature = ir.FunctionType(vector, [vector] * len(operands))
    name = f"llvm.{name}.v{LANES}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def emit_paired_multiply_add(builder: Any, a: Any, b: Any, total: Any) -> Any:
    """Each lane of `a` and `b` holds two bfloat16; both products are added to `total`."""
    words = ir.VectorType(INT, LANES)
    signature = ir.FunctionType(total.type, [total.type, words, words])
    name = "llvm.x86.avx512bf16.dpbf16ps.512"
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, [total, builder.bitcast(a, words), builder.bitcast(b, words)])


def emit_total(builder: Any, vector: Any) -> Any:
    while (half := vector.type.count // 2) >= 1:
        low = emit_shuffle(builder, vector, vector, list(range(half)))
        high = emit_shuffle(builder, vector, vector, list(range(half, 2 * half)))
        vector = builder.fadd(low, high)
    return builder.extract_element(vector, INT(0))


def _lanewise(emit: Callable[..., Any], *operands: Any) -> Any:
    """The intrinsic that applies `emit` to vectors. Plain numbers fill all lanes."""
    vector = next(operand for operand in operands if isinstance(operand, Vector))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        filled = [
            value
            if isinstance(kind, Vector)
            else emit_splat(builder, context.cast(builder, value, kind, vector.dtype))
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return emit(builder, *filled)

    return vector(*operands), generate


def _define_operator(symbol: Any, instruction: str) -> None:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b)

    apply = intrinsic(lambda _, a, b: _lanewise(emit, a, b))

    def choose(a: Any, b: Any) -> Any:
        return (lambda a, b: apply(a, b)) if Vector in (type(a), type(b)) else None

    overload(symbol, strict=False, jit_options={"forceinline": True})(choose)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The 16 numbers from a flat offset into a contiguous array. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = data_of(context, builder, array, values[0])
        return emit_load(builder, builder.gep(data, [values[1]]))

    return Vector(array.dtype)(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = data_of(context, builder, array, values[0])
        emit_store(builder, builder.gep(data, [values[1]]), values[2])

    return types.void(array, types.intp, vector), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to bring the vector at `offset` into the cache. Any offset is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.gep(data_of(context, builder, array, values[0]), [values[1]])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT, INT, INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        to_read, to_second_level, as_data = INT(0), INT(2), INT(1)
        builder.call(
            function,
            [builder.bitcast(pointer, cgutils.voidptr_t), to_read, to_second_level, as_data],
        )

    return types.void(array, types.intp), generate


@intrinsic
def zeros(_: Any, array: Any) -> Any:
    """A vector of the array's type."""
    vector = Vector(array.dtype)
    return vector(array), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    return vector.dtype(vector), lambda _, builder, __, values: emit_total(builder, values[0])


@intrinsic
def if_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    return _lanewise(emit, a, b, then, otherwise)


@intrinsic
def if_beats(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """As `if_greater`, but NaN beats every number, as it does in PyTorch's maximum."""

    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        beats = builder.or_(builder.fcmp_ordered(">", a, b), builder.fcmp_unordered("!=", a, a))
        return builder.select(beats, then, otherwise)

    return _lanewise(emit, a, b, then, otherwise)


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    return _lanewise(lambda builder, x: emit_call(builder, "sqrt", x), x)


@intrinsic
def transpose(
    _: Any, target: Any, start: Any, stride: Any, source: Any, origin: Any, pitch: Any
) -> Any:
    """Copy the 16×16 block whose rows lie `pitch` apart, transposed, to rows `stride` apart."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def rows(array_type: Any, array: Any, first: Any, step: Any) -> list[Any]:
            data = builder.gep(data_of(context, builder, array_type, array), [first])
            return [builder.gep(data, [builder.mul(step, step.type(i))]) for i in range(LANES)]

        block = [emit_load(builder, row) for row in rows(source, *values[3:])]
        half = LANES // 2
        zipped = [lane + side for lane in range(LANES) for side in (0, LANES)]
        for _ in range(4):  # four perfect shuffles of 16 rows are a transposition
            block = [
                emit_shuffle(builder, block[row], block[row + half], lanes)
                for row in range(half)
                for lanes in (zipped[:LANES], zipped[LANES:])
            ]
        for row, vector in zip(rows(target, *values[:3]), block, strict=True):
            emit_store(builder, row, vector)

    index = types.intp
    return types.void(target, index, index, source, index, index), generate
