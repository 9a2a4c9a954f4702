"""C28: transposed convolution, as a plain one with a filter for each place within the stride, and a pixel shuffle.

ttnn's own op multiplies the zeros between the pixels too.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from ttport.common import activations
from ttport.common.conv import Conv2d, dense
from ttport.common.feature_map import FeatureMap
from ttport.common.folding import depth_to_space
from ttport.common.linear import checked_bias
from ttport.common.precision import ACCURATE, Precision
from ttport.common.tensors import Device, as_array, crop
from ttport.common.window import Sizes, Window, pair
from ttport.rules.errors import BadInputError


class ConvTranspose2d:
    """As torch's, from its weight ``[in, out / groups, height, width]``, with ``Conv2d``'s errors.

    The stride is the same along both axes, and there is no dilation.
    """

    def __init__(
        self,
        device: Device,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        activation: activations.Choice = None,
        precision: Precision = ACCURATE,
    ) -> None:
        weight = as_array(weight)
        if weight.ndim != 4 or not weight.size:
            raise BadInputError(f"a transposed convolution's weight is [in, out / groups, h, w], not {weight.shape}")
        self.window, self.extra = Window.of(weight.shape[2:], stride, padding), pair(output_padding, "output_padding")
        self.side = side = self.window.rows.stride
        if self.window.columns.stride != side or max(self.extra) >= side:
            raise BadInputError(f"needs one stride, above the output_padding, not {stride} and {output_padding}")
        weight = dense(weight, groups)
        inputs, outputs = weight.shape[:2]
        rows, columns = (
            math.ceil((size + extra) / side) for size, extra in zip(weight.shape[2:], self.extra, strict=True)
        )
        borders = [(0, 0), (0, 0), (0, rows * side - weight.shape[2]), (0, columns * side - weight.shape[3])]
        by_place = np.pad(weight, borders).reshape(inputs, outputs, rows, side, columns, side)
        filters = by_place[:, :, ::-1, :, ::-1].transpose(3, 5, 1, 0, 2, 4).reshape(-1, inputs, rows, columns)
        checked = checked_bias(bias, outputs)
        biases = None if checked is None else np.tile(checked, side**2)
        full = rows - 1, columns - 1
        self._conv = Conv2d(device, filters, biases, padding=full, activation=activation, precision=precision)
        self.activation = self._conv.activation

    def __call__(self, x: FeatureMap) -> FeatureMap:
        kept = []
        for axis, size, extra in zip((self.window.rows, self.window.columns), x[2:], self.extra, strict=True):
            kept.append(range(axis.before, (size - 1) * self.side + axis.kernel + extra - axis.after))
        if not all(kept):
            raise BadInputError(f"this layer's padding leaves nothing of an image of {x.height}x{x.width}")
        whole = depth_to_space(self._conv(x), self.side)
        return FeatureMap.of(crop(whole.images(), range(x.batch), *kept))
