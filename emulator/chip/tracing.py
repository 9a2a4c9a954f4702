"""The border between a compiled loop, which works on addresses, and its steps, which work on ``Lanes``."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ttport.emulator.chip.lanes import LANE_BYTES, LANE_TYPE, WIDTH, Lanes, shuffle


class Step(Protocol):
    """A traced function, as a compiled loop calls it."""

    def __call__(self, *words: int) -> None: ...


class Word:
    """An integer argument of a traced function: a number, or the address of 32-bit values.

    Offsets and counts are in values, not bytes.
    """

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder = builder
        self.value = value

    def __add__(self, other: Word) -> Word:
        return Word(self.builder, self.builder.add(self.value, other.value))

    def __mul__(self, factor: int) -> Word:
        return Word(self.builder, self.builder.mul(self.value, self.value.type(factor)))

    def count_up(self) -> Iterator[Word]:
        """``range(self)``. The body of the ``for`` is traced once, and becomes that of a compiled loop."""
        with cgutils.for_range(self.builder, self.value) as loop:
            yield Word(self.builder, loop.index)

    def advanced(self, offset: Word | int) -> Word:
        """The address ``offset`` values on."""
        count = offset if isinstance(offset, Word) else Word(self.builder, self.value.type(offset))
        return self + count * LANE_BYTES

    def _pointer(self, offset: int, count: int) -> ir.Value:
        return self.builder.inttoptr(self.advanced(offset).value, ir.VectorType(LANE_TYPE, count).as_pointer())

    def read(self, offset: int, count: int) -> ir.Value:
        """A piece for ``join``."""
        return self.builder.load(self._pointer(offset, count), align=LANE_BYTES)

    def load(self, offset: int = 0, count: int = WIDTH) -> Lanes:
        """``count`` values, repeated to fill the lanes."""
        return self.join([self.read(offset, count)])

    def join(self, pieces: Sequence[ir.Value]) -> Lanes:
        """Give each piece an equal share of the lanes, repeating it within its share."""
        share = WIDTH // len(pieces)
        parts = [self._repeated(piece, share) for piece in pieces]
        while len(parts) > 1:
            share *= 2
            neighbours = zip(parts[::2], parts[1::2], strict=True)
            parts = [shuffle(self.builder, first, second, range(share)) for first, second in neighbours]
        return Lanes(self.builder, parts[0])

    def _repeated(self, piece: ir.Value, count: int) -> ir.Value:
        sources = [lane % piece.type.count for lane in range(count)]
        return shuffle(self.builder, piece, piece, sources)

    def store(self, offset: int, lanes: Lanes, first: int = 0, count: int = WIDTH) -> None:
        """Write ``count`` lanes, from lane ``first`` on."""
        piece = shuffle(self.builder, lanes.value, lanes.value, range(first, first + count))
        self.builder.store(piece, self._pointer(offset, count), align=LANE_BYTES)

    def number(self) -> Lanes:
        """The integer itself, in every lane."""
        narrowed = self.builder.trunc(self.value, LANE_TYPE)
        piece = self.builder.bitcast(narrowed, ir.VectorType(LANE_TYPE, 1))
        return self.join([piece])


def traced(function: Callable[..., None]) -> Step:
    """Make a function of ``Word`` arguments callable from Numba code, with integers."""

    def typed_call(_typing_context: Any, *kinds: types.Integer) -> tuple[Any, Any]:
        def generate(context: Any, builder: ir.IRBuilder, _signature: Any, arguments: Sequence[ir.Value]) -> ir.Value:
            words = []
            for index, kind in enumerate(kinds):
                value = builder.extract_value(arguments[0], index)
                words.append(Word(builder, context.cast(builder, value, kind, types.int64)))
            function(*words)
            return context.get_dummy_value()

        return types.void(types.StarArgTuple.from_types(kinds)), generate

    step: Step = intrinsic(typed_call)
    return step


@traced
def prefetch(address: Word) -> None:
    """Ask for the cache line at ``address``, which need not be a valid one."""
    builder = address.builder
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, LANE_TYPE, LANE_TYPE, LANE_TYPE])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    for_reading, into_l2, as_data = LANE_TYPE(0), LANE_TYPE(2), LANE_TYPE(1)
    builder.call(function, [builder.inttoptr(address.value, cgutils.voidptr_t), for_reading, into_l2, as_data])


@traced
def call_at(address: Word, *arguments: Word) -> None:
    """Call the C function at ``address``, which takes integers and returns nothing."""
    values = [word.value for word in arguments]
    signature = ir.FunctionType(ir.VoidType(), [value.type for value in values])
    function = address.builder.inttoptr(address.value, signature.as_pointer())
    address.builder.call(function, values)
