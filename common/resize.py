"""C18: resizing feature maps as ``torch.nn.functional.interpolate`` does."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from ttport.common.boxes import halves
from ttport.common.feature_map import FeatureMap, MapOrTensor
from ttport.common.gather import rows
from ttport.common.grid_sample import FixedSampler, resize_pixel_coords
from ttport.common.memory import place
from ttport.common.tensors import Device, Tensor, api, device_of, row_major, upload
from ttport.common.window import Pair, Sizes, pair
from ttport.rules.errors import BadInputError

Step = Callable[[Tensor], Tensor]
MODES = ("nearest", "bilinear")
_LONGEST_RUN = 4096  # values in a row; ttnn's reshape holds several whole rows in L1


def source_pixels(
    size: int, wanted: int, mode: str, align_corners: bool, factor: float | None = None
) -> NDArray[np.float64]:
    """Where torch reads each output pixel. A scale ``factor`` that does not give a whole size stretches the steps."""
    step = size / wanted if factor is None else 1 / factor
    if mode == "nearest":
        pixels = np.floor(np.arange(wanted, dtype=np.float32) * np.float32(step))
    elif align_corners or size == wanted:
        pixels = resize_pixel_coords(size, wanted)
    else:
        pixels = (np.arange(wanted) + 0.5) * step - 0.5
    return np.asarray(pixels.clip(0, size - 1), np.float64)


class _Lines:
    """Resamples float32 NHWC of this ``shape`` along one axis, at these ``pixels``.

    It looks up lines of the image in long runs, which fill their tiles. Single pixels would be padded to 32 channels.
    """

    def __init__(self, device: Device, shape: Sequence[int], axis: int, pixels: NDArray[np.float64]) -> None:
        self.order = (1, 0, 2, 3) if axis == 1 else (2, 1, 0, 3)  # lines first; each is its own inverse
        _, *line, channels = (shape[dim] for dim in self.order)
        self.resampled = (len(pixels), *line, channels)
        length = math.prod(line)
        run = max(n for n in range(1, max(_LONGEST_RUN // channels, 1) + 1) if length % n == 0)
        runs, self.run_width = length // run, run * channels

        before, after = np.floor(pixels), np.ceil(pixels)
        taps, self.weights = before[None], None  # copies need no weights, of which a zero would make infinity NaN
        if not np.array_equal(before, after):
            taps, shares = np.stack([before, after]), np.stack([1 - (pixels - before), pixels - before])
            self.weights = upload(shares.repeat(runs, 1).reshape(1, 2, -1, 1), device, "float32")
        index = taps[..., None].astype(np.int64) * runs + np.arange(runs)
        self.index = upload(index.reshape(len(taps), -1), device, "uint32", "row_major")

    def __call__(self, x: Tensor) -> Tensor:
        ttnn = api(x)
        taps = rows(ttnn.reshape(ttnn.permute(x, self.order), (-1, self.run_width)), self.index)
        if self.weights is not None:
            taps = ttnn.add(*halves(ttnn.unsqueeze(taps, 0) * self.weights))
        return ttnn.permute(ttnn.reshape(row_major(taps), self.resampled), self.order)


class _Copies:
    """Picks whole pixels of bfloat16 NHWC, whatever they and their neighbours hold."""

    def __init__(self, device: Device, batch: int, size: Pair, y: NDArray[np.float64], x: NDArray[np.float64]) -> None:
        picked = np.ix_(np.arange(batch), y.astype(np.int64), x.astype(np.int64))
        self.shape = (batch, len(y), len(x))
        self.index = upload(
            np.ravel_multi_index(picked, (batch, *size)).reshape(-1, len(x)), device, "uint32", "row_major"
        )

    def __call__(self, x: Tensor) -> Tensor:
        ttnn, channels = api(x), x.shape[-1]
        table = ttnn.reshape(x, (-1, channels))
        pixels = ttnn.embedding(self.index, table, layout=ttnn.ROW_MAJOR_LAYOUT, memory_config=ttnn.DRAM_MEMORY_CONFIG)
        return ttnn.reshape(pixels, (*self.shape, channels))


class Resize2d:
    """To a ``size``, (height, width), or by a ``scale_factor``. The result has the input's format, and is row-major.

    The first call with a shape uploads its sampling points, which stay while the layer lives, as a trace may read them.
    Later calls make no transfer.
    """

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | tuple[float, float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        if (size is None) == (scale_factor is None):
            raise BadInputError("give a size or a scale_factor, and not both")
        if mode not in MODES or (align_corners and mode == "nearest"):
            raise BadInputError(f"the modes are {' and '.join(MODES)}, and align_corners is for bilinear only")
        if scale_factor is not None and not (np.size(scale_factor) in (1, 2) and np.isfinite(scale_factor).all()):
            raise BadInputError(f"the scale_factor must be one finite number or two, not {scale_factor!r}")
        self.size = None if size is None else pair(size)
        self.factors = tuple(np.broadcast_to(np.array(scale_factor), 2).tolist())
        self.mode, self.align_corners = mode, bool(align_corners)
        self._steps = functools.cache(self._build)

    def _build(self, device: Device, dtype: str, shape: tuple[int, ...]) -> list[Step]:
        batch, size, channels = shape[0], (shape[1], shape[2]), shape[3]
        wanted = self.size or [math.floor(side * factor) for side, factor in zip(size, self.factors, strict=True)]
        if min(*wanted, *shape) < 1:
            raise BadInputError(f"cannot resize {list(shape)} to {tuple(wanted)}")
        axes = zip(size, wanted, self.factors, strict=True)
        y, x = (source_pixels(side, new, self.mode, self.align_corners, factor) for side, new, factor in axes)
        moving = [(axis, at) for axis, at in ((1, y), (2, x)) if not np.array_equal(at, np.arange(size[axis - 1]))]
        if not moving:
            return []
        factors = len(y) // size[0], len(x) // size[1]
        if all(np.array_equal(at, np.arange(n).repeat(k)) for at, n, k in zip((y, x), size, factors, strict=True)):
            return [lambda images: api(images).upsample(images, list(factors), memory_config=place(images, copies=8))]
        if dtype == "float32":
            shapes = {1: shape, 2: (batch, len(y), size[1], channels)}  # the height changes first
            return [_Lines(device, shapes[axis], axis, pixels) for axis, pixels in moving]
        if self.mode == "nearest":
            return [_Copies(device, batch, size, y, x)]
        return [FixedSampler(device, np.tile(x, (batch, 1, 1)), y[:, None], size)]

    def __call__(self, x: MapOrTensor) -> MapOrTensor:
        """A feature map, or an NHWC tensor, to the same kind."""
        if isinstance(x, FeatureMap):
            return FeatureMap.of(self(x.images()))
        if len(x.shape) != 4:
            raise BadInputError(f"needs a FeatureMap or an NHWC tensor, not {list(x.shape)}")
        if "INT" in x.dtype.name:
            raise BadInputError(f"cannot resize {x.dtype.name.lower()}: cast it to float32")
        dtype = "float32" if x.dtype == api(x).float32 else "bfloat16"
        resized = row_major(x)
        for step in self._steps(device_of(x), dtype, tuple(x.shape)):
            resized = step(resized)
        return resized
