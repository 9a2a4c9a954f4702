"""Ops that read or write a part of a tensor."""

import builtins
import itertools
import math
from collections.abc import Sequence

import numpy as np

from ttport.emulator.chip.formats import BF16, TILE
from ttport.emulator.choices import ttnn_choices
from ttport.emulator.guards import (
    axis_of,
    require,
    require_modelled,
    warn_unless_recorded,
    warn_unless_vetted,
)
from ttport.emulator.memory import (
    MemoryConfig,
)
from ttport.emulator.ops.movement import moved, through_compute
from ttport.emulator.table import CORES, ELSEWHERE, op
from ttport.emulator.tensor import Buffer, Tensor, padded_shape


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


class _Part(Buffer):
    """A part of another tensor's memory. Each sees what is written to the other."""

    def __init__(self, whole: Tensor, spans: tuple[builtins.slice, ...]) -> None:
        self.sharers, self._is_freed = [], False
        self._whole, self._shape, self._spans = whole.buffer, whole.padded_shape, spans

    @property
    def data(self) -> np.ndarray | None:
        if self._is_freed or self._whole.data is None:
            return None
        return np.ascontiguousarray(self._whole.data.reshape(self._shape)[self._spans])

    @data.setter
    def data(self, data: np.ndarray | None) -> None:
        if data is None or self._whole.data is None:
            self._is_freed = True
            return
        whole = self._whole.data.copy()
        part = whole.reshape(self._shape)[self._spans]
        part[...] = data.reshape(part.shape)
        self._whole.data = whole


@op(inexact="where ttnn has not checked it")
def narrow(input_tensor: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view, so the part must lie in whole pages of each bank."""
    x, axis = input_tensor, axis_of(dim, input_tensor.shape.rank)
    require(x.device(), "the tensor must be on the device")
    start = start + x.padded_shape[axis] if start < 0 else start
    require(length > 0 and 0 <= start <= x.padded_shape[axis] - length, "out of range")
    within_tiles = x.is_tiled and axis >= x.shape.rank - 2
    require(not within_tiles or start % TILE == length % TILE == 0, "cannot cut a tile")
    warn_unless_vetted("narrow, which ttnn refuses unless the part starts on a bank's page")
    spans = (*[builtins.slice(None)] * axis, builtins.slice(start, start + length))
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    choices = ttnn_choices()
    view = x.like(x.data[spans], shape, memory_config=choices.results[0].memory if choices else None)
    view.buffer = _Part(x, spans)
    return view


@op("experimental.slice_write", inexact=f"of shards that ttnn has not checked; of interleaved tiles, {ELSEWHERE}")
def slice_write(
    input_tensor: Tensor, output_tensor: Tensor, start: Sequence[int], end: Sequence[int], step: Sequence[int]
) -> Tensor:
    """In place. Shards may hold the part's pixels flattened, and more channels than it has."""
    x, whole = input_tensor, output_tensor
    require(x.device() and whole.device(), "the tensors must be on the device")
    require(len(start) == len(end) == len(step) == whole.shape.rank, "needs a start, end and step for each dimension")
    require_modelled(x.dtype is whole.dtype, "slice_write into another format")
    is_untilized = whole.is_tiled and not x.is_sharded()
    require_modelled(not (is_untilized and x.dtype.is_block), "slice_write of an interleaved block format")
    values = whole.values.copy()
    part = values[tuple(map(builtins.slice, start, end, step))]
    if x.is_sharded():
        warn_unless_vetted("slice_write of shards, which ttnn may refuse")
    else:
        require(x.shape == part.shape, f"{x.shape} does not fit a part of {list(part.shape)}")
    rows = x.values.reshape(-1, x.shape[-1])[: math.prod(part.shape[:-1]), : part.shape[-1]]
    require_modelled(rows.size == part.size, "slice_write of fewer values than the part has")
    part[...] = rows.reshape(part.shape)
    whole.overwrite(values)
    if is_untilized:
        warn_unless_recorded(x.platform, "slice_write of interleaved tiles")
        whole.take(through_compute(whole))
    return whole
