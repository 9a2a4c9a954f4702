"""Rules about products on the matrix unit."""

from ttport.rules.calls import Call
from ttport.rules.rule import Rule
from ttport.rules.tensors import has_dtype


def _sums_in_bfloat16_by_default(call: Call) -> bool:
    return call["compute_kernel_config"] is None and not has_dtype(call.result, "float32")


def _has_hifi4_and_float32(call: Call) -> bool:
    config = call["compute_config" if call.op == "conv2d" else "compute_kernel_config"]
    return config is not None and config.fp32_dest_acc_en and config.math_fidelity.name == "HiFi4"


RULES = [
    Rule(
        "wormhole-cancellation",
        avoid="HiFi4 with the float32 accumulator: a sum that cancels to minus one unit becomes huge",
        remedy="`linear.matmul`, whose HiFi3 makes it rare",
        probe="P5",
        case="cancellation[HiFi4+fp32]",
        arch="wormhole",
        ops=("matmul", "linear", "conv2d"),
        when=_has_hifi4_and_float32,
    ),
    Rule(
        "bfloat16-accumulator",
        avoid="`matmul` with default settings, which sums in bfloat16",
        remedy="`linear.matmul`, `linear.Linear`",
        probe="P5",
        case="fidelity[default]",
        verdict="lossy",
        ops=("matmul", "linear"),
        when=_sums_in_bfloat16_by_default,
        reads_result=True,
    ),
    Rule(
        "matmul-rounds-coordinates",
        avoid="Picking float32 rows with a one-hot `matmul`, which keeps 10 bits",
        remedy="`gather.select`",
        probe="P12",
        case="select_by_matmul[HiFi4+fp32]",
    ),
]
