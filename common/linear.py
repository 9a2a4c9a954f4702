"""C6: linear layers and matrix products whose bits do not depend on the core grid.

With ``packer_l1_acc`` off, partial sums return to the accumulator as they left it, so ttnn may block as it likes.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from ttport.common.memory import place
from ttport.common.precision import ACCURATE, TERM_BITS, Precision
from ttport.common.tensors import Device, Tensor, api, as_array, device_of, empty, is_empty, tiled, upload
from ttport.rules.errors import BadInputError


def upload_row(values: ArrayLike, device: Device, precision: Precision, cuts: int = 0) -> Tensor:
    """A bias, or a norm's weight."""
    return upload(precision.prepared(as_array(values), cuts, TERM_BITS).reshape(1, -1), device, precision.bias)


def checked_bias(bias: ArrayLike | None, outputs: int) -> np.ndarray | None:
    """A flat copy."""
    if bias is None:
        return None
    values = as_array(bias).flatten()
    if len(values) != outputs:
        raise BadInputError(f"a layer with {outputs} outputs cannot have a bias of {len(values)}")
    return values


def require_channels(x: Tensor, channels: int) -> None:
    if x.shape[-1] != channels:
        raise BadInputError(f"this layer takes {channels} channels as the last dimension, not {list(x.shape)}")


class Linear:
    """``x @ weight.T + bias``, with ``weight`` as torch stores it: ``[out, in]``.

    The relative RMS error is under 0.5% with ``ACCURATE``, 0.12% with ``FLOAT32`` and 1.5% with ``FAST``.
    """

    def __init__(
        self,
        device: Device,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        relu: bool = False,
        precision: Precision = ACCURATE,
    ) -> None:
        weight = as_array(weight)
        if weight.ndim != 2 or not weight.size:
            raise BadInputError(f"a linear layer's weight is [out, in], not {weight.shape}")
        bias = checked_bias(bias, len(weight))
        self.weight = upload(precision.multiplier(weight, has_bias=bias is not None).T, device, precision.weights)
        self.bias = None if bias is None else upload_row(bias, device, precision)
        self.relu, self.precision = relu, precision

    def __call__(self, x: Tensor) -> Tensor:
        inputs, outputs = self.weight.shape
        require_channels(x, inputs)
        ttnn, shape = api(x), (*tuple(x.shape)[:-1], outputs)
        if is_empty(x):
            return empty(x, shape, self.precision.activations)
        if len(shape) == 1:  # ttnn would give it the bias's two dimensions
            return ttnn.reshape(self(ttnn.reshape(tiled(x), (1, inputs))), shape)
        return ttnn.linear(
            tiled(x),
            self.weight,
            bias=self.bias,
            activation="relu" if self.relu else None,
            # Without it, ttnn runs the ReLU as a second op, and in L1 the bias too, which changes the bits.
            core_grid=device_of(x).core_grid if self.relu or self.bias is not None else None,
            **_pinned(x, shape, self.precision),
        )


def matmul(
    a: Tensor, b: Tensor, *, transpose_b: bool = False, precision: Precision = ACCURATE, reserve: int = 0
) -> Tensor:
    """With ``Linear``'s errors. ``reserve`` is the L1 that the next op needs on each core, if more than usual."""
    batch = np.broadcast_shapes(tuple(a.shape)[:-2], tuple(b.shape)[:-2])
    rows, columns = a.shape[-2], b.shape[-2 if transpose_b else -1]
    if 0 in (*batch, rows, columns):
        return empty(a, (*batch, rows, columns), precision.activations)
    settings = _pinned(a, (math.prod(batch), rows, columns), precision, reserve)
    return api(a).matmul(tiled(a), tiled(b), transpose_b=transpose_b, **settings)


def _pinned(x: Tensor, shape: tuple[int, ...], precision: Precision, reserve: int = 0) -> dict[str, object]:
    ttnn = api(x)
    dtype = getattr(ttnn, precision.activations)
    return {
        "dtype": dtype,
        "compute_kernel_config": precision.compute_config(ttnn),
        "memory_config": place(x, shape, dtype, reserve=reserve),
    }
