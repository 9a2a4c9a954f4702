"""The target ``sim``: real ttnn on ttsim, Tenstorrent's bit-exact simulator."""

from ttport.rules.platforms import Chip
from ttport.targets.real import clusters, ttsim
from ttport.targets.real.binding import CLUSTER_VARIABLE, SIMULATOR_VARIABLE
from ttport.targets.real.target import RealTarget, lack_of

_RUNS_WHOLE_PORTS = ("blackhole", "0.76.0")  # other pairs use instructions that it lacks


class Sim(RealTarget):
    name = "sim"
    can_check_emulator = True

    @classmethod
    def missing(cls, chip: Chip) -> list[str]:
        return super().missing(chip) + lack_of(lambda: ttsim.library(chip))

    def has_command_queues(self, traced: bool) -> bool:
        return traced  # it is quicker without them

    def simulator_version(self) -> str:
        return ttsim.version(self.platform.chip)

    def about(self) -> str:
        if (self.platform.arch, self.platform.release) == _RUNS_WHOLE_PORTS:
            return super().about()
        arch, release = _RUNS_WHOLE_PORTS
        return f"{super().about()}; whole ports need {arch} with ttnn {release}"

    def _environment(self, chips: int, traced: bool) -> dict[str, str]:
        chip = self.platform.chip
        environment = {SIMULATOR_VARIABLE: str(ttsim.staged_library(chip, chips)), "TT_METAL_DISABLE_SFPLOADMACRO": "1"}
        if not self.has_command_queues(traced):
            environment["TT_METAL_SLOW_DISPATCH_MODE"] = "1"
        if chips > 1:
            environment[CLUSTER_VARIABLE] = str(clusters.simulated_pair(chip))
        return environment
