"""Real ttnn accepts convolutions and pools of any size, within the L1 that the helpers keep free for them."""

import random

import numpy as np
import pytest

from ttport.common import memory
from ttport.common.conv import Conv2d, FeatureMap
from ttport.common.pool import max_pool2d
from ttport.common.precision import ACCURATE, FAST, FLOAT32
from ttport.targets import api, open_device, resolve
from ttport.targets.child import in_child
from ttport.verify.costs.device_counts import counted


def peaks(board, grid, count):
    device, pick = open_device("mock", board=board, grid=grid), random.Random(board).choice
    ttnn = api(device)
    for _ in range(count):
        channels, filters = pick(
            [(3, 32), (24, 24), (64, 64), (100, 40), (128, 128), (256, 128), (256, 256), (512, 91)]
        )
        batch, height, width = pick([1, 1, 3]), pick([17, 40, 150]), pick([2, 3, 17, 75, 260])
        kernel, stride, dilation = pick([1, 2, 3, 3, 3, 5]), pick([1, 1, 2, 3]), pick([1, 1, 1, 2, 6, 18])
        precision, layout = pick([ACCURATE, FLOAT32, FAST]), pick([ttnn.TILE_LAYOUT, ttnn.ROW_MAJOR_LAYOUT])
        weight, padding = np.zeros((filters, channels, kernel, kernel), "f"), dilation * (kernel // 2)
        conv = Conv2d(device, weight, stride=stride, padding=padding, dilation=dilation, precision=precision)
        pixels = ttnn.empty(
            [1, 1, batch * height * width, channels], getattr(ttnn, precision.activations), layout, device
        )
        x = FeatureMap(pixels, batch, height, width)
        with memory.in_dram(), counted(ttnn, "NO_DISPATCH") as counts:
            conv(x)
            max_pool2d(x, 2 * kernel + 1, stride, kernel)
        yield counts.peak_l1, f"{x[1:]} {weight.shape} {stride=} {dilation=} {layout} {precision}"


@pytest.mark.mock
@pytest.mark.parametrize(("board", "grid"), [("p150", None), pytest.param("n300", (8, 7), marks=pytest.mark.slow)])
def test_windows_stay_within_the_reserve(board, grid):
    if resolve("mock").platform.release != "0.76.0":
        pytest.skip("this ttnn builds kernels even for a dry run")
    found = list(in_child(peaks, board, grid, 25))
    assert min(found)[0] > 0
    assert [case for case in found if case[0] > memory.RESERVE] == []
