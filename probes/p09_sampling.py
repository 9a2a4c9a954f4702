"""P9: grid_sample and deformable attention."""

import numpy as np

from ttport.common.grid_sample import FixedSampler
from ttport.probes import Outcome, Probe, Rig
from ttport.probes.kit import references
from ttport.rules.errors import NotModelledError

probe = Probe("P9", "grid_sample and deformable attention", "A sample is the bilinear mix of its four neighbours.")


@probe.case(["bfloat16", 53, "default"], ["bfloat16", 128, "default"], ["float32", 53, "default"])
@probe.case(["float32", 53, "HiFi4+fp32"], ["float32", 53, "LoFi"], tolerance=0.03)
@probe.case(["bfloat16", 53, "HiFi4+fp32"], ["float32", 53, "HiFi3+fp32"])
def fractional_points(t: Rig, grid_dtype: str, size: int, mode: str) -> Outcome:
    """The reference takes the grid before it is rounded, as the original model would."""
    x, grid = t.normal(1, size, size, 32), t.uniform(1, 12, 20, 2, dtype="float32", low=-1.05, high=1.05)
    result = t.ttnn.grid_sample(
        t.up(x, layout="row_major"), t.up(grid, grid_dtype, "row_major"), compute_kernel_config=t.config(mode)
    )
    return result, references.grid_sample(x, grid)


@probe.case()
def aligned_corners(t: Rig) -> Outcome:
    """Channels that the kernel takes in several pieces, with values of many sizes."""
    x = t.wide(2, 7, 12, 288, exponents=(-8, 8))
    grid = t.uniform(2, 5, 6, 2, dtype="float32", low=-1.2, high=1.2)
    result = t.ttnn.grid_sample(t.up(x, layout="row_major"), t.up(grid, "float32", "row_major"), align_corners=True)
    return result, references.grid_sample(x, grid * [11 / 12, 6 / 7])


@probe.case()
def precomputed(t: Rig) -> Outcome:
    x, (columns, rows) = t.normal(2, 9, 11, 32), t.uniform(2, 2, 5, 6, dtype="float32", low=-2, high=12)
    return FixedSampler(t.device, columns, rows, (9, 11))(t.up(x)), references.bilinear(x, columns, rows)


@probe.case(32, 53, tolerance=0)
def identity(t: Rig, size: int) -> Outcome:
    x, centres = t.normal(1, size, size, 32), (2 * np.arange(size) + 1) / size - 1
    grid = np.stack(np.meshgrid(centres, centres), -1)[None]
    return t.ttnn.grid_sample(t.up(x, layout="row_major"), t.up(grid, "float32", "row_major")), x


@probe.case("default", "HiFi4+fp32")
def float32_input(t: Rig, mode: str) -> Outcome:
    x, grid = t.normal(1, 16, 16, 32, dtype="float32"), t.uniform(1, 8, 8, 2, dtype="float32", low=-1, high=1)
    result = t.ttnn.grid_sample(
        *(t.up(a, "float32", "row_major") for a in (x, grid)), compute_kernel_config=t.config(mode)
    )
    return result, references.grid_sample(x, grid)


@probe.case([80, "bilinear"], [32, "nearest"])
def options(t: Rig, channels: int, mode: str) -> Outcome:
    """The points are pixel centres, where both modes agree."""
    x, grid = t.normal(1, 16, 16, channels), (2 * t.random.randint(0, 16, (1, 8, 8, 2)) + 1) / 16 - 1
    result = t.ttnn.grid_sample(t.up(x, layout="row_major"), t.up(grid, "float32", "row_major"), mode=mode)
    return result, references.grid_sample(x, grid)


@probe.case()
def points_per_pixel(t: Rig) -> Outcome:
    """Nine samples side by side in the channels, as a deformable convolution takes them."""
    x, grid = t.normal(2, 9, 11, 64), t.uniform(2, 5, 6, 18, dtype="float32", low=-1.2, high=1.2)
    result = t.ttnn.grid_sample(
        t.up(x, layout="row_major"), t.up(grid, "float32", "row_major"), batch_output_channels=True
    )
    return result, references.grid_sample(x, grid.reshape(2, 5, 6, 9, 2)).reshape(2, 5, 6, -1)


@probe.case(-4.0, 1e9, np.inf, np.nan)
def far_outside(t: Rig, coordinate: float) -> Outcome:
    x, grid = t.normal(1, 16, 16, 32), t.uniform(1, 8, 8, 2, dtype="float32", low=-1, high=1)
    grid[:, ::2, :, 0], grid[:, :, ::2, 1] = coordinate, -coordinate
    result = t.ttnn.grid_sample(t.up(x, layout="row_major"), t.up(grid, "float32", "row_major"))
    return result, references.grid_sample(x, grid)


@probe.case(53)
def deformable_attention(t: Rig, size: int) -> Outcome:
    """ttnn's fused op for one level. It takes its locations in bfloat16."""
    values, grid = t.normal(2, size, size, 32), t.uniform(2, 32 * 4, 1, 2, dtype="float32", low=-1, high=1)
    weights = t.rounded(references.softmax(t.normal(2, 32, 4)), "bfloat16")
    result = t.ttnn.experimental.multi_scale_deformable_attn(
        *(t.up(a, layout="row_major") for a in (values, grid, weights))
    )
    return result, (references.grid_sample(values, grid).reshape(2, 32, 4, 32) * weights[..., None]).sum(2)


@probe.case("locations", "offsets", tolerance=0.005)
def fused_msda(t: Rig, given: str) -> Outcome:
    """Newer fused ops. One takes bfloat16 locations, the other float32 points and bfloat16 offsets of a few pixels."""
    if not hasattr(t.ttnn.experimental, "fused_msda"):
        raise NotModelledError("this ttnn lacks the op")
    values, points = t.normal(1, 53 * 53, 1, 32), t.uniform(1, 32, 1, 2, dtype="float32")
    offsets = t.normal(1, 32, 1, 1, 4, 2, dtype="float32", scale=4)
    weights = t.rounded(references.softmax(t.normal(1, 32, 1, 1, 4)), "bfloat16")
    locations = points[:, :, :, None, None] + offsets / 53
    value, shares = (t.up(x, layout="row_major") for x in (values, weights))
    if given == "locations":
        result = t.ttnn.experimental.fused_msda(value, t.up(locations, layout="row_major"), shares, [(53, 53)])
    else:
        places = t.up(points, "float32", "row_major"), t.up(offsets, layout="row_major")
        result = t.ttnn.experimental.fused_msda_from_offsets(value, *places, shares, [(53, 53)])
    samples = references.grid_sample(values.reshape(1, 53, 53, 32), 2 * locations[:, :, 0, 0] - 1)
    return result, (samples * weights.reshape(1, 32, 4, 1)).sum(2)


@probe.case()
def prepared_by_ttnn(t: Rig) -> Outcome:
    x, grid = t.normal(1, 9, 11, 32), t.uniform(1, 8, 8, 2, dtype="float32", low=-1.3, high=1.3)
    prepared = t.ttnn.prepare_grid_sample_grid(t.host(grid, "float32"), list(x.shape), output_dtype=t.ttnn.bfloat16)
    given = t.up(x, layout="row_major"), t.ttnn.to_device(prepared, t.device)
    return t.ttnn.grid_sample(*given, use_precomputed_grid=True), references.grid_sample(x, grid)


if __name__ == "__main__":
    probe.main()
