"""The target ``emulator``: the kit's own ttnn, on NumPy."""

import enum
import importlib
import sys
from dataclasses import asdict
from types import ModuleType
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import NDArray

from ttport.rules.platforms import Platform
from ttport.targets.protocols import Buffer, Device, Owner, Tensor
from ttport.targets.target import Target

if TYPE_CHECKING:  # a real target does without the time that importing it takes
    from ttport.emulator.device import Device as EmulatedDevice
    from ttport.emulator.tensor import Tensor as EmulatedTensor


class EmulatorOwner(Owner):
    """It needs no torch."""

    package = "ttport.emulator"

    def api(self) -> ModuleType:
        return sys.modules[self.package]

    def platform_of(self, device: Device) -> Platform:
        return cast("EmulatedDevice", device).platform

    def has_command_queues(self, device: Device) -> bool:
        return True

    def buffers(self, device: Device) -> set[Buffer]:
        return set()  # a replay writes to no tensor but its own

    def host_tensor(self, array: NDArray[np.generic], dtype: enum.Enum, layout: enum.Enum, mapper: object) -> Tensor:
        tensor: Tensor = self.api().from_torch(array, dtype, layout=layout, mesh_mapper=mapper)
        return tensor

    def read(self, tensor: Tensor, padded: bool) -> list[NDArray[np.generic]]:
        return [share.data if padded else share.values for share in self.api().get_device_tensors(tensor)]

    def write(self, tensor: Tensor, padded: Tensor) -> None:
        cast("EmulatedTensor", tensor).take(cast("EmulatedTensor", padded))

    def is_replicated(self, tensor: Tensor) -> bool:
        first, *others = self.api().get_device_tensors(tensor)
        return all(other is first for other in others)


class Emulator(Target):
    name = "emulator"
    owner = EmulatorOwner()

    def load_api(self, chips: int = 1, traced: bool = False) -> ModuleType:
        return importlib.import_module(self.owner.package)

    def import_ttnn(self, chips: int = 1, traced: bool = False) -> ModuleType:
        from ttport.emulator import alias, defaults

        alias.install(self.platform)
        ttnn = sys.modules["ttnn"]
        vars(ttnn).update(defaults.process_names(self.platform))
        return ttnn

    def open(self, chips: int = 1, **options: object) -> Device:
        return super().open(chips, **(asdict(self.platform) | options))
