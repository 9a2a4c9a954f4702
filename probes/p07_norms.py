"""P7: softmax, norms and reductions."""

import numpy as np

from ttport.probes import Outcome, Probe, Rig
from ttport.probes.kit import references

probe = Probe("P7", "Softmax, norms and reductions", "A row's statistics are as accurate as its format.")


@probe.case(
    ["default", "bfloat16", 300],
    ["HiFi4+fp32", "bfloat16", 300],
    ["HiFi4", "bfloat16", 64],
    ["HiFi2+fp32+approx", "bfloat16", 92],
    ["HiFi4+fp32+approx", "bfloat16", 300],
    ["default", "float32", 92],
    ["HiFi3+fp32", "float32", 92],
    ["HiFi3+fp32", "float32", 2100],
    tolerance=0.05,
)
def softmax(t: Rig, mode: str, dtype: str, width: int) -> Outcome:
    x = t.normal(1, 1, 40, width, dtype=dtype, scale=2)
    return t.ttnn.softmax(t.up(x, dtype), -1, compute_kernel_config=t.config(mode)), references.softmax(x)


@probe.case(["HiFi4+fp32", 1000.0], ["HiFi4+fp32", 30.0], ["default", 30.0], tolerance=0.05)
def softmax_of_large_logits(t: Rig, mode: str, scale: float) -> Outcome:
    x = t.normal(1, 1, 40, 300, scale=scale)
    x[..., ::7] = -np.inf
    return t.ttnn.softmax(t.up(x), -1, compute_kernel_config=t.config(mode)), references.softmax(x)


@probe.case(
    ["default", "bfloat16", 256],
    ["default", "bfloat16", 65],
    ["HiFi2", "bfloat16", 65],
    ["HiFi4+approx", "bfloat16", 100],
    ["default", "float32", 100],
    ["HiFi3+fp32", "float32", 1024],
    tolerance=0.02,
)
def layer_norm(t: Rig, mode: str, dtype: str, width: int) -> Outcome:
    x = t.normal(1, 40, width, dtype=dtype, mean=0.5)
    weight, bias = t.normal(1, width, dtype=dtype), t.normal(1, width, dtype=dtype)
    result = t.ttnn.layer_norm(
        t.up(x, dtype),
        epsilon=1e-5,
        weight=t.up(weight, dtype),
        bias=t.up(bias, dtype),
        compute_kernel_config=t.config(mode),
    )
    return result, references.layer_norm(x, 1e-5) * weight + bias


@probe.case("bfloat16", "float32")
def layer_norm_with_residual(t: Rig, dtype: str) -> Outcome:
    """The values are small, so that epsilon counts."""
    x, residual = t.normal(2, 40, 100, dtype=dtype, scale=0.003)
    result = t.ttnn.layer_norm(t.up(x, dtype), epsilon=1e-5, residual_input_tensor=t.up(residual, dtype))
    return result, references.layer_norm(x + residual, 1e-5)


@probe.case(65)
def welford_layer_norm(t: Rig, width: int) -> Outcome:
    ttnn, x = t.ttnn, t.normal(1, 40, width, mean=0.5)
    config = ttnn.LayerNormDefaultProgramConfig(use_welford=True)
    grid = t.device.compute_with_storage_grid_size()
    cores = ttnn.CoreRangeSet({ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(grid.x - 1, grid.y - 1))})
    reciprocals = ttnn.create_layer_norm_reciprocals(t.device, cores, width)
    result = ttnn.layer_norm(t.up(x), epsilon=1e-5, program_config=config, recip_tensor=reciprocals)
    return result, references.layer_norm(x, 1e-5)


@probe.case(64, 40, tolerance=0.05)
def group_norm(t: Rig, rows: int) -> Outcome:
    """Two groups over rows that do and do not fill their tiles."""
    ttnn, x = t.ttnn, t.normal(1, 1, rows, 64, mean=2)
    mask = ttnn.to_device(ttnn.create_group_norm_input_mask(64, 2, 1, ttnn.bfloat16), t.device)
    result = ttnn.group_norm(
        t.up(x), num_groups=2, epsilon=1e-5, input_mask=mask, core_grid=ttnn.CoreGrid(y=1, x=1), inplace=False
    )
    groups = x.reshape(rows, 2, 32).swapaxes(0, 1)
    return result, references.layer_norm(groups.reshape(2, -1), 1e-5).reshape(groups.shape).swapaxes(0, 1).reshape(
        x.shape
    )


@probe.sweep(["sum", "mean"], ["bfloat16", "float32"], [-1, -2])
@probe.sweep(["max"], ["bfloat16", "float32"], [-1], tolerance=0)
def reduce(t: Rig, op: str, dtype: str, axis: int) -> Outcome:
    x = t.normal(1, 2, 70, 100, dtype=dtype)
    return getattr(t.ttnn, op)(t.up(x, dtype), axis, keepdim=True), getattr(np, op)(x, axis, keepdims=True)


@probe.case("int32", "float32", tolerance=0)
def argmax(t: Rig, dtype: str) -> Outcome:
    """Neighbouring whole numbers above 256, which bfloat16 cannot tell apart."""
    x = np.stack([1000 + t.random.permutation(64) for _ in range(8)])
    return t.ttnn.argmax(t.up(x, dtype, "row_major"), -1), x.argmax(-1)


@probe.case([(1, 1, 40, 50), -2], [(3, 2, 20, 50), 1], [(1, 1, 32, 9000), -1], tolerance=0.05)
def other_softmax(t: Rig, shape: tuple[int, ...], axis: int) -> Outcome:
    x = t.normal(*shape)
    return t.ttnn.softmax(t.up(x), axis), references.softmax(x.swapaxes(axis, -1)).swapaxes(axis, -1)


@probe.case(tolerance=0.05)
def scaled_and_masked_softmax(t: Rig) -> Outcome:
    x, mask = t.normal(2, 1, 32, 64, scale=4), np.where(t.uniform(2, 1, 1, 64) < 0.3, -np.inf, 0)
    return t.ttnn.scale_mask_softmax(t.up(x), 0.25, t.up(mask)), references.softmax(x / 4 + mask)


@probe.case("wide", "sharded", tolerance=0.02)
def other_layer_norm(t: Rig, kind: str) -> Outcome:
    ttnn, x = t.ttnn, t.normal(1, 1, 64, 8192 if kind == "wide" else 256, mean=0.5)
    memory = ttnn.create_sharded_memory_config(x.shape, ttnn.CoreGrid(y=2, x=2), ttnn.ShardStrategy.BLOCK)
    given = t.up(x) if kind == "wide" else ttnn.to_memory_config(t.up(x), memory)
    return ttnn.layer_norm(given, epsilon=1e-5), references.layer_norm(x, 1e-5)


@probe.case(["sum", (1,)], ["mean", (2, 3)], ["min", (3,)], ["var", (3,)], ["std", (3,)], tolerance=0.02)
def other_reductions(t: Rig, op: str, axes: tuple[int, ...]) -> Outcome:
    x, options = t.normal(2, 3, 40, 50, mean=0.5), {"ddof": 1} if op in ("var", "std") else {}
    return getattr(t.ttnn, op)(t.up(x), list(axes), keepdim=True), getattr(np, op)(x, axes, keepdims=True, **options)


if __name__ == "__main__":
    probe.main()
