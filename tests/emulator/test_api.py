import numpy as np
import pytest
import torch

import ttport.emulator as ttnn
from ttport.rules.catalogue import RULES
from ttport.rules.errors import InexactWarning, NotModelledError, RefusedError, TTPortError
from ttport.rules.platforms import Platform
from ttport.targets import api, open_device, platform_of

DEVICE = ttnn.open_device(l1_small_size=1024)


def tiled(values, dtype=ttnn.bfloat16):
    return ttnn.from_torch(values, dtype, layout=ttnn.TILE_LAYOUT, device=DEVICE)


@pytest.mark.parametrize(("shape", "padded"), [((), [32, 32]), ((5,), [32, 32]), ((2, 33, 64), [2, 64, 64])])
def test_round_trip_rounds_as_torch_does(shape, padded):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    for tensor in (tiled(values), tiled(values.numpy())):
        assert tensor.shape == shape
        assert tensor.padded_shape == padded
        assert torch.equal(ttnn.to_torch(tensor), values.bfloat16())


def test_tensors_share_no_memory_with_the_caller():
    values = np.ones((32, 32), np.float32)
    tensor = tiled(values, ttnn.float32)
    values[:] = 2
    ttnn.to_torch(tensor).fill_(3)
    assert (tensor.to_numpy() == 1).all()


def test_indexing_splitting_and_operators_follow_numpy(rng):
    values = rng.integers(-9, 9, (3, 40, 50)).astype("f")
    x = tiled(values)
    for key in (1, np.s_[..., 3:40:2], np.s_[:, -1], np.s_[1:, :32, 32:]):
        np.testing.assert_array_equal(x[key].to_numpy(), values[key])
    assert [piece.shape[1] for piece in ttnn.split(x, 16, 1)] == [16, 16, 8]
    np.testing.assert_array_equal((2 * x - x / 2 + (x > 0)).to_numpy(), 1.5 * values + (values > 0))


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda x: ttnn.l1_loss(x, x), "l1_loss"),
        (lambda x: ttnn.experimental.rotary_embedding(x), "rotary_embedding"),
        (lambda x: ttnn.add(x, x, input_tensor_a_activations=["xielu"]), "xielu"),
        (lambda x: ttnn.rdiv(x, 1.0, rounding_mode="floor"), "rounding_mode"),
        (lambda x: ttnn.matmul(x, x, output_tile=ttnn.Tile((16, 32))), "output_tile"),
    ],
)
def test_what_is_not_modelled_is_named(call, named):
    with pytest.raises(NotModelledError, match=named):
        call(tiled(np.ones((64, 64))))


@pytest.mark.parametrize(
    ("call", "named"),
    [(lambda x: ttnn.softmax(x, 0), "softmax"), (lambda x: ttnn.matmul(x, x, core_grid=DEVICE.core_grid), "core_grid")],
)
def test_what_is_not_exact_is_named(call, named):
    with pytest.warns(InexactWarning, match=named):
        call(tiled(np.ones((64, 64))))


def test_host_and_freed_tensors_are_refused():
    with pytest.raises(RefusedError, match="on the device"):
        ttnn.exp(ttnn.from_torch(np.ones((32, 32), "f")))
    ttnn.deallocate(freed := tiled(np.ones((32, 32))))
    with pytest.raises(RefusedError, match="deallocated"):
        ttnn.exp(freed)


def test_open_device_takes_a_chip_and_a_release():
    device = open_device("emulator", arch="wormhole", release="0.76.0")
    assert api(device) is ttnn
    assert platform_of(device) == Platform("wormhole", "0.76.0")
    assert platform_of(open_device("emulator")) == Platform("blackhole", "0.81.1")
    for wrong in (
        {"target": "gpu"},
        {"target": "emulator", "arch": "grayskull"},
        {"target": "emulator", "release": "new"},
    ):
        with pytest.raises(TTPortError):
            open_device(**wrong)


def test_an_unrecorded_release_says_so_once_and_keeps_every_rule():
    with pytest.warns(UserWarning, match="no recordings") as warned:
        platforms = [Platform("wormhole", "0.99.0") for _ in range(2)]
    assert len(warned) == 1
    assert all(rule.applies(platforms[0]) for rule in RULES)
