"""Rules about convolution and pooling."""

import math

from ttport.rules.calls import Call
from ttport.rules.rule import Rule
from ttport.rules.tensors import TILE, fills_tiles, has_dtype, is_tiled, shard_shape, sharding_of

_POOLS = ("max_pool2d", "avg_pool2d")
_NARROW_SHARD = 16


def _leaves_cores_idle(call: Call) -> bool:
    config = call["conv_config"]
    if config is None or not config.override_sharding_config or config.core_grid is None:
        return False
    sharding = config.shard_layout and config.shard_layout.name
    if sharding not in ("HEIGHT_SHARDED", "BLOCK_SHARDED"):
        return False
    is_pointwise = {*call["kernel_size"], *call["stride"]} == {1} and not any(call["padding"])
    if is_pointwise:  # it runs as a matmul
        return False
    cores = config.core_grid
    rows = cores.num_cores() if sharding == "HEIGHT_SHARDED" else cores.bounding_box().grid_size().y
    tiles = math.ceil(math.prod(tuple(call.first_result.shape)[:-1]) / TILE)
    return bool(math.ceil(tiles / rows) * (rows - 1) >= tiles)


def _convolves_in_bfloat16_by_default(call: Call) -> bool:
    return call["compute_config"] is None and not has_dtype(call.first_result, "float32")


def _pools_into_narrow_shards(call: Call) -> bool:
    result = call.first_result
    shards = shard_shape(result)
    if shards is None:  # the emulator's, which tell only the scheme that was asked for
        is_narrow = call["applied_shard_scheme"] is not None and call["applied_shard_scheme"].name == "WIDTH_SHARDED"
    else:
        is_narrow = shards[1] == _NARROW_SHARD
    return is_narrow and not is_tiled(result) and result.shape[-1] > _NARROW_SHARD


def _pools_split_rows_into_tiles(call: Call) -> bool:
    x, scheme = call.input, call["applied_shard_scheme"]
    by_height = sharding_of(x) == "HEIGHT" or (scheme is not None and scheme.name == "HEIGHT_SHARDED")
    is_split = not by_height and x.shape[-1] > TILE
    return is_split and not fills_tiles(x.shape[-1]) and not is_tiled(x) and is_tiled(call.first_result)


RULES = [
    Rule(
        "conv-idle-cores",
        avoid="`conv2d` on a `core_grid` with rows that get no pixels: it overwrites other tensors",
        remedy="`conv.Conv2d`",
        probe="P6",
        case="neighbours_in_memory[8]",
        in_emulator="raises",
        releases="<0.81.1",
        ops=("conv2d",),
        when=_leaves_cores_idle,
        reads_result=True,
    ),
    Rule(
        "conv-defaults",
        avoid="`conv2d` with default settings, which sums in bfloat16",
        remedy="`conv.Conv2d`",
        probe="P6",
        case="default_settings[64x64,tile]",
        verdict="lossy",
        ops=("conv2d",),
        when=_convolves_in_bfloat16_by_default,
        reads_result=True,
    ),
    Rule(
        "pool-narrow-shards",
        avoid="Pooling into row-major shards of 16 channels, as ttnn does for small images: it overwrites the next"
        " tensor in L1",
        remedy="`pool.max_pool2d`, or `output_layout=TILE_LAYOUT`",
        probe="P6",
        case="neighbours_of_a_pool[WIDTH]",
        in_emulator="raises",
        ops=_POOLS,
        when=_pools_into_narrow_shards,
        reads_result=True,
    ),
    Rule(
        "pool-into-tiles",
        avoid="Pooling row-major input into tiles, with over 32 channels that do not fill theirs, unless it is"
        " height-sharded",
        remedy="`pool.max_pool2d`",
        probe="P6",
        case="pool_into_tiles[row_major]",
        in_emulator="raises",
        ops=_POOLS,
        when=_pools_split_rows_into_tiles,
        reads_result=True,
    ),
    Rule(
        "pool-float32",
        avoid="`max_pool2d` of float32",
        remedy="`pool.max_pool2d`",
        probe="P6",
        case="max_pool[3,1,1,tile,float32]",
        verdict="refused",
        in_emulator="refuses too",
    ),
]
