"""Opening a target, and finding the module that owns a tensor."""

from ttport.targets.card import Card
from ttport.targets.devices import TARGETS, api, close_device, open_device, platform_of, resolve
from ttport.targets.emulator import Emulator
from ttport.targets.mock import Mock
from ttport.targets.protocols import Device, Tensor
from ttport.targets.sim import Sim
from ttport.targets.target import Target

__all__ = [
    "TARGETS",
    "Card",
    "Device",
    "Emulator",
    "Mock",
    "Sim",
    "Target",
    "Tensor",
    "api",
    "close_device",
    "open_device",
    "platform_of",
    "resolve",
]
