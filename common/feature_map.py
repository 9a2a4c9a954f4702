"""C32: images on a device, as the layers that slide a window take them."""

from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ttport.common.formats import BLOCK_FORMATS, Named, format_name
from ttport.common.memory import interleaved
from ttport.common.tensors import Device, Tensor, api, as_array, cast, download, row_major, tiled, upload
from ttport.rules.errors import BadInputError


class FeatureMap(NamedTuple):
    """NHWC, with a row of the tensor for each pixel. On a mesh, ``batch`` is one chip's."""

    stored: Tensor  # may be sharded, on its way from one convolution to the next
    batch: int
    height: int
    width: int

    @classmethod
    def upload(cls, images: ArrayLike, device: Device, dtype: str | Named = "bfloat16") -> "FeatureMap":
        images = as_array(images)
        batch, height, width, channels = _checked(images.shape)
        layout = "tile" if format_name(dtype) in BLOCK_FORMATS else "row_major"
        return FeatureMap(upload(images.reshape(1, 1, -1, channels), device, dtype, layout), batch, height, width)

    @classmethod
    def of(cls, images: Tensor) -> "FeatureMap":
        """From an NHWC tensor."""
        batch, height, width, channels = _checked(tuple(images.shape))
        return FeatureMap(_reshaped(images, 1, 1, batch * height * width, channels), batch, height, width)

    @property
    def tensor(self) -> Tensor:
        """``[batch, 1, pixels, channels]``, and interleaved, so that every op takes it. Each use may make a copy."""
        return _reshaped(self.stored, self.batch, 1, self.height * self.width, self.channels)

    @property
    def flat(self) -> Tensor:
        """As ``tensor``, but ``[1, 1, batch * pixels, channels]``. It saves a copy, for ops on each pixel alone."""
        return _reshaped(self.stored, 1, 1, self.batch * self.height * self.width, self.channels)

    @property
    def rows(self) -> Tensor:
        """As ``tensor``, in tiles."""
        return tiled(self.tensor)

    @property
    def tiles(self) -> Tensor:
        """For an op on each value alone, whose result goes to ``with_tiles``. It is sharded if the map is."""
        return tiled(self.flat)

    def with_tiles(self, tiles: Tensor) -> "FeatureMap":
        return self._replace(stored=tiles)

    def cast(self, dtype: str) -> "FeatureMap":
        """As ``tensors.cast``, where it lies."""
        if format_name(self.stored.dtype) == dtype:
            return self
        if not {dtype, format_name(self.stored.dtype)} <= {"float32", "bfloat16"}:
            return self.holding(cast(self.stored, dtype))
        ttnn = api(self.stored)
        return self.with_tiles(ttnn.typecast(self.tiles, getattr(ttnn, dtype)))

    @property
    def channels(self) -> int:
        return int(self.stored.shape[-1])

    def images(self) -> Tensor:
        """As a row-major NHWC tensor."""
        return _reshaped(row_major(self.stored), self.batch, self.height, self.width, self.channels)

    def download(self) -> np.ndarray:
        """NHWC, with the images of every chip that has its own."""
        return download(self.stored).reshape(-1, self.height, self.width, self.channels)

    def holding(self, tensor: Tensor) -> "FeatureMap":
        """The same pixels with other channels, in the shape of ``tensor`` or of ``flat``."""
        return FeatureMap(tensor, self.batch, self.height, self.width)


class Sharded(FeatureMap):
    """A result as conv2d left it. No other sharded tensor is sure to fit L1, or to be summed in the same order."""

    @property
    def tiles(self) -> Tensor:
        return self.stored

    def has_the_shards_of(self, other: "Sharded") -> bool:
        """Maps of one size may still lie on other cores, if one of them came from a larger map."""
        return self.stored.dtype == other.stored.dtype and self.stored.memory_config() == other.stored.memory_config()


MapOrTensor = TypeVar("MapOrTensor", FeatureMap, Tensor)  # a layer gives back the one that it got


def _checked(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) != 4 or 0 in shape:
        raise BadInputError(f"images must be [batch, height, width, channels], with none of them 0, not {list(shape)}")
    return shape


def _reshaped(x: Tensor, *shape: int) -> Tensor:
    x = interleaved(x)
    return x if tuple(x.shape) == shape else api(x).reshape(x, [int(size) for size in shape])
