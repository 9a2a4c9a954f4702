"""P10: top-k, sort and gather."""

import numpy as np

from ttport.probes import Outcome, Probe, Rig

probe = Probe("P10", "Top-k, sort and gather", "Selecting values does not change them, and ties keep their order.")
DTYPES = ("bfloat16", "float32")


@probe.sweep(DTYPES, tolerance=0)
def top_values(t: Rig, dtype: str) -> Outcome:
    x = t.normal(1, 1, 3, 100, dtype=dtype)
    return t.ttnn.topk(t.up(x, dtype), 20)[0], -np.sort(-x)[..., :20]


@probe.sweep(DTYPES, tolerance=0)
def sorted_values(t: Rig, dtype: str) -> Outcome:
    x = t.normal(1, 1, 3, 100, dtype=dtype)
    x[..., 0, :2] = np.inf, -np.inf
    return t.ttnn.sort(t.up(x, dtype), descending=True)[0], -np.sort(-x)


@probe.case(["bfloat16", False], ["float32", False], ["float32", True], tolerance=0)
def order_of_ties(t: Rig, dtype: str, stable: bool) -> Outcome:
    x = t.random.randint(0, 8, (1, 1, 3, 100)) / 8
    return t.ttnn.sort(t.up(x, dtype), descending=True, stable=stable)[1], np.argsort(-x, kind="stable")


@probe.case(["float32", "tile", 100], ["bfloat16", "tile", 100], tolerance=0)
@probe.case(["bfloat16", "row_major", 2048], tolerance=0)
def gather(t: Rig, dtype: str, layout: str, width: int) -> Outcome:
    x = t.normal(1, 1, 4, width, dtype=dtype)
    index = t.random.randint(0, width, (1, 1, 4, width if layout == "row_major" else 40))
    return t.ttnn.gather(t.up(x, dtype, layout), -1, t.up(index, "uint32", layout)), np.take_along_axis(x, index, -1)


@probe.case("bfloat16", "float32", "uint32", tolerance=0)
def embedding(t: Rig, dtype: str) -> Outcome:
    table = t.random.randint(0, 5000, (50, 32)) if dtype == "uint32" else t.normal(50, 32, dtype=dtype)
    index = t.random.randint(0, 50, (1, 32))
    return t.ttnn.embedding(t.up(index, "uint32", "row_major"), t.up(table, dtype, "row_major")), table[index]


@probe.case("DRAM", "L1", tolerance=0)
def narrow_embedding(t: Rig, memory: str) -> Outcome:
    table, index = t.normal(50, 5), t.random.randint(0, 50, (8, 63))
    placed = t.ttnn.to_memory_config(t.up(index, "uint32", "row_major"), getattr(t.ttnn, f"{memory}_MEMORY_CONFIG"))
    return t.ttnn.embedding(placed, t.up(table, layout="row_major")), table[index]


@probe.case((2, 3, 4, 40), (2, 2, 3, 4, 40), tolerance=0)
def scatter(t: Rig, shape: tuple[int, ...]) -> Outcome:
    """The source is shorter than the target in every dimension."""
    x, smaller = t.normal(*shape), [size - 1 for size in shape]
    source, index = t.normal(*smaller), t.uniform(*smaller, dtype="float32").argsort(-1)
    result = t.ttnn.scatter(t.up(x), -1, t.up(index, "int32"), t.up(source))
    np.put_along_axis(x[tuple(map(slice, smaller[:-1]))], index, source, -1)
    return result, x


@probe.case(tolerance=0)
def top_of_columns(t: Rig) -> Outcome:
    """With ``sorted=False`` too."""
    x = t.normal(1, 1, 64, 40)
    return t.ttnn.topk(t.up(x), 5, dim=2, largest=False, sorted=False)[0], np.sort(x, 2)[:, :, :5]


if __name__ == "__main__":
    probe.main()
