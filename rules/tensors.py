"""Questions that rules ask of a tensor, real or emulated."""

import math

from ttport.rules.calls import TensorLike

TILE = 32


def has_dtype(x: TensorLike, name: str) -> bool:
    return x.dtype.name == name.upper()


def is_tiled(x: TensorLike) -> bool:
    return x.layout.name == "TILE"


def is_in_l1(x: TensorLike) -> bool:
    return bool(x.memory_config().buffer_type.name == "L1")


def sharding_of(x: TensorLike) -> str:
    """INTERLEAVED, HEIGHT, WIDTH or BLOCK."""
    return str(x.memory_config().memory_layout.name).removesuffix("_SHARDED")


def shard_shape(x: TensorLike) -> tuple[int, int] | None:
    """None for an interleaved tensor, and for shards that the emulator has not worked out."""
    shards = x.memory_config().shard_spec
    return None if shards is None else (shards.shape[0], shards.shape[1])


def fills_tiles(size: int) -> bool:
    return size % TILE == 0


def has_idle_block_columns(x: TensorLike) -> bool:
    """Whether its grid has more cores along the width than it has blocks."""
    shards = x.memory_config().shard_spec
    if sharding_of(x) != "BLOCK" or shards is None:
        return False
    cores = shards.grid.bounding_box().grid_size()
    across = cores.y if shards.orientation.name == "COL_MAJOR" else cores.x
    return bool(across > math.ceil(x.shape[-1] / shards.shape[1]))
