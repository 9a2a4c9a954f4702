"""Every target behind one call, and the way back from a tensor or a device to its owner."""

import functools
from collections.abc import Sequence
from types import ModuleType

from ttport.rules.errors import TTPortError
from ttport.rules.platforms import Platform
from ttport.targets import card, emulator, mock, shadow, sim
from ttport.targets.protocols import Device, Owner, Tensor
from ttport.targets.real import locate
from ttport.targets.target import MissingPartError, Request, Target, close_with

_KINDS: list[type[Target]] = [emulator.Emulator, shadow.Shadow, mock.Mock, sim.Sim, card.Card]
TARGETS = {kind.name: kind for kind in _KINDS}


def resolve(
    target: str | None = None,
    arch: str | None = None,
    release: str | None = None,
    board: str | None = None,
    grid: Sequence[int] | str | None = None,
    device_id: int = 0,
) -> Target:
    """Fill in the defaults, and check that the target's parts are installed, without opening it."""
    request = Request(arch, release, board, grid, device_id)
    if not target:
        return _default(request)
    if target not in TARGETS:
        raise TTPortError(f"unknown target {target!r}; choose from {', '.join(TARGETS)}")
    return TARGETS[target].resolve(request)


def name_for_scripts(release: str | None) -> str | None:
    """Others' code needs all of ttnn's API, so it gets shadow where that is ready and there is no card."""
    if card.Card.is_present() or shadow.Shadow.missing(Platform().chip):
        return None
    return shadow.Shadow.name if release in (None, locate.installed_release()) else None


def _default(request: Request) -> Target:
    if not card.Card.is_present():
        return emulator.Emulator.resolve(request)
    try:
        return card.Card.resolve(request)
    except MissingPartError as lack:
        raise TTPortError(f"a card is present, so it is the default, but {lack}; or use --target emulator") from None


def open_device(
    target: str | None = None,
    *,
    arch: str | None = None,
    release: str | None = None,
    board: str | None = None,
    grid: Sequence[int] | str | None = None,
    device_id: int = 0,
    chips: int = 1,
    **options: object,
) -> Device:
    """Open a device: by default a card where one is present, else the emulator. ``options`` are ttnn's own.

    ``arch`` alone means a p150 or an n150. ``grid`` is for a card whose cores differ from its board's usual ones.
    Several ``chips`` make a mesh. Real ttnn binds to one of ``mock``, ``sim`` and ``card``, and one kind and number of
    chips, per process.
    """
    return resolve(target, arch, release, board, grid, device_id).open(chips, **options)


def close_device(device: Device) -> None:
    close_with(api(device), device)


def api(tensor_or_device: Tensor | Device) -> ModuleType:
    """The module that owns its argument: real ``ttnn``, or ``ttport.emulator``."""
    return owner_of(tensor_or_device).api()


def platform_of(device: Device) -> Platform:
    return owner_of(device).platform_of(device)


def owner_of(tensor_or_device: Tensor | Device) -> Owner:
    kind: type = type(tensor_or_device)
    return _owner_of_class(kind)


@functools.cache
def _owner_of_class(kind: type) -> Owner:
    """Where one owner's class derives from another's, the first has it."""
    for ancestor in kind.__mro__:
        for target in TARGETS.values():
            if f"{ancestor.__module__}.".startswith(f"{target.owner.package}."):
                return target.owner
    raise TypeError(f"expected a ttnn or emulator tensor or device, not {kind.__name__}")
