"""C23: bilinear sampling with zeros outside the image.

Data is NHWC. Grids are float32 ``[N, H, W, 2]`` in (x, y) order, and pixel 0 is the centre of the first pixel.
"""

from ttport.common.grid_sample.coordinates import (
    OUTSIDE,
    affine_grid,
    affine_pixel_coords,
    kernel_pixels,
    pixel_to_grid,
    resize_grid,
    resize_pixel_coords,
)
from ttport.common.grid_sample.device import emulate_grid_sample, grid_sample, pad_channels, padded_channels
from ttport.common.grid_sample.warps import FixedSampler, sample, warp_affine

__all__ = [
    "OUTSIDE",
    "FixedSampler",
    "affine_grid",
    "affine_pixel_coords",
    "emulate_grid_sample",
    "grid_sample",
    "kernel_pixels",
    "pad_channels",
    "padded_channels",
    "pixel_to_grid",
    "resize_grid",
    "resize_pixel_coords",
    "sample",
    "warp_affine",
]
