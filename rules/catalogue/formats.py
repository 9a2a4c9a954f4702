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


def _fuses_hardswish(call: Call) -> bool:
    if call.op == "conv2d":
        fused = [getattr(call["conv_config"], "activation", None)]
    else:
        lists = ("activations", "input_tensor_a_activations", "input_tensor_b_activations")
        fused = [activation for name in lists for activation in call[name] or ()]
    types = [getattr(activation, "op_type", activation) for activation in fused]
    return any(getattr(kind, "name", None) == "HARDSWISH" for kind in types)


def _mixes_bfloat16_and_bfloat8(call: Call) -> bool:
    inputs = [x for name, x in call.arguments.items() if hasattr(x, "layout") and name != "output_tensor"]
    return {"BFLOAT16", "BFLOAT8_B"} <= {x.dtype.name for x in inputs}


def _divides_integers_by_a_scalar(call: Call) -> bool:
    return has_dtype(call.input, "int32") and isinstance(call["input_tensor_b"], int | float | np.number)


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
        "bitcast-cuts-float32",
        avoid="`bitcast` of integers to `float32`, which clears the last 13 bits",
        remedy="view the bits as floats on the host",
        probe="P19",
        case="bitcast[int32,float32]",
        also=("bitcast[uint32,float32]",),
        ops=("bitcast",),
        when=lambda call: call["dtype"].name == "FLOAT32" and "INT" in call.input.dtype.name,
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
        "fused-hardswish-is-dropped",
        avoid="`HARDSWISH` as the activation of a convolution or of a binary op, which is left out",
        remedy="`ttnn.hardswish` on the result",
        probe="P15",
        case="hardswish_after_add",
        also=("after_convolution[HARDSWISH,*]",),
        in_emulator="raises",
        releases="<0.81.1",
        ops=("conv2d", "add", "add_", "subtract", "subtract_", "multiply", "multiply_", "divide", "divide_"),
        when=_fuses_hardswish,
    ),
    Rule(
        "logic-on-mixed-formats",
        avoid="`where` or `logical_and` on `bfloat16` and `bfloat8_b` together",
        remedy="`tensors.cast` them to one format",
        probe="P15",
        case="where_by_other_format[bfloat8_b,bfloat16]",
        also=("where_by_other_format[bfloat16,bfloat8_b]", "other_formats[logical_and,*]"),
        in_emulator="raises",
        releases="<0.81.1",
        ops=("where", "logical_and", "logical_and_"),
        when=_mixes_bfloat16_and_bfloat8,
    ),
    Rule(
        "integer-remainder-by-scalar",
        avoid="`remainder` of `int32` by a scalar",
        remedy="A tensor as the divisor",
        probe="P15",
        case="unary_of_integers[remainder,int32]",
        in_emulator="raises",
        releases="<0.81.1",
        ops=("remainder",),
        when=_divides_integers_by_a_scalar,
    ),
    Rule(
        "bfloat16-coordinates",
        avoid="Pixel coordinates in `bfloat16`",
        remedy="float32; `boxes.box_iou` refuses others",
        probe="P12",
        case="iou[bfloat16]",
    ),
]
