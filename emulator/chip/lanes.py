"""Thirty-two 32-bit lanes, for writing the chip's arithmetic as plain Python that becomes SIMD code.

A function over ``Lanes`` runs once, while Numba compiles the loop that calls it, and each operator emits one LLVM
vector instruction. LLVM splits those into whatever registers the CPU has. Every instruction is an integer or an
IEEE 754 one, so the bits do not depend on the CPU.

Like a hardware register, ``Lanes`` has no type. Operators read it as int32, and the ``f`` functions as float32.
A Python int stands for those bits in every lane, and a Python float for its float32 bits.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Protocol

from llvmlite import ir
from numba.core.cgutils import get_or_insert_function

WIDTH = 32
LANE_BYTES = 4
VECTOR_BYTES = WIDTH * LANE_BYTES
LONGEST_SHIFT = 31
LANE_TYPE = ir.IntType(32)
_INTS = ir.VectorType(LANE_TYPE, WIDTH)
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_HALVES = ir.VectorType(ir.IntType(16), 2 * WIDTH)


class Mask:
    """One truth value per lane."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder = builder
        self.value = value

    def __and__(self, other: Mask) -> Mask:
        return Mask(self.builder, self.builder.and_(self.value, other.value))

    def __or__(self, other: Mask) -> Mask:
        return Mask(self.builder, self.builder.or_(self.value, other.value))

    def __invert__(self) -> Mask:
        return Mask(self.builder, self.builder.not_(self.value))

    def __bool__(self) -> bool:
        raise TypeError("a mask has no single truth value; use where()")


class Lanes:
    """Shift counts must be within 0..31. ``>>`` keeps the sign."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder = builder
        self.value = builder.bitcast(value, _INTS)

    def _emit(self, instruction: Callable[[ir.Value, ir.Value], ir.Value], other: Operand) -> Lanes:
        return Lanes(self.builder, instruction(self.value, _ints(other)))

    def _compare(self, symbol: str, other: Operand) -> Mask:
        return Mask(self.builder, self.builder.icmp_signed(symbol, self.value, _ints(other)))

    def __add__(self, other: Operand) -> Lanes:
        return self._emit(self.builder.add, other)

    def __sub__(self, other: Operand) -> Lanes:
        return self._emit(self.builder.sub, other)

    def __mul__(self, other: Operand) -> Lanes:
        return self._emit(self.builder.mul, other)

    def __and__(self, other: Operand) -> Lanes:
        return self._emit(self.builder.and_, other)

    def __or__(self, other: Operand) -> Lanes:
        return self._emit(self.builder.or_, other)

    def __xor__(self, other: Operand) -> Lanes:
        return self._emit(self.builder.xor, other)

    def __lshift__(self, other: Operand) -> Lanes:
        return self._emit(self.builder.shl, other)

    def __rshift__(self, other: Operand) -> Lanes:
        return self._emit(self.builder.ashr, other)

    def shift_in_zeros(self, other: Operand) -> Lanes:
        """``>>`` for unsigned numbers."""
        return self._emit(self.builder.lshr, other)

    def __radd__(self, other: int) -> Lanes:
        return self + other

    def __rand__(self, other: int) -> Lanes:
        return self & other

    def __ror__(self, other: int) -> Lanes:
        return self | other

    def __rsub__(self, other: int) -> Lanes:
        return self.filled(other) - self

    def __neg__(self) -> Lanes:
        return 0 - self

    def __abs__(self) -> Lanes:
        return where(self < 0, -self, self)

    def __eq__(self, other: Operand) -> Mask:  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: Operand) -> Mask:  # type: ignore[override]
        return self._compare("!=", other)

    def __lt__(self, other: Operand) -> Mask:
        return self._compare("<", other)

    def __le__(self, other: Operand) -> Mask:
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> Mask:
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> Mask:
        return self._compare(">=", other)

    def filled(self, constant: float) -> Lanes:
        """``constant`` in every lane."""
        return Lanes(self.builder, _ints(constant))

    def numbered(self, numbers: Sequence[int]) -> Lanes:
        """A constant for each lane."""
        return Lanes(self.builder, ir.Constant(_INTS, list(numbers)))

    def swapped(self, distance: int) -> Lanes:
        """Each run of ``distance`` lanes, a power of two, changes places with its neighbour."""
        sources = [lane ^ distance for lane in range(WIDTH)]
        return Lanes(self.builder, shuffle(self.builder, self.value, self.value, sources))


Operand = Lanes | int | float


class _Intrinsic(Protocol):
    def __call__(self, *operands: Operand) -> Lanes: ...


def float_bits(value: float) -> int:
    return int.from_bytes(struct.pack("<f", value), "little")


def _ints(operand: Operand) -> ir.Value:
    if isinstance(operand, Lanes):
        return operand.value
    return _constant(float_bits(operand) if isinstance(operand, float) else operand)


@functools.cache  # formatting a vector's text is a large part of compiling
def _constant(bits: int) -> ir.Constant:
    signed = ctypes.c_int32(bits).value
    return ir.Constant(_INTS, [signed] * WIDTH)


def shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, sources: Sequence[int]) -> ir.Value:
    """The values at ``sources`` of two vectors laid end to end."""
    indices = ir.Constant(ir.VectorType(LANE_TYPE, len(sources)), list(sources))
    return builder.shuffle_vector(first, second, indices)


def first_lanes(operands: Sequence[Operand]) -> Lanes:
    """The first operand that is not a Python number. There must be one."""
    return next(operand for operand in operands if isinstance(operand, Lanes))


def _read_as(kind: ir.VectorType, operands: Sequence[Operand]) -> tuple[ir.IRBuilder, list[ir.Value]]:
    builder = first_lanes(operands).builder
    return builder, [builder.bitcast(_ints(operand), kind) for operand in operands]


def _llvm_intrinsic(name: str, kind: ir.VectorType) -> _Intrinsic:
    def emit(*operands: Operand) -> Lanes:
        builder, values = _read_as(kind, operands)
        signature = ir.FunctionType(kind, [kind] * len(values))
        function = get_or_insert_function(builder.module, signature, f"llvm.{name}")
        return Lanes(builder, builder.call(function, values))

    return emit


def _float_instruction(name: str) -> Callable[[Operand, Operand], Lanes]:
    def emit(a: Operand, b: Operand) -> Lanes:
        builder, values = _read_as(_FLOATS, (a, b))
        return Lanes(builder, getattr(builder, name)(*values))

    return emit


minimum = _llvm_intrinsic("smin.v32i32", _INTS)
maximum = _llvm_intrinsic("smax.v32i32", _INTS)
minimum_unsigned = _llvm_intrinsic("umin.v32i32", _INTS)
minimum_of_halves = _llvm_intrinsic("umin.v64i16", _HALVES)  # each lane as two unsigned 16-bit numbers
maximum_of_halves = _llvm_intrinsic("umax.v64i16", _HALVES)
fma = _llvm_intrinsic("fma.v32f32", _FLOATS)
ffloor = _llvm_intrinsic("floor.v32f32", _FLOATS)
fadd = _float_instruction("fadd")
fmul = _float_instruction("fmul")
fdiv = _float_instruction("fdiv")


def to_float(x: Lanes) -> Lanes:
    """Nearest, ties to even."""
    return Lanes(x.builder, x.builder.sitofp(x.value, _FLOATS))


def to_int(x: Lanes) -> Lanes:
    """Towards zero. The value must fit."""
    floats = x.builder.bitcast(x.value, _FLOATS)
    return Lanes(x.builder, x.builder.fptosi(floats, _INTS))


def where(mask: Mask, chosen: Operand, otherwise: Operand) -> Lanes:
    return Lanes(mask.builder, mask.builder.select(mask.value, _ints(chosen), _ints(otherwise)))


def unless_any(mask: Mask, usual: Lanes, rare: Callable[[], Lanes]) -> Lanes:
    """``usual``, or in every lane ``rare()`` if one is set in ``mask``. Only then do its instructions run."""
    builder = mask.builder
    usual_block = builder.block
    as_bits = builder.bitcast(mask.value, ir.IntType(WIDTH))
    with builder.if_then(builder.icmp_unsigned("!=", as_bits, as_bits.type(0)), likely=False):
        rare_value = rare().value
        rare_block = builder.block
    chosen = builder.phi(_INTS)
    chosen.add_incoming(usual.value, usual_block)
    chosen.add_incoming(rare_value, rare_block)
    return Lanes(builder, chosen)


def call_shared(name: str, function: Callable[..., Lanes], *operands: Lanes) -> Lanes:
    """``function(*operands)``, compiled once however often a loop calls it. ``name`` must identify it."""
    builder = operands[0].builder
    shared = get_or_insert_function(builder.module, ir.FunctionType(_INTS, [_INTS] * len(operands)), name)
    if shared.is_declaration:
        shared.linkage = "internal"
        shared.attributes.add("noinline")
        inside = ir.IRBuilder(shared.append_basic_block())
        inside.ret(function(*(Lanes(inside, argument) for argument in shared.args)).value)
    return Lanes(builder, builder.call(shared, [operand.value for operand in operands]))


def floats_differ(a: Lanes, b: Lanes) -> Mask:
    builder, values = _read_as(_FLOATS, (a, b))
    return Mask(builder, builder.fcmp_unordered("!=", *values))


def negated_where(mask: Mask, x: Lanes) -> Lanes:
    return where(mask, -x, x)


def shift_right(x: Lanes, distance: Lanes) -> Lanes:
    """``>>`` by any distance from zero up."""
    return x >> minimum(distance, LONGEST_SHIFT)


def halve_ties_up(x: Lanes) -> Lanes:
    return (x + 1) >> 1
