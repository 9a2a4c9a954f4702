"""Sampling points on the host. Grids are for ``align_corners=False``, the only setting that the device op gets."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ttport.common.tensors import as_array
from ttport.rules.errors import BadInputError

OUTSIDE = -4.0  # at least two pixels from an image of any size, so it samples exactly zero
Size = Sequence[int]  # height, width


def pixel_to_grid(px: ArrayLike, size: int) -> NDArray[np.float32]:
    """The normalised coordinate of a pixel position, rounded once to float32."""
    with np.errstate(over="ignore"):
        return ((2 * as_array(px).astype(np.float64) + 1) / size - 1).astype(np.float32)


def kernel_pixels(g: ArrayLike, size: int) -> NDArray[np.float32]:
    """The pixel position that the device recovers from a normalised coordinate."""
    with np.errstate(over="ignore"):
        return as_array(g).astype(np.float32) * np.float32(size / 2) + np.float32((size - 1) / 2)


def affine_pixel_coords(transforms: ArrayLike, out_hw: Size) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Source columns and rows ``[N, H, W]``, in float32, for rows (a, b, c, d, e, f) or ``[N, 2, 3]`` matrices."""
    rows = as_array(transforms)
    if rows.shape[-1:] != (6,) and rows.shape[-2:] != (2, 3):
        raise BadInputError(f"transforms must be [N, 6] or [N, 2, 3], not {list(rows.shape)}")
    h, w = (axis.astype(np.float32) for axis in np.ogrid[: out_hw[0], : out_hw[1]])
    with np.errstate(over="ignore", invalid="ignore"):
        a, b, c, d, e, f = rows.astype(np.float32).reshape(-1, 6).T[..., None, None]
        return (a * w + b * h) + c, (d * w + e * h) + f


def where_valid(valid: ArrayLike | None, values: NDArray[np.float32], otherwise: float) -> NDArray[np.float32]:
    """``values`` with ``otherwise`` in the batch entries that are not ``valid``. None means that all are."""
    if valid is None:
        return values
    if (flags := as_array(valid).astype(bool)).shape != values.shape[:1]:
        raise BadInputError(f"valid must hold a flag for each of {len(values)} transforms, not {list(flags.shape)}")
    return np.where(flags.reshape(-1, *[1] * (values.ndim - 1)), values, values.dtype.type(otherwise))


def affine_grid(
    transforms: ArrayLike, in_hw: Size, out_hw: Size | None = None, *, valid: ArrayLike | None = None
) -> NDArray[np.float32]:
    """The grid of an affine warp. A batch entry that is not ``valid`` samples ``OUTSIDE``."""
    ix, iy = affine_pixel_coords(transforms, in_hw if out_hw is None else out_hw)
    return where_valid(valid, np.stack([pixel_to_grid(ix, in_hw[1]), pixel_to_grid(iy, in_hw[0])], -1), OUTSIDE)


def resize_pixel_coords(in_size: int, out_size: int, align_corners: bool = True) -> NDArray[np.float64]:
    """The source position of each pixel of a bilinear resize, in float64. It is not clamped to the image."""
    if min(in_size, out_size) < 1:
        raise BadInputError(f"cannot resize {in_size} pixels to {out_size}")
    steps = np.arange(out_size, dtype=np.float64)
    return steps * (in_size - 1) / max(out_size - 1, 1) if align_corners else (steps + 0.5) * in_size / out_size - 0.5


def resize_grid(in_hw: Size, out_hw: Size, *, align_corners: bool = True, batch: int = 1) -> NDArray[np.float32]:
    """The grid of a resize. Without ``align_corners`` its edges fade to zero; ``Resize2d`` keeps them."""
    y, x = (pixel_to_grid(resize_pixel_coords(n, m, align_corners), n) for n, m in zip(in_hw, out_hw, strict=True))
    return np.tile(np.stack(np.meshgrid(x, y), -1), (batch, 1, 1, 1))
