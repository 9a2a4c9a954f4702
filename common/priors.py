"""C14: an SSD's prior boxes. They depend on shapes only, so the host makes them once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ttport.common.boxes import box_convert


@dataclass(frozen=True)
class Level:
    """A feature map, and the boxes at each of its cells: each size in pixels, at each width-to-height ratio."""

    height: int
    width: int
    sizes: Sequence[float]
    ratios: Sequence[float] = (1.0,)


def make_priors(levels: Sequence[Level], image_height: int, image_width: int, clip: bool = True) -> NDArray[np.float32]:
    """float32 ``[1, N, 4]`` as xyxy in 0..1, ordered by level, row, column, size and ratio.

    Centres are spread evenly over the image. ``clip`` limits sizes to the image's, so corners may still lie outside.
    """
    parts = []
    for level in levels:
        row, column, size, ratio = np.meshgrid(
            range(level.height), range(level.width), level.sizes, level.ratios, indexing="ij"
        )
        centres = (column + 0.5) / level.width, (row + 0.5) / level.height
        sides = size * np.sqrt(ratio) / image_width, size / np.sqrt(ratio) / image_height
        parts.append(np.stack([*centres, *sides], -1).reshape(-1, 4))
    priors = np.concatenate(parts)[None]
    return np.asarray(box_convert(priors.clip(0, 1) if clip else priors, "cxcywh", "xyxy"), np.float32)
