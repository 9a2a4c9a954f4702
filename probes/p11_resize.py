"""P11: resize."""

import numpy as np

from ttport.probes import Outcome, Probe, Rig
from ttport.probes.kit import references

probe = Probe("P11", "Resize", "upsample equals torch's interpolate with align_corners=False.")


@probe.case("bfloat16", "float32", tolerance=0)
def nearest(t: Rig, dtype: str) -> Outcome:
    x = t.normal(2, 5, 7, 32, dtype=dtype)
    return t.ttnn.upsample(t.up(x, dtype, "row_major"), 2), x.repeat(2, 1).repeat(2, 2)


@probe.case(tolerance=0)
def nearest_by_a_fraction(t: Rig) -> Outcome:
    x, source = t.normal(1, 8, 8, 32), (np.arange(12) / 1.5).astype(int)
    return t.ttnn.upsample(t.up(x, layout="row_major"), [1.5, 1.5]), x[:, source][:, :, source]


@probe.case([1, 2, "default"], [2, 8, "default"], [1, 3, "HiFi4+fp32"], [1, 3, "default"], tolerance=0.02)
def bilinear(t: Rig, batch: int, scale: int, mode: str) -> Outcome:
    x, source = t.normal(batch, 8, 8, 32), ((np.arange(8 * scale) + 0.5) / scale - 0.5).clip(0, 7)
    result = t.ttnn.upsample(t.up(x, layout="row_major"), scale, mode="bilinear", compute_kernel_config=t.config(mode))
    columns, rows = (np.tile(axis, (batch, 1, 1)) for axis in np.meshgrid(source, source))
    return result, references.bilinear(x, columns, rows)


if __name__ == "__main__":
    probe.main()
