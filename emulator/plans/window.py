"""The geometry that convolution and pooling share."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ttport.emulator.guards import require
from ttport.emulator.tensor import Tensor


@dataclass(frozen=True)
class Window:
    """Pairs are (height, width). ``padding`` is (top, bottom, left, right)."""

    batch: int
    size: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    @classmethod
    def of(cls, batch: int, size: Sequence[int], *pairs: Sequence[int]) -> "Window":
        kernel, stride, padding, dilation = map(tuple, pairs)
        require(min(*kernel, *stride, *dilation) > 0, "kernel, stride and dilation must be positive")
        sides = padding if len(padding) == 4 else (padding[0], padding[0], padding[1], padding[1])
        window = cls(batch, tuple(size), kernel, stride, sides, dilation)
        require(min(window.output) > 0, "the kernel is larger than the padded input")
        return window

    def with_ceil_mode(self) -> "Window":
        """Padded further, so that a last patch which starts inside the image counts even if it sticks out."""
        padding = list(self.padding)
        for axis, (size, stride) in enumerate(zip(self.size, self.stride, strict=True)):
            starts_inside = self.output[axis] * stride < size + padding[2 * axis]
            if starts_inside:
                padding[2 * axis + 1] += (self.span[axis] - self.padded[axis]) % stride
        return replace(self, padding=tuple(padding))

    @property
    def span(self) -> tuple[int, ...]:
        """How much of the input one patch covers."""
        return tuple(dilation * (size - 1) + 1 for size, dilation in zip(self.kernel, self.dilation, strict=True))

    @property
    def is_pointwise(self) -> bool:
        return self.kernel == self.stride == (1, 1) and not any(self.padding)

    @property
    def padded(self) -> tuple[int, int]:
        return self.size[0] + sum(self.padding[:2]), self.size[1] + sum(self.padding[2:])

    @functools.cached_property
    def output(self) -> tuple[int, ...]:
        axes = zip(self.padded, self.span, self.stride, strict=True)
        return tuple((size - span) // stride + 1 for size, span, stride in axes)

    @property
    def pixels(self) -> int:
        return self.batch * self.output[0] * self.output[1]

    def corners(self) -> np.ndarray:
        """For each output pixel, the index of its patch's first pixel among the padded input's."""
        image, row, column = np.indices((self.batch, *self.output), sparse=True)
        return ((image * self.padded[0] + row * self.stride[0]) * self.padded[1] + column * self.stride[1]).ravel()

    def taps(self) -> np.ndarray:
        """``[kernel height, kernel width]``: each pixel of a patch, counted from its first."""
        row, column = np.indices(self.kernel, sparse=True)
        return row * self.dilation[0] * self.padded[1] + column * self.dilation[1]

    def padded_image(self, x: Tensor, channels: int, width: int, fill: float = 0.0) -> np.ndarray:
        """NHWC with a border of ``fill``, and zeros from ``channels`` up to ``width``."""
        pixels = self.batch * self.size[0] * self.size[1]
        fits = x.shape.rank == 4 and x.shape[-1] >= channels and x.logical_volume() == pixels * x.shape[-1]
        require(fits, f"{x.shape} is not {self.batch} images of {self.size[0]}x{self.size[1]}x{channels}")
        (top, _, left, _), (rows, columns) = self.padding, self.size
        image = np.empty((self.batch, *self.padded, width), np.float32)
        image[:, :top] = image[:, top + rows :] = image[:, :, :left] = image[:, :, left + columns :] = fill
        image[..., channels:] = 0
        inside = x.values[..., :channels].reshape(self.batch, rows, columns, channels)
        image[:, top : top + rows, left : left + columns, :channels] = inside
        return image
