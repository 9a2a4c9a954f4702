"""Sub-devices, which end the process on the mock device. They decide only which cores run an op."""

import itertools
from collections.abc import Mapping, Sequence

import ttnn

from ttport.emulator.guards import require, require_modelled
from ttport.targets.shadow.tensor import Real

_MATRIX_OPS = ("matmul", "linear", "addmm")
_numbers = itertools.count(1)
_managers: dict[int, list["SubDevice"]] = {}
_loaded: list["SubDevice"] = []


class SubDevice:
    """ttnn's own does not show its cores."""

    def __init__(self, cores: Sequence[Real]) -> None:
        self.workers = cores[0]


def install() -> None:
    ttnn.SubDevice = SubDevice
    device = ttnn.MeshDevice
    device.create_sub_device_manager, device.remove_sub_device_manager = _create, _remove
    device.load_sub_device_manager, device.clear_loaded_sub_device_manager = _load, unload
    device.set_sub_device_stall_group = device.reset_sub_device_stall_group = lambda *_, **__: None


def _create(_: Real, sub_devices: Sequence[SubDevice], local_l1_size: int) -> int:
    number = next(_numbers)
    _managers[number] = list(sub_devices)
    return number


def _remove(_: Real, sub_device_manager_id: int) -> None:
    require(_managers.pop(sub_device_manager_id, None) is not None, "there is no such sub-device manager")


def _load(_: Real, sub_device_manager_id: int) -> None:
    require(sub_device_manager_id in _managers, "there is no such sub-device manager")
    _loaded[:] = _managers[sub_device_manager_id]


def unload(_: Real) -> None:
    _loaded.clear()


def on_cores(name: str, named: Mapping[str, Real]) -> Mapping[str, Real]:
    """A call's options, with its sub-device's cores in place of the id. With both, ttnn is left to refuse it."""
    wanted = named.get("sub_device_id")
    if wanted is None or not _loaded or named.get("sub_core_grids") is not None:
        return named
    found = [part for number, part in enumerate(_loaded) if ttnn.SubDeviceId(number) == wanted]
    require(found, f"ttnn.{name}: there is no such sub-device")
    options = {key: value for key, value in named.items() if key != "sub_device_id"}
    if name not in _MATRIX_OPS:
        return {**options, "sub_core_grids": found[0].workers}
    has_own_grid = any(options.get(key) is not None for key in ("core_grid", "program_config"))
    require_modelled(has_own_grid, f"ttnn.{name} on a sub-device without a core_grid or a program_config")
    return options
