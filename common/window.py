"""The geometry of a window that slides over images, for convolution and pooling."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, SupportsIndex

import numpy as np

from ttport.rules.errors import BadInputError

Pair = tuple[int, int]
Sizes = SupportsIndex | Sequence[SupportsIndex]  # one for both axes, or (height, width)


class Images(Protocol):
    @property
    def height(self) -> int: ...
    @property
    def width(self) -> int: ...


def _whole_numbers(value: Sizes, name: str, lowest: int) -> list[int]:
    try:
        numbers = [operator.index(number) for number in np.ravel(np.asarray(value))]
    except (TypeError, ValueError):
        raise BadInputError(f"the {name} must be whole numbers, not {value!r}") from None
    if any(number < lowest for number in numbers):
        raise BadInputError(f"the {name} must be at least {lowest}, not {value!r}")
    return numbers


def pair(value: Sizes, name: str = "size", lowest: int = 0) -> Pair:
    """One number or two as (height, width), in Python's own integers, which are all that ttnn takes."""
    numbers = _whole_numbers(value, name, lowest)
    if len(numbers) not in (1, 2):
        raise BadInputError(f"the {name} must be one number or (height, width), not {value!r}")
    return numbers[0], numbers[-1]


def _borders(padding: Sizes) -> tuple[Pair, Pair]:
    match _whole_numbers(padding, "padding", 0):
        case [every]:
            return (every, every), (every, every)
        case [rows, columns]:
            return (rows, rows), (columns, columns)
        case [top, bottom, left, right]:
            return (top, bottom), (left, right)
    raise BadInputError(f"the padding must be a number, (height, width) or (top, bottom, left, right), not {padding!r}")


@dataclass(frozen=True)
class Axis:
    """How a window moves down the rows, or along the columns."""

    kernel: int
    stride: int
    dilation: int
    before: int  # pixels of padding
    after: int

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def outputs(self, size: int) -> int:
        return (self.before + size + self.after - self.span) // self.stride + 1

    def reads(self, outputs: range) -> range:
        """The pixels from the first to the last that these outputs read. Those outside the image are padding."""
        return range(outputs[0] * self.stride - self.before, outputs[-1] * self.stride - self.before + self.span)

    def taps(self, outputs: int) -> list[range]:
        """For each of the kernel's taps, the pixels of the padded image that it reads."""
        firsts = range(0, self.span, self.dilation)
        return [range(first, first + outputs * self.stride, self.stride) for first in firsts]


@dataclass(frozen=True)
class Window:
    rows: Axis
    columns: Axis

    @classmethod
    def of(cls, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes = 1) -> "Window":
        """``padding`` may also be (top, bottom, left, right), as in ttnn."""
        kernels, strides, dilations = (
            pair(kernel, "kernel", 1),
            pair(stride, "stride", 1),
            pair(dilation, "dilation", 1),
        )
        borders = _borders(padding)
        return cls(*(Axis(kernels[axis], strides[axis], dilations[axis], *borders[axis]) for axis in (0, 1)))

    @property
    def kernel(self) -> Pair:
        return self.rows.kernel, self.columns.kernel

    @property
    def stride(self) -> Pair:
        return self.rows.stride, self.columns.stride

    @property
    def dilation(self) -> Pair:
        return self.rows.dilation, self.columns.dilation

    @property
    def padding(self) -> tuple[int, int, int, int]:
        return self.rows.before, self.rows.after, self.columns.before, self.columns.after

    @property
    def is_pointwise(self) -> bool:
        return self.kernel == (1, 1) and not any(self.padding)

    @property
    def has_empty_patches(self) -> bool:
        """Whether some outputs read nothing but padding."""
        return any(max(axis.before, axis.after) >= axis.span for axis in (self.rows, self.columns))

    def reaching_the_edges(self, x: Images) -> "Window":
        """With the padding that torch's ``ceil_mode`` adds: a last window must start inside the image."""
        axes = []
        for axis, size in ((self.rows, x.height), (self.columns, x.width)):
            extra = -(axis.before + size + axis.after - axis.span) % axis.stride
            grown = replace(axis, after=axis.after + extra)
            starts_inside = (grown.outputs(size) - 1) * axis.stride < axis.before + size
            axes.append(grown if starts_inside else axis)
        return Window(*axes)

    def output_size(self, x: Images) -> Pair:
        height, width = self.rows.outputs(x.height), self.columns.outputs(x.width)
        if min(height, width) < 1:
            raise BadInputError(f"an image of {x.height}x{x.width} is smaller than this layer's kernel")
        return height, width
