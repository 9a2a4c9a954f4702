"""C21 on the emulator, and the same checks on the simulator with its command queues."""

import gc
import weakref

import numpy as np
import pytest
import torch
from PIL import ImageOps
from planted_port import PlantedPort

from ttport.common import memory
from ttport.common.images import load_image, sample_photo
from ttport.common.metrics import compare
from ttport.common.runner import TRACE_REGION_SIZE, Placement, Runner
from ttport.common.tensors import upload
from ttport.models import load_port
from ttport.models.run import Session
from ttport.rules.errors import BadInputError, RefusedError
from ttport.targets import api, open_device, resolve
from ttport.targets.calls import intercepted
from ttport.targets.child import in_child
from ttport.verify.bench import timed

OPTIONS = {"trace_region_size": TRACE_REGION_SIZE, "num_command_queues": 2}
DETECTORS = ("detr", "ultraface-rfb", "rf-detr")


def two_photos():
    portrait = load_image(sample_photo())
    return [portrait, ImageOps.mirror(portrait).crop((0, 100, 512, 400))]


@pytest.fixture
def small_port(request):
    """The arguments of load_port."""
    if request.param == "rf-detr":
        return "rf-detr", request.getfixturevalue("rf_detr_weights"), 56
    return (
        ("detr", None, 38)
        if request.param == "detr"
        else (request.param, request.getfixturevalue("face_weights")[request.param])
    )


def streamed(target, arguments, modes, chips=1):
    """Both photos' outputs for each pair of traced and queues."""
    device, port, photos = (
        open_device(target, chips=chips, release="0.76.0", **OPTIONS),
        load_port(*arguments),
        two_photos(),
    )
    for traced, queues in modes:
        with Runner(port, device, traced=traced, queues=queues) as runner:
            batches = [photos] if chips > 1 else [[photo] for photo in photos]
            yield [outputs for batch in runner.stream(batches) for outputs in batch]


@pytest.mark.parametrize("small_port", DETECTORS, indirect=True)
def test_traces_queues_and_meshes_give_the_eager_bits(small_port):
    eager, *others = streamed("emulator", small_port, [(False, 1), (True, 1), (True, 2)])
    np.testing.assert_equal([*others, *streamed("emulator", small_port, [(True, 2)], chips=2)], [eager] * 3)
    assert not any(np.array_equal(eager[0][name], eager[1][name]) for name in eager[0])


@pytest.mark.sim
@pytest.mark.slow
@pytest.mark.parametrize("small_port", DETECTORS, indirect=True)
@pytest.mark.parametrize(("modes", "chips"), [([(True, 1), (True, 2)], 1), ([(False, 1)], 2)], ids=["traces", "mesh"])
def test_on_the_simulator(small_port, modes, chips):
    if resolve("sim").platform.release != "0.76.0":
        pytest.skip("whole ports need ttnn 0.76.0")
    expected = list(streamed("emulator", small_port, [(False, 1)]))
    np.testing.assert_equal(list(in_child(streamed, "sim", small_port, modes, chips)), expected * len(modes))


@pytest.mark.parametrize("small_port", DETECTORS, indirect=True)
def test_a_later_frame_makes_no_transfer_between_upload_and_download(small_port):
    device, seen = open_device("emulator"), []
    with Runner(load_port(*small_port), device, traced=False) as runner:
        runner(two_photos()[:1])
        with intercepted(api(device), seen.append):
            runner.forward()
    assert len(seen) > 100
    assert not {call.op for call in seen} & {"from_torch", "to_device", "from_device", "to_torch"}
    assert all(call.options["weight_tensor"].device() for call in seen if call.op == "conv2d")


def test_detr_on_a_canvas_is_the_originals_padded_batch():
    port, photos = load_port("detr", size=160), two_photos()
    original, (height, width) = port.original(), port.canvas
    padded = original.processor(images=photos, pad_size={"height": height, "width": width}, return_tensors="pt")
    with torch.no_grad():
        expected = original.model(**padded)
    with Runner(port, open_device("emulator", **OPTIONS)) as runner:
        found = runner(photos)
        assert port.labels[runner.detect(photos[:1])[0].labels[0]] in ("person", "tie")
    for name, values in (("logits", expected.logits), ("boxes", expected.pred_boxes)):
        errors, limit = compare(np.concatenate([x[name][0] for x in found]), values), port.tolerances[name]
        assert (errors.rrmse < limit.rrmse, errors.typical < limit.typical) == (True, True)
    port.canvas = (64, 200)
    assert port.frame(photos[0])["pixels"][0].any(-1).sum() == 64 * 55


def test_a_change_of_shape_is_named_and_costs_no_earlier_result():
    port, photo, found = PlantedPort(), load_image(sample_photo()), []
    with Runner(port, open_device("emulator")) as runner:
        with pytest.raises(
            BadInputError, match=r"shape \[2, 128, 128, 3\], but this runner is fixed to \[1, 128, 128, 3\]"
        ):
            found.extend(runner.stream([[photo], [photo, photo]]))
        np.testing.assert_equal(found, [[Session(port, runner.device)(photo).outputs]])
        port.preprocess = lambda _: np.zeros((1, 64, 128, 3))
        with pytest.raises(BadInputError, match=r"shape \[1, 64, 128, 3\]"):
            runner([photo])
    with pytest.raises(BadInputError, match="closed"):
        runner([photo])


def test_closing_frees_every_tensor():
    device, made = open_device("emulator", **OPTIONS), []
    with intercepted(api(device), lambda call: made.append(weakref.ref(call.first_result)), ["to_device", "linear"]):
        runner = Runner(PlantedPort(), device, queues=2)
        assert timed(runner, [load_image(sample_photo())], 3).photos_per_second > 0
    gc.collect()
    assert any(tensor() is not None for tensor in made)
    runner.close()
    assert all(tensor() is None for tensor in made)


def test_a_trace_refuses_a_transfer_as_ttnn_does():
    port, device = PlantedPort(), open_device("emulator", **OPTIONS)
    port.model = lambda _: lambda images: {"rows": images.tensor + upload(np.ones((1, 1, 1, 3)), device)}
    with pytest.raises(RefusedError, match="transfer"):
        Runner(port, device)([load_image(sample_photo())])


def test_a_model_that_outgrows_l1_moves_to_dram():
    def run():
        if memory.uses_l1():
            raise RuntimeError("Statically allocated circular buffers in program 3 clash with L1 buffers on core range")
        return "done"

    with pytest.warns(UserWarning, match="stay in DRAM"):
        assert (placed := Placement())(run) == "done"
    assert placed(run) == "done"
