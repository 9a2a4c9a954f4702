"""group_norm, from the formula: the kernel's order of summation is not modelled."""

from typing import Any

import numpy as np

from ttport.emulator.chip.formats import BF16, TILE, DataType
from ttport.emulator.configs import Layout, WormholeComputeKernelConfig
from ttport.emulator.guards import require, require_modelled, warn_inexact
from ttport.emulator.memory import CoreGrid, MemoryConfig
from ttport.emulator.ops.transfer import from_torch
from ttport.emulator.table import op
from ttport.emulator.tensor import Tensor, whole_tiles


def create_group_norm_input_mask(
    num_channel: int, num_groups: int, num_cores_across_channel: int, data_type: DataType = BF16
) -> Tensor:
    """For each group, ones on its channels, counted from the start of its first tile."""
    size = num_channel // num_groups
    starts = (np.arange(num_groups) % (num_groups // num_cores_across_channel) * size % TILE)[:, None, None]
    columns = np.arange(whole_tiles(int(starts.max()) + size))
    mask = np.tile((columns >= starts) & (columns < starts + size), (1, 1, TILE, 1))
    return from_torch(mask.astype(np.float32), data_type, layout=Layout.TILE)


def create_group_norm_weight_bias_rm(input_tensor: Any, num_channels: int, num_cores_x: int) -> Any:
    """Each core's channels, padded to whole tiles, as a torch tensor in rows of 32."""
    share = num_channels // num_cores_x
    padded = input_tensor.new_zeros(num_cores_x, whole_tiles(share))
    padded[:, :share] = input_tensor.reshape(num_cores_x, share)
    return padded.reshape(1, 1, -1, TILE)


def _channels(parameter: Tensor, count: int) -> np.ndarray:
    """Undo that padding. Its zeros show over how many cores the channels were spread."""
    values = parameter.values.ravel()
    for cores in (n for n in range(1, count + 1) if count % n == 0 and n * whole_tiles(count // n) == values.size):
        if not (by_core := values.reshape(cores, -1))[:, count // cores :].any():
            return by_core[:, : count // cores].ravel()
    require(values.size == count, f"{parameter.shape} does not hold {count} channels")
    return values


@op(unmodelled={"dtype": None, "negative_mask": None}, only_on={"<0.81.1": {"reciprocals": None}}, inexact="always")
def group_norm(
    input_tensor: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-12,
    input_mask: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    reciprocals: Tensor | None = None,
    memory_config: MemoryConfig | None = None,
    core_grid: CoreGrid | None = None,
    inplace: bool = True,
    output_layout: Layout | None = None,
    num_out_blocks: int | None = None,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
    use_welford: bool = False,
) -> Tensor:
    x, channels = input_tensor, input_tensor.shape[-1]
    require(x.device() and x.shape.rank == 4, "needs [batch, 1, pixels, channels] on the device")
    require(channels % num_groups == 0, "the groups must divide the channels")
    require(input_mask is None or input_mask.shape[1] == num_groups, "the mask is for another number of groups")
    require_modelled(x.dtype is BF16, f"group_norm of {x.dtype}")
    warn_inexact("group_norm")
    groups = x.values.astype(np.float64).reshape(x.shape[0], -1, num_groups, channels // num_groups)
    centred = groups - groups.mean((1, 3), keepdims=True)
    values = (centred / np.sqrt(np.square(centred).mean((1, 3), keepdims=True) + epsilon)).reshape(x.shape)
    values = values * (1 if weight is None else _channels(weight, channels))
    values = values + (0 if bias is None else _channels(bias, channels))
    layout, memory_config = output_layout or x.layout, memory_config or x.memory_config()
    result = from_torch(values, BF16, layout=layout, device=x.device(), memory_config=memory_config)
    if inplace and x.is_sharded() and result.layout is x.layout:
        x.take(result)
    return result
