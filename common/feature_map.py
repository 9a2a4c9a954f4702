"""Images on a device, as the layers that slide a window take them."""

from typing import Any, NamedTuple

import numpy as np

from ttport.common.memory import interleaved
from ttport.common.tensors import Device, Tensor, api, as_array, download, row_major, upload


class FeatureMap(NamedTuple):
    """NHWC, flattened to ``[1, 1, batch * height * width, channels]``."""

    stored: Tensor  # may be sharded, on its way from one convolution to the next
    batch: int
    height: int
    width: int

    @classmethod
    def upload(cls, images: Any, device: Device, dtype: str = "bfloat16") -> "FeatureMap":
        images = as_array(images)
        return cls(upload(images.reshape(1, 1, -1, images.shape[-1]), device, dtype, "row_major"), *images.shape[:3])

    @classmethod
    def of(cls, images: Tensor) -> "FeatureMap":
        """From an NHWC tensor."""
        return cls(api(images).reshape(images, (1, 1, -1, images.shape[-1])), *tuple(images.shape)[:3])

    @property
    def tensor(self) -> Tensor:
        """Interleaved, so that every op takes it. For a sharded map, each use makes a copy."""
        return interleaved(self.stored)

    @property
    def channels(self) -> int:
        return self.stored.shape[-1]

    def images(self) -> Tensor:
        """As a row-major NHWC tensor."""
        return api(self.stored).reshape(row_major(self.tensor), (*self[1:], self.channels))

    def download(self) -> np.ndarray:
        return download(self.stored).reshape(self.batch, self.height, self.width, -1)

    def holding(self, tensor: Tensor) -> "FeatureMap":
        return self._replace(stored=tensor)
