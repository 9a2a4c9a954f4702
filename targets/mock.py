"""The target ``mock``: real ttnn on its mock device, where every value is zero."""

from ttport.targets.real import clusters
from ttport.targets.real.binding import CLUSTER_VARIABLE
from ttport.targets.real.target import RealTarget


class Mock(RealTarget):
    name = "mock"
    has_values = False

    def has_command_queues(self, traced: bool) -> bool:
        return False  # a trace or an event ends the process

    def _environment(self, chips: int, traced: bool) -> dict[str, str]:
        return {
            CLUSTER_VARIABLE: str(clusters.mock_cluster(self.platform, chips)),
            # Opening a device would put its memory tracker on top of a running graph capture, which then stays empty.
            "TT_METAL_SHM_TRACKING_DISABLED": "1",
        }
