"""C18: resizing feature maps as ``torch.nn.functional.interpolate`` does."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ttport.common.conv import FeatureMap, Pair, pair
from ttport.common.grid_sample import FixedSampler, resize_pixel_coords
from ttport.common.tensors import Device, Tensor, api, row_major
from ttport.rules.errors import BadInputError

MODES = ("nearest", "bilinear")


def source_pixels(size: int, wanted: int, mode: str, align_corners: bool, factor: float | None = None) -> np.ndarray:
    """Where torch reads each output pixel. A scale ``factor`` that does not give a whole size stretches the steps."""
    step = size / wanted if factor is None else 1 / factor
    if mode == "nearest":
        pixels = np.floor(np.arange(wanted, dtype=np.float32) * np.float32(step))
    elif align_corners or size == wanted:
        pixels = resize_pixel_coords(size, wanted)
    else:
        pixels = (np.arange(wanted) + 0.5) * step - 0.5
    return pixels.clip(0, size - 1)


class Resize2d:
    """To a ``size``, (height, width), or by a ``scale_factor``. The result has the input's format, and is row-major.

    The first call with a shape uploads its sampling points; later ones make no transfer.
    """

    def __init__(
        self,
        size: int | Pair | None = None,
        scale_factor: float | tuple[float, float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        if (size is None) == (scale_factor is None):
            raise BadInputError("give a size or a scale_factor, and not both")
        if mode not in MODES or (align_corners and mode == "nearest"):
            raise BadInputError(f"the modes are {' and '.join(MODES)}, and align_corners is for bilinear only")
        self.size = None if size is None else pair(size)
        self.factors = tuple(np.broadcast_to(np.array(scale_factor), 2).tolist())
        self.mode, self.align_corners = mode, bool(align_corners)
        self._sampler: Callable[..., FixedSampler] = functools.lru_cache(8)(self._build)

    def _build(self, device: Device, dtype: str, batch: int, *size: int) -> FixedSampler:
        wanted = self.size or [math.floor(side * factor) for side, factor in zip(size, self.factors, strict=True)]
        if min(wanted) < 1:
            raise BadInputError(f"cannot resize {size} to {tuple(wanted)}")
        axes = zip(size, wanted, self.factors, strict=True)
        y, x = (source_pixels(side, new, self.mode, self.align_corners, factor) for side, new, factor in axes)
        return FixedSampler(device, np.tile(x, (batch, 1, 1)), y[:, None], size, dtype)

    def __call__(self, x: FeatureMap | Tensor) -> FeatureMap | Tensor:
        """A feature map, or an NHWC tensor, to the same kind."""
        if isinstance(x, FeatureMap):
            return FeatureMap.of(self(x.images()))
        if len(x.shape) != 4:
            raise BadInputError(f"needs a FeatureMap or an NHWC tensor, not {list(x.shape)}")
        dtype = "float32" if x.dtype == api(x).float32 else "bfloat16"
        return self._sampler(x.device(), dtype, *tuple(x.shape)[:3])(row_major(x))
