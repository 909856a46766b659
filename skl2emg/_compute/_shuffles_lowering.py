"""Teaching Numba to compile the functions of `_shuffles`, as `_lowering` does those of `_simd`."""

import operator
from collections.abc import Iterable, Iterator, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import lower_builtin

from skl2emg._compute import _shuffles, _simd
from skl2emg._compute._lowering import (
    _INDEX,
    _STRIDED,
    Values,
    _advance,
    _Block,
    _Column,
    _Lanes,
    _llvm_function,
    _typed,
    _vector,
)
from skl2emg._compute._shuffles import INTEGER_PRODUCTS, MAX_RUN
from skl2emg._compute._simd import WIDTH

# Moving numbers between lanes


_typed(_shuffles.deal, lambda source, n, n_rounds, target: types.none)
_typed(_shuffles.transpose_square, lambda a, b: types.none if a.dtype == b.dtype else None)
_typed(_shuffles.run_sum, lambda array, problem, i, n: _Lanes(array.dtype))


def _cases(builder: ir.IRBuilder, value: ir.Value, constants: Iterable[int]) -> Iterator[int]:
    """Yield each constant while the builder writes its branch. A shuffle needs constant places."""
    after = builder.append_basic_block()
    switch = builder.switch(value, after)
    for constant in constants:
        branch = builder.append_basic_block()
        switch.add_case(_INDEX(constant), branch)
        builder.position_at_end(branch)
        yield constant
        builder.branch(after)
    builder.position_at_end(after)


def _pick(builder: ir.IRBuilder, vectors: Values, places: Sequence[int]) -> ir.Value:
    """Return the numbers at WIDTH places of some vectors that are laid end to end."""
    mask = ir.VectorType(ir.IntType(32), WIDTH)
    picked = vectors[0]
    kept = [place % WIDTH for place in places]
    for k in range(1, len(vectors)):
        # Lanes whose place is in this vector come from it, and the others stay.
        sources = [WIDTH + p % WIDTH if p // WIDTH == k else old for p, old in zip(places, kept)]
        picked = builder.shuffle_vector(picked, vectors[k], mask(sources))
        kept = list(range(WIDTH))
    return picked


def _dealt(builder: ir.IRBuilder, vectors: Values) -> Values:
    n = len(vectors)
    if n % 2:
        return [_pick(builder, vectors, range(first, n * WIDTH, n)) for first in range(n)]
    # Dealing to two, and then each half again, takes n log n shuffles in place of n^2.
    pairs = [vectors[k : k + 2] for k in range(0, n, 2)]
    evens = _dealt(builder, [_pick(builder, pair, range(0, 2 * WIDTH, 2)) for pair in pairs])
    odds = _dealt(builder, [_pick(builder, pair, range(1, 2 * WIDTH, 2)) for pair in pairs])
    return [vector for pair in zip(evens, odds) for vector in pair]


@lower_builtin(_shuffles.deal, _Column, types.Integer, types.Integer, _Column)
def _deal(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    source_type, _, _, target_type = sig.args
    source, count, n_rounds, target = args
    entry = source_type.entry
    load = context.get_function(operator.getitem, entry(source_type, types.int64))
    store = context.get_function(operator.setitem, types.none(target_type, types.int64, entry))
    for n in _cases(builder, count, range(1, MAX_RUN + 1)):
        with cgutils.for_range(builder, n_rounds) as loop:
            first = builder.mul(loop.index, _INDEX(n))
            places = [builder.add(first, _INDEX(i)) for i in range(n)]
            vectors = [load(builder, [source, place]) for place in places]
            for place, vector in zip(places, _dealt(builder, vectors)):
                store(builder, [target, place, vector])
    return context.get_dummy_value()


@lower_builtin(_shuffles.transpose_square, types.Array, types.Array)
def _transpose_square(
    context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values
) -> ir.Value:
    element = context.get_data_type(sig.args[0].dtype)
    vector = ir.VectorType(element, WIDTH)
    alignment = context.get_abi_sizeof(element)

    def rows(typ: types.Array, value: ir.Value) -> Values:
        array = context.make_array(typ)(context, builder, value)
        stride = builder.extract_value(array.strides, 0)
        offsets = [builder.mul(stride, _INDEX(i)) for i in range(WIDTH)]
        return [cgutils.pointer_add(builder, array.data, k, vector.as_pointer()) for k in offsets]

    sources, targets = map(rows, sig.args, args)
    vectors = [builder.load(address, align=alignment, typ=vector) for address in sources]
    for transposed, address in zip(_dealt(builder, vectors), targets):
        builder.store(transposed, address, align=alignment)
    return context.get_dummy_value()


def _runs(builder: ir.IRBuilder, pair: Values, n: int) -> Values:
    """Return the sums of n numbers from each place of two vectors, as far as those reach."""
    if n == 1:
        return pair
    firsts = _runs(builder, pair, n // 2)
    seconds = _runs(builder, pair, n - n // 2) if n % 2 else firsts
    places = range(n // 2, n // 2 + WIDTH)
    moved = [_pick(builder, seconds, places), _pick(builder, [seconds[1]] * 2, places)]
    return [builder.fadd(first, second) for first, second in zip(firsts, moved)]


@lower_builtin(_shuffles.run_sum, types.Array, _Block, types.Integer, types.Integer)
def _run_sum(context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values) -> ir.Value:
    array, problem, i, count = args
    column_type = _Column(sig.return_type.dtype, _STRIDED)
    make = context.get_function(_simd.column, column_type(*sig.args[:2], types.int64))
    load = context.get_function(operator.getitem, sig.return_type(column_type, types.int64))
    # Two aligned loads and a few shuffles beat n loads that straddle cache lines.
    pair = [load(builder, [make(builder, [array, problem, _INDEX(k)]), i]) for k in (0, WIDTH)]
    total = cgutils.alloca_once(builder, pair[0].type)
    for n in _cases(builder, count, range(1, MAX_RUN + 1)):
        builder.store(_runs(builder, pair, n)[0], total)
    return builder.load(total, typ=pair[0].type)


# Products of integers


_typed(_shuffles.round_pair, lambda first, second, out: types.none)
_typed(_shuffles.integer_products, lambda points, others, out: types.none)


@lower_builtin(_shuffles.round_pair, _Lanes, _Lanes, types.Array)
def _round_pair(
    context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values
) -> ir.Value:
    halves = ir.VectorType(ir.IntType(16), WIDTH)
    rounded = [builder.fptosi(_llvm_function("rint")(builder, x), halves) for x in args[:2]]
    in_turn = [lane + k * WIDTH for lane in range(WIDTH) for k in range(2)]
    pairs = builder.shuffle_vector(*rounded, ir.VectorType(ir.IntType(32), 2 * WIDTH)(in_turn))
    out = context.make_array(sig.args[2])(context, builder, args[2])
    builder.store(pairs, builder.bitcast(out.data, pairs.type.as_pointer()), align=2)
    return context.get_dummy_value()


def _pair_products(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """Multiply two vectors of int16, and add neighbours. LLVM knows this as one instruction."""
    wide = ir.VectorType(ir.IntType(32), 2 * WIDTH)
    products = builder.mul(builder.sext(a, wide), builder.sext(b, wide))
    mask = ir.VectorType(ir.IntType(32), WIDTH)
    evens, odds = (mask(list(range(first, 2 * WIDTH, 2))) for first in (0, 1))
    return builder.add(
        *(builder.shuffle_vector(products, products, half) for half in (evens, odds))
    )


@lower_builtin(_shuffles.integer_products, types.Array, types.Array, _Column)
def _integer_products(
    context: BaseContext, builder: ir.IRBuilder, sig: Signature, args: Values
) -> ir.Value:
    points = context.make_array(sig.args[0])(context, builder, args[0])
    others = context.make_array(sig.args[1])(context, builder, args[1])
    pair = ir.IntType(32)
    pairs = ir.VectorType(pair, WIDTH)
    halves = ir.VectorType(ir.IntType(16), 2 * WIDTH)

    def load(array: ir.Value, typ: ir.Type, index: ir.Value) -> ir.Value:
        first = builder.bitcast(array, typ.as_pointer())
        return builder.load(_advance(builder, first, typ, index), align=2, typ=typ)

    totals = [cgutils.alloca_once_value(builder, pairs(None)) for _ in range(INTEGER_PRODUCTS)]
    with cgutils.for_range(builder, builder.extract_value(points.shape, 0)) as loop:
        own = load(points.data, halves, loop.index)
        first = builder.mul(loop.index, _INDEX(INTEGER_PRODUCTS))
        for k, total in enumerate(totals):
            other = load(others.data, pair, builder.add(first, _INDEX(k)))
            in_first_lane = builder.insert_element(pairs(None), other, _INDEX(0))
            in_all_lanes = builder.shuffle_vector(in_first_lane, in_first_lane, pairs(None))
            products = _pair_products(builder, own, builder.bitcast(in_all_lanes, halves))
            builder.store(builder.add(builder.load(total, typ=pairs), products), total)
    out_type = sig.args[2]
    signature = types.none(out_type, types.int64, out_type.entry)
    store = context.get_function(operator.setitem, signature)
    for k, total in enumerate(totals):
        value = builder.sitofp(builder.load(total, typ=pairs), _vector(out_type.dtype))
        store(builder, [args[2], _INDEX(k), value])
    return context.get_dummy_value()
