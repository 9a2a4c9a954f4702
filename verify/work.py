"""Counting the matrix unit's work in matmuls, convolutions and attention, from the calls that ask for it."""

import math
from collections import defaultdict
from dataclasses import dataclass

from PIL.Image import Image

from ttport.common.precision import FIDELITIES, Plan
from ttport.common.tensors import Device, api
from ttport.models.port import Port
from ttport.models.run import Session
from ttport.targets.calls import Call, intercepted


@dataclass(frozen=True)
class Work:
    """Tile padding and the keys that a causal mask hides are not counted.

    Zeros that the device multiplies are: between a convolution's groups, and between a transposed one's pixels.
    """

    multiply_adds: int = 0
    times_phases: int = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(self.multiply_adds + other.multiply_adds, self.times_phases + other.times_phases)

    @property
    def share_of_hifi4(self) -> float:
        return self.times_phases / (len(FIDELITIES) * self.multiply_adds or 1)


def _of_matmul(call: Call) -> Work:
    if call.op == "addmm":
        left, right = call.argument(1, "mat1_tensor"), call.argument(2, "mat2_tensor")
    else:
        left, right = call.argument(0, "input_tensor_a"), call.argument(1, "input_tensor_b")
    inner = left.shape[-2 if call.options.get("transpose_a") else -1]
    formats = {left.dtype.name, right.dtype.name}
    is_configured = any(call.options.get(name) is not None for name in ("program_config", "core_grid"))
    if formats == {"FLOAT32"}:
        by_default = "HiFi3" if left.device().arch().name == "WORMHOLE_B0" else "HiFi4"
    elif is_configured or formats <= {"BFLOAT8_B", "BFLOAT4_B"}:
        by_default = "LoFi"
    else:
        by_default = "HiFi2"
    return _at_fidelity(call, math.prod(call.first_result.shape) * inner, by_default)


def _of_convolution(call: Call) -> Work:
    kernel = call.options["kernel_size"]
    taps = kernel if call.op == "conv1d" else math.prod(kernel)
    *pixels, _ = call.first_result.shape  # its channels may be padded
    return _at_fidelity(
        call, math.prod(pixels) * call.options["out_channels"] * taps * call.options["in_channels"], "HiFi4"
    )


def _of_attention(call: Call) -> Work:
    batch, heads, queries, width = call.argument(0, "input_tensor_q").shape
    *_, keys, value_width = call.argument(2, "input_tensor_v").shape
    pairs = queries * (queries + 1) // 2 if call.options.get("is_causal", True) else queries * keys
    return _at_fidelity(call, batch * heads * pairs * (width + value_width), "HiFi2")


def _at_fidelity(call: Call, multiply_adds: int, by_default: str) -> Work:
    config = call.options.get("compute_kernel_config") or call.options.get("compute_config")
    fidelity = config.math_fidelity.name if config else by_default
    phases = FIDELITIES.index(fidelity) + 1
    return Work(multiply_adds, multiply_adds * phases)


OPS = {
    "matmul": _of_matmul,
    "linear": _of_matmul,
    "addmm": _of_matmul,
    "conv1d": _of_convolution,
    "conv2d": _of_convolution,
    "conv_transpose2d": _of_convolution,
    "scaled_dot_product_attention": _of_attention,
}


def work_of(call: Call) -> Work:
    """Of a call of one of ``OPS``."""
    return OPS[call.op](call)


def work_by_layer(port: Port, device: Device, image: Image, plan: Plan | None = None) -> dict[str, Work]:
    """In the order of running. Work counts towards the next layer that ends, or else towards the name ""."""
    totals = defaultdict[str, Work](Work)
    pending: list[Work] = []

    def book(name: str) -> None:
        totals[name] = sum(pending, totals[name])
        pending.clear()

    with intercepted(api(device), lambda call: pending.append(work_of(call)), OPS):
        Session(port, device, plan=plan, inspector=lambda layer, _: book(layer.name))(image)
    book("")
    return dict(totals)
