"""Making ``import ttnn`` give the emulator, for code that was not written for it."""

import functools
import importlib.machinery
import sys
from dataclasses import asdict
from types import ModuleType

import ttport.emulator as emulator
from ttport.emulator import model_preprocessing
from ttport.rules.errors import TTPortError
from ttport.rules.platforms import Platform

_OPENERS = ("open_device", "open_mesh_device", "manage_device", "CreateDevice")


def install(platform: Platform) -> None:
    """From now on in this process, ``ttnn`` is the emulator, and its devices are of this board and release."""
    if "ttnn" in sys.modules and sys.modules["ttnn"].__doc__ != __doc__:
        raise TTPortError("real ttnn is already imported in this process, so the emulator cannot take its name")
    names = {name: functools.partial(getattr(emulator, name), **asdict(platform)) for name in _OPENERS}
    chip = {
        "get_arch_name": lambda: platform.chip.ttnn_name.lower(),
        "is_wormhole_b0": lambda device=None: platform.wormhole,
        "is_blackhole": lambda device=None: not platform.wormhole,
    }
    for name in ("ttnn.device", "ttnn.distributed", "ttnn"):
        module = sys.modules[name] = ModuleType(name, __doc__)
        module.__spec__, module.__path__ = importlib.machinery.ModuleSpec(name, None, is_package=True), []
        vars(module).update(names, **chip, __getattr__=_from_emulator)
    sys.modules["ttnn.model_preprocessing"] = model_preprocessing
    vars(module).update(
        {name: sys.modules[f"ttnn.{name}"] for name in ("device", "distributed", "model_preprocessing")}
    )


def _from_emulator(name: str) -> object:
    if name.startswith("__") and name != "__all__":
        raise AttributeError(name)
    if name == "__all__":
        return [public for public in dir(emulator) if not public.startswith("_")]
    return getattr(emulator, name)
