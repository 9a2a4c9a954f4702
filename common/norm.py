"""C7: layer norm, group norm and softmax."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ttport.common.feature_map import FeatureMap, MapOrTensor
from ttport.common.kinds import Ttnn, TtnnConfig
from ttport.common.linear import Linear, require_channels, upload_row
from ttport.common.memory import place
from ttport.common.precision import ACCURATE, FLOAT32, Precision
from ttport.common.tensors import TILE, Device, Tensor, api, as_array, cast, is_empty, tiled, upload, zero_padding
from ttport.rules.errors import BadInputError

_CUTS = 4  # net: those in the variance grow the output, and the rest shrink it
_HUGELY_NEGATIVE = -(2.0**120)


def _config(ttnn: Ttnn) -> TtnnConfig:
    """Both ops are cheap, and a lower fidelity shrinks every value, so they do not follow a layer's precision."""
    return ACCURATE.compute_config(ttnn)


def _float32_row(values: ArrayLike, device: Device) -> Tensor:
    return upload(as_array(values).reshape(1, -1), device, "float32")


class LayerNorm:
    """Over the last dimension. The result has the input's format.

    The relative RMS error is under 0.5% in bfloat16 and 0.12% in float32, while a row's mean is within its deviation.
    """

    def __init__(
        self,
        device: Device,
        weight: ArrayLike,
        bias: ArrayLike,
        *,
        epsilon: float = 1e-5,
        precision: Precision = ACCURATE,
    ) -> None:
        self.weight = upload_row(weight, device, precision, _CUTS)
        self.bias = upload_row(bias, device, precision)
        self.epsilon = float(epsilon)  # ttnn's own default is 1e-12

    def __call__(self, x: Tensor) -> Tensor:
        require_channels(x, self.weight.shape[-1])
        if is_empty(x):
            return x
        ttnn = api(x)
        return ttnn.layer_norm(
            tiled(x),
            epsilon=self.epsilon,
            weight=self.weight,
            bias=self.bias,
            compute_kernel_config=_config(ttnn),
            memory_config=place(x),
        )


class PreciseLayerNorm:
    """As ``LayerNorm``, in nine ops that keep all of float32's bits where ttnn's one keeps 11.

    The relative RMS error is under 0.001% in float32.
    """

    def __init__(self, device: Device, weight: ArrayLike, bias: ArrayLike, *, epsilon: float = 1e-5) -> None:
        self.weight, self.bias = _float32_row(weight, device), _float32_row(bias, device)
        self.epsilon = float(epsilon)

    def __call__(self, x: Tensor) -> Tensor:
        require_channels(x, self.weight.shape[-1])
        if is_empty(x):
            return x
        ttnn, wide = api(x), cast(tiled(x), "float32")
        centred = wide - ttnn.mean(wide, -1, keepdim=True)
        variance = ttnn.mean(centred * centred, -1, keepdim=True)
        return cast(centred * ttnn.rsqrt(variance + self.epsilon) * self.weight + self.bias, x.dtype)


class GroupNorm:
    """As torch's, on a ``FeatureMap`` or on ``[batch, ..., channels]``. ttnn's own op counts padding rows as pixels.

    It works in float32, and the result has the input's format. The relative RMS error is as ``LayerNorm``'s.
    """

    def __init__(
        self, device: Device, weight: ArrayLike, bias: ArrayLike, *, groups: int, epsilon: float = 1e-5
    ) -> None:
        self.weight, self.bias = _float32_row(weight, device), _float32_row(bias, device)
        channels = self.weight.shape[-1]
        if groups < 1 or channels % groups:
            raise BadInputError(f"{channels} channels do not split into {groups} groups")
        self.group_size = channels // int(groups)
        self.group_sum = Linear(device, np.kron(np.eye(groups), np.ones((self.group_size,) * 2)), precision=FLOAT32)
        self.epsilon = float(epsilon)

    def _mean(self, x: Tensor) -> Tensor:
        return self.group_sum(api(x).mean(x, -2, keepdim=True)) * (1 / self.group_size)

    def __call__(self, x: MapOrTensor) -> MapOrTensor:
        if isinstance(x, FeatureMap):
            return x.holding(self(x.tensor))
        require_channels(x, self.weight.shape[-1])
        if is_empty(x):
            return x
        ttnn, shape = api(x), tuple(x.shape)
        by_image = (shape[0], 1, math.prod(shape[1:-1]), shape[-1])
        if shape != by_image:
            return ttnn.reshape(self(ttnn.reshape(tiled(x), by_image)), shape)
        centred = cast(tiled(x), "float32")
        for _ in range(2):  # the matrix unit gives the first mean to 11 bits only
            centred = centred - self._mean(centred)
        scale = ttnn.rsqrt(self._mean(centred * centred) + self.epsilon) * self.weight
        return cast(centred * scale + self.bias, x.dtype)


def softmax_l1_bytes(width: int) -> int:
    """What the kernel needs of each core for float32 rows: it holds several whole tiles' worth of them."""
    return (3 * math.ceil(width / TILE) + 24) * 4096


def softmax_of_scores(x: Tensor) -> Tensor:
    """``softmax`` in one op, for rows whose largest value is finite. Other rows get finite garbage."""
    ttnn = api(x)
    x = zero_padding(tiled(x))  # avoids softmax-infinite-padding
    if len(x.shape) > 4:  # avoids softmax-zero-padding
        shape = tuple(x.shape)
        return ttnn.reshape(softmax_of_scores(ttnn.reshape(x, (math.prod(shape[:-3]), *shape[-3:]))), shape)
    where = place(x, copies=1, reserve=softmax_l1_bytes(x.shape[-1]))
    return ttnn.softmax(x, -1, compute_kernel_config=_config(ttnn), numeric_stable=True, memory_config=where)


def clear_of_infinity(x: Tensor) -> tuple[Tensor, Tensor]:
    """Logits with the same softmax, and a float32 column that is finite where their row's largest one is.

    The kernel cannot tell float32's lowest values, which many masks hold, from the -inf that it pads rows with. Rows
    of nothing else are halved: logits of that size are equal or far apart, and stay so.
    """
    ttnn, x = api(x), tiled(x)
    halves = ttnn.multiply(x, 0.5, dtype=ttnn.bfloat16)  # whole, those values would round to infinity
    largest = ttnn.max(halves, -1, keepdim=True)  # NaN counts as infinity
    factors = ttnn.where(ttnn.lt(largest, _HUGELY_NEGATIVE), 0.5, 1.0)
    return x * _like(factors, x), cast(largest, "float32")


def _like(column: Tensor, x: Tensor) -> Tensor:
    """In the format that an elementwise op with ``x`` is exact for."""
    return cast(column, "float32" if x.dtype == api(x).float32 else "bfloat16")


def softmax(x: Tensor) -> Tensor:
    """Over the last dimension, without the approximate exponential that ttnn uses by default.

    For logits within 10 of zero, the relative RMS error is under 0.5%. As in torch, a row that is all -inf, or holds
    +inf or NaN, gives NaN; in bfloat16 the device writes infinity for that (nan-becomes-infinity).
    """
    if is_empty(x):
        return x
    if len(x.shape) == 1:
        return api(x).reshape(softmax(api(x).reshape(tiled(x), (1, x.shape[0]))), tuple(x.shape))
    x, largest = clear_of_infinity(x)
    zero_or_nan = largest - largest
    return softmax_of_scores(x) + _like(zero_or_nan, x)
