"""layer_norm and rms_norm. Between its steps a kernel keeps values in memory, and reads them back cut to TF32."""

import numpy as np

from ttport.emulator.chip import formats, fpu, functions, matrix
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, TILE, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.mode import ComputeMode, added, multiplied
from ttport.emulator.configs import (
    LayerNormDefaultProgramConfig,
    LayerNormShardedMultiCoreProgramConfig,
    Layout,
    WormholeComputeKernelConfig,
    math_of,
)
from ttport.emulator.device import Device
from ttport.emulator.guards import require, warn_unless_exact, warn_unless_recorded
from ttport.emulator.memory import HEIGHT, CoreRangeSet, MemoryConfig, ShardOrientation, ShardSpec
from ttport.emulator.ops import welford
from ttport.emulator.ops.movement import as_stored, to_layout
from ttport.emulator.ops.transfer import from_torch
from ttport.emulator.table import ELSEWHERE, op
from ttport.emulator.tensor import Tensor

_ALWAYS_FITS = 1024  # values in a row, on every platform and in every format
_SURELY_FITS, _NEVER_FITS = 1_150_000, 1_500_000  # bytes in the buffers that hold a whole row
_OTHER_KERNELS = (
    f"with a legacy option, of some shards and of some rows over 1,024 values; by Welford's method, {ELSEWHERE}"
)


def rows_of(x: Tensor) -> np.ndarray:
    require(x.device(), "the tensor must be on the device")
    require(x.is_tiled, "needs TILE_LAYOUT")
    require(not x.dtype.is_integer and x.dtype is not DataType.BFLOAT4_B, f"does not take {x.dtype}")
    return x.data.reshape(-1, x.padded_shape[-1])


def create_layer_norm_reciprocals(device: Device, core_range_set: CoreRangeSet, width: int) -> Tensor:
    return from_torch(np.tile(1 / np.arange(1, width + 1), (core_range_set.num_cores(), 1)), FP32, device=device)


def _mean(total: Lanes, reciprocal_width: Lanes, math: ComputeMode) -> Lanes:
    unit = math.vector_unit
    return formats.pack(unit.store(unit.multiply(total, reciprocal_width)), math.scratch)


def centred(x: Lanes, mean: Lanes, math: ComputeMode) -> Lanes:
    return formats.pack(fpu.subtract(x, mean, math.accumulator), math.scratch)


def _inverse_deviation(variance: Lanes, epsilon: Lanes, math: ComputeMode) -> Lanes:
    unit = math.vector_unit
    shifted = fpu.add(variance, epsilon & formats.BF16_BITS, math.accumulator)
    return formats.pack(unit.store(functions.rsqrt(unit, shifted, math.approximate)), math.scratch)


def _across_cores(parts: list[np.ndarray], weight: float, math: ComputeMode) -> np.ndarray:
    """Each part is a column, in a tile of its own."""
    tiles = np.zeros((len(parts[0]), len(parts) * TILE), np.float32)
    tiles[:, ::TILE] = np.concatenate(parts, 1)
    totals = matrix.row_sums(tiles, tiles.shape[1], weight, math.phases, math.accumulator)
    return apply(formats.pack, totals, dtype=math.scratch)


def _cores_in_first_stage(x: Tensor, shards: ShardSpec) -> int:
    """Width shards on several rows of cores are summed row by row first."""
    grid = shards.grid.bounding_box().grid_size()
    is_by_width = shards.shape[0] * x.padded_shape[-1] == x.volume()
    if not is_by_width or min(grid.x, grid.y) == 1:
        return shards.num_cores()
    is_usual = shards.orientation is ShardOrientation.ROW_MAJOR and grid.x * grid.y == shards.num_cores()
    warn_unless_exact(is_usual, "a norm of width shards in column-major order, or on cores that are no rectangle")
    return grid.x


def _row_means(values: np.ndarray, x: Tensor, math: ComputeMode) -> np.ndarray:
    """Of shards, each core takes the mean of its share, and one core averages those."""
    width, shards = x.shape[-1], x.memory_config().shard_spec
    if shards is None or width % shards.shape[1]:
        totals = matrix.row_sums(values, width, 1.0, math.phases, math.accumulator)
        return apply(_mean, totals, 1 / width, math=math)
    share = shards.shape[1]
    cores, weight = width // share, as_stored(1 / share, BF16)
    means = []
    for part in np.split(values, cores, 1):
        mean = matrix.row_sums(np.ascontiguousarray(part), share, weight, math.phases, math.accumulator)
        means.append(apply(formats.pack, mean, dtype=math.scratch))
    stage = _cores_in_first_stage(x, shards)
    other_rows = [_across_cores(means[first : first + stage], 1.0, math) for first in range(stage, cores, stage)]
    return _across_cores(means[:stage] + other_rows, as_stored(1 / cores, BF16), math)


def _doubt_other_kernels(x: Tensor, program: LayerNormDefaultProgramConfig | None) -> None:
    is_usual = program is None or not (program.legacy_rsqrt or program.legacy_reduction)
    warn_unless_exact(is_usual, "a norm with a legacy option")
    if x.is_sharded():
        shards = x.memory_config().shard_spec
        warn_unless_exact(shards and x.shape[-1] % shards.shape[1] == 0, "a norm of unknown or partly filled shards")
        warn_unless_recorded(x.platform, "a norm of shards")


def _squared(x: Lanes, math: ComputeMode) -> Lanes:
    unit = math.vector_unit
    return formats.pack(unit.store(unit.multiply(x, x)), math.scratch)


def _streams_its_rows(x: Tensor, parameters: list[Tensor], has_residual: bool, math: ComputeMode) -> bool:
    """If a row's buffers do not fit in L1, ttnn changes to a kernel that squares on the vector unit."""
    if x.is_sharded() or x.shape[-1] <= _ALWAYS_FITS:
        return False
    warn_unless_recorded(x.platform, f"a norm over more than {_ALWAYS_FITS} values")
    held = [math.scratch if has_residual else x.dtype, math.scratch, math.scratch, *(p.dtype for p in parameters)]
    row_bytes = x.padded_shape[-1] // TILE * sum(formats.TILE_BYTES[dtype] for dtype in held)
    is_clear = row_bytes <= _SURELY_FITS or (row_bytes >= _NEVER_FITS and not has_residual)
    warn_unless_exact(is_clear, "a norm of rows that just fill L1, or of longer ones with a residual")
    return row_bytes >= _NEVER_FITS


def _in_two_passes(
    data: np.ndarray, x: Tensor, centres: bool, is_streamed: bool, epsilon: float, math: ComputeMode
) -> tuple[np.ndarray, np.ndarray]:
    """The centred rows, and their inverse deviations."""
    if centres:
        data = apply(centred, data, _row_means(data, x, math), math=math)
    if is_streamed:
        squares = apply(_squared, data if centres else apply(formats.unpack, data), math=math)
    else:
        squares = apply(multiplied, data, data, math=math, dtype=math.scratch)
    return data, apply(_inverse_deviation, _row_means(squares, x, math), epsilon, math=math)


def _inverse_deviation_of_shards(variance: Lanes, epsilon: Lanes, math: ComputeMode) -> Lanes:
    unit = math.vector_unit
    shifted = unit.store(unit.add(variance, epsilon))
    return formats.pack(unit.store(functions.rsqrt(unit, shifted, math.approximate)), math.scratch)


def _by_welford(data: np.ndarray, x: Tensor, epsilon: float, math: ComputeMode) -> tuple[np.ndarray, np.ndarray]:
    """The centred rows, and their inverse deviations. Only a float32 input reaches the vector unit whole."""
    warn_unless_recorded(x.platform, "a norm by Welford's method")
    warn_unless_exact(math.fp32, "a norm by Welford's method without fp32_dest_acc_en")
    rows = (data if x.dtype is FP32 else apply(formats.unpack, data))[:, : x.shape[-1]]
    shards = x.memory_config().shard_spec
    if shards is None or x.shape[-1] % shards.shape[1]:
        mean, variance, _ = welford.moments_of(rows, math)
        return apply(centred, data, mean, math=math), apply(_inverse_deviation, variance, epsilon, math=math)
    parts = [welford.moments_of(part, math) for part in np.split(rows, x.shape[-1] // shards.shape[1], 1)]
    stage = _cores_in_first_stage(x, shards)
    other_rows = [welford.merged(parts[first : first + stage], math) for first in range(stage, len(parts), stage)]
    mean, variance, _ = welford.merged(parts[:stage] + other_rows, math)
    return apply(centred, data, mean, math=math), apply(_inverse_deviation_of_shards, variance, epsilon, math=math)


def _normalised(
    x: Tensor,
    centres: bool,
    epsilon: float,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    memory_config: MemoryConfig | None,
    program: LayerNormDefaultProgramConfig | None,
    math: ComputeMode,
) -> Tensor:
    require(x.memory_config().memory_layout is not HEIGHT, "does not take height shards")
    if not x.logical_volume():
        return x.like(x.data, memory_config=memory_config)
    require(x.is_tiled or x.shape[-1] % TILE == 0, "row-major rows must be a multiple of 32 wide")
    _doubt_other_kernels(x, program)
    layout, x = x.layout, to_layout(x, Layout.TILE)
    data = rows_of(x)
    if residual is not None:
        require(residual.shape == x.shape, "the residual must have the input's shape")
        data = apply(added, data, rows_of(to_layout(residual, Layout.TILE)), math=math, dtype=math.scratch)
    is_streamed = _streams_its_rows(x, [p for p in (weight, bias) if p is not None], residual is not None, math)
    asks_for_welford = centres and program is not None and program.use_welford
    is_on_wormhole = math.vector_unit.arithmetic.wormhole
    warn_unless_exact(not (asks_for_welford and is_on_wormhole), "a norm by Welford's method on Wormhole")
    if asks_for_welford and not is_on_wormhole:
        warn_unless_exact(not is_streamed, "a norm by Welford's method of rows that do not fit in L1")
        data, scale = _by_welford(data, x, float(epsilon), math)
    else:
        data, scale = _in_two_passes(data, x, centres, is_streamed, float(epsilon), math)
    steps = [(multiplied, scale)]
    steps += [(step, _row_of(p, x)) for step, p in ((multiplied, weight), (added, bias)) if p is not None]
    out = data if centres else np.empty_like(data)  # never the input's own array
    for index, (step, operand) in enumerate(steps, 1):
        data = apply(step, data, operand, out=out, math=math, dtype=x.dtype if index == len(steps) else math.scratch)
    result = to_layout(x.like(data, memory_config=memory_config), layout)
    if isinstance(program, LayerNormShardedMultiCoreProgramConfig) and program.inplace:
        x.take(result)
        return x
    return result


@op(inexact=_OTHER_KERNELS)
def layer_norm(
    input_tensor: Tensor,
    *,
    epsilon: float = 1e-12,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    residual_input_tensor: Tensor | None = None,
    memory_config: MemoryConfig | None = None,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
    program_config: LayerNormDefaultProgramConfig | None = None,
    recip_tensor: Tensor | None = None,
) -> Tensor:
    x, residual = input_tensor, residual_input_tensor
    math = math_of(compute_kernel_config, ComputeMode(x.platform.arithmetic, 4, True))
    return _normalised(x, True, epsilon, weight, bias, residual, memory_config, program_config, math)


@op(inexact="where layer_norm is, and except on Blackhole with 0.76.0")
def rms_norm(
    input_tensor: Tensor,
    *,
    epsilon: float = 1e-12,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    residual_input_tensor: Tensor | None = None,
    memory_config: MemoryConfig | None = None,
    program_config: LayerNormDefaultProgramConfig | None = None,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
) -> Tensor:
    x, residual = input_tensor, residual_input_tensor
    warn_unless_recorded(x.platform, "rms_norm")
    math = math_of(compute_kernel_config, ComputeMode(x.platform.arithmetic, 4, fp32=False, approximate=True))
    return _normalised(x, False, epsilon, weight, bias, residual, memory_config, program_config, math)


def _row_of(parameter: Tensor, x: Tensor) -> np.ndarray:
    """A weight or bias: one tiled row, or row-major in pieces of 32."""
    width = x.padded_shape[-1]
    require(parameter.device(), "the weight and bias must be on the device")
    if parameter.is_tiled:
        require(
            parameter.padded_shape[-2:] == (TILE, width) and parameter.shape[-1] >= x.shape[-1],
            f"{parameter.shape} does not fit {x.shape}",
        )
    else:
        require(
            parameter.shape[-1] == TILE and parameter.volume() == width, f"{parameter.shape} does not fit {x.shape}"
        )
    return parameter.data.reshape(-1, width)[:1]
