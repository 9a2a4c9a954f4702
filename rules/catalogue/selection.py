"""Rules about sorting, and picking by index."""

from ttport.rules.calls import Call
from ttport.rules.rule import Rule
from ttport.rules.tensors import fills_tiles, is_in_l1, is_tiled

_WIDE_ROW = 2048


def _gathers_wide_rows(call: Call) -> bool:
    return not is_tiled(call.input) and call["index"].shape[-1] >= _WIDE_ROW


def _mixes_memories(call: Call) -> bool:
    table = call["weight"]
    return is_in_l1(call.input) and not is_in_l1(table) and not fills_tiles(table.shape[-1])


RULES = [
    Rule(
        "sort-ties",
        avoid="The indices of `sort` or `topk` where keys are tied",
        remedy="`topk.topk`",
        probe="P10",
        case="order_of_ties[float32,False]",
        also=("order_of_ties[*,False]",),
        in_emulator="warns",
    ),
    Rule(
        "gather-row-major",
        avoid="`gather` on wide row-major tensors: it reads misaligned memory",
        remedy="`gather.gather`",
        probe="P10",
        case="gather[bfloat16,row_major,2048]",
        verdict="crashed",
        in_emulator="raises",
        ops=("gather",),
        when=_gathers_wide_rows,
    ),
    Rule(
        "embedding-l1-index",
        avoid="`embedding` with indices in L1 and a table in DRAM whose rows do not fill tiles: it reads misaligned"
        " memory",
        remedy="`gather.rows`",
        probe="P10",
        case="narrow_embedding[L1]",
        verdict="crashed",
        in_emulator="raises",
        ops=("embedding",),
        when=_mixes_memories,
    ),
    Rule(
        "topk-float32",
        avoid="`topk` of float32",
        remedy="`topk.topk`",
        probe="P10",
        case="top_values[float32]",
        verdict="refused",
        in_emulator="refuses too",
        releases="<0.81.1",
    ),
    Rule(
        "nms-rounds",
        avoid="Trusting a fixed number of suppression rounds",
        remedy="`nms.device_nms`, whose `read` finishes such a list on the host",
        probe="P12",
        case="suppression_rounds[chain,8]",
    ),
]
