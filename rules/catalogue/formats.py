"""Rules about number formats, casts and tile padding."""

import ml_dtypes
import numpy as np

from ttport.rules.calls import Call
from ttport.rules.rule import Rule
from ttport.rules.tensors import has_dtype


def _casts_floats_to_uint16(call: Call) -> bool:
    return call["dtype"].name == "UINT16" and "INT" not in call.input.dtype.name


def _rounds_its_scalar(call: Call) -> bool:
    other = call["input_tensor_b"]
    if not has_dtype(call.input, "bfloat16") or not isinstance(other, int | float | np.number):
        return False
    return bool(float(ml_dtypes.bfloat16(other)) != other)


RULES = [
    Rule(
        "dirty-padding",
        avoid="Assuming zeros in the tile padding after `exp`, `slice`, `reshape`, `softmax` or a broadcast",
        remedy="`tensors.zero_padding`",
        probe="P3",
        case="padding_after[exp]",
        also=("padding_after[*]",),
    ),
    Rule(
        "block-format-padding",
        avoid="A cast to `bfloat8_b` with large values in the tile padding",
        remedy="`tensors.cast`",
        probe="P3",
        case="cast_to_bfloat8",
    ),
    Rule(
        "uint16-cast-rounds",
        avoid="`typecast` to `uint16`, which rounds where torch truncates",
        remedy="`tensors.cast`",
        probe="P1",
        case="cast_to_integer[bfloat16,uint16]",
        also=("cast_to_integer[*,uint16]",),
        ops=("typecast",),
        when=_casts_floats_to_uint16,
    ),
    Rule(
        "nan-becomes-infinity",
        avoid="NaN in `bfloat16`: any op that computes turns it into a number or infinity",
        remedy="float32; `tensors.upload` refuses it",
        probe="P1",
        case="not_a_number",
    ),
    Rule(
        "scalar-is-rounded",
        avoid="Comparing `bfloat16` with a scalar, which is rounded first",
        remedy="`tensors.compare`",
        probe="P4",
        case="below_threshold[bfloat16]",
        ops=("lt", "le", "gt", "ge"),
        when=_rounds_its_scalar,
    ),
    Rule(
        "bfloat16-coordinates",
        avoid="Pixel coordinates in `bfloat16`",
        remedy="float32; `boxes.box_iou` refuses others",
        probe="P12",
        case="iou[bfloat16]",
    ),
]
