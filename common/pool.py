"""C9: pooling."""

import dataclasses

import numpy as np

from ttport.common.conv import Conv2d
from ttport.common.feature_map import FeatureMap, Sharded
from ttport.common.formats import format_name
from ttport.common.memory import RESERVE, interleaved, place
from ttport.common.padding import ceil_to_nearest
from ttport.common.pieces import SMALLEST_PIECE, CorePixels, Extent, in_pieces, largest_piece
from ttport.common.precision import ACCURATE, Precision
from ttport.common.tensors import Tensor, api, concat_rows, crop, device_of, tiled, upload
from ttport.common.window import Axis, Sizes, Window
from ttport.rules.errors import BadInputError

_TTNN_FORMATS = ("bfloat16", "bfloat8_b")  # all that its op takes (pool-float32)
_VALUE_BYTES = 2
_SQUARINGS = 3  # each root afterwards halves the error of bfloat16
_BUFFER_BYTES = 100_000  # the kernel's own, which hold a few tiles


def _window(x: FeatureMap, kernel: Sizes, stride: Sizes, padding: Sizes, ceil_mode: bool) -> Window:
    window = Window.of(kernel, stride, padding)
    if any(max(axis.before, axis.after) > axis.kernel // 2 for axis in (window.rows, window.columns)):
        raise BadInputError(f"a padding of {padding} is over half the kernel, {kernel}")
    return window.reaching_the_edges(x) if ceil_mode else window


def global_avg_pool(x: FeatureMap) -> FeatureMap:
    """Each image's mean, as a map of one pixel. The relative RMS error is under 0.5%, and in float32 0.12%."""
    ttnn = api(x.stored)
    means = ttnn.mean(tiled(x.tensor), -2, keepdim=True, compute_kernel_config=ACCURATE.compute_config(ttnn))
    return FeatureMap(means, x.batch, 1, 1)


class AvgPool2d:
    """As torch's, by a depthwise convolution, with ``Conv2d``'s errors. ttnn's own op takes no float32.

    The first call with a shape uploads its constants; later ones make no transfer.
    """

    def __init__(
        self,
        kernel: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        *,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        precision: Precision = ACCURATE,
    ) -> None:
        self.sizes = kernel, kernel if stride is None else stride, padding
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad
        self.precision = dataclasses.replace(precision, weights="bfloat16", fidelity="HiFi3")  # they are all 1
        self._built: dict[tuple[object, ...], tuple[Conv2d, Tensor | float]] = {}

    def __call__(self, x: FeatureMap) -> FeatureMap:
        key = device_of(x.stored), x.height, x.width, x.channels
        if key not in self._built:
            self._built.setdefault(key, self._build(x))
        total, factors = self._built[key]
        sums = total(x)
        return sums.holding(sums.tensor * factors)

    def _build(self, x: FeatureMap) -> tuple[Conv2d, Tensor | float]:
        device = device_of(x.stored)
        given, window = _window(x, *self.sizes, ceil_mode=False), _window(x, *self.sizes, self.ceil_mode)
        total = Conv2d(
            device,
            np.ones((x.channels, 1, *window.kernel), np.float32),
            stride=window.stride,
            padding=window.padding,
            groups=x.channels,
            precision=self.precision,
        )
        height, width = window.output_size(x)
        counts = np.outer(self._counts(given.rows, x.height, height), self._counts(given.columns, x.width, width))
        factors = self.precision.growth(cuts=2) / counts
        if np.ptp(factors) == 0:
            return total, float(factors[0, 0])
        return total, upload(
            factors.reshape(1, 1, -1, 1), device, "float32" if self.precision.activations == "float32" else "bfloat16"
        )

    def _counts(self, axis: Axis, size: int, outputs: int) -> np.ndarray:
        """How many pixels of each window count, along one axis."""
        starts = np.arange(outputs) * axis.stride - axis.before
        first, stop = (-axis.before, size + axis.after) if self.count_include_pad else (0, size)
        return np.asarray(np.minimum(starts + axis.kernel, stop) - np.maximum(starts, first))


def max_pool2d(x: FeatureMap, kernel: Sizes, stride: Sizes, padding: Sizes = 0, ceil_mode: bool = False) -> FeatureMap:
    """As torch's, and exact in bfloat16 and float32. The result is tiled.

    ``padding`` may also be (top, bottom, left, right). No side's may exceed half the kernel.
    """
    window = _window(x, kernel, stride, padding, ceil_mode)
    whole = Extent(x.batch, *window.output_size(x))
    grid = device_of(x.stored).core_grid
    cores = grid.x * grid.y

    def fits(extent: Extent, in_place: bool = False) -> bool:
        pixels = CorePixels.of(window, extent, cores)
        held = sum(pixels) - pixels.inputs if in_place else sum(pixels)
        return held * ceil_to_nearest(x.channels) * _VALUE_BYTES + _BUFFER_BYTES <= RESERVE

    is_overhanging = any(axis.after > axis.kernel // 2 for axis in (window.rows, window.columns))
    if format_name(x.stored.dtype) not in _TTNN_FORMATS or is_overhanging or not (fits(whole) or fits(SMALLEST_PIECE)):
        return _by_comparing(x, window)
    # A convolution's result stays on its cores, if each of them gets a tile of the pool's.
    if isinstance(x, Sharded) and fits(whole, in_place=True) and whole.tiles >= cores:
        return FeatureMap(_by_ttnn(x, window), *whole)
    if fits(whole):
        return FeatureMap(_by_ttnn(x.holding(x.flat), window), *whole)
    return in_pieces(x, window, largest_piece(whole, fits), _by_ttnn)


def max_pool2d_after_relu(x: FeatureMap, kernel: Sizes, stride: Sizes, padding: Sizes = 0) -> FeatureMap:
    """``max_pool2d`` of values from 0 to 60,000. In float32 it takes a fraction of that one's time, and is not exact.

    ttnn pools their eighth powers in bfloat16, whose roots keep the 11 bits that a convolution reads. Values under
    0.00002 become zero.
    """
    if format_name(x.stored.dtype) != "float32":
        return max_pool2d(x, kernel, stride, padding)
    ttnn = api(x.stored)
    for _ in range(_SQUARINGS):
        x = x.with_tiles(ttnn.square(x.tiles))
    x = max_pool2d(x.cast("bfloat16"), kernel, stride, padding).cast("float32")
    for _ in range(_SQUARINGS):
        x = x.with_tiles(ttnn.sqrt(x.tiles))
    return x


def _by_ttnn(x: FeatureMap, window: Window) -> Tensor:
    ttnn = api(x.stored)
    pooled = ttnn.max_pool2d(
        x.tiles,  # avoids pool-into-tiles
        int(x.batch),
        int(x.height),
        int(x.width),
        x.channels,
        window.kernel,
        window.stride,
        window.padding,
        window.dilation,
        dram_slice_config=ttnn.Conv2dL1FullSliceConfig,
        output_layout=ttnn.TILE_LAYOUT,
        config_tensor_in_dram=True,
    )
    return interleaved(pooled)


def _by_comparing(x: FeatureMap, window: Window) -> FeatureMap:
    """Down the rows and then along them, with slices and an elementwise maximum, which keep every bit."""
    pooled = FeatureMap.of(_largest_along(_largest_along(x.images(), 1, window.rows), 2, window.columns))
    return pooled.holding(tiled(pooled.stored))


def _largest_along(images: Tensor, dim: int, axis: Axis) -> Tensor:
    first, *others = axis.taps(axis.outputs(images.shape[dim]))
    largest = _tap(images, dim, first, axis.before)
    for tap in others:
        pixels = _tap(images, dim, tap, axis.before)
        largest = api(images).maximum(largest, pixels, memory_config=place(largest, copies=1))
    return largest


def _tap(images: Tensor, dim: int, tap: range, padding: int) -> Tensor:
    """One pixel of every window. In place of padding it is the image's edge, which is in that window too."""
    size, leading = images.shape[dim], [range(length) for length in tuple(images.shape)[:dim]]
    wanted = range(tap.start - padding, tap.stop - padding, tap.step)
    before, after = sum(at < 0 for at in wanted), sum(at >= size for at in wanted)
    runs = [range(1)] * before + [wanted[before : len(wanted) - after]] + [range(size - 1, size)] * after
    return concat_rows([crop(images, *leading, run) for run in runs if run], dim)
