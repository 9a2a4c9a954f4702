"""Means and variances by Welford's method, which the vector unit updates value by value in float32."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ttport.emulator.chip import formats
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import negated
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.mode import ComputeMode
from ttport.emulator.chip.sfpu import VectorUnit
from ttport.emulator.ops.sums import vector_add, vector_multiply


class Moments(NamedTuple):
    """Of ``size`` values in each row, as columns."""

    mean: np.ndarray
    variance: np.ndarray
    size: int


def _next_mean(x: Lanes, mean: Lanes, weight: Lanes, unit: VectorUnit) -> Lanes:
    return unit.mad(unit.add(x, negated(mean)), weight, mean)


def _next_squares(x: Lanes, mean: Lanes, next_mean: Lanes, squares: Lanes, unit: VectorUnit) -> Lanes:
    return unit.mad(unit.add(x, negated(mean)), unit.add(x, negated(next_mean)), squares)


def _stored(x: Lanes, math: ComputeMode) -> Lanes:
    return formats.pack(math.vector_unit.store(x), math.scratch)


def moments_of(rows: np.ndarray, math: ComputeMode, correction: bool = False) -> Moments:
    unit, count = math.vector_unit, rows.shape[1]
    mean = squares = np.zeros(len(rows), np.float32)
    for seen, x in enumerate(np.ascontiguousarray(rows.T), 1):
        before, mean = mean, apply(_next_mean, x, mean, 1 / seen, unit=unit)
        squares = apply(_next_squares, x, before, mean, squares, unit=unit)
    variance = apply(vector_multiply, squares, 1 / (count - correction), unit=unit)
    return Moments(apply(_stored, mean[:, None], math=math), apply(_stored, variance[:, None], math=math), count)


def merged(parts: Sequence[Moments], math: ComputeMode) -> Moments:
    """Several cores' moments, which one core reads from memory."""

    def times(a: np.ndarray, b: np.ndarray | float) -> np.ndarray:
        return apply(_stored, apply(vector_multiply, a, b, unit=math.vector_unit), math=math)

    def plus(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return apply(_stored, apply(vector_add, a, b, unit=math.vector_unit), math=math)

    mean, squares, count = np.zeros_like(parts[0].mean), np.zeros_like(parts[0].mean), 0
    for part in parts:
        part_mean, part_variance = apply(formats.unpack, part.mean), apply(formats.unpack, part.variance)
        old_share, new_share = (float(np.float32(size / (count + part.size))) for size in (count, part.size))
        gap = plus(part_mean, -mean)
        mean = plus(times(mean, old_share), times(part_mean, new_share))
        squares = plus(squares, times(times(gap, gap), count * new_share))
        squares = plus(squares, times(part_variance, float(part.size)))
        count += part.size
    return Moments(mean, times(squares, 1 / count), count)
