"""Moving tensors between the host, the device's memories and the chips of a mesh."""

import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from ttport.emulator.chip import formats
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, DataType
from ttport.emulator.chip.mode import cut_to_bf16
from ttport.emulator.configs import DumpTensorMode, Layout
from ttport.emulator.device import Device
from ttport.emulator.guards import require, require_modelled, warn_inexact, warn_unless_recorded
from ttport.emulator.memory import (
    DRAM_MEMORY_CONFIG,
    BufferType,
    CoreRangeSet,
    GridSize,
    MemoryConfig,
    ShardOrientation,
    ShardSpec,
    TensorMemoryLayout,
    rectangle,
    sides_of,
)
from ttport.emulator.ops.casts import typecast
from ttport.emulator.table import Arguments, op
from ttport.emulator.tensor import MeshTensor, Tensor, with_padding

_CASTING = "with a change of dtype, unless between tiled floats on Blackhole with 0.76.0"
_INFERRED = {
    "float32": FP32,
    "float64": FP32,
    "float16": BF16,
    "int64": DataType.UINT32,
    "int16": DataType.UINT16,
    "bool": DataType.UINT8,
}


@dataclass(frozen=True)
class ShardTensorToMesh:
    mesh_device: Device
    dim: int


class ConcatMeshToTensor(ShardTensorToMesh):
    pass


@dataclass(frozen=True)
class ReplicateTensorToMesh:
    mesh_device: Device


def converted(data: np.ndarray, dtype: DataType) -> np.ndarray:
    """The host's conversion. Block formats need padded data."""
    data = data.astype(dtype.storage, copy=False)
    return data if dtype is FP32 or dtype.is_integer else apply(formats.from_host, data, dtype=dtype)


@op(
    kind="upload",
    placement={"cq_id": None},
    unmodelled={
        "spec": None,
        "tile": None,
        "preserve_nan_values": False,
        "col_tilize": False,
        "enable_bfloat_opt": False,
    },
)
def from_torch(
    tensor: Any,
    dtype: DataType | None = None,
    *,
    pad_value: float | None = None,
    layout: Layout | None = None,
    device: Device | None = None,
    memory_config: MemoryConfig | None = None,
    mesh_mapper: ShardTensorToMesh | ReplicateTensorToMesh | None = None,
) -> Tensor:
    """Takes a torch tensor or a NumPy array."""
    source = str(tensor.dtype).removeprefix("torch.")
    if not isinstance(tensor, np.ndarray):
        tensor = (tensor.float() if source == "bfloat16" else tensor).numpy(force=True)
    dtype = dtype or _INFERRED.get(source) or DataType.__members__.get(source.upper())
    require(dtype, f"{source} has no ttnn dtype")
    assert dtype is not None
    if isinstance(mesh_mapper, ShardTensorToMesh):
        chips = mesh_mapper.mesh_device.get_num_devices()
        require_modelled(tensor.shape[mesh_mapper.dim] % chips == 0, "uneven shares of a tensor on a mesh")
        shares = [
            from_torch(share, dtype, pad_value=pad_value, layout=layout, device=device, memory_config=memory_config)
            for share in np.split(tensor, chips, mesh_mapper.dim)
        ]
        return MeshTensor(shares)
    layout = layout or (Layout.TILE if dtype.is_block else Layout.ROW_MAJOR)
    require(layout is Layout.TILE or not dtype.is_block, f"{dtype} needs TILE_LAYOUT")
    data = converted(with_padding(tensor.astype(dtype.storage, copy=False), layout, pad_value or 0), dtype)
    data = data.copy() if np.may_share_memory(data, tensor) else data
    return Tensor.of(data, tensor.shape, dtype, layout, device, memory_config)


@op(
    kind="upload",
    placement={"cache_file_name": None},
    only_on={">=0.81.1": {"cache_dump_mode": DumpTensorMode.DISTRIBUTED_GATHER}},
)
def as_tensor(
    tensor: Any,
    dtype: DataType | None = None,
    *,
    layout: Layout | None = Layout.ROW_MAJOR,
    device: Device | None = None,
    memory_config: MemoryConfig | None = None,
    preprocess: Callable[[Any], Any] | None = None,
    mesh_mapper: ShardTensorToMesh | ReplicateTensorToMesh | None = None,
) -> Tensor:
    """Nothing is cached."""
    source = preprocess(tensor) if preprocess else tensor
    return from_torch(source, dtype, layout=layout, device=device, memory_config=memory_config, mesh_mapper=mesh_mapper)


def get_device_tensors(tensor: Tensor) -> list[Tensor]:
    device = tensor.device()
    return tensor.shards if isinstance(tensor, MeshTensor) else [tensor] * (device.get_num_devices() if device else 1)


@op(kind="download", whole_mesh=True, placement={"cq_id": None})
def to_torch(
    tensor: Tensor,
    dtype: Any = None,
    *,
    torch_rank: int | None = None,
    mesh_composer: ConcatMeshToTensor | None = None,
    device: Device | None = None,
) -> Any:
    """A torch tensor, or a NumPy array where torch is not installed."""
    parts = [part.values for part in get_device_tensors(tensor)]
    require(mesh_composer or len(parts) == 1, "a tensor on several chips needs a mesh_composer")
    values = np.concatenate(parts, mesh_composer.dim) if mesh_composer else parts[0].copy()
    values = values.reshape(values.shape[-torch_rank:]) if torch_rank else values
    if importlib.util.find_spec("torch") is None:
        return values.astype(dtype or values.dtype, copy=False)
    import torch

    result = torch.from_numpy(values)
    return result.to(dtype or (torch.bfloat16 if tensor.dtype is BF16 else result.dtype))


@op()
def to_dtype(tensor: Tensor, dtype: DataType) -> Tensor:
    require(tensor.device() is None, "the tensor must be on the host")
    return from_torch(tensor.values, dtype, layout=Layout.TILE if dtype.is_block else tensor.layout)


@op(kind="upload", placement={"queue_id": None})
def to_device(tensor: Tensor, device: Device, memory_config: MemoryConfig | None = None) -> Tensor:
    if tensor.device() is not None:
        return tensor
    return Tensor.of(tensor.data, tensor.shape, tensor.dtype, tensor.layout, device, memory_config)


@op(kind="download", placement={"queue_id": None})
def from_device(tensor: Tensor, blocking: bool = True) -> Tensor:
    return Tensor.of(tensor.data, tensor.shape, tensor.dtype, tensor.layout)


@op(inexact=_CASTING)
def copy(input_a: Tensor, input_b: Tensor) -> Tensor:
    require((input_a.shape, input_a.layout) == (input_b.shape, input_b.layout), "the shapes and layouts must be equal")
    input_b.take(clone(input_a, dtype=input_b.dtype))
    return input_b


def _onto_a_tensor(input_a: Tensor, input_b: Tensor) -> Arguments:
    return {"input_tensor": input_a, "memory_config": None, "output_tensor": input_b}


@op(output="output_tensor", overloads=[_onto_a_tensor], inexact=_CASTING)
def assign(input_tensor: Tensor, *, memory_config: MemoryConfig | None, dtype: DataType | None = None) -> Tensor:
    return clone(input_tensor, dtype=dtype, memory_config=memory_config)


@op(kind="upload", whole_mesh=True)
def copy_host_to_device_tensor(host_tensor: Tensor, device_tensor: Tensor, cq_id: int | None = None) -> None:
    require(host_tensor.device() is None and device_tensor.device(), "copies from the host to the device")
    kinds = [(x.shape, x.dtype, x.layout) for x in (host_tensor, device_tensor)]
    require(kinds[0] == kinds[1], "both tensors must have one shape, dtype and layout")
    require_modelled(
        isinstance(host_tensor, MeshTensor) <= isinstance(device_tensor, MeshTensor), "sharding a replicated tensor"
    )
    device_tensor.take(host_tensor)


@op(kind="bookkeeping", output="output_tensor", inexact=_CASTING)
def to_memory_config(
    tensor: Tensor, memory_config: MemoryConfig, dtype: DataType | None = None, output_tensor: Tensor | None = None
) -> Tensor:
    if memory_config == tensor.memory_config() and dtype in (None, tensor.dtype):
        return tensor
    return clone(tensor, dtype=dtype, memory_config=memory_config)


def _with_grid_and_shard(
    input_tensor: Tensor,
    grid: CoreRangeSet | GridSize,
    shard_shape: Sequence[int],
    shard_scheme: TensorMemoryLayout,
    shard_orientation: ShardOrientation,
    output_dtype: DataType | None = None,
    **options: object,
) -> Arguments:
    is_a_size = isinstance(grid, tuple) or hasattr(grid, "x")  # it may be real ttnn's
    cores = rectangle(*sides_of(cast(GridSize, grid))) if is_a_size else cast(CoreRangeSet, grid)
    memory = MemoryConfig(shard_scheme, BufferType.L1, ShardSpec(cores, shard_shape, shard_orientation))
    return {"input_tensor": input_tensor, "sharded_memory_config": memory, "output_dtype": output_dtype, **options}


@op(
    output="preallocated_output",
    placement={"keep_l1_aligned": False},
    overloads=[_with_grid_and_shard],
    inexact=_CASTING,
)
def interleaved_to_sharded(
    input_tensor: Tensor, sharded_memory_config: MemoryConfig, output_dtype: DataType | None = None
) -> Tensor:
    return to_memory_config(input_tensor, sharded_memory_config, output_dtype)


@op(inexact=_CASTING)
def sharded_to_interleaved(
    input_tensor: Tensor, memory_config: MemoryConfig | None = None, output_dtype: DataType | None = None
) -> Tensor:
    if not input_tensor.is_sharded():
        return input_tensor
    return to_memory_config(input_tensor, memory_config or DRAM_MEMORY_CONFIG, output_dtype)


@op(output="output_tensor")
def reshard(input_tensor: Tensor, output_memory_config: MemoryConfig, output_tensor: Tensor | None = None) -> Tensor:
    require(input_tensor.is_sharded() and output_memory_config.is_sharded(), "both sides must be sharded")
    return clone(input_tensor, memory_config=output_memory_config)  # a copy, even into the same shards


@op(unmodelled={"compute_kernel_config": None}, inexact=_CASTING)
def clone(input: Tensor, *, dtype: DataType | None = None, memory_config: MemoryConfig | None = None) -> Tensor:
    """A change of dtype passes a compute core whose accumulator is bfloat16."""
    x = input
    if dtype is None or dtype is x.dtype:
        return typecast(x, x.dtype, memory_config=memory_config)
    if x.dtype.is_integer or dtype.is_integer or not x.is_tiled:
        warn_inexact("a change of dtype while copying integers or rows")
        return typecast(x, dtype, memory_config=memory_config)
    warn_unless_recorded(x.platform, "a change of dtype while copying")
    held = apply(cut_to_bf16, x.data) if x.dtype is FP32 else x.data
    data = apply(formats.pack, held, dtype=BF16 if dtype is FP32 else dtype)
    return x.like(data, dtype=dtype, memory_config=memory_config)


@op(frees=lambda _: True)
def reallocate(tensor: Tensor, memory_config: MemoryConfig | None = None) -> Tensor:
    return clone(tensor, memory_config=memory_config)


@op(frees=lambda _: True)
def move(input_tensor: Tensor, *, memory_config: MemoryConfig | None = None) -> Tensor:
    return clone(input_tensor, memory_config=memory_config)


@op(kind="bookkeeping")
def deallocate(tensor: Tensor, force: bool = True) -> None:
    tensor.deallocate(force)
