"""How a convolution is spread over the cores, and how much of each core's L1 it then needs."""

import math
from dataclasses import dataclass

from ttport.common.memory import RESERVE, uses_l1
from ttport.common.padding import ceil_to_nearest
from ttport.common.pieces import CorePixels, Extent
from ttport.common.precision import Precision
from ttport.common.tensors import TILE
from ttport.common.window import Window

_WEIGHT_BYTES_PER_CORE = 200_000  # for one row of the kernel; ttnn may hold all its rows
_ALL_OF_L1 = 1_300_000
_BYTES_WORTH_A_RUN = 400_000  # of weights: a core receives so many in the time that a run's five ops take to start
_MOST_PARTS = 8  # every board has this many columns of cores, so all of them sum in one order
_BLOCK_TILES = 4  # the most tiles of pixels that a core works on at once
_VALUE_BYTES = 4  # every input counts as float32, which errs on the safe side
_ROW_ALIGNMENT = 8  # channels, of a row-major input
_MOST_ROWS_IN_A_TILE = 12  # of the output; ttnn refuses more, for which its table of patches has no room


@dataclass(frozen=True)
class Spread:
    """Narrow layers give every core some pixels. Wide ones do so to each row of cores, whose columns take channels."""

    window: Window
    in_channels: int
    out_channels: int
    precision: Precision
    grid: tuple[int, int]  # columns and rows of cores
    is_first: bool = False  # of its network, so that nothing else is in L1 yet

    @property
    def _weight_bytes(self) -> int:
        return 4 if self.precision.weights == "float32" else 2

    @property
    def _output_bytes(self) -> int:
        """A float32 result is summed in place. A bfloat16 one has float32 partial sums beside it."""
        return 4 if self.precision.activations == "float32" else 2 + 4

    @property
    def parts(self) -> int:
        """Over how many cores the channels are split: one, unless the weights are too large for it."""
        kernel_row = self.window.columns.kernel * self.in_channels * ceil_to_nearest(self.out_channels)
        if kernel_row * self._weight_bytes <= _WEIGHT_BYTES_PER_CORE:
            return 1
        choices = range(1, min(_MOST_PARTS, self.grid[0]) + 1)
        for_outputs = [n for n in choices if self.out_channels % (TILE * n) == 0]
        for_both = [n for n in for_outputs if n in (2, 4, 8) and self.in_channels % (TILE * n) == 0]
        return max(for_both or for_outputs, default=1)  # zero channels make any input split as the output does

    @property
    def _pixel_cores(self) -> int:
        columns, rows = self.grid
        return rows if self.parts > 1 else columns * rows

    def _tiles_per_core(self, extent: Extent) -> int:
        return math.ceil(extent.tiles / self._pixel_cores)

    def busy_rows(self, extent: Extent) -> int:
        """The rows of cores that get pixels, in a wide layer."""
        return math.ceil(extent.tiles / self._tiles_per_core(extent))

    def block_tiles(self, extent: Extent) -> int:
        """In a narrow layer it is one: a larger block would leave some cores without pixels."""
        if self.parts == 1:
            return 1
        even = [n for n in range(2, _BLOCK_TILES + 1) if self._tiles_per_core(extent) % n == 0]
        return max((n for n in even if self.fits(extent, block_tiles=n)), default=1)

    def fits(self, extent: Extent, *, tiled: bool = True, sharded: bool = False, block_tiles: int = 1) -> bool:
        """Whether one conv2d can give an output of this size, from such an input, in the L1 that helpers keep free."""
        rows_in_a_tile = min(extent.batch * extent.height, math.ceil(TILE / extent.width) + 1)
        if rows_in_a_tile > _MOST_ROWS_IN_A_TILE and not self.window.is_pointwise:
            return False
        pixels = CorePixels.of(self.window, extent, self._pixel_cores)
        alignment = TILE if tiled or self.parts > 1 else _ROW_ALIGNMENT
        inputs = ceil_to_nearest(math.ceil(self.in_channels / self.parts), alignment)
        outputs = ceil_to_nearest(self.out_channels // self.parts)
        kernel_row = ceil_to_nearest(self.window.columns.kernel * inputs)

        keeps_all_weights = self.parts == 1 and pixels.outputs > TILE
        kernel_rows = self.window.rows.kernel if keeps_all_weights else 1
        weights = kernel_rows * kernel_row * outputs * self._weight_bytes
        bias = TILE * outputs * self._weight_bytes
        patch_copies = 3 if self.parts > 1 else 2  # as rows, as tiles, and as tiles from another core
        patches = patch_copies * block_tiles * TILE * kernel_row * _VALUE_BYTES
        sums_and_result = pixels.outputs * outputs * self._output_bytes
        working = weights + bias + patches + sums_and_result

        shard = pixels.inputs * inputs * _VALUE_BYTES
        halo = 0 if self.window.is_pointwise else pixels.with_halo * inputs * _VALUE_BYTES
        # ttnn frees a shard of its own making once it has the halo, but not its caller's.
        needed = halo + (shard + working if sharded else max(shard, working))
        return needed <= (_ALL_OF_L1 if self.is_first and uses_l1() else RESERVE)


def groups_in_a_run(window: Window, in_channels: int, out_channels: int, groups: int, precision: Precision) -> int:
    """How many of a layer's groups to multiply as one dense layer. Each such run is whole tiles wide.

    More runs have fewer zeros among their weights, and more ops. The sum of both costs is least at a square root.
    """
    dense_bytes = math.prod(window.kernel) * in_channels * out_channels * (4 if precision.weights == "float32" else 2)
    runs = max(round(math.sqrt(dense_bytes / _BYTES_WORTH_A_RUN)), 1)
    whole_tiles = math.lcm(*(TILE // math.gcd(TILE, channels // groups) for channels in (in_channels, out_channels)))
    return ceil_to_nearest(math.ceil(groups / runs), whole_tiles)
