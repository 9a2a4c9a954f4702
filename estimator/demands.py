"""What a program asks of the busiest core and of DRAM, as counts that the constants turn into cycles.

A core's three stages run side by side: one processor reads, the compute units work, and another processor writes.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ttport.common.formats import TILE
from ttport.estimator.constants import TILE_PRODUCT_CYCLES, Rates
from ttport.estimator.programs import Operand, Program

Stage = Literal["dram", "reader", "writer", "matrix", "vector"]
STAGES: tuple[Stage, ...] = ("dram", "reader", "writer", "matrix", "vector")

_BFLOAT16_TILE_BYTES = 2048
_DRAM_ALIGNMENT = 64  # bytes that the smallest read takes
_RUN = 16  # values that lie side by side in a tile
_NARROW = 8  # ttnn spreads a product along one side only, if that is so many times the other
_HEAVY = re.compile(r"OpType::\w*(EXP|LOG|GELU|SILU|SIGMOID|TANH|ERF|SQRT|RECIP|POW|DIV|MISH|SOFTPLUS|SIN|COS)")
_LIGHT = re.compile(r"UnaryOpType::(?!RELU\b)")  # the packer does a plain ReLU
_FLOAT32_HEAVY = 3  # times the work of bfloat16: Tenstorrent measured about 3,000 cycles a tile


@dataclass
class Demand:
    program: Program
    rates: Rates
    counts: dict[tuple[Stage, str], float] = field(default_factory=lambda: defaultdict(float))  # by stage and constant
    kind: str = "other"
    dram_bytes: float = 0
    matrix_cycles: float = 0  # on the busiest core, at the peak rate
    busy_cores: int = 0

    def share(self, items: float) -> int:
        """The busiest core's."""
        self.busy_cores = max(self.busy_cores, min(self.program.cores, math.ceil(items)))
        return math.ceil(items / self.program.cores)

    def add(self, stage: Stage, constant: str, count: float) -> None:
        self.counts[stage, constant] += count

    def from_dram(self, x: Operand, pages: float) -> None:
        if x.in_dram:
            size = pages * max(x.page_bytes, _DRAM_ALIGNMENT)
            self.dram_bytes += size
            self.add("dram", "dram", size * self.rates.gigahertz / self.rates.dram_gb_per_s)

    def move(self, stage: Stage, x: Operand, pages: float | None = None, waits: bool = False) -> None:
        """So many of its pages in all. A kernel that ``waits`` has one of them on its way at a time."""
        if x.is_local:
            return
        pages = x.pages if pages is None else pages
        self.from_dram(x, pages)
        own = self.share(pages)
        self.add(stage, self.wait_for(x) if waits else "issue", own)
        self.add(stage, "link", own * x.page_bytes / self.rates.noc_bytes_per_cycle)

    def wait_for(self, x: Operand) -> str:
        return "wait_dram" if x.in_dram else "wait_l1"

    def copy_locally(self, x: Operand) -> None:
        self.add("reader", "link", self.share(x.pages) * x.page_bytes / self.rates.noc_bytes_per_cycle)

    def unpack(self, x: Operand, tiles: float, stage: Stage = "vector") -> None:
        self.add(stage, "unpack", tiles * x.tile_bytes / _BFLOAT16_TILE_BYTES)

    def multiply(self, products: float, *operands: Operand) -> None:
        """So many tiles by tiles on one core. Wide operands take longer to unpack than few phases to multiply."""
        to_unpack = max(x.tile_bytes for x in operands) / _BFLOAT16_TILE_BYTES
        self.matrix_cycles += products * self.program.phases * TILE_PRODUCT_CYCLES
        self.add("matrix", "product", products * max(self.program.phases, to_unpack) * TILE_PRODUCT_CYCLES)

    def activate(self, tiles: float, stage: Stage = "vector") -> None:
        """With the functions that the program's settings name."""
        settings = self.program.settings
        is_wide = any(x.dtype == "FLOAT32" for x in self.program.outputs)
        self.add(stage, "heavy", tiles * len(_HEAVY.findall(settings)) * (_FLOAT32_HEAVY if is_wide else 1))
        if _LIGHT.search(settings):
            self.add(stage, "light", tiles)

    def multicast(self, stage: Stage, x: Operand, tiles: float) -> None:
        self.from_dram(x, x.tiles)
        self.add(stage, "multicast", tiles * x.tile_bytes / self.rates.noc_bytes_per_cycle)


Kernel = Callable[[Demand, Sequence[Operand], Operand], None]


def _elementwise(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    tiles = demand.share(result.tiles)
    sources = inputs[:3] if "Ternary" in demand.program.name or "Where" in demand.program.name else inputs[:2]
    if "Binary" not in demand.program.name and len(sources) == 2:
        sources = sources[:1]  # the other is the result's buffer
    for number, x in enumerate(sources):
        spreads_rows = x.shape[2] == 1 < result.shape[2]
        spreads_columns = x.shape[3] == 1 < result.shape[3]
        reads = result.tile_rows if spreads_columns else result.pages if x.is_tiled == result.is_tiled else x.pages
        demand.move("reader", x, reads, waits=number == 0)
        demand.unpack(x, tiles)
        if spreads_rows or spreads_columns:  # the reader fills each tile, a word at a time
            words = x.tile_bytes / 4
            demand.add("reader", "value", demand.share(reads) * words)
    demand.add("vector", "light", tiles)
    demand.activate(tiles)
    demand.move("writer", result)


def _block_of(left: Operand, right: Operand, result: Operand, program: Program) -> tuple[int, int, int]:
    """One core's rows and columns of the result, in tiles, and how many such blocks it does in turn."""
    cores, columns = program.cores, result.tile_columns
    stated = program.setting("per_core_M"), program.setting("per_core_N")
    if stated[0] and stated[1]:
        return stated[0], stated[1], math.ceil(result.tiles / (stated[0] * stated[1] * cores))
    rows = result.tile_rows // max(result.batch, 1)
    if right.batch > 1 and cores > rows * columns:  # a core has whole matrices, or rows of them
        return math.ceil(result.tile_rows / cores), columns, 1
    if right.batch == 1 and (left.is_local or cores > rows * columns or program.block_tiles):
        rows = result.tile_rows
    turns = result.tile_rows // max(rows, 1)
    is_narrow = min(rows, columns) == 1 or max(rows, columns) > _NARROW * min(rows, columns)
    is_one_sided = is_narrow and "Minimal" not in program.name and left.sharding != "BLOCK_SHARDED"
    if left.sharding == "HEIGHT_SHARDED" or (is_one_sided and rows > columns):
        return math.ceil(rows / cores), columns, turns
    if left.sharding == "WIDTH_SHARDED" or is_one_sided:
        return rows, math.ceil(columns / cores), turns
    down = min(rows, math.isqrt(cores))
    across = math.ceil(math.sqrt(cores)) if "Minimal" in program.name else cores // max(down, 1)
    return math.ceil(rows / max(down, 1)), math.ceil(columns / across), turns


def _matmul(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    left, right = inputs[0], inputs[1] if len(inputs) > 1 else inputs[0]
    program, inner = demand.program, left.tile_columns
    rows, columns, turns = _block_of(left, right, result, program)
    demand.share(result.tiles)
    demand.add("matrix", "setup", 1)
    demand.multiply(turns * rows * columns * inner, left, right)
    tiles = turns * rows * columns
    demand.unpack(result, tiles * (3 if len(inputs) > 2 else 1), "matrix")  # a bias takes the sums out and in again
    demand.activate(tiles, "matrix")
    if left.sharding != "HEIGHT_SHARDED":
        demand.multicast("reader", left, turns * rows * inner)
    if not right.is_local or right.batch == 1:
        matrices = math.ceil(rows * result.batch / max(result.tile_rows, 1)) if right.batch > 1 else 1
        demand.multicast("writer", right, turns * matrices * columns * inner)
    is_whole = left.is_local or "Minimal" in program.name
    blocks = math.ceil(inner / (program.block_tiles or (inner if is_whole else 1)))
    demand.add("reader", "block", turns * blocks)
    demand.move("writer", result)


def _convolution(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    source, weights = inputs[0], inputs[1] if len(inputs) > 1 else inputs[0]
    cores, inner = demand.program.cores, weights.tile_rows
    column_cores = {"WIDTH_SHARDED": cores, "BLOCK_SHARDED": math.isqrt(cores)}.get(result.sharding, 1)
    columns = demand.program.setting("per_core_out_matrix_width_ntile") or math.ceil(result.tile_columns / column_cores)
    rows = math.ceil(demand.share(result.tiles) / max(columns, 1))
    demand.add("matrix", "setup", 1)
    demand.multiply(rows * columns * inner, result, weights)
    demand.unpack(source, rows * inner * columns / max(result.tile_columns, 1), "matrix")  # patches become tiles
    demand.unpack(result, rows * columns * 3, "matrix")
    demand.activate(rows * columns, "matrix")
    demand.add("reader", "link", rows * inner * source.tile_bytes / demand.rates.noc_bytes_per_cycle)
    demand.multicast("matrix", weights, columns * inner)  # with one buffer, the sums wait for them


def _attention(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    queries = inputs[0]
    keys = math.ceil(max(x.shape[2] for x in inputs) / TILE)
    is_causal = re.search(r"is_causal\W+(true|1)", demand.program.settings)
    score_tiles = demand.share(queries.tile_rows) * keys * (0.5 if is_causal else 1)
    demand.multiply(score_tiles * (queries.tile_columns + result.tile_columns), queries)
    demand.add("matrix", "norm", score_tiles)
    for x in inputs[:3]:
        demand.move("reader", x)
    demand.move("writer", result)


def _norm(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    """A core takes whole rows, unless they are sharded."""
    x = inputs[0]
    tiles = demand.share(x.tiles) if x.is_local else demand.share(x.tile_rows) * x.tile_columns
    demand.add("vector", "setup", 1)
    demand.add("vector", "norm", tiles * (2 if x.dtype == "FLOAT32" else 1))
    demand.move("reader", x)
    demand.move("writer", result)


def _group_norm(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    """A tile is worked on once for each group in it, and read three times if it is not sharded."""
    x = inputs[0]
    groups_in_a_tile = math.ceil((demand.program.setting("num_groups") or TILE) / max(x.tile_columns, 1))
    reads = 1 if x.is_local else 3
    demand.add("vector", "norm", demand.share(x.tiles) * groups_in_a_tile * reads)
    demand.move("reader", x, reads * x.pages)
    demand.move("writer", result)


def _reduction(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    """A core takes all the tiles behind one of the result's."""
    x = inputs[0]
    tiles = demand.share(x.tiles) if x.is_local else demand.share(result.tiles) * x.tiles / max(result.tiles, 1)
    demand.add("vector", "light", tiles)
    demand.unpack(x, tiles)
    demand.from_dram(x, x.tiles)
    if not x.is_local:
        demand.add("reader", demand.wait_for(x), tiles)
    demand.move("writer", result)


def _pool(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    demand.add("reader", "tap", demand.share(result.rows * result.tile_columns) * demand.program.taps)


def _halo(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    """Both processors copy rows, many of them from other cores."""
    demand.add("reader", "multicast", demand.share(result.pages) * result.page_bytes / demand.rates.noc_bytes_per_cycle)
    if inputs[0].is_tiled:
        demand.unpack(inputs[0], 2 * demand.share(inputs[0].tiles))


def _grid_sample(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    """Each point reads four pixels, and waits for them."""
    x = inputs[0]
    points = math.prod(result.shape) / max(x.shape[3], 1)
    demand.move("reader", x, 4 * points)
    demand.add("reader", demand.wait_for(x), demand.share(points))
    demand.add("vector", "tap", demand.share(points) * 4 * x.tile_columns)
    demand.move("writer", result)


def _embedding(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    table = inputs[1] if len(inputs) > 1 else inputs[0]
    demand.move("reader", table, result.rows, waits=not result.is_tiled)
    if result.is_tiled:
        demand.unpack(result, 2 * demand.share(result.tiles))
    demand.move("writer", result)


def _relayout(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    """Between rows and tiles. The kernels that pad or unpad wait for each row."""
    x, pads = inputs[0], "Pad" in demand.program.name or "Unpad" in demand.program.name
    tiled = x if x.is_tiled else result
    demand.move("reader", x, waits=x.is_tiled or pads)
    demand.unpack(tiled, 2 * demand.share(tiled.tiles))
    demand.move("writer", result, waits=result.is_tiled or pads)


def _reshape(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    """A tile is put together from runs of 16 values. If the width changes, each of its rows has another source."""
    x = inputs[0]
    if not x.is_tiled:
        demand.move("reader", x, max(x.pages, result.pages), waits=True)
        demand.move("writer", result)
        return
    rows = min(result.shape[2], TILE)
    narrowest = max(min(x.shape[3], result.shape[3], TILE), 1)
    runs_in_a_row = min(result.shape[3], TILE) / min(narrowest, _RUN)
    sources = 1 if x.shape[3] == result.shape[3] else min(rows, x.tiles)
    demand.move("reader", x, max(result.tiles * sources, x.tiles), waits=True)
    demand.add("reader", "issue", demand.share(result.tiles) * rows * runs_in_a_row)
    demand.move("writer", result)


def _permute(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    """Whole pages move, unless the last two dimensions trade places with others."""
    x = inputs[0]
    keeps_rows = x.shape[3] == result.shape[3]
    keeps_tiles = x.is_tiled and sorted(x.shape[2:]) == sorted(result.shape[2:])
    demand.move("reader", x, waits=x.is_tiled or keeps_rows)
    demand.move("writer", result)
    if x.is_tiled and not keeps_tiles:
        runs = max(x.rows * math.ceil(x.shape[3] / _RUN), result.rows * math.ceil(result.shape[3] / _RUN))
        demand.add("writer", "issue", demand.share(runs))
    if not keeps_rows or x.is_local:
        demand.unpack(x, 2 * demand.share(max(x.tiles, result.tiles)))


def _copy(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    """Slices, joins, pads and copies read what they write, a page at a time."""
    sources = inputs if "Concat" in demand.program.name else inputs[:1]
    for x in sources:
        is_part = len(sources) == 1 and x.is_tiled == result.is_tiled
        demand.move("reader", x, min(x.pages, result.pages) if is_part else x.pages, waits=True)
    if result.is_local and sources[0].is_local:
        demand.copy_locally(result)
    demand.move("writer", result)


def _into_shards(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    """A core asks for all its tiles at once. It waits for each row, but for those of a padded slice."""
    x = inputs[0]
    waits = not x.is_tiled and "Slice" not in demand.program.name
    demand.move("reader", x, result.tiles if x.is_tiled else result.rows, waits)
    if x.is_tiled != result.is_tiled:
        demand.unpack(x, 2 * demand.share(result.tiles))


def _out_of_shards(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    x = inputs[0]
    demand.move("writer", result, x.tiles if result.is_tiled else x.rows)


def _sort(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    """A bitonic network over the tiles of each row of tiles."""
    x = inputs[0]
    levels = max(math.ceil(math.log2(max(x.tile_columns, 1))), 1)
    stages = 2 if "TopK" in demand.program.name else levels * (levels + 1) / 2
    demand.add("vector", "sort", demand.share(x.tile_rows) * 2 ** (levels - 1) * stages)
    demand.move("reader", x, waits=True)
    demand.move("writer", result)


def _gather(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    """Each tile of indices is checked, a value at a time, against each tile of its row."""
    demand.add("reader", "value", demand.share(result.tiles) * inputs[0].tile_columns * TILE * TILE)
    demand.move("writer", inputs[0], waits=True)
    demand.move("writer", result)


def _fill_padding(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    edges = result.tile_rows + result.batch * result.tile_columns
    demand.move("reader", result, min(edges, result.tiles), waits=True)
    demand.add("vector", "light", demand.share(min(edges, result.tiles)))


def _between_chips(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    whole = result if "Gather" in demand.program.name else inputs[0]
    size = whole.pages * whole.page_bytes
    demand.add("reader", "ethernet", size * demand.rates.gigahertz / demand.rates.ethernet_gb_per_s)


def _any_other(demand: Demand, inputs: Sequence[Operand], result: Operand) -> None:
    for number, x in enumerate(inputs):
        demand.move("reader", x, min(x.pages, max(inputs[0].pages, result.pages)), waits=number == 0)
    demand.add("vector", "light", demand.share(min(inputs[0].tiles, result.tiles)))
    demand.move("writer", result, min(result.pages, 4 * inputs[0].pages))


# The first whose pattern is in a program's name.
_KINDS: list[tuple[str, str, Kernel]] = [
    ("between chips", "AllGather|ReduceScatter|AllReduce|AllToAll|AllBroadcast", _between_chips),
    ("attention", "SDPA|Sdpa|ScaledDotProduct", _attention),
    ("matmul", "Matmul", _matmul),
    ("convolution", "^Conv2d|OptimizedConv", _convolution),
    ("group norm", "GroupNorm", _group_norm),
    ("norm", "LayerNorm|RMSNorm|Softmax", _norm),
    ("elementwise", "Unary|Binary|Ternary|Where|Typecast", _elementwise),
    ("reduction", "^Reduce|FastReduce|ArgMax", _reduction),
    ("pool", "Pool", _pool),
    ("halo", "Halo", _halo),
    ("grid sample", "GridSample", _grid_sample),
    ("embedding", "Embedding(s|$)", _embedding),
    ("tilize", "[Tt]ilize", _relayout),
    ("reshape", "Reshape", _reshape),
    ("permute", "Permute|Transpose", _permute),
    ("sharding", "InterleavedToSharded|PaddedSlice", _into_shards),
    ("sharding", "ShardedToInterleaved|SliceWrite", _out_of_shards),
    ("fill padding", "FillPad", _fill_padding),
    ("copy", "Slice|Concat(?!.*Heads)|Pad|Move|Copy|Clone|Reshard|Repeat|Split|Up[Ss]ample", _copy),
    ("sort", "Sort|TopK", _sort),
    ("gather", "Gather|Scatter", _gather),
]


def demand_of(program: Program, rates: Rates) -> Demand:
    demand = Demand(program, rates)
    operands = program.inputs or program.outputs
    if not operands:
        return demand
    matches = ((kind, kernel) for kind, pattern, kernel in _KINDS if re.search(pattern, program.name))
    demand.kind, kernel = next(matches, ("other", _any_other))
    kernel(demand, operands, (program.outputs or operands)[0])
    return demand
