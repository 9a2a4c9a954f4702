"""P5: matmul and linear."""

import numpy as np

from ttport.probes import Outcome, Probe, Rig

probe = Probe("P5", "Matmul", "A product's error follows from its fidelity, its accumulator and its blocking.")
FIDELITIES = ("LoFi", "HiFi2", "HiFi3", "HiFi4")
OPERANDS = ("input", "weight", "output")


@probe.sweep([*FIDELITIES, *(f"{fidelity}+fp32" for fidelity in FIDELITIES), "default"], tolerance=0.05)
@probe.sweep(["HiFi4+l1", "HiFi4+fp32+l1"])
def fidelity(t: Rig, mode: str) -> Outcome:
    a, b = t.normal(70, 250), t.normal(250, 50)
    return t.ttnn.matmul(t.up(a), t.up(b), compute_kernel_config=t.config(mode)), a @ b


@probe.sweep(["default", "HiFi2", "HiFi2+l1", "HiFi3+fp32", "HiFi3+fp32+l1"], tolerance=0.02)
def linear(t: Rig, mode: str) -> Outcome:
    a, b, bias = t.normal(2, 40, 150), t.normal(150, 50), t.normal(1, 50)
    return t.ttnn.linear(t.up(a), t.up(b), bias=t.up(bias), compute_kernel_config=t.config(mode)), a @ b + bias


@probe.case(
    ["float32", "float32", None, "default"],
    ["float32", "float32", None, "HiFi4+fp32"],
    ["float32", "bfloat16", None, "HiFi4"],
    ["bfloat16", "bfloat16", "float32", "HiFi4+fp32"],
    ["bfloat16", "bfloat8_b", None, "default"],
    ["bfloat8_b", "bfloat8_b", None, "default"],
    ["bfloat16", "bfloat16", "bfloat8_b", "HiFi4"],
    ["bfloat16", "bfloat16", "bfloat8_b", "HiFi4+fp32"],
    tolerance=0.05,
)
@probe.case(["bfloat16", "bfloat4_b", None, "LoFi"], tolerance=0.2)
def formats(t: Rig, left: str, right: str, result: str | None, mode: str) -> Outcome:
    a, b = t.normal(40, 150, dtype=left), t.normal(150, 50, dtype=right)
    product = t.ttnn.matmul(t.up(a, left), t.up(b, right), dtype=t.dtype(result), compute_kernel_config=t.config(mode))
    return product, a @ b


@probe.case(
    (1, 64, 1),
    (20, 512, 300),
    (600, 192, 40),
    (100, 832, 100),
    (600, 192, 100),
    (64, 832, 64),
    (64, 704, 64),
    tolerance=0.03,
)
def default_blocking(t: Rig, shape: tuple[int, int, int]) -> Outcome:
    """With default settings the sum is rounded after each block, and ttnn sizes the blocks from the core grid."""
    a, b = t.normal(*shape[:2]), t.normal(*shape[1:])
    return t.ttnn.matmul(t.up(a), t.up(b)), a @ b


@probe.sweep(["default", "HiFi3+fp32"], tolerance=0.02)
def batched(t: Rig, mode: str) -> Outcome:
    a, b = t.normal(1, 3, 40, 128), t.normal(1, 3, 50, 128)
    product = t.ttnn.matmul(t.up(a), t.up(b), transpose_b=True, compute_kernel_config=t.config(mode))
    return product, a @ b.swapaxes(-1, -2)


@probe.case(["default", False], ["HiFi2+l1", True], ["HiFi3+fp32", True], tolerance=0.05)
def program_config(t: Rig, mode: str, with_bias: bool) -> Outcome:
    ttnn, a, b, bias = t.ttnn, t.normal(100, 288), t.normal(288, 50), t.normal(1, 50)
    blocks = ttnn.MatmulMultiCoreReuseMultiCastProgramConfig(
        compute_with_storage_grid_size=(2, 2),
        in0_block_w=3,
        out_subblock_h=1,
        out_subblock_w=1,
        per_core_M=2,
        per_core_N=1,
        transpose_mcast=False,
        fused_activation=ttnn.UnaryWithParam(ttnn.UnaryOpType.RELU),
    )
    result = ttnn.linear(
        t.up(a),
        t.up(b),
        bias=t.up(bias) if with_bias else None,
        program_config=blocks,
        compute_kernel_config=t.config(mode),
    )
    return result, np.maximum(a @ b + bias * with_bias, 0)


@probe.sweep(["HiFi4", "HiFi4+fp32"], [(-75, -55), (50, 65), (-40, 40)], tolerance=0.1)
def extremes(t: Rig, mode: str, exponents: tuple[int, int]) -> Outcome:
    """Products near underflow, near overflow, and of very different sizes."""
    a, b = t.wide(70, 64, exponents=exponents), t.wide(64, 50, exponents=exponents)
    a[::4] = t.wide(18, 64, exponents=(-3, 3))  # so that some results are in range, and can be judged
    return t.ttnn.matmul(t.up(a), t.up(b), compute_kernel_config=t.config(mode)), t.judged(a @ b, abs(a) @ abs(b) / 64)


@probe.sweep(["HiFi3+fp32", "HiFi4+fp32"])
def cancellation(t: Rig, mode: str) -> Outcome:
    """Two products leave -2**-23, from the fourth phase alone. Two more cancel each other, and the last adds 1."""
    a, b = np.zeros((32, 64)), np.zeros((64, 32))
    a[:, [0, 8, 32, 40, 48]] = (1 + 2**-7) * 2**-9, 2**-9, 1, -1, 1
    b[[0, 8, 32, 40, 48]] = np.array([[-1 - 2**-7, 1 + 2**-6, 1, 1, 1]]).T
    b[:, 16:] *= -1
    return t.ttnn.matmul(t.up(a), t.up(b), compute_kernel_config=t.config(f"{mode}+l1")), a @ b


@probe.case("core_grid", "l1", "sharded", tolerance=0.05)
def blocking_left_to_ttnn(t: Rig, why: str) -> Outcome:
    ttnn, a, b = t.ttnn, t.normal(1, 1, 128, 512), t.normal(1, 1, 512, 96)
    memory = {
        "l1": ttnn.L1_MEMORY_CONFIG,
        "sharded": ttnn.create_sharded_memory_config(a.shape, ttnn.CoreGrid(y=1, x=4), ttnn.ShardStrategy.HEIGHT),
    }
    left = ttnn.to_memory_config(t.up(a), memory.get(why, ttnn.DRAM_MEMORY_CONFIG))
    return ttnn.matmul(left, t.up(b), core_grid=ttnn.CoreGrid(y=2, x=2) if why == "core_grid" else None), a @ b


@probe.sweep(["input", "weight", "output", "output+core_grid"], ["bfloat16", "float32"])
def bias_with_l1(t: Rig, in_l1: str, dtype: str) -> Outcome:
    """With anything in L1 and no grid or program, the bias is added by a second op."""
    ttnn, (a, b, bias) = t.ttnn, (t.normal(*shape, dtype=dtype) for shape in ((70, 150), (150, 50), (1, 50)))
    where = {name: ttnn.L1_MEMORY_CONFIG if name in in_l1 else ttnn.DRAM_MEMORY_CONFIG for name in OPERANDS}
    result = ttnn.linear(
        ttnn.to_memory_config(t.up(a, dtype), where["input"]),
        ttnn.to_memory_config(t.up(b, dtype), where["weight"]),
        bias=t.up(bias, dtype),
        memory_config=where["output"],
        core_grid=t.device.core_grid if "core_grid" in in_l1 else None,
        compute_kernel_config=t.config("HiFi3+fp32"),
    )
    return result, a @ b + bias


@probe.case(tolerance=0.02)
def bias_of_higher_rank(t: Rig) -> Outcome:
    a, b, bias = t.normal(64, 64), t.normal(64, 64), t.normal(1, 1, 64)
    return t.ttnn.linear(t.up(a), t.up(b), bias=t.up(bias)), a @ b + bias


@probe.case(tolerance=0.05)
def matrix_by_vector(t: Rig) -> Outcome:
    a, b = t.normal(40, 70), t.normal(70)
    return t.ttnn.matmul(t.up(a), t.up(b)), a @ b


if __name__ == "__main__":
    probe.main()
