"""P2: data movement."""

import numpy as np

from ttport.probes import Outcome, Probe, Rig

probe = Probe("P2", "Data movement", "Moving values does not change them.")
DTYPES, LAYOUTS = ("bfloat16", "float32"), ("tile", "row_major")


@probe.sweep(DTYPES, LAYOUTS, tolerance=0)
def change_layout(t: Rig, dtype: str, source: str) -> Outcome:
    x = t.normal(2, 40, 50, dtype=dtype)
    other = t.ttnn.ROW_MAJOR_LAYOUT if source == "tile" else t.ttnn.TILE_LAYOUT
    return t.ttnn.to_layout(t.up(x, dtype, source), other), x


@probe.sweep(DTYPES, LAYOUTS, tolerance=0)
def reshape(t: Rig, dtype: str, layout: str) -> Outcome:
    x = t.normal(2, 40, 50, dtype=dtype)
    return t.ttnn.reshape(t.up(x, dtype, layout), (100, 40)), x.reshape(100, 40)


@probe.sweep(DTYPES, LAYOUTS, [(0, 2, 1, 3), (0, 1, 3, 2), (0, 2, 3, 1)], tolerance=0)
def permute(t: Rig, dtype: str, layout: str, axes: tuple[int, ...]) -> Outcome:
    x = t.normal(2, 3, 20, 50, dtype=dtype)
    return t.ttnn.permute(t.up(x, dtype, layout), axes), x.transpose(axes)


@probe.sweep(DTYPES, ["tile"], tolerance=0)
@probe.case(["float32", "row_major"], tolerance=0)
def transpose(t: Rig, dtype: str, layout: str) -> Outcome:
    x = t.normal(1, 2, 40, 50, dtype=dtype)
    return t.ttnn.transpose(t.up(x, dtype, layout), -2, -1), x.swapaxes(-2, -1)


@probe.sweep(DTYPES, LAYOUTS, [-1, -2], tolerance=0)
def concat(t: Rig, dtype: str, layout: str, axis: int) -> Outcome:
    parts = [t.normal(1, 1, 21, 5, dtype=dtype) for _ in range(2)]
    return t.ttnn.concat([t.up(part, dtype, layout) for part in parts], axis), np.concatenate(parts, axis)


@probe.sweep(DTYPES, LAYOUTS, tolerance=0)
def strided_slice(t: Rig, dtype: str, layout: str) -> Outcome:
    x = t.normal(1, 4, 40, 50, dtype=dtype)
    return t.ttnn.slice(t.up(x, dtype, layout), (0, 1, 3, 5), (1, 4, 39, 47), (1, 2, 2, 1)), x[:, 1::2, 3:39:2, 5:47]


@probe.sweep(DTYPES, LAYOUTS, tolerance=0)
def pad(t: Rig, dtype: str, layout: str) -> Outcome:
    x, widths = t.normal(1, 2, 20, 50, dtype=dtype), [(0, 0), (0, 0), (0, 15), (0, 6)]
    return t.ttnn.pad(t.up(x, dtype, layout), widths, 1.5), np.pad(x, widths, constant_values=1.5)


@probe.sweep(DTYPES, tolerance=0)
def repeat(t: Rig, dtype: str) -> Outcome:
    x = t.normal(1, 1, 5, 50, dtype=dtype)
    return t.ttnn.repeat(t.up(x, dtype), (2, 1, 3, 1)), np.tile(x, (2, 1, 3, 1))


@probe.sweep(DTYPES, tolerance=0)
def split_and_merge_heads(t: Rig, dtype: str) -> Outcome:
    x = t.normal(1, 1, 40, 192, dtype=dtype)
    heads = t.ttnn.experimental.nlp_create_qkv_heads(t.up(x, dtype), num_heads=2, transpose_k_heads=False)
    return t.ttnn.experimental.nlp_concat_heads(heads[1]), x[..., 64:128]


@probe.case(tolerance=0)
def segformer_heads(t: Rig) -> Outcome:
    ttnn, x = t.ttnn, t.normal(2, 1, 64, 96)
    shards = ttnn.to_memory_config(t.up(x), t.shards("BLOCK", (64, 32), (3, 2)))
    queries, _, _ = ttnn.experimental.nlp_create_qkv_heads_segformer(shards, memory_config=ttnn.L1_MEMORY_CONFIG)
    return queries, x.reshape(2, 64, 3, 32).swapaxes(1, 2)


@probe.case("transpose", "reshape", "row_major", tolerance=0.02)
def move_bfloat8(t: Rig, how: str) -> Outcome:
    """Values that change neighbours get a new shared exponent."""
    x = t.normal(40, 50)
    tensor = t.up(x, "bfloat8_b")
    if how == "transpose":
        return t.ttnn.transpose(tensor, 0, 1), x.T
    if how == "reshape":
        return t.ttnn.reshape(tensor, (50, 40)), x.reshape(50, 40)
    return t.ttnn.to_layout(tensor, t.ttnn.ROW_MAJOR_LAYOUT), x


@probe.case("tile", "row_major", "transpose")
def move_every_bfloat16(t: Rig, how: str) -> Outcome:
    """NaN, -0 and subnormals do not survive a trip through a compute core."""
    x = t.every_bfloat16()
    if how == "transpose":
        return t.ttnn.transpose(t.up(x), 0, 1), x.T
    source, layout = ("row_major", t.ttnn.TILE_LAYOUT) if how == "tile" else ("tile", t.ttnn.ROW_MAJOR_LAYOUT)
    return t.ttnn.to_layout(t.up(x, layout=source), layout), x


@probe.case(tolerance=0)
def rearranging(t: Rig) -> Outcome:
    ttnn, x = t.ttnn, t.normal(1, 32, 64)
    halves = ttnn.chunk(ttnn.untilize(ttnn.tilize(t.up(x, layout="row_major"))), 2, 1)
    doubled = ttnn.repeat_interleave(ttnn.unsqueeze_to_4D(ttnn.squeeze(ttnn.stack(halves, 1), 0)), 2, 2)
    padded = ttnn.tilize_with_val_padding(ttnn.expand(doubled, (2, 2, 32, 64)), (2, 2, 32, 64), 0.0)
    expected = np.tile(x.reshape(1, 2, 16, 64).repeat(2, 2), (2, 1, 1, 1))[..., :20, :40]
    return ttnn.untilize_with_unpadding(padded, (1, 1, 19, 39)), expected


@probe.case(tolerance=0)
def sharding(t: Rig) -> Outcome:
    ttnn, x = t.ttnn, t.normal(1, 1, 128, 64)
    by_rows, by_blocks = (
        ttnn.create_sharded_memory_config(x.shape, ttnn.CoreGrid(y=2, x=2), strategy)
        for strategy in (ttnn.ShardStrategy.HEIGHT, ttnn.ShardStrategy.BLOCK)
    )
    moved = ttnn.reallocate(ttnn.reshard(ttnn.interleaved_to_sharded(t.up(x), by_rows), by_blocks))
    back = ttnn.to_memory_config(ttnn.sharded_to_interleaved(moved), ttnn.L1_MEMORY_CONFIG)
    return ttnn.copy(ttnn.clone(back), ttnn.zeros_like(back)), x


@probe.case(tolerance=0.02)
def layout_and_dtype(t: Rig) -> Outcome:
    x = t.normal(1, 1, 64, 64)
    return t.ttnn.to_layout(t.up(x, layout="row_major"), t.ttnn.TILE_LAYOUT, t.ttnn.bfloat8_b), x


if __name__ == "__main__":
    probe.main()
