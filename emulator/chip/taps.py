"""Weighted sums of four pixels on the matrix unit, as the sampling ops compute them."""

import functools
from typing import Any

import numpy as np
from numba import types

from ttport.emulator.chip import fpu
from ttport.emulator.chip.formats import DataType, pack, unpack
from ttport.emulator.chip.jit import compile_loop, on_threads, threads_for
from ttport.emulator.chip.lanes import WIDTH, Word, traced
from ttport.emulator.chip.mode import Math

_CYCLES_PER_VALUE = 12
_step: Any = None  # bound for each compiled loop


def mix(pixels: np.ndarray, rows: np.ndarray, weights: np.ndarray, math: Math, dtype: DataType) -> np.ndarray:
    """``[points, channels]``: the four ``rows`` of ``pixels`` that each point names, times its four ``weights``.

    Channels are a multiple of 32.
    """
    pixels, weights = np.ascontiguousarray(pixels), np.ascontiguousarray(weights, np.float32)
    addresses = pixels.ctypes.data + np.ascontiguousarray(rows, np.int64) * (4 * pixels.shape[1])
    out = np.empty((len(rows), pixels.shape[1]), np.float32)
    loop, threads = _compiled(math.phases, math.accumulator, dtype), threads_for(out.size * _CYCLES_PER_VALUE)

    def work(thread: int) -> None:
        first, stop = (len(rows) * i // threads for i in (thread, thread + 1))
        loop(addresses[first:stop], weights[first:].ctypes.data, out[first:].ctypes.data, 4 * out.shape[1])

    on_threads(threads, work)
    return out


@functools.cache
def _compiled(phases: int, accumulator: fpu.Accumulator, dtype: DataType) -> Any:
    def step(out: Word, weights: Word, *pixels: Word) -> None:
        pairs = [(weights.load(tap, 1), unpack(pixel.load())) for tap, pixel in enumerate(pixels)]
        total = zero = pairs[0][0].filled(0)
        for phase in range(phases):
            products = [fpu.product(*pair, zero.filled(phase)) for pair in pairs]
            total = fpu.accumulate(total, [fpu.group_sum(products)], accumulator)
        out.store(0, pack(total, dtype))

    signature = types.void(types.int64[:, ::1], *[types.int64] * 3)
    return compile_loop(_over_points, f"{phases} {accumulator} {dtype}", signature, _step=traced(step))


def _over_points(addresses: np.ndarray, weights: int, out: int, row_bytes: int) -> None:
    for point in range(len(addresses)):
        a, b, c, d = addresses[point]
        for x in range(0, row_bytes, 4 * WIDTH):
            _step((out + point * row_bytes + x, weights + 16 * point, a + x, b + x, c + x, d + x))
