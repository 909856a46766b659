"""Scalar-looking code that solves ``WIDTH`` problems at once.

A *lane kernel* is a function ``kernel(problem, doubles, singles, *arguments)`` that solves one
problem. Its data are columns of 2-D arrays, reached by `column`, and ``doubles`` and ``singles``
are its float64 and float32 scratch. It may loop, but it never branches on data.

On a GPU, or in plain Python, ``problem`` is an integer and values are scalars. On a CPU
``problem`` stands for ``WIDTH`` neighbouring columns, and the types below turn every value into
an LLVM vector. LLVM maps those onto whatever registers the machine has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_cast,
    models,
    register_model,
    type_callable,
)

from skl2emg._compute._arrays import Array

WIDTH = 16

Lanes: TypeAlias = Any
"""One number per problem."""

Column: TypeAlias = Any
"""One 1-D array per problem."""

_INDEX = ir.IntType(64)


def column(array: Array, problem: int, shift: int) -> Column:
    """Return the column of a C-ordered 2-D array that lies ``shift`` after the problem's own."""
    return array[:, problem + shift]


def starting_at(flat: Array, starts: Array, problem: int) -> Column:
    """Return a read-only view of a 1-D array that begins at the problem's own int64 start."""
    return flat[starts[problem] :]


def padded(n_problems: int) -> int:
    """Return the number of columns that an array needs to hold whole blocks of problems."""
    # An odd number of blocks keeps the entries of one column in different cache sets.
    return (-(-n_problems // WIDTH) | 1) * WIDTH


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """Return an uninitialised array that starts on a cache line."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(n_bytes + 64, np.uint8)
    skip = -buffer.ctypes.data % 64
    return buffer[skip : skip + n_bytes].view(dtype).reshape(shape)


# Types


class _Block(types.Type):
    """The first of WIDTH neighbouring problems."""


class _Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")

    def unify(self, context: Any, other: Any) -> Any:
        return _common(self, other)


class _Column(types.Type):
    """A pointer and a layout: "packed" scratch, "strided" rows, "gathered" starts, or "scalar"."""

    def __init__(self, dtype: Any, layout: str) -> None:
        self.dtype, self.layout = dtype, layout
        self.entry = dtype if layout == "scalar" else _Lanes(dtype)
        super().__init__(f"Column({dtype}, {layout})")


_BLOCK = _Block("Block")


def _vector(dtype: Any) -> Any:
    return ir.VectorType(ir.DoubleType() if dtype == types.float64 else ir.FloatType(), WIDTH)


def _model(kind: type, layout: Callable[[Any], Any]) -> None:
    register_model(kind)(lambda manager, typ: models.PrimitiveModel(manager, typ, layout(typ)))


def _column_layout(typ: _Column) -> Any:
    extent = _INDEX.as_pointer() if typ.layout == "gathered" else _INDEX
    return ir.LiteralStructType([_vector(typ.dtype).element.as_pointer(), extent])


_model(_Block, lambda _: _INDEX)
_model(_Lanes, lambda typ: _vector(typ.dtype))
_model(_Column, _column_layout)


def _common(*operands: Any) -> _Lanes | None:
    """Return the widest lanes among the operands. Plain numbers adapt to them."""
    lanes = [typ for typ in operands if isinstance(typ, _Lanes)]
    if lanes and all(isinstance(typ, _Lanes | types.Number) for typ in operands):
        return max(lanes, key=lambda typ: typ.dtype.bitwidth)
    return None


@lower_cast(types.Number, _Lanes)
def _broadcast(context: Any, builder: Any, source: Any, target: _Lanes, value: Any) -> Any:
    scalar = context.cast(builder, value, source, target.dtype)
    first = builder.insert_element(_vector(target.dtype)(None), scalar, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


@lower_cast(_Lanes, _Lanes)
def _convert(context: Any, builder: Any, source: _Lanes, target: _Lanes, value: Any) -> Any:
    change = builder.fpext if target.dtype == types.float64 else builder.fptrunc
    return change(value, _vector(target.dtype))


# Arithmetic


def _define(emit: Callable[..., Any], arity: int, *functions: Any) -> None:
    """Teach Numba to apply the functions to lanes, with ``emit(builder, *vectors)``."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args)
        return emit(builder, *(context.cast(builder, *p, signature.return_type) for p in pairs))

    typer = (lambda a: _common(a)) if arity == 1 else (lambda a, b: _common(a, b))
    mixes = [(_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)]
    for function in functions:
        type_callable(function)(lambda _: typer)
        for operands in [(_Lanes,)] if arity == 1 else mixes:
            lower_builtin(function, *operands)(lower)


def _instruction(name: str) -> Callable[..., Any]:
    return lambda builder, *vectors: getattr(builder, name)(*vectors, flags=["contract"])


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *vectors: Any) -> Any:
        vector = vectors[0].type
        kind = ir.FunctionType(vector, [vector] * len(vectors))
        symbol = f"llvm.{name}.v{WIDTH}{vector.element.intrinsic_name}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), vectors)

    return emit


def _choice(comparison: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, b, a), b, a)


_define(_instruction("fadd"), 2, operator.add, operator.iadd)
_define(_instruction("fsub"), 2, operator.sub, operator.isub)
_define(_instruction("fmul"), 2, operator.mul, operator.imul)
_define(_instruction("fdiv"), 2, operator.truediv, operator.itruediv)
_define(_instruction("fneg"), 1, operator.neg)
_define(_llvm("sqrt"), 1, math.sqrt)
_define(_llvm("log"), 1, math.log)
_define(_llvm("exp"), 1, math.exp)
_define(_llvm("copysign"), 2, math.copysign)
_define(_choice("<"), 2, min)
_define(_choice(">"), 2, max)


@intrinsic
def lanes_at_least(_: Any, lanes: Any, least: Any) -> Any:
    """Return an integer with one bit for each lane that reaches a bound. For CPU loops only."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = builder.fcmp_ordered(
            ">=", values[0], context.cast(builder, values[1], least, lanes)
        )
        return builder.zext(builder.bitcast(flags, ir.IntType(WIDTH)), _INDEX)

    return types.uint64(lanes, least), emit


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """Return the place of the lowest bit that is set."""
    return types.intp(bits), lambda c, builder, s, values: builder.cttz(values[0], cgutils.true_bit)


# Memory


def _data(context: Any, builder: Any, typ: Any, array: Any) -> Any:
    return context.make_array(typ)(context, builder, array).data


@intrinsic
def lanes_from(_: Any, first: Any) -> Any:
    """Return the ``problem`` that stands for WIDTH columns from ``first``."""
    return _BLOCK(types.intp), lambda context, builder, signature, values: values[0]


@intrinsic
def scratch(_: Any, array: Any) -> Any:
    """Return a (size, WIDTH) array as a column."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _data(context, builder, array, values[0])
        return cgutils.make_anonymous_struct(builder, [pointer, _INDEX(WIDTH)])

    return _Column(array.dtype, "packed")(array), emit


def _column_type(array: Any, problem: Any, layout: str) -> _Column | None:
    is_problem = problem == _BLOCK or isinstance(problem, types.Integer)
    if is_problem and array.layout == "C":
        return _Column(array.dtype, layout if problem == _BLOCK else "scalar")
    return None


type_callable(column)(
    lambda _: lambda array, problem, shift: _column_type(array, problem, "strided")
)
type_callable(starting_at)(
    lambda _: lambda flat, starts, problem: _column_type(flat, problem, "gathered")
)


@lower_builtin(column, types.Array, types.Any, types.Integer)
def _lower_column(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    shift = context.cast(builder, values[2], signature.args[2], types.intp)
    pointer = builder.gep(array.data, [builder.add(values[1], shift)])
    return cgutils.make_anonymous_struct(builder, [pointer, builder.extract_value(array.shape, 1)])


@lower_builtin(starting_at, types.Array, types.Array, types.Any)
def _lower_starting_at(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    flat, starts = (_data(context, builder, signature.args[k], values[k]) for k in (0, 1))
    own = builder.gep(starts, [values[2]])
    if signature.return_type.layout == "scalar":
        flat, own = builder.gep(flat, [builder.load(own)]), _INDEX(1)
    return cgutils.make_anonymous_struct(builder, [flat, own])


def _entry(builder: Any, typ: _Column, value: Any, index: Any) -> Any:
    """Return the address of the first lane of one entry of a column."""
    if typ.layout != "gathered":
        stride = _INDEX(WIDTH) if typ.layout == "packed" else builder.extract_value(value, 1)
        index = builder.mul(index, stride, flags=["nsw"])
    return builder.gep(builder.extract_value(value, 0), [index], inbounds=True)


@type_callable(operator.getitem)
def _type_getitem(_: Any) -> Any:
    def typer(source: Any, index: Any) -> Any:
        if not isinstance(source, _Column):
            return None
        return source if isinstance(index, types.SliceType) else source.entry

    return typer


@lower_builtin(operator.getitem, _Column, types.SliceType)
def _lower_tail(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    start = context.make_helper(builder, signature.args[1], values[1]).start
    return builder.insert_value(values[0], _entry(builder, signature.args[0], values[0], start), 0)


@lower_builtin(operator.getitem, _Column, types.Integer)
def _lower_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    typ, vector = signature.args[0], _vector(signature.args[0].dtype)
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    address = _entry(builder, typ, values[0], index)
    if typ.layout != "gathered":
        pointer = context.get_value_type(typ.entry).as_pointer()
        return builder.load(builder.bitcast(address, pointer), align=typ.dtype.bitwidth // 8)
    lanes, starts = vector(None), builder.extract_value(values[0], 1)
    for lane in map(_INDEX, range(WIDTH)):
        start = builder.load(builder.gep(starts, [lane]))
        lanes = builder.insert_element(lanes, builder.load(builder.gep(address, [start])), lane)
    return lanes


@type_callable(operator.setitem)
def _type_setitem(_: Any) -> Any:
    return lambda target, index, value: types.none if isinstance(target, _Column) else None


@lower_builtin(operator.setitem, _Column, types.Integer, types.Any)
def _lower_store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    typ = signature.args[0]
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    lanes = context.cast(builder, values[2], signature.args[2], typ.entry)
    address = builder.bitcast(_entry(builder, typ, values[0], index), lanes.type.as_pointer())
    builder.store(lanes, address, align=typ.dtype.bitwidth // 8)
    return context.get_dummy_value()
