"""Turning a function over ``Lanes`` into a compiled, parallel function over arrays."""

import functools
import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numba import types

from ttport.emulator.chip.jit import CFunction, compile_for_c, compile_loop, in_shares, inlined, unbound
from ttport.emulator.chip.lanes import LANE_BYTES, VECTOR_BYTES, WIDTH, Lanes
from ttport.emulator.chip.tracing import Step, Word, call_at, traced

_Shape = tuple[int, ...]
_Kernel = Callable[..., Lanes]

_MOST_OPERANDS = 5
_CYCLES_PER_VALUE = 4

# A walk has a row for the result and one for each operand: its address, then its step in bytes along four axes.
_AXES = 4
_ADDRESS, _BLOCK_STEP, _PLANE_STEP, _LINE_STEP, _VALUE_STEP = range(1 + _AXES)

_MOST_JOINED_LINES = 32  # few enough to leave rows for every thread
_REMEMBERED_WALKS = 4096

_step: Step = unbound
_broadcast_shapes = functools.lru_cache(_REMEMBERED_WALKS)(np.broadcast_shapes)


class _Walk(NamedTuple):
    """How to visit arrays of some shapes and strides, row by row."""

    steps: np.ndarray  # without the addresses
    dense: tuple[bool, ...]  # for each operand, whether it has a value for each place in a row
    depth: int
    height: int
    width: int


def apply(
    function: _Kernel, /, *operands: np.ndarray | float, out: np.ndarray | None = None, **settings: Hashable
) -> np.ndarray:
    """``function(*lanes, **settings)`` over broadcast arrays of 32-bit values.

    Each set of ``settings`` is compiled separately, so their ``repr`` must identify them, and
    the cache is keyed by the source of ``function``'s module and of this package. The result is a float32
    array, which may be ``out``; view it as integers where the function makes those.
    """
    arrays = [np.asarray(x, np.float32) if isinstance(x, float) else x for x in operands]
    shape = _broadcast_shapes(*[array.shape for array in arrays])
    result = np.empty(shape, np.float32) if out is None else out
    if not result.size:
        return result
    if shape and shape[-1] % WIDTH == 0:
        _fill(result, function, arrays, shape, settings)
        return result

    # The first operand always gets the whole shape, so that the result has it even if all are single values.
    first = _in_whole_vectors(arrays[0], shape)
    others = [array.reshape(1, 1) if array.size == 1 else _in_whole_vectors(array, shape) for array in arrays[1:]]
    padded = np.empty(first.shape, np.float32)
    _fill(padded, function, [first, *others], first.shape, settings)
    result[...] = padded.reshape(-1)[: result.size].reshape(shape)
    return result


def _fill(
    result: np.ndarray, function: _Kernel, operands: Sequence[np.ndarray], shape: _Shape, settings: dict[str, Hashable]
) -> None:
    """``apply`` for a shape whose rows are whole vectors."""
    arrays = [_walkable(array, shape) for array in (result, *operands)]  # these own the memory that the walk names
    walk = _walk(shape, *[(array.shape, array.strides) for array in arrays])
    steps = walk.steps.copy()
    for row, array in enumerate(arrays):
        steps[row, _ADDRESS] = array.ctypes.data
    along_row = _compiled(function, walk.dense, tuple(settings.items()))

    work = functools.partial(_walker(), along_row.address, steps, walk.depth, walk.height, walk.width)
    in_shares(result.size // walk.width, result.size * _CYCLES_PER_VALUE, work)


def _in_whole_vectors(array: np.ndarray, shape: _Shape) -> np.ndarray:
    """Broadcast to ``shape``, flattened, and padded with zeros: ``[vectors, WIDTH]``."""
    size = math.prod(shape)
    flat = np.zeros(math.ceil(size / WIDTH) * WIDTH, array.dtype)
    flat[:size].reshape(shape)[...] = array
    return flat.reshape(-1, WIDTH)


def _last_three(shape: _Shape) -> _Shape:
    return (1, 1, 1, *shape)[-3:]


def _walkable(array: np.ndarray, shape: _Shape) -> np.ndarray:
    """At most four axes, the last one dense."""
    if array.itemsize != LANE_BYTES:
        raise TypeError(f"lanes hold 32-bit values, not {array.dtype}")
    if len(shape) > _AXES:
        tail = _last_three(array.shape)
        array = np.broadcast_to(array, shape[:-3] + tail).reshape(-1, *tail)
    if array.ndim == 0 or array.shape[-1] == 1 or array.strides[-1] == LANE_BYTES:
        return array
    return np.ascontiguousarray(array)


@functools.lru_cache(_REMEMBERED_WALKS)
def _walk(shape: _Shape, *shapes_and_strides: tuple[_Shape, _Shape]) -> _Walk:
    steps = np.zeros((1 + _MOST_OPERANDS, 1 + _AXES), np.int64)
    for row, (sizes, strides) in zip(steps, shapes_and_strides, strict=False):
        row[len(row) - len(sizes) :] = [stride if size > 1 else 0 for size, stride in zip(sizes, strides, strict=True)]
    value_steps = steps[1 : len(shapes_and_strides), _VALUE_STEP].tolist()
    dense = tuple(step > 0 for step in value_steps)

    depth, height, width = _last_three(shape)
    lines_adjoin = np.array_equal(steps[:, _LINE_STEP], steps[:, _VALUE_STEP] * width)
    joined = math.gcd(height, _MOST_JOINED_LINES) if lines_adjoin else 1  # a short row costs as much to start as to do
    steps[:, _LINE_STEP] *= joined
    return _Walk(steps, dense, depth, height // joined, width * joined)


@functools.cache
def _compiled(function: _Kernel, dense: tuple[bool, ...], settings: tuple[tuple[str, Hashable], ...]) -> CFunction:
    """The loop along one row. An operand that is not ``dense`` has one value for the whole row."""

    def step(offset: Word, out: Word, *operands: Word) -> None:
        pairs = zip(operands, dense, strict=False)
        lanes = [(address + offset).load() if is_dense else address.load(count=1) for address, is_dense in pairs]
        (out + offset).store(0, function(*lanes, **dict(settings)))

    source = Path(inspect.getfile(function)).read_bytes()
    variant = f"{source!r} {function.__name__} {dense} {settings}"
    addresses = [types.int64] * (1 + _MOST_OPERANDS)
    return compile_for_c(_along_row, variant, types.void(types.int64, *addresses), _step=traced(step))


def _along_row(row_bytes: int, out: int, a: int, b: int, c: int, d: int, e: int) -> None:
    offset = 0
    while offset < row_bytes:
        _step(offset, out, a, b, c, d, e)
        offset += VECTOR_BYTES


@functools.cache
def _walker() -> Callable[[int, np.ndarray, int, int, int, int, int], None]:
    """One for all functions, so that each has only its row to compile."""
    numbers = [types.int64] * 5
    return compile_loop(_over_rows, "", types.void(types.int64, types.int64[:, ::1], *numbers))


def _over_rows(along_row: int, walk: np.ndarray, depth: int, height: int, width: int, first: int, stop: int) -> None:
    # Counted up from here, because dividing for each row would cost as much as a short row does.
    line = first % height
    plane = (first // height) % depth
    block = first // (height * depth)
    for _ in range(first, stop):
        out = _row_address(walk, 0, block, plane, line)
        a = _row_address(walk, 1, block, plane, line)
        b = _row_address(walk, 2, block, plane, line)
        c = _row_address(walk, 3, block, plane, line)
        d = _row_address(walk, 4, block, plane, line)
        e = _row_address(walk, 5, block, plane, line)
        call_at(along_row, width * LANE_BYTES, out, a, b, c, d, e)
        line += 1
        if line == height:
            line = 0
            plane += 1
            if plane == depth:
                plane = 0
                block += 1


@inlined
def _row_address(walk: np.ndarray, array: int, block: int, plane: int, line: int) -> int:
    address = walk[array, _ADDRESS]
    address += block * walk[array, _BLOCK_STEP]
    address += plane * walk[array, _PLANE_STEP]
    address += line * walk[array, _LINE_STEP]
    return int(address)
