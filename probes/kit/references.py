"""Slow, obvious float64 versions of the ops that several probes compare with."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def softmax(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x - x.max(-1, keepdims=True))
    shares: np.ndarray = weights / weights.sum(-1, keepdims=True)
    return shares


def layer_norm(x: np.ndarray, epsilon: float) -> np.ndarray:
    centred = x - x.mean(-1, keepdims=True)
    normalized: np.ndarray = centred / np.sqrt(x.var(-1, keepdims=True) + epsilon)
    return normalized


def attention(q: np.ndarray, k: np.ndarray, v: np.ndarray, mask: np.ndarray | float = 0.0) -> np.ndarray:
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    attended: np.ndarray = softmax(scores + mask) @ v
    return attended


def windows(x: np.ndarray, kernel: int, stride: int, padding: int, dilation: int = 1, fill: float = 0.0) -> np.ndarray:
    """NHWC to ``[N, rows, columns, C, kernel, kernel]``."""
    padded = np.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)], constant_values=fill)
    span = dilation * (kernel - 1) + 1
    every = sliding_window_view(padded, (span, span), (1, 2))
    return every[:, ::stride, ::stride, :, ::dilation, ::dilation]


def conv2d(x: np.ndarray, weight: np.ndarray, stride: int, padding: int, dilation: int = 1) -> np.ndarray:
    """NHWC input and torch's weight layout, whose shape gives the groups."""
    patches = windows(x, weight.shape[-1], stride, padding, dilation)
    groups = x.shape[-1] // weight.shape[1]
    pairs = zip(np.split(patches, groups, 3), np.split(weight, groups), strict=True)
    return np.concatenate([np.tensordot(part, filters, ([3, 4, 5], [1, 2, 3])) for part, filters in pairs], -1)


def flat(x: np.ndarray) -> np.ndarray:
    """NHWC as ttnn's sliding-window ops take and give it: ``[1, 1, N*H*W, C]``."""
    return x.reshape(1, 1, -1, x.shape[-1])


def bilinear(x: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Sample NHWC at pixel coordinates ``[N, ...]``, with zeros outside."""
    image = np.expand_dims(np.arange(len(x)), tuple(range(1, rows.ndim)))
    total = np.zeros((*rows.shape, x.shape[-1]))
    for row in (np.floor(rows), np.floor(rows) + 1):
        for column in (np.floor(columns), np.floor(columns) + 1):
            inside = (row >= 0) & (row < x.shape[1]) & (column >= 0) & (column < x.shape[2])
            weight = np.where(inside, (1 - abs(rows - row)) * (1 - abs(columns - column)), 0)
            at = (np.where(inside, index, 0).astype(int) for index in (row, column))
            total += weight[..., None] * x[(image, *at)]
    return total


def grid_sample(x: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """With ``align_corners=False``."""
    return bilinear(x, ((grid[..., 0] + 1) * x.shape[2] - 1) / 2, ((grid[..., 1] + 1) * x.shape[1] - 1) / 2)


def box_iou(boxes: np.ndarray) -> np.ndarray:
    sides = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(boxes[:, None, :2], boxes[:, :2])
    overlap = sides.clip(0).prod(-1)
    area = (boxes[:, 2:] - boxes[:, :2]).prod(-1)
    iou: np.ndarray = overlap / (area[:, None] + area - overlap)
    return iou
