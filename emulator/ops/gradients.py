"""Backward ops."""

import numpy as np

from ttport.emulator.activation import Activation, computed
from ttport.emulator.chip import formats
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, TILE, DataType
from ttport.emulator.chip.sfpu import VectorUnit
from ttport.emulator.configs import GeluVariant, Layout
from ttport.emulator.guards import require, require_modelled, warn_unless_recorded
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.ops.ternary import of_kernel
from ttport.emulator.table import ELSEWHERE, op
from ttport.emulator.tensor import Tensor, padded_shape

_OR_BLOCKS = f"with block formats; otherwise, {ELSEWHERE}"


def _into(destination: Tensor | None, result: Tensor) -> list[Tensor]:
    if destination is None:
        return [result]
    require((destination.shape, destination.dtype) == (result.shape, result.dtype), "input_grad does not fit")
    destination.take(result)
    return [destination]


@op(inexact=_OR_BLOCKS)
def tanh_bw(
    grad_tensor: Tensor,
    input_tensor: Tensor,
    *,
    memory_config: MemoryConfig | None = None,
    input_grad: Tensor | None = None,
) -> list[Tensor]:
    return _into(input_grad, of_kernel(Activation("tanh_backward"), [grad_tensor, input_tensor], memory_config))


@op(only_on={"<0.81.1": {"approximate": "none"}, ">=0.81.1": {"variant": GeluVariant.Accurate}}, inexact=_OR_BLOCKS)
def gelu_bw(
    grad_tensor: Tensor,
    input_tensor: Tensor,
    *,
    approximate: str = "none",
    memory_config: MemoryConfig | None = None,
    input_grad: Tensor | None = None,
) -> list[Tensor]:
    require_modelled(approximate == "none", f"gelu_bw with approximate={approximate!r}")
    return _into(input_grad, experimental_gelu_bw(grad_tensor, input_tensor, memory_config=memory_config))


@op("experimental.gelu_bw", releases="<0.81.1", output="input_grad", inexact=_OR_BLOCKS)
def experimental_gelu_bw(
    grad_output_tensor: Tensor,
    input_tensor: Tensor,
    *,
    approximate: str = "none",
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    is_by_tanh = approximate == "tanh"
    require_modelled(not is_by_tanh or input_tensor.dtype is not FP32, "the tanh form of gelu_bw in float32")
    function = Activation("gelu_tanh_backward" if is_by_tanh else "gelu_backward")
    return of_kernel(function, [grad_output_tensor, input_tensor], memory_config)


@op(output="output_tensor", inexact=ELSEWHERE)
def embedding_bw(
    input_tensor: Tensor,
    weight_tensor: Tensor,
    output_gradient_tensor: Tensor,
    *,
    dtype: DataType | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    """Row by row on the vector unit. The sums go back to memory after every 32 indices."""
    gradient, count = output_gradient_tensor, weight_tensor.shape[-2]
    indices = input_tensor.values.astype(np.intp).ravel()
    require(gradient.is_tiled and dtype in (None, gradient.dtype), "needs a tiled gradient of the result's dtype")
    require(
        gradient.shape[-2] == len(indices) and not len(indices) % TILE, "needs whole tiles, and a row for each index"
    )
    require_modelled(gradient.dtype in (BF16, DataType.BFLOAT8_B), f"embedding_bw of {gradient.dtype}")
    require_modelled(((indices >= 0) & (indices < count)).all(), "an index that is out of range")
    warn_unless_recorded(gradient.platform, "embedding_bw")
    unit, shape = VectorUnit(gradient.platform.arithmetic, fp32=False), (1, 1, count, gradient.shape[-1])
    rows = gradient.data.reshape(len(indices), -1)
    totals = np.zeros(padded_shape(shape, Layout.TILE)[-2:], np.float32)
    for first in range(0, len(indices), TILE):
        batch = indices[first : first + TILE]
        for index, row in zip(batch, rows[first:], strict=False):
            totals[index] = computed(Activation("plus"), [totals[index], row], unit, FP32)
        touched = np.isin(np.arange(len(totals)) // TILE, batch // TILE)
        totals[touched] = apply(formats.pack, totals[touched], dtype=gradient.dtype)
    return gradient.like(totals, shape, memory_config=memory_config)
