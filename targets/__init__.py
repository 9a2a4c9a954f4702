"""Opening a target, and finding the module that owns a tensor."""

from ttport.targets.devices import TARGETS, Target, api, close_device, open_device, platform_of, resolve

__all__ = ["TARGETS", "Target", "api", "close_device", "open_device", "platform_of", "resolve"]
