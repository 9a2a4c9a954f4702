"""C22: multi-scale deformable attention, with float32 locations.

K5 finds the taps of all levels, heads and points at once, and one matmul sums them, so the number of device ops is
fixed. ttnn's fused ops round locations to bfloat16 (rule bfloat16-grid), and are not used.
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from ttport.common.attention import WeightAndBias
from ttport.common.boxes import halves, require_float32
from ttport.common.gather import rows
from ttport.common.linear import Linear, matmul
from ttport.common.memory import interleaved, place
from ttport.common.norm import softmax
from ttport.common.precision import ACCURATE, FLOAT32, Precision
from ttport.common.sampler import Taps, as_index
from ttport.common.tensors import (
    Device,
    Tensor,
    api,
    as_array,
    cast,
    device_of,
    is_empty,
    permute,
    row_major,
    tiled,
    upload,
)
from ttport.rules.errors import BadInputError

Shapes = Sequence[Sequence[int]]  # each level's height and width


class _Sampling:
    """The core for one pyramid. A query's points lie side by side, by head, then level, then point."""

    def __init__(self, device: Device, batch: int, shapes: Shapes, heads: int, points: int | Sequence[int]) -> None:
        sizes = np.array(shapes)
        pixels = sizes.prod(1)
        levels = np.arange(len(sizes)).repeat(points)
        head, level = np.arange(heads).repeat(len(levels)), np.tile(levels, heads)
        first = (np.arange(batch).reshape(-1, 1, 1, 1) * pixels.sum() + (pixels.cumsum() - pixels)[level]) * heads
        self.taps = Taps(device, sizes[level, 0], sizes[level, 1], first + head, step=heads)
        self.height, self.width = (upload(side[None, None, None], device, "float32") for side in sizes[level].T)
        self.own_taps = upload(np.tile(head == np.arange(heads)[:, None], (1, 1, 1, 4)), device, "float32")
        self.heads, self.pixels = heads, int(pixels.sum())

    def __call__(self, value: Tensor, x: Tensor, y: Tensor, weights: Tensor, precision: Precision) -> Tensor:
        """``[batch, 1, queries, width]``, from pixel positions and weights ``[batch, 1, queries, all points]``."""
        ttnn, (batch, _, queries, _) = api(value), x.shape
        table = ttnn.reshape(row_major(value), (batch * self.pixels * self.heads, -1))
        index, shares = self.taps(x, y)
        taps = rows(table, as_index(ttnn.permute(index, (0, 2, 1, 3)), (batch * queries, -1)))
        shares = ttnn.reshape(ttnn.permute(shares * weights, (0, 2, 1, 3)), (batch, queries, 1, -1))
        own = ttnn.multiply(self.own_taps, shares, memory_config=place(shares))
        by_head = matmul(own, ttnn.reshape(taps, (batch, queries, -1, table.shape[-1])), precision=precision)
        return ttnn.reshape(by_head, (batch, 1, queries, -1))


class DeformableSampler:
    """The core for one image, with each level's own number of ``points``. Calls make no transfer."""

    def __init__(
        self, device: Device, shapes: Shapes, heads: int, points: Sequence[int], precision: Precision = ACCURATE
    ) -> None:
        self._sampling, self.precision = _Sampling(device, 1, _levels(shapes), heads, points), precision

    def __call__(self, value: Tensor, x: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        """From ``[1, 1, pixels, heads * width]``, and ``[1, 1, queries, heads * all points]`` of the others.

        ``x`` and ``y`` are float32 from -1 to 1, as ``grid_sample`` takes them without ``align_corners``.
        """
        sampling = self._sampling
        columns = (require_float32(x) + 1.0) * sampling.width * 0.5 - 0.5
        lines = (require_float32(y) + 1.0) * sampling.height * 0.5 - 0.5
        return sampling(value, columns, lines, cast(weights, "float32"), self.precision)


def _levels(spatial_shapes: Shapes) -> Shapes:
    """As plain numbers, by which a pyramid's constants are found again."""
    sizes = as_array(spatial_shapes)
    if sizes.ndim != 2 or sizes.shape[1] != 2 or not ((sizes >= 1) & (sizes % 1 == 0)).all():
        raise BadInputError(f"spatial_shapes must be a height and a width for each level, not {sizes.tolist()}")
    return tuple((int(height), int(width)) for height, width in sizes)


def _check_pixels(count: int, shapes: Shapes) -> None:
    if count != sum(height * width for height, width in shapes):
        raise BadInputError(f"{count} values are not the pixels of the levels {shapes}")


def multi_scale_deformable_attention(
    value: Tensor, spatial_shapes: Shapes, locations: Tensor, weights: Tensor, *, precision: Precision = ACCURATE
) -> Tensor:
    """transformers' op, on row-major tensors: ``[batch, queries, heads * width]``.

    ``value`` is ``[batch, pixels, heads, width]`` and ``weights`` are ``[batch, queries, heads, levels, points]``.
    ``locations`` add a last dimension of float32 (x, y) in 0..1.
    """
    ttnn, shapes = api(value), _levels(spatial_shapes)
    locations, weights = interleaved(locations), interleaved(weights)
    if len(value.shape) != 4 or len(weights.shape) != 5 or tuple(locations.shape) != (*weights.shape, 2):
        raise BadInputError(f"shapes do not match: {[list(x.shape) for x in (value, locations, weights)]}")
    batch, queries, heads, levels, points = weights.shape
    if (batch, heads, levels) != (value.shape[0], value.shape[2], len(shapes)):
        raise BadInputError(f"the weights {list(weights.shape)} do not fit {list(value.shape)} and {shapes}")
    _check_pixels(value.shape[1], shapes)
    sampling = _Sampling(device_of(value), batch, shapes, heads, points)
    x, y = halves(permute(require_float32(ttnn.reshape(locations, (batch, queries, -1, 2))), (0, 3, 1, 2)))
    weights = cast(tiled(ttnn.reshape(weights, (batch, 1, queries, -1))), "float32")
    result = sampling(value, x * sampling.width - 0.5, y * sampling.height - 0.5, weights, precision)
    return ttnn.squeeze(result, 1)


def _for_axis(offsets: WeightAndBias, axis: int) -> WeightAndBias:
    """The projection's outputs alternate between x and y."""
    weight, bias = offsets
    return as_array(weight)[axis::2], None if bias is None else as_array(bias)[axis::2]


class DeformableAttention:
    """Deformable DETR's module on ``[batch, 1, length, width]``, from the weights and biases of its projections.

    The first call with a pyramid uploads its constants; later ones make no transfer.
    """

    def __init__(
        self,
        device: Device,
        sampling_offsets: WeightAndBias,
        attention_weights: WeightAndBias,
        value: WeightAndBias,
        output: WeightAndBias,
        *,
        heads: int,
        levels: int = 1,
        precision: Precision = ACCURATE,
    ) -> None:
        self.points, remainder = divmod(len(attention_weights[0]), heads * levels)
        if remainder or len(value[0]) % heads or len(sampling_offsets[0]) != 2 * len(attention_weights[0]):
            raise BadInputError(f"the projections do not fit {heads} heads and {levels} levels")
        self.heads, self.levels, self.precision = heads, levels, precision
        self.offsets = [Linear(device, *_for_axis(sampling_offsets, axis), precision=FLOAT32) for axis in (0, 1)]
        self.attention_weights = Linear(device, *attention_weights, precision=FLOAT32)
        # bfloat16 values are looked up in one op; float32 ones would take three.
        self.value = Linear(device, *value, precision=dataclasses.replace(precision, activations="bfloat16"))
        self.output = Linear(device, *output, precision=precision)
        # A trace may read any pyramid's constants, so none is ever dropped.
        self._sampling = functools.cache(functools.partial(_Sampling, device, heads=heads, points=self.points))

    def __call__(self, queries: Tensor, memory: Tensor, reference: Tensor, spatial_shapes: Shapes) -> Tensor:
        """``reference`` is float32 ``[batch, 1, queries, 2 or 4]``: points (x, y), or boxes (x, y, w, h), in 0..1."""
        ttnn, (batch, _, count, _), shapes = api(queries), queries.shape, _levels(spatial_shapes)
        if len(shapes) != self.levels or tuple(reference.shape) not in [(batch, 1, count, n) for n in (2, 4)]:
            raise BadInputError(f"needs {self.levels} levels and a reference [{batch}, 1, {count}, 2 or 4]")
        if memory.shape[0] != batch:
            raise BadInputError(f"the queries have a batch of {batch}, and the memory one of {memory.shape[0]}")
        _check_pixels(memory.shape[-2], shapes)
        if is_empty(queries):
            return self.output(self.value(queries))  # no rows, of the result's width and format
        sampling = self._sampling(batch, shapes)
        columns = permute(require_float32(reference), (0, 3, 2, 1))
        offsets, sides = [project(queries) for project in self.offsets], (sampling.width, sampling.height)
        if reference.shape[-1] == 4:  # offsets count in parts of the box, and else in pixels
            columns, sizes = halves(columns)
            spans = halves(sizes * (0.5 / self.points))
            offsets = [offset * span * side for offset, span, side in zip(offsets, spans, sides, strict=True)]
        x, y = (at * side + offset - 0.5 for at, side, offset in zip(halves(columns), sides, offsets, strict=True))

        logits = self.attention_weights(queries)
        weights = ttnn.reshape(softmax(ttnn.reshape(logits, (batch, count, self.heads, -1))), tuple(logits.shape))
        return self.output(sampling(self.value(memory), x, y, weights, self.precision))
