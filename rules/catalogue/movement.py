"""Rules about ops that only move values."""

import numpy as np

from ttport.rules.calls import Call
from ttport.rules.rule import Rule
from ttport.rules.tensors import has_dtype, is_tiled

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
    return has_dtype(x, "float32") and not is_tiled(x) and call["value"] != 0 and bool(np.any(call["padding"]))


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
