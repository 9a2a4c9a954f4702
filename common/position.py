"""C10: position encodings. They depend on shapes only, so the host makes them once, in float64."""

import numpy as np


def sine_positions(height: int, width: int, channels: int, temperature: float = 10000.0) -> np.ndarray:
    """DETR's encoding of a grid, ``[height * width, channels]``: the row's half, then the column's.

    Each half alternates sines and cosines of the position, which runs up to 2 pi across the grid.
    """
    frequencies = temperature ** -(np.arange(channels // 4) / (channels // 4))

    def encode(size: int) -> np.ndarray:
        angles = np.outer(np.arange(1, size + 1) * 2 * np.pi / (size + 1e-6), frequencies)
        return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(size, -1)

    return np.hstack([encode(height).repeat(width, 0), np.tile(encode(width), (height, 1))]).astype(np.float32)
