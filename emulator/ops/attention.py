"""scaled_dot_product_attention: a running softmax over chunks of keys, with an approximate exponential.

ttnn has two kernels, one for each accumulator. They differ in how the mask and the running sums are added.
"""

import math as maths

import numpy as np

from ttport.emulator.chip import formats, fpu, functions, matrix
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, TILE, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.mode import ComputeMode, added, cut_to_bf16, multiplied
from ttport.emulator.configs import SDPAProgramConfig, WormholeComputeKernelConfig, math_of
from ttport.emulator.guards import require, require_modelled
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.ops.binary import combined
from ttport.emulator.table import op
from ttport.emulator.tensor import Tensor
from ttport.rules.calls import Call
from ttport.rules.platforms import Platform


def _weights(score: Lanes, largest: Lanes, slope: Lanes, math: ComputeMode) -> Lanes:
    unit = math.vector_unit
    weight = functions.fast_exp_scaled(unit, fpu.subtract(score, largest, math.accumulator), slope)
    return formats.pack(unit.store(weight), math.scratch)


def _decay(before: Lanes, largest: Lanes, scale: Lanes, math: ComputeMode, fast: bool) -> Lanes:
    """What earlier chunks are multiplied by once the maximum has grown. The scale is cut to bf16 here."""
    unit = math.vector_unit
    difference = unit.multiply(fpu.subtract(before, largest, math.accumulator), scale & formats.BF16_BITS)
    exp = functions.exp_inline if fast else functions.polynomial_exp
    return formats.pack(unit.store(unit.round(exp(unit, difference))), BF16)


def _rescaled_onto(fresh: Lanes, earlier: Lanes, decay: Lanes, math: ComputeMode, dtype: DataType) -> Lanes:
    rescaled = fpu.multiply(earlier, decay, math.phases, math.accumulator)
    if dtype is FP32:
        return fpu.add(fresh, rescaled, math.accumulator)
    return formats.pack_and_add(formats.pack(fresh, dtype), rescaled, dtype)


def _inverted(total: Lanes, math: ComputeMode) -> Lanes:
    unit, total = math.vector_unit, formats.unpack(total)
    if not math.arithmetic.kernels.hardware_reciprocal and (math.fp32 or math.arithmetic.wormhole):
        inverse = functions.portable_reciprocal(unit, total, math.approximate)
    elif not math.fp32 and not (math.arithmetic.wormhole and math.approximate):
        inverse = functions.reciprocal(unit, total, math.approximate)
    else:
        steps = 0 if math.approximate else 2 if math.fp32 else 1
        inverse = functions.refined_reciprocal(unit, total, steps)
        inverse = inverse if math.approximate else unit.round(inverse)
    return formats.pack(unit.store(inverse), math.scratch)


def _product(left: np.ndarray, right: np.ndarray, math: ComputeMode) -> np.ndarray:
    return matrix.multiply(matrix.Rows.of(left), right, math.phases, math.accumulator)


def _attend(
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    mask: np.ndarray,
    scale: float,
    chunks: SDPAProgramConfig,
    causal: bool,
    math: ComputeMode,
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted values and the reciprocal of the weights' sum, for ``[heads, rows, width]`` arrays."""
    slope = float(np.float32(functions.FAST_EXP_SLOPE) * np.float32(scale))
    largest = np.full((*q.shape[:2], 1), -np.inf, np.float32)
    totals, weighted = np.empty((*q.shape[:2], TILE), np.float32), np.empty_like(q)  # sums stay a tile wide
    for first in range(0, k.shape[1], chunks.k_chunk_size):
        keys = slice(first, first + chunks.k_chunk_size)
        rows = slice(first - first % chunks.q_chunk_size if causal else 0, None)  # earlier ones see none of these keys
        scores, chunk_mask = _product(q[:, rows], k[:, keys].swapaxes(1, 2), math), mask[:, rows, keys]
        if chunk_mask.any() and math.fp32:
            apply(added, scores, chunk_mask, out=scores, math=math, dtype=FP32)
        elif chunk_mask.any():
            apply(formats.pack_and_add, scores, chunk_mask, out=scores, dtype=BF16)
        grown = apply(cut_to_bf16, np.maximum(largest[:, rows], scores.max(-1, keepdims=True)))
        weights = apply(_weights, scores, grown, slope, out=scores, math=math)

        sums = weights[..., :TILE]
        for tile in range(TILE, weights.shape[-1], TILE):
            sums = apply(formats.pack_and_add, sums, weights[..., tile : tile + TILE], dtype=math.scratch)
        fresh = _product(weights, v[:, keys], math)
        if first:
            decay = apply(_decay, largest[:, rows], grown, scale, math=math, fast=chunks.exp_approx_mode is not False)
            for running, new, dtype in ((totals[:, rows], sums, math.scratch), (weighted[:, rows], fresh, BF16)):
                apply(_rescaled_onto, new, running, decay, out=running, math=math, dtype=dtype)
        else:
            totals[...], weighted[...] = sums, apply(formats.pack, fresh, dtype=BF16)
        largest[:, rows] = grown
    return weighted, apply(_inverted, matrix.row_sums(totals, TILE, 1.0, math.phases, math.accumulator), math=math)


def _math(platform: Platform, config: WormholeComputeKernelConfig | None) -> ComputeMode:
    return math_of(config, ComputeMode(platform.arithmetic, phases=2, fp32=False, approximate=True))


def _multiply_adds(call: Call) -> int:
    """Without the keys that a causal mask hides."""
    batch, heads, queries, width = call["input_tensor_q"].shape
    *_, keys, value_width = call["input_tensor_v"].shape
    pairs = queries * (queries + 1) // 2 if call["is_causal"] else queries * keys
    return int(batch * heads * pairs * (width + value_width))


@op(
    "transformer.scaled_dot_product_attention",
    unmodelled={"sliding_window_size": None, "attention_sink": None, "cu_window_seqlens": None},
    only_on={
        ">=0.81.1": {
            "windowed_q_token_offset": 0,
            "windowed_q_token_offset_tensor": None,
            "output_concat_heads": False,
            "attn_mask_block_map": None,
        }
    },
    math=lambda call, platform: _math(platform, call["compute_kernel_config"]),
    multiply_adds=_multiply_adds,
)
def scaled_dot_product_attention(
    input_tensor_q: Tensor,
    input_tensor_k: Tensor,
    input_tensor_v: Tensor,
    *,
    attn_mask: Tensor | None = None,
    is_causal: bool = True,
    scale: float | None = None,
    memory_config: MemoryConfig | None = None,
    program_config: SDPAProgramConfig | None = None,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
) -> Tensor:
    q, k, v = input_tensor_q, input_tensor_k, input_tensor_v
    for x in (q, k, v, *([] if attn_mask is None else [attn_mask])):
        require(x.device() and x.is_tiled and x.shape.rank == 4, "needs tiled tensors of rank 4 on the device")
        require(x.dtype is BF16 or x.dtype.is_block, f"does not take {x.dtype}")
    (batch, heads, queries, width), keys = q.shape, k.shape[2]
    require(k.shape == v.shape and k.shape[::3] == (batch, width), f"{q.shape}, {k.shape} and {v.shape} do not fit")
    require(heads % k.shape[1] == 0, "the query heads must be a multiple of the key heads")
    require(width % TILE == 0, "a head must be a whole number of tiles wide")
    require(
        not is_causal or (attn_mask is None and queries == keys), "is_causal needs as many keys as queries, and no mask"
    )
    chunks = program_config or SDPAProgramConfig(
        compute_with_storage_grid_size=q.platform.grid, q_chunk_size=TILE, k_chunk_size=TILE
    )
    require(
        all(size > 0 and size % TILE == 0 for size in (chunks.q_chunk_size, chunks.k_chunk_size)),
        "chunks must be whole tiles",
    )
    math = _math(q.platform, compute_kernel_config)
    exact_weights = math.fp32 and chunks.exp_approx_mode is False and q.platform.kernels.accurate_softmax
    require_modelled(not exact_weights, "this release's float32 attention with exp_approx_mode=False")
    scale = float(np.float32(1 / maths.sqrt(width) if scale is None else scale))

    rows, columns = q.padded_shape[2], k.padded_shape[2]
    if attn_mask is not None:
        fits = attn_mask.shape[0] in (1, batch) and attn_mask.shape[1] in (1, heads)
        require(fits and attn_mask.shape[2:] == (queries, keys), f"the mask {attn_mask.shape} does not fit")
        mask = np.broadcast_to(combined("multiply", attn_mask, 1 / scale).data, (batch, heads, rows, columns)).reshape(
            -1, rows, columns
        )
    else:
        visible = np.arange(columns) <= (np.arange(rows)[:, None] if is_causal else keys - 1)
        mask = np.broadcast_to(np.where(visible, np.float32(0), np.float32(-np.inf)), (1, rows, columns))
    qs, ks, vs = (x.data.repeat(heads // x.shape[1], 1).reshape(batch * heads, -1, width) for x in (q, k, v))
    weighted, inverse = _attend(qs, ks, vs, mask, scale, chunks, is_causal, math)
    return q.like(apply(multiplied, weighted, inverse, math=math, dtype=q.dtype), memory_config=memory_config)
