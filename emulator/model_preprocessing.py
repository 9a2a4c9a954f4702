"""ttnn's helpers that turn torch parameters into host tensors."""

from typing import Any

from ttport.emulator.chip.formats import DataType
from ttport.emulator.configs import Layout
from ttport.emulator.ops.transfer import from_torch
from ttport.emulator.tensor import Tensor


def preprocess_linear_weight(weight: Any, *, dtype: DataType, layout: Layout = Layout.TILE, **options: Any) -> Tensor:
    return from_torch(weight.T, dtype, layout=layout, **options)


def preprocess_linear_bias(bias: Any, *, dtype: DataType, layout: Layout = Layout.TILE, **options: Any) -> Tensor:
    return from_torch(bias.reshape(1, -1), dtype, layout=layout, **options)


preprocess_layernorm_parameter = preprocess_linear_bias


def fold_batch_norm2d_into_conv2d(conv: Any, bn: Any) -> tuple[Any, Any]:
    scale = bn.weight / (bn.running_var + bn.eps).sqrt()
    shift = -bn.running_mean if conv.bias is None else conv.bias - bn.running_mean
    return (conv.weight * scale[:, None, None, None]).detach(), (bn.bias + shift * scale).detach()
