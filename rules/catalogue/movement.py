"""Rules about ops that only move values."""

import math

import numpy as np

from ttport.rules.calls import Call
from ttport.rules.rule import Rule
from ttport.rules.tensors import (
    TILE,
    fills_tiles,
    has_dtype,
    has_idle_block_columns,
    is_tiled,
    shard_shape,
    sharding_of,
)

_ALIGNED_FLOATS = 16  # 64 bytes


def _order_of_dimensions(call: Call) -> list[int]:
    rank = len(call.input.shape)
    if call.op == "permute":
        return [dim % rank for dim in call["dims"]]
    order = list(range(rank))
    first, second = call["dim1"] % rank, call["dim2"] % rank
    order[first], order[second] = second, first
    return order


def _moves_last_dimension_of_float32(call: Call) -> bool:
    order = _order_of_dimensions(call)
    last = len(order) - 1
    transposes_tiles = is_tiled(call.input) and order[-2:] == [last, last - 1]
    return has_dtype(call.input, "float32") and order[-1] != last and not transposes_tiles


def _joins_unaligned_float32_rows(call: Call) -> bool:
    parts = call["tensors"]
    rank = len(parts[0].shape)
    along_rows = len(parts) > 1 and call["dim"] % rank == rank - 1
    return along_rows and has_dtype(parts[0], "float32") and any(x.shape[-1] % _ALIGNED_FLOATS for x in parts)


def _fills_float32_rows(call: Call) -> bool:
    x = call.input
    only_widens = not np.any(call["padding"][:-1])
    if sharding_of(x) == "HEIGHT" and call.result.is_sharded() and only_widens:  # that has a kernel of its own
        return False
    return has_dtype(x, "float32") and not is_tiled(x) and call["value"] != 0 and bool(np.any(call["padding"]))


def _pads_wrongly_on_one_core(call: Call) -> bool:
    x = call.input
    if call["use_multicore"]:
        return False
    if not is_tiled(x):
        return any(before for before, _ in call["padding"])
    adds_tiles = tuple(call.result.padded_shape) != tuple(x.padded_shape)
    return has_dtype(x, "float32") and call["value"] != 0 and adds_tiles


def _splits_into_equal_shares_of_tiles(call: Call) -> bool:
    """ttnn then deals out whole tiles, padding and all."""
    x, rank = call.input, len(call.input.shape)
    sizes = set(np.ravel(call["split_size"]).tolist())
    if not is_tiled(x) or rank < 2 or call["dim"] % rank != rank - 1 or len(sizes) > 1:
        return False
    (size,) = sizes
    pieces, rest = divmod(x.shape[-1], size)
    if pieces < 2 or rest or fills_tiles(size) or min(x.shape[-2], x.shape[-1]) < 2 * TILE:
        return False
    return bool(x.padded_shape[-1] // TILE % pieces == 0)


def _joins_partly_filled_shards(call: Call) -> bool:
    *others, last = call["tensors"]
    rank = len(last.shape)
    along_width = call["dim"] % rank == rank - 1
    if call["dim"] % rank < rank - 2:
        return False
    for x in others:
        shards = shard_shape(x)
        if shards is None or sharding_of(x) == ("HEIGHT" if along_width else "WIDTH"):
            return False
        size = x.shape[-1] if along_width else math.prod(tuple(x.shape)[:-1])
        is_batched = not along_width and size > x.shape[-2]
        if is_batched or size % shards[1 if along_width else 0]:
            return True
    return False


def _slices_across_row_major_shards(call: Call) -> bool:
    x = call.input
    return (
        not is_tiled(x)
        and sharding_of(x) == "HEIGHT"
        and call.result.is_sharded()
        and call.result.shape[-1] < x.shape[-1]
    )


def _interleaves_idle_block_columns(call: Call) -> bool:
    return has_idle_block_columns(call.input) and not call.result.is_sharded()


def _changes_the_width_of_row_shards(call: Call) -> bool:
    x, result = call.input, call.result
    before, after = shard_shape(x), shard_shape(result)
    if before is None or after is None or is_tiled(x):
        return False
    return sharding_of(x) == sharding_of(result) == "HEIGHT" and before[1] != after[1]


def _overhangs_its_rows(call: Call) -> bool:
    x = call.input
    shards = shard_shape(x)
    return shards is not None and not is_tiled(x) and not call.result.is_sharded() and x.shape[-1] % shards[1] > 0


def _fills_column_major_blocks(call: Call) -> bool:
    x = call.input
    shards = x.memory_config().shard_spec
    is_padded = tuple(x.shape) != tuple(x.padded_shape)
    return is_padded and sharding_of(x) == "BLOCK" and shards is not None and shards.orientation.name == "COL_MAJOR"


def _fills_over_values(call: Call) -> bool:
    """With padding only to the right of shards that hold whole rows, a fill can miss, but can hit no value."""
    x = call.input
    shards = x.memory_config().shard_spec
    assert shards is not None
    is_beside_only = x.shape[-2] == x.padded_shape[-2] and shards.shape[1] >= x.padded_shape[-1]
    return not (is_beside_only and call.op == "fill_implicit_tile_padding")


RULES = [
    Rule(
        "pad-float32-value",
        avoid="`pad` of row-major float32 with anything but zero",
        remedy="`padding.pad`",
        probe="P2",
        case="pad[float32,row_major]",
        in_emulator="raises",
        ops=("pad",),
        when=_fills_float32_rows,
        reads_result=True,
    ),
    Rule(
        "pad-single-core",
        avoid="`pad` with `use_multicore=False`, of tiled float32 with anything but zero, or in front of rows",
        remedy="`padding.pad`",
        probe="P14",
        case="pad_on_one_core[float32,tile]",
        also=("pad_on_one_core[bfloat16,row_major]",),
        in_emulator="raises",
        ops=("pad",),
        when=_pads_wrongly_on_one_core,
        reads_result=True,
    ),
    Rule(
        "pad-empty-tensor",
        avoid="`pad` of an empty tensor with anything but zero",
        remedy="`padding.pad`",
        probe="P14",
        case="pad_empty",
        in_emulator="raises",
        ops=("pad",),
        when=lambda call: 0 in tuple(call.input.shape) and call["value"] != 0 and bool(np.any(call["padding"])),
    ),
    Rule(
        "split-deals-tiles",
        avoid="`split` of the last dimension into equal pieces off the tile grid: they come as whole tiles",
        remedy="`tensors.narrow`",
        probe="P14",
        case="split_width[100,50]",
        also=("split_width[180,60]",),
        in_emulator="raises",
        releases="<0.81.1",
        ops=("split",),
        when=_splits_into_equal_shares_of_tiles,
    ),
    Rule(
        "concat-partial-shards",
        avoid="`concat` along a sharded dimension, where a tensor but the last ends inside a shard or holds a batch",
        remedy="`tensors.concat`",
        probe="P13",
        case="concat_shards[BLOCK,96,3]",
        also=("concat_shards[*,96,*]",),
        in_emulator="raises",
        releases="<0.81.1",
        ops=("concat",),
        when=_joins_partly_filled_shards,
        is_certain=lambda call: sharding_of(call["tensors"][0]) == "BLOCK",  # ttnn gets some of the others right
    ),
    Rule(
        "slice-row-major-shards",
        avoid="`slice` of part of each row, from row-major height shards into shards",
        remedy="`tensors.narrow`",
        probe="P13",
        case="slice_shards[row_major]",
        in_emulator="raises",
        releases="<0.81.1",
        ops=("slice",),
        when=_slices_across_row_major_shards,
        reads_result=True,
    ),
    Rule(
        "idle-block-columns",
        avoid="Interleaving block shards whose grid has more cores along the width than there are blocks",
        remedy="`memory.interleaved`",
        probe="P13",
        case="interleave_blocks[3]",
        in_emulator="raises",
        releases="<0.81.1",
        ops=("to_memory_config", "sharded_to_interleaved"),
        when=_interleaves_idle_block_columns,
        reads_result=True,
    ),
    Rule(
        "reshard-row-widths",
        avoid="Moving row-major height shards into height shards of another width: the rows run together",
        remedy="`memory.interleaved` first",
        probe="P19",
        case="reshard_rows[32]",
        in_emulator="raises",
        ops=("to_memory_config", "reshard"),
        when=_changes_the_width_of_row_shards,
        reads_result=True,
    ),
    Rule(
        "overhanging-row-shards",
        avoid="Interleaving row-major shards that overhang their rows: the result keeps that padding, and `reshape`"
        " takes it for values",
        remedy="`memory.interleaved`",
        probe="P13",
        case="reshape_after_shards[40]",
        in_emulator="warns",
        releases="<0.81.1",
        ops=("to_memory_config", "sharded_to_interleaved"),
        when=_overhangs_its_rows,
        reads_result=True,
    ),
    Rule(
        "fill-column-major-shards",
        avoid="Reductions, `pad` or `fill_implicit_tile_padding` on block shards in column-major order, with tile"
        " padding: they overwrite values of their input",
        remedy="`tensors.zero_padding`, or `memory.interleaved` first",
        probe="P13",
        case="padded_blocks[fill,COL]",
        also=("padded_blocks[*,COL]",),
        in_emulator="raises",
        ops=("fill_implicit_tile_padding", "pad", "sum", "mean", "max", "min", "var", "std"),
        when=_fills_column_major_blocks,
        is_certain=_fills_over_values,
    ),
    Rule(
        "float32-permute",
        avoid="`permute` or row-major `transpose` that moves the last dimension of float32",
        remedy="`tensors.permute`",
        probe="P2",
        case="permute[float32,row_major,0x2x3x1]",
        also=("permute[float32,*]", "transpose[float32,row_major]"),
        releases="<0.81.1",
        ops=("permute", "transpose"),
        when=_moves_last_dimension_of_float32,
    ),
    Rule(
        "float32-concat",
        avoid="`concat` of float32 along an unaligned last dimension",
        remedy="`tensors.concat`",
        probe="P2",
        case="concat[float32,row_major,-1]",
        also=("concat[float32,tile,-1]",),
        releases="<0.81.1",
        ops=("concat",),
        when=_joins_unaligned_float32_rows,
    ),
]
