"""What the probes found: one rule for each finding. PROBES.md is generated from this list."""

import re
from dataclasses import KW_ONLY, dataclass

from ttport.rules.errors import DeviceDefectError
from ttport.rules.platforms import Platform

REPRODUCES, RAISES, REFUSES, LACKS_OP = "gives the same bits", "raises", "refuses too", "does not model the op"
WARNS = "warns"


@dataclass(frozen=True)
class Rule:
    id: str
    avoid: str
    remedy: str
    probe: str
    case: str  # the one that shows it best
    _: KW_ONLY
    also: tuple[str, ...] = ()  # other cases of the same fault; * stands for any text
    verdict: str = "silently wrong"
    in_emulator: str = REPRODUCES
    arch: str | None = None
    release: str | None = None

    def applies(self, platform: Platform) -> bool:
        """On an unrecorded release, nothing is known to be fixed."""
        return self.arch in (None, platform.arch) and (
            self.release in (None, platform.release) or not platform.recorded
        )

    def covers(self, case: str) -> bool:
        return any(re.fullmatch(re.escape(name).replace(r"\*", ".*"), case) for name in (self.case, *self.also))

    def enforce(self, platform: Platform, broken: object) -> None:
        if broken and self.applies(platform):
            raise DeviceDefectError(self.id, f"the device gives garbage for: {self.avoid}. Instead: {self.remedy}")


MASK_PADDING = Rule(
    "attention-mask-padding",
    "`scaled_dot_product_attention` with a mask, over keys that do not fill their tiles",
    "`attention.attention`",
    "P8",
    "masked[default,40]",
    also=("masked[*,40]",),
    in_emulator=RAISES,
)
SOFTMAX_PADDING = Rule(
    "softmax-infinite-padding",
    "`softmax` with infinity or NaN in the tile padding",
    "`norm.softmax`",
    "P3",
    "softmax[inf]",
    in_emulator=RAISES,
)
IDLE_CORES = Rule(
    "conv-idle-cores",
    "`conv2d` on a `core_grid` with rows that get no pixels: it overwrites other tensors",
    "`conv.Conv2d`",
    "P6",
    "neighbours_in_memory[8]",
    release="0.76.0",
    in_emulator=RAISES,
)
NARROW_POOL_SHARDS = Rule(
    "pool-narrow-shards",
    "Pooling into row-major shards of 16 channels, as ttnn does for small images: it overwrites the next tensor in L1",
    "`pool.max_pool2d`, or `output_layout=TILE_LAYOUT`. Only `ttport check` sees it where ttnn picks the sharding",
    "P6",
    "neighbours_of_a_pool[WIDTH]",
    in_emulator=RAISES,
)
POOL_INTO_TILES = Rule(
    "pool-into-tiles",
    "Pooling row-major input into tiles, with over 32 channels that do not fill theirs, unless it is height-sharded",
    "`pool.max_pool2d`",
    "P6",
    "pool_into_tiles[row_major]",
    in_emulator=RAISES,
)
PAD_VALUE = Rule(
    "pad-float32-value",
    "`pad` of row-major float32 with anything but zero",
    "`padding.pad`",
    "P2",
    "pad[float32,row_major]",
    in_emulator=RAISES,
)
SORT_TIES = Rule(
    "sort-ties",
    "The indices of `sort` or `topk` where keys are tied",
    "`topk.topk`",
    "P10",
    "order_of_ties[float32,False]",
    also=("order_of_ties[*,False]",),
    in_emulator=WARNS,
)
ROW_MAJOR_GATHER = Rule(
    "gather-row-major",
    "`gather` on wide row-major tensors: it reads misaligned memory",
    "`gather.gather`",
    "P10",
    "gather[bfloat16,row_major,2048]",
    verdict="crashed",
    in_emulator=RAISES,
)
L1_INDEX = Rule(
    "embedding-l1-index",
    "`embedding` with indices in L1 and a table in DRAM whose rows do not fill tiles: it reads misaligned memory",
    "`gather.rows`",
    "P10",
    "narrow_embedding[L1]",
    verdict="crashed",
    in_emulator=RAISES,
)
FLOAT32_SAMPLES = Rule(
    "grid-sample-float32-input",
    "`grid_sample` of a float32 input",
    "`sampler.precise_sample`",
    "P9",
    "float32_input[default]",
    also=("float32_input[*]",),
    release="0.76.0",
    in_emulator=RAISES,
)
GROUP_NORM_PADDING = Rule(
    "group-norm-padding",
    "`group_norm` over rows that do not fill their tiles",
    "`norm.GroupNorm`",
    "P7",
    "group_norm[40]",
    release="0.76.0",
    in_emulator=RAISES,
)

RULES = [
    MASK_PADDING,
    SOFTMAX_PADDING,
    IDLE_CORES,
    NARROW_POOL_SHARDS,
    POOL_INTO_TILES,
    PAD_VALUE,
    GROUP_NORM_PADDING,
    Rule(
        "dirty-padding",
        "Assuming zeros in the tile padding after `exp`, `slice`, `reshape`, `softmax` or a broadcast",
        "`tensors.zero_padding`",
        "P3",
        "padding_after[exp]",
        also=("padding_after[*]",),
    ),
    Rule(
        "block-format-padding",
        "A cast to `bfloat8_b` with large values in the tile padding",
        "`tensors.cast`",
        "P3",
        "cast_to_bfloat8",
    ),
    Rule(
        "uint16-cast-rounds",
        "`typecast` to `uint16`, which rounds where torch truncates",
        "`tensors.cast`",
        "P1",
        "cast_to_integer[bfloat16,uint16]",
        also=("cast_to_integer[*,uint16]",),
    ),
    Rule(
        "nan-becomes-infinity",
        "NaN in `bfloat16`: any op that computes turns it into a number or infinity",
        "float32; `tensors.upload` refuses it",
        "P1",
        "not_a_number",
    ),
    Rule(
        "scalar-is-rounded",
        "Comparing `bfloat16` with a scalar, which is rounded first",
        "`tensors.compare`",
        "P4",
        "below_threshold[bfloat16]",
    ),
    Rule(
        "float32-permute",
        "`permute` or row-major `transpose` that moves the last dimension of float32",
        "`tensors.permute`",
        "P2",
        "permute[float32,row_major,0x2x3x1]",
        also=("permute[float32,*]", "transpose[float32,row_major]"),
        release="0.76.0",
    ),
    Rule(
        "float32-concat",
        "`concat` of float32 along an unaligned last dimension",
        "`tensors.concat`",
        "P2",
        "concat[float32,row_major,-1]",
        also=("concat[float32,tile,-1]",),
        release="0.76.0",
    ),
    Rule(
        "float32-max",
        "`max` of float32, which keeps 11 bits",
        "`topk.top_values`",
        "P7",
        "reduce[max,float32,-1]",
        release="0.76.0",
    ),
    Rule(
        "wormhole-cancellation",
        "HiFi4 with the float32 accumulator: a sum that cancels to minus one unit becomes huge",
        "`linear.matmul`, whose HiFi3 makes it rare",
        "P5",
        "cancellation[HiFi4+fp32]",
        arch="wormhole",
    ),
    Rule(
        "bfloat16-accumulator",
        "`matmul` with default settings, which sums in bfloat16",
        "`linear.matmul`, `linear.Linear`",
        "P5",
        "fidelity[default]",
        verdict="lossy",
    ),
    Rule(
        "conv-defaults",
        "`conv2d` with default settings, which sums in bfloat16",
        "`conv.Conv2d`",
        "P6",
        "default_settings[64x64,tile]",
        verdict="lossy",
    ),
    Rule(
        "softmax-defaults",
        "`softmax` with default settings, which approximates the exponential; on 0.76.0 a row of 9,000 is 11% off",
        "`norm.softmax`",
        "P7",
        "softmax[default,bfloat16,300]",
        also=("other_softmax[1x1x32x9000,-1]",),
        verdict="lossy",
    ),
    Rule(
        "attention-approximates",
        "`scaled_dot_product_attention`, which approximates the exponential even at HiFi4",
        "`attention.attention`",
        "P8",
        "unmasked[default,300]",
        verdict="lossy",
    ),
    Rule(
        "pool-float32",
        "`max_pool2d` of float32",
        "bfloat16; `pool.max_pool2d` says so",
        "P6",
        "max_pool[3,1,1,tile,float32]",
        verdict="refused",
        in_emulator=REFUSES,
    ),
    SORT_TIES,
    ROW_MAJOR_GATHER,
    L1_INDEX,
    Rule(
        "topk-float32",
        "`topk` of float32",
        "`topk.topk`",
        "P10",
        "top_values[float32]",
        verdict="refused",
        in_emulator=REFUSES,
        release="0.76.0",
    ),
    Rule(
        "bfloat16-coordinates",
        "Pixel coordinates in `bfloat16`",
        "float32; `boxes.box_iou` refuses others",
        "P12",
        "iou[bfloat16]",
    ),
    Rule(
        "matmul-rounds-coordinates",
        "Picking float32 rows with a one-hot `matmul`, which keeps 10 bits",
        "`gather.select`",
        "P12",
        "select_by_matmul[HiFi4+fp32]",
    ),
    Rule(
        "nms-rounds",
        "Trusting a fixed number of suppression rounds",
        "`nms.device_nms`, whose result says if it converged",
        "P12",
        "suppression_rounds[chain,8]",
    ),
    Rule(
        "bfloat16-grid",
        "`grid_sample` with a `bfloat16` grid",
        "float32; `grid_sample.grid_sample` refuses others",
        "P9",
        "fractional_points[bfloat16,128,default]",
        also=("fractional_points[bfloat16,*]",),
    ),
    Rule(
        "fused-deformable-attention",
        "ttnn's fused deformable attention, which takes `bfloat16` locations",
        "`deformable_attention.DeformableAttention`",
        "P9",
        "deformable_attention[53]",
        also=("fused_msda[*]",),
        in_emulator=LACKS_OP,
    ),
    FLOAT32_SAMPLES,
    Rule(
        "grid-sample-whole-pixels",
        "Expecting copies from `grid_sample` at pixel centres, unless the size is a power of two",
        "`grid_sample.warp_affine`",
        "P9",
        "identity[53]",
    ),
    Rule(
        "grid-sample-weights",
        "Needing better than 0.4% from `grid_sample`, which truncates its weights to `bfloat16`",
        "`sampler.precise_sample`",
        "P9",
        "fractional_points[float32,53,default]",
        verdict="lossy",
    ),
    Rule(
        "grid-sample-channels",
        "`grid_sample` with channels that are not a multiple of 32",
        "`grid_sample.sample`",
        "P9",
        "options[80,bilinear]",
        verdict="refused",
        in_emulator=REFUSES,
    ),
    Rule(
        "grid-sample-nearest",
        '`grid_sample` with `mode="nearest"` and an ordinary grid',
        "`grid_sample.FixedSampler` at whole pixels",
        "P9",
        "options[32,nearest]",
        verdict="refused",
        in_emulator=REFUSES,
    ),
]
