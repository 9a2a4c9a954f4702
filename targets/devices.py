"""The four targets behind one call."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from types import ModuleType
from typing import Any

from ttport.rules.errors import TTPortError
from ttport.rules.platforms import CHIPS, Platform
from ttport.targets import cards, real
from ttport.targets.child import announced_if_slow, in_child, summary, this_process
from ttport.targets.clusters import MESH_SHAPES

TARGETS = ("emulator", "mock", "sim", "card")
_EMULATOR = "ttport.emulator"
_L1_SMALL_SIZE = 32 * 1024  # convolution and pooling keep their index tables there; ttnn's own default is 0


@dataclass(frozen=True)
class Target:
    name: str
    platform: Platform
    device_id: int = 0
    grid_is_known: bool = True  # a card's is not until it is opened, unless the user gave one

    @property
    def has_values(self) -> bool:
        return self.name != "mock"

    def with_values(self) -> "Target":
        if not self.has_values:
            raise TTPortError("the mock device computes no values; `ttport check` shows if ttnn accepts a port")
        return self

    def with_known_grid(self) -> "Target":
        """For work that emulates this target. A card is opened, in a child process, to ask it."""
        if self.grid_is_known:
            return self
        (platform,) = in_child(_opened_platform, self)
        return replace(self, platform=platform, grid_is_known=True)

    def alone(self) -> "Target":
        """For a process that needs one card, and has not yet imported ttnn: the other boards stay free."""
        return replace(self, device_id=cards.take_alone(self.device_id)) if self.name == "card" else self

    def import_ttnn(self, chips: int = 1, traced: bool = False) -> ModuleType:
        return real.import_ttnn(self.name, self.platform, chips, traced, sets_grid=self.grid_is_known)

    def open(self, chips: int = 1, **options: Any) -> Any:
        if chips not in MESH_SHAPES:
            raise TTPortError(f"a mesh has {' or '.join(map(str, MESH_SHAPES))} chips, not {chips}")
        if chips > 1 and self.device_id:
            raise TTPortError(f"a device id picks one chip; choose the cards of a mesh with {cards.VISIBLE_VARIABLE}")
        options = {"l1_small_size": _L1_SMALL_SIZE, **options}
        if chips == 1:
            options.setdefault("device_id", (self.alone() if this_process.is_child else self).device_id)
        if self.name == "emulator":
            ttnn, options = importlib.import_module(_EMULATOR), {**asdict(self.platform), **options}
        else:
            traced = bool(options.get("trace_region_size")) or options.get("num_command_queues", 1) > 1
            ttnn = self.import_ttnn(chips, traced)
        with self._opening():
            if chips > 1:
                device = ttnn.open_mesh_device(ttnn.MeshShape(*MESH_SHAPES[chips]), **options)
            else:
                device = ttnn.open_device(**options)
            if this_process.is_child:
                this_process.closers[id(device)] = functools.partial(close_device, device)
        found = platform_of(device)
        if found.arch != self.platform.arch or (self.grid_is_known and found.grid != self.platform.grid):
            close_device(device)
            raise TTPortError(f"this {self.name} is a {found}, not a {self.platform}")
        return device

    @contextlib.contextmanager
    def _opening(self) -> Iterator[None]:
        """The driver waits, with no limit, for a card that another process holds."""
        with contextlib.ExitStack() as stack:
            if self.name == "card":
                this_process.holds_card = True
                wait = f"waiting for card {self.device_id}, which another process may be holding"
                advice = "see /proc/driver/tenstorrent/*/pids, or pick another with --device-id"
                stack.enter_context(announced_if_slow(f"{wait}; {advice}"))
            try:
                yield
            except TTPortError:
                raise
            except RuntimeError as error:
                raise TTPortError(f"cannot open device {self.device_id} of {self}: {summary(error)}") from None

    def __str__(self) -> str:
        return f"{self.name} ({self.platform})"


def _opened_platform(target: Target) -> Iterator[Platform]:
    device = target.open()
    grid = platform_of(device).grid
    close_device(device)
    yield replace(target.platform, grid=grid)


def resolve(
    target: str | None = None,
    arch: str | None = None,
    release: str | None = None,
    board: str | None = None,
    grid: Sequence[int] | str | None = None,
    device_id: int = 0,
) -> Target:
    """Fill in the defaults, and check that the target's parts are installed, without opening it."""
    name = target or ("card" if real.card_present() else "emulator")
    if name not in TARGETS:
        raise TTPortError(f"unknown target {name!r}; choose from {', '.join(TARGETS)}")
    if name == "emulator":
        return Target(name, Platform(arch, release, board, grid), device_id)
    if name == "card" and not (arch or board):
        card = cards.described(device_id)
        arch, board = card.arch, card.board
    if lacks := real.missing(name, Platform(arch, board=board).chip):
        if target is None:
            raise TTPortError(f"a card is present, so it is the default, but {lacks[0]}; or use --target emulator")
        raise TTPortError(lacks[0])
    installed = real.installed_release()
    if release not in (None, installed):
        raise TTPortError(
            f"target {name} runs the installed ttnn, {installed}: pip install ttnn=={release} to change it"
        )
    return Target(name, Platform(arch, installed, board, grid), device_id, name != "card" or grid is not None)


def open_device(
    target: str | None = None,
    *,
    arch: str | None = None,
    release: str | None = None,
    board: str | None = None,
    grid: Sequence[int] | str | None = None,
    device_id: int = 0,
    chips: int = 1,
    **options: Any,
) -> Any:
    """Open a device: by default a card where one is present, else the emulator. ``options`` are ttnn's own.

    ``arch`` alone means a p150 or an n150. ``grid`` is for a card whose cores differ from its board's usual ones.
    Several ``chips`` make a mesh. Real ttnn binds to one of ``mock``, ``sim`` and ``card``, and one kind and number of
    chips, per process.
    """
    return resolve(target, arch, release, board, grid, device_id).open(chips, **options)


def close_device(device: Any) -> None:
    (api(device).close_mesh_device if device.get_num_devices() > 1 else api(device).close_device)(device)
    this_process.closers.pop(id(device), None)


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
    cores = device.compute_with_storage_grid_size()
    return Platform(arch, real.installed_release(), grid=(cores.x, cores.y))
