"""C30: decoding the heads of anchor-free detectors.

Each function takes planes, ``[batch, 4, 1, N]`` (see ``boxes``): float32 on a device, or NumPy or torch on the host.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ttport.common.kinds import Kind
from ttport.common.linear import matmul
from ttport.common.norm import softmax_of_scores
from ttport.common.precision import FLOAT32
from ttport.common.tensors import (
    Device,
    Tensor,
    api,
    as_array,
    concat,
    is_device_tensor,
    narrow,
    same_kind,
    tiled,
    upload,
)
from ttport.rules.errors import BadInputError


class AnchorGrid(NamedTuple):
    """A point for each cell of each level: level by level, and row by row."""

    points: np.ndarray | Tensor  # [1, 2, 1, N]: x and y, in pixels
    strides: np.ndarray | Tensor  # [1, 1, 1, N]

    @classmethod
    def of(cls, height: int, width: int, strides: Sequence[int], offset: float = 0.0) -> "AnchorGrid":
        """``offset`` is where a point lies in its cell: 0 in YOLOX, and 0.5 in most others."""
        points, steps = [], []
        for stride in strides:
            cells = np.indices((-(-height // stride), -(-width // stride)), np.float32)[::-1].reshape(2, -1)
            points.append((cells + np.float32(offset)) * stride)
            steps.append(np.full(cells.shape[1], stride, np.float32))
        return cls(np.hstack(points)[None, :, None], np.hstack(steps)[None, None, None])

    def on(self, device: Device) -> "AnchorGrid":
        return AnchorGrid(*(upload(as_array(x), device, "float32") for x in self if not is_device_tensor(x)))


def decode_centres(planes: Kind, grid: AnchorGrid) -> Kind:
    """xyxy from a shift of the point and the logarithm of the size, both in strides, as in YOLOX and YuNet."""
    shifts, growths, points, strides = _operands(planes, grid)
    exp = api(growths).exp if is_device_tensor(growths) else np.exp
    centres, reach = shifts * strides + points, exp(growths) * strides * 0.5
    boxes: Kind = _joined(centres - reach, centres + reach, planes)
    return boxes


def decode_distances(planes: Kind, grid: AnchorGrid) -> Kind:
    """xyxy from the distances to the left, top, right and bottom, in strides, as in FCOS, NanoDet and YOLOv8."""
    before, after, points, strides = _operands(planes, grid)
    boxes: Kind = _joined(points - before * strides, points + after * strides, planes)
    return boxes


def _operands(planes: Any, grid: AnchorGrid) -> tuple[Any, Any, Any, Any]:
    if tuple(planes.shape)[1:] != (4, 1, grid.points.shape[-1]):
        raise BadInputError(f"needs planes [batch, 4, 1, {grid.points.shape[-1]}], not {list(planes.shape)}")
    if is_device_tensor(planes) != is_device_tensor(grid.points):
        raise BadInputError("the planes and the grid must both be on the host, or both on a device: see AnchorGrid.on")
    if is_device_tensor(planes):
        return narrow(tiled(planes), 1, 0, 2), narrow(tiled(planes), 1, 2, 2), *grid
    return as_array(planes)[:, :2], as_array(planes)[:, 2:], *grid


def _joined(low: Any, high: Any, like: Kind) -> Any:
    return concat([low, high], 1) if is_device_tensor(low) else same_kind(np.concatenate([low, high], 1), like)


class Distributions:
    """DFL: each side's distance as the mean of a softmax over ``bins``. It gives the planes of ``decode_distances``.

    With a ``device`` it takes tensors of that device, where the relative RMS error is under 0.2%.
    """

    def __init__(self, bins: int, device: Device | None = None) -> None:
        self.bins = bins
        distances = np.arange(bins, dtype=np.float32).reshape(-1, 1)
        self._distances = distances if device is None else upload(distances, device, "float32")

    def __call__(self, logits: Kind) -> Kind:
        """From ``[batch, 1, N, 4 * bins]``."""
        batch, _, count, width = logits.shape
        if width != 4 * self.bins:
            raise BadInputError(f"needs [batch, 1, N, {4 * self.bins}], not {list(logits.shape)}")
        planes: Kind = self._means(logits, (batch, count, 4, self.bins))
        return planes

    def _means(self, logits: Any, by_side: tuple[int, ...]) -> Any:
        if is_device_tensor(logits) != is_device_tensor(self._distances):
            raise BadInputError("logits on a device need Distributions(bins, device), and those on the host no device")
        if is_device_tensor(self._distances):
            sides = concat([narrow(tiled(logits), -1, side * self.bins, self.bins) for side in range(4)], 1)
            means = matmul(softmax_of_scores(sides), self._distances, precision=FLOAT32)
            return api(means).transpose(means, -2, -1)
        values = as_array(logits).reshape(by_side)
        weights = np.exp(values - values.max(-1, keepdims=True))
        means = weights @ self._distances / weights.sum(-1, keepdims=True)
        return same_kind(means.transpose(0, 2, 3, 1), logits)
