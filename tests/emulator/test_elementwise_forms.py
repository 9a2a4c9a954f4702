"""Elementwise ops: what they write into, where they warn, and what they decline."""

import numpy as np
import pytest

import ttport.emulator as ttnn
from ttport.emulator.events import collecting_inexact
from ttport.probes import Rig
from ttport.rules.errors import DeviceDefectError, NotModelledError
from ttport.rules.platforms import PLATFORMS
from ttport.targets import open_device


def rig_on(platform):
    return Rig(open_device("emulator", arch=platform.arch, release=platform.release), "forms")


@pytest.fixture
def t():
    return rig_on(PLATFORMS[0])


@pytest.mark.parametrize("op", ["rsub", "divide", "logical_xor", "squared_difference", "ge"])
def test_an_op_in_place_writes_what_the_plain_one_returns(t, op):
    a, b = t.up(t.normal(5, 40)), t.up(t.normal(1, 40))
    expected = getattr(ttnn, op)(a, b).to_numpy()
    assert getattr(ttnn, f"{op}_")(a, b) is a
    assert np.array_equal(a.to_numpy(), expected)


@pytest.mark.parametrize("platform", PLATFORMS, ids=str)
def test_an_op_warns_wherever_it_was_not_recorded(platform):
    t = rig_on(platform)
    x = t.up(t.normal(3, 3))
    with collecting_inexact() as found:
        ttnn.atan(ttnn.isnan(ttnn.maximum(x, 0.5)))
    assert [warning.op for warning in found] == ([] if platform == PLATFORMS[0] else ["isnan", "atan"])


@pytest.mark.parametrize(
    ("op", "options", "a", "b"),
    [
        ("divide", {"rounding_mode": "floor"}, 7, 0),
        ("remainder", {}, -(2**31), 5),
        ("bitwise_right_shift", {}, -7, 40),
        ("lcm", {}, 70000, 3),
    ],
)
def test_integers_that_a_kernel_gets_wrong_are_declined(t, op, options, a, b):
    def run(a, b):
        return getattr(ttnn, op)(t.up(np.full((2, 3), a), "int32"), t.up(np.full((2, 3), b), "int32"), **options)

    run(7, 3)  # the zeros in the padding do not count
    with pytest.raises(NotModelledError, match="these integers"):
        run(a, b)


def test_hardswish_works_alone_but_not_fused(t):
    x, hardswish = t.up(t.normal(3, 3)), ttnn.UnaryWithParam(ttnn.UnaryOpType.HARDSWISH)
    assert np.array_equal(ttnn.unary_chain(x, [hardswish]).to_numpy(), ttnn.hardswish(x).to_numpy())
    with pytest.raises(DeviceDefectError, match="HARDSWISH"):
        ttnn.multiply(x, x, input_tensor_b_activations=[hardswish])
    with pytest.raises(NotModelledError, match="HARDSWISH"):
        ttnn.rsub(x, x, activations=[hardswish])
