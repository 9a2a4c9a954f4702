"""The one sliding window by which ttnn stands in for an adaptive pool's patches."""

from collections.abc import Sequence
from typing import NamedTuple

from ttport.emulator.guards import require

Sizes = tuple[int, ...]


class _Axis(NamedTuple):
    kernel: int
    stride: int
    before: int = 0
    after: int = 0


def _patch_sizes(size: int, count: int) -> list[int]:
    """As torch cuts them."""
    return [-(-(patch + 1) * size // count) - patch * size // count for patch in range(count)]


def _plain(size: int, count: int) -> _Axis:
    return _Axis(-(-size // count), size // count)


def _with_short_ends(size: int, count: int) -> _Axis:
    """Padding makes the first and last patches as long as the others."""
    if count < 3:
        return _plain(size, count)
    first, *inner, last = _patch_sizes(size, count)
    kernel = inner[0]
    require(set(inner) == {kernel} and max(first, last) <= kernel, f"cannot cut {size} pixels into {count} patches")
    stride = kernel - 1 if min(first, last) < kernel else size // count
    return _Axis(kernel, stride, kernel - first, kernel - last)


def adaptive_window(size: Sequence[int], output: Sequence[int]) -> tuple[Sizes, Sizes, Sizes]:
    """The kernel, the stride and the padding."""
    require(all(0 < count <= length for length, count in zip(size, output, strict=True)), "cannot enlarge an image")
    axes = list(map(_with_short_ends, size, output))
    counts = [(n + a.before + a.after - a.kernel) // a.stride + 1 for n, a in zip(size, axes, strict=True)]
    is_even = all(len(set(patches)) == 1 for patches in map(_patch_sizes, size, output))
    down, across = map(_plain, size, output) if is_even or counts != list(output) else axes
    padding = down.before, down.after, across.before, across.after
    return (down.kernel, across.kernel), (down.stride, across.stride), padding
