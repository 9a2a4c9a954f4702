"""Pointing real ttnn at one target. It reads its environment once, so that holds for the rest of the process."""

import atexit
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass

import platformdirs

from ttport.rules.errors import TTPortError
from ttport.rules.platforms import Platform
from ttport.targets.real import locate

SIMULATOR_VARIABLE = "TT_METAL_SIMULATOR"
CLUSTER_VARIABLE = "TT_METAL_MOCK_CLUSTER_DESC_PATH"


@dataclass(frozen=True)
class Binding:
    """The choice that ttnn keeps."""

    target: str
    platform: Platform | None = None  # None where the hardware decides this and the rest
    chips: int = 1
    has_command_queues: bool = True

    def __str__(self) -> str:
        if self.platform is None:
            return self.target
        mesh = f" x{self.chips}" if self.chips > 1 else ""
        traces = " with traces" if self.has_command_queues else ""
        return f"{self.target} ({self.platform}{mesh}){traces}"


_bound: Binding | None = None


def current() -> Binding | None:
    """None before a target is opened, as in a program that opens ttnn's device itself."""
    return _bound


def bind(wanted: Binding, environment: Mapping[str, str]) -> None:
    """Set ttnn's environment to a target's, and quieten it. Call it before ttnn is imported."""
    global _bound
    if _bound == wanted:
        return
    if _bound is not None:
        raise TTPortError(f"ttnn is already bound to {_bound} in this process; open {wanted} in another one")
    for name in (SIMULATOR_VARIABLE, CLUSTER_VARIABLE):
        os.environ.pop(name, None)
    os.environ.update(environment)
    for name, value in _quiet_defaults().items():
        os.environ.setdefault(name, value)
    atexit.register(_mute_native_streams)
    _bound = wanted


def _quiet_defaults() -> dict[str, str]:
    cache = platformdirs.user_cache_path("ttport")
    defaults = {
        "TT_LOGGER_LEVEL": "off",  # its errors reach Python as exceptions anyway
        "LOGURU_LEVEL": "ERROR",
        "TT_METAL_INSPECTOR": "0",  # it listens on a port, and writes generated/ into the working directory
        "TT_METAL_LOGS_PATH": str(cache / "logs"),
        "TT_METAL_CACHE": str(cache / f"kernels-{locate.installed_release()}"),
    }
    if (locate.ttnn_folder() / "tt_metal").is_dir():  # a wheel; a source build finds its own root
        defaults["TT_METAL_RUNTIME_ROOT"] = str(locate.ttnn_folder())
    return defaults


def _mute_native_streams() -> None:
    """After Python has finished, ttnn's bindings list their leaks and the simulator prints its clock rate."""
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        stream = getattr(sys, name)
        stream.flush()
        if stream is getattr(sys, f"__{name}__"):  # later exit handlers can still print
            setattr(sys, name, os.fdopen(os.dup(descriptor), "w", buffering=1))
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
