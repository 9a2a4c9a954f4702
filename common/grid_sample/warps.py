"""Sampling any NHWC tensor in one call, and at points that the host knows."""

import numpy as np
from numpy.typing import ArrayLike

from ttport.common.grid_sample.coordinates import Size, affine_pixel_coords, where_valid
from ttport.common.grid_sample.device import grid_sample, pad_channels
from ttport.common.kinds import Data
from ttport.common.precision import ACCURATE
from ttport.common.sampler import MAX_PIXELS, checked_grid, mix, precise_sample, to_pixels
from ttport.common.tensors import (
    Device,
    Tensor,
    api,
    as_array,
    device_of,
    for_each_image,
    is_device_tensor,
    narrow,
    row_major,
    upload,
)
from ttport.rules.errors import BadInputError

MAX_SIDE = 32_000  # a precomputed grid holds positions as int16


def _axis(pixels: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The first tap, never negative, and the weights of it and the next. A tap outside weighs nothing."""
    pixels = np.nan_to_num(pixels.astype(np.float64), nan=-1).clip(-1, size)
    first = np.floor(pixels).clip(0, size - 1)
    weights = [np.where(tap < size, 1 - np.abs(pixels - tap), 0).clip(0) for tap in (first, first + 1)]
    return first.astype(np.int32), np.stack(weights, -1).astype(np.float32)


class FixedSampler:
    """Samples ``[N, *in_hw, C]`` at the pixel positions ``ix`` and ``iy``, which broadcast to ``[N, H, W]``.

    The host finds the taps, so whole pixels are copied exactly at any size. bfloat16 images go through
    ``grid_sample`` with weights that are rounded, not truncated, and float32 ones through K5.
    """

    def __init__(self, device: Device, ix: np.ndarray, iy: np.ndarray, in_hw: Size, dtype: str = "bfloat16") -> None:
        (top, down), (left, across) = _axis(as_array(iy), in_hw[0]), _axis(as_array(ix), in_hw[1])
        top, left = np.broadcast_arrays(top, left)
        self.in_shape, self.out_shape, self.dtype = (len(top), *in_hw), top.shape, dtype
        if 0 in (*self.in_shape, *self.out_shape):
            raise BadInputError(f"there is nothing to sample: {self.out_shape} points in images of {self.in_shape}")
        if max(in_hw) > MAX_SIDE or (dtype == "float32" and np.prod(self.in_shape) > MAX_PIXELS):
            raise BadInputError(f"{self.in_shape} is over {MAX_SIDE:,} pixels a side, or {MAX_PIXELS:,} in float32")
        weights = (down[..., :, None] * across[..., None, :]).reshape(*top.shape, 4)
        if dtype == "float32":
            rows, columns = top[..., None] + [0, 0, 1, 1], left[..., None] + [0, 1, 0, 1]
            images = np.arange(len(top)).reshape(-1, 1, 1, 1)
            index = np.ravel_multi_index((images, rows, columns), self.in_shape, "clip")
            self.index = upload(index.reshape(-1, 4).T, device, "uint32", "row_major")
            self.weights = upload(weights.reshape(-1, 4).T[None, ..., None], device, "float32")
        else:
            corners = (np.stack([top, left], -1) << 16).view(np.float32)  # int16 bits, carried as bfloat16
            self.grid = upload(np.concatenate([corners, weights], -1), device, "bfloat16", "row_major")

    def __call__(self, x: Tensor) -> Tensor:
        """The result is row-major, in the input's format."""
        ttnn, channels = api(x), x.shape[-1]
        if tuple(x.shape)[:-1] != self.in_shape or (x.dtype == ttnn.float32) != (self.dtype == "float32"):
            raise BadInputError(f"this sampler takes {self.dtype} images of {self.in_shape}, not {list(x.shape)}")
        if self.dtype == "float32":
            return ttnn.reshape(row_major(mix(x, self.index, self.weights)), (*self.out_shape, channels))
        samples = ttnn.grid_sample(
            pad_channels(x),
            self.grid,
            use_precomputed_grid=True,
            memory_config=ttnn.DRAM_MEMORY_CONFIG,
            compute_kernel_config=ACCURATE.compute_config(ttnn),
        )
        return narrow(samples, -1, 0, channels)


def _at_pixels(x: Tensor, ix: np.ndarray, iy: np.ndarray) -> Tensor:
    if len(x.shape) != 4 or len(ix) not in (1, x.shape[0]):
        raise BadInputError(f"{list(x.shape)} is not NHWC with a batch of {len(ix)}")
    ix = np.broadcast_to(ix, (x.shape[0], *ix.shape[1:]))
    dtype = "float32" if x.dtype == api(x).float32 else "bfloat16"
    return FixedSampler(device_of(x), ix, iy, tuple(x.shape)[1:3], dtype)(x)


def warp_affine(
    x: Tensor, transforms: ArrayLike, out_hw: Size | None = None, *, valid: ArrayLike | None = None
) -> Tensor:
    """Warp NHWC by a transform from output to input pixels for each image, or by one for all.

    Whole-pixel shifts are exact copies. An image that is not ``valid`` comes out as zeros.
    """
    ix, iy = affine_pixel_coords(transforms, tuple(x.shape)[1:3] if out_hw is None else out_hw)
    if len(ix) == 1:
        ix = ix.repeat(x.shape[0], 0)
    return _at_pixels(x, where_valid(valid, ix, np.nan), iy)


def sample(x: Tensor, grid: Data, *, align_corners: bool = False) -> Tensor:
    """As torch's bilinear ``grid_sample``, on NHWC in either layout with any channel count. The result is row-major.

    The grid is on the host or the device, and a grid with a batch of 1 serves every image.
    """
    ttnn, grid = api(x), checked_grid(x, grid)
    batch, height, width, channels = x.shape
    sizes = np.array([width, height])
    if not is_device_tensor(grid):
        with np.errstate(invalid="ignore"):
            return _at_pixels(x, *np.moveaxis(to_pixels(grid, sizes, align_corners), -1, 0))
    if x.dtype == ttnn.float32:
        return precise_sample(x, grid, align_corners=align_corners)
    if align_corners:
        grid = grid * upload(((sizes - 1) / sizes).reshape(1, 1, 1, 2), device_of(x), "float32")
    return narrow(grid_sample(pad_channels(x), for_each_image(row_major(grid), batch)), -1, 0, channels)
