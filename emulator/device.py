"""The emulated device: a board's chip and a ttnn release, or a mesh of such chips. It has no memory limit."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from ttport.emulator.configs import Arch
from ttport.emulator.guards import require, require_modelled
from ttport.emulator.memory import BufferType, CoreCoord, CoreGrid
from ttport.rules.platforms import L1_BYTES, Platform


class MeshShape(tuple[int, ...]):
    def __new__(cls, first: int | Sequence[int], *others: int) -> "MeshShape":
        return super().__new__(cls, first if isinstance(first, Sequence) else (first, *others))


class Device:
    def __init__(self, platform: Platform, l1_small_size: int, shape: MeshShape, queues: int) -> None:
        self.platform, self.l1_small_size, self.shape, self.queues = platform, l1_small_size, shape, queues

    def arch(self) -> Arch:
        return Arch[self.platform.chip.ttnn_name]

    def compute_with_storage_grid_size(self) -> CoreCoord:
        return CoreCoord(*self.platform.grid)

    @property
    def core_grid(self) -> CoreGrid:
        return CoreGrid(**vars(self.compute_with_storage_grid_size()))

    def check_queue(self, cq_id: object) -> None:
        require(cq_id in (None, *range(self.queues)), f"queue {cq_id} needs a device opened with num_command_queues=2")

    def get_num_devices(self) -> int:
        return math.prod(self.shape)

    def get_device_ids(self) -> list[int]:
        return list(range(self.get_num_devices()))

    def clear_program_cache(self) -> None:
        """There is none."""

    enable_program_cache = disable_and_clear_program_cache = clear_program_cache

    def __repr__(self) -> str:
        return f"emulator.Device({self.platform})"


def open_mesh_device(
    mesh_shape: MeshShape | None = None,
    l1_small_size: int = 0,
    trace_region_size: int = 0,
    num_command_queues: int = 1,
    dispatch_core_config: object = None,
    *,
    arch: str | None = None,
    release: str | None = None,
    board: str | None = None,
    grid: Sequence[int] | str | None = None,
) -> Device:
    """ttnn's arguments, and the board and release whose bits to give."""
    require_modelled(dispatch_core_config is None, "a choice of dispatch cores; give the grid that it leaves")
    platform = Platform(arch, release, board, grid)
    return Device(platform, l1_small_size, MeshShape(mesh_shape or (1, 1)), num_command_queues)


def open_device(device_id: int = 0, **options: Any) -> Device:
    """One chip, with the options of ``open_mesh_device``."""
    return open_mesh_device(**options)


@contextlib.contextmanager
def manage_device(device_id: int = 0, **options: Any) -> Iterator[Device]:
    yield open_device(device_id, **options)


def close_device(device: Device) -> None:
    """Tensors are freed when nothing refers to them."""


def synchronize_device(device: Device, cq_id: int | None = None) -> None:
    """Every op has finished when it returns."""
    device.check_queue(cq_id)


def get_memory_view(device: Device, buffer_type: BufferType) -> SimpleNamespace:
    """Memory is not tracked, so all of it reads as free."""
    banks, size = (device.core_grid.num_cores, L1_BYTES) if buffer_type is BufferType.L1 else (8, 2**32)
    return SimpleNamespace(
        num_banks=banks,
        total_bytes_per_bank=size,
        total_bytes_allocated_per_bank=0,
        total_bytes_free_per_bank=size,
        largest_contiguous_bytes_free_per_bank=size,
    )
