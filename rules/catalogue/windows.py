"""Rules about convolution and pooling."""

import math

from ttport.rules.calls import Call, TensorLike
from ttport.rules.rule import Rule
from ttport.rules.slices import Axis
from ttport.rules.tensors import TILE, fills_tiles, has_dtype, is_tiled, shard_shape, sharding_of

_POOLS = ("max_pool2d", "avg_pool2d")
_NARROW_SHARD = 16


def _is_pointwise(call: Call) -> bool:
    """Then it runs as a matmul."""
    return {*call["kernel_size"], *call["stride"]} == {1} and not any(call["padding"])


def _leaves_cores_idle(call: Call) -> bool:
    config = call["conv_config"]
    if config is None or not config.override_sharding_config or config.core_grid is None:
        return False
    sharding = config.shard_layout and config.shard_layout.name
    if sharding not in ("HEIGHT_SHARDED", "BLOCK_SHARDED"):
        return False
    if _is_pointwise(call):
        return False
    slices = call["slice_config"]
    if sharding == "HEIGHT_SHARDED" and slices is not None and slices.slice_type.name.startswith("L1"):
        return False  # no slice is written back
    cores = config.core_grid
    rows = cores.num_cores() if sharding == "HEIGHT_SHARDED" else cores.bounding_box().grid_size().y
    tiles = math.ceil(math.prod(tuple(call.first_result.shape)[:-1]) / TILE)
    return bool(math.ceil(tiles / rows) * (rows - 1) >= tiles)


def _convolves_in_bfloat16_by_default(call: Call) -> bool:
    return call["compute_config"] is None and not has_dtype(call.first_result, "float32")


def _axis_of(call: Call, axis: int) -> Axis:
    size = call["input_width" if axis else "input_height"]
    span = call["dilation"][axis] * (call["kernel_size"][axis] - 1) + 1
    padding = call["padding"]
    before, after = padding[2 * axis : 2 * axis + 2] if len(padding) == 4 else (padding[axis], padding[axis])
    return Axis(size, span, call["stride"][axis], before, after)


def _slice_reads_all(call: Call) -> bool:
    """ttnn pads each slice's output to whole tiles, but not the input of one that needs no cutting."""
    slices, config = call["slice_config"], call["conv_config"]
    into_tiles = config is None or config.output_layout.name == "TILE"
    if slices is None or slices.num_slices < 2 or not into_tiles or _is_pointwise(call):
        return False
    height, width = _axis_of(call, 0), _axis_of(call, 1)
    if fills_tiles(width.outputs):
        return False
    if "Height" in slices.slice_type.name or "HEIGHT" in slices.slice_type.name:
        return height.has_slice_that_reads_all(slices.num_slices)
    return width.reads_all(width.slices(slices.num_slices, TILE)[-1])


def _folds_shards_off_the_tile_grid(call: Call) -> bool:
    config, axes = call["conv_config"], (_axis_of(call, 0), _axis_of(call, 1))
    if sharding_of(call.input) != "HEIGHT" or (config and config.enable_kernel_stride_folding is False):
        return False
    is_patchwise = tuple(call["kernel_size"]) == tuple(call["stride"]) != (1, 1) and max(call["dilation"]) == 1
    divides = not any((axis.size + axis.before + axis.after) % axis.stride for axis in axes)
    return is_patchwise and divides and not fills_tiles(call["batch_size"] * axes[0].outputs * axes[1].outputs)


def _widens_row_shards(call: Call) -> bool:
    """ttnn reshards them to whole tiles, and so runs into reshard-row-widths."""
    x, shards = call.input, shard_shape(call.input)
    if shards is None or is_tiled(x) or sharding_of(x) != "HEIGHT":
        return False
    return _is_pointwise(call) and not fills_tiles(shards[1])


def has_narrow_shards(x: TensorLike) -> bool:
    shards = shard_shape(x)
    return shards is not None and not is_tiled(x) and shards[1] == _NARROW_SHARD < x.shape[-1]


def _pools_split_rows_into_tiles(call: Call) -> bool:
    x, scheme = call.input, call["applied_shard_scheme"]
    if is_tiled(x) or not is_tiled(call.first_result) or x.shape[-1] <= TILE or fills_tiles(x.shape[-1]):
        return False
    if x.is_sharded():
        return sharding_of(x) != "HEIGHT"
    is_global = tuple(call["kernel_size"]) == (call["input_h"], call["input_w"]) and not any(call["padding"])
    if is_global and call.op == "avg_pool2d" and scheme is None:  # it runs as a sum
        return False
    if call["memory_config"] is None and call.first_result.is_sharded():
        return sharding_of(call.first_result) != "HEIGHT"
    return scheme is None or scheme.name != "HEIGHT_SHARDED"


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
        "conv-slice-reads-all",
        avoid="`conv2d` in slices, into tiles, where the width is off the tile grid and a slice reads the whole image",
        remedy="`conv.Conv2d`",
        probe="P6",
        case="slice_reads_all[20]",
        in_emulator="raises",
        ops=("conv2d",),
        when=_slice_reads_all,
    ),
    Rule(
        "conv-fold-adds-pixels",
        avoid="`conv2d` of height shards with a kernel equal to its stride, into pixels that do not fill their tiles:"
        " the result's shape counts the padding",
        remedy="`conv.Conv2d`, or `enable_kernel_stride_folding=False`",
        probe="P17",
        case="folded_shards[8]",
        in_emulator="raises",
        ops=("conv2d",),
        when=_folds_shards_off_the_tile_grid,
    ),
    Rule(
        "conv-narrow-row-shards",
        avoid="A 1x1 `conv2d` of row-major height shards whose width is off the tile grid, as a pool leaves them",
        remedy="`conv.Conv2d`",
        probe="P19",
        case="pointwise_of_row_shards[16]",
        also=("pointwise_of_row_shards[48]",),
        in_emulator="raises",
        ops=("conv2d",),
        when=_widens_row_shards,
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
        when=lambda call: has_narrow_shards(call.first_result),
        is_certain=lambda call: call["applied_shard_scheme"] is not None,
        reads_result=True,
    ),
    Rule(
        "pool-into-tiles",
        avoid="Pooling row-major input into tiles, with over 32 channels that do not fill theirs, unless"
        " it is sharded by height",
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
        remedy="`pool.max_pool2d`, which compares float32 slices",
        probe="P6",
        case="max_pool[3,1,1,tile,float32]",
        verdict="refused",
        in_emulator="refuses too",
    ),
]
