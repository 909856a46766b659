"""Teaching Numba to compile the functions of `_choices`, in the manner of `_lowering`."""

import operator
from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import lower_builtin, lower_cast, models, register_model

from skl2emg._compute import _choices
from skl2emg._compute._lowering import Emitter, Values, _advance, _broadcast, _Lanes, _typed
from skl2emg._compute._simd import WIDTH

_INT32 = ir.IntType(32)


# Types


class _Whole(types.Type):
    """WIDTH truth values or integers."""

    def __init__(self, dtype: types.Boolean | types.Integer) -> None:
        self.dtype = dtype
        super().__init__(f"Whole({dtype})")


class _Table(types.Type):
    """A pointer to the first entry."""

    def __init__(self, dtype: types.Number) -> None:
        self.dtype = dtype
        super().__init__(f"Table({dtype})")


_FLAGS = _Whole(types.boolean)
_INTEGERS = _Whole(types.int64)
_DOUBLES = _Lanes(types.float64)


@register_model(_Whole)
class _WholeModel(models.PrimitiveModel):
    def __init__(self, manager: models.DataModel, typ: _Whole) -> None:
        super().__init__(manager, typ, ir.VectorType(manager[typ.dtype].get_value_type(), WIDTH))


register_model(_Table)(models.OpaqueModel)


def _lanes_of(dtype: types.Number) -> types.Type:
    return _INTEGERS if dtype == _INTEGERS.dtype else _Lanes(dtype)


def _common(*operands: types.Type) -> types.Type | None:
    """Return the one type among the operands that is no plain number. Those adapt to it."""
    kinds = {typ for typ in operands if not isinstance(typ, types.Number | types.Boolean)}
    return kinds.pop() if len(kinds) == 1 else None


lower_cast(types.Boolean, _Whole)(_broadcast)
lower_cast(types.Integer, _Whole)(_broadcast)


def _call(
    builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value, flags: str = ""
) -> ir.Value:
    """Call one of LLVM's own functions."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, arguments, fastmath=flags.split())


def _name_of(vector: ir.VectorType) -> str:
    return f"v{WIDTH}{vector.element.intrinsic_name}"


# Operators


def _define(kind: type, emit: Emitter, function: Callable[..., object], compares: bool) -> None:
    """Teach Numba a function of two operands, of which one may be a plain number."""

    def typer(a: types.Type, b: types.Type) -> types.Type | None:
        common = _common(a, b)
        if not isinstance(common, kind):
            return None
        return _FLAGS if compares else common

    def lower(
        context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values
    ) -> ir.Value:
        common = _common(*sig.args)
        vectors = [context.cast(builder, x, typ, common) for x, typ in zip(args, sig.args)]
        return emit(builder, *vectors)

    _typed(function, typer)
    for operands in [(kind, kind), (kind, types.Number), (types.Number, kind)]:
        lower_builtin(function, *operands)(lower)


def _comparison(instruction: Emitter, symbol: str) -> Emitter:
    return lambda builder, a, b: instruction(builder, symbol, a, b)


for _function, _emit in {
    operator.add: ir.IRBuilder.add,
    operator.sub: ir.IRBuilder.sub,
    operator.mul: ir.IRBuilder.mul,
    operator.and_: ir.IRBuilder.and_,
    operator.or_: ir.IRBuilder.or_,
    operator.ior: ir.IRBuilder.or_,
    operator.xor: ir.IRBuilder.xor,
}.items():
    _define(_Whole, _emit, _function, compares=False)

for _function, _symbol in {operator.eq: "==", operator.ne: "!=", operator.lt: "<"}.items():
    _define(_Whole, _comparison(ir.IRBuilder.icmp_signed, _symbol), _function, compares=True)

for _function, _symbol in {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
}.items():
    _define(_Lanes, _comparison(ir.IRBuilder.fcmp_ordered, _symbol), _function, compares=True)


# Choices, reductions and sets


def _widened(number: types.Type) -> types.Type:
    if isinstance(number, types.Boolean):
        return _FLAGS
    return _DOUBLES if isinstance(number, types.Float) else _INTEGERS


_typed(_choices.in_every_lane, lambda number: _widened(number))
_typed(_choices.where, lambda flags, a, b: _common(a, b) or _widened(a))
_typed(_choices.in_any_lane, lambda flags: types.boolean)
_typed(_choices.largest_lane, lambda lanes: getattr(lanes, "dtype", None))
_typed(_choices.sum_of_lanes, lambda lanes: getattr(lanes, "dtype", None))
_typed(_choices.only, lambda member: _INTEGERS)
_typed(_choices.size_of, lambda members: _DOUBLES)


@lower_builtin(_choices.in_every_lane, types.Any)
def _every(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    return context.cast(builder, args[0], sig.args[0], sig.return_type)


@lower_builtin(_choices.where, _Whole, types.Any, types.Any)
def _where(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    values = [context.cast(builder, args[k], sig.args[k], sig.return_type) for k in (1, 2)]
    return builder.select(args[0], *values)


@lower_builtin(_choices.in_any_lane, _Whole)
def _any(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    return cgutils.is_true(builder, builder.bitcast(args[0], ir.IntType(WIDTH)))


@lower_builtin(_choices.largest_lane, _Lanes)
def _largest(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    vector = args[0].type
    name = f"vector.reduce.fmax.{_name_of(vector)}"
    return _call(builder, name, vector.element, args[0], flags="nnan")


@lower_builtin(_choices.sum_of_lanes, _Lanes)
def _sum(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    vector = args[0].type
    name = f"vector.reduce.fadd.{_name_of(vector)}"
    return _call(builder, name, vector.element, vector.element(0), args[0], flags="reassoc nsz")


@lower_builtin(_choices.only, types.Any)
def _only(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    member = context.cast(builder, args[0], sig.args[0], _INTEGERS)
    return builder.shl(member.type(1), member)


@lower_builtin(_choices.size_of, _Whole)
def _size_of(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    counts = _call(builder, f"ctpop.{_name_of(args[0].type)}", args[0].type, args[0])
    # Without AVX-512, only 32-bit integers become floats in one instruction.
    counts = builder.trunc(counts, ir.VectorType(_INT32, WIDTH))
    return builder.sitofp(counts, context.get_value_type(_DOUBLES))


# Tables, and arrays that lanes index


def _entry_type(source: types.Type, index: types.Type) -> types.Type | None:
    is_flat = isinstance(source, types.Array) and source.ndim == 1 and source.layout == "C"
    if isinstance(source, _Table) or (is_flat and index == _INTEGERS):
        return _lanes_of(source.dtype)
    return None


_typed(_choices.table, lambda array: _Table(array.dtype))
_typed(operator.getitem, _entry_type)
_typed(operator.setitem, lambda target, i, x: types.none if _entry_type(target, i) else None)


@lower_builtin(_choices.table, types.Array)
def _table(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    array = context.make_array(sig.args[0])(context, builder, args[0])
    return builder.bitcast(array.data, cgutils.voidptr_t)


def _address(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    """Return the address of the one entry that all lanes ask for."""
    entry = _lanes_of(sig.args[0].dtype)
    first = builder.bitcast(args[0], context.get_value_type(types.CPointer(entry)))
    index = context.cast(builder, args[1], sig.args[1], types.int64)
    return _advance(builder, first, context.get_value_type(entry), index)


def _alignment(sig: Signature) -> int:
    return sig.args[0].dtype.bitwidth // 8


@lower_builtin(operator.getitem, _Table, types.Integer)
def _load(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    address = _address(context, builder, sig, args)
    return builder.load(address, align=_alignment(sig), typ=context.get_value_type(sig.return_type))


@lower_builtin(operator.setitem, _Table, types.Integer, types.Any)
def _store(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    entry = context.cast(builder, args[2], sig.args[2], _lanes_of(sig.args[0].dtype))
    builder.store(entry, _address(context, builder, sig, args), align=_alignment(sig))
    return context.get_dummy_value()


def _own_addresses(
    context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values
) -> tuple[ir.Value, ir.Value, ir.Value]:
    """Return each lane's own address, their alignment, and a mask of all the lanes."""
    source = sig.args[0]
    first, places = args[:2]
    if isinstance(source, _Table):
        entry_starts = builder.mul(places, places.type(WIDTH))
        places = builder.add(entry_starts, places.type(list(range(WIDTH))))
    else:
        first = context.make_array(source)(context, builder, first).data
    # The two sources' pointers become alike, because LLVM's functions are declared only once.
    first = builder.bitcast(first, context.get_value_type(types.CPointer(source.dtype)))
    addresses = _advance(builder, first, context.get_value_type(source.dtype), places)
    addresses.type = ir.VectorType(first.type, WIDTH)  # llvmlite expects a single address.
    return addresses, _INT32(_alignment(sig)), context.get_value_type(_FLAGS)(1)


def _name_of_move(kind: str, vector: ir.VectorType) -> str:
    return f"masked.{kind}.{_name_of(vector)}.v{WIDTH}p0"


@lower_builtin(operator.getitem, _Table, _Whole)
@lower_builtin(operator.getitem, types.Array, _Whole)
def _gather(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    vector = context.get_value_type(sig.return_type)
    addresses = _own_addresses(context, builder, sig, args)
    return _call(builder, _name_of_move("gather", vector), vector, *addresses, vector(None))


@lower_builtin(operator.setitem, _Table, _Whole, types.Any)
@lower_builtin(operator.setitem, types.Array, _Whole, types.Any)
def _scatter(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    entry = context.cast(builder, args[2], sig.args[2], _lanes_of(sig.args[0].dtype))
    addresses = _own_addresses(context, builder, sig, args)
    _call(builder, _name_of_move("scatter", entry.type), ir.VoidType(), entry, *addresses)
    return context.get_dummy_value()
