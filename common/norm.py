"""C7: layer norm, group norm and softmax."""

from typing import Any

import numpy as np

from ttport.common.linear import Linear, upload_row
from ttport.common.memory import place
from ttport.common.precision import ACCURATE, FLOAT32, Precision
from ttport.common.tensors import TILE, Device, Tensor, api, as_array, cast, tiled, upload, zero_padding
from ttport.rules.errors import BadInputError

_CUTS = 4  # net: those in the variance grow the output, and the rest shrink it


def _config(ttnn: Any) -> Any:
    """Both ops are cheap, and a lower fidelity shrinks every value, so they do not follow a layer's precision."""
    return ACCURATE.compute_config(ttnn)


class LayerNorm:
    """Over the last dimension. The result has the input's format."""

    def __init__(
        self, device: Device, weight: Any, bias: Any, *, epsilon: float = 1e-5, precision: Precision = ACCURATE
    ) -> None:
        self.weight, self.bias = upload_row(weight, device, precision, _CUTS), upload_row(bias, device, precision)
        self.epsilon = epsilon  # ttnn's own default is 1e-12

    def __call__(self, x: Tensor) -> Tensor:
        ttnn = api(x)
        return ttnn.layer_norm(
            tiled(x),
            epsilon=self.epsilon,
            weight=self.weight,
            bias=self.bias,
            compute_kernel_config=_config(ttnn),
            memory_config=place(x),
        )


class GroupNorm:
    """As torch's, on ``[batch, 1, pixels, channels]``, in float32. ttnn's own op counts padding rows as pixels."""

    def __init__(self, device: Device, weight: Any, bias: Any, *, groups: int, epsilon: float = 1e-5) -> None:
        self.weight, self.bias = (upload(as_array(x).reshape(1, -1), device, "float32") for x in (weight, bias))
        self.group_size, remainder = divmod(self.weight.shape[-1], groups)
        if remainder:
            raise BadInputError(f"{self.weight.shape[-1]} channels do not split into {groups} groups")
        self.group_sum = Linear(device, np.kron(np.eye(groups), np.ones((self.group_size,) * 2)), precision=FLOAT32)
        self.epsilon = epsilon

    def _mean(self, x: Tensor) -> Tensor:
        return self.group_sum(api(x).mean(x, -2, keepdim=True)) * (1 / self.group_size)

    def __call__(self, x: Tensor) -> Tensor:
        centred = cast(tiled(x), "float32")
        for _ in range(2):  # the matrix unit gives the first mean to 11 bits only
            centred = centred - self._mean(centred)
        scale = api(x).rsqrt(self._mean(centred * centred) + self.epsilon) * self.weight
        return cast(centred * scale + self.bias, x.dtype.name.lower())


def softmax_l1_bytes(width: int) -> int:
    """What the kernel needs of each core for float32 rows: it holds several whole tiles' worth of them."""
    return (3 * -(-width // TILE) + 24) * 4096


def softmax(x: Tensor) -> Tensor:
    """Over the last dimension, without the approximate exponential that ttnn uses by default."""
    ttnn = api(x)
    x = zero_padding(tiled(x))  # avoids softmax-infinite-padding
    where = place(x, copies=1, reserve=softmax_l1_bytes(x.shape[-1]))
    return ttnn.softmax(x, -1, compute_kernel_config=_config(ttnn), numeric_stable=True, memory_config=where)
