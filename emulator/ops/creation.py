"""Ops that make a tensor from no other's values."""

from collections.abc import Sequence

import numpy as np

from ttport.emulator.chip.formats import BF16, DataType
from ttport.emulator.configs import Layout
from ttport.emulator.device import Device
from ttport.emulator.guards import require
from ttport.emulator.memory import DRAM_MEMORY_CONFIG, MemoryConfig
from ttport.emulator.ops.transfer import from_torch
from ttport.emulator.table import Arguments, op
from ttport.emulator.tensor import Tensor, padded_shape


@op(output="optional_tensor", is_fresh=True)
def full(
    shape: Sequence[int],
    fill_value: float,
    dtype: DataType | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
    memory_config: MemoryConfig | None = None,
    optional_tensor: Tensor | None = None,
) -> Tensor:
    if optional_tensor is not None:
        dtype, layout = optional_tensor.dtype, optional_tensor.layout
    values = np.full(tuple(shape), fill_value)
    return from_torch(values, dtype or BF16, layout=layout, device=device, memory_config=memory_config)


@op(output="optional_tensor", is_fresh=True)
def full_like(
    tensor: Tensor,
    fill_value: float,
    dtype: DataType | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
    memory_config: MemoryConfig | None = None,
    optional_tensor: Tensor | None = None,
) -> Tensor:
    place = device or tensor.device(), memory_config or tensor.memory_config()
    return full(tensor.shape, fill_value, dtype or tensor.dtype, layout or tensor.layout, *place, optional_tensor)


def _enter_filled(name: str, value: float) -> None:
    @op(name)
    def filled(
        shape: Sequence[int],
        dtype: DataType | None = None,
        layout: Layout | None = None,
        device: Device | None = None,
        memory_config: MemoryConfig | None = None,
    ) -> Tensor:
        return full(shape, value, dtype, layout, device, memory_config)

    @op(f"{name}_like", output="optional_tensor", is_fresh=True)
    def filled_like(
        tensor: Tensor,
        dtype: DataType | None = None,
        layout: Layout | None = None,
        device: Device | None = None,
        memory_config: MemoryConfig | None = None,
        optional_tensor: Tensor | None = None,
    ) -> Tensor:
        return full_like(tensor, value, dtype, layout, device, memory_config, optional_tensor)


_enter_filled("zeros", 0)
_enter_filled("ones", 1)


@op(kind="bookkeeping")
def empty(
    shape: Sequence[int],
    dtype: DataType = BF16,
    layout: Layout = Layout.ROW_MAJOR,
    device: Device | None = None,
    memory_config: MemoryConfig = DRAM_MEMORY_CONFIG,
) -> Tensor:
    """Zeros stand for whatever the memory held. They take none of the host's until they are written."""
    require(layout is Layout.TILE or not dtype.is_block, f"{dtype} needs TILE_LAYOUT")
    data = np.zeros(padded_shape(shape, layout), dtype.storage)
    return Tensor.of(data, shape, dtype, layout, device, memory_config)


@op(kind="bookkeeping", is_fresh=True)
def empty_like(
    tensor: Tensor,
    *,
    dtype: DataType | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    return full_like(tensor, 0, dtype, layout, device, memory_config)


def _from_zero(end: int, **options: object) -> Arguments:
    return {"start": 0, "end": end, **options}


@op(overloads=[_from_zero])
def arange(
    start: int,
    end: int,
    step: int = 1,
    *,
    dtype: DataType = BF16,
    device: Device | None = None,
    memory_config: MemoryConfig = DRAM_MEMORY_CONFIG,
    layout: Layout = Layout.ROW_MAJOR,
) -> Tensor:
    return from_torch(np.arange(start, end, step), dtype, layout=layout, device=device, memory_config=memory_config)


@op()
def moreh_full(
    shape: Sequence[int],
    fill_value: float,
    device: Device,
    *,
    dtype: DataType = BF16,
    layout: Layout = Layout.TILE,
    memory_config: MemoryConfig = DRAM_MEMORY_CONFIG,
) -> Tensor:
    return full(shape, fill_value, dtype, layout, device, memory_config)


@op(is_fresh=True)
def moreh_full_like(
    input: Tensor,
    fill_value: float,
    dtype: DataType | None = None,
    layout: Layout | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    return full_like(input, fill_value, dtype, layout, None, memory_config)


@op()
def from_buffer(
    buffer: Sequence[float],
    shape: Sequence[int],
    dtype: DataType,
    device: Device,
    layout: Layout | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    values = np.reshape(buffer, tuple(shape))
    return from_torch(values, dtype, layout=layout, device=device, memory_config=memory_config)
