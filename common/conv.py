"""C5: convolutions that fit any image size, and sum in one order on every board.

A result that fits stays sharded in L1 for the next convolution. An input that does not fit is cut into pieces.
"""

import dataclasses
import functools
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Unpack

from ttport.common import activations, memory
from ttport.common.activations import Activation
from ttport.common.conv_cores import Spread, groups_in_a_run
from ttport.common.feature_map import FeatureMap as FeatureMap
from ttport.common.feature_map import Sharded
from ttport.common.folding import Folded, folded_padding, folded_weight
from ttport.common.formats import BLOCK_FORMATS, format_name
from ttport.common.kinds import Ttnn, TtnnConfig
from ttport.common.linear import Linear, checked_bias
from ttport.common.padding import ceil_to_nearest, pad
from ttport.common.pieces import SMALLEST_PIECE, Extent, in_pieces, largest_piece
from ttport.common.precision import ACCURATE, TERM_BITS, Precision
from ttport.common.tensors import TILE, Device, Tensor, api, as_array, concat, crop, narrow, on_host, tiled
from ttport.common.window import Pair, Sizes, Window
from ttport.rules.errors import BadInputError

_Parameters = tuple[Tensor, Tensor | None]  # the weight and the bias
_POINTWISE = Window.of(kernel=1, stride=1, padding=0)


def subsample(x: FeatureMap, stride: Pair) -> FeatureMap:
    """Every ``stride``-th row and column."""
    if stride == (1, 1):
        return x
    return FeatureMap.of(crop(x.images(), range(x.batch), range(0, x.height, stride[0]), range(0, x.width, stride[1])))


def _require_groups(weight: np.ndarray, groups: int) -> None:
    if groups < 1 or len(weight) % groups:
        raise BadInputError(f"{len(weight)} filters do not split into {groups} groups")


def dense(weight: np.ndarray, groups: int) -> np.ndarray:
    """Grouped weights as those of one group, with zeros between the groups. The device multiplies them so."""
    _require_groups(weight, groups)
    by_group = weight.reshape(groups, -1, *weight.shape[1:])
    blocks = np.zeros((groups, by_group.shape[1], groups, *weight.shape[1:]), weight.dtype)
    blocks[range(groups), :, range(groups)] = by_group
    return blocks.reshape(len(weight), -1, *weight.shape[2:])


class ConvOptions(TypedDict, total=False):
    """What a ``Scope`` passes on to ``Conv2d``."""

    stride: Sizes
    padding: Sizes
    dilation: Sizes
    groups: int
    relu: bool
    activation: activations.Choice
    balanced: bool


class Conv2d:
    """As ``torch.nn.Conv2d``, from its weight ``[out, in / groups, height, width]``, which gives the kernel size.

    ``padding`` may also be (top, bottom, left, right). The result is tiled. Its relative RMS error is under 0.5% with
    ``ACCURATE``, 0.12% with ``FLOAT32`` and 1.5% with ``FAST``.

    ``activation`` is one of ``activations.NAMES``, or ("leaky_relu", slope). The device multiplies the zeros between
    groups, so a wide grouped layer runs as several narrow ones.

    ``balanced`` is for a first layer with a large kernel and float32 weights. Most such filters cancel a photo's
    brightness, and they still do if they are rounded so as to keep their sums.
    """

    def __init__(
        self,
        device: Device,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        relu: bool = False,
        activation: activations.Choice = None,
        balanced: bool = False,
        precision: Precision = ACCURATE,
    ) -> None:
        weight = as_array(weight)
        if weight.ndim != 4 or not weight.size:
            raise BadInputError(f"a convolution's weight is [out, in / groups, height, width], not {weight.shape}")
        _require_groups(weight, groups)
        self._grouped_weight, self.groups = weight.copy(), int(groups)
        self.out_channels, self.in_channels = int(weight.shape[0]), int(weight.shape[1]) * self.groups
        self.window = Window.of(weight.shape[2:], stride, padding, dilation)
        self.bias = checked_bias(bias, self.out_channels)
        if self.bias is None and not self.window.is_pointwise:
            self.bias = np.zeros(self.out_channels)  # without one, the last block reloads the sum cut to 11 bits
        self.device, self.precision, self.balanced = device, precision, balanced
        self.activation = Activation.of(activation, relu)

        grid = device.compute_with_storage_grid_size()
        sliding = _POINTWISE if self.window.is_pointwise else self.window
        self._spread = Spread(sliding, self.in_channels, self.out_channels, precision, (grid.x, grid.y))
        # By the input's channels and layout. Its size does not matter, so a few entries serve every call and trace.
        self._prepared: dict[tuple[int, str], _Parameters] = {}
        self._on_squares: dict[tuple[int, ...], Conv2d] = {}  # by their side and padding

    @functools.cached_property
    def weight(self) -> np.ndarray:
        """Dense."""
        return self._grouped_weight if self.groups == 1 else dense(self._grouped_weight, self.groups)

    def __call__(self, x: FeatureMap | Folded) -> FeatureMap:
        if x.channels != self.in_channels:
            raise BadInputError(f"this convolution takes {self.in_channels} channels, not {x.channels}")
        whole = Extent(x.batch, *self.window.output_size(x))
        if isinstance(x, Folded):
            return self._of_folded(x, whole)
        if self._runs:
            return self._in_runs(x)
        if self.window.is_pointwise:
            return self._pointwise(subsample(x, self.window.stride), whole)  # a strided conv2d reshards for minutes
        if self.window.has_empty_patches or not self._spread.fits(SMALLEST_PIECE):
            return FeatureMap(self._linear(self._patches(x, whole)), *whole)
        return self._sliding(x, whole).cast(self.precision.activations)

    def _like(self, weight: np.ndarray, bias: np.ndarray | None, **window: Unpack[ConvOptions]) -> "Conv2d":
        options: ConvOptions = {"activation": self.activation, "balanced": self.balanced, **window}
        return Conv2d(self.device, weight, bias, precision=self.precision, **options)

    def _of_folded(self, x: Folded, whole: Extent) -> FeatureMap:
        padding = folded_padding(self.window, x)
        key = x.side, *padding
        if key not in self._on_squares:
            layer = self._like(folded_weight(self.weight, self.window, x.side), self.bias, padding=padding)
            layer._spread = dataclasses.replace(layer._spread, is_first=True)
            self._on_squares.setdefault(key, layer)
        result = self._on_squares[key](x.squares)
        if tuple(result[1:]) == whole:
            return result
        return FeatureMap(tiled(FeatureMap.of(crop(result.images(), *map(range, whole))).stored), *whole)

    @functools.cached_property
    def _runs(self) -> "list[Conv2d]":
        """A layer for each run of groups, or none if it is quicker to multiply all the zeros."""
        step = groups_in_a_run(self.window, self.in_channels, self.out_channels, self.groups, self.precision)
        if step >= self.groups:
            return []
        window, filters, runs = self.window, self.out_channels // self.groups, []
        for first in range(0, self.groups, step):
            own = slice(first * filters, (first + step) * filters)
            weight = dense(self._grouped_weight[own], min(step, self.groups - first))
            bias = None if self.bias is None else self.bias[own]
            runs.append(
                self._like(weight, bias, stride=window.stride, padding=window.padding, dilation=window.dilation)
            )
        return runs

    def _in_runs(self, x: FeatureMap) -> FeatureMap:
        rows, first, results = tiled(x.flat), 0, []
        for run in self._runs:
            result = run(x.holding(narrow(rows, -1, first, run.in_channels)))
            results.append(result.holding(result.flat))
            first += run.in_channels
        return results[0].holding(concat([result.stored for result in results], -1))

    def _continues_in_l1(self, x: FeatureMap, whole: Extent) -> bool:
        """Whether conv2d can take the last one's result where it lies. The new result then has the same cores."""
        grows = whole.tiles > Extent(x.batch, x.height, x.width).tiles
        narrow = self._spread.parts == 1
        return isinstance(x, Sharded) and narrow and not grows and self._spread.fits(whole, sharded=True)

    def _pointwise(self, x: FeatureMap, whole: Extent) -> FeatureMap:
        same_bits = self.precision.weights not in BLOCK_FORMATS  # conv2d would give the bias that format too
        if same_bits and memory.uses_l1() and self._continues_in_l1(x, whole):
            return Sharded(self._convolve(x, _POINTWISE), *whole)
        return x.holding(self._linear(x.flat))

    @functools.cached_property
    def _linear(self) -> Linear:
        """The layer as a product with the rows of ``_patches``."""
        weight = self.weight if self.window.is_pointwise else self._weight_for(self._whole_tiles)
        by_tap = weight.transpose(0, 2, 3, 1).reshape(self.out_channels, -1)
        return Linear(self.device, by_tap, self.bias, activation=self.activation, precision=self.precision)

    @property
    def _whole_tiles(self) -> int:
        return ceil_to_nearest(self.in_channels)

    def _patches(self, x: FeatureMap, whole: Extent) -> Tensor:
        """A row for each output pixel, of its taps' channels. It suits any window, at the cost of a copy a tap."""
        down, across = self.window.rows, self.window.columns
        borders = [
            (0, 0),
            (down.before, down.after),
            (across.before, across.after),
            (0, self._whole_tiles - x.channels),
        ]
        images = x.images()
        padded = api(images).pad(images, borders, 0.0, memory_config=api(images).DRAM_MEMORY_CONFIG)
        taps = [
            tiled(FeatureMap.of(crop(padded, range(x.batch), rows, columns)).stored)
            for rows in down.taps(whole.height)
            for columns in across.taps(whole.width)
        ]
        return concat(taps, -1)

    def _sliding(self, x: FeatureMap, whole: Extent) -> FeatureMap:
        spread = self._spread
        if memory.uses_l1() and self._continues_in_l1(x, whole):
            return Sharded(self._convolve(x, self.window), *whole)
        x = x.holding(x.flat)
        is_tiled = x.stored.layout == api(x.stored).TILE_LAYOUT
        piece = largest_piece(whole, functools.partial(spread.fits, tiled=is_tiled))
        # Zero channels make the parts equal, and give row-major pieces the order of a tiled input's sum.
        missing = -x.channels % (TILE * spread.parts)
        if missing and (spread.parts > 1 or (is_tiled and piece != whole)):
            x = x.holding(pad(x.stored, (0, 0, 0, missing)))
        if piece != whole:
            return in_pieces(x, self.window, piece, self._convolve_piece)
        result = self._convolve(x, self.window)
        if spread.parts == 1 and memory.uses_l1():
            return Sharded(result, *whole)
        return FeatureMap(memory.interleaved(result), *whole)

    def _convolve_piece(self, x: FeatureMap, window: Window) -> Tensor:
        """Pieces are joined as rows. Whole tiles of channels go there from the shards in one op."""
        ttnn, result = api(x.stored), self._convolve(x, window)
        if self._spread.parts > 1 or self.out_channels % TILE:
            return result
        return ttnn.to_layout(result, ttnn.ROW_MAJOR_LAYOUT, memory_config=memory.place(result))

    def _convolve(self, x: FeatureMap, window: Window) -> Tensor:
        ttnn, tensor = api(x.stored), x.stored
        key = x.channels, tensor.layout.name
        weight, bias = self._prepared.get(key) or self._on_host(x.channels)
        dtype = self.precision.activations
        if not window.is_pointwise:  # patches take the output's format, so a narrower one would cut the input short
            dtype = "float32" if "float32" in (dtype, format_name(tensor.dtype)) else "bfloat16"
        returned: tuple[Tensor, _Parameters] = ttnn.conv2d(
            input_tensor=tensor,
            weight_tensor=weight,
            bias_tensor=bias,
            device=tensor.device(),
            in_channels=x.channels,
            out_channels=self.out_channels,
            batch_size=int(x.batch),
            input_height=int(x.height),
            input_width=int(x.width),
            kernel_size=window.kernel,
            stride=window.stride,
            padding=window.padding,
            dilation=window.dilation,
            dtype=getattr(ttnn, dtype),
            conv_config=self._config(ttnn, Extent(x.batch, *window.output_size(x))),
            compute_config=self.precision.compute_config(ttnn, packer_l1_acc=not window.is_pointwise),
            slice_config=ttnn.Conv2dL1FullSliceConfig,
            return_weights_and_bias=True,
        )
        result, prepared = returned
        self._prepared.setdefault(key, prepared)  # a trace may hold the first, if two threads get here
        return self.activation.finish(result, self._may_be_a_matmul) if self.activation else result

    @property
    def _may_be_a_matmul(self) -> bool:
        return self.window.kernel == (1, 1)

    def _weight_for(self, channels: int) -> np.ndarray:
        return np.pad(self.weight, [(0, 0), (0, channels - self.in_channels), (0, 0), (0, 0)])

    def _on_host(self, channels: int) -> _Parameters:
        dtype = "bfloat16" if self.precision.weights == "bfloat16" else "float32"
        stored = functools.partial(on_host, device=self.device, dtype=dtype, layout="row_major")
        weight = stored(self.precision.multiplier(self._weight_for(channels), self.bias is not None, self.balanced))
        if self.bias is None:
            return weight, None
        return weight, stored(self.precision.prepared(self.bias, bits=TERM_BITS).reshape(1, 1, 1, -1))

    def _config(self, ttnn: Ttnn, extent: Extent) -> TtnnConfig:
        spread = self._spread
        config = ttnn.Conv2dConfig(
            weights_dtype=getattr(ttnn, self.precision.weights),
            activation=self.activation and self.activation.fused(ttnn, self._may_be_a_matmul),
            shard_layout=ttnn.TensorMemoryLayout.HEIGHT_SHARDED,
            act_block_h_override=spread.block_tiles(extent) * TILE,
            config_tensors_in_dram=True,  # in L1 they pile up with every new image size
            enable_kernel_stride_folding=False,  # ttnn would fold at some sizes only, and then sum in another order
        )
        if spread.parts > 1:
            corner = ttnn.CoreCoord(spread.parts - 1, spread.busy_rows(extent) - 1)  # avoids conv-idle-cores
            config.shard_layout = ttnn.TensorMemoryLayout.BLOCK_SHARDED
            config.core_grid = ttnn.CoreRangeSet({ttnn.CoreRange(ttnn.CoreCoord(0, 0), corner)})
            config.override_sharding_config = True
        return config
