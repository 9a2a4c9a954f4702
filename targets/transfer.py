"""NumPy arrays to and from either kind of tensor. Real ttnn's transfers need torch; the emulator's must not."""

from typing import Any

import numpy as np

from ttport.targets.devices import api


def host_tensor(ttnn: Any, array: np.ndarray, dtype: Any, layout: Any, mesh_mapper: Any = None) -> Any:
    """Convert on the host. Given a device, ``from_torch`` may run kernels for this, which round differently."""
    if ttnn.__name__ == "ttnn":
        import torch

        array = torch.tensor(np.ascontiguousarray(array))
    return ttnn.from_torch(array, dtype, layout=layout, mesh_mapper=mesh_mapper)


def to_numpy(tensor: Any, padded: bool = False) -> np.ndarray:
    """float32 for every float format, int64 for every integer one. A mesh's shares are joined along dimension 0."""
    ttnn, kind = api(tensor), np.int64 if "INT" in tensor.dtype.name else np.float32
    if ttnn.__name__ != "ttnn":
        parts = [np.array(x.data if padded else x.values, kind) for x in ttnn.get_device_tensors(tensor)]
    else:
        on_mesh = tensor.device() is not None and tensor.device().get_num_devices() > 1
        shares = ttnn.get_device_tensors(tensor.cpu()) if on_mesh else [tensor]
        values = [x.cpu().to_torch_with_padded_shape() if padded else ttnn.to_torch(x) for x in shares]
        parts = [(x.float() if kind is np.float32 else x).numpy().astype(kind) for x in values]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def overwrite(tensor: Any, values: np.ndarray) -> None:
    """Give a device tensor other values, rounded to its format. Whatever its tile padding holds stays."""
    ttnn, data = api(tensor), to_numpy(tensor, padded=True)
    height, width = (1, 1, *tensor.shape)[-2:]
    np.atleast_2d(data)[..., :height, :width] = values.reshape(tuple(tensor.shape))
    whole = host_tensor(ttnn, data, tensor.dtype, tensor.layout)
    if ttnn.__name__ != "ttnn":
        tensor.take(whole)
    else:
        ttnn.copy_host_to_device_tensor(ttnn.reshape(whole, tensor.shape, tensor.padded_shape), tensor)
