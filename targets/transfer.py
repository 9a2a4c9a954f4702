"""NumPy arrays to and from either kind of tensor. Real ttnn's transfers need torch; the emulator's must not."""

from typing import Any

import numpy as np

from ttport.targets.devices import api


def host_tensor(ttnn: Any, array: np.ndarray, dtype: Any, layout: Any) -> Any:
    """Convert on the host. Given a device, ``from_torch`` may run kernels for this, which round differently."""
    if ttnn.__name__ != "ttnn":
        return ttnn.from_torch(array, dtype, layout=layout)
    import torch

    return ttnn.from_torch(torch.tensor(np.ascontiguousarray(array)), dtype, layout=layout)


def to_numpy(tensor: Any, padded: bool = False) -> np.ndarray:
    """float32 for every float format, int64 for every integer one."""
    ttnn = api(tensor)
    kind = np.int64 if "INT" in tensor.dtype.name else np.float32
    if ttnn.__name__ != "ttnn":
        return np.array(tensor.data if padded else tensor.values, kind)
    values = tensor.cpu().to_torch_with_padded_shape() if padded else ttnn.to_torch(tensor)
    return (values.float() if kind is np.float32 else values).numpy().astype(kind)
