"""What every target is: a name, a platform, capabilities, and a way to open a device."""

import abc
import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import ClassVar, NamedTuple, cast

from typing_extensions import Self

from ttport.rules.errors import TTPortError
from ttport.rules.platforms import Chip, Platform
from ttport.targets.child import in_child, summary, this_process
from ttport.targets.protocols import Device, Owner

MESH_SHAPES = {1: (1, 1), 2: (1, 2), 4: (2, 2), 8: (2, 4)}
_L1_SMALL_SIZE = 32 * 1024  # convolution and pooling keep their index tables there; ttnn's own default is 0


class Request(NamedTuple):
    """A user's options, where None leaves the choice to the target."""

    arch: str | None = None
    release: str | None = None
    board: str | None = None
    grid: Sequence[int] | str | None = None
    device_id: int = 0


class MissingPartError(TTPortError):
    """Says what to install."""


@dataclass(frozen=True)
class Target(abc.ABC):
    """Code outside this folder asks a target what it can do, and never which one it is."""

    platform: Platform
    device_id: int = 0
    grid_is_known: bool = True  # a card's is not until it is opened, unless the user gave one

    name: ClassVar[str]
    owner: ClassVar[Owner]  # of its tensors
    has_values: ClassVar[bool] = True
    runs_real_ttnn: ClassVar[bool] = False  # which may end the process, so commands run it in a child
    can_check_emulator: ClassVar[bool] = False  # its values owe nothing to the emulator
    measures_time: ClassVar[bool] = False
    is_silicon: ClassVar[bool] = False

    @classmethod
    def missing(cls, chip: Chip) -> list[str]:
        """What it lacks on this machine, each with what to do about it."""
        return []

    @classmethod
    def resolve(cls, request: Request) -> Self:
        """Fill in the defaults, and check that its parts are installed."""
        return cls(Platform(request.arch, request.release, request.board, request.grid), request.device_id)

    def has_command_queues(self, traced: bool) -> bool:
        """Whether it can capture traces and record events, when it is opened for that or not."""
        return True

    def sfpi_version(self) -> str | None:
        return None

    def simulator_version(self) -> str | None:
        return None

    def about(self) -> str:
        """Its platform, tools and limits, in a line."""
        return str(self.platform)

    def alone(self) -> Self:
        """For a process that needs one chip, and has not yet imported ttnn: the other boards stay free."""
        return self

    def for_worker(self) -> Self:
        """As ``alone``, on a board that no other worker of this machine has."""
        return self

    def with_golden(self) -> Self:
        """Let ttnn's golden functions stand in for arithmetic that the emulator lacks."""
        raise TTPortError(f"golden functions are for the target shadow, not {self.name}")

    def with_values(self) -> Self:
        if not self.has_values:
            raise TTPortError(f"the {self.name} device computes no values; `ttport check` shows if ttnn accepts a port")
        return self

    def with_known_grid(self) -> Self:
        """For work that emulates this target. A card is opened, in a child process, to ask it."""
        if self.grid_is_known:
            return self
        (platform,) = in_child(_yield_opened_platform, self)
        return replace(self, platform=platform, grid_is_known=True)

    def opened_platform(self) -> Platform:
        """With the grid that its device turns out to have, which is opened in this process."""
        device = self.open()
        grid = self.owner.platform_of(device).grid
        close_with(self.owner.api(), device)
        return replace(self.platform, grid=grid)

    @abc.abstractmethod
    def load_api(self, chips: int = 1, traced: bool = False) -> ModuleType:
        """The module that opens its devices."""

    def import_ttnn(self, chips: int = 1, traced: bool = False) -> ModuleType:
        """Make ``import ttnn`` give this target for the rest of the process, and return that module."""
        return self.load_api(chips, traced)

    def open(self, chips: int = 1, **options: object) -> Device:
        """``options`` are ttnn's own."""
        if chips not in MESH_SHAPES:
            raise TTPortError(f"a mesh has {' or '.join(map(str, MESH_SHAPES))} chips, not {chips}")
        if chips > 1 and self.device_id:
            raise TTPortError("a device id picks one chip; choose the cards of a mesh with TT_VISIBLE_DEVICES")
        options.setdefault("l1_small_size", _L1_SMALL_SIZE)
        if chips == 1:
            chosen = self.alone() if this_process.is_child else self
            options.setdefault("device_id", chosen.device_id)
        traced = bool(options.get("trace_region_size")) or options.get("num_command_queues", 1) != 1
        ttnn = self.load_api(chips, traced)
        with self._opening():
            device = _open_with(ttnn, chips, options)
            if this_process.is_child:
                this_process.closers[id(device)] = functools.partial(close_with, ttnn, device)
        found = self.owner.platform_of(device)
        if found.arch != self.platform.arch or (self.grid_is_known and found.grid != self.platform.grid):
            close_with(ttnn, device)
            raise TTPortError(f"this {self.name} is a {found}, not a {self.platform}")
        return device

    @contextlib.contextmanager
    def _opening(self) -> Iterator[None]:
        try:
            yield
        except TTPortError:
            raise
        except RuntimeError as error:
            raise TTPortError(f"cannot open device {self.device_id} of {self}: {summary(error)}") from None

    def __str__(self) -> str:
        return f"{self.name} ({self.platform})"


def _open_with(ttnn: ModuleType, chips: int, options: Mapping[str, object]) -> Device:
    if chips == 1:
        return cast(Device, ttnn.open_device(**options))
    return cast(Device, ttnn.open_mesh_device(ttnn.MeshShape(*MESH_SHAPES[chips]), **options))


def close_with(ttnn: ModuleType, device: Device) -> None:
    if device.get_num_devices() > 1:
        ttnn.close_mesh_device(device)
    else:
        ttnn.close_device(device)
    this_process.closers.pop(id(device), None)


def _yield_opened_platform(target: Target) -> Iterator[Platform]:
    yield target.opened_platform()
