"""Real device tensors that carry emulated values, and the way of those values to and from real host tensors."""

from typing import Any

import numpy as np
import torch
import ttnn

from ttport.emulator.chip.formats import DataType
from ttport.emulator.configs import Layout
from ttport.emulator.guards import require, require_modelled
from ttport.emulator.tensor import MeshTensor, Opaque, Tensor, padded_shape, with_padding
from ttport.rules.errors import NotModelledError

Real = Any  # one of real ttnn's objects, which have no type annotations
RealTensor = ttnn._ttnn.tensor.Tensor
_host_shares = ttnn.get_device_tensors  # as it is before the hooks


class ShadowTensor(RealTensor):  # type: ignore[misc,valid-type]
    """What ttnn returned from a dry run, which has a buffer but no memory."""

    def __init__(self, real: Real, emulated: Tensor) -> None:
        super().__init__(real)
        self.emulated = emulated


def is_on_device(value: object) -> bool:
    return isinstance(value, RealTensor) and value.storage_type() == ttnn.StorageType.DEVICE


def emulated_tensor(real: Real) -> Tensor:
    if not is_on_device(real):
        shares = [_emulated_share(share) for share in _host_shares(real)]
        return shares[0] if len(shares) == 1 else MeshTensor(shares)
    require(real.is_allocated(), "the tensor was deallocated")  # ttnn itself would crash
    if not isinstance(real, ShadowTensor):  # the mock device would read as zeros
        raise NotModelledError("shadow has no values for this tensor: it was made in a way that shadow does not follow")
    return real.emulated


def emulated_dtype(real: Real) -> DataType:
    require_modelled(real.name in DataType.__members__, f"the format {real.name}")
    return DataType[real.name]


def _emulated_share(real: Real) -> Tensor:
    shape, dtype, layout = tuple(real.shape), emulated_dtype(real.dtype), Layout[real.layout.name]
    has_usual_padding = tuple(real.padded_shape) == padded_shape(shape, layout)
    values = RealTensor.to_torch_with_padded_shape(real) if has_usual_padding else RealTensor.to_torch(real)
    array = (values.float() if values.is_floating_point() else values).numpy().astype(dtype.storage)
    return Tensor.of(array if has_usual_padding else with_padding(array.reshape(shape), layout), shape, dtype, layout)


def on_host(real: Real, emulated: Tensor) -> Real:
    """A real host tensor with the emulated values, and the form of the device tensor ``real``."""
    require_modelled(not isinstance(emulated, Opaque), "reading weights that ttnn has laid out for a convolution")
    chips = len(real.device_coords())
    if chips == 1:
        return _share_on_host(real, emulated)
    shares = emulated.shards if isinstance(emulated, MeshTensor) else [emulated] * chips
    joined = ttnn.from_host_shards([_share_on_host(real, share) for share in shares], real.device().shape)
    joined.update_tensor_topology(real.tensor_topology())
    return joined


def _share_on_host(real: Real, emulated: Tensor) -> Real:
    keeps_padding = tuple(real.padded_shape) == tuple(emulated.padded_shape) != tuple(emulated.shape)
    array = emulated.data if keeps_padding else emulated.values
    values = torch.from_numpy(np.array(array, np.int32 if emulated.dtype.is_integer else np.float32, order="C"))
    if emulated.dtype is DataType.UINT32:
        values = values.view(torch.uint32)
    tile = real.tile if emulated.is_tiled else None
    share = RealTensor(tensor=values, data_type=real.dtype, layout=real.layout, tile=tile)
    return ttnn.reshape.function(share, real.shape, real.padded_shape) if keeps_padding else share
