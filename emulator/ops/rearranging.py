"""Moves that ttnn builds from simpler ones."""

from collections.abc import Sequence

import numpy as np

from ttport.emulator.chip.formats import BF16, TILE, DataType
from ttport.emulator.choices import ttnn_choices
from ttport.emulator.configs import Layout, Tile
from ttport.emulator.guards import axis_of, require, require_modelled, warn_unless_exact, warn_unless_recorded
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.ops import joining, movement, slicing
from ttport.emulator.table import CORES, ELSEWHERE, Arguments, Options, op
from ttport.emulator.tensor import Tensor, padded_shape

_CORES: Options = {**CORES, "use_multicore": True}


@op(placement=_CORES, unmodelled={"use_low_perf": False, "tile": Tile()}, inexact=movement.CASTING)
def tilize(input_tensor: Tensor, *, memory_config: MemoryConfig | None = None, dtype: DataType | None = None) -> Tensor:
    require(not any(size % TILE for size in input_tensor.shape[-2:]), "needs whole tiles")
    return tilize_with_zero_padding(input_tensor, memory_config=memory_config, output_dtype=dtype)


@op(placement=_CORES, inexact=movement.CASTING)
def tilize_with_zero_padding(
    input_tensor: Tensor, *, memory_config: MemoryConfig | None = None, output_dtype: DataType | None = None
) -> Tensor:
    require(input_tensor.device() and not input_tensor.is_tiled, "needs ROW_MAJOR_LAYOUT on the device")
    return movement.to_layout(input_tensor, Layout.TILE, output_dtype, memory_config)


@op(placement=_CORES, inexact=f"with padding beyond the next tile; {movement.CASTING}")
def tilize_with_val_padding(
    input_tensor: Tensor,
    output_tensor_shape: Sequence[int],
    pad_value: float,
    *,
    memory_config: MemoryConfig | None = None,
    dtype: DataType | None = None,
) -> Tensor:
    nearest = tuple(output_tensor_shape) == padded_shape(input_tensor.shape, Layout.TILE)
    require_modelled(nearest or ttnn_choices(), "padding beyond the next whole tile")
    warn_unless_exact(nearest, "padding beyond the next whole tile, which it leaves out")
    return movement.to_layout(input_tensor, Layout.TILE, dtype, memory_config, pad_value=pad_value)


@op(placement=_CORES)
def untilize(input_tensor: Tensor, *, memory_config: MemoryConfig | None = None) -> Tensor:
    require(input_tensor.device() and input_tensor.is_tiled, "needs TILE_LAYOUT on the device")
    return movement.to_layout(input_tensor, Layout.ROW_MAJOR, memory_config=memory_config)


@op(placement=_CORES)
def untilize_with_unpadding(
    input_tensor: Tensor, output_tensor_end: Sequence[int], *, memory_config: MemoryConfig | None = None
) -> Tensor:
    ends = [last + 1 for last in output_tensor_end]
    x = input_tensor
    if len(ends) == len(x.padded_shape) and np.greater(ends, x.shape).any():  # the padding becomes values
        x = x.like(x.data, x.padded_shape)
    return slicing.slice(untilize(x), [0] * len(ends), ends, memory_config=memory_config)


@op()
def unsqueeze_to_4D(tensor: Tensor) -> Tensor:
    require(tensor.shape.rank <= 4, "the rank is over 4")
    return movement.reshape(tensor, (1, 1, 1, 1, *tensor.shape)[-4:])


@op()
def chunk(input_tensor: Tensor, chunks: int, dim: int) -> list[Tensor]:
    require(chunks > 0, "needs a chunk or more")
    return slicing.split(input_tensor, -(-input_tensor.shape[axis_of(dim, input_tensor.shape.rank)] // chunks), dim)


@op()
def stack(input_tensors: Sequence[Tensor], dim: int) -> Tensor:
    return joining.concat([movement.unsqueeze(x, dim) for x in input_tensors], dim)


@op()
def expand(input_tensor: Tensor, output_shape: Sequence[int], *, memory_config: MemoryConfig | None = None) -> Tensor:
    new_axes = len(output_shape) - input_tensor.shape.rank
    require(new_axes >= 0, "cannot lower the rank")
    pairs = list(zip([1] * new_axes + list(input_tensor.shape), output_shape, strict=True))
    require(all(size == 1 or wanted in (size, -1) for size, wanted in pairs), "only sizes of 1 can grow")
    return joining.repeat(input_tensor, [max(wanted // size, 1) for size, wanted in pairs], memory_config=memory_config)


@op()
def repeat_interleave(
    input_tensor: Tensor, repeats: int, dim: int, *, memory_config: MemoryConfig | None = None
) -> Tensor:
    x = input_tensor
    require(x.device(), "the tensor must be on the device")
    return movement.moved(x, np.repeat(x.values, repeats, axis_of(dim, x.shape.rank)), memory_config)


@op("experimental.broadcast_to", output="output", inexact=f"within tiles of 32-bit values; and {ELSEWHERE}")
def broadcast_to(input: Tensor, output_shape: Sequence[int], *, memory_config: MemoryConfig | None = None) -> Tensor:
    """Within tiles, a compute core spreads the values."""
    x = input
    require(x.is_tiled, "needs TILE_LAYOUT")
    require_modelled(not x.dtype.is_block, f"broadcast_to of {x.dtype}")
    warn_unless_recorded(x.platform, "broadcast_to")
    result = expand(x, output_shape, memory_config=memory_config)
    is_within_tiles = (1, 1, *x.shape)[-2:] != (1, 1, *result.shape)[-2:]
    is_recorded = x.dtype in (BF16, DataType.UINT16) or not is_within_tiles
    warn_unless_exact(is_recorded, f"broadcast_to within tiles of {x.dtype}, which ttsim cannot run")
    return movement.through_compute(result) if is_within_tiles else result


@op()
def reshape_on_device(
    input_tensor: Tensor, W: int, Z: int, Y: int, X: int, *, memory_config: MemoryConfig | None = None
) -> Tensor:
    return movement.reshape(input_tensor, (W, Z, Y, X), memory_config=memory_config)


def _with_four_sizes(input_tensor: Tensor, N: int, C: int, H: int, W: int) -> Arguments:
    return {"input_tensor": input_tensor, "shape": (N, C, H, W)}


@op("experimental.view", overloads=[_with_four_sizes])
def experimental_view(input_tensor: Tensor, shape: Sequence[int]) -> Tensor:
    is_plain = movement.keeps_its_rows(input_tensor, shape) or not input_tensor.logical_volume()
    require_modelled(is_plain, "a view that reads memory in other rows")
    return movement.reshape(input_tensor, shape)
