"""The target ``card``: real ttnn on silicon."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace

from typing_extensions import Self

from ttport.rules.platforms import Chip
from ttport.targets.child import announced_if_slow, this_process
from ttport.targets.real import driver
from ttport.targets.real.binding import Binding
from ttport.targets.real.target import RealTarget
from ttport.targets.target import Request


class Card(RealTarget):
    name = "card"
    can_check_emulator = True
    measures_time = True
    is_silicon = True

    @staticmethod
    def is_present() -> bool:
        return bool(driver.present())

    @classmethod
    def missing(cls, chip: Chip) -> list[str]:
        lacks = super().missing(chip)
        if not cls.is_present():
            lacks.insert(0, "no card found under /dev/tenstorrent: install its driver (tt-kmd), or use the emulator")
        return lacks

    @classmethod
    def resolve(cls, request: Request) -> Self:
        if not (request.arch or request.board):
            entry = driver.described(request.device_id)
            request = request._replace(arch=entry.arch, board=entry.board)
        return replace(super().resolve(request), grid_is_known=request.grid is not None)

    def alone(self) -> Self:
        return replace(self, device_id=driver.take_alone(self.device_id))

    def for_worker(self) -> Self:
        return replace(self, device_id=driver.claim(self.device_id)).alone()

    def _binding(self, chips: int, traced: bool) -> Binding:
        return Binding(self.name)

    def _environment(self, chips: int, traced: bool) -> dict[str, str]:
        if "TT_LOGGER_LEVEL" in os.environ:
            return {}
        # The driver's warnings are its only word of a wait for a card, where a script opens one itself.
        return {"TT_LOGGER_LEVEL": "warn", "TT_LOGGER_TYPES": "UMD"}

    @contextlib.contextmanager
    def _opening(self) -> Iterator[None]:
        """The driver waits, with no limit, for a card that another process holds."""
        this_process.holds_card = True
        wait = f"waiting for card {self.device_id}, which another process may be holding"
        advice = "see /proc/driver/tenstorrent/*/pids, or pick another with --device-id"
        with announced_if_slow(f"{wait}; {advice}"), super()._opening():
            yield
