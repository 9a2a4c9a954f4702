"""P3: tile padding."""

import numpy as np

from ttport.probes import Outcome, Probe, Rig
from ttport.probes.kit import references
from ttport.targets.transfer import to_numpy

probe = Probe("P3", "Tile padding", "What lies in a tile's padding never reaches a result.")
FILLS = (1000.0, np.inf)


@probe.case("upload", "exp", "slice", "reshape", "softmax", "transpose", "add", tolerance=0)
def padding_after(t: Rig, op: str) -> Outcome:
    """Which ops leave something other than zero in the padding of a 20 x 20 result?"""
    ttnn, x = t.ttnn, t.normal(1, 1, 20, 20)
    result = {  # type: ignore[no-untyped-call]
        "upload": lambda: t.up(x),
        "exp": lambda: ttnn.exp(t.up(x)),
        "slice": lambda: ttnn.slice(t.up(t.normal(1, 1, 32, 32)), (0, 0, 0, 0), (1, 1, 20, 20)),
        "reshape": lambda: ttnn.reshape(t.up(x.reshape(1, 1, 10, 40)), (1, 1, 20, 20)),
        "softmax": lambda: ttnn.softmax(t.up(x), -1, compute_kernel_config=t.config("HiFi4+fp32")),
        "transpose": lambda: ttnn.transpose(t.dirty(x, 3.0), -2, -1),
        "add": lambda: ttnn.add(t.up(x), t.up(x[:, :, :1])),
    }[op]()
    padding = to_numpy(result, padded=True)[0, 0]
    padding[:20, :20] = 0
    return np.array([padding.any()], np.float32), np.zeros(1)


@probe.sweep(FILLS)
def matmul(t: Rig, fill: float) -> Outcome:
    a, b = t.normal(20, 40), t.normal(40, 20)
    return t.ttnn.matmul(t.dirty(a, fill), t.dirty(b, fill), compute_kernel_config=t.config("HiFi4+fp32")), a @ b


@probe.sweep(FILLS)
def softmax(t: Rig, fill: float) -> Outcome:
    x = t.normal(1, 1, 20, 40)
    return t.ttnn.softmax(t.dirty(x, fill), -1, compute_kernel_config=t.config("HiFi4+fp32")), references.softmax(x)


@probe.sweep(FILLS)
def layer_norm(t: Rig, fill: float) -> Outcome:
    x = t.normal(1, 1, 20, 40)
    return t.ttnn.layer_norm(t.dirty(x, fill), epsilon=1e-5), references.layer_norm(x, 1e-5)


@probe.sweep(["sum", "max"], [-1, -2])
def reduce(t: Rig, op: str, axis: int) -> Outcome:
    x = t.normal(1, 1, 20, 40)
    return getattr(t.ttnn, op)(t.dirty(x, 1000.0), axis, keepdim=True), getattr(np, op)(x, axis, keepdims=True)


@probe.sweep(["default", "HiFi4+fp32"], tolerance=0.05)
def attention(t: Rig, mode: str) -> Outcome:
    q, k, v = (t.normal(1, 1, 40, 32) for _ in range(3))
    result = t.ttnn.transformer.scaled_dot_product_attention(
        *(t.dirty(x, 1000.0) for x in (q, k, v)), is_causal=False, compute_kernel_config=t.config(mode)
    )
    return result, references.attention(q, k, v)


@probe.case(tolerance=0.02)
def cast_to_bfloat8(t: Rig) -> Outcome:
    """The padding shares an exponent with the last values of each row."""
    x = t.normal(20, 20)
    return t.ttnn.typecast(t.dirty(x, 1000.0), t.ttnn.bfloat8_b), x


if __name__ == "__main__":
    probe.main()
