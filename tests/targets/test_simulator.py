"""Whole ports and device NMS on ttsim. They need the reference bench, which alone runs every op."""

import collections

import numpy as np
import pytest
from support.box_scenes import chain, scene

from ttport.common.conv import Conv2d, FeatureMap
from ttport.common.images import load_image, sample_photo
from ttport.common.multibox import multibox_transform_loc
from ttport.common.nms import batched_nms, device_nms
from ttport.common.precision import FLOAT32
from ttport.common.priors import Level, make_priors
from ttport.common.tensors import download, upload
from ttport.common.topk import topk
from ttport.models import PORTS, load_port
from ttport.models.run import Session
from ttport.targets import api, open_device, resolve
from ttport.targets.calls import intercepted
from ttport.targets.child import in_child
from ttport.verify.replay import recording

pytestmark = pytest.mark.sim


@pytest.fixture(autouse=True)
def reference_bench():
    if resolve("sim").platform.release != "0.76.0":
        pytest.skip("ttsim v1.10.0 lacks instructions that this ttnn uses; install ttnn 0.76.0")


def session_of(port_arguments, fast, device):
    port = load_port(*port_arguments)
    return Session(port, device, plan=port.fast_plan if fast else None)


def recorded_run(port_arguments, fast, photo):
    device = open_device("sim")
    session, results = session_of(port_arguments, fast, device), []
    yield recording.record(api(device), lambda: results.append(session(load_image(photo))))
    yield results[0]


@pytest.mark.parametrize("fast", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("model", PORTS)
def test_every_op_of_a_port_has_the_emulators_bits(model, fast, weights):
    arguments, photo = (model, weights, {"detr": 96, "rf-detr": 112}.get(model)), sample_photo()
    calls, simulated = in_child(recorded_run, arguments, fast, photo)
    session = session_of(arguments, fast, open_device("emulator", release="0.76.0"))
    replayed = recording.replay(calls, lambda: session(load_image(photo)))
    assert replayed.skipped == []
    shares = replayed.compared
    print(len(shares), "ops:", dict(collections.Counter(op for op, _ in shares)))
    assert [(number, *share) for number, share in enumerate(shares) if share[1] < 1] == []
    np.testing.assert_equal(session(load_image(photo)).outputs, simulated.outputs)


def convolved(target, side, channels, stride):
    rng, device = np.random.default_rng(0), open_device(target, release="0.76.0")
    weights = rng.normal(size=(channels, channels, 3, 3)), rng.normal(size=channels)
    layer, seen = Conv2d(device, *weights, stride=stride, padding=1, precision=FLOAT32), []
    x = FeatureMap(upload(rng.normal(size=(1, 1, side**2, channels)), device, "float32"), 1, side, side)
    with intercepted(api(device), seen.append, ["conv2d"]):
        yield layer(x).download(), len(seen)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(334, 64, 1), (167, 256, 2)])
def test_a_convolution_too_large_for_l1_has_the_emulators_bits(shape):
    """Two of DETR's, at full size, which the helper runs in pieces."""
    (simulated,), (emulated,) = in_child(convolved, "sim", *shape), convolved("emulator", *shape)
    np.testing.assert_equal(simulated, emulated)
    assert simulated[1] > 1


def kept_on_the_simulator(scenes):
    device = open_device("sim")
    for boxes, scores, labels in scenes:
        boxes, scores, labels = (
            x if x is None else upload(x[None], device, "float32") for x in (boxes, scores, labels)
        )
        yield device_nms(boxes, scores, 0.3, labels, max_candidates=1024).read()[0]


def test_nms_gives_the_hosts_indices():
    scenes = [scene(0, 1024), (*scene(1, 1024, on_grid=False)[:2], None), (*chain(200), None)]
    found = list(in_child(kept_on_the_simulator, scenes))
    assert [kept.indices.tolist() for kept in found] == [batched_nms(*given, 0.3).tolist() for given in scenes]
    assert [kept.converged for kept in found[::2]] == [True, False]


def decoded_and_ranked(heads, device_name):
    if device_name:
        device = open_device(device_name)
        heads = [upload(x, device, "float32") for x in heads]
    boxes, scores = multibox_transform_loc(*heads, (0.1, 0.1, 0.2, 0.2))
    yield [download(x) if device_name else x for x in (boxes, scores, topk(scores, 50)[1])]


def test_decoding_and_top_k_give_the_hosts_indices(rng):
    anchors = make_priors([Level(10, 11, (30, 60, 90))], 300, 300)
    heads = [rng.normal(size=(2, 3, 330)).astype("f"), rng.normal(size=(2, 1320)).astype("f"), anchors]
    (found,), (expected,) = in_child(decoded_and_ranked, heads, "sim"), decoded_and_ranked(heads, None)
    for ours, hosts in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, hosts, atol=1e-6)
