"""matmul and linear."""

import dataclasses
import math

import numpy as np

from ttport.emulator import products
from ttport.emulator.activation import RELU, Activation, activated
from ttport.emulator.chip import formats, fpu, matrix
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import FP32, TILE, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.mode import ComputeMode, cut_to_bf16
from ttport.emulator.choices import ttnn_choices
from ttport.emulator.configs import (
    MatmulMultiCoreReuseProgramConfig,
    UnaryWithParam,
    WormholeComputeKernelConfig,
    math_of,
)
from ttport.emulator.guards import require, require_modelled
from ttport.emulator.memory import BLOCK, DRAM_MEMORY_CONFIG, CoreGrid, MemoryConfig, ShardOrientation
from ttport.emulator.ops.binary import combined
from ttport.emulator.ops.movement import reshape, transpose
from ttport.emulator.plans.matmul import MatmulPlan, default_math, plan_matmul
from ttport.emulator.plans.matmul_blocks import is_batched
from ttport.emulator.table import Facts, Options, op
from ttport.emulator.tensor import Tensor
from ttport.rules.calls import Call
from ttport.rules.platforms import Platform


def partial_sums(
    blocks: int, block_tiles: int, dtype: DataType, packer_adds: bool, has_bias: bool, reloaded_whole: bool = True
) -> matrix.PartialSums | None:
    """How matmul's and conv2d's kernels treat the sum between blocks."""
    if packer_adds:
        return matrix.PartialSums(block_tiles, dtype, blocks if has_bias else blocks - 1, reloaded_whole)
    return matrix.PartialSums(block_tiles, dtype, 0, reloaded_whole) if blocks > 1 else None


def _finish(
    total: Lanes, *bias: Lanes, stored: DataType, math: ComputeMode, activation: Activation | None, dtype: DataType
) -> Lanes:
    if bias:
        total = fpu.add(formats.pack(total, stored), bias[0], math.accumulator)
    if activation == RELU:
        total = formats.relu(total)
    elif activation:
        total = activation(math.vector_unit, total)
    return formats.pack(total, dtype)


def finish(
    totals: np.ndarray,
    bias: np.ndarray | None,
    stored: DataType,
    math: ComputeMode,
    activation: Activation | None,
    dtype: DataType,
) -> np.ndarray:
    """Add the bias to the stored sums, apply the activation and pack, in place."""
    if activation:
        activation.check_fused(math)
    if bias is None and activation is None and dtype is FP32:
        return totals
    operands = [totals] if bias is None else [totals, bias]
    any_fidelity = ComputeMode(math.arithmetic, 0, math.fp32)  # so that one compiled loop serves them all
    return apply(_finish, *operands, out=totals, stored=stored, math=any_fidelity, activation=activation, dtype=dtype)


def _check_operands(a: Tensor, b: Tensor, bias: Tensor | None, dtype: DataType) -> None:
    require(a.device() and b.device(), "the tensors must be on the device")
    require(a.is_tiled and b.is_tiled, "needs TILE_LAYOUT")
    require(not any(kind.is_integer for kind in (a.dtype, b.dtype, dtype)), "needs float formats")
    require(a.shape[-1] == b.shape[-2], f"the inner sizes of {a.shape} and {b.shape} differ")
    shards = a.memory_config().shard_spec
    if shards and a.memory_config().memory_layout is not BLOCK:
        require(shards.orientation is ShardOrientation.ROW_MAJOR, "needs height or width shards in row-major order")
    if bias is not None:
        require(bias.device(), "the bias must be on the device")
        require_modelled(bias.is_tiled, "linear with a row-major bias")
        require(bias.shape[-1] in (1, b.shape[-1]), f"the bias {bias.shape} does not fit {b.shape}")
    if is_batched(b):
        require(a.shape.rank == b.shape.rank, f"{a.shape} and {b.shape} must have one rank")
        require(
            a.shape[:-2] == b.shape[:-2] or not is_batched(a),
            f"the batches of {a.shape} and {b.shape} differ",
        )


def _left_operand(a: Tensor, mode: ComputeMode) -> matrix.Rows:
    left = _as_read(a, mode)
    if a.shape[-1] % TILE:  # the kernel clears the padding along the inner dimension
        left = left.copy()
        left[..., a.shape[-1] :] = 0
    padding = left[..., a.shape[-2] :, :].view(np.int32)
    if padding.size and (padding == padding[..., :1, :]).all():  # then one row of it stands for all
        return matrix.Rows.of(left.reshape(-1, *left.shape[-2:]), a.shape[-2])
    return matrix.Rows.of(left.reshape(-1, *left.shape[-2:]))


def _as_read(x: Tensor, mode: ComputeMode) -> np.ndarray:
    return apply(cut_to_bf16, x.data) if x.dtype is FP32 and not mode.fp32 else x.data


def _product(a: Tensor, b: Tensor, mode: ComputeMode, sums: matrix.PartialSums | None) -> np.ndarray:
    rows, right = _left_operand(a, mode), _as_read(b, mode).reshape(-1, *b.padded_shape[-2:])
    if len(rows.starts) < len(right):
        rows = dataclasses.replace(rows, starts=rows.starts.repeat(len(right), 0))
    return products.multiply(rows, right, mode, sums)


def _batch_of_result(a: Tensor, b: Tensor) -> tuple[int, ...]:
    if is_batched(b):
        return b.shape[:-2]
    new_axes = max(b.shape.rank - a.shape.rank, 0)
    return (*b.shape[:new_axes], *a.shape[:-2])


def multiplied(a: Tensor, b: Tensor, bias: Tensor | None, activation: Activation | None, plan: MatmulPlan) -> Tensor:
    """What the chip computes for a plan. The activation is the kernel's own."""
    mode, inner_tiles, block_tiles = plan.math, a.padded_shape[-1] // TILE, plan.blocks.tiles
    packer_adds = mode.packer_adds and plan.blocks.suit_the_packer(inner_tiles, plan.fuses_bias)
    stored = mode.scratch if mode.fp32 or packer_adds else plan.dtype
    sums = None  # unless something rounds between the blocks
    if packer_adds or stored.is_block:
        sums = partial_sums(inner_tiles // block_tiles, block_tiles, stored, packer_adds, plan.fuses_bias)
    bias_row = None
    if bias is not None and plan.fuses_bias:
        bias_row = bias.data.reshape(-1, bias.padded_shape[-1])[:1]
    data = finish(_product(a, b, mode, sums), bias_row, stored, mode, activation, plan.dtype)
    shape = (*_batch_of_result(a, b), a.shape[-2], b.shape[-1])
    result = a.like(data, shape, plan.dtype, memory_config=plan.memory)
    return combined("add", result, bias) if bias is not None and not plan.fuses_bias else result


def _math_of_call(call: Call, platform: Platform) -> ComputeMode:
    tensors = call["input_tensor_a"], call["input_tensor_b"], call.result
    left, right, result = (DataType[x.dtype.name] for x in tensors)
    is_configured = call["program_config"] is not None or call["core_grid"] is not None
    return math_of(call["compute_kernel_config"], default_math(platform, left, right, result, is_configured))


def _multiply_adds(call: Call) -> int:
    inner = call["input_tensor_a"].shape[-2 if call["transpose_a"] else -1]
    return int(math.prod(call.result.shape) * inner)


_FACTS: Facts = {
    "output": "optional_output_tensor",
    "unmodelled": {"output_tile": None, "global_cb": None, "sub_device_id": None},
    "inexact": "except on shadow, where the blocks depend on unknown shards or on the free L1, or on 0.81.1 with a"
    " core_grid or outside DRAM; a rare fused activation with math_approx_mode; a bias of 2 to 32 rows",
    "math": _math_of_call,
    "multiply_adds": _multiply_adds,
}
_NEWER: Options = {"prefetcher_pipes": ()}
_OF_LINEAR: Facts = {**_FACTS, "only_on": {">=0.81.1": {**_NEWER, "in0_column_offset": None}}}
_OF_MATMUL: Facts = {**_FACTS, "only_on": {">=0.81.1": _NEWER}}


@op(**_OF_LINEAR)
def linear(
    input_tensor_a: Tensor,
    input_tensor_b: Tensor,
    *,
    bias: Tensor | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    memory_config: MemoryConfig | None = None,
    dtype: DataType | None = None,
    program_config: MatmulMultiCoreReuseProgramConfig | None = None,
    activation: UnaryWithParam | str | None = None,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
    core_grid: CoreGrid | None = None,
) -> Tensor:
    left_is_vector, right_is_vector = input_tensor_a.shape.rank == 1, input_tensor_b.shape.rank == 1
    a = _as_matrix(input_tensor_a, transpose_a)
    b = _as_matrix(input_tensor_b, transpose_b != right_is_vector)
    dtype = dtype or a.dtype
    _check_operands(a, b, bias, dtype)
    require(not (program_config and core_grid), "takes a program_config or a core_grid, not both")
    if activation and (a.is_sharded() or b.is_sharded()):
        require(ttnn_choices(), "with sharded operands, the activation belongs in the program_config")
    by_default = default_math(a.platform, a.dtype, b.dtype, dtype, bool(program_config or core_grid))
    mode, memory = math_of(compute_kernel_config, by_default), memory_config or DRAM_MEMORY_CONFIG
    plan = plan_matmul(a, b, bias, mode, dtype, memory, program_config, core_grid)

    # Only with a core grid does the kernel apply ``activation``. Otherwise a second op does.
    in_kernel = activation if core_grid else getattr(program_config, "fused_activation", None)
    afterwards = None if core_grid else Activation.of(activation)
    result = multiplied(a, b, bias, Activation.of(in_kernel, in_matmul=True), plan)
    if bias is not None and bias.shape.rank > result.shape.rank:  # the bias is broadcast against it
        result = reshape(result, np.broadcast_shapes(result.shape, bias.shape))
    if left_is_vector:
        result = reshape(result, (*result.shape[:-2], result.shape[-1]))
    if right_is_vector:
        result = reshape(result, result.shape[:-1])
    return activated(result, *afterwards) if afterwards else result


def _as_matrix(x: Tensor, transposed: bool) -> Tensor:
    x = reshape(x, (1, -1)) if x.shape.rank == 1 else x
    return transpose(x, -2, -1) if transposed else x


@op(**_OF_MATMUL)
def matmul(
    input_tensor_a: Tensor,
    input_tensor_b: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    memory_config: MemoryConfig | None = None,
    dtype: DataType | None = None,
    program_config: MatmulMultiCoreReuseProgramConfig | None = None,
    activation: UnaryWithParam | str | None = None,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
    core_grid: CoreGrid | None = None,
) -> Tensor:
    return linear(**locals())


def _of_its_product(call: Call) -> Call:
    operands = {"input_tensor_a": call["mat1_tensor"], "input_tensor_b": call["mat2_tensor"], "transpose_a": False}
    return dataclasses.replace(call, arguments={**call.arguments, **operands})


@op(
    output="optional_output_tensor",
    unmodelled={"output_tile": None},
    inexact="where matmul is",
    math=lambda call, platform: _math_of_call(_of_its_product(call), platform),
    multiply_adds=lambda call: _multiply_adds(_of_its_product(call)),
)
def addmm(
    input_tensor: Tensor,
    mat1_tensor: Tensor,
    mat2_tensor: Tensor,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    memory_config: MemoryConfig | None = None,
    dtype: DataType | None = None,
    program_config: MatmulMultiCoreReuseProgramConfig | None = None,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
    core_grid: CoreGrid | None = None,
) -> Tensor:
    """A matmul, and then an op for each of the two factors and the sum."""
    require(alpha != 0, "alpha cannot be 0")
    result = matmul(
        mat1_tensor,
        mat2_tensor,
        memory_config=memory_config,
        dtype=dtype,
        program_config=program_config,
        compute_kernel_config=compute_kernel_config,
        core_grid=core_grid,
    )
    if alpha != 1:
        result = combined("multiply", result, alpha)
    if beta == 0:
        return result
    require(input_tensor.shape == result.shape, f"the input {input_tensor.shape} is not of the product's shape")
    return combined("add", result, input_tensor if beta == 1 else combined("multiply", input_tensor, beta))
