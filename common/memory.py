"""Where the helpers put their results: in the cores' L1 while there is room, and else in DRAM. No bit depends on it."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from contextvars import ContextVar

from ttport.common.formats import TILE, Named
from ttport.common.kinds import TtnnConfig, api
from ttport.rules.errors import BadInputError
from ttport.targets import Tensor

RESERVE = 640_000  # bytes of each core's L1 that stay free for the buffers of whichever op runs next
_WIDE_FORMATS = ("FLOAT32", "UINT32", "INT32")  # four bytes a value; the others take up to two
_use_l1 = ContextVar("use_l1", default=True)


@contextlib.contextmanager
def in_dram(wanted: bool = True) -> Iterator[None]:
    """While it is open, every helper leaves its result in DRAM."""
    token = _use_l1.set(_use_l1.get() and not wanted)
    try:
        yield
    finally:
        _use_l1.reset(token)


def uses_l1() -> bool:
    return _use_l1.get()


def place(
    like: Tensor,
    shape: Sequence[int] | None = None,
    dtype: Named | None = None,
    copies: int = 2,
    reserve: int = RESERVE,
) -> TtnnConfig:
    """The memory config for a result with ``like``'s shape and dtype, or those given.

    ttnn's own ops leave their results where their input is, so there must be room for so many ``copies``.
    """
    ttnn, sizes = api(like), [1, 1, *(like.shape if shape is None else shape)]
    tiles = math.prod(sizes[:-2]) * math.ceil(sizes[-2] / TILE) * math.ceil(sizes[-1] / TILE)
    free = ttnn.get_memory_view(like.device(), ttnn.BufferType.L1)
    value_bytes = 4 if (dtype or like.dtype).name in _WIDE_FORMATS else 2
    needed = copies * math.ceil(tiles / free.num_banks) * TILE * TILE * value_bytes
    fits = uses_l1() and needed + max(reserve, RESERVE) <= free.largest_contiguous_bytes_free_per_bank
    return ttnn.L1_MEMORY_CONFIG if fits else ttnn.DRAM_MEMORY_CONFIG


def interleaved(x: Tensor) -> Tensor:
    """``x``, or a copy that every op takes if it is sharded."""
    if not x.is_sharded() or x.device() is None:
        return x
    ttnn, shards = api(x), x.memory_config().shard_spec
    overhangs = x.layout == ttnn.ROW_MAJOR_LAYOUT and shards is not None and x.shape[-1] % shards.shape[1]
    if overhangs and x.shape[-1] < shards.shape[1]:
        return _from_padded_rows(x)
    if overhangs or _has_idle_columns(x):  # avoids overhanging-row-shards and idle-block-columns
        return ttnn.copy(x, ttnn.empty(x.shape, x.dtype, x.layout, x.device(), place(x)))
    return ttnn.to_memory_config(x, place(x))


def _from_padded_rows(x: Tensor) -> Tensor:
    """Row-major shards that are wider than the tensor. ``copy`` never finishes on them."""
    from ttport.emulator.events import collecting_inexact  # slow to import, and rarely needed

    if _has_idle_columns(x):
        raise BadInputError("ttnn cannot read row-major blocks that overhang the whole row, on too wide a grid")
    ttnn, where = api(x), place(x)
    with collecting_inexact():  # the rows keep their padding (overhanging-row-shards), which the next op drops
        padded = ttnn.to_memory_config(x, where)
    tiles = ttnn.to_layout(padded, ttnn.TILE_LAYOUT, memory_config=where)
    return ttnn.to_layout(tiles, ttnn.ROW_MAJOR_LAYOUT, memory_config=where)


def _has_idle_columns(x: Tensor) -> bool:
    """Whether a block-sharded tensor's grid has room for more blocks in a row, which ``to_memory_config`` misreads."""
    ttnn, config = api(x), x.memory_config()
    if config.memory_layout != ttnn.TensorMemoryLayout.BLOCK_SHARDED or (shards := config.shard_spec) is None:
        return False
    grid = shards.grid.bounding_box().grid_size()
    room = grid.x if shards.orientation == ttnn.ShardOrientation.ROW_MAJOR else grid.y
    return bool(math.ceil(x.shape[-1] / shards.shape[1]) < room)


def is_out_of_l1(error: Exception) -> bool:
    """Whether ttnn raised this because tensors in L1 left an op too little room."""
    return "clash with L1 buffers" in str(error) or ("Out of Memory" in str(error) and " L1 " in str(error))
