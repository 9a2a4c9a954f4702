"""C34: images whose squares of pixels are folded into channels.

The device moves a row-major tensor one row at a time, and a photo's rows hold three values. Folded on the host, a photo
has several times fewer rows, and its first convolution needs no stride.
"""

import math
from typing import NamedTuple

import numpy as np

from ttport.common.feature_map import FeatureMap
from ttport.common.tensors import Tensor, api, row_major
from ttport.common.window import Axis, Window
from ttport.rules.errors import BadInputError


class Folded(NamedTuple):
    """A port's input, where its ``input_fold`` is over 1. ``Conv2d`` of that stride and ``space_to_depth`` take it."""

    squares: FeatureMap  # its channels go by row, then column, then colour; zeros fill the last squares
    side: int
    height: int  # of the images themselves
    width: int

    @property
    def stored(self) -> Tensor:
        return self.squares.stored

    @property
    def batch(self) -> int:
        return self.squares.batch

    @property
    def channels(self) -> int:
        return self.squares.channels // self.side**2

    def holding(self, tensor: Tensor) -> "Folded":
        return self._replace(squares=self.squares.holding(tensor))


def fold_on_host(images: np.ndarray, side: int) -> np.ndarray:
    """NHWC to the NHWC of ``Folded.squares``."""
    batch, height, width, channels = images.shape
    if height % side or width % side:
        images = np.pad(images, [(0, 0), (0, -height % side), (0, -width % side), (0, 0)])
    rows, columns = math.ceil(height / side), math.ceil(width / side)
    squares = images.reshape(batch, rows, side, columns, side * channels).swapaxes(2, 3)
    return squares.reshape(batch, rows, columns, -1)


def space_to_depth(x: FeatureMap | Folded, side: int) -> FeatureMap:
    """Each square of pixels as one pixel, whose channels go by row, then column, then the input's channel."""
    if x.height % side or x.width % side:
        raise BadInputError(f"an image of {x.height}x{x.width} does not split into squares of {side}")
    if isinstance(x, Folded):
        if x.side != side:
            raise BadInputError(f"the input is folded by {x.side}, not {side}")
        return x.squares
    rows, columns = x.height // side, x.width // side
    swapped = _swap_middle(x, (x.batch * rows, side, columns, side * x.channels))
    return FeatureMap(api(swapped).reshape(swapped, (1, 1, -1, side**2 * x.channels)), x.batch, rows, columns)


def depth_to_space(x: FeatureMap, side: int) -> FeatureMap:
    """The inverse of ``space_to_depth``."""
    channels, rest = divmod(x.channels, side**2)
    if rest:
        raise BadInputError(f"{x.channels} channels do not split into squares of {side}")
    swapped = _swap_middle(x, (x.batch * x.height, x.width, side, side * channels))
    return FeatureMap(api(swapped).reshape(swapped, (1, 1, -1, channels)), x.batch, x.height * side, x.width * side)


def _swap_middle(x: FeatureMap, shape: tuple[int, int, int, int]) -> Tensor:
    ttnn = api(x.stored)
    return ttnn.permute(ttnn.reshape(row_major(x.stored), shape), (0, 2, 1, 3))


def folded_weight(weight: np.ndarray, window: Window, side: int) -> np.ndarray:
    """What gives the same sums from the squares, for a dense weight whose stride is ``side``."""
    if window.stride != (side, side) or window.dilation != (1, 1):
        raise BadInputError(f"an input that is folded by {side} needs a first layer of that stride, without dilation")
    borders = []
    for axis in (window.rows, window.columns):
        before = -axis.before % side
        borders.append((before, -(before + axis.kernel) % side))
    whole_squares = np.pad(weight, [(0, 0), (0, 0), *borders])
    return fold_on_host(whole_squares.transpose(0, 2, 3, 1), side).transpose(0, 3, 1, 2)


def folded_padding(window: Window, x: Folded) -> tuple[int, int, int, int]:
    """In squares, for ``folded_weight``. The result may have a row or a column too many."""
    return (*_folded_borders(window.rows, x.height, x.side), *_folded_borders(window.columns, x.width, x.side))


def _folded_borders(axis: Axis, size: int, side: int) -> tuple[int, int]:
    before = math.ceil(axis.before / side)
    kernel = math.ceil((-axis.before % side + axis.kernel) / side)
    return before, max(axis.outputs(size) + kernel - 1 - before - math.ceil(size / side), 0)
