"""Telling a tensor that is split over a mesh from one that each chip holds whole."""

from typing import Any

from ttport.targets.devices import api


def is_replicated(tensor: Any) -> bool:
    """Whether every chip of a mesh holds the same values, as after a plain upload and any ops on such tensors."""
    ttnn, device = api(tensor), tensor.device()
    if device is None or device.get_num_devices() == 1:
        return False
    if ttnn.__name__ != "ttnn":
        first, *others = ttnn.get_device_tensors(tensor)
        return all(other is first for other in others)
    return all(isinstance(placement, ttnn.PlacementReplicate) for placement in tensor.tensor_topology().placements())
