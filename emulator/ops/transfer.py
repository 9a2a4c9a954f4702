"""Creating tensors, and moving them between the host and the device."""

import importlib.util
from collections.abc import Sequence
from typing import Any

import numpy as np

from ttport.emulator.chip import formats
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, DataType
from ttport.emulator.configs import Layout, MemoryConfig
from ttport.emulator.device import Device
from ttport.emulator.registry import modelled, op, require
from ttport.emulator.tensor import Tensor, with_padding

_INFERRED = {"float32": FP32, "float64": FP32, "float16": BF16, "int64": DataType.UINT32, "bool": DataType.UINT8}


def converted(data: np.ndarray, dtype: DataType) -> np.ndarray:
    """The host's conversion. Block formats need padded data."""
    data = data.astype(dtype.storage, copy=False)
    return data if dtype is FP32 or dtype.is_integer else apply(formats.from_host, data, dtype=dtype)


@op
def from_torch(
    tensor: Any,
    dtype: DataType | None = None,
    *,
    pad_value: float | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    """Takes a torch tensor or a NumPy array."""
    source = str(tensor.dtype).removeprefix("torch.")
    if not isinstance(tensor, np.ndarray):
        tensor = (tensor.float() if source == "bfloat16" else tensor).numpy(force=True)
    dtype = dtype or _INFERRED.get(source) or DataType.__members__.get(source.upper())
    require(dtype, f"{source} has no ttnn dtype")
    assert dtype is not None
    layout = layout or (Layout.TILE if dtype.is_block else Layout.ROW_MAJOR)
    require(layout is Layout.TILE or not dtype.is_block, f"{dtype} needs TILE_LAYOUT")
    data = converted(with_padding(tensor.astype(dtype.storage, copy=False), layout, pad_value or 0), dtype)
    data = data.copy() if np.may_share_memory(data, tensor) else data
    return Tensor(data, tensor.shape, dtype, layout, device, memory_config)


@op
def to_torch(tensor: Tensor, dtype: Any = None) -> Any:
    """A torch tensor, or a NumPy array where torch is not installed."""
    values = tensor.to_numpy()
    if importlib.util.find_spec("torch") is None:
        return values.astype(dtype or values.dtype, copy=False)
    import torch

    result = torch.from_numpy(values)
    return result.to(dtype or (torch.bfloat16 if tensor.dtype is BF16 else result.dtype))


@op
def to_device(tensor: Tensor, device: Device, memory_config: MemoryConfig | None = None) -> Tensor:
    return Tensor(tensor.data, tensor.shape, tensor.dtype, tensor.layout, device, memory_config)


@op
def from_device(tensor: Tensor, blocking: bool = True) -> Tensor:
    return Tensor(tensor.data, tensor.shape, tensor.dtype, tensor.layout)


@op
def to_memory_config(tensor: Tensor, memory_config: MemoryConfig) -> Tensor:
    modelled(not memory_config.is_sharded(), "sharded memory")
    return tensor if memory_config == tensor.memory_config() else tensor.like(tensor.data, memory_config=memory_config)


@op
def clone(input: Tensor, *, memory_config: MemoryConfig | None = None) -> Tensor:
    return input.like(input.data, memory_config=memory_config)


@op
def deallocate(tensor: Tensor, force: bool = True) -> None:
    tensor.deallocate(force)


@op
def full(
    shape: Sequence[int],
    fill_value: float,
    dtype: DataType | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    values = np.full(tuple(shape), fill_value)
    return from_torch(values, dtype or BF16, layout=layout, device=device, memory_config=memory_config)


def zeros(shape: Sequence[int], *arguments: Any, **options: Any) -> Tensor:
    return full(shape, 0, *arguments, **options)


def ones(shape: Sequence[int], *arguments: Any, **options: Any) -> Tensor:
    return full(shape, 1, *arguments, **options)
