"""P16: reductions, norms, pools and moves in the forms that other people's models use."""

import numpy as np

from ttport.probes import Outcome, Probe, Rig
from ttport.rules.platforms import PLATFORMS
from ttport.targets import Tensor
from ttport.targets.transfer import to_numpy

probe = Probe(
    "P16",
    "Structural ops",
    "Reductions, norms, pools and moves give their formula's values, along any dimension and on shards.",
    recorded_on=PLATFORMS[:1],
)


def softmax_of(x: np.ndarray, axis: int = -1) -> np.ndarray:
    weights = np.exp(x - x.max(axis, keepdims=True))
    return np.asarray(weights / weights.sum(axis, keepdims=True))


def joined(*results: Tensor) -> np.ndarray:
    return np.concatenate([to_numpy(result).ravel() for result in results])


@probe.case(
    ["sum", "bfloat16", (1,), 1.0],
    ["sum", "bfloat16", (1, 3), 1.0],
    ["sum", "bfloat16", (2, 3), 1.0],
    ["sum", "bfloat16", (3,), 0.3],
    ["mean", "bfloat16", (1, 2), 1.0],
    ["mean", "bfloat16", (2, 3), 1.0],
    ["mean", "float32", (1, 2), 1.0],
    ["max", "bfloat16", (3,), -0.3],
    ["sum", "int32", (3,), 1.0],
)
def reduce(t: Rig, op: str, dtype: str, axes: tuple[int, ...], scalar: float) -> Outcome:
    x = t.random.randint(-(2**20), 2**20, (2, 9, 40, 50)) if dtype == "int32" else t.normal(2, 9, 40, 50, dtype=dtype)
    return getattr(t.ttnn, op)(t.up(x, dtype), list(axes), scalar=scalar), getattr(x * scalar, op)(axes)


@probe.case(["sum", (31, 32)], ["mean", (20, 30)], tolerance=0.03)
def reduce_one_tile(t: Rig, op: str, shape: tuple[int, int]) -> Outcome:
    tiles = t.normal(12, *shape)
    return joined(*(getattr(t.ttnn, op)(t.up(x)) for x in tiles)), getattr(tiles, op)((1, 2))


@probe.case("cumsum", "cumprod")
def scan(t: Rig, op: str) -> Outcome:
    x = t.normal(2, 40, 50, mean=1)
    return getattr(t.ttnn, op)(t.up(x), 1, reverse_order=True), getattr(x[:, ::-1], op)(1)[:, ::-1]


@probe.case(["rms_norm", 100], ["layer_norm", 2048], ["layer_norm", 4096], tolerance=0.05)
def norm(t: Rig, op: str, width: int) -> Outcome:
    x, weight, bias = t.normal(32, width), t.normal(width), t.normal(width)
    result = getattr(t.ttnn, op)(t.up(x), weight=t.up(weight), bias=t.up(bias))
    centred = x - x.mean(-1, keepdims=True) if op == "layer_norm" else x
    return result, centred / np.sqrt(np.square(centred).mean(-1, keepdims=True)) * weight + bias


@probe.case(["BLOCK", 64, 288, 96], ["WIDTH", 32, 384, 64])
def layer_norm_of_shards(t: Rig, kind: str, rows: int, width: int, share: int) -> Outcome:
    x = t.normal(1, 1, rows, width)
    shards = t.ttnn.to_memory_config(t.up(x), t.shards(kind, (32, share), (3, 2)))
    return t.ttnn.layer_norm(shards), (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)


@probe.case()
def batch_norm(t: Rig) -> Outcome:
    x, variance = t.normal(2, 5, 20, 40), t.uniform(1, 5, 1, 1, low=0.001, high=2)
    mean, weight, bias = t.normal(3, 1, 5, 1, 1)
    result = t.ttnn.batch_norm(
        t.up(x), running_mean=t.up(mean), running_var=t.up(variance), weight=t.up(weight), bias=t.up(bias)
    )
    return result, (x - mean) / np.sqrt(variance + 1e-5) * weight + bias


@probe.case([(1, 16, 40, 50), 1], [(1, 2, 40, 50), 2], [(2, 1, 2, 40, 50), 4], tolerance=0.05)
def softmax(t: Rig, shape: tuple[int, ...], axis: int) -> Outcome:
    x = t.normal(*shape)
    return t.ttnn.softmax(t.up(x), axis), softmax_of(x, axis)


@probe.case(tolerance=0.05)
def attention_softmax(t: Rig) -> Outcome:
    x, mask = t.normal(1, 2, 64, 96, scale=4), t.normal(1, 1, 1, 96)
    result = t.ttnn.transformer.attention_softmax_(t.up(x), head_size=48, attention_mask=t.up(mask))
    return result, softmax_of(x / np.sqrt(48) + mask)


@probe.case(["avg", 17, 23, 3], ["max", 17, 23, 3], ["avg", 30, 30, 1])
def adaptive_pool(t: Rig, kind: str, height: int, width: int, count: int) -> Outcome:
    x = t.normal(height, width, 32)
    flat = t.up(x.reshape(1, 1, -1, 32), layout="row_major")
    result = getattr(t.ttnn, f"adaptive_{kind}_pool2d")(flat, 1, height, width, 32, [count, count])
    rows, columns = ([slice(i * n // count, -(-(i + 1) * n // count)) for i in range(count)] for n in (height, width))
    reduce = getattr(np, "mean" if kind == "avg" else "max")
    return result, np.array([[[reduce(x[down, across], (0, 1)) for down in rows for across in columns]]])


@probe.case()
def average_of_25_pixels(t: Rig) -> Outcome:
    ttnn, x = t.ttnn, t.normal(7, 7, 256)
    flat, scheme = t.up(x.reshape(1, 1, 49, 256), layout="row_major"), ttnn.TensorMemoryLayout.HEIGHT_SHARDED
    result = ttnn.avg_pool2d(flat, 1, 7, 7, 256, [5, 5], [1, 1], [2, 2], applied_shard_scheme=scheme)
    patches = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(2, 2), (2, 2), (0, 0)]), (5, 5), (0, 1))
    return result, patches.mean((3, 4)).reshape(1, 1, 49, 256)


@probe.case([117, 32], [64, 4], tolerance=0.03)
def concat_of_bfloat8(t: Rig, height: int, width: int) -> Outcome:
    parts = t.normal(2, 1, 1, height, width)
    return t.ttnn.concat([t.up(x, "bfloat8_b") for x in parts], -1), np.concatenate(parts, -1)


@probe.case(tolerance=0)
def max_pool_indices(t: Rig) -> Outcome:
    x = t.random.rand(2, 64, 32).argsort(1)
    flat = t.up(x.reshape(1, 1, 128, 32), layout="row_major")
    _, indices = t.ttnn.max_pool2d(flat, 2, 8, 8, 32, [3, 3], [2, 2], [1, 1], [1, 1], return_indices=True)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(np.arange(64).reshape(8, 8), 1, "edge"), (3, 3))
    places = windows[::2, ::2].reshape(16, 9)
    return indices, places[np.arange(16)[:, None], x[:, places].argmax(2)].reshape(1, 1, 32, 32)


@probe.sweep(["to_layout", "clone"], ["bfloat16", "float32"], tolerance=0.02)
def move_into_bfloat8(t: Rig, op: str, dtype: str) -> Outcome:
    ttnn, x = t.ttnn, t.normal(64, 64, dtype=dtype)
    if op == "clone":
        return ttnn.clone(t.up(x, dtype), dtype=ttnn.bfloat8_b), x
    return ttnn.to_layout(t.up(x, dtype, "row_major"), ttnn.TILE_LAYOUT, dtype=ttnn.bfloat8_b), x


@probe.case("interleaved", "shards", tolerance=0)
def fold(t: Rig, where: str) -> Outcome:
    x = t.normal(2, 8, 8, 8)
    image = t.up(x, layout="row_major")
    if where == "shards":
        image = t.ttnn.to_memory_config(image, t.shards("HEIGHT", (32, 8)))
    patches = [x[:, row::2, column::2] for row in (0, 1) for column in (0, 1)]
    return joined(t.ttnn.fold(image, 2, 2)), np.concatenate(patches, -1).ravel()


@probe.case(tolerance=0)
def fold_by_transposes(t: Rig) -> Outcome:
    x = t.normal(2, 3, 32, 32)
    planes = t.ttnn.to_memory_config(t.up(x, layout="row_major"), t.shards("HEIGHT", (48, 32)))
    cores = planes.memory_config().shard_spec.grid
    folded = t.ttnn.fold(planes, 2, 2, use_transpose_as_fold=True, padding=[3, 3, 3, 3, 0, 1], grid_size=cores)
    image = np.pad(x.transpose(0, 2, 3, 1), [(0, 0), (3, 3), (3, 3), (0, 1)])
    return folded, np.concatenate([image[:, row::2, column::2] for row in (0, 1) for column in (0, 1)], -1)


@probe.case(tolerance=0)
def convert_to_hwc(t: Rig) -> Outcome:
    x = t.normal(1, 2, 3, 128)
    planes = t.ttnn.to_memory_config(t.up(x, layout="row_major"), t.shards("WIDTH", (6, 32)))
    return to_numpy(t.ttnn.experimental.convert_to_hwc(planes))[..., :3], x.swapaxes(2, 3).reshape(1, 1, -1, 3)


@probe.case(tolerance=0)
def convert_to_chw(t: Rig) -> Outcome:
    x = t.normal(1, 1, 128, 3)
    pixels = t.ttnn.to_memory_config(t.up(x), t.shards("HEIGHT", (32, 32)))
    return t.ttnn.experimental.convert_to_chw(pixels), x.swapaxes(2, 3)


@probe.case("interleaved", "shards", tolerance=0)
def heads(t: Rig, where: str) -> Outcome:
    transformer, x = t.ttnn.transformer, t.normal(2, 64, 384)
    fused, memory = t.up(x), None
    q, _, v = x.reshape(2, 64, 3, 128).transpose(2, 0, 1, 3)
    if where == "shards":
        fused, memory = t.ttnn.to_memory_config(fused, t.shards("BLOCK", (64, 192))), t.shards("HEIGHT", (128, 32))
        q, _, v = x.reshape(2, 64, 4, 3, 32).transpose(3, 0, 1, 2, 4)
    split = transformer.split_query_key_value_and_split_heads(fused, num_heads=4, memory_config=memory)
    rejoined = [
        transformer.concatenate_heads(t.ttnn.to_memory_config(part, t.ttnn.DRAM_MEMORY_CONFIG)) for part in split[::2]
    ]
    return joined(*rejoined), np.ravel([q, v])


@probe.case(tolerance=0)
def roll(t: Rig) -> Outcome:
    x = t.normal(1, 8, 8, 32)
    return t.ttnn.roll(t.up(x, layout="row_major"), [-3, 2], [1, 2]), np.roll(x, [-3, 2], [1, 2])


@probe.case(tolerance=0)
def write_through_narrow(t: Rig) -> Outcome:
    x = t.random.randint(-9, 9, (1, 4, 128, 64))
    whole = t.up(x)
    t.ttnn.add_(t.ttnn.narrow(whole, 1, 1, 2), 3.0)
    return whole, x + np.reshape([0, 3, 3, 0], (4, 1, 1))


@probe.case(tolerance=0)
def slice_write(t: Rig) -> Outcome:
    x, part = t.normal(2, 6, 8, 32), t.normal(1, 3, 4, 32)
    whole = t.up(x, layout="row_major")
    t.ttnn.experimental.slice_write(t.up(part, layout="row_major"), whole, [1, 2, 4, 0], [2, 5, 8, 32], [1] * 4)
    x[1:, 2:5, 4:] = part
    return whole, x


@probe.case(tolerance=0)
def scatter(t: Rig) -> Outcome:
    x, source, index = t.normal(2, 40, 50), t.normal(2, 30, 50), t.random.randint(0, 40, (2, 30, 50))
    result = t.ttnn.scatter(t.up(x), 1, t.up(index, "int32"), t.up(source))
    np.put_along_axis(x, index, source, 1)
    return result, x


@probe.case(tolerance=0)
def indexed_fill(t: Rig) -> Outcome:
    x, entries = t.normal(4, 1, 32, 32), t.normal(2, 1, 32, 32)
    result = t.ttnn.indexed_fill(t.up(np.array([[[[3, 1]]]]), "uint32", "row_major"), t.up(x), t.up(entries))
    x[[3, 1]] = entries
    return result, x


@probe.case(tolerance=0)
def nonzero(t: Rig) -> Outcome:
    x = t.normal(1, 2, 3, 8).clip(0)
    count, places = map(joined, t.ttnn.nonzero(t.up(x, layout="row_major")))
    return places[: 4 * int(count[0])], np.argwhere(x).ravel()


@probe.case(tolerance=0)
def nearest_grid_sample(t: Rig) -> Outcome:
    ttnn, x, grid = t.ttnn, t.normal(1, 9, 12, 32), t.uniform(1, 6, 8, 2, dtype="float32", low=-1.2, high=1.2)
    prepared = ttnn.prepare_grid_sample_grid(
        t.host(grid, "float32"), x.shape, mode="nearest", output_dtype=ttnn.bfloat16
    )
    points = ttnn.to_device(prepared, t.device)
    result = ttnn.grid_sample(t.up(x, layout="row_major"), points, mode="nearest", use_precomputed_grid=True)
    columns, rows = np.moveaxis(np.floor((grid + 1) / 2 * [12, 9]).astype(int), -1, 0)
    return result, np.pad(x[0], [(2, 2), (2, 2), (0, 0)])[rows + 2, columns + 2]


@probe.case("nearest", "bilinear")
def rotate(t: Rig, mode: str) -> Outcome:
    """Of a ramp, which bilinear sampling keeps. The corners, which come from outside, are left out."""
    down, across = np.indices((16, 16)) - 7.5
    ramp = np.tile((down + 4 * across)[None, ..., None], 32)
    result = t.ttnn.rotate(t.up(ramp, layout="row_major"), 33.0, interpolation_mode=mode)
    sine, cosine = np.sin(np.radians(33)), np.cos(np.radians(33))
    sources = np.array([across * sine + down * cosine, across * cosine - down * sine])
    if mode == "nearest":
        sources = np.floor(sources) + 0.5
    expected = np.where(np.abs(sources).max(0) < 7, sources[0] + 4 * sources[1], np.nan)
    return result, np.tile(expected[None, ..., None], 32)


if __name__ == "__main__":
    probe.main()
