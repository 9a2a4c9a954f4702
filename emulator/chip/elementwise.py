"""Turning a function over ``Lanes`` into a compiled, parallel function over arrays."""

import functools
import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numba import types

from ttport.emulator.chip.jit import compile_loop, on_threads, threads_for
from ttport.emulator.chip.lanes import WIDTH, Lanes, Word, call_at, traced

_MOST_OPERANDS = 5
_CYCLES_PER_VALUE = 4
_step: Any = None  # bound for each compiled loop


def apply(
    function: Callable[..., Lanes], /, *operands: Any, out: np.ndarray | None = None, **settings: Any
) -> np.ndarray:
    """``function(*lanes, **settings)`` over broadcast arrays of 32-bit values.

    Each set of ``settings`` is compiled separately, so their ``repr`` must identify them, and
    the cache is keyed by the source of ``function``'s module and of this package. The result is a float32
    array, which may be ``out``; view it as integers where the function makes those.
    """
    arrays = [np.asarray(x, np.float32) if isinstance(x, float) else x for x in operands]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    result = np.empty(shape, np.float32) if out is None else out
    if not result.size:
        return result
    if not shape or shape[-1] % WIDTH:
        flat = [array.reshape(1, 1) if array.size == 1 else _in_whole_rows(array, shape) for array in arrays]
        flat[0] = _in_whole_rows(arrays[0], shape)
        result[...] = apply(function, *flat, **settings).reshape(-1)[: result.size].reshape(shape)
        return result

    # Rows of: address, then the step in bytes along each of four axes.
    walk = np.zeros((_MOST_OPERANDS + 1, 5), np.int64)
    grid = (math.prod(shape[:-3]), *(1, 1, *shape)[-3:])
    arrays = [_walkable(array, shape) for array in (result, *arrays)]
    for row, array in zip(walk, arrays, strict=False):
        row[0] = array.__array_interface__["data"][0]
        row[5 - array.ndim :] = [step * (size > 1) for size, step in zip(array.shape, array.strides, strict=True)]
    along_row = _compiled(function, tuple((walk[1 : len(arrays), 4] > 0).tolist()), tuple(settings.items()))
    loop = functools.partial(_walker(), along_row.address, walk, *grid[1:])
    rows, threads = math.prod(grid[:3]), threads_for(result.size * _CYCLES_PER_VALUE)
    on_threads(threads, lambda i: loop(rows * i // threads, rows * (i + 1) // threads))
    return result


def _in_whole_rows(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    size = math.prod(shape)
    flat = np.zeros(-(-size // WIDTH) * WIDTH, array.dtype)
    flat[:size].reshape(shape)[...] = array
    return flat.reshape(-1, WIDTH)


def _walkable(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """At most four axes, the last one dense."""
    if array.itemsize != 4:
        raise TypeError(f"lanes hold 32-bit values, not {array.dtype}")
    if len(shape) > 4:
        tail = (1, 1, 1, *array.shape)[-3:]
        array = np.broadcast_to(array, shape[:-3] + tail).reshape(-1, *tail)
    return array if array.ndim == 0 or array.shape[-1] == 1 or array.strides[-1] == 4 else np.ascontiguousarray(array)


@functools.cache
def _compiled(function: Callable[..., Lanes], dense: tuple[bool, ...], settings: tuple[tuple[str, Any], ...]) -> Any:
    def step(at: Word, out: Word, *operands: Word) -> None:
        pairs = zip(operands, dense, strict=False)
        lanes = [(word + at).load() if is_dense else word.load(count=1) for word, is_dense in pairs]
        (out + at).store(0, function(*lanes, **dict(settings)))

    variant = f"{Path(inspect.getfile(function)).read_bytes()!r} {function.__name__} {dense} {settings}"
    return compile_loop(_along_row, variant, types.void(*[types.int64] * 7), for_c=True, _step=traced(step))


def _along_row(size: int, out: int, a: int, b: int, c: int, d: int, e: int) -> None:
    at = 0
    while at < size:
        _step((at, out, a, b, c, d, e))
        at += 4 * WIDTH


@functools.cache
def _walker() -> Any:
    """One for all functions, so that each has only its row to compile."""
    return compile_loop(_over_rows, "", types.void(types.int64, types.int64[:, ::1], *[types.int64] * 5))


def _over_rows(along_row: int, walk: np.ndarray, depth: int, height: int, width: int, first: int, stop: int) -> None:
    block, plane, line = first // (height * depth), first // height % depth, first % height
    for _ in range(first, stop):
        out = walk[0, 0] + block * walk[0, 1] + plane * walk[0, 2] + line * walk[0, 3]
        a = walk[1, 0] + block * walk[1, 1] + plane * walk[1, 2] + line * walk[1, 3]
        b = walk[2, 0] + block * walk[2, 1] + plane * walk[2, 2] + line * walk[2, 3]
        c = walk[3, 0] + block * walk[3, 1] + plane * walk[3, 2] + line * walk[3, 3]
        d = walk[4, 0] + block * walk[4, 1] + plane * walk[4, 2] + line * walk[4, 3]
        e = walk[5, 0] + block * walk[5, 1] + plane * walk[5, 2] + line * walk[5, 3]
        call_at((along_row, 4 * width, out, a, b, c, d, e))
        line += 1
        if line == height:
            line, plane = 0, plane + 1
            if plane == depth:
                plane, block = 0, block + 1
