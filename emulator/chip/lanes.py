"""Thirty-two 32-bit lanes, for writing the chip's arithmetic as plain Python that becomes SIMD code.

A function over ``Lanes`` runs once, while Numba compiles the loop that calls it, and each operator emits one LLVM
vector instruction. LLVM splits those into whatever registers the CPU has. Every instruction is an integer or an
IEEE 754 one, so the bits do not depend on the CPU.

Like a hardware register, ``Lanes`` has no type. Operators read it as int32, and the ``f`` functions as float32.
A Python int stands for those bits in every lane, and a Python float for its float32 bits.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic

WIDTH = 32
_I32 = ir.IntType(32)
_INTS = ir.VectorType(_I32, WIDTH)
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_HALVES = ir.VectorType(ir.IntType(16), 2 * WIDTH)


class Mask:
    """One truth value per lane."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def __and__(self, other: Mask) -> Mask:
        return Mask(self.builder, self.builder.and_(self.value, other.value))

    def __or__(self, other: Mask) -> Mask:
        return Mask(self.builder, self.builder.or_(self.value, other.value))

    def __invert__(self) -> Mask:
        return Mask(self.builder, self.builder.not_(self.value))

    def __bool__(self) -> bool:
        raise TypeError("a mask has no single truth value; use where()")


def _operator(instruction: str, swap: bool = False) -> Callable[[Lanes, Operand], Lanes]:
    def apply(self: Lanes, other: Operand) -> Lanes:
        operands = (_ints(other), self.value) if swap else (self.value, _ints(other))
        return Lanes(self.builder, getattr(self.builder, instruction)(*operands))

    return apply


def _comparison(symbol: str) -> Callable[[Lanes, Any], Any]:
    return lambda self, other: Mask(self.builder, self.builder.icmp_signed(symbol, self.value, _ints(other)))


class Lanes:
    """Shift counts must be within 0..31. ``>>`` keeps the sign."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, builder.bitcast(value, _INTS)

    __add__, __radd__ = _operator("add"), _operator("add")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__ = _operator("mul")
    __and__, __rand__ = _operator("and_"), _operator("and_")
    __or__, __ror__ = _operator("or_"), _operator("or_")
    __xor__ = _operator("xor")
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", swap=True)
    __rshift__ = _operator("ashr")
    shift_in_zeros = _operator("lshr")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")

    def __neg__(self) -> Lanes:
        return 0 - self

    def __abs__(self) -> Lanes:
        return where(self < 0, -self, self)

    def filled(self, constant: float) -> Lanes:
        return Lanes(self.builder, _ints(constant))

    def shuffled(self, sources: Sequence[int]) -> Lanes:
        return Lanes(self.builder, _shuffle(self.builder, self.value, self.value, sources))


Operand = Lanes | int | float


def float_bits(value: float) -> int:
    return int(struct.unpack("<I", struct.pack("<f", value))[0])


def _ints(operand: Operand) -> Any:
    if isinstance(operand, Lanes):
        return operand.value
    return _constant(float_bits(operand) if isinstance(operand, float) else operand)


@functools.cache  # formatting a vector's text is a large part of compiling
def _constant(bits: int) -> Any:
    return ir.Constant(_INTS, [(bits + 2**31) % 2**32 - 2**31] * WIDTH)


def _shuffle(builder: Any, first: Any, second: Any, sources: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(sources)), list(sources)))


def _typed(kind: Any, operands: Sequence[Operand]) -> tuple[Any, list[Any]]:
    builder = next(operand.builder for operand in operands if isinstance(operand, Lanes))
    return builder, [builder.bitcast(_ints(operand), kind) for operand in operands]


def _llvm_function(name: str, kind: Any) -> Callable[..., Lanes]:
    def apply(*operands: Operand) -> Lanes:
        builder, values = _typed(kind, operands)
        function = get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * len(values)), f"llvm.{name}")
        return Lanes(builder, builder.call(function, values))

    return apply


def _float_instruction(name: str) -> Callable[[Operand, Operand], Lanes]:
    def apply(a: Operand, b: Operand) -> Lanes:
        builder, values = _typed(_FLOATS, (a, b))
        return Lanes(builder, getattr(builder, name)(*values))

    return apply


minimum = _llvm_function("smin.v32i32", _INTS)
maximum = _llvm_function("smax.v32i32", _INTS)
minimum_unsigned = _llvm_function("umin.v32i32", _INTS)
minimum_of_halves = _llvm_function("umin.v64i16", _HALVES)  # each lane as two unsigned 16-bit numbers
maximum_of_halves = _llvm_function("umax.v64i16", _HALVES)
fma = _llvm_function("fma.v32f32", _FLOATS)
ffloor = _llvm_function("floor.v32f32", _FLOATS)
fadd, fmul, fdiv = _float_instruction("fadd"), _float_instruction("fmul"), _float_instruction("fdiv")


def to_float(x: Lanes) -> Lanes:
    """Nearest, ties to even."""
    return Lanes(x.builder, x.builder.sitofp(x.value, _FLOATS))


def to_int(x: Lanes) -> Lanes:
    """Towards zero. The value must fit."""
    return Lanes(x.builder, x.builder.fptosi(x.builder.bitcast(x.value, _FLOATS), _INTS))


def where(mask: Mask, chosen: Operand, otherwise: Operand) -> Lanes:
    return Lanes(mask.builder, mask.builder.select(mask.value, _ints(chosen), _ints(otherwise)))


class Word:
    """An integer argument of a traced function: a number, or the address of 32-bit values."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def __add__(self, other: Word) -> Word:
        return Word(self.builder, self.builder.add(self.value, other.value))

    def _pointer(self, offset: int, count: int) -> Any:
        address = self.builder.add(self.value, self.value.type(4 * offset))
        return self.builder.inttoptr(address, ir.VectorType(_I32, count).as_pointer())

    def read(self, offset: int, count: int) -> Any:
        """A piece for ``join``."""
        return self.builder.load(self._pointer(offset, count), align=4)

    def load(self, offset: int = 0, count: int = WIDTH) -> Lanes:
        """``count`` values, repeated to fill the lanes."""
        return self.join([self.read(offset, count)])

    def join(self, pieces: Sequence[Any]) -> Lanes:
        """Give each piece an equal share of the lanes, repeating it within its share."""
        share = WIDTH // len(pieces)
        parts = [_shuffle(self.builder, p, p, [i % p.type.count for i in range(share)]) for p in pieces]
        while len(parts) > 1:
            share *= 2
            parts = [_shuffle(self.builder, a, b, range(share)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return Lanes(self.builder, parts[0])

    def store(self, offset: int, lanes: Lanes, first: int = 0, count: int = WIDTH) -> None:
        piece = _shuffle(self.builder, lanes.value, lanes.value, range(first, first + count))
        self.builder.store(piece, self._pointer(offset, count), align=4)

    def number(self) -> Lanes:
        """The integer itself, in every lane."""
        return self.join([self.builder.bitcast(self.builder.trunc(self.value, _I32), ir.VectorType(_I32, 1))])


def traced(function: Callable[..., None]) -> Any:
    """Make a function of ``Word`` arguments callable from Numba code, with one tuple of integers."""

    @intrinsic
    def call(_context: Any, words: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            values = [builder.extract_value(arguments[0], i) for i in range(len(words))]
            widened = [context.cast(builder, v, kind, types.int64) for v, kind in zip(values, words, strict=True)]
            function(*(Word(builder, value) for value in widened))
            return context.get_dummy_value()

        return types.void(words), generate

    return call


@traced
def call_at(address: Word, *arguments: Word) -> None:
    """Call the C function at ``address``, which takes integers and returns nothing."""
    kind = ir.FunctionType(ir.VoidType(), [word.value.type for word in arguments]).as_pointer()
    address.builder.call(address.builder.inttoptr(address.value, kind), [word.value for word in arguments])
