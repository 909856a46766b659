"""Teaching Numba to compile the functions of `_simd`, and arithmetic, on vectors of lanes.

Importing this module registers three types: a block of problems, lanes, and a column. Each
operation then has a *typer*, which gives the type of its result or None, and a *lowering*, which
emits its LLVM instructions. LLVM maps the vectors onto whatever registers the machine has.

Nothing here names a pointer type or asks what a pointer points to. Pointer types come from Numba,
and each load and each address states its own element type, so the code is the same whether LLVM's
pointers are opaque or not.
"""

import math
import operator
from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.registry import cpu_target
from numba.core.typing import Signature
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from skl2emg._compute import _simd
from skl2emg._compute._simd import WIDTH

Values = Sequence[ir.Value]
Emitter = Callable[..., ir.Value]
"""Takes a builder and vectors, and emits the instruction that combines them."""

_INDEX = ir.IntType(64)

# The layouts of a column, by where lane l of its entry i lies.
_PACKED = "packed"  # At i WIDTH + l: scratch.
_STRIDED = "strided"  # At i stride + l: neighbouring columns of an array.
_GATHERED = "gathered"  # At i + starts[l].
_SCALAR = "scalar"  # At i stride, and there is one lane: a thread of a GPU.


# Types


class _Block(types.Type):
    """The first of WIDTH neighbouring problems."""


class _Lanes(types.Type):
    """WIDTH floats, or half as many."""

    def __init__(self, dtype: types.Float, width: int = WIDTH) -> None:
        self.dtype = dtype
        self.width = width
        super().__init__(f"Lanes({dtype}, {width})")

    def unify(self, context: object, other: types.Type) -> "_Lanes | None":
        # This lets a sum start as ``total = 0.0``.
        return _common_lanes(self, other)


class _Column(types.Type):
    """A pointer to the first entry, and either the stride or a pointer to the starts."""

    def __init__(self, dtype: types.Float, layout: str, width: int = WIDTH) -> None:
        self.dtype = dtype
        self.layout = layout
        self.entry = dtype if layout == _SCALAR else _Lanes(dtype, width)
        super().__init__(f"Column({dtype}, {layout}, {width})")


_BLOCK = _Block("Block")


def _element(dtype: types.Float) -> ir.Type:
    return ir.DoubleType() if dtype == types.float64 else ir.FloatType()


def _vector(dtype: types.Float, width: int = WIDTH) -> ir.VectorType:
    return ir.VectorType(_element(dtype), width)


@register_model(_Block)
class _BlockModel(models.PrimitiveModel):
    def __init__(self, manager: object, typ: _Block) -> None:
        super().__init__(manager, typ, _INDEX)


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: object, typ: _Lanes) -> None:
        super().__init__(manager, typ, _vector(typ.dtype, typ.width))


@register_model(_Column)
class _ColumnModel(models.StructModel):
    def __init__(self, manager: object, typ: _Column) -> None:
        steps = types.CPointer(types.int64) if typ.layout == _GATHERED else types.int64
        super().__init__(manager, typ, [("first", types.CPointer(typ.dtype)), ("steps", steps)])


def _common_lanes(*operands: types.Type) -> _Lanes | None:
    """Return the widest lanes among the operands. Plain numbers adapt to them."""
    lanes = [typ for typ in operands if isinstance(typ, _Lanes)]
    if lanes and all(isinstance(typ, _Lanes | types.Number) for typ in operands):
        return max(lanes, key=lambda typ: typ.dtype.bitwidth)
    return None


@lower_cast(types.Number, _Lanes)
def _broadcast(
    context: BaseContext,
    builder: ir.IRBuilder,
    source: types.Type,
    target: types.Type,
    value: ir.Value,
) -> ir.Value:
    """Put a number into every lane of any vector type that has a ``dtype``."""
    scalar = context.cast(builder, value, source, target.dtype)
    in_first_lane = builder.insert_element(context.get_constant_null(target), scalar, _INDEX(0))
    zeros = ir.VectorType(ir.IntType(32), in_first_lane.type.count)(None)
    return builder.shuffle_vector(in_first_lane, in_first_lane, zeros)


@lower_cast(_Lanes, _Lanes)
def _change_precision(
    context: BaseContext, builder: ir.IRBuilder, source: _Lanes, target: _Lanes, value: ir.Value
) -> ir.Value:
    change = builder.fpext if target.dtype == types.float64 else builder.fptrunc
    return change(value, _vector(target.dtype, target.width))


def _typed(function: Callable[..., object], typer: Callable[..., types.Type | None]) -> None:
    """Register the typer of a function. Numba reads its parameters, so they cannot be starred."""
    type_callable(function)(lambda context: typer)


# Arithmetic


def _define(emit: Emitter, arity: int, *functions: Callable[..., object]) -> None:
    """Teach Numba to apply functions of one or two numbers to lanes."""

    def lower(
        context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values
    ) -> ir.Value:
        vectors = [context.cast(builder, x, typ, sig.return_type) for x, typ in zip(args, sig.args)]
        return emit(builder, *vectors)

    for function in functions:
        if arity == 1:
            _typed(function, lambda a: _common_lanes(a))
            lower_builtin(function, _Lanes)(lower)
        else:
            _typed(function, lambda a, b: _common_lanes(a, b))
            lower_builtin(function, _Lanes, _Lanes)(lower)
            lower_builtin(function, _Lanes, types.Number)(lower)
            lower_builtin(function, types.Number, _Lanes)(lower)


def _instruction(name: str) -> Emitter:
    # "contract" lets a product and a sum fuse into one instruction.
    return lambda builder, *vectors: getattr(builder, name)(*vectors, flags=["contract"])


def _llvm_function(name: str) -> Emitter:
    def emit(builder: ir.IRBuilder, *vectors: ir.Value) -> ir.Value:
        vector = vectors[0].type
        signature = ir.FunctionType(vector, [vector] * len(vectors))
        symbol = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
        function = cgutils.get_or_insert_function(builder.module, signature, symbol)
        return builder.call(function, vectors)

    return emit


def _second_if(comparison: str) -> Emitter:
    # As in Python's min and max, the first operand stays if either is NaN.
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, b, a), b, a)


_define(_instruction("fadd"), 2, operator.add, operator.iadd)
_define(_instruction("fsub"), 2, operator.sub, operator.isub)
_define(_instruction("fmul"), 2, operator.mul, operator.imul)
_define(_instruction("fdiv"), 2, operator.truediv, operator.itruediv)
_define(_instruction("fneg"), 1, operator.neg)
_define(_llvm_function("sqrt"), 1, math.sqrt, _simd.sqrt)
_define(_llvm_function("log"), 1, math.log)
_define(_llvm_function("exp"), 1, math.exp)
_define(_llvm_function("copysign"), 2, math.copysign)
_define(_second_if("<"), 2, min)
_define(_second_if(">"), 2, max)

_typed(_simd.sqrt, lambda value: value if isinstance(value, types.Float) else None)
_typed(_simd.lanes_at_least, lambda lanes, least: types.uint64)
_typed(_simd.lowest_bit, lambda bits: types.intp)


@lower_builtin(_simd.sqrt, types.Float)
def _sqrt(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    return context.get_function(math.sqrt, sig)(builder, args)


@lower_builtin(_simd.lanes_at_least, _Lanes, types.Any)
def _lanes_at_least(
    context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values
) -> ir.Value:
    lanes_type, least_type = sig.args
    least = context.cast(builder, args[1], least_type, lanes_type)
    flags = builder.fcmp_ordered(">=", args[0], least)
    return builder.zext(builder.bitcast(flags, ir.IntType(WIDTH)), _INDEX)


@lower_builtin(_simd.lowest_bit, types.uint64)
def _lowest_bit(
    context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values
) -> ir.Value:
    return builder.cttz(args[0], cgutils.true_bit)


# Making columns


def _column_type(array: types.Array, problem: types.Type, layout: str) -> _Column | None:
    if array.layout != "C":
        return None
    if problem == _BLOCK:
        return _Column(array.dtype, layout)
    return _Column(array.dtype, _SCALAR) if isinstance(problem, types.Integer) else None


_typed(_simd.lanes_from, lambda first: _BLOCK)
_typed(_simd.scratch, lambda array: _Column(array.dtype, _PACKED))
_typed(_simd.stretch, lambda array, start: _column_type(array, _BLOCK, _PACKED))
_typed(_simd.column, lambda array, problem, shift: _column_type(array, problem, _STRIDED))
_typed(_simd.starting_at, lambda flat, starts, problem: _column_type(flat, problem, _GATHERED))


def _advance(builder: ir.IRBuilder, pointer: ir.Value, element: ir.Type, by: ir.Value) -> ir.Value:
    return builder.gep(pointer, [by], inbounds=True, source_etype=element)


@lower_builtin(_simd.lanes_from, types.Integer)
def _lanes_from(
    context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values
) -> ir.Value:
    return context.cast(builder, args[0], sig.args[0], types.int64)


@lower_builtin(_simd.scratch, types.Array)
def _scratch(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    array = context.make_array(sig.args[0])(context, builder, args[0])
    return cgutils.make_anonymous_struct(builder, [array.data, _INDEX(WIDTH)])


@lower_builtin(_simd.stretch, types.Array, types.Integer)
def _stretch(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    array = context.make_array(sig.args[0])(context, builder, args[0])
    first = _advance(builder, array.data, _element(sig.return_type.dtype), args[1])
    return cgutils.make_anonymous_struct(builder, [first, _INDEX(WIDTH)])


@lower_builtin(_simd.column, types.Array, types.Any, types.Integer)
def _column(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    array = context.make_array(sig.args[0])(context, builder, args[0])
    shift = context.cast(builder, args[2], sig.args[2], types.int64)
    element = _element(sig.return_type.dtype)
    first = _advance(builder, array.data, element, builder.add(args[1], shift))
    stride = builder.extract_value(array.shape, 1)
    return cgutils.make_anonymous_struct(builder, [first, stride])


@lower_builtin(_simd.starting_at, types.Array, types.Array, types.Any)
def _starting_at(
    context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values
) -> ir.Value:
    flat = context.make_array(sig.args[0])(context, builder, args[0])
    starts = context.make_array(sig.args[1])(context, builder, args[1])
    own_starts = _advance(builder, starts.data, _INDEX, args[2])
    if sig.return_type.layout == _GATHERED:
        return cgutils.make_anonymous_struct(builder, [flat.data, own_starts])
    start = builder.load(own_starts, typ=_INDEX)
    first = _advance(builder, flat.data, _element(sig.return_type.dtype), start)
    return cgutils.make_anonymous_struct(builder, [first, _INDEX(1)])


def _halves_type(source: types.Type) -> types.UniTuple:
    if isinstance(source, _Column) and source.layout in (_PACKED, _STRIDED):
        _, _, features = cpu_target.target_context.codegen().magic_tuple()
        fits_one_register = source.dtype == types.float32 and "+avx512f" in features
        if not fits_one_register:
            return types.UniTuple(_Column(source.dtype, source.layout, WIDTH // 2), 2)
    return types.UniTuple(source, 1)


_typed(_simd.halves, _halves_type)


@lower_builtin(_simd.halves, types.Any)
def _halves(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    parts = [args[0]]
    if len(sig.return_type) == 2:
        first = builder.extract_value(args[0], 0)
        middle = _advance(builder, first, _element(sig.args[0].dtype), _INDEX(WIDTH // 2))
        parts.append(builder.insert_value(args[0], middle, 0))
    return context.make_tuple(builder, sig.return_type, parts)


# Reading and writing columns


def _getitem_type(source: types.Type, index: types.Type) -> types.Type | None:
    if not isinstance(source, _Column):
        return None
    return source if isinstance(index, types.SliceType) else source.entry


_typed(operator.getitem, _getitem_type)
_typed(operator.setitem, lambda target, i, x: types.none if isinstance(target, _Column) else None)


def _address(builder: ir.IRBuilder, typ: _Column, column: ir.Value, index: ir.Value) -> ir.Value:
    """Return the address of the first lane of one entry, before any start is added."""
    if typ.layout != _GATHERED:
        # A constant stride lets LLVM fold the offsets of scratch into its instructions.
        stride = _INDEX(WIDTH) if typ.layout == _PACKED else builder.extract_value(column, 1)
        index = builder.mul(index, stride, flags=["nsw"])
    return _advance(builder, builder.extract_value(column, 0), _element(typ.dtype), index)


def _gather(builder: ir.IRBuilder, typ: _Column, address: ir.Value, starts: ir.Value) -> ir.Value:
    element = _element(typ.dtype)
    lanes = _vector(typ.dtype)(None)
    for lane in map(_INDEX, range(WIDTH)):
        start = builder.load(_advance(builder, starts, _INDEX, lane), typ=_INDEX)
        value = builder.load(_advance(builder, address, element, start), typ=element)
        lanes = builder.insert_element(lanes, value, lane)
    return lanes


@lower_builtin(operator.getitem, _Column, types.SliceType)
def _tail(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    start = context.make_helper(builder, sig.args[1], args[1]).start
    return builder.insert_value(args[0], _address(builder, sig.args[0], args[0], start), 0)


@lower_builtin(operator.getitem, _Column, types.Integer)
def _load(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    typ = sig.args[0]
    index = context.cast(builder, args[1], sig.args[1], types.int64)
    address = _address(builder, typ, args[0], index)
    if typ.layout == _GATHERED:
        return _gather(builder, typ, address, builder.extract_value(args[0], 1))
    address = builder.bitcast(address, context.get_value_type(types.CPointer(typ.entry)))
    # A shifted column is aligned only as its numbers are, not as a whole vector.
    alignment = typ.dtype.bitwidth // 8
    return builder.load(address, align=alignment, typ=context.get_value_type(typ.entry))


@lower_builtin(operator.setitem, _Column, types.Integer, types.Any)
def _store(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    typ = sig.args[0]
    index = context.cast(builder, args[1], sig.args[1], types.int64)
    address = _address(builder, typ, args[0], index)
    address = builder.bitcast(address, context.get_value_type(types.CPointer(typ.entry)))
    entry = context.cast(builder, args[2], sig.args[2], typ.entry)
    builder.store(entry, address, align=typ.dtype.bitwidth // 8)
    return context.get_dummy_value()
