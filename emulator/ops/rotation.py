"""rotate. A data-movement core finds each pixel's source in fixed point, with 16 bits of fraction."""

from collections.abc import Sequence

import numpy as np

from ttport.emulator.chip import taps
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, TILE
from ttport.emulator.chip.mode import ComputeMode, cut_to_bf16
from ttport.emulator.guards import require, require_modelled, warn_unless_recorded
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.ops.movement import as_stored
from ttport.emulator.table import op
from ttport.emulator.tensor import Tensor

_FRACTION_BITS = 16
_ONE = 1 << _FRACTION_BITS


def _fixed(value: float) -> int:
    return int(np.float32(value) * _ONE)


def _sources(x: Tensor, angle: float, center: Sequence[float] | None, nearest: bool) -> tuple[np.ndarray, np.ndarray]:
    """The row and column that each pixel comes from. The bilinear kernel cuts each product, and the other their sum."""
    height, width = x.shape[1:3]
    radians = float(np.float32(float(np.float32(angle)) * np.pi / 180))
    cosine, sine = _fixed(np.cos(radians)), _fixed(np.sin(radians))
    middle_x, middle_y = (_fixed(place - 0.5) for place in center or (width / 2, height / 2))
    down, across = np.indices((height, width), np.int64).reshape(2, -1) * _ONE
    down, across = down - middle_y, across - middle_x
    if nearest:
        rows = (across * sine + down * cosine) >> _FRACTION_BITS
        columns = (across * cosine - down * sine) >> _FRACTION_BITS
    else:
        rows = (across * sine >> _FRACTION_BITS) + (down * cosine >> _FRACTION_BITS)
        columns = (across * cosine >> _FRACTION_BITS) - (down * sine >> _FRACTION_BITS)
    return rows + middle_y, columns + middle_x


def _pixel_numbers(x: Tensor, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """``[batch * pixels, taps]``. Outside the image, it is the number after the last pixel's."""
    batch, height, width, _ = x.shape
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    numbers = (np.arange(batch)[:, None, None] * height + rows) * width + columns
    return np.where(inside, numbers, batch * height * width).reshape(-1, rows.shape[-1])


def _weights(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    down, across = (np.stack([_ONE - places % _ONE, places % _ONE], -1) for places in (rows, columns))
    products = (down[:, :, None] * across[:, None, :]) >> _FRACTION_BITS
    return apply(cut_to_bf16, (products.reshape(-1, 4) / _ONE).astype(np.float32))


@op(inexact="bilinear, except on Blackhole with 0.76.0")
def rotate(
    input_tensor: Tensor,
    angle: float,
    *,
    center: Sequence[float] | None = None,
    fill: float = 0.0,
    expand: bool = False,
    interpolation_mode: str = "nearest",
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    x, nearest = input_tensor, interpolation_mode == "nearest"
    require(x.device() and not x.is_tiled and x.shape.rank == 4, "needs row-major NHWC on the device")
    require(not expand and (nearest or interpolation_mode == "bilinear"), "is nearest or bilinear, and cannot expand")
    require_modelled(x.dtype is BF16 or (x.dtype is FP32 and nearest and not fill), f"this rotation of {x.dtype}")
    channels = x.shape[3]
    pixels = np.concatenate([x.data.reshape(-1, channels), np.full((1, channels), as_stored(fill, BF16), np.float32)])
    rows, columns = _sources(x, angle, center, nearest)
    if nearest:
        rows, columns = ((places[:, None] + _ONE // 2) >> _FRACTION_BITS for places in (rows, columns))
        return x.like(pixels[_pixel_numbers(x, rows, columns)], memory_config=memory_config)

    require(channels % TILE == 0, "bilinear needs a multiple of 32 channels")
    warn_unless_recorded(x.platform, "bilinear rotation")
    top, left = rows[:, None] >> _FRACTION_BITS, columns[:, None] >> _FRACTION_BITS
    numbers = _pixel_numbers(x, np.add(top, [0, 0, 1, 1]), np.add(left, [0, 1, 0, 1]))
    weights = np.tile(_weights(rows, columns), (x.shape[0], 1))
    mixed = taps.mix(pixels, numbers, weights, ComputeMode(x.platform.arithmetic, 4, False), BF16)
    return x.like(mixed, memory_config=memory_config)
