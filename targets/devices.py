"""The four targets behind one call."""

import importlib
import sys
from dataclasses import dataclass
from typing import Any

from ttport.rules.errors import TTPortError
from ttport.rules.platforms import CHIPS, DEFAULT_ARCH, DEFAULT_RELEASE, Platform
from ttport.targets import real
from ttport.targets.clusters import MESH_SHAPES

TARGETS = ("emulator", "mock", "sim", "card")
_EMULATOR = "ttport.emulator"
_L1_SMALL_SIZE = 32 * 1024  # convolution and pooling keep their index tables there; ttnn's own default is 0


@dataclass(frozen=True)
class Target:
    name: str
    platform: Platform

    @property
    def has_values(self) -> bool:
        return self.name != "mock"

    def with_values(self) -> "Target":
        if not self.has_values:
            raise TTPortError("the mock device computes no values; `ttport check` shows if ttnn accepts a port")
        return self

    def open(self, **options: Any) -> Any:
        return open_device(self.name, arch=self.platform.arch, release=self.platform.release, **options)

    def __str__(self) -> str:
        return f"{self.name} ({self.platform})"


def resolve(target: str | None = None, arch: str | None = None, release: str | None = None) -> Target:
    """Fill in the defaults, and check that the target's parts are installed, without opening it."""
    name = target or ("card" if real.card_present() else "emulator")
    if name not in TARGETS:
        raise TTPortError(f"unknown target {name!r}; choose from {', '.join(TARGETS)}")
    if name == "emulator":
        return Target(name, Platform(arch or DEFAULT_ARCH, release or DEFAULT_RELEASE))
    arch = arch or (real.card_arch() if name == "card" else DEFAULT_ARCH)
    real.require(name, Platform(arch).chip)
    installed = real.installed_release()
    if release not in (None, installed):
        raise TTPortError(
            f"target {name} runs the installed ttnn, {installed}: pip install ttnn=={release} to change it"
        )
    return Target(name, Platform(arch, installed))


def open_device(
    target: str | None = None, *, arch: str | None = None, release: str | None = None, chips: int = 1, **options: Any
) -> Any:
    """Open a device: by default a card where one is present, else the emulator. ``options`` are ttnn's own.

    Several ``chips`` make a mesh. Real ttnn binds to one of ``mock``, ``sim`` and ``card``, and one kind and number of
    chips, per process.
    """
    chosen = resolve(target, arch, release)
    if chips not in MESH_SHAPES:
        raise TTPortError(f"a mesh has {' or '.join(map(str, MESH_SHAPES))} chips, not {chips}")
    platform, options = chosen.platform, {"l1_small_size": _L1_SMALL_SIZE, **options}
    if chosen.name == "emulator":
        ttnn, options = importlib.import_module(_EMULATOR), {**vars(platform), **options}
    else:
        traced = bool(options.get("trace_region_size")) or options.get("num_command_queues", 1) > 1
        ttnn = real.import_ttnn(chosen.name, platform.chip, chips, traced)
    if chips > 1:
        device = ttnn.open_mesh_device(ttnn.MeshShape(*MESH_SHAPES[chips]), **options)
    else:
        device = ttnn.open_device(**{"device_id": 0, **options})
    if (found := platform_of(device).arch) != platform.arch:
        close_device(device)
        raise TTPortError(f"this {chosen.name} is a {found}, not a {platform.arch}")
    return device


def close_device(device: Any) -> None:
    (api(device).close_mesh_device if device.get_num_devices() > 1 else api(device).close_device)(device)


def api(tensor_or_device: Any) -> Any:
    """The module that owns its argument: real ``ttnn``, or ``ttport.emulator``."""
    owner = type(tensor_or_device).__module__
    for name in (_EMULATOR, "ttnn"):
        if owner.startswith(f"{name}."):
            return sys.modules[name]
    raise TypeError(f"expected a ttnn or emulator tensor or device, not {type(tensor_or_device).__name__}")


def platform_of(device: Any) -> Platform:
    if api(device).__name__ == _EMULATOR:
        return device.platform
    arch = next(chip.name for chip in CHIPS.values() if chip.ttnn_name == device.arch().name)
    return Platform(arch, real.installed_release())
