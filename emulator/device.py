"""The emulated device: a chip and a ttnn release, with no memory limit."""

from typing import Any

from ttport.emulator.configs import Arch, CoreCoord, CoreGrid
from ttport.rules.platforms import DEFAULT_ARCH, DEFAULT_RELEASE, Platform


class Device:
    def __init__(self, platform: Platform, l1_small_size: int) -> None:
        self.platform, self.l1_small_size = platform, l1_small_size

    def arch(self) -> Arch:
        return Arch[self.platform.chip.ttnn_name]

    def compute_with_storage_grid_size(self) -> CoreCoord:
        return CoreCoord(*self.platform.chip.grid)

    @property
    def core_grid(self) -> CoreGrid:
        return CoreGrid(**vars(self.compute_with_storage_grid_size()))

    def clear_program_cache(self) -> None:
        """There is none."""

    def __repr__(self) -> str:
        return f"emulator.Device({self.platform})"


def open_device(
    *,
    device_id: int = 0,
    l1_small_size: int = 0,
    trace_region_size: int = 0,
    num_command_queues: int = 1,
    dispatch_core_config: Any = None,
    arch: str = DEFAULT_ARCH,
    release: str = DEFAULT_RELEASE,
) -> Device:
    """ttnn's arguments, and the chip and release whose bits to give."""
    return Device(Platform(arch, release), l1_small_size)


def close_device(device: Device) -> None:
    """Tensors are freed when nothing refers to them."""


def synchronize_device(device: Device, cq_id: int | None = None) -> None:
    """Every op has finished when it returns."""
