"""Rules about softmax, norms, reductions and attention."""

import math

import numpy as np

from ttport.rules.calls import Call
from ttport.rules.rule import Rule
from ttport.rules.tensors import fills_tiles, has_dtype, is_tiled

_ATTENTION = ("transformer.scaled_dot_product_attention",)
_SHARING_AN_EXPONENT = 16
_EXP_UNDERFLOWS = -80  # below this, values that still have weight are lost
_HUGE = 1e30
_HIDDEN = -1e4  # a mask below this leaves a key no weight


def _attends_to_padding(call: Call) -> bool:
    mask = call["attn_mask"]
    if mask is None or fills_tiles(mask.shape[-1]):
        return False
    if call.read_padded is None:
        return True
    queries, keys = tuple(mask.shape)[-2:]
    return bool((call.read_padded(mask)[..., :queries, keys:] > _HIDDEN).any())


def _has_huge_key_padding(call: Call) -> bool:
    """The score of such a key overflows, and then no mask hides it."""
    if call.read_padded is None:
        return False
    keys = call["input_tensor_k"]
    padding = call.read_padded(keys)[..., keys.shape[-2] :, :]
    return not (np.abs(padding) < _HUGE).all()


def _has_infinite_padding(call: Call) -> bool:
    x = call.input
    rank = len(x.shape)
    if call.read_padded is None or not is_tiled(x) or call["dim"] % rank != rank - 1:
        return False
    height, width = (1, *x.shape)[-2:]
    return not (call.read_padded(x)[..., :height, width:] < np.inf).all()


def _underflows_beside_padding(call: Call) -> bool:
    x = call.input
    axis, rank = call["dim"] % max(len(x.shape), 1), len(x.shape)
    takes_general_kernel = axis == rank - 2 or (axis == rank - 1 and rank > 4)
    if call.read_padded is None or not takes_general_kernel or fills_tiles(x.shape[axis]):
        return False
    values = call.read_padded(x)[..., : x.shape[-2], : x.shape[-1]]
    largest = values.max(axis, initial=-np.inf)
    return bool((np.isfinite(largest) & (largest < _EXP_UNDERFLOWS)).any())


def _has_partly_filled_tiles(call: Call) -> bool:
    return not fills_tiles(math.prod(tuple(call.input.shape)[1:3]))


def _has_infinity_beside_block_values(call: Call) -> bool:
    """ttnn fills the padding with infinity, which takes the exponent that 16 neighbours share."""
    x = call.input
    if not x.dtype.name.endswith("_B") or len(x.shape) < 2:
        return False
    along_rows = call["dim"] in (-1, len(x.shape) - 1)
    is_transposed = call.op == "min" and along_rows
    return bool(x.shape[-1] % _SHARING_AN_EXPONENT or (is_transposed and x.shape[-2] % _SHARING_AN_EXPONENT))


RULES = [
    Rule(
        "attention-mask-padding",
        avoid="`scaled_dot_product_attention` with a mask, over keys that do not fill their tiles",
        remedy="`attention.attention`",
        probe="P8",
        case="masked[default,40]",
        also=("masked[*,40]",),
        in_emulator="raises",
        ops=_ATTENTION,
        when=_attends_to_padding,
    ),
    Rule(
        "attention-key-padding",
        avoid="`scaled_dot_product_attention` with NaN, infinity or values above 1e30 in the keys' tile padding",
        remedy="`attention.attention`",
        probe="P19",
        case="attention_with_dirty_keys[inf]",
        also=("attention_with_dirty_keys[*]",),
        in_emulator="raises",
        ops=_ATTENTION,
        when=_has_huge_key_padding,
    ),
    Rule(
        "attention-approximates",
        avoid="`scaled_dot_product_attention`, which approximates the exponential even at HiFi4",
        remedy="`attention.attention`",
        probe="P8",
        case="unmasked[default,300]",
        verdict="lossy",
        ops=_ATTENTION,
    ),
    Rule(
        "softmax-infinite-padding",
        avoid="`softmax` with infinity or NaN in the tile padding",
        remedy="`norm.softmax`",
        probe="P3",
        case="softmax[inf]",
        in_emulator="raises",
        ops=("softmax", "softmax_in_place"),
        when=_has_infinite_padding,
    ),
    Rule(
        "softmax-zero-padding",
        avoid="`softmax` down columns, or of rank 5, over values that are all under -80 and do not fill their tiles",
        remedy="`norm.softmax`, along the last dimension",
        probe="P19",
        case="softmax_of_negatives[1x1x49x8,-2,-100]",
        in_emulator="raises",
        ops=("softmax",),
        when=_underflows_beside_padding,
    ),
    Rule(
        "softmax-defaults",
        avoid="`softmax` with default settings, which approximates the exponential; on 0.76.0 a row of 9,000 is"
        " 11% off",
        remedy="`norm.softmax`",
        probe="P7",
        case="softmax[default,bfloat16,300]",
        also=("other_softmax[1x1x32x9000,-1]",),
        verdict="lossy",
        ops=("softmax",),
        when=lambda call: call["compute_kernel_config"] is None,
    ),
    Rule(
        "group-norm-padding",
        avoid="`group_norm` over rows that do not fill their tiles",
        remedy="`norm.GroupNorm`",
        probe="P7",
        case="group_norm[40]",
        in_emulator="raises",
        releases="<0.81.1",
        ops=("group_norm",),
        when=_has_partly_filled_tiles,
    ),
    Rule(
        "block-format-extremes",
        avoid="`max` or `min` of `bfloat8_b` off the tile grid: the values beside the padding count as zero",
        remedy="`tensors.cast` to `bfloat16` first",
        probe="P14",
        case="extreme_of_bfloat8[min,40x50,2]",
        also=("extreme_of_bfloat8[*]",),
        in_emulator="raises",
        ops=("max", "min"),
        when=_has_infinity_beside_block_values,
    ),
    Rule(
        "float32-max",
        avoid="`max` of float32, which keeps 11 bits",
        remedy="`topk.top_values`",
        probe="P7",
        case="reduce[max,float32,-1]",
        releases="<0.81.1",
        ops=("max",),
        when=lambda call: has_dtype(call.input, "float32"),
    ),
]
