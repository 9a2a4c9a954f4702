"""C6: linear layers and matrix products whose bits do not depend on the core grid.

With ``packer_l1_acc`` off, partial sums return to the accumulator as they left it, so ttnn may block as it likes.
"""

import math
from typing import Any

from ttport.common.memory import place
from ttport.common.precision import ACCURATE, Precision
from ttport.common.tensors import Device, Tensor, api, as_array, tiled, upload


def upload_row(values: Any, device: Device, precision: Precision, cuts: int = 0) -> Tensor:
    """A bias, or a norm's weight."""
    return upload(precision.prepared(as_array(values), cuts, bits=11).reshape(1, -1), device, precision.bias)


class Linear:
    """``x @ weight.T + bias``, with ``weight`` as torch stores it: ``[out, in]``."""

    def __init__(
        self, device: Device, weight: Any, bias: Any = None, *, relu: bool = False, precision: Precision = ACCURATE
    ) -> None:
        cuts = 1 + (bias is not None)  # the input, and the sum before the bias is added
        self.weight = upload(precision.prepared(as_array(weight), cuts).T, device, precision.weights)
        self.bias = None if bias is None else upload_row(bias, device, precision)
        self.relu, self.precision = relu, precision

    def __call__(self, x: Tensor) -> Tensor:
        ttnn = api(x)
        return ttnn.linear(
            tiled(x),
            self.weight,
            bias=self.bias,
            activation="relu" if self.relu else None,
            # Without it, ttnn runs the ReLU as a second op, and in L1 the bias too, which changes the bits.
            core_grid=x.device().core_grid if self.relu or self.bias is not None else None,
            **_pinned(x, (*tuple(x.shape)[:-1], self.weight.shape[-1]), self.precision),
        )


def matmul(
    a: Tensor, b: Tensor, *, transpose_b: bool = False, precision: Precision = ACCURATE, reserve: int = 0
) -> Tensor:
    """``reserve`` is the L1 that the next op needs on each core, if that is more than usual."""
    batch = max(math.prod(tuple(x.shape)[:-2]) for x in (a, b))
    shape = (batch, a.shape[-2], b.shape[-2 if transpose_b else -1])
    return api(a).matmul(tiled(a), tiled(b), transpose_b=transpose_b, **_pinned(a, shape, precision, reserve))


def _pinned(x: Tensor, shape: tuple[int, ...], precision: Precision, reserve: int = 0) -> dict[str, Any]:
    ttnn = api(x)
    dtype = getattr(ttnn, precision.activations)
    return {
        "dtype": dtype,
        "compute_kernel_config": precision.compute_config(ttnn),
        "memory_config": place(x, shape, dtype, reserve=reserve),
    }
