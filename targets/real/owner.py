"""Reaching into real ttnn's tensors and devices. Its transfers need torch."""

import enum
import sys
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttport.rules.platforms import CHIPS, Platform
from ttport.targets.protocols import Buffer, Device, Owner, Tensor
from ttport.targets.real import binding, locate

RealTensor = Any  # ttnn has no type annotations


class RealOwner(Owner):
    package = "ttnn"

    def api(self) -> ModuleType:
        return sys.modules["ttnn"]

    def platform_of(self, device: Device) -> Platform:
        arch = next(chip.name for chip in CHIPS.values() if chip.ttnn_name == device.arch().name)
        cores = device.compute_with_storage_grid_size()
        return Platform(arch, locate.installed_release(), grid=(cores.x, cores.y))

    def has_command_queues(self, device: Device) -> bool:
        bound = binding.current()
        return bound is None or bound.has_command_queues

    def buffers(self, device: Device) -> set[Buffer]:
        ttnn, found = self.api(), set[Buffer]()
        for memory in ("DRAM", "L1", "L1_SMALL"):
            blocks = ttnn.get_memory_view(device, getattr(ttnn.BufferType, memory)).block_table
            found.update(
                Buffer(memory, block["address"], block["size"]) for block in blocks if block["allocated"] == "yes"
            )
        return found

    def host_tensor(self, array: NDArray[np.generic], dtype: enum.Enum, layout: enum.Enum, mapper: object) -> Tensor:
        import torch

        values = torch.tensor(np.ascontiguousarray(array))
        tensor: Tensor = self.api().from_torch(values, dtype, layout=layout, mesh_mapper=mapper)
        return tensor

    def read(self, tensor: RealTensor, padded: bool) -> list[NDArray[np.generic]]:
        device = tensor.device()
        is_on_mesh = device is not None and device.get_num_devices() > 1
        shares = self.api().get_device_tensors(tensor.cpu()) if is_on_mesh else [tensor]
        return [self._read_share(share, padded) for share in shares]

    def _read_share(self, share: RealTensor, padded: bool) -> NDArray[np.generic]:
        values = share.cpu().to_torch_with_padded_shape() if padded else self.api().to_torch(share)
        if values.is_floating_point():
            values = values.float()  # NumPy has no bfloat16
        return np.asarray(values.numpy())

    def write(self, tensor: Tensor, padded: Tensor) -> None:
        ttnn = self.api()
        ttnn.copy_host_to_device_tensor(ttnn.reshape(padded, tensor.shape, tensor.padded_shape), tensor)

    def is_replicated(self, tensor: RealTensor) -> bool:
        placements = tensor.tensor_topology().placements()
        return all(isinstance(placement, self.api().PlacementReplicate) for placement in placements)
