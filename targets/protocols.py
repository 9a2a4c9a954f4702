"""What real ttnn and the emulator have in common: tensors, devices, and how the kit reaches into them."""

import enum
from types import EllipsisType, ModuleType
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ttport.rules.calls import TensorLike
from ttport.rules.platforms import Platform

_Index = int | slice | EllipsisType


class CoreCoord(Protocol):
    @property
    def x(self) -> int: ...
    @property
    def y(self) -> int: ...


class Device(Protocol):
    """One chip, or a mesh of them."""

    @property
    def core_grid(self) -> CoreCoord: ...
    def compute_with_storage_grid_size(self) -> CoreCoord: ...
    def arch(self) -> enum.Enum: ...
    def get_num_devices(self) -> int: ...
    def clear_program_cache(self) -> None: ...
    def __hash__(self) -> int: ...


class Tensor(TensorLike, Protocol):
    """On the host or on a device. Its ops are those of the module that ``api`` gives."""

    def device(self) -> Device | None: ...
    def is_allocated(self) -> bool: ...
    def deallocate(self, force: bool = False) -> None: ...
    def __getitem__(self, key: _Index | tuple[_Index, ...], /) -> "Tensor": ...
    def __neg__(self) -> "Tensor": ...
    def __add__(self, other: "Tensor | float", /) -> "Tensor": ...
    def __radd__(self, other: float, /) -> "Tensor": ...
    def __sub__(self, other: "Tensor | float", /) -> "Tensor": ...
    def __mul__(self, other: "Tensor | float", /) -> "Tensor": ...
    def __rmul__(self, other: float, /) -> "Tensor": ...
    def __truediv__(self, other: "Tensor | float", /) -> "Tensor": ...
    def __rtruediv__(self, other: float, /) -> "Tensor": ...
    def __matmul__(self, other: "Tensor", /) -> "Tensor": ...


class Buffer(NamedTuple):
    """A block of a device's memory, as ttnn prints it."""

    memory: str
    address: str
    size: str


class Owner(Protocol):
    """A maker of tensors and devices. It supplies what the kit needs of them that is no op of ttnn's."""

    package: str  # their classes are defined in it

    def api(self) -> ModuleType:
        """The module of their ops."""

    def platform_of(self, device: Device) -> Platform: ...

    def has_command_queues(self, device: Device) -> bool:
        """Without them, it cannot capture a trace or record an event."""

    def buffers(self, device: Device) -> set[Buffer]:
        """Those in use now, which a trace that was captured without them would overwrite."""

    def host_tensor(
        self, array: NDArray[np.generic], dtype: enum.Enum, layout: enum.Enum, mapper: object
    ) -> Tensor: ...

    def read(self, tensor: Tensor, padded: bool) -> list[NDArray[np.generic]]:
        """The values on each chip, which the caller must not change."""

    def write(self, tensor: Tensor, padded: Tensor) -> None:
        """Copy a host tensor, of the padded shape, into one on a device."""

    def is_replicated(self, tensor: Tensor) -> bool:
        """Whether each chip of its mesh holds it whole."""
