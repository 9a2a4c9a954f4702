"""Reading and writing values by index."""

from typing import Literal

import numpy as np

from ttport.emulator.chip import formats
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, DataType
from ttport.emulator.configs import Layout
from ttport.emulator.guards import (
    axis_of,
    require,
    require_modelled,
    warn_inexact,
    warn_unless_exact,
    warn_unless_recorded,
)
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.ops.movement import moved, reshape, through_compute
from ttport.emulator.ops.rearranging import expand
from ttport.emulator.table import CORES, ELSEWHERE, op
from ttport.emulator.tensor import Tensor

_COUNT_WIDTH = 8  # nonzero's count comes first in a row of so many values
_COMBINE = {"add": np.add, "multiply": np.multiply, "amax": np.maximum, "amin": np.minimum}


def _places(index: Tensor, axis: int, length: int) -> tuple[np.ndarray, ...]:
    """For each index, its own place, but along ``axis``, where it names one."""
    named = index.values.astype(np.intp)
    require_modelled(((named >= 0) & (named < length)).all(), "an index that is out of range")
    places = list(np.indices(index.shape, sparse=True))
    places[axis] = named
    return tuple(places)


@op(
    output="out",
    placement=CORES,
    unmodelled={"sparse_grad": False},
    inexact="of float32 along a leading dimension",
)
def gather(input: Tensor, dim: int, index: Tensor, *, memory_config: MemoryConfig | None = None) -> Tensor:
    x, axis = input, axis_of(dim, input.shape.rank)
    require(index.dtype in (DataType.UINT16, DataType.UINT32), "the index must be uint16 or uint32")
    require(
        index.shape.rank == x.shape.rank and index.layout is x.layout, "the index needs the input's rank and layout"
    )
    require(np.delete(np.less_equal(index.shape, x.shape), axis).all(), "the index is larger than the input")
    require_modelled(not x.is_sharded() and not index.is_sharded(), "gather of sharded tensors")
    require_modelled(not x.dtype.is_block, "gather of a block format")
    if axis != x.shape.rank - 1:
        warn_unless_exact(x.dtype is not DataType.FLOAT32, "gather of float32, which ttnn transposes and may cut")
        x = through_compute(x)
    return moved(x, x.values[_places(index, axis, x.shape[axis])], memory_config)


@op(placement=CORES, inexact=f"with a reduction of floats; of float32 along a leading dimension, {ELSEWHERE}")
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    *,
    memory_config: MemoryConfig | None = None,
    reduce: Literal["add", "multiply", "amax", "amin"] | None = None,
) -> Tensor:
    """Of equal indices, the last one wins."""
    x, axis = input, axis_of(dim, input.shape.rank)
    require(x.device() and index.device() and src.device(), "the tensors must be on the device")
    require(index.dtype.is_integer and src.dtype is x.dtype, "needs integer indices, and a source of the input's dtype")
    require(index.shape.rank == src.shape.rank == x.shape.rank, "the tensors must have one rank")
    require(np.less_equal(index.shape, src.shape).all(), "the index is larger than the source")
    require(reduce is None or reduce in _COMBINE, f"has no reduction {reduce!r}")
    require_modelled(not x.dtype.is_block and not x.is_sharded(), "scatter of a block format, or of shards")
    is_refused = x.is_tiled and x.dtype is DataType.FLOAT32 and not x.platform.has_release(">=0.81.1")
    require(not is_refused, "does not take tiled float32")
    is_transposed = axis != x.shape.rank - 1
    if is_transposed and x.dtype is DataType.FLOAT32:
        warn_unless_recorded(x.platform, "scatter of float32 along a leading dimension")
    values, places = x.values.copy(), _places(index, axis, x.shape[axis])
    written = src.values[tuple(map(slice, index.shape))]
    if reduce is None:
        values[places] = written
    else:
        warn_unless_exact(x.dtype.is_integer, "scatter with a reduction of floats")
        _COMBINE[reduce].at(values, places, written)
        if x.dtype is BF16:
            values = apply(formats.from_host, values, dtype=BF16)
    result = moved(x, values, memory_config)
    if is_transposed:
        return through_compute(result, x.platform.kernels.exact_moves)
    return through_compute(result) if x.is_tiled else result


@op(placement=CORES, inexact="of floats")
def scatter_add(
    input: Tensor, dim: int, index: Tensor, src: Tensor, *, memory_config: MemoryConfig | None = None
) -> Tensor:
    return scatter(input, dim, index, src, memory_config=memory_config, reduce="add")


def _for_each_channel(index: Tensor, x: Tensor) -> Tensor:
    require(x.shape.rank == 3 and index.shape.rank == 2, "needs [batch, rows, channels] and [batch, indices]")
    return expand(reshape(index, (*index.shape, 1)), (*index.shape, x.shape[2]))


@op(inexact="of float32")
def tosa_gather(input: Tensor, index: Tensor, *, memory_config: MemoryConfig | None = None) -> Tensor:
    return gather(input, 1, _for_each_channel(index, input), memory_config=memory_config)


@op(inexact=f"of float32, {ELSEWHERE}")
def tosa_scatter(input: Tensor, index: Tensor, src: Tensor, *, memory_config: MemoryConfig | None = None) -> Tensor:
    return scatter(input, 1, _for_each_channel(index, input), src, memory_config=memory_config)


@op(inexact="with ids that are not integers")
def indexed_fill(
    batch_id: Tensor,
    input_tensor_a: Tensor,
    input_tensor_b: Tensor,
    *,
    memory_config: MemoryConfig | None = None,
    dim: int = 0,
) -> Tensor:
    """The first tensor, with the second one's entries at ``batch_id``. An id out of range is ignored."""
    x, axis = input_tensor_a, axis_of(dim, input_tensor_a.shape.rank)
    require(x.device() and x.layout is input_tensor_b.layout, "needs tensors of one layout on the device")
    require_modelled(x.dtype is input_tensor_b.dtype and not x.dtype.is_block, "indexed_fill of these formats")
    if batch_id.dtype not in (DataType.UINT32, DataType.INT32):
        warn_inexact("indexed_fill with ids that are not 32-bit integers, as which the device reads them")
    values = x.values.swapaxes(0, axis).copy()
    for place, entry in zip(batch_id.values.ravel(), input_tensor_b.values.swapaxes(0, axis), strict=False):
        if 0 <= place < len(values):
            values[int(place)] = entry
    return moved(x, values.swapaxes(0, axis), memory_config)


@op()
def nonzero(input_tensor: Tensor, *, memory_config: MemoryConfig | None = None) -> list[Tensor]:
    """The count, and the four coordinates of each value in one row. Zeros stand for what follows them."""
    x = input_tensor
    require(x.device() and x.shape.rank == 4, "needs a tensor of rank 4 on the device")
    require_modelled(not x.dtype.is_block, "nonzero of a block format")
    bits = x.values if x.dtype.is_integer else x.values.view(np.uint32)
    places = np.argwhere(bits)
    count = np.zeros((1, 1, 1, _COUNT_WIDTH), np.uint32)
    count[..., 0] = len(places)
    listed = np.zeros((1, 1, 1, x.logical_volume() * x.shape.rank), np.uint32)
    listed[..., : places.size] = places.ravel()
    return [x.like(part, part.shape, DataType.UINT32, Layout.ROW_MAJOR, memory_config) for part in (count, listed)]
