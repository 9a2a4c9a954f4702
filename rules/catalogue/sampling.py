"""Rules about ``grid_sample`` and deformable attention."""

from ttport.rules.calls import Call
from ttport.rules.rule import Rule
from ttport.rules.tensors import has_dtype


def _has_bfloat16_grid(call: Call) -> bool:
    return has_dtype(call["grid"], "bfloat16") and not call["use_precomputed_grid"]


RULES = [
    Rule(
        "bfloat16-grid",
        avoid="`grid_sample` with a `bfloat16` grid",
        remedy="float32; `grid_sample.grid_sample` refuses others",
        probe="P9",
        case="fractional_points[bfloat16,128,default]",
        also=("fractional_points[bfloat16,*]",),
        ops=("grid_sample",),
        when=_has_bfloat16_grid,
    ),
    Rule(
        "fused-deformable-attention",
        avoid="ttnn's fused deformable attention, which takes `bfloat16` locations",
        remedy="`deformable_attention.DeformableAttention`",
        probe="P9",
        case="deformable_attention[53]",
        also=("fused_msda[*]",),
        in_emulator="does not model the op",
        ops=(
            "experimental.multi_scale_deformable_attn",
            "experimental.fused_msda",
            "experimental.fused_msda_from_offsets",
        ),
    ),
    Rule(
        "grid-sample-float32-input",
        avoid="`grid_sample` of a float32 input",
        remedy="`sampler.precise_sample`",
        probe="P9",
        case="float32_input[default]",
        also=("float32_input[*]",),
        in_emulator="raises",
        releases="<0.81.1",
        ops=("grid_sample",),
        when=lambda call: has_dtype(call.input, "float32"),
    ),
    Rule(
        "grid-sample-whole-pixels",
        avoid="Expecting copies from `grid_sample` at pixel centres, unless the size is a power of two",
        remedy="`grid_sample.warp_affine`",
        probe="P9",
        case="identity[53]",
    ),
    Rule(
        "grid-sample-weights",
        avoid="Needing better than 0.4% from `grid_sample`, which truncates its weights to `bfloat16`",
        remedy="`sampler.precise_sample`",
        probe="P9",
        case="fractional_points[float32,53,default]",
        verdict="lossy",
    ),
    Rule(
        "grid-sample-channels",
        avoid="`grid_sample` with channels that are not a multiple of 32",
        remedy="`grid_sample.sample`",
        probe="P9",
        case="options[80,bilinear]",
        verdict="refused",
        in_emulator="refuses too",
    ),
    Rule(
        "grid-sample-nearest",
        avoid='`grid_sample` with `mode="nearest"` and an ordinary grid',
        remedy="`grid_sample.FixedSampler` at whole pixels",
        probe="P9",
        case="options[32,nearest]",
        verdict="refused",
        in_emulator="refuses too",
    ),
]
