"""Forms of calls that ttnn accepts or refuses, and tensors that it shares or frees. Each was checked on ttsim."""

import numpy as np
import pytest
import torch

import ttport.emulator as ttnn
from ttport.common.tensors import download, upload
from ttport.rules.errors import InexactWarning, NotModelledError, RefusedError, TTPortError
from ttport.rules.platforms import BOARDS, Platform
from ttport.targets import open_device, platform_of

DEVICE = open_device("emulator", release="0.76.0")
BY_HEIGHT = ttnn.create_sharded_memory_config((128, 32), ttnn.CoreGrid(x=2, y=2), ttnn.ShardStrategy.HEIGHT)


def ones(*shape, dtype="bfloat16", layout="tile", memory=ttnn.DRAM_MEMORY_CONFIG):
    return ttnn.to_memory_config(upload(np.ones(shape), DEVICE, dtype, layout), memory)


def convolve(x, size=(8, 16), weights=(32, 32, 3, 3), padding=1, dilation=1, batch=1, stride=1, **config):
    return ttnn.conv2d(
        input_tensor=x,
        weight_tensor=ttnn.from_torch(torch.ones(weights), ttnn.bfloat16),
        device=DEVICE,
        in_channels=x.shape[-1],
        out_channels=weights[0],
        batch_size=batch,
        input_height=size[0],
        input_width=size[1],
        kernel_size=weights[2:],
        stride=(stride, stride),
        padding=(padding, padding),
        dilation=(dilation, dilation),
        conv_config=ttnn.Conv2dConfig(shard_layout=ttnn.TensorMemoryLayout.HEIGHT_SHARDED, **config),
    )


def test_a_board_decides_the_grid_and_the_grid_a_default_matmuls_bits(rng):
    assert {name: platform_of(open_device("emulator", board=name)).grid for name in BOARDS} == {
        **dict.fromkeys(("p100", "p150", "p300"), (11, 10)),
        **dict.fromkeys(("n150", "n300"), (8, 8)),
    }
    assert [Platform(arch).board for arch in ("blackhole", "wormhole")] == ["p150", "n150"]
    a, b = rng.normal(size=(64, 832)), rng.normal(size=(832, 64))
    devices = [open_device("emulator", grid=grid) for grid in (None, "11x10", (13, 10))]
    usual, named, larger = (download(ttnn.matmul(upload(a, on), upload(b, on))) for on in devices)
    assert (usual == named).all()
    assert (usual != larger).any()


@pytest.mark.parametrize(
    "wrong", [{"board": "p999"}, {"board": "n150", "arch": "blackhole"}, {"grid": "14x10"}, {"grid": "8"}]
)
def test_a_board_or_grid_that_cannot_be_is_refused(wrong):
    with pytest.raises(TTPortError):
        open_device("emulator", **wrong)


@pytest.mark.filterwarnings("ignore:ttnn .* has no recordings")
def test_an_unrecorded_release_follows_the_nearest_earlier_one():
    followed = [Platform(release=release).followed_release for release in ("0.70.0", "0.76.1", "0.81.0", "0.100.0")]
    assert followed == ["0.76.0", "0.76.0", "0.76.0", "0.81.1"]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: ones(64, 64, dtype="bfloat8_b")[::2], RefusedError),
        (lambda: ttnn.relu(ones(4, 4), cq_id=1), RefusedError),
        (lambda: ttnn.from_device(ones(4, 4), queue_id=1), RefusedError),
        (lambda: ttnn.relu(ones(4, 4), fast_and_approximate_mode=False), TypeError),
        (lambda: ttnn.add(ones(4, 4), 1.0, fast_and_approximate_mode=True), TypeError),  # it is newer than 0.76.0
        (lambda: ttnn.BlackholeComputeKernelConfig, AttributeError),
        (lambda: ttnn.view(ones(64, 64), (32, 128)), RefusedError),
        (lambda: ttnn.argmax(ones(128, 32, memory=BY_HEIGHT), -1), RefusedError),
        (lambda: ttnn.layer_norm(ones(128, 32, memory=BY_HEIGHT)), RefusedError),
        (lambda: ttnn.topk(ones(32, 64), 4, stable=True), NotModelledError),
    ],
)
def test_what_ttnn_refuses_or_lacks_is_not_accepted(call, error):
    with pytest.raises(error):
        call()


def test_forms_that_ttnn_accepts_are_accepted():
    values = torch.arange(16.0).reshape(4, 4)
    on_host = ttnn.Tensor(values, ttnn.bfloat16)
    assert torch.equal(ttnn.to_torch(on_host[1:3, 2]).float(), values[1:3, 2])
    assert ttnn.Tensor([1.0, 2.0], [1, 2], ttnn.float32, ttnn.TILE_LAYOUT, DEVICE).to_numpy().tolist() == [[1, 2]]
    ttnn.copy_host_to_device_tensor(on_host, x := ones(4, 4, layout="row_major"), 0)
    assert (download(x) == values.numpy()).all()
    assert ttnn.CoreRange((0, 0), (1, 2)).grid_size() == ttnn.CoreCoord((2, 3))
    assert download(ttnn.mean(ones(4, 4), -1, scalar=1.0)).tolist() == [1] * 4
    assert download(ttnn.sigmoid(ones(1, 1) * 0.0, mode=ttnn.SigmoidMode.Accurate)).item() == 0.5
    assert download(convolve(ones(1, 1, 128, 8, layout="row_major"), weights=(32, 3, 3, 3))).max() == 27


@pytest.mark.parametrize(
    ("memory", "freed"), [(ttnn.DRAM_MEMORY_CONFIG, False), (ttnn.L1_MEMORY_CONFIG, True), (BY_HEIGHT, True)]
)
def test_deallocate_activation_frees_an_input_in_l1(memory, freed):
    convolve(x := ones(1, 1, 128, 32, memory=memory), deallocate_activation=True)
    assert x.is_allocated() != freed


@pytest.mark.parametrize(("memory", "freed"), [(ttnn.L1_MEMORY_CONFIG, False), (BY_HEIGHT, True)])
def test_deallocate_input_frees_a_sharded_input(memory, freed):
    x = ones(1, 1, 128, 32, memory=memory)
    ttnn.max_pool2d(x, 1, 8, 16, 32, (2, 2), (2, 2), (0, 0), (1, 1), deallocate_input=True)
    assert x.is_allocated() != freed


def test_a_view_goes_with_its_source_unless_that_is_freed_gently():
    source = ones(64, 64)
    view = ttnn.unsqueeze(source, 0)
    source.deallocate()
    assert view.is_allocated()
    ttnn.deallocate(source)
    assert not view.is_allocated()


def test_a_trace_refuses_weights_on_the_host():
    x, trace = ones(1, 1, 128, 32), ttnn.begin_trace_capture(DEVICE)
    with pytest.raises(RefusedError, match="transfer"):
        convolve(x)
    ttnn.end_trace_capture(DEVICE, trace)


def test_slices_that_ttnn_picks_and_gets_wrong_are_not_clean():
    with pytest.warns(InexactWarning, match="conv-slice-reads-all"):
        convolve(ones(1, 1, 2 * 23 * 40, 128, dtype="float32"), (23, 40), (128, 128, 3, 3), 18, 18, batch=2)


def test_a_fold_that_has_no_recording_is_not_clean():
    with pytest.warns(InexactWarning, match="fold"):
        convolve(ones(1, 1, 128, 32, memory=BY_HEIGHT), weights=(32, 32, 2, 2), padding=0, stride=2)
