"""Ops that read or write a part of a tensor."""

import builtins
import itertools
from collections.abc import Sequence

import numpy as np

from ttport.emulator.chip.formats import BF16, TILE
from ttport.emulator.guards import (
    axis_of,
    require,
    warn_unless_vetted,
)
from ttport.emulator.memory import (
    MemoryConfig,
)
from ttport.emulator.ops.movement import moved
from ttport.emulator.table import CORES, op
from ttport.emulator.tensor import Tensor, padded_shape


def _from_the_front(places: Sequence[int], shape: Sequence[int]) -> list[int]:
    return [place + size if place < 0 else place for place, size in zip(places, shape, strict=True)]


@op(
    output="output_tensor",
    placement=CORES,
    unmodelled={"slice_dim": None, "num_devices": None},
    other_names={"starts": "slice_start", "ends": "slice_end", "steps": "slice_step"},
    inexact="of row-major shards",
)
def slice(
    input_tensor: Tensor,
    slice_start: Sequence[int],
    slice_end: Sequence[int],
    slice_step: Sequence[int] | None = None,
    *,
    memory_config: MemoryConfig | None = None,
    pad_value: float | None = None,
) -> Tensor:
    x, rank = input_tensor, input_tensor.shape.rank
    require(x.device(), "the tensor must be on the device")
    steps = slice_step or [1] * rank
    require(
        len(slice_start) == len(slice_end) == len(steps) == rank, f"needs a start, end and step for {rank} dimensions"
    )
    require(min(steps) > 0, "steps must be positive")
    starts, ends = _from_the_front(slice_start, x.shape), _from_the_front(slice_end, x.shape)
    require(all(0 <= a <= b <= size for a, b, size in zip(starts, ends, x.shape, strict=True)), "out of range")
    require(max(steps) == 1 or not x.dtype.is_block, f"cannot take steps through {x.dtype}")
    values = x.values[tuple(map(builtins.slice, starts, ends, steps))]
    if values.shape == x.shape:
        return x.viewed(x.shape, memory_config)
    if x.is_sharded() and not x.is_tiled:
        warn_unless_vetted("slicing row-major shards, which ttnn may refuse")
    if x.is_tiled and rank > 1 and max(steps) == 1 and not any(at % TILE for at in starts[-2:]) and pad_value is None:
        # Whole tiles are copied, so what was cut off stays behind as padding.
        spans = (builtins.slice(a, a + n) for a, n in zip(starts, padded_shape(values.shape, x.layout), strict=True))
        return x.like(np.ascontiguousarray(x.data[tuple(spans)]), values.shape, memory_config=memory_config)
    return moved(x.like(x.data, dtype=BF16) if x.dtype.is_block else x, values, memory_config, pad_value or 0)


@op()
def split(
    input_tensor: Tensor, split_size: int | Sequence[int], dim: int = 0, *, memory_config: MemoryConfig | None = None
) -> list[Tensor]:
    axis = axis_of(dim, input_tensor.shape.rank)
    length = input_tensor.shape[axis]
    require(np.min(split_size) > 0, "sizes must be positive")
    edges = [*range(0, length, split_size), length] if isinstance(split_size, int) else [0, *np.cumsum(split_size)]
    require(edges[-1] == length, f"the sizes do not add up to {length}")
    starts, ends, pieces = [0] * input_tensor.shape.rank, list(input_tensor.shape), []
    for start, end in itertools.pairwise(edges):
        starts[axis], ends[axis] = start, end
        pieces.append(slice(input_tensor, starts, ends, memory_config=memory_config))
    return pieces
