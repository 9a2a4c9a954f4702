"""sum, mean and max along one of the last two dimensions."""

from collections.abc import Callable

import numpy as np

from ttport.emulator.chip import formats, matrix
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import FP32
from ttport.emulator.chip.mode import Math, cut_to_bf16
from ttport.emulator.configs import Layout, MemoryConfig, WormholeComputeKernelConfig, math_of
from ttport.emulator.ops.movement import reshape, to_layout
from ttport.emulator.registry import axis_of, modelled, op, require
from ttport.emulator.tensor import Tensor, with_padding


def _sum(x: Tensor, along_rows: bool, weight: float, math: Math) -> np.ndarray:
    data = with_padding(x.values, Layout.TILE)
    if along_rows:
        return matrix.row_sums(data, data.shape[-1], weight, math.phases, math.accumulator)[..., : x.shape[-2], :]
    sums = matrix.column_sums(data.reshape(-1, *data.shape[-2:]), weight, math.phases, math.accumulator)
    return sums.reshape(*x.shape[:-2], 1, -1)[..., : x.shape[-1]]


def _reduction(name: str) -> Callable[..., Tensor]:
    def run(
        input_tensor: Tensor,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        memory_config: MemoryConfig | None = None,
        compute_kernel_config: WormholeComputeKernelConfig | None = None,
    ) -> Tensor:
        x, rank = input_tensor, input_tensor.shape.rank
        require(x.device(), "the tensor must be on the device")
        modelled(isinstance(dim, int) and rank >= 2, f"{name} over several dimensions, or of a vector")
        axis = axis_of(dim or 0, rank) - rank
        modelled(axis >= -2 and not x.dtype.is_integer, f"{name} along a leading dimension, or of integers")
        modelled(x.is_tiled or name == "max", f"{name} of a row-major tensor")
        x = to_layout(x, Layout.TILE)
        exact = x.dtype is FP32 and x.platform.kernels.float32_reductions
        if name == "max":
            values = x.values.max(axis, keepdims=True)
            values = values if exact else apply(formats.unpack, values)
        else:
            math = math_of(compute_kernel_config, Math(x.platform, 3 if x.platform.wormhole else 4, True))
            modelled(not exact and not (name == "mean" and x.dtype is FP32), f"the float32 {name} of this release")
            weight = apply(cut_to_bf16, 1 / x.shape[axis]).item() if name == "mean" else 1.0
            values = _sum(x, axis == -1, weight, math)
        data = apply(formats.pack, with_padding(values, Layout.TILE), dtype=x.dtype)
        result = x.like(data, values.shape, memory_config=memory_config)
        return result if keepdim else reshape(result, np.delete(values.shape, axis).tolist())

    return op(run, name)


sum, mean, max = map(_reduction, ("sum", "mean", "max"))
