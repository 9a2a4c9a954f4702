"""C7: layer norm and softmax."""

from typing import Any

from ttport.common.linear import upload_row
from ttport.common.padding import TILE
from ttport.common.precision import ACCURATE, Precision
from ttport.common.tensors import Device, Tensor, api, as_array, tiled, upload


def _config(ttnn: Any) -> Any:
    """Both ops are cheap, and a lower fidelity shrinks every value, so they do not follow a layer's precision."""
    return ACCURATE.compute_config(ttnn)


class LayerNorm:
    """Over the last dimension. The result has the input's format."""

    def __init__(
        self, device: Device, weight: Any, bias: Any, *, epsilon: float = 1e-5, precision: Precision = ACCURATE
    ) -> None:
        self.weight, self.bias = upload_row(weight, device, precision), upload_row(bias, device, precision)
        self.epsilon = epsilon  # ttnn's own default is 1e-12

    def __call__(self, x: Tensor) -> Tensor:
        ttnn = api(x)
        return ttnn.layer_norm(
            tiled(x), epsilon=self.epsilon, weight=self.weight, bias=self.bias, compute_kernel_config=_config(ttnn)
        )


def softmax(x: Tensor) -> Tensor:
    """Over the last dimension, without the approximate exponential that ttnn uses by default."""
    ttnn, x = api(x), tiled(x)
    if x.shape[-1] % TILE:  # avoids softmax-infinite-padding
        x = ttnn.fill_implicit_tile_padding(x, 0.0)
    return ttnn.softmax(x, -1, compute_kernel_config=_config(ttnn), numeric_stable=True)
