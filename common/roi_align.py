"""C26: torchvision's ``roi_align``, single and multi-scale, for a fixed number of boxes.

A bin's mean of bilinear samples is a weighted sum down the rows, and then one along them. So the device works out each
axis's weights from the boxes, and two matmuls apply them.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from ttport.common.boxes import require_float32
from ttport.common.feature_map import FeatureMap
from ttport.common.linear import matmul
from ttport.common.precision import FLOAT32
from ttport.common.tensors import Device, Tensor, api, cast, concat, device_of, narrow, permute, tiled, upload
from ttport.common.window import Sizes, pair
from ttport.rules.errors import BadInputError

_LARGEST_BOX = 4  # times the map; without a sampling_ratio, a larger box gets no more samples than that one
_BYTES_AT_ONCE = 64 << 20  # of the sums between the two matmuls


class _Axis:
    """The weights of a map's ``size`` pixels along one axis, for each of a box's ``bins``."""

    def __init__(self, device: Device, size: int, bins: int, sampling_ratio: int, aligned: bool) -> None:
        self.size, self.bins, self.sampling_ratio, self.aligned = size, bins, sampling_ratio, aligned
        self.most_samples = sampling_ratio if sampling_ratio > 0 else math.ceil(_LARGEST_BOX * size / bins)
        self.bin_numbers = upload(np.arange(bins).reshape(1, 1, -1, 1), device, "float32")
        self.pixels = upload(np.arange(size).reshape(1, 1, 1, -1), device, "float32")
        self.sample_numbers = upload(np.arange(self.most_samples).reshape(1, -1, 1, 1), device, "float32")

    def __call__(self, start: Tensor, end: Tensor) -> Tensor:
        """``[boxes, 1, bins, size]``, from the boxes' edges ``[boxes, 1, 1, 1]`` in the map's pixels."""
        ttnn = api(start)
        span = end - start if self.aligned else ttnn.maximum(end - start, 1.0)
        step = span * (1 / self.bins)
        if self.sampling_ratio > 0:
            samples = step * 0.0 + float(self.sampling_ratio)
        else:  # the reciprocal may be a last bit too large, which must not add a sample
            whole = ttnn.floor(step + 0.5)
            samples = whole + ttnn.gt(span, whole * float(self.bins))
            samples = ttnn.minimum(samples, float(self.most_samples))
        share = ttnn.reciprocal(ttnn.maximum(samples, 1.0))
        first = start - 0.5 if self.aligned else start
        at = first + (self.bin_numbers + (self.sample_numbers + 0.5) * share) * step  # [boxes, samples, bins, 1]
        counts = ttnn.lt(self.sample_numbers, samples) * ttnn.ge(at, -1.0) * ttnn.le(at, float(self.size))
        distances = ttnn.abs(ttnn.clamp(at, 0.0, float(self.size - 1)) - self.pixels)
        return _summed(ttnn.relu(distances * -1.0 + 1.0) * (counts * share))


def _summed(x: Tensor) -> Tensor:
    """Along dimension 1, by halves, which keeps every bit."""
    while (count := x.shape[1]) > 1:
        half = count // 2
        pairs = narrow(x, 1, 0, half) + narrow(x, 1, half, half)
        x = concat([pairs, narrow(x, 1, count - 1, 1)], 1) if count % 2 else pairs
    return x


class RoiAlign:
    """As torchvision's, with a relative RMS error under 0.5%. The first call with a size uploads its constants.

    Several ``spatial_scale``s make it ``MultiScaleRoIAlign``: each box is read from the level that suits its area. The
    scales must then halve from level to level.
    """

    def __init__(
        self,
        output_size: Sizes,
        spatial_scale: float | Sequence[float] = 1.0,
        sampling_ratio: int = -1,
        aligned: bool = False,
        canonical_scale: float = 224,
        canonical_level: int = 4,
    ) -> None:
        self.bins, self.scales = pair(output_size, "output_size", 1), np.ravel(spatial_scale).astype(float).tolist()
        if not self.scales or min(self.scales) <= 0 or not np.allclose(np.diff(np.log2(self.scales)), -1):
            raise BadInputError(f"the scales must be above 0, and each half of the one before, not {spatial_scale}")
        # A box is on a level from this area on.
        levels = np.arange(1, len(self.scales)) + round(-math.log2(self.scales[0]))
        self._least_areas = ((canonical_scale * 2.0 ** (levels - canonical_level - 1e-6)) ** 2).tolist()
        self._axis = functools.cache(functools.partial(_Axis, sampling_ratio=int(sampling_ratio), aligned=aligned))

    def __call__(self, features: FeatureMap | Sequence[FeatureMap], boxes: Tensor) -> Tensor:
        """Tiled float32 ``[batch * N, height, width, channels]``, from finite xyxy float32 ``[batch, N, 4]``."""
        levels = [features] if isinstance(features, FeatureMap) else list(features)
        batch, count = levels[0].batch, boxes.shape[-2]
        if len(levels) != len(self.scales) or tuple(boxes.shape) != (batch, count, 4) or not count:
            raise BadInputError(f"needs {len(self.scales)} levels and boxes [{batch}, N, 4], not {list(boxes.shape)}")
        ttnn = api(boxes)
        corners = permute(ttnn.reshape(require_float32(boxes), (batch * count, 1, 1, 4)), (0, 3, 1, 2))
        edges = [narrow(corners, 1, side, 1) for side in range(4)]
        areas = (edges[2] - edges[0]) * (edges[3] - edges[1])
        reaches = [ttnn.ge(areas, least) for least in self._least_areas]
        results = []
        for number, (level, scale) in enumerate(zip(levels, self.scales, strict=True)):
            left, top, right, bottom = (edge * scale for edge in edges)
            down = self._axis(device_of(boxes), level.height, self.bins[0])(top, bottom)
            across = self._axis(device_of(boxes), level.width, self.bins[1])(left, right)
            if number > 0:
                across = across * reaches[number - 1]
            if number < len(reaches):
                across = across - across * reaches[number]
            results.append(_weighed(level, down, across))
        return functools.reduce(ttnn.add, results)


def _weighed(x: FeatureMap, down: Tensor, across: Tensor) -> Tensor:
    ttnn, count, rows = api(down), down.shape[0] // x.batch, down.shape[2]
    by_column = cast(tiled(ttnn.permute(x.images(), (0, 2, 1, 3))), "float32")  # [batch, width, height, channels]
    at_once = max(_BYTES_AT_ONCE // (4 * rows * x.width * x.channels), 1)
    results = []
    for image in range(x.batch):
        columns = narrow(by_column, 0, image, 1)
        for first in range(image * count, (image + 1) * count, at_once):
            boxes = min(at_once, (image + 1) * count - first)
            weights = ttnn.reshape(narrow(down, 0, first, boxes), (1, 1, boxes * rows, x.height))
            sums = matmul(ttnn.repeat(weights, (1, x.width, 1, 1)), columns, precision=FLOAT32)
            by_bin = ttnn.reshape(ttnn.permute(sums, (0, 2, 1, 3)), (boxes, rows, x.width, x.channels))
            own = ttnn.repeat(narrow(across, 0, first, boxes), (1, rows, 1, 1))
            results.append(matmul(own, by_bin, precision=FLOAT32))
    whole = concat(results, 0) if len(results) > 1 else results[0]
    return whole * FLOAT32.growth(cuts=6)  # each matmul cuts its left operand to 11 bits, and its right to 10


def roi_align(
    x: FeatureMap,
    boxes: Tensor,
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """One call of a ``RoiAlign``."""
    return RoiAlign(output_size, spatial_scale, sampling_ratio, aligned)(x, boxes)
