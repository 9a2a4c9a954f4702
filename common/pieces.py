"""Running a window over images that are too large for L1, one piece at a time.

ttnn's own slicing is never used. It gives garbage where a slice reads the whole image, leaves out slices that lie in
the padding, and cannot keep to the grid that fixes a convolution's order of summation.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ttport.common.feature_map import FeatureMap
from ttport.common.padding import ceil_to_nearest
from ttport.common.tensors import TILE, Tensor, concat_rows, crop, tiled
from ttport.common.window import Axis, Window


class Extent(NamedTuple):
    """The size of an output, or of a piece of it."""

    batch: int
    height: int
    width: int

    @property
    def tiles(self) -> int:
        return math.ceil(self.batch * self.height * self.width / TILE)


SMALLEST_PIECE = Extent(1, 2, TILE)  # a layer for which even this does not fit L1 needs another method


class CorePixels(NamedTuple):
    """How many pixels the busiest core holds."""

    inputs: int
    with_halo: int  # the inputs that its outputs read, with the padding and whole rows between them
    outputs: int

    @classmethod
    def of(cls, window: Window, extent: Extent, cores: int) -> "CorePixels":
        """An upper bound, where ``cores`` take equal runs of the output's tiles."""
        rows, columns = window.rows, window.columns
        tiles = math.ceil(extent.tiles / cores)
        outputs, busy_cores = tiles * TILE, math.ceil(extent.tiles / tiles)
        padded_height = extent.height * rows.stride + rows.span - 1
        padded_width = extent.width * columns.stride + columns.span - 1
        inputs = ceil_to_nearest(math.ceil(extent.batch * padded_height * padded_width / busy_cores))

        row_ends = min(math.ceil(outputs / extent.width), extent.batch * extent.height - 1)
        image_ends = min(math.ceil(outputs / (extent.height * extent.width)), extent.batch - 1)
        along_rows = outputs * columns.stride
        at_row_ends = row_ends * (rows.stride * padded_width - extent.width * columns.stride)
        at_image_ends = image_ends * (rows.span - 1) * padded_width
        last_patch = (rows.span - 1) * padded_width + columns.span
        return cls(inputs, along_rows + at_row_ends + at_image_ends + last_patch, outputs)


def largest_piece(whole: Extent, fits: Callable[[Extent], bool]) -> Extent:
    """Some whole images, or else the rectangle of which the fewest cover an image."""
    for batch in _even_shares(whole.batch):
        if fits(piece := Extent(batch, whole.height, whole.width)):
            return piece

    def count(piece: Extent) -> int:
        return math.ceil(whole.height / piece.height) * math.ceil(whole.width / piece.width)

    best = Extent(1, 1, min(whole.width, TILE))
    for width in _even_shares(whole.width):
        bands = (Extent(1, height, width) for height in _even_shares(whole.height))
        best = min(best, next(filter(fits, bands), best), key=count)
        if width <= TILE:
            break
    return best


def _even_shares(size: int) -> Iterator[int]:
    """The largest share of ``size`` in 1, 2, 3 and more parts, without repeats."""
    share = size
    while share > 1:
        yield share
        share = math.ceil(size / math.ceil(size / (share - 1)))
    yield 1


def in_pieces(x: FeatureMap, window: Window, piece: Extent, run: Callable[[FeatureMap, Window], Tensor]) -> FeatureMap:
    """The tiled whole of what ``run`` gives for the row-major pixels that each piece reads, with their own padding."""
    images, (height, width) = x.images(), window.output_size(x)

    def result(batch: range, rows: range, columns: range) -> Tensor:
        read_rows, down = _inside(window.rows, rows, x.height)
        read_columns, across = _inside(window.columns, columns, x.width)
        output = run(FeatureMap.of(crop(images, batch, read_rows, read_columns)), Window(down, across))
        return FeatureMap(output, len(batch), len(rows), len(columns)).images()

    def band(batch: range, rows: range) -> Tensor:
        return concat_rows([result(batch, rows, columns) for columns in _runs(width, piece.width)], 2)

    def group(batch: range) -> Tensor:
        return concat_rows([band(batch, rows) for rows in _runs(height, piece.height)], 1)

    whole = FeatureMap.of(concat_rows([group(batch) for batch in _runs(x.batch, piece.batch)], 0))
    return whole.holding(tiled(whole.stored))


def _runs(size: int, length: int) -> list[range]:
    """As few as have at most this length, and about equal, so that none is a sliver."""
    count = math.ceil(size / length)
    edges = [size * number // count for number in range(count + 1)]
    return [range(start, stop) for start, stop in itertools.pairwise(edges)]


def _inside(axis: Axis, outputs: range, size: int) -> tuple[range, Axis]:
    """The image's pixels that these outputs read, and the axis with the padding that they read."""
    reads = axis.reads(outputs)
    inside = range(max(reads.start, 0), min(reads.stop, size))
    return inside, dataclasses.replace(axis, before=inside.start - reads.start, after=reads.stop - inside.stop)
