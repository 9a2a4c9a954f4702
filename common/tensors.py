"""C1: moving arrays to and from a device, and between layouts."""

import sys
from typing import Any

import numpy as np

from ttport.targets import api
from ttport.targets.transfer import host_tensor, to_numpy

__all__ = ["api", "as_array", "cast", "download", "on_host", "row_major", "same_kind", "tiled", "upload"]

Tensor = Any  # real ttnn's or the emulator's
Device = Any


def as_array(data: Any) -> np.ndarray:
    """A NumPy array, from NumPy, torch or nested lists. bfloat16 becomes float32."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(data, torch.Tensor):
        return (data.float() if data.dtype == torch.bfloat16 else data).numpy(force=True)
    array = np.asarray(data)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def same_kind(array: np.ndarray, given: Any, keep_dtype: bool = False) -> Any:
    """``array`` as a torch tensor on ``given``'s device if ``given`` is one, else as it is."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(given, torch.Tensor):
        return array
    result = torch.from_numpy(array)
    return result.to(given) if keep_dtype else result if given.is_cpu else result.to(given.device)


def on_host(data: Any, device: Device, dtype: str = "bfloat16", layout: str = "tile") -> Tensor:
    """A tensor of ``device``'s module that is still on the host. ``layout`` is "tile" or "row_major"."""
    ttnn = api(device)
    array = as_array(data).astype(np.int32 if "int" in dtype else np.float32, copy=False)
    return host_tensor(ttnn, array, getattr(ttnn, dtype), getattr(ttnn, f"{layout.upper()}_LAYOUT"))


def upload(data: Any, device: Device, dtype: str = "bfloat16", layout: str = "tile") -> Tensor:
    """Round to ``dtype`` (nearest, ties to even), pad with zeros to whole tiles, and copy to the device's DRAM."""
    return api(device).to_device(on_host(data, device, dtype, layout), device)


def download(tensor: Tensor) -> np.ndarray:
    """float32 for every float format and int64 for every integer one, without the tile padding."""
    return to_numpy(tensor)


def tiled(x: Tensor) -> Tensor:
    ttnn = api(x)
    return x if x.layout == ttnn.TILE_LAYOUT else ttnn.to_layout(x, ttnn.TILE_LAYOUT)


def row_major(x: Tensor) -> Tensor:
    ttnn = api(x)
    return x if x.layout == ttnn.ROW_MAJOR_LAYOUT else ttnn.to_layout(x, ttnn.ROW_MAJOR_LAYOUT)


def cast(x: Tensor, dtype: str) -> Tensor:
    ttnn = api(x)
    return x if x.dtype == getattr(ttnn, dtype) else ttnn.typecast(x, getattr(ttnn, dtype))
