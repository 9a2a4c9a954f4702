"""P19: forms of common ops that ttnn's own tests call, and few models do."""

import numpy as np

from ttport.probes import Outcome, Probe, Rig
from ttport.probes.kit import references
from ttport.rules.platforms import PLATFORMS
from ttport.targets import Tensor
from ttport.targets.transfer import to_numpy

probe = Probe("P19", "Rare forms", "Each result is near the true one.", recorded_on=PLATFORMS[:1])


def normalised(x: np.ndarray) -> np.ndarray:
    return np.asarray((x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5))


@probe.case([70, "bfloat16", "plain"], [96, "float32", "plain"], [96, "bfloat16", "whole"], [64, "float32", "whole"])
def welford(t: Rig, width: int, dtype: str, form: str) -> Outcome:
    ttnn, (x, residual), (weight, bias) = t.ttnn, t.normal(2, 40, width, dtype=dtype, mean=1), t.normal(2, 1, width)
    grid = t.device.compute_with_storage_grid_size()
    cores = ttnn.num_cores_to_corerangeset(grid.x * grid.y, grid, True)
    options = {
        "program_config": ttnn.LayerNormDefaultProgramConfig(use_welford=True),
        "recip_tensor": ttnn.create_layer_norm_reciprocals(t.device, cores, width),
    }
    if form == "plain":
        return ttnn.layer_norm(t.up(x, dtype), epsilon=1e-5, **options), normalised(x)
    options |= {"weight": t.up(weight), "bias": t.up(bias), "residual_input_tensor": t.up(residual, dtype)}
    return ttnn.layer_norm(t.up(x, dtype), epsilon=1e-5, **options), normalised(x + residual) * weight + bias


@probe.case(["BLOCK", "bfloat16"], ["WIDTH", "bfloat16"], ["BLOCK", "float32"])
def welford_of_shards(t: Rig, kind: str, dtype: str) -> Outcome:
    ttnn, x = t.ttnn, t.normal(64, 384, dtype=dtype, mean=1)
    height, width = (32, 128) if kind == "BLOCK" else (64, 64)
    memory = t.shards(kind, (height, width), (3, 2))
    program = ttnn.LayerNormShardedMultiCoreProgramConfig(
        compute_with_storage_grid_size=(3, 2),
        subblock_w=1,
        block_h=height // 32,
        block_w=width // 32,
        inplace=False,
        use_welford=True,
    )
    shards = ttnn.to_memory_config(t.up(x, dtype), memory)
    result = ttnn.layer_norm(
        shards,
        epsilon=1e-5,
        memory_config=memory,
        program_config=program,
        recip_tensor=ttnn.create_layer_norm_reciprocals(t.device, shards.memory_config().shard_spec.grid, width),
    )
    return result, normalised(x)


@probe.case([(3, 3), 32], [(2, 3), 16], [(4, 4), 32], [(5, 5), 32], [(5, 5), 16], [(4, 10), 32])
def tied_pool_indices(t: Rig, kernel: tuple[int, int], channels: int) -> Outcome:
    """Any of the tied places is right, so only the first index, whose maximum is alone, is judged."""
    x = t.random.randint(-3, 2, (1, 1, 12 * 12, channels)).astype(np.float64)
    x[0, 0, 1, 0] = 9
    _, indices = t.ttnn.max_pool2d(
        t.up(x, layout="row_major"),
        *(1, 12, 12, channels, kernel, (1, 1), (0, 0), (1, 1)),
        applied_shard_scheme=t.ttnn.TensorMemoryLayout.HEIGHT_SHARDED,
        return_indices=True,
    )
    reference = np.full(tuple(indices.shape), np.nan)
    reference[0, 0, 0, 0] = 1
    return indices, reference


@probe.sweep(["row_major", "tile"], [None, -1], [16, 5])
def roll_float32(t: Rig, layout: str, dim: int | None, shift: int) -> Outcome:
    x = t.normal(4, 32, dtype="float32")
    given = t.up(x, "float32", layout)
    return t.ttnn.roll(given, shift) if dim is None else t.ttnn.roll(given, shift, dim), np.roll(x, shift, dim)


@probe.case(["row_major", 0], ["row_major", 1], ["tile", 0])
def scatter_float32(t: Rig, layout: str, dim: int) -> Outcome:
    x, source = t.normal(2, 6, 10, 12, dtype="float32")
    index = t.random.random(x.shape).argsort(dim)[:3, :5]
    result = t.ttnn.scatter(
        t.up(x, "float32", layout), dim, t.up(index, "int32", layout), t.up(source, "float32", layout)
    )
    places = list(np.indices(index.shape))
    places[dim] = index
    reference = x.copy()
    reference[tuple(places)] = source[:3, :5]
    return result, reference


@probe.case()
def write_into_tiles(t: Rig) -> Outcome:
    x, part = t.normal(2, 40, 50), t.normal(1, 10, 20)
    whole = t.up(x)
    t.ttnn.experimental.slice_write(t.up(part), whole, (1, 5, 7), (2, 25, 27), (1, 2, 1))
    reference = x.copy()
    reference[1:, 5:25:2, 7:27] = part
    return whole, reference


@probe.case(["uint16", "bfloat16"], ["bfloat16", "uint16"], ["float32", "uint32"], tolerance=0)
@probe.sweep(["int32", "uint32"], ["float32"], tolerance=0)
def bitcast(t: Rig, source: str, dtype: str) -> Outcome:
    is_short = "16" in source
    floats = (t.every_bfloat16() if is_short else t.wide(32, 32, dtype="float32")).astype(np.float32)
    bits = floats.view(np.uint32) >> (16 if is_short else 0)
    given, reference = (bits, floats) if "int" in source else (floats, bits)
    return t.ttnn.bitcast(t.up(given, source), t.dtype(dtype)), t.judged(reference.astype(np.float64), floats)


@probe.sweep(["tensor", "scalar"])
def compare_uint8(t: Rig, other: str) -> Outcome:
    a, b = t.random.randint(0, 256, (2, 40, 50))
    if other == "scalar":
        return t.ttnn.ge(t.up(a, "uint8"), 128.0), a >= 128
    return t.ttnn.lt(t.up(a, "uint8"), t.up(b, "uint8")), a < b


@probe.case()
def shift_beyond_the_word(t: Rig) -> Outcome:
    x, count = t.random.randint(0, 2**31, (32, 32)), t.random.randint(20, 70, (32, 32))
    return t.ttnn.bitwise_right_shift(t.up(x, "int32"), t.up(count, "int32")), x >> count.clip(0, 31)


@probe.case()
def where_of_whole_scalars(t: Rig) -> Outcome:
    choice = t.random.randint(0, 2, (32, 32))
    return t.ttnn.where(t.up(choice, "int32"), -7, 2**31 - 1), np.where(choice, -7, 2**31 - 1)


@probe.case()
def chain_with_cast(t: Rig) -> Outcome:
    ttnn, x = t.ttnn, t.normal(32, 64, dtype="float32")
    cast = ttnn.UnaryWithParam(ttnn.UnaryOpType.TYPECAST, ttnn.float32.value, ttnn.bfloat16.value)
    return ttnn.unary_chain(t.up(x, "float32"), [ttnn.UnaryWithParam(ttnn.UnaryOpType.EXP), cast]), np.exp(x)


@probe.sweep(["var", "std"], [(3,), (2,)], ["bfloat16", "float32"])
@probe.case(["var", (1,), "float32"], ["var", (2, 3), "float32"], ["std", (2, 3), "bfloat16"])
@probe.case(["var", (3,), "bfloat8_b"], tolerance=0.02)
def spread(t: Rig, op: str, dims: tuple[int, ...], dtype: str) -> Outcome:
    x, is_corrected = t.normal(1, 5, 40, 235, dtype=dtype, mean=1), op == "var"
    scalar = -1.7 if len(dims) == 1 else 1.0
    result = getattr(t.ttnn, op)(t.up(x, dtype), dims, True, scalar=scalar, correction=is_corrected)
    return result, getattr(x * scalar, op)(dims, ddof=is_corrected, keepdims=True)


@probe.case([0], [3], tolerance=0.02)
def product(t: Rig, dim: int) -> Outcome:
    x = t.normal(5, 2, 40, 6)
    return t.ttnn.prod(t.up(x), dim), x.prod(dim)


@probe.case(["ADD", "H"], ["SUB", "HW"], ["MUL", "W"])
def bcast(t: Rig, operation: str, sides: str) -> Outcome:
    ttnn, a = t.ttnn, t.normal(1, 2, 40, 64)
    b = t.normal(1, 2, 1 if "H" in sides else 40, 1 if "W" in sides else 64)
    result = ttnn.bcast(t.up(a), t.up(b), getattr(ttnn.BcastOpMath, operation), getattr(ttnn.BcastOpDim, sides))
    return result, {"ADD": a + b, "SUB": a - b, "MUL": a * b}[operation]


@probe.sweep(["uint16", "int32"], [(1, 50), (40, 1)], tolerance=0)
def broadcast_integers(t: Rig, dtype: str, shape: tuple[int, int]) -> Outcome:
    x, whole = t.random.randint(0, 2**16, (1, 1, *shape)), (1, 2, 40, 50)
    return t.ttnn.experimental.broadcast_to(t.up(x, dtype), t.ttnn.Shape(whole)), np.broadcast_to(x, whole)


def convolved(t: Rig, given: Tensor, x: np.ndarray, weight: np.ndarray, **options: object) -> Outcome:
    """``given`` holds the images ``x``. The convolution is sharded by height, and keeps their size."""
    (batch, height, width, channels), padding = x.shape, weight.shape[-1] // 2
    result = t.ttnn.conv2d(
        input_tensor=given,
        weight_tensor=t.host(weight),
        device=t.device,
        in_channels=channels,
        out_channels=len(weight),
        batch_size=batch,
        input_height=height,
        input_width=width,
        kernel_size=weight.shape[2:],
        padding=(padding, padding),
        conv_config=t.ttnn.Conv2dConfig(shard_layout=t.ttnn.TensorMemoryLayout.HEIGHT_SHARDED),
        **options,
    )
    return result, references.flat(references.conv2d(x, weight, 1, padding))


@probe.case(["bfloat16", "bfloat8_b", 8], ["float32", "bfloat16", 8], ["float32", "bfloat8_b", 8], tolerance=0.03)
@probe.case(["bfloat16", "bfloat8_b", 16], ["float32", "bfloat16", 16], tolerance=0.03)
def narrow_patches(t: Rig, source: str, dtype: str, channels: int) -> Outcome:
    """A row of the kernel over 8 channels is one tile wide, and Blackhole tilizes that with another kernel."""
    x, weight = t.normal(1, 6, 7, channels, dtype=source), t.normal(32, channels, 3, 3, scale=0.1)
    rows = t.up(references.flat(x), source, "row_major")
    return convolved(t, rows, x, weight, dtype=t.dtype(dtype), compute_config=t.config("HiFi2+fp32"))


@probe.case(["bfloat16", "bfloat8_b"], ["float32", "bfloat16"], ["float32", "bfloat8_b"], tolerance=0.02)
def tilize_one_tile_wide(t: Rig, source: str, dtype: str) -> Outcome:
    x = t.normal(1, 1, 64, 32, dtype=source)
    return t.ttnn.to_layout(t.up(x, source, "row_major"), t.ttnn.TILE_LAYOUT, t.dtype(dtype)), x


@probe.sweep([np.inf, np.nan], tolerance=0.05)
def attention_with_dirty_keys(t: Rig, fill: float) -> Outcome:
    q, k, v = t.normal(3, 1, 2, 40, 32)
    result = t.ttnn.transformer.scaled_dot_product_attention(t.up(q), t.dirty(k, fill), t.up(v), is_causal=False)
    return result, references.attention(q, k, v)


@probe.sweep([-1, 0], tolerance=0)
def padding_after_concat(t: Rig, dim: int) -> Outcome:
    """Whole tiles are joined with their padding."""
    x = t.normal(2, 20, 64)
    joined = to_numpy(t.ttnn.concat([t.dirty(x, 3.0), t.dirty(x, 5.0)], dim), padded=True)
    fills = [np.full((2, 12, 64), fill) for fill in (3.0, 5.0)]
    return joined[:, 20:], np.concatenate(fills, dim)


@probe.case([(1, 1, 49, 8), -2, -6], [(1, 1, 20, 8), -2, -6], [(2, 1, 1, 8, 49), -1, -6], tolerance=0.05)
@probe.case([(1, 1, 49, 8), -2, -100], tolerance=0.05)
def softmax_of_negatives(t: Rig, shape: tuple[int, ...], dim: int, mean: float) -> Outcome:
    """The general kernels count the tile padding as zeros when they look for the maximum."""
    x = t.normal(*shape, mean=mean)
    return t.ttnn.softmax(t.up(x), dim), references.softmax(x.swapaxes(dim, -1)).swapaxes(dim, -1)


@probe.case(16, 48, 32)
def pointwise_of_row_shards(t: Rig, channels: int) -> Outcome:
    """As a pool leaves them. ttnn moves them into shards of whole tiles first."""
    x, weight = t.normal(1, 8, 12, channels), t.normal(32, channels, 1, 1, scale=0.2)
    rows = t.up(references.flat(x), layout="row_major")
    return convolved(t, t.ttnn.to_memory_config(rows, t.shards("HEIGHT", (48, channels), (2, 1))), x, weight)


@probe.case(16, 32, tolerance=0)
def reshard_rows(t: Rig, width: int) -> Outcome:
    x = t.normal(1, 1, 80, 16)
    shards = t.ttnn.to_memory_config(t.up(x, layout="row_major"), t.shards("HEIGHT", (40, 16), (2, 1)))
    return t.ttnn.to_memory_config(shards, t.shards("HEIGHT", (32, width), (3, 1))), x


if __name__ == "__main__":
    probe.main()
