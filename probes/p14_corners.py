"""P14: less usual options and overloads, and tensors that share a buffer."""

import numpy as np

from ttport.probes import Outcome, Probe, Rig
from ttport.targets.transfer import to_numpy

probe = Probe("P14", "Options and views", "An option or overload changes only what it names, and so does a write.")


@probe.case([100, 50], [180, 60], [96, 48], [128, 64], tolerance=0)
def split_width(t: Rig, width: int, size: int) -> Outcome:
    x = t.normal(64, width)
    return t.ttnn.split(t.up(x), size, -1)[1], x[:, size : 2 * size]


@probe.case(tolerance=0)
def chunk_width(t: Rig) -> Outcome:
    x = t.normal(1, 1, 64, 100)
    return t.ttnn.chunk(t.up(x), 2, -1)[1], x[..., 50:]


@probe.case(["float32", "tile"], ["bfloat16", "tile"], ["bfloat16", "row_major"], tolerance=0)
def pad_on_one_core(t: Rig, dtype: str, layout: str) -> Outcome:
    x, sides = t.normal(1, 1, 32, 64, dtype=dtype), (0, 32) if layout == "tile" else (2, 3)
    widths = [(0, 0), (0, 0), sides, sides]
    return t.ttnn.pad(t.up(x, dtype, layout), widths, 7, use_multicore=False), np.pad(x, widths, constant_values=7)


@probe.case(tolerance=0)
def pad_empty(t: Rig) -> Outcome:
    return t.ttnn.pad(t.up(np.zeros((1, 1, 0, 32))), [(0, 0), (0, 0), (0, 2), (0, 0)], 7), np.full((1, 1, 2, 32), 7)


@probe.case(["min", (40, 50), 2], ["max", (40, 50), 2], ["min", (40, 64), 3], ["min", (40, 64), 2], tolerance=0.02)
def extreme_of_bfloat8(t: Rig, op: str, shape: tuple[int, int], axis: int) -> Outcome:
    x = t.normal(1, 1, *shape)
    return getattr(t.ttnn, op)(t.up(x, "bfloat8_b"), axis, True), getattr(x, op)(axis, keepdims=True)


@probe.case(["sum", 0.0], ["max", -np.inf], tolerance=0)
def reduction_fills_its_input(t: Rig, op: str, fill: float) -> Outcome:
    x = t.normal(1, 1, 40, 50)
    getattr(t.ttnn, op)(tensor := t.dirty(x, 5.0), 3)
    return to_numpy(tensor, padded=True), np.pad(x, [(0, 0), (0, 0), (0, 24), (0, 14)], constant_values=fill)


@probe.case()
def where_on_integers(t: Rig) -> Outcome:
    """With two scalars, the result is float32."""
    return t.ttnn.where(t.up(np.eye(4), "int32"), 15.5, 31.25), np.where(np.eye(4), 15.5, 31.25)


@probe.case("bfloat16", "float32")
def scalar_over_tensor(t: Rig, dtype: str) -> Outcome:
    x = t.wide(64, 64, dtype=dtype, exponents=(-20, 20))
    return 3.3 / t.up(x, dtype), 3.3 / x


@probe.case("reshape", "view", "permute", "slice", tolerance=0)
def write_through_a_view(t: Rig, how: str) -> Outcome:
    ttnn, x = t.ttnn, t.random.randint(-9, 9, (1, 1, 64, 64))
    source = t.up(x)
    if how == "permute":
        view = ttnn.permute(source, (1, 0, 2, 3))
    elif how == "slice":
        view = ttnn.slice(source, (0, 0, 0, 0), x.shape)
    else:
        view = getattr(ttnn, how)(source, (1, 2, 32, 64))
    ttnn.multiply_(ttnn.subtract_(ttnn.add_(source, 3.0), 1.0), 2.0)
    return view, ((x + 2) * 2).reshape(tuple(view.shape))


@probe.case(tolerance=0)
def other_overloads(t: Rig) -> Outcome:
    ttnn, x = t.ttnn, t.normal(1, 1, 64, 64)
    shorter = ttnn.reshape(ttnn.move(t.up(x)), ttnn.Shape([1, 1, 60, 64]), ttnn.Shape([1, 1, 64, 64]))
    return ttnn.clip(ttnn.squeeze(shorter, [0, 1]), -1.0, 1.0), x[0, 0, :60].clip(-1, 1)


if __name__ == "__main__":
    probe.main()
