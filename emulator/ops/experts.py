"""The gate of a mixture of experts."""

import numpy as np

from ttport.emulator.chip import formats, fpu, functions, matrix
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, TILE
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.mode import ComputeMode, added, multiplied
from ttport.emulator.configs import Layout
from ttport.emulator.guards import require, warn_unless_exact, warn_unless_recorded
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.table import ELSEWHERE, op
from ttport.emulator.tensor import Tensor, with_padding


def _exponential(x: Lanes, largest: Lanes, math: ComputeMode) -> Lanes:
    unit = math.vector_unit
    return formats.pack(unit.store(functions.fast_exp(unit, fpu.subtract(x, largest, math.accumulator))), BF16)


def _inverted(total: Lanes, math: ComputeMode) -> Lanes:
    unit = math.vector_unit
    return formats.pack(unit.store(functions.portable_reciprocal(unit, total, approximate=False)), BF16)


@op(output="output_tensor", inexact=f"where the first expert is tied with another; and {ELSEWHERE}")
def moe(
    input_tensor: Tensor,
    expert_mask_tensor: Tensor,
    topk_mask_tensor: Tensor,
    k: int = 32,
    *,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    """The first expert's share in a softmax over each row's best experts."""
    x, tensors = input_tensor, (input_tensor, expert_mask_tensor, topk_mask_tensor)
    require(all(tensor.is_tiled and tensor.dtype is BF16 for tensor in tensors), "needs tiled bfloat16")
    require(k == TILE, "k must be 32")
    warn_unless_recorded(x.platform, "moe")
    math = ComputeMode(x.platform.arithmetic, 4, False)
    rows, expert_mask, best_mask = (tensor.data.reshape(-1, tensor.padded_shape[-1]) for tensor in tensors)
    scores = apply(added, rows, expert_mask[:1], math=math, dtype=BF16)
    best = np.argsort(-scores, kind="stable")[:, :k]
    tied = (scores == scores[:, :1]).sum(1, keepdims=True)
    ranks = (scores > scores[:, :1]).sum(1, keepdims=True)
    masks = best_mask[0, np.minimum([ranks, ranks + tied - 1], k - 1)]
    warn_unless_exact((masks[0] == masks[1]).all(), "moe, where a tie decides whether the first expert is kept")

    scores = apply(added, np.take_along_axis(scores, best, 1), best_mask[:1], math=math, dtype=BF16)
    weights = apply(_exponential, scores, scores.max(1, keepdims=True), math=math)
    inverse = apply(_inverted, matrix.row_sums(weights, k, 1.0, math.phases, math.accumulator), math=math)
    shares = apply(multiplied, weights, inverse, math=math, dtype=BF16)
    share = np.where(best == 0, shares, np.float32(0)).sum(1).reshape(*x.padded_shape[:-1], 1)
    return x.like(with_padding(share, Layout.TILE), (*x.shape[:-1], 1), memory_config=memory_config)
