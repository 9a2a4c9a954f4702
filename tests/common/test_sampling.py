"""C18, C22 to C24, K5 and BEVDet's blocks against torch. Sizes shrink on the simulator."""

import tracemalloc

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from support.sampling_layers import deformable_attention, deformable_conv, drive, neck, nhwc, rows

from ttport.common import grid_sample as gs
from ttport.common.conv import FeatureMap
from ttport.common.deformable_attention import DeformableAttention, multi_scale_deformable_attention
from ttport.common.metrics import compare
from ttport.common.resize import Resize2d
from ttport.common.sampler import precise_sample
from ttport.common.tensors import api, download, upload
from ttport.models.bevdet import AlignBEV, reference
from ttport.probes import Rig
from ttport.rules.errors import BadInputError
from ttport.targets import open_device


@pytest.fixture(autouse=True)
def seeded_torch():
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        yield


@pytest.fixture
def small(tt_target):
    return tt_target.name == "sim"


def assert_within(found, expected, limit):
    errors = compare(found, expected)
    print(f"error {errors.rrmse:.5%}")
    assert not errors.bad_values
    assert errors.rrmse < limit


def torch_samples(x, grid, align_corners=False):
    x, grid = torch.as_tensor(x).double().permute(0, 3, 1, 2), torch.as_tensor(grid).double()
    return nhwc(F.grid_sample(x, grid.expand(len(x), -1, -1, -1), align_corners=align_corners))


def test_host_grids_are_torchs():
    x = torch.randn(2, 5, 9, 3)
    for align_corners in (True, False):
        resized = torch_samples(x, gs.resize_grid((5, 9), (11, 20), align_corners=align_corners, batch=2))
        expected = nhwc(F.interpolate(x.permute(0, 3, 1, 2), (11, 20), mode="bilinear", align_corners=align_corners))
        np.testing.assert_allclose(resized[:, 1:-1, 1:-1], expected[:, 1:-1, 1:-1], atol=1e-5)
    grid = gs.affine_grid([[1, 0, 2, 0, 1, -1]] * 2, (5, 9), valid=[True, False])
    np.testing.assert_allclose(torch_samples(x, grid)[0, 1:, :7], x[0, :4, 2:], atol=1e-5)
    assert grid.dtype == np.float32
    assert (grid[1] == gs.OUTSIDE).all()
    assert gs.kernel_pixels(gs.pixel_to_grid(np.arange(128), 128), 128).tolist() == list(range(128))
    aligned = np.ones((1, 2, 2, 64))
    assert gs.pad_channels(aligned) is aligned
    assert (gs.padded_channels(80), gs.pad_channels(np.ones((1, 80))).sum(), gs.pad_channels(x).shape[3]) == (
        96,
        80,
        32,
    )


def test_emulate_grid_sample_gives_the_devices_bits(device):
    x, grid = torch.randn(2, 53, 37, 64), torch.rand(2, 16, 30, 2) * 2.2 - 1.1
    found = download(gs.grid_sample(rows(x, device), rows(grid, device, "float32")))
    np.testing.assert_array_equal(gs.emulate_grid_sample(x.numpy(), grid.numpy()), found)
    assert_within(found, torch_samples(x, grid), 0.005)


def test_grid_sample_keeps_to_the_rules():
    old, new = (open_device("emulator", release=release) for release in ("0.76.0", "0.81.1"))
    x, grid = np.ones((2, 4, 4, 32)), np.zeros((2, 3, 3, 2))
    fp32 = api(new).WormholeComputeKernelConfig(math_fidelity=api(new).MathFidelity.HiFi4, fp32_dest_acc_en=True)
    for message, given_x, given_grid, config in (
        ("row-major", upload(x, new), rows(grid, new, "float32"), None),
        ("multiple of 32", rows(x[..., :20], new), rows(grid, new, "float32"), None),
        ("each batch entry", rows(x, new), rows(grid[:1], new, "float32"), None),
        ("grid must be float32", rows(x, new), rows(grid, new), None),
        ("garbage", rows(x, old, "float32"), rows(grid, old, "float32"), None),
        ("fp32_dest_acc_en", rows(x, new, "float32"), rows(grid, new, "float32"), fp32),
    ):
        with pytest.raises(BadInputError, match=message):
            gs.grid_sample(given_x, given_grid, compute_kernel_config=config)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("on_device", [False, True])
def test_sample_takes_any_channels_and_a_shared_grid(device, align_corners, on_device):
    x, grid = torch.randn(3, 9, 13, 5), torch.rand(1, 6, 7, 2) * 2.4 - 1.2
    found = gs.sample(
        upload(x, device), rows(grid, device, "float32") if on_device else grid, align_corners=align_corners
    )
    assert_within(download(found), torch_samples(x, grid, align_corners), 0.005)


def test_whole_pixel_warps_are_copies_at_every_size(device, small, rng):
    for size in (1, 53, 300) if small else range(1, 301):
        for shape in ((size, 3), (2, size)):
            dtype, shift = "float32" if size % 50 == 3 else "bfloat16", -(-size // 3)
            x = Rig.rounded(rng.normal(size=(3, *shape, 3)), dtype)
            moves = [(0, 0), (shift, -1), (1, -shift)]
            found = download(gs.warp_affine(rows(x, device, dtype), [[1, 0, dx, 0, 1, dy] for dx, dy in moves]))
            framed = np.pad(x, [(0, 0), (shift, shift), (shift, shift), (0, 0)])
            for image, source, (dx, dy) in zip(found, framed, moves, strict=True):
                np.testing.assert_array_equal(image, source[shift + dy :, shift + dx :][: shape[0], : shape[1]])


def test_wild_coordinates_sample_zero(device):
    wild = np.array([np.nan, -np.nan, np.inf, -np.inf, 1e9, -1e9, 3e38, -3e38, 2.0**32, gs.OUTSIDE], np.float32)
    x, still = rows(np.ones((1, 5, 7, 32)), device), np.zeros_like(wild)
    grid = np.stack([np.stack([wild, still], -1), np.stack([still, wild], -1), np.stack([wild, wild], -1)])[None]
    on_device = rows(grid, device, "float32")
    found = [gs.sample(x, grid), gs.grid_sample(x, on_device), precise_sample(x, on_device)]
    found += [gs.warp_affine(x, [[1, 0, value, 0, 1, 0]]) for value in wild[:-1]]
    assert not any(download(result).any() for result in found)


@pytest.mark.parametrize(("dtype", "align_corners"), [("bfloat16", False), ("float32", True)])
def test_k5_has_no_error_floor(device, small, dtype, align_corners):
    x = Rig.rounded(torch.randn(2, 53, 37, 5) if small else torch.randn(2, 128, 127, 80), dtype)
    grid = torch.rand(2, *((7, 9) if small else (100, 101)), 2) * 2.2 - 1.1
    found = precise_sample(rows(x, device, dtype), rows(grid, device, "float32"), align_corners=align_corners)
    assert found.dtype == api(device).float32
    assert_within(download(found), torch_samples(x, grid, align_corners), 0.0001)


def check_resize(device, shape, dtype="bfloat16", **settings):
    x = torch.randn(shape)
    found = Resize2d(**settings)(FeatureMap.upload(nhwc(x), device, dtype)).download()
    expected = nhwc(F.interpolate(x, **settings))
    if settings["mode"] == "nearest":
        np.testing.assert_array_equal(found, Rig.rounded(expected, dtype))
    for part in (np.s_[:], np.s_[:, [0, -1]], np.s_[:, :, [0, -1]]):
        assert compare(found[part], expected[part]).rrmse < (0.005 if dtype == "bfloat16" else 0.0001)
    return compare(found, expected).rrmse


MODES = [{"mode": "nearest"}, *({"mode": "bilinear", "align_corners": flag} for flag in (False, True))]


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_resize_is_torchs(device, small, mode):
    print(check_resize(device, (2, 40, 7, 9) if small else (1, 80, 64, 64), scale_factor=2, **mode))
    print(check_resize(device, (2, 5, 7, 9), "float32", scale_factor=(1.7, 0.6), **mode))


@settings(max_examples=40)
@given(st.tuples(*[st.integers(1, 70)] * 4), st.sampled_from(MODES), st.sampled_from(["bfloat16", "float32"]))
def test_resize_to_any_size(sides, mode, dtype):
    check_resize(open_device("emulator"), (2, 50, *sides[:2]), dtype, size=sides[2:], **mode)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_resize_that_only_copies_keeps_infinity(device, dtype):
    x = np.array([[1, -np.inf], [np.inf, np.nan if dtype == "float32" else 2]]).reshape(1, 2, 2, 1)
    given = rows(x, device, dtype)
    for mode in MODES:
        np.testing.assert_array_equal(download(Resize2d(np.int64(2), **mode)(given)), x)
    np.testing.assert_array_equal(download(Resize2d(scale_factor=2)(given)), x.repeat(2, 1).repeat(2, 2))


def test_a_float32_resize_pads_no_pixel_to_a_tile():
    device, x = open_device("emulator"), torch.rand(1, 3, 540, 960)
    given, resize = rows(nhwc(x), device, "float32"), Resize2d(160, mode="bilinear")
    resize(given)  # compiles
    tracemalloc.start()
    found = download(resize(given))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * x.nbytes
    assert_within(found, nhwc(F.interpolate(x, 160, mode="bilinear")), 0.0001)


def test_precise_sample_takes_a_grid_on_the_host(device):
    x, grid = torch.randn(2, 5, 7, 3), torch.rand(1, 4, 6, 2) * 2.2 - 1.1
    for points in (grid, grid.numpy().astype(float), grid.tolist()):
        assert_within(download(precise_sample(rows(x, device, "float32"), points)), torch_samples(x, grid), 0.0001)


def test_sampling_at_no_points_is_refused_before_the_device_sees_it(device):
    x, grid = rows(np.ones((1, 2, 2, 32)), device), rows(np.ones((1, 0, 3, 2)), device, "float32")
    for run in (gs.sample, gs.grid_sample, precise_sample, lambda x, _: gs.warp_affine(x, np.ones(6), (0, 3))):
        with pytest.raises(BadInputError, match=r"nothing to sample|is empty"):
            run(x, grid)


def test_layers_keep_the_constants_of_every_shape_for_a_trace():
    device, eye = open_device("emulator"), (np.eye(8), None)
    ttnn, resize = api(device), Resize2d(5, mode="bilinear")
    attend = DeformableAttention(device, (np.ones((4, 8)), None), (np.ones((2, 8)), None), eye, eye, heads=1)
    queries, places = upload(np.ones((1, 1, 3, 8)), device), upload(np.full((1, 1, 3, 2), 0.3), device, "float32")
    levels = [rows(torch.randn(1, 1, width, 8), device) for width in range(1, 11)]

    def run():
        attended = [attend(queries, x, places, torch.tensor([[1, x.shape[2]]])) for x in levels]
        return [*attended, *map(resize, levels)]

    nobody = [upload(np.ones((1, 1, 0, width)), device, "float32") for width in (8, 2)]
    assert attend(nobody[0], levels[0], nobody[1], [(1, 1)]).shape == (1, 1, 0, 8)
    expected, trace = [*map(download, run())], ttnn.begin_trace_capture(device)
    try:
        outputs = run()
    finally:
        ttnn.end_trace_capture(device, trace)
    ttnn.execute_trace(device, trace)
    np.testing.assert_equal([*map(download, outputs)], expected)


@pytest.mark.parametrize(
    "options",
    [
        {"channels": 64, "padding": 1},
        {"channels": 12, "padding": (2, 1), "stride": (2, 1), "dilation": (1, 2), "groups": 3, "offset_groups": 2},
        {"channels": 5, "masked": False, "spread": 0.0, "padding": 1},
    ],
    ids=["plain", "groups", "unmoved"],
)
def test_deformable_convolution_is_torchvisions(device, small, options):
    run, expected = deformable_conv(device, size=(7, 9) if small else (64, 75), **options)
    found = run().download()
    for part in (np.s_[:], np.s_[:, [0, -1]], np.s_[:, :, [0, -1]]):
        assert_within(found[part], expected[part], 0.005)


@pytest.mark.parametrize(("heads", "points", "coordinates"), [(8, 4, 2), (4, 3, 4)])
def test_deformable_attention_is_transformers(device, small, heads, points, coordinates):
    shapes = [(9, 13), (5, 7), (1, 2)] if small else [(100, 134), (50, 67), (25, 34), (13, 17)]
    run, expected = deformable_attention(
        device, shapes, 10 if small else 300, heads, points, coordinates, 64 if small else 256
    )
    assert_within(download(run()), expected, 0.005)


def test_the_attention_op_alone_with_points_over_the_borders(device):
    from transformers.models.deformable_detr.modeling_deformable_detr import MultiScaleDeformableAttention

    shapes = [(11, 6), (3, 4)]
    value, locations = torch.randn(2, 78, 3, 20), torch.rand(2, 7, 3, 2, 5, 2) * 1.4 - 0.2
    weights = torch.randn(2, 7, 3, 10).softmax(-1).view(2, 7, 3, 2, 5)
    expected = MultiScaleDeformableAttention()(value, None, shapes, None, locations, weights, 64)
    given = rows(value, device), shapes, rows(locations, device, "float32"), rows(weights, device)
    assert_within(download(multi_scale_deformable_attention(*given)), expected, 0.005)
    with pytest.raises(BadInputError, match="float32"):
        multi_scale_deformable_attention(*given[:2], rows(locations, device), given[3])


def test_align_bev(device, small):
    side = 16 if small else 128
    history, (pose, past), valid = torch.randn(8, 80, side, side), drive(8), np.arange(8) < 6
    expected = nhwc(reference.align_bev(history, torch.tensor(pose), torch.tensor(past), -0.4 * side))
    history[6:], past[6], past[7] = torch.inf, 0, np.nan
    found = download(AlignBEV((-0.4 * side,) * 2)(rows(nhwc(history), device), pose, past, valid))
    assert_within(found[:6], expected[:6], 0.005)
    assert not found[6:].any()


def test_fpn_lss(device, small):
    found, expected = neck(device, 16 if small else 128)
    assert_within(found.download(), expected(), 0.01)
