"""grid_sample, upsample and embedding. A data-movement core finds the four taps, and the matrix unit mixes them."""

from collections.abc import Sequence

import numpy as np

from ttport.emulator.chip import taps
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, TILE, DataType
from ttport.emulator.chip.mode import ComputeMode, cut_to_bf16
from ttport.emulator.configs import EmbeddingsType, Layout, WormholeComputeKernelConfig, math_of
from ttport.emulator.guards import require, require_modelled, warn_unless_exact
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.ops.movement import moved, to_layout
from ttport.emulator.ops.transfer import converted
from ttport.emulator.table import op
from ttport.emulator.tensor import Tensor

_PRECOMPUTED = 6  # values for each point: the first tap's row and column as int16, and the four weights


def _corner_and_weights(grid: np.ndarray, size: Sequence[int], align_corners: bool) -> tuple[np.ndarray, np.ndarray]:
    """From (x, y) pairs, the first tap's (row, column) and the four float32 weights."""
    sides = np.array(size, np.float32)
    with np.errstate(all="ignore"):
        pixels = grid[..., ::-1] * ((sides - align_corners) / 2) + (sides - 1) / 2
    return _taps(np.nan_to_num(pixels, nan=-2).clip(-2, sides))


def _taps(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    corner = np.floor(pixels)
    after = pixels - corner
    down, across = (np.stack([1 - after[..., axis], after[..., axis]], -1) for axis in (0, 1))
    return corner.astype(np.int64), (down[..., :, None] * across[..., None, :]).reshape(*pixels.shape[:-1], 4)


def _mixed(x: Tensor, corners: np.ndarray, weights: np.ndarray, math: ComputeMode) -> np.ndarray:
    """``[batch * points, channels]`` from NHWC, for ``[batch, points, 2 and 4]``. Taps outside count as zero."""
    batch, height, width, channels = x.shape
    rows, columns = corners[..., :1] + [0, 0, 1, 1], corners[..., 1:] + [0, 1, 0, 1]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    at = (np.arange(batch)[:, None, None] * height + rows) * width + columns
    at = np.where(inside, at, 0)
    pixels = apply(cut_to_bf16, x.data) if x.dtype is FP32 and not math.fp32 else x.data
    weights = apply(cut_to_bf16, np.where(inside, weights, np.float32(0)))
    return taps.mix(pixels.reshape(-1, channels), at.reshape(-1, 4), weights.reshape(-1, 4), math, x.dtype)


def _nearest_pixels(grid: np.ndarray, size: Sequence[int], align_corners: bool) -> np.ndarray:
    """From (x, y) pairs, each point's (row, column), or -1 for both if it lies outside."""
    sides = np.array(size, np.float32)
    pixels = (grid[..., ::-1] + 1) * ((sides - align_corners) / 2)
    if align_corners:  # ties away from zero
        nearest = np.trunc(pixels + np.copysign(0.5, pixels, dtype=np.float64))
    else:
        nearest = np.floor(pixels - np.float32(0.5) + np.float32(0.5))
    inside = ((nearest >= 0) & (nearest < sides)).all(-1, keepdims=True)
    return np.where(inside, nearest, -1).astype(np.int32)


def _picked(x: Tensor, places: np.ndarray) -> np.ndarray:
    """``[batch, points, channels]`` for ``[batch, points, 2]``."""
    inside = ((places >= 0) & (places < x.shape[1:3])).all(-1, keepdims=True)
    rows, columns = np.moveaxis(np.where(inside, places, 0), -1, 0)
    return np.where(inside, x.data[np.arange(len(places))[:, None], rows, columns], np.float32(0))


@op()
def grid_sample(
    input_tensor: Tensor,
    grid: Tensor,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    use_precomputed_grid: bool = False,
    batch_output_channels: bool = False,
    memory_config: MemoryConfig | None = None,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
) -> Tensor:
    x, per_point = input_tensor, _PRECOMPUTED if use_precomputed_grid and mode == "bilinear" else 2
    for tensor in (x, grid):
        require(tensor.device() and not tensor.is_tiled, "needs ROW_MAJOR_LAYOUT tensors on the device")
        require(tensor.shape.rank == 4 and tensor.dtype in (BF16, FP32), "needs bfloat16 or float32 of rank 4")
    require(padding_mode == "zeros" and mode in ("bilinear", "nearest"), "pads with zeros, and is bilinear or nearest")
    require(mode == "bilinear" or use_precomputed_grid, 'mode="nearest" needs a precomputed grid')
    require(x.shape[0] == grid.shape[0], f"the batches of {x.shape} and {grid.shape} differ")
    require(x.shape[-1] % TILE == 0, "the channels must be a multiple of 32")
    require(grid.dtype is BF16 or not use_precomputed_grid, "a precomputed grid must be bfloat16")
    count, remainder = divmod(grid.shape[-1], per_point)
    require(count and not remainder, f"the grid's last dimension must be a multiple of {per_point}")
    require(count > 1 or not batch_output_channels, "batch_output_channels needs more than one point in a row")
    math = math_of(compute_kernel_config, ComputeMode(x.platform.arithmetic, 4, False))
    unmeasured = x.dtype is FP32 and math.fp32 and not x.platform.wormhole
    require_modelled(
        not unmeasured, "grid_sample of float32 with fp32_dest_acc_en on Blackhole, which stops the simulator"
    )

    points = grid.data.reshape(x.shape[0], -1, per_point)
    if mode == "nearest":
        samples = _picked(x, points.view(np.int32) >> 16)
    elif use_precomputed_grid:
        samples = _mixed(x, points.view(np.int32)[..., :2] >> 16, points[..., 2:], math)
    else:
        samples = _mixed(x, *_corner_and_weights(points, x.shape[1:3], align_corners), math)
    wider, deeper = (1, count) if batch_output_channels else (count, 1)
    shape = (*grid.shape[:2], grid.shape[2] * wider, x.shape[3] * deeper)
    return grid.like(samples, shape, x.dtype, memory_config=memory_config)


@op(kind="bookkeeping")
def prepare_grid_sample_grid(
    grid: Tensor,
    input_shape: Sequence[int],
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    output_dtype: DataType | None = None,
) -> Tensor:
    require(grid.device() is None and grid.dtype is FP32 and grid.shape[-1] == 2, "needs float32 pairs on the host")
    require(padding_mode == "zeros" and mode in ("bilinear", "nearest"), "pads with zeros, and is bilinear or nearest")
    require_modelled(output_dtype in (None, BF16), f"a prepared grid of {output_dtype}")
    if mode == "nearest":
        places = _nearest_pixels(grid.values, input_shape[1:3], align_corners) << 16
        return Tensor.of(places.view(np.float32), places.shape, BF16, Layout.ROW_MAJOR)
    corners, weights = _corner_and_weights(grid.values, input_shape[1:3], align_corners)
    data = np.concatenate([(corners.astype(np.int32) << 16).view(np.float32), converted(weights, BF16)], -1)
    return Tensor.of(data, data.shape, BF16, Layout.ROW_MAJOR)


@op(inexact="bilinear, by other factors than powers of two")
def upsample(
    input_tensor: Tensor,
    scale_factor: float | Sequence[float],
    *,
    mode: str = "nearest",
    memory_config: MemoryConfig | None = None,
    compute_kernel_config: WormholeComputeKernelConfig | None = None,
) -> Tensor:
    x, factors = input_tensor, np.broadcast_to(np.array(scale_factor, np.float32), 2)
    require(x.device() and x.shape.rank == 4, "needs NHWC on the device")
    require(mode in ("nearest", "bilinear") and factors.min() > 0, "is nearest or bilinear, by a positive factor")
    require(x.shape == x.padded_shape, "a tiled input must be whole tiles")
    steps = [(np.arange(int(size * factor)), factor) for size, factor in zip(x.shape[1:3], factors, strict=True)]
    if mode == "nearest":
        rows, columns = ((at / factor).astype(np.intp) for at, factor in steps)
        return moved(x, x.values.take(rows, 1).take(columns, 2), memory_config)

    require(not x.is_tiled and not (factors % 1).any(), "bilinear needs ROW_MAJOR_LAYOUT and whole factors")
    require(x.shape[-1] % TILE == 0 and x.dtype is BF16, "bilinear needs bfloat16, in multiples of 32 channels")
    math = math_of(compute_kernel_config, ComputeMode(x.platform.arithmetic, 4, False))
    require(not math.fp32, "bilinear does not take fp32_dest_acc_en")
    warn_unless_exact(not (np.log2(factors) % 1).any(), "bilinear upsampling by another factor than a power of two")
    pixels = np.stack(np.meshgrid(*((at + 0.5) / factor - 0.5 for at, factor in steps), indexing="ij"), -1)
    corners, weights = _taps(np.tile((pixels + 1).reshape(-1, 2).astype(np.float32), (x.shape[0], 1, 1)))
    edged = moved(x, np.pad(x.values, [(0, 0), (1, 1), (1, 1), (0, 0)], "edge"))
    shape = (x.shape[0], *pixels.shape[:2], x.shape[3])
    return x.like(_mixed(edged, corners, weights, math), shape, memory_config=memory_config)


@op(output="output_tensor", unmodelled={"embeddings_type": EmbeddingsType.GENERIC})
def embedding(
    input_tensor: Tensor,
    weight: Tensor,
    *,
    layout: Layout | None = None,
    dtype: DataType | None = None,
    memory_config: MemoryConfig | None = None,
    padding_idx: int | None = None,
) -> Tensor:
    """``padding_idx`` only makes the device keep that row at hand."""
    index, table = input_tensor, to_layout(weight, Layout.ROW_MAJOR)
    require(index.device() and table.device(), "the tensors must be on the device")
    require(weight.dtype is BF16, "the table must be bfloat16")
    require(index.dtype in (DataType.UINT32, BF16), "the indices must be uint32 or bfloat16")
    require(table.logical_volume() == np.prod(table.shape[-2:]), "the table must be one matrix")
    require_modelled(dtype in (None, BF16), f"embedding into {dtype}")
    at = index.values.astype(np.intp).reshape(*index.shape[:-1][:1], -1)
    require_modelled(at.max(initial=0) < table.shape[-2], "embedding with an index that is out of range")
    values = table.data.reshape(table.shape[-2:]).take(at, 0)
    result = index.like(values, values.shape, BF16, Layout.ROW_MAJOR, memory_config)
    return to_layout(result, layout or weight.layout)
