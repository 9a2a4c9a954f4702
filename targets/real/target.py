"""A target that runs real ttnn."""

import abc
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import ClassVar

from typing_extensions import Self

from ttport.rules.errors import TTPortError
from ttport.rules.platforms import Chip, Platform
from ttport.targets.protocols import Owner
from ttport.targets.real import binding, locate
from ttport.targets.real.owner import RealOwner
from ttport.targets.target import MissingPartError, Request, Target


def lack_of(find: Callable[[], object]) -> list[str]:
    """What a search for a part complains of, if anything."""
    try:
        find()
    except TTPortError as error:
        return [str(error)]
    return []


class RealTarget(Target):
    owner: ClassVar[Owner] = RealOwner()
    runs_real_ttnn = True

    @classmethod
    def missing(cls, chip: Chip) -> list[str]:
        return lack_of(locate.sfpi_folder)

    @classmethod
    def resolve(cls, request: Request) -> Self:
        cls._require_parts(Platform(request.arch, board=request.board).chip)
        installed = locate.installed_release()
        if request.release not in (None, installed):
            raise TTPortError(
                f"target {cls.name} runs the installed ttnn, {installed}: "
                f"pip install ttnn=={request.release} to change it"
            )
        return super().resolve(request._replace(release=installed))

    @classmethod
    def _require_parts(cls, chip: Chip) -> None:
        if lacks := cls.missing(chip):
            raise MissingPartError(lacks[0])

    def sfpi_version(self) -> str | None:
        return locate.sfpi_version()

    def about(self) -> str:
        return f"{self.platform}, SFPI {self.sfpi_version() or 'of an unknown release'}"

    def load_api(self, chips: int = 1, traced: bool = False) -> ModuleType:
        self._require_parts(self.platform.chip)
        environment = self._environment(chips, traced)
        if self.grid_is_known:
            columns, rows = self.platform.grid
            environment["TT_METAL_CORE_GRID_OVERRIDE_TODEPRECATE"] = f"{columns - 1},{rows - 1}"  # the last core
        binding.bind(self._binding(chips, traced), environment)
        return importlib.import_module("ttnn")

    def _binding(self, chips: int, traced: bool) -> binding.Binding:
        return binding.Binding(self.name, self.platform, chips, self.has_command_queues(traced))

    @abc.abstractmethod
    def _environment(self, chips: int, traced: bool) -> dict[str, str]:
        """The variables that point ttnn at this target."""
