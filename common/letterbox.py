"""C29: fitting a photo into a network's input without changing its proportions, and the way back."""

from dataclasses import dataclass

import numpy as np

from ttport.common.images import stretch


@dataclass(frozen=True)
class Letterbox:
    """Sizes are (width, height). The photo lies in the top left corner, as in YOLOX, or ``centred``, as in YOLOv5."""

    photo: tuple[int, int]
    canvas: tuple[int, int]
    centred: bool = False

    @property
    def scale(self) -> float:
        return min(side / own for side, own in zip(self.canvas, self.photo, strict=True))

    @property
    def scaled(self) -> tuple[int, int]:
        """The photo's size on the canvas, rounded as each of those families does."""
        width, height = (
            max(round(side * self.scale) if self.centred else int(side * self.scale), 1) for side in self.photo
        )
        return width, height

    @property
    def corner(self) -> tuple[int, int]:
        left, top = (
            (side - own) // 2 if self.centred else 0 for side, own in zip(self.canvas, self.scaled, strict=True)
        )
        return left, top

    def __call__(self, pixels: np.ndarray, fill: int = 114) -> np.ndarray:
        """The photo's 8-bit ``[H, W, C]`` on the canvas, resized as OpenCV does."""
        (left, top), (width, height) = self.corner, self.scaled
        canvas = np.full((*self.canvas[::-1], pixels.shape[2]), fill, np.uint8)
        canvas[top : top + height, left : left + width] = stretch(pixels, height, width)
        return canvas

    def to_photo(self, boxes: np.ndarray) -> np.ndarray:
        """xyxy in pixels of the canvas, as pixels of the photo."""
        return np.asarray((boxes - np.array(self.corner * 2, np.float32)) / np.float32(self.scale))
