"""The kinds of data that the helpers take and give, and a name for each thing that comes from an untyped library."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ttport import targets
from ttport.targets import Device, Tensor

TorchTensor: TypeAlias = Any
TorchModule: TypeAlias = Any
TorchDevice: TypeAlias = Any
TtnnConfig: TypeAlias = Any  # a memory, compute or convolution config, whose class is real ttnn's or the emulator's

HostArray: TypeAlias = np.ndarray | TorchTensor
Data: TypeAlias = ArrayLike | Tensor  # on the host or on a device

# A function gives back the kind that it got.
Kind = TypeVar("Kind", np.ndarray, Tensor, TorchTensor)
HostKind = TypeVar("HostKind", np.ndarray, TorchTensor)

_Op = Callable[..., Tensor]


class Ttnn(Protocol):
    """Real ``ttnn`` or the emulator. The ops named here are known to give a tensor; all its other names are untyped."""

    add: _Op
    clamp: _Op
    concat: _Op
    copy: _Op
    divide: _Op
    embedding: _Op
    empty: _Op
    fill_implicit_tile_padding: _Op
    floor: _Op
    gather: _Op
    grid_sample: _Op
    gt: _Op
    layer_norm: _Op
    linear: _Op
    matmul: _Op
    mean: _Op
    pad: _Op
    permute: _Op
    repeat: _Op
    reshape: _Op
    slice: _Op
    softmax: _Op
    squeeze: _Op
    sum: _Op
    to_device: _Op
    to_layout: _Op
    to_memory_config: _Op
    transpose: _Op
    typecast: _Op
    where: _Op

    def __getattr__(self, name: str) -> Any: ...


api: Callable[[Tensor | Device], Ttnn] = targets.api
