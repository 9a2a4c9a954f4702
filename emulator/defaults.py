"""ttnn's process-wide names, as tt-metal's fixtures use them around every test. None of them changes a value."""

import enum
from types import SimpleNamespace

from ttport.emulator.device import Device
from ttport.rules.errors import NotModelledError
from ttport.rules.platforms import Platform

ClusterType = enum.Enum("ClusterType", "N150 N300 P100 P150 P300 T3K TG GALAXY BLACKHOLE_GALAXY")


def _dispatch_core_config(type: object = None, axis: object = None, fabric_tensix_config: object = None) -> None:
    """Only ttnn's default, as other dispatch cores change the grid."""
    if (type, axis, fabric_tensix_config) != (None, None, None):
        raise NotModelledError("the emulator does not model a choice of dispatch cores; give the grid that it leaves")


def process_names(platform: Platform) -> dict[str, object]:
    state = SimpleNamespace(default_device=None)

    def set_default_device(device: Device | None) -> None:
        state.default_device = device

    return {
        "CONFIG": SimpleNamespace(enable_logging=False, enable_graph_report=False),
        "DispatchCoreConfig": _dispatch_core_config,
        "GetDefaultDevice": lambda: state.default_device,
        "SetDefaultDevice": set_default_device,
        "GetPCIeDeviceID": lambda device_id: device_id,
        "cluster": SimpleNamespace(
            ClusterType=ClusterType, get_cluster_type=lambda: ClusterType[platform.board.upper()]
        ),
    }
