"""The cards of this machine, as their driver lists them. Nothing here opens one."""

import contextlib
import functools
import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from ttport.rules.errors import TTPortError
from ttport.rules.platforms import BOARDS, CHIPS

VISIBLE_VARIABLE = "TT_VISIBLE_DEVICES"
_DEVICES = Path("/dev/tenstorrent")
_ATTRIBUTES = Path("/sys/class/tenstorrent")


@dataclass(frozen=True)
class Entry:
    """One card of /dev/tenstorrent. A p300 has two."""

    number: int

    @property
    def _folder(self) -> Path:
        return _ATTRIBUTES / f"tenstorrent!{self.number}"

    def _attribute(self, name: str) -> str:
        """Empty where the driver or the firmware is too old to have it."""
        with contextlib.suppress(OSError):
            return (self._folder / name).read_text().strip()
        return ""

    @property
    def arch(self) -> str | None:
        pci_id = self._attribute("device/device")
        return next((chip.name for chip in CHIPS.values() if f"{chip.pci_id:#x}" == pci_id), None)

    @property
    def board(self) -> str | None:
        card_type = self._attribute("tt_card_type")  # such as p150a
        return next((name for name in BOARDS if card_type.startswith(name)), None)

    @property
    def address(self) -> str:
        """On the PCI bus."""
        return (self._folder / "device").resolve().name

    @property
    def serial(self) -> str:
        return self._attribute("tt_serial") or self.address


def present() -> list[Entry]:
    return [Entry(number) for number in sorted(int(path.name) for path in _DEVICES.glob("*") if path.name.isdigit())]


def described(device_id: int) -> Entry:
    """The card of that number. For an id that only ttnn can place, such as an n300's second chip, the first card."""
    cards = present() or [Entry(device_id)]
    return Entry(device_id) if Entry(device_id) in cards else cards[0]


def _boards() -> list[list[Entry]]:
    by_serial: dict[str, list[Entry]] = {}
    for card in present():
        by_serial.setdefault(card.serial, []).append(card)
    return list(by_serial.values())


@functools.cache
def take_alone(device_id: int) -> int:
    """Hide the other boards from ttnn, which locks all that it sees. Returns the id that ttnn then gives this card.

    Call it before ttnn is imported. A user's own choice of visible cards stands, and the id counts among those.
    """
    boards = _boards()
    if VISIBLE_VARIABLE in os.environ or len(boards) < 2:
        return device_id
    board = next((board for board in boards if Entry(device_id) in board), None)
    if board is None:
        numbers = ", ".join(str(card.number) for card in present())
        raise TTPortError(f"there is no card {device_id}; {_DEVICES} has {numbers}")
    addresses = sorted(card.address for card in board)
    os.environ[VISIBLE_VARIABLE] = ",".join(addresses)
    return addresses.index(Entry(device_id).address)


@functools.cache
def claim(first: int) -> int:
    """A card, from number ``first`` on, that no other worker on this machine has. It is kept until the process ends."""
    import fcntl  # Windows lacks it, and cards too

    boards = _boards()
    if VISIBLE_VARIABLE in os.environ or not boards:
        return first
    folder = platformdirs.user_cache_path("ttport") / "cards" / os.uname().nodename
    folder.mkdir(parents=True, exist_ok=True)
    for board in boards:
        if not (numbers := [card.number for card in board if card.number >= first]):
            continue
        descriptor = os.open(folder / f"{board[0].number}.lock", os.O_CREAT | os.O_RDWR, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
        else:
            return numbers[0]
    raise TTPortError(f"{os.uname().nodename} has no card left, from number {first} on: start one worker a card")
