"""The files beside an imported port's source. Reading them needs no ONNX library."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

FORMAT = 1  # of GRAPH
GRAPH = "graph.json"  # the inputs, the outputs, and each layer's tensors in the original
SETTINGS = "settings.json"
WEIGHTS = "weights.safetensors"
ORIGINAL = "original.onnx"
SELECTION = "selection.onnx"  # what was cut off


@dataclass(frozen=True)
class Feed:
    """What the original's inputs get."""

    image: str
    axes: str  # of the image, such as "NCHW" or "NHWC"
    height: int
    width: int
    others: Mapping[str, Any]  # the same values for every photo, as nested lists
    dtypes: Mapping[str, str]

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = {"N": 1, "C": 3, "H": self.height, "W": self.width}
        return tuple(sizes[axis] for axis in self.axes)

    def arrays(self, pixels: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Every input, from NHWC pixels, or with black ones."""
        image = np.zeros(self.shape)
        if pixels is not None:
            image = pixels[0].transpose(["HWC".index(axis) for axis in self.axes.lstrip("N")]).reshape(self.shape)
        given = {self.image: image, **self.others}
        return {name: np.asarray(given[name], dtype) for name, dtype in self.dtypes.items()}
