"""C6: linear layers and matrix products whose bits do not depend on the core grid.

With ``packer_l1_acc`` off, partial sums return to the accumulator as they left it, so ttnn may block as it likes.
"""

from typing import Any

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
            core_grid=x.device().core_grid if self.relu else None,  # without it, ttnn runs the ReLU as a second op
            **_pinned(ttnn, self.precision),
        )


def matmul(a: Tensor, b: Tensor, *, transpose_b: bool = False, precision: Precision = ACCURATE) -> Tensor:
    ttnn = api(a)
    return ttnn.matmul(tiled(a), tiled(b), transpose_b=transpose_b, **_pinned(ttnn, precision))


def _pinned(ttnn: Any, precision: Precision) -> dict[str, Any]:
    return {
        "dtype": getattr(ttnn, precision.activations),
        "compute_kernel_config": precision.compute_config(ttnn),
        "memory_config": ttnn.DRAM_MEMORY_CONFIG,
    }
