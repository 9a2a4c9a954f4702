"""The target ``shadow``: real ttnn checks and plans each op on its mock device, and the emulator gives the values."""

from dataclasses import dataclass, replace
from types import ModuleType

from typing_extensions import Self

from ttport.targets.mock import Mock


@dataclass(frozen=True)
class Shadow(Mock):
    golden: bool = False  # whether ttnn's golden function may stand in for arithmetic that the emulator lacks

    name = "shadow"
    has_values = True

    def has_command_queues(self, traced: bool) -> bool:
        return True

    def with_golden(self) -> Self:
        return replace(self, golden=True)

    def load_api(self, chips: int = 1, traced: bool = False) -> ModuleType:
        ttnn = super().load_api(chips, traced)
        from ttport.targets.shadow import hooks  # it imports ttnn, which had to be pointed at the mock device first

        hooks.install(allows_golden=self.golden)
        return ttnn

    def __str__(self) -> str:
        return super().__str__() + (", with unverified golden functions" if self.golden else "")
