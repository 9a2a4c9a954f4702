"""Weighted sums of four pixels on the matrix unit, as the sampling ops compute them."""

import functools
from collections.abc import Callable

import numpy as np
from numba import types

from ttport.emulator.chip import fpu
from ttport.emulator.chip.formats import DataType, pack, unpack
from ttport.emulator.chip.jit import compile_loop, in_shares, unbound
from ttport.emulator.chip.lanes import LANE_BYTES, VECTOR_BYTES
from ttport.emulator.chip.mode import ComputeMode
from ttport.emulator.chip.tracing import Step, Word, traced

_TAPS = 4
_CYCLES_PER_VALUE = 12
_step: Step = unbound


def mix(pixels: np.ndarray, rows: np.ndarray, weights: np.ndarray, math: ComputeMode, dtype: DataType) -> np.ndarray:
    """``[points, channels]``: the four ``rows`` of ``pixels`` that each point names, times its four ``weights``.

    Channels are a multiple of 32.
    """
    pixels = np.ascontiguousarray(pixels)
    weights = np.ascontiguousarray(weights, np.float32)
    points, channels = len(rows), pixels.shape[1]
    row_bytes = channels * LANE_BYTES
    addresses = pixels.ctypes.data + np.ascontiguousarray(rows, np.int64) * row_bytes
    out = np.empty((points, channels), np.float32)
    loop = _compiled(math.phases, math.accumulator, dtype)

    def work(first: int, stop: int) -> None:
        loop(addresses[first:stop], weights[first:].ctypes.data, out[first:].ctypes.data, row_bytes)

    in_shares(points, out.size * _CYCLES_PER_VALUE, work)
    return out


@functools.cache
def _compiled(
    phases: int, accumulator: fpu.Accumulator, dtype: DataType
) -> Callable[[np.ndarray, int, int, int], None]:
    def step(out: Word, weights: Word, *pixels: Word) -> None:
        """A column reduction (GAPOOL) in which the four pixels are one group, and the packer writing its result."""
        pairs = [(weights.load(tap, 1), unpack(pixel.load())) for tap, pixel in enumerate(pixels)]
        total = fpu.dot(pairs, phases, accumulator)
        out.store(0, pack(total, dtype))

    signature = types.void(types.int64[:, ::1], types.int64, types.int64, types.int64)
    return compile_loop(_over_points, f"{phases} {accumulator} {dtype}", signature, _step=traced(step))


def _over_points(addresses: np.ndarray, weights: int, out: int, row_bytes: int) -> None:
    for point in range(len(addresses)):
        a, b, c, d = addresses[point]
        point_weights = weights + point * _TAPS * LANE_BYTES
        point_out = out + point * row_bytes
        for offset in range(0, row_bytes, VECTOR_BYTES):
            _step(point_out + offset, point_weights, a + offset, b + offset, c + offset, d + offset)
