"""A layer may be called again with other shapes, in a trace, on a mesh or from two threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ttport.common import memory
from ttport.common.conv import Conv2d, FeatureMap
from ttport.common.linear import Linear
from ttport.common.precision import FAST, FLOAT32, Plan
from ttport.common.runner import TRACE_REGION_SIZE
from ttport.common.tensors import download, upload
from ttport.targets import api, open_device, resolve
from ttport.targets.calls import intercepted
from ttport.targets.child import in_child
from ttport.targets.transfer import host_tensor, overwrite


def on(target, generate):
    return list(generate(target) if target == "emulator" else in_child(generate, target))


def traced_head(target):
    """Each level's result from a replay on new pixels, and from a plain call."""
    rng, device = np.random.default_rng(0), open_device(target, trace_region_size=TRACE_REGION_SIZE)
    ttnn, head = api(device), Conv2d(device, rng.normal(size=(16, 8, 3, 3)), padding=1)
    levels = [FeatureMap.upload(np.zeros((1, side, side, 8)), device) for side in (8, 4)]
    for x in levels:
        head(x)
    trace = ttnn.begin_trace_capture(device, cq_id=0)
    results = [head(x) for x in levels]
    ttnn.end_trace_capture(device, trace, cq_id=0)
    for x in levels:
        overwrite(x.stored, rng.normal(size=tuple(x.stored.shape)))
    ttnn.execute_trace(device, trace, cq_id=0, blocking=True)
    yield [result.download() for result in results]
    yield [head(x).download() for x in levels]


@pytest.mark.parametrize("target", ["emulator", pytest.param("sim", marks=pytest.mark.sim)])
def test_a_head_shared_by_levels_can_be_traced(target):
    replayed, plain = on(target, traced_head)
    assert all(result.any() for result in plain)
    np.testing.assert_equal(replayed, plain)


@pytest.mark.parametrize("channels", [8, 256])
def test_one_upload_of_the_weights_serves_every_size(rng, channels):
    device, weight, calls = open_device("emulator"), rng.normal(size=(channels, channels, 3, 3)), []
    conv = Conv2d(device, weight, padding=1)
    inputs = [FeatureMap.upload(rng.normal(size=(1, side, 5, channels)), device) for side in (3, 40, 9, 3)]
    with intercepted(api(device), calls.append, ["conv2d"]):
        results = [conv(x).download() for x in inputs]
    assert [call["weight_tensor"].device() is None for call in calls] == [True, False, False, False]
    np.testing.assert_equal(results, [Conv2d(device, weight, padding=1)(x).download() for x in inputs])


@pytest.mark.parametrize("kernel", [1, 3])
def test_a_layer_does_not_keep_its_callers_arrays(device, kernel):
    weight, bias = np.ones((2, 1, kernel, kernel), "f"), np.ones(2, "f")
    conv, linear = Conv2d(device, weight, bias), Linear(device, weight[:, :, 0, 0], bias, precision=FLOAT32)
    weight *= 2
    bias *= 2
    x = FeatureMap.upload(np.ones((1, 4, 4, 1)), device)
    assert (conv(x).download() == kernel**2 + 1).all()
    np.testing.assert_allclose(download(linear(x.tensor)), 2, atol=0.01)


def test_a_plan_does_not_keep_its_callers_dict():
    plan = Plan(layers=(layers := {"a": FLOAT32}))
    layers["a"] = FAST
    assert plan["a"] == FLOAT32


def test_two_threads_share_a_convolution(rng):
    device, weight = open_device("emulator"), rng.normal(size=(8, 8, 3, 3))
    inputs = [FeatureMap.upload(rng.normal(size=(1, 3 + n % 5, 6, 8)), device) for n in range(60)]
    shared, alone = Conv2d(device, weight), Conv2d(device, weight)
    with ThreadPoolExecutor(2) as threads:
        found = list(threads.map(lambda x: shared(x).download(), inputs))
    np.testing.assert_equal(found, [alone(x).download() for x in inputs])


def test_no_bit_depends_on_where_results_lie(device, rng):
    first, second = Conv2d(device, rng.normal(size=(24, 3, 3, 3))), Conv2d(device, rng.normal(size=(8, 24, 3, 3)))
    x = FeatureMap.upload(rng.normal(size=(2, 9, 9, 3)), device)
    with memory.in_dram():
        in_dram = second(first(x))
    assert not in_dram.stored.is_sharded()
    np.testing.assert_array_equal(in_dram.download(), second(first(x)).download())


IMAGES = np.arange(4.0).reshape(2, 1, 2, 1)


def on_a_mesh(target):
    """Copies of one image, and an image for each chip: as they are, and doubled by a convolution."""
    device = open_device(target, chips=2)
    ttnn, double = api(device), Conv2d(device, np.full((1, 1, 1, 1), 2))
    split = host_tensor(device, IMAGES.astype("f"), ttnn.bfloat16, ttnn.TILE_LAYOUT, ttnn.ShardTensorToMesh(device, 0))
    for x in (FeatureMap.upload(IMAGES[:1], device), FeatureMap(ttnn.to_device(split, device), 1, 1, 2)):
        yield x.download()
        yield double(x).download()
    yield download(upload(IMAGES, device))


@pytest.mark.parametrize(
    "target", ["emulator", pytest.param("mock", marks=pytest.mark.mock), pytest.param("sim", marks=pytest.mark.sim)]
)
def test_a_mesh_gives_back_what_it_was_given(target):
    found, expected = on(target, on_a_mesh), [IMAGES[:1], 2 * IMAGES[:1], IMAGES, 2 * IMAGES, IMAGES]
    assert [x.shape for x in found] == [x.shape for x in expected]
    if resolve(target).has_values:
        np.testing.assert_equal(found, expected)


def wide_layer(target):
    device = open_device(target, board="n300", grid=(8, 7))
    x = FeatureMap.upload(np.ones((1, 16, 16, 256)), device)
    yield Conv2d(device, np.ones((256, 256, 3, 3)), padding=1)(x).download().shape


@pytest.mark.mock
def test_a_wide_convolution_fits_seven_rows_of_cores():
    assert on("mock", wide_layer) == [(1, 16, 16, 256)]
