"""C5: convolutions that fit any image size, and sum in one order on every chip.

A result that fits stays sharded in L1 for the next convolution. An input that does not fit is cut into slices.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from ttport.common import memory
from ttport.common.feature_map import FeatureMap as FeatureMap
from ttport.common.linear import Linear
from ttport.common.padding import TILE, ceil_to_nearest, pad
from ttport.common.precision import ACCURATE, Precision
from ttport.common.tensors import Device, Tensor, api, as_array, cast, on_host
from ttport.rules.errors import BadInputError

Pair = tuple[int, int]
_WEIGHT_BYTES_PER_CORE = 200_000  # for one row of the kernel; ttnn may hold all its rows
_GRID_SIDE = 8  # every chip has at least 8 x 8 cores; plans assume no more, so that every chip runs the same ops
_BLOCK_TILES = 4  # the most tiles of pixels that a core works on at once


def pair(value: int | Pair) -> Pair:
    return (value, value) if isinstance(value, int) else (value[0], value[1])


def output_size(x: FeatureMap, kernel_size: Pair, stride: Pair, padding: Pair, dilation: Pair = (1, 1)) -> list[int]:
    axes = zip((x.height, x.width), kernel_size, stride, padding, dilation, strict=True)
    return [(size + 2 * p - d * (k - 1) - 1) // s + 1 for size, k, s, p, d in axes]


def subsample(x: FeatureMap, stride: Pair) -> FeatureMap:
    """Every ``stride``-th row and column."""
    if stride == (1, 1):
        return x
    return _part(x.images(), range(0, x.height, stride[0]), range(0, x.width, stride[1]))


def _part(images: Tensor, rows: range, columns: range) -> FeatureMap:
    batch, _, _, channels = images.shape
    where = memory.place(images, (batch * len(rows) * len(columns), channels), copies=1)
    spans = [(axis.start, axis.stop, axis.step) for axis in (range(batch), rows, columns, range(channels))]
    return FeatureMap.of(api(images).slice(images, *zip(*spans, strict=True), memory_config=where))


def dense(weight: np.ndarray, groups: int) -> np.ndarray:
    """Grouped weights as those of one group, with zeros between the groups. The device multiplies them so."""
    if groups < 1 or len(weight) % groups:
        raise BadInputError(f"{len(weight)} filters do not split into {groups} groups")
    blocks = scipy.linalg.block_diag(*np.split(weight.reshape(len(weight), -1), groups))
    return blocks.reshape(len(weight), -1, *weight.shape[2:])


class _Share(NamedTuple):
    """One core's part of a convolution."""

    cores: int  # how many share the pixels
    block_tiles: int
    l1_bytes: int


class Conv2d:
    """As ``torch.nn.Conv2d``, from its weight ``[out, in / groups, height, width]``, which gives the kernel size."""

    def __init__(
        self,
        device: Device,
        weight: Any,
        bias: Any = None,
        *,
        stride: int | Pair = 1,
        padding: int | Pair = 0,
        dilation: int | Pair = 1,
        groups: int = 1,
        relu: bool = False,
        precision: Precision = ACCURATE,
    ) -> None:
        self.weight = as_array(weight) if groups == 1 else dense(as_array(weight), groups)
        self.out_channels, self.in_channels, rows, columns = self.weight.shape
        self.kernel, self.stride, self.padding, self.dilation = (rows, columns), *map(pair, (stride, padding, dilation))
        self.device, self.precision, self.relu = device, precision, relu
        self.is_pointwise = (self.kernel, self.padding) == ((1, 1), (0, 0))
        # A window always gets a bias: without one, the last block reloads the sum cut to 11 bits.
        self.bias = (
            None
            if bias is None and self.is_pointwise
            else as_array(np.zeros(self.out_channels) if bias is None else bias)
        )
        self.parts = self._parts()
        self._prepared: dict[tuple[Any, ...], tuple[Tensor, Tensor]] = {}  # ttnn prepares weights for one input shape
        self._prepared_for: tuple[int, ...] = ()

    def _parts(self) -> int:
        """Over how many cores the channels are split: one, unless the weights are too large for it."""
        row = self.kernel[1] * self.in_channels * ceil_to_nearest(self.out_channels)
        if row * (4 if self.precision.weights == "float32" else 2) <= _WEIGHT_BYTES_PER_CORE:
            return 1
        if (shared := math.gcd(self.in_channels, self.out_channels, TILE * _GRID_SIDE) // TILE) > 1:
            return shared
        # Zero channels then make the input split as the output does.
        return max(n for n in range(1, _GRID_SIDE + 1) if n == 1 or self.out_channels % (TILE * n) == 0)

    @functools.cached_property
    def _linear(self) -> Linear:
        return Linear(self.device, self.weight[:, :, 0, 0], self.bias, relu=self.relu, precision=self.precision)

    def __call__(self, x: FeatureMap) -> FeatureMap:
        if x.channels != self.in_channels:
            raise BadInputError(f"this convolution takes {self.in_channels} channels, not {x.channels}")
        ttnn, size = api(x.stored), output_size(x, self.kernel, self.stride, self.padding, self.dilation)
        if min(size) < 1:
            raise BadInputError(f"an image of {x.height}x{x.width} is smaller than this convolution's kernel")
        if x[1:] != self._prepared_for:
            self._prepared, self._prepared_for = {}, x[1:]
        share = self._share(x, *size)
        stays = self.parts == 1 and share.l1_bytes <= memory.RESERVE and memory.uses_l1()

        if self.is_pointwise:
            x = subsample(x, self.stride)  # a strided conv2d spends minutes resharding a large input
            same_bits = not self.precision.weights.endswith("_b")  # conv2d would give the bias that format too
            if stays and same_bits and x.stored.is_sharded():
                return x.holding(self._convolve(x, (0, 0), share, sliced=False))
            return x.holding(self._linear(x.tensor))

        if stays:
            result = self._convolve(x, self.padding[:1] * 2, share, sliced=False)
        elif self.parts == 1:
            result = self._convolve(self._for_slicing(x), self.padding[:1] * 2, share, sliced=True)
        else:
            result = self._in_bands(self._with_whole_tiles(x.holding(x.tensor)), *size)
        if result.dtype != getattr(ttnn, self.precision.activations):
            result = cast(memory.interleaved(result), self.precision.activations)
        return FeatureMap(result, x.batch, *size)

    def _for_slicing(self, x: FeatureMap) -> FeatureMap:
        """Row-major in DRAM. ttnn would copy a tiled input once more, to give it its height and width."""
        ttnn, whole = api(x.stored), self._with_whole_tiles(x.holding(x.tensor)).stored
        rows = ttnn.to_layout(whole, ttnn.ROW_MAJOR_LAYOUT, memory_config=ttnn.DRAM_MEMORY_CONFIG)
        return x.holding(ttnn.to_memory_config(rows, ttnn.DRAM_MEMORY_CONFIG))

    def _with_whole_tiles(self, x: FeatureMap) -> FeatureMap:
        """Slices are read row-major, in groups of 8 channels. Zero channels keep the order of a tiled input's sum."""
        missing = -x.channels % (TILE * self.parts)
        if not missing or (self.parts == 1 and x.stored.layout == api(x.stored).ROW_MAJOR_LAYOUT):
            return x
        return x.holding(pad(x.stored, (0, 0, 0, missing)))

    def _share(self, x: FeatureMap, height: int, width: int) -> _Share:
        """For ``height`` rows of the output. It takes every value as float32, and so errs on the safe side."""
        tiles = math.ceil(x.batch * height * width / TILE)
        down = math.ceil(tiles / (_GRID_SIDE if self.parts > 1 else _GRID_SIDE**2))
        block = max(n for n in range(1, _BLOCK_TILES + 1) if down % n == 0) if self.parts > 1 else 1
        aligned_to = TILE if x.channels > 8 or x.stored.layout == api(x.stored).TILE_LAYOUT else 8
        inputs = ceil_to_nearest(math.ceil(x.channels / self.parts), aligned_to)
        outputs, row = ceil_to_nearest(self.out_channels // self.parts), ceil_to_nearest(self.kernel[1] * inputs)
        own = down * TILE * math.prod(self.stride) * inputs
        haloed = 0 if self.is_pointwise else own + self.kernel[0] * self.dilation[0] * x.width * inputs
        weights = row * outputs * (self.kernel[0] if self.parts == 1 and down > 1 else 1)
        working = 2 * down * TILE * outputs + 3 * block * TILE * row + weights
        sharded = own if x.stored.is_sharded() else 0  # ttnn frees its own sharded copy once it has the halo
        return _Share(math.ceil(tiles / down), block, 4 * (haloed + max(own, sharded + working)))

    def _in_bands(self, x: FeatureMap, height: int, width: int) -> Tensor:
        """Some rows at a time. ttnn's own slicing cannot keep to the grid that fixes the order of the sum."""
        ttnn, (above, _), step = api(x.stored), self.padding, self.stride[0]
        counts = (math.ceil(height / bands) for bands in range(1, height + 1))
        rows = next((n for n in counts if self._share(x, n, width).l1_bytes <= memory.RESERVE), 1)
        if rows == height:
            return memory.interleaved(self._convolve(x, (above, above), self._share(x, height, width), sliced=False))
        images, bands = x.images(), []
        for first in range(0, height, rows):
            count, top = min(rows, height - first), first * step - above
            bottom = top + (count - 1) * step + (self.kernel[0] - 1) * self.dilation[0] + 1
            band = _part(images, range(max(top, 0), min(bottom, x.height)), range(x.width))
            borders = max(-top, 0), max(bottom - x.height, 0)
            result = self._convolve(band, borders, self._share(x, count, width), sliced=False)
            bands.append(FeatureMap(result, x.batch, count, width).images())
        return FeatureMap.of(ttnn.concat(bands, 1)).stored

    def _convolve(self, x: FeatureMap, above_and_below: tuple[int, ...], share: _Share, sliced: bool) -> Tensor:
        ttnn, tensor = api(x.stored), x.stored
        key = (*x[1:], above_and_below, tensor.dtype, tensor.layout, tensor.is_sharded(), sliced)
        weight, bias = self._prepared.get(key) or self._on_host(x.channels)
        # Patches are stored in the output's format, so one narrower than the input's would cut the input short.
        wide = self.precision.activations == "float32" or tensor.dtype == ttnn.float32
        dtype = self.precision.activations if self.is_pointwise else "float32" if wide else "bfloat16"
        result, self._prepared[key] = ttnn.conv2d(
            input_tensor=tensor,
            weight_tensor=weight,
            bias_tensor=bias,
            device=tensor.device(),
            in_channels=x.channels,
            out_channels=self.out_channels,
            batch_size=x.batch,
            input_height=x.height,
            input_width=x.width,
            kernel_size=self.kernel,
            stride=(1, 1) if self.is_pointwise else self.stride,
            padding=(*above_and_below, self.padding[1], self.padding[1]),
            dilation=self.dilation,
            dtype=getattr(ttnn, dtype),
            conv_config=self._config(ttnn, share, sliced),
            compute_config=self.precision.compute_config(ttnn, packer_l1_acc=not self.is_pointwise),
            slice_config=None if sliced else ttnn.Conv2dL1FullSliceConfig,
            return_weights_and_bias=True,
        )
        return result

    def _on_host(self, channels: int) -> tuple[Tensor, Tensor | None]:
        dtype = "bfloat16" if self.precision.weights == "bfloat16" else "float32"
        weight = self.precision.prepared(self.weight, cuts=1 + (self.bias is not None))
        weight = np.pad(weight, [(0, 0), (0, channels - self.in_channels), (0, 0), (0, 0)])
        stored = functools.partial(on_host, device=self.device, dtype=dtype, layout="row_major")
        if self.bias is None:
            return stored(weight), None
        return stored(weight), stored(self.precision.prepared(self.bias, bits=11).reshape(1, 1, 1, -1))

    def _config(self, ttnn: Any, share: _Share, sliced: bool) -> Any:
        """Narrow layers give each core some pixels. Wide ones also split their channels, the same way on any grid."""
        config = ttnn.Conv2dConfig(
            weights_dtype=getattr(ttnn, self.precision.weights),
            activation=ttnn.UnaryWithParam(ttnn.UnaryOpType.RELU) if self.relu else None,
            shard_layout=ttnn.TensorMemoryLayout.HEIGHT_SHARDED,
            config_tensors_in_dram=True,  # in L1 they pile up with every new image size
        )
        if self.parts > 1:
            corner = ttnn.CoreCoord(self.parts - 1, share.cores - 1)  # no more rows than get pixels: conv-idle-cores
            config.shard_layout = ttnn.TensorMemoryLayout.BLOCK_SHARDED
            config.core_grid = ttnn.CoreRangeSet({ttnn.CoreRange(ttnn.CoreCoord(0, 0), corner)})
            config.override_sharding_config = True
            config.act_block_h_override = share.block_tiles * TILE
        elif not sliced:
            config.act_block_h_override = TILE  # a larger block would leave cores of a larger grid without pixels
        return config
