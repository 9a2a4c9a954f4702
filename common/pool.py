"""C9: pooling."""

from ttport.common.feature_map import FeatureMap
from ttport.common.formats import format_name
from ttport.common.memory import RESERVE, interleaved, place
from ttport.common.padding import ceil_to_nearest
from ttport.common.pieces import SMALLEST_PIECE, CorePixels, Extent, in_pieces, largest_piece
from ttport.common.tensors import Tensor, api, concat_rows, crop, device_of, tiled
from ttport.common.window import Axis, Sizes, Window
from ttport.rules.errors import BadInputError

_TTNN_FORMATS = ("bfloat16", "bfloat8_b")  # all that its op takes (pool-float32)
_VALUE_BYTES = 2
_BUFFER_BYTES = 100_000  # the kernel's own, which hold a few tiles


def max_pool2d(x: FeatureMap, kernel: Sizes, stride: Sizes, padding: Sizes = 0) -> FeatureMap:
    """As torch's, and exact in bfloat16 and float32. The result is tiled.

    ``padding`` may also be (top, bottom, left, right). No side's may exceed half the kernel.
    """
    window = Window.of(kernel, stride, padding)
    if any(max(axis.before, axis.after) > axis.kernel // 2 for axis in (window.rows, window.columns)):
        raise BadInputError(f"a padding of {padding} is over half the kernel, {kernel}")
    whole = Extent(x.batch, *window.output_size(x))
    grid = device_of(x.stored).core_grid
    cores = grid.x * grid.y

    def fits(extent: Extent) -> bool:
        held = sum(CorePixels.of(window, extent, cores)) * ceil_to_nearest(x.channels) * _VALUE_BYTES
        return held + _BUFFER_BYTES <= RESERVE

    if format_name(x.stored.dtype) not in _TTNN_FORMATS or not (fits(whole) or fits(SMALLEST_PIECE)):
        return _by_comparing(x, window)
    if fits(whole):
        return FeatureMap(_by_ttnn(x, window), *whole)
    return in_pieces(x, window, largest_piece(whole, fits), _by_ttnn)


def _by_ttnn(x: FeatureMap, window: Window) -> Tensor:
    ttnn = api(x.stored)
    pooled = ttnn.max_pool2d(
        tiled(x.flat),  # avoids pool-into-tiles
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
