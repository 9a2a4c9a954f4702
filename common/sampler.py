"""K5: bilinear sampling with float32 weights, which removes the error floor of ``grid_sample`` (risk R3).

The four taps are copied exactly by ``embedding``, and weighed on the vector unit.
"""

import numpy as np
from numpy.typing import ArrayLike

from ttport.common.boxes import halves
from ttport.common.gather import rows
from ttport.common.kinds import Data, Kind
from ttport.common.memory import interleaved
from ttport.common.tensors import (
    Device,
    Tensor,
    api,
    as_array,
    cast,
    device_of,
    for_each_image,
    is_device_tensor,
    is_empty,
    permute,
    row_major,
    upload,
)
from ttport.rules.errors import BadInputError

Counts = int | np.ndarray

MAX_PIXELS = 2**24  # float32 counts them exactly


class Taps:
    """Finds each point's four pixels in a table with a row for each, where pixel (x, y) is in row
    ``first + (y * width + x) * step``. The sizes and ``first`` broadcast to the points, so one table can hold many
    images. Calls make no transfer.
    """

    def __init__(self, device: Device, height: Counts, width: Counts, first: Counts, step: int = 1) -> None:
        if np.max(first + (np.multiply(height, width) - 1) * step) >= MAX_PIXELS:
            raise BadInputError(f"cannot sample from more than {MAX_PIXELS:,} pixels")

        def constant(values: ArrayLike) -> Tensor:
            return upload(np.array(values, np.float32, ndmin=4), device, "float32")

        self.across = constant(np.reshape([0, 1, 0, 1], (4, 1, 1))), constant(np.subtract(width, 1))
        self.down = constant(np.reshape([0, 0, 1, 1], (4, 1, 1))), constant(np.subtract(height, 1))
        self.first = constant(first)
        self.row_step = constant(np.multiply(width, step))
        self.step = float(step)

    def __call__(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """From float32 pixel positions ``[batch, 1, a, b]``, the rows and their weights, float32 ``[batch, 4, a, b]``.

        A tap outside its image weighs nothing, and so do all four of a position that is NaN or infinite.
        """
        (column, across), (row, down) = _along(x, *self.across), _along(y, *self.down)
        return row * self.row_step + column * self.step + self.first, across * down


def _along(position: Tensor, offsets: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
    ttnn = api(position)
    position = ttnn.clamp(position, -2.0, float(MAX_PIXELS))  # NaN lands on an end too
    tap = ttnn.floor(position) + offsets
    inside = ttnn.relu(ttnn.minimum(tap, last))
    counts = ttnn.eq(inside, tap)
    return inside, counts - counts * ttnn.abs(position - tap)


def as_index(positions: Tensor, shape: tuple[int, int]) -> Tensor:
    """Whole float32 numbers as the index that ``gather.rows`` takes."""
    return api(positions).reshape(row_major(cast(positions, "uint32")), shape)


def mix(x: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    """float32 ``[n, 1, points, C]``: the pixels of ``x`` at ``[n * 4, points]``, times ``[n, 4, points, 1]``."""
    ttnn, channels = api(x), x.shape[-1]
    taps = cast(rows(x, index), "float32")
    weighed = ttnn.reshape(taps, (*tuple(weights.shape)[:3], channels)) * weights
    return ttnn.add(*halves(ttnn.add(*halves(weighed))))


def to_pixels(grid: Kind, size: Counts, align_corners: bool) -> Kind:
    """Normalised coordinates, on the host or the device, as pixel positions along a side of this ``size``."""
    span = size - 1 if align_corners else size
    pixels: Kind = grid * (span / 2) + (size - 1) / 2
    return pixels


def checked_grid(x: Tensor, grid: Data) -> Tensor | np.ndarray:
    """An interleaved device tensor, or an array."""
    grid = interleaved(grid) if is_device_tensor(grid) else as_array(grid)
    if len(x.shape) != 4 or len(grid.shape) != 4 or grid.shape[-1] != 2 or grid.shape[0] not in (1, x.shape[0]):
        raise BadInputError(f"needs NHWC and a grid [N or 1, H, W, 2], not {list(x.shape)} and {list(grid.shape)}")
    if is_empty(x) or 0 in tuple(grid.shape):
        raise BadInputError(f"there is nothing to sample: the images are {list(x.shape)}, the grid {list(grid.shape)}")
    if is_device_tensor(grid) and grid.dtype != api(grid).float32:
        raise BadInputError("the grid must be float32: bfloat16 misplaces points by up to 0.1% of the image's size")
    return grid


class Sampler:
    """``precise_sample`` for images of one shape. Calls with a grid on the device make no transfer."""

    def __init__(self, device: Device, batch: int, height: int, width: int, align_corners: bool = False) -> None:
        self.shape, self.align_corners = (batch, height, width), align_corners
        self.taps = Taps(device, height, width, np.arange(batch).reshape(-1, 1, 1, 1) * height * width)

    def __call__(self, x: Tensor, grid: Data) -> Tensor:
        grid = checked_grid(x, grid)
        if not is_device_tensor(grid):
            grid = upload(grid.astype(np.float64).clip(-MAX_PIXELS, MAX_PIXELS), device_of(x), "float32", "row_major")
        if tuple(x.shape)[:3] != self.shape:
            raise BadInputError(f"this sampler takes images of {self.shape}, not {list(x.shape)}")
        ttnn, (batch, height, width) = api(x), self.shape
        planes = halves(permute(ttnn.reshape(for_each_image(grid, batch), (batch, 1, -1, 2)), (0, 3, 1, 2)))
        sides = zip(planes, (width, height), strict=True)
        index, weights = self.taps(*(to_pixels(plane, size, self.align_corners) for plane, size in sides))
        samples = mix(x, as_index(index, (batch * 4, -1)), ttnn.transpose(weights, -2, -1))
        return ttnn.reshape(row_major(samples), (batch, grid.shape[1], grid.shape[2], x.shape[3]))


def precise_sample(x: Tensor, grid: Data, *, align_corners: bool = False) -> Tensor:
    """As torch's bilinear ``grid_sample``, from finite bfloat16 or float32 NHWC to row-major float32 NHWC."""
    grid = checked_grid(x, grid)
    batch, height, width, _ = x.shape
    return Sampler(device_of(x), batch, height, width, align_corners)(x, grid)
