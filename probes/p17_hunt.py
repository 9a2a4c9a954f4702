"""P17: a recorded sample of the hunt, and the choices of ttnn's that it tests.

``ttport probe --hunt`` runs any number of such programs.
"""

import numpy as np

from ttport.probes import Outcome, Probe, Rig
from ttport.probes.hunt import programs
from ttport.probes.hunt.steps import Value
from ttport.probes.kit import references
from ttport.rules.platforms import PLATFORMS

SEEDS = (0, 1, 2, 3, 5, 14, 27, 33, 38)

probe = Probe(
    "P17",
    "Random programs",
    "Short programs in the style of hand-written ports are near their references, and have the emulator's bits.",
    recorded_on=PLATFORMS[:1],
)


@probe.case(*SEEDS, tolerance=programs.TOLERANCE)
def program(t: Rig, seed: int) -> Outcome:
    return programs.run(t, programs.drawn(seed))


def _one_step(t: Rig, place: str, channels: int, kind: str, **options: Value) -> Outcome:
    return programs.run(t, programs.plainest({"image": (1, 8, 8), "channels": channels, "place": place}, kind, options))


@probe.case(
    ["DRAM", 128, 32, None],
    ["DRAM", 128, 320, None],
    ["L1", 192, 64, None],
    ["DRAM", 192, 64, (4, 2)],
    ["WIDTH ROW 2x1", 128, 64, None],
    ["BLOCK ROW 2x2", 160, 64, None],
    tolerance=programs.TOLERANCE,
)
def chosen_blocks(t: Rig, place: str, channels: int, outputs: int, grid: tuple[int, int] | None) -> Outcome:
    """In bfloat8_b, where each block's sum is rounded."""
    return _one_step(t, place, channels, "linear", outputs=outputs, grid=grid, dtype="bfloat8_b", mode="LoFi+l1")


@probe.case(
    ["DRAM", 192, (1, 1, 0), "BLOCK"],
    ["BLOCK ROW 2x2", 128, (1, 1, 0), None],
    ["DRAM", 24, (2, 2, 0), None],
    tolerance=programs.TOLERANCE,
)
def convolution_as_matmul(t: Rig, place: str, channels: int, window: tuple[int, ...], shards: str | None) -> Outcome:
    options: dict[str, Value] = {"outputs": 64, "has_bias": True, "mode": "LoFi+l1", "activation": "gelu"}
    return _one_step(t, place, channels, "conv2d", window=window, shards=shards, **options)


@probe.case(8, 16, tolerance=programs.TOLERANCE)
def folded_shards(t: Rig, width: int) -> Outcome:
    given: dict[str, Value] = {"image": (1, 8, width), "place": "HEIGHT ROW 2x1"}
    return programs.run(t, programs.plainest(given, "conv2d", {"window": (2, 2, 0), "shards": "HEIGHT"}))


@probe.case(tolerance=0.02)
def addmm(t: Rig) -> Outcome:
    x, a, b = t.normal(40, 50), t.normal(40, 100), t.normal(100, 50)
    return t.ttnn.addmm(t.up(x), t.up(a), t.up(b), alpha=0.3, beta=1.5), 1.5 * x + 0.3 * a @ b


@probe.case(tolerance=0.03)
def conv1d(t: Rig) -> Outcome:
    x, weight = t.normal(2, 40, 32), t.normal(48, 32, 3)
    result = t.ttnn.conv1d(
        input_tensor=t.up(x, layout="row_major"),
        weight_tensor=t.host(weight),
        device=t.device,
        in_channels=32,
        out_channels=48,
        batch_size=2,
        input_length=40,
        kernel_size=3,
        stride=2,
        padding=1,
    )
    square = np.pad(weight[:, :, None], [(0, 0), (0, 0), (1, 1), (0, 0)])
    return result, references.flat(references.conv2d(x[:, None], square, 2, 1))


if __name__ == "__main__":
    probe.main()
