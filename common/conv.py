"""C5: convolutions that fit any image size, and sum in one order on every chip."""

import math
from typing import Any, NamedTuple

import numpy as np

from ttport.common.linear import Linear
from ttport.common.padding import TILE, ceil_to_nearest, pad
from ttport.common.precision import ACCURATE, Precision
from ttport.common.tensors import Device, Tensor, api, as_array, cast, download, on_host, row_major, upload
from ttport.rules.errors import BadInputError

Pair = tuple[int, int]
_WEIGHT_BYTES_PER_CORE = 200_000  # for one row of the kernel; ttnn may hold all its rows
_GRID_SIDE = 8  # every chip has at least 8 x 8 cores


class FeatureMap(NamedTuple):
    """NHWC images as ttnn's sliding-window ops take them: flattened to ``[1, 1, batch * height * width, channels]``."""

    tensor: Tensor
    batch: int
    height: int
    width: int

    @classmethod
    def upload(cls, images: Any, device: Device, dtype: str = "bfloat16") -> "FeatureMap":
        images = as_array(images)
        return cls(upload(images.reshape(1, 1, -1, images.shape[-1]), device, dtype, "row_major"), *images.shape[:3])

    @classmethod
    def of(cls, images: Tensor) -> "FeatureMap":
        """From an NHWC tensor."""
        return cls(api(images).reshape(images, (1, 1, -1, images.shape[-1])), *tuple(images.shape)[:3])

    def images(self) -> Tensor:
        """As a row-major NHWC tensor."""
        return api(self.tensor).reshape(row_major(self.tensor), (*self[1:], self.tensor.shape[-1]))

    def download(self) -> np.ndarray:
        return download(self.tensor).reshape(self.batch, self.height, self.width, -1)

    def holding(self, tensor: Tensor) -> "FeatureMap":
        return self._replace(tensor=tensor)


def pair(value: int | Pair) -> Pair:
    return (value, value) if isinstance(value, int) else (value[0], value[1])


def output_size(x: FeatureMap, kernel_size: Pair, stride: Pair, padding: Pair, dilation: Pair = (1, 1)) -> list[int]:
    axes = zip((x.height, x.width), kernel_size, stride, padding, dilation, strict=True)
    return [(size + 2 * p - d * (k - 1) - 1) // s + 1 for size, k, s, p, d in axes]


def subsample(x: FeatureMap, stride: Pair) -> FeatureMap:
    """Every ``stride``-th row and column."""
    if stride == (1, 1):
        return x
    images = x.images()
    return FeatureMap.of(api(images).slice(images, (0, 0, 0, 0), tuple(images.shape), (1, *stride, 1)))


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
        weight = as_array(weight)
        self.out_channels, self.in_channels, self.groups = weight.shape[0], weight.shape[1] * groups, groups
        self.window = {
            "kernel_size": (weight.shape[2], weight.shape[3]),
            "stride": pair(stride),
            "padding": pair(padding),
            "dilation": pair(dilation),
        }
        self.precision, self.relu, self.pointwise = precision, relu, None
        if (weight.shape[2:], pair(padding), groups) == ((1, 1), (0, 0), 1):
            self.pointwise = Linear(device, weight[:, :, 0, 0], bias, relu=relu, precision=precision)
            return
        self.parts = self._parts()
        self.zero_channels = -self.in_channels % (TILE * self.parts) if self.parts > 1 else 0
        weight = np.pad(weight, [(0, 0), (0, self.zero_channels), (0, 0), (0, 0)]) if self.zero_channels else weight
        # Always with a bias: without one, the last block reloads the sum cut to 11 bits.
        bias = np.zeros(self.out_channels, np.float32) if bias is None else as_array(bias)
        dtype = "bfloat16" if precision.weights == "bfloat16" else "float32"
        rounded = precision.prepared(weight, cuts=2), precision.prepared(bias, bits=11).reshape(1, 1, 1, -1)
        self._on_host = tuple(on_host(x, device, dtype, "row_major") for x in rounded)
        self._prepared: dict[tuple[Any, ...], tuple[Tensor, Tensor]] = {}

    def _parts(self) -> int:
        """Over how many cores the channels are split: one, unless the weights are too large for it."""
        row = self.window["kernel_size"][1] * self.in_channels * ceil_to_nearest(self.out_channels)
        if row * (4 if self.precision.weights == "float32" else 2) <= _WEIGHT_BYTES_PER_CORE:
            return 1
        shared = math.gcd(self.in_channels, self.out_channels, TILE * _GRID_SIDE) // TILE
        if shared > 1 or self.groups > 1:
            return max(shared, 1)
        # Zero channels make the input split as the output does.
        return max(n for n in range(1, _GRID_SIDE + 1) if n == 1 or self.out_channels % (TILE * n) == 0)

    def __call__(self, x: FeatureMap) -> FeatureMap:
        if x.tensor.shape[-1] != self.in_channels:
            raise BadInputError(f"this convolution takes {self.in_channels} channels, not {x.tensor.shape[-1]}")
        if self.pointwise:
            x = subsample(x, self.window["stride"])  # a strided conv2d spends minutes resharding a large input
            return x.holding(self.pointwise(x.tensor))
        ttnn, tensor = api(x.tensor), x.tensor
        if self.zero_channels:
            tensor = pad(tensor, (0, 0, 0, self.zero_channels))
        elif self.in_channels % TILE:  # tiled input pads its channels one way when ttnn slices it, and another when not
            tensor = row_major(tensor)
        # Patches are stored in the output's format, so one narrower than the input's would cut the input short.
        dtype = "float32" if self.precision.activations == "float32" or tensor.dtype == ttnn.float32 else "bfloat16"
        shape = (*x[1:], tensor.dtype, tensor.layout)
        weight, bias = self._prepared.get(shape, self._on_host)
        result, size, prepared = ttnn.conv2d(
            input_tensor=tensor,
            weight_tensor=weight,
            bias_tensor=bias,
            device=tensor.device(),
            in_channels=tensor.shape[-1],
            out_channels=self.out_channels,
            batch_size=x.batch,
            input_height=x.height,
            input_width=x.width,
            groups=self.groups,
            dtype=getattr(ttnn, dtype),
            conv_config=self._config(ttnn, x),
            compute_config=self.precision.compute_config(ttnn, packer_l1_acc=True),
            return_output_dim=True,
            return_weights_and_bias=True,
            **self.window,
        )
        self._prepared = {shape: prepared}  # ttnn prepares weights for one input shape
        return FeatureMap(cast(result, self.precision.activations), x.batch, *size)

    def _config(self, ttnn: Any, x: FeatureMap) -> Any:
        """Narrow layers give each core some pixels. Wide ones also split their channels, the same way on any grid."""
        config = ttnn.Conv2dConfig(
            weights_dtype=getattr(ttnn, self.precision.weights),
            activation=ttnn.UnaryWithParam(ttnn.UnaryOpType.RELU) if self.relu else None,
            shard_layout=ttnn.TensorMemoryLayout.HEIGHT_SHARDED,
            config_tensors_in_dram=True,  # in L1 they pile up with every new image size
        )
        if self.parts > 1:
            height, width = output_size(x, **self.window)
            tiles = math.ceil(x.batch * height * width / TILE)
            rows = math.ceil(tiles / math.ceil(tiles / _GRID_SIDE))  # no more than get pixels: conv-idle-cores
            corner = ttnn.CoreCoord(self.parts - 1, rows - 1)
            config.shard_layout = ttnn.TensorMemoryLayout.BLOCK_SHARDED
            config.core_grid = ttnn.CoreRangeSet({ttnn.CoreRange(ttnn.CoreCoord(0, 0), corner)})
            config.override_sharding_config = True
        return config
