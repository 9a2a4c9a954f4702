"""NumPy arrays to and from the tensors of any target."""

import enum

import numpy as np

from ttport.targets.devices import owner_of
from ttport.targets.protocols import Device, Tensor


def host_tensor(
    like: Device | Tensor, array: np.ndarray, dtype: enum.Enum, layout: enum.Enum, mesh_mapper: object = None
) -> Tensor:
    """Of the same owner as ``like``, converted on the host. On a device, ttnn's kernels would round differently."""
    return owner_of(like).host_tensor(array, dtype, layout, mesh_mapper)


def to_numpy(tensor: Tensor, padded: bool = False) -> np.ndarray:
    """float32 for every float format, int64 for every integer one. A mesh's shares are joined along dimension 0."""
    kind = np.int64 if "INT" in tensor.dtype.name else np.float32
    shares = [np.array(share, kind) for share in owner_of(tensor).read(tensor, padded)]
    return shares[0] if len(shares) == 1 else np.concatenate(shares)


def overwrite(tensor: Tensor, values: np.ndarray) -> None:
    """Give a device tensor other values, rounded to its format. Whatever its tile padding holds stays."""
    data = to_numpy(tensor, padded=True)
    height, width = (1, 1, *tensor.shape)[-2:]
    np.atleast_2d(data)[..., :height, :width] = values.reshape(tuple(tensor.shape))
    owner_of(tensor).write(tensor, host_tensor(tensor, data, tensor.dtype, tensor.layout))


def is_replicated(tensor: Tensor) -> bool:
    """Whether every chip of a mesh holds the same values, as after a plain upload and any ops on such tensors."""
    device = tensor.device()
    if device is None or device.get_num_devices() == 1:
        return False
    return owner_of(tensor).is_replicated(tensor)
