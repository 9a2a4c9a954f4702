"""C10: position encodings. Those that depend on shapes only are made once, on the host."""

import math

import numpy as np
from PIL import Image

from ttport.common.boxes import halves
from ttport.common.tensors import Device, Tensor, api, concat, upload


def sine_positions(height: int, width: int, channels: int, temperature: float = 10000.0) -> np.ndarray:
    """DETR's encoding of a grid, ``[height * width, channels]``: the row's half, then the column's.

    Each half alternates sines and cosines of the position, which runs up to 2 pi across the grid.
    """
    frequencies = temperature ** -(np.arange(channels // 4) / (channels // 4))

    def encode(size: int) -> np.ndarray:
        angles = np.outer(np.arange(1, size + 1) * 2 * np.pi / (size + 1e-6), frequencies)
        return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(size, -1)

    return np.hstack([encode(height).repeat(width, 0), np.tile(encode(width), (height, 1))]).astype(np.float32)


def resized_positions(table: np.ndarray, side: int) -> np.ndarray:
    """A learned square table ``[pixels, channels]`` as ``[side, side, channels]``: bicubic, with antialiasing."""
    stored = math.isqrt(len(table))
    mixes = np.asarray(
        Image.fromarray(np.eye(stored, dtype=np.float32)).resize((stored, side), Image.Resampling.BICUBIC)
    )
    return np.asarray(np.einsum("yi,xj,ijc->yxc", mixes, mixes, table.reshape(stored, stored, -1), optimize=True))


class BoxEncoding:
    """DAB-DETR's encoding of boxes on the device: ``channels`` sines and cosines for each of y, x, w and h."""

    def __init__(self, device: Device, channels: int, temperature: float = 10000.0) -> None:
        pairs, is_cosine = np.divmod(np.arange(channels).reshape(1, 1, 1, -1), 2)
        self.frequencies = upload(2 * np.pi * temperature ** (-2 * pairs / channels), device, "float32")
        self.phases = upload(is_cosine * np.pi / 2, device, "float32")

    def __call__(self, planes: Tensor) -> Tensor:
        """float32 (cx, cy, w, h) planes ``[batch, 4, 1, N]`` to ``[batch, 1, N, 4 * channels]``."""
        ttnn, (centres, sizes) = api(planes), halves(planes)
        columns = ttnn.transpose(concat([*halves(centres)[::-1], sizes], 1), -2, -1)
        waves = ttnn.sin(columns * self.frequencies + self.phases)
        joined: Tensor = ttnn.experimental.nlp_concat_heads(waves)
        return joined
