"""A few numbers that a kernel treats as one value, in the processor's vector registers.

This is for loops that LLVM does not vectorise by itself: those that sum a varying number of rows,
that take a pixel's channels as the lanes, or that are short. LLVM still chooses the instructions.

An index is a tuple of non-negative numbers. The lanes run from there along the array's last axis.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

_numba: Any = extending  # its annotations cover only a part of it
_helpers: Any = cgutils
_types: Any = types
_intrinsic = _numba.intrinsic(prefer_literal=True)
_INT32 = ir.IntType(32)


class Lanes(_types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@_numba.register_model(Lanes)
class _Model(_numba.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, models: Any, lanes: Lanes) -> None:
        element = models.lookup(lanes.dtype).get_value_type()
        super().__init__(models, lanes, ir.VectorType(element, lanes.count))


class _Place:
    """Emits the code that reads or writes lanes at one index of an array."""

    def __init__(
        self, context: Any, builder: Any, signature: Any, arguments: Any, axis: int = -1
    ) -> None:
        kind, index_kind = signature.args[:2]
        array = context.make_array(kind)(context, builder, arguments[0])
        self._context, self._builder = context, builder
        self._index = [
            context.cast(builder, number, number_kind, types.intp)
            for number, number_kind in zip(
                _helpers.unpack_tuple(builder, arguments[1]), index_kind, strict=True
            )
        ]
        self._shape = _helpers.unpack_tuple(builder, array.shape)
        self.start = _helpers.get_item_pointer(context, builder, kind, array, self._index)
        self.left = builder.sub(self._shape[axis], self._index[axis])
        self.itemsize = kind.dtype.bitwidth // 8
        self.stride = _helpers.unpack_tuple(builder, array.strides)[axis]
        if kind.layout == "C" and axis == -1:
            self.stride = self.stride.type(self.itemsize)

    def check(self, count: int) -> None:
        """Under `NUMBA_BOUNDSCHECK=1`, raise unless so many elements are in the array."""
        if self._context.enable_boundscheck:
            last = self._builder.add(self._index[-1], self.left.type(count - 1))
            pairs = [*zip(self._index, self._shape, strict=True), (last, self._shape[-1])]
            for number, length in pairs:
                _helpers.do_boundscheck(self._context, self._builder, number, length)

    def read(self, vector: Any, step: int = 1) -> Any:
        """Every `step`-th element, touching no memory before the first or after the last."""
        builder, count = self._builder, vector.count
        if step == 1:
            return builder.load(builder.bitcast(self.start, vector.as_pointer()), align=1)
        # Two vectors cover the span, one from each of its ends.
        span = (count - 1) * abs(step) + 1
        half = ir.VectorType(vector.element, 1 << (span - 1).bit_length() - 1)
        lowest = min((count - 1) * step, 0)
        starts = (builder.gep(self.start, [_INT32(lowest + at)]) for at in (0, span - half.count))
        halves = [builder.load(builder.bitcast(at, half.as_pointer()), align=1) for at in starts]
        places = [lane * step - lowest for lane in range(count)]
        places = [at if at < half.count else at - span + 2 * half.count for at in places]
        return builder.shuffle_vector(*halves, ir.VectorType(_INT32, count)(places))

    def write(self, lanes: Any) -> None:
        pointer = self._builder.bitcast(self.start, lanes.type.as_pointer())
        self._builder.store(lanes, pointer, align=1)

    def has_room(self, count: int, step: int) -> Any:
        builder, number = self._builder, self.left.type
        spaced = builder.icmp_signed("==", self.stride, number(step * self.itemsize))
        return builder.and_(spaced, builder.icmp_signed(">=", self.left, number(count)))

    def copy_singly(self, slot: Any, count: int, into_array: bool) -> None:
        """For the end of a row, and for unusual strides."""
        builder, most = self._builder, self.left.type(count)
        count = builder.select(builder.icmp_signed("<", self.left, most), self.left, most)
        lanes = builder.bitcast(slot, self.start.type)
        with _helpers.for_range(builder, count) as loop:
            element = _helpers.pointer_add(
                builder, self.start, builder.mul(loop.index, self.stride)
            )
            lane = builder.gep(lanes, [loop.index])
            source, target = (lane, element) if into_array else (element, lane)
            builder.store(builder.load(source), target)


def _loader(axis: int, steps: tuple[int, ...]) -> Any:
    def load(typing: Any, array: Any, index: Any, count: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            place = _Place(context, builder, signature, arguments, axis)
            place.check(1)
            vector = context.get_value_type(signature.return_type)
            results, done = [], builder.append_basic_block()
            for step in steps:
                with builder.if_then(place.has_room(vector.count, step)):
                    results.append((place.read(vector, step), builder.block))
                    builder.branch(done)
            slot = _helpers.alloca_once_value(builder, vector(None))
            place.copy_singly(slot, vector.count, into_array=False)
            results.append((builder.load(slot), builder.block))
            builder.branch(done)
            builder.position_at_end(done)
            lanes = builder.phi(vector)
            for result in results:
                lanes.add_incoming(*result)
            return lanes

        return Lanes(array.dtype, count.literal_value)(array, index, count), emit

    return _intrinsic(load)


load = _loader(axis=-1, steps=(1,))
"""`load(array, index, count)`, with a constant `count`. Lanes past the axis's end are zero."""

load_channel = _loader(axis=-2, steps=(4, 3, 1, -4, -3, -1))
"""As `load`, along the axis before the last: one channel of neighbouring pixels.

It is quick for grey, RGB and RGBA bytes, mirrored or not.
"""


@_intrinsic  # type: ignore[untyped-decorator]
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write the lanes that fit. Floats are rounded and clamped for an array of bytes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = _Place(context, builder, signature, arguments)
        place.check(1)
        values = _converted(context, builder, arguments[2], lanes, Lanes(array.dtype, lanes.count))
        with builder.if_else(place.has_room(lanes.count, 1), likely=True) as (whole, in_part):
            with whole:
                place.write(values)
            with in_part:
                slot = _helpers.alloca_once_value(builder, values)
                place.copy_singly(slot, lanes.count, into_array=True)

    return types.void(array, index, lanes), emit


@_intrinsic  # type: ignore[untyped-decorator]
def load_unchecked(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """As `load`, where the caller knows that so many elements lie side by side."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = _Place(context, builder, signature, arguments)
        place.check(count.literal_value)
        return place.read(context.get_value_type(signature.return_type))

    return Lanes(array.dtype, count.literal_value)(array, index, count), emit


@_intrinsic  # type: ignore[untyped-decorator]
def store_unchecked(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """As `store`, where the caller knows that so many elements lie side by side."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = _Place(context, builder, signature, arguments)
        place.check(lanes.count)
        wanted = Lanes(array.dtype, lanes.count)
        place.write(_converted(context, builder, arguments[2], lanes, wanted))

    return types.void(array, index, lanes), emit


@_intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start fetching this element into the CPU's cache. Any index is harmless."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = _Place(context, builder, signature, arguments).start
        kind = ir.FunctionType(ir.VoidType(), [_helpers.voidptr_t, _INT32, _INT32, _INT32])
        function = _helpers.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        to_read, second_level, data = _INT32(0), _INT32(2), _INT32(1)
        builder.call(function, [builder.bitcast(start, kind.args[0]), to_read, second_level, data])

    return types.void(array, index), emit


def _arithmetic(instruction: str) -> Any:
    def operation(typing: Any, lanes: Any, other: Any) -> Any:
        result = Lanes(getattr(other, "dtype", other), lanes.count)

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*_operands(context, builder, signature, arguments))

        return result(lanes, other), emit

    return _intrinsic(operation)


# The second operand is a float or lanes of floats, and gives the result its type.
add, multiply, divide = map(_arithmetic, ("fadd", "fmul", "fdiv"))


@_intrinsic  # type: ignore[untyped-decorator]
def multiply_add(typing: Any, lanes: Any, factor: Any, total: Any) -> Any:
    """In one instruction, with one rounding, on every processor that has such."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(total)
        name = f"llvm.fmuladd.v{total.count}f{total.dtype.bitwidth}"
        kind = ir.FunctionType(vector, [vector] * 3)
        function = _helpers.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, _operands(context, builder, signature, arguments))

    return total(lanes, factor, total), emit


def _operands(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    return [
        _converted(context, builder, value, kind, signature.return_type)
        for value, kind in zip(arguments, signature.args, strict=True)
    ]


def _converted(context: Any, builder: Any, value: Any, kind: Any, wanted: Lanes) -> Any:
    vector, integers = context.get_value_type(wanted), ir.VectorType(_INT32, wanted.count)
    if kind == wanted:
        return value
    if not isinstance(kind, Lanes):
        first = builder.insert_element(vector(None), value, _INT32(0))
        return builder.shuffle_vector(first, first, integers(None))
    if kind.dtype == types.uint8:
        return builder.sitofp(builder.zext(value, integers), vector)
    if wanted.dtype != types.uint8:
        widens = wanted.dtype.bitwidth > kind.dtype.bitwidth
        return (builder.fpext if widens else builder.fptrunc)(value, vector)
    whole = builder.fptosi(builder.fadd(value, value.type([0.5] * wanted.count)), integers)
    for comparison, limit in (">", 0), ("<", 255):
        limits = integers([limit] * wanted.count)
        whole = builder.select(builder.icmp_signed(comparison, whole, limits), whole, limits)
    return builder.trunc(whole, vector)
