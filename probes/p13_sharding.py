"""P13: sharded tensors."""

import numpy as np

from ttport.probes import Outcome, Probe, Rig

probe = Probe("P13", "Sharding", "An op gives the same values on a sharded tensor as on an interleaved one.")


@probe.sweep(["fill", "mean", "max"], ["ROW", "COL"])
def padded_blocks(t: Rig, op: str, order: str) -> Outcome:
    """100 rows leave tile padding on the lower two of four cores."""
    x = t.normal(1, 1, 100, 256, mean=1)
    sharded = t.ttnn.to_memory_config(t.up(x), t.shards("BLOCK", (64, 128), order=order))
    if op == "fill":
        return t.ttnn.fill_implicit_tile_padding(sharded, 0), x
    return getattr(t.ttnn, op)(sharded, 2, True), getattr(x, op)(2, keepdims=True)


@probe.case(["BLOCK", 96, 3], ["BLOCK", 128, 3], ["BLOCK", 96, 2], ["WIDTH", 96, 3], tolerance=0)
def concat_shards(t: Rig, kind: str, size: int, axis: int) -> Outcome:
    """Two cores share the axis, with 64 values each."""
    shape, shard, cores = [1, 1, 64, 64], [32, 32], (2, 2)
    if kind == "WIDTH":
        shard, cores = [64, 32], (2, 1)
    shape[axis], shard[axis - 2] = size, 64
    parts, memory = t.normal(2, *shape), t.shards(kind, (shard[0], shard[1]), cores)
    return t.ttnn.concat([t.ttnn.to_memory_config(t.up(x), memory) for x in parts], axis), np.concatenate(parts, axis)


@probe.case("row_major", "tile", tolerance=0)
def slice_shards(t: Rig, layout: str) -> Outcome:
    x, shard = t.normal(1, 1, 100, 200), (32, 224) if layout == "tile" else (25, 200)
    sharded = t.ttnn.to_memory_config(t.up(x, layout=layout), t.shards("HEIGHT", shard))
    return t.ttnn.slice(sharded, (0, 0, 32, 0), (1, 1, 90, 128)), x[..., 32:90, :128]


@probe.case(tolerance=0)
def pad_float32_shards(t: Rig) -> Outcome:
    x, widths = t.normal(1, 1, 32, 64, dtype="float32"), [(0, 0), (0, 0), (0, 0), (0, 32)]
    sharded = t.ttnn.to_memory_config(t.up(x, "float32", "row_major"), t.shards("HEIGHT", (8, 64)))
    return t.ttnn.pad(sharded, widths, 7), np.pad(x, widths, constant_values=7)


@probe.case(2, 3, tolerance=0)
def interleave_blocks(t: Rig, columns: int) -> Outcome:
    """Two blocks side by side, on so many columns of cores."""
    x = t.normal(1, 1, 126, 64)
    sharded = t.ttnn.to_memory_config(t.up(x), t.shards("BLOCK", (64, 32), (columns, 2)))
    return t.ttnn.to_memory_config(sharded, t.ttnn.DRAM_MEMORY_CONFIG), x


@probe.case(40, 64, tolerance=0)
def reshape_after_shards(t: Rig, width: int) -> Outcome:
    x = t.normal(1, 1, 130, width, dtype="float32")
    sharded = t.ttnn.to_memory_config(t.up(x, "float32", "row_major"), t.shards("BLOCK", (65, 32), order="COL"))
    interleaved = t.ttnn.to_memory_config(sharded, t.ttnn.DRAM_MEMORY_CONFIG)
    return t.ttnn.reshape(interleaved, (2, 5, 13, width)), x.reshape(2, 5, 13, width)


if __name__ == "__main__":
    probe.main()
