"""C21 on the emulator, and the same checks on the simulator with its command queues."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps
from planted_port import PlantedPort

from ttport.common import memory
from ttport.common.detections import Detections
from ttport.common.images import load_image, sample_photo
from ttport.common.metrics import compare
from ttport.common.precision import FAST, Plan
from ttport.common.runner import TRACE_REGION_SIZE, Runner
from ttport.common.tensors import download, on_host, tiled, upload
from ttport.models import load_port
from ttport.models.run import Session
from ttport.rules.errors import BadInputError, RefusedError
from ttport.targets import Emulator, api, open_device, resolve
from ttport.targets.calls import intercepted
from ttport.targets.child import in_child
from ttport.verify.costs.timing import timed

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
    assert all(call["weight_tensor"].device() for call in seen if call.op == "conv2d")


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


class TinyPort(PlantedPort):
    """Each pixel of a thumbnail times four, by way of intermediate results in DRAM and in L1."""

    def preprocess(self, image):
        return np.asarray(image.resize((8, 4)), np.float32)[None]

    def model(self, scope):
        def forward(images):
            ttnn, x = api(images.stored), tiled(images.stored)
            in_dram = ttnn.add(x, x, memory_config=ttnn.DRAM_MEMORY_CONFIG)
            in_l1 = ttnn.add(in_dram, x, memory_config=ttnn.L1_MEMORY_CONFIG)
            return {"rows": ttnn.add(in_l1, x, memory_config=ttnn.DRAM_MEMORY_CONFIG)}

        return forward

    def detections(self, outputs, size, threshold):
        return Detections.from_unit_boxes(np.array([[0, 0, 1, 1]]), outputs["rows"].ravel()[:1], np.zeros(1), size, 0)


def flat(shade):
    return Image.new("RGB", (12, 6), (shade,) * 3)


def shade_in(outputs):
    (value,) = np.unique(outputs["rows"])
    return value / 4


@pytest.fixture(params=[(True, 1), (False, 2)], ids=str)
def runner(request):
    traced, queues = request.param
    with Runner(TinyPort(), open_device("emulator", **OPTIONS), traced=traced, queues=queues) as opened:
        yield opened


@pytest.fixture(params=["session", "runner"])
def run_with(request):
    """A function of a port, that gives a function from a photo to its outputs."""
    device = open_device("emulator", **OPTIONS)

    def built(port):
        if request.param == "session":
            session = Session(port, device)
            return lambda photo: session(photo).outputs
        runner = Runner(port, device)
        return lambda photo: runner([photo])[0]

    return built


def test_a_model_that_outgrows_l1_moves_to_dram_for_good(run_with):
    port, refusals = TinyPort(), []

    def forward(images):
        if memory.uses_l1():
            refusals.append(images)
            raise RuntimeError("Statically allocated circular buffers in program 3 clash with L1 buffers on core range")
        return {"rows": images.tensor * 4.0}

    port.model = lambda _: forward
    run = run_with(port)
    with pytest.warns(UserWarning, match="stay in DRAM"):
        assert shade_in(run(flat(3))) == 3
    assert (shade_in(run(flat(5))), len(refusals)) == (5, 1)


@pytest.mark.parametrize(
    ("pixels", "cause"), [(np.full((1, 4, 8, 3), np.nan), "holds NaN"), (np.ones((1, 4, 8)), "images must be")]
)
def test_pixels_that_the_device_cannot_take_are_refused(run_with, pixels, cause):
    port = TinyPort()
    port.preprocess = lambda _: pixels
    with pytest.raises(BadInputError, match=cause):
        run_with(port)(flat(1))


def test_pixels_may_be_in_a_block_format(run_with):
    port = TinyPort()
    port.input_dtype = "bfloat8_b"
    assert shade_in(run_with(port)(flat(2))) == 2


def test_a_pass_needs_an_upload(runner):
    with pytest.raises(BadInputError, match="call prepare"):
        runner.forward()


def test_calls_inside_a_stream_leave_each_photo_its_own_result(runner):
    other, found = runner.stream([flat(shade)] for shade in range(20, 24)), []
    for (outputs,) in runner.stream([flat(shade)] for shade in range(1, 4)):
        found.append([shade_in(outputs), runner.detect([flat(9)])[0].scores[0] / 4, shade_in(next(other)[0])])
    assert found == [[1, 9, 20], [2, 9, 21], [3, 9, 22]]
    runner.close()
    with pytest.raises(BadInputError, match="closed"):
        next(other)


def test_a_missing_photo_costs_no_earlier_result(runner, tmp_path):
    flat(5).save(tmp_path / "good.png")
    results = runner.stream([load_image(tmp_path / name)] for name in ("good.png", "missing.png"))
    assert shade_in(next(results)[0]) == 5
    with pytest.raises(BadInputError, match="missing"):
        next(results)


def test_threads_can_share_a_runner_and_a_session(runner):
    session = Session(runner.port, runner.device)
    with ThreadPoolExecutor(4) as threads:
        found = threads.map(lambda shade: (runner([flat(shade)])[0], session(flat(shade)).outputs), range(40))
        assert [[*map(shade_in, pair)] for pair in found] == [[shade, shade] for shade in range(40)]


def test_frames_in_any_mode_and_arrays_are_read_as_photos():
    port, device, grey = TinyPort(), open_device("emulator", **OPTIONS), flat(7).convert("L")
    turned = flat(7).resize((6, 12))
    turned.getexif()[ExifTags.Base.Orientation] = 6
    with Runner(port, device) as runner:
        for frame in (grey, grey.convert("P"), grey.convert("RGBA"), np.array(grey), np.array(flat(7)), turned):
            (found,) = runner.detect([frame])
            assert (found.boxes.tolist(), found.scores.tolist()) == ([[0, 0, 12, 6]], [28])
            assert Session(port, device)(frame).size == (12, 6)
        assert shade_in(runner(np.array(flat(7))[None])[0]) == 7
        wrong = {"in a list": np.array(grey), "uint8": [np.ones((6, 12, 3))], "load_image": ["photo.jpg"]}
        for cause, batch in wrong.items():
            with pytest.raises(BadInputError, match=cause):
                runner.detect(batch)


def test_closing_waits_for_the_device_while_the_inputs_still_exist(runner):
    runner.prepare([flat(1)])
    inputs, alive = weakref.ref(runner._inputs[-1].images.stored), []
    with mock.patch.object(api(runner.device), "synchronize_device", lambda _: alive.append(inputs() is not None)):
        runner.close()
    assert alive == [True]


def test_a_new_buffer_on_the_device_causes_one_new_capture():
    device, buffers = open_device("emulator", **OPTIONS), {("DRAM", "0", "64")}
    with (
        mock.patch.object(Emulator.owner, "buffers", lambda _: set(buffers)),
        mock.patch.object(api(device), "begin_trace_capture", wraps=api(device).begin_trace_capture) as captures,
        Runner(TinyPort(), device) as runner,
    ):
        found = []
        for (outputs,) in runner.stream([flat(shade)] for shade in range(5)):
            found.append((shade_in(outputs), captures.call_count))
            buffers.add(("L1", "0", "64"))
    assert found == [(0, 1), (1, 2), (2, 2), (3, 2), (4, 2)]


def tensors_beside_a_trace():
    device = open_device("sim", **OPTIONS)
    ttnn = api(device)
    with (
        mock.patch.object(ttnn, "begin_trace_capture", wraps=ttnn.begin_trace_capture) as captures,
        Runner(TinyPort(), device, queues=2) as runner,
    ):
        yield [shade_in(runner([flat(shade)])[0]) for shade in (1, 2)], captures.call_count
        sevens = on_host(np.full((32, 32), 7), device)
        places = [ttnn.DRAM_MEMORY_CONFIG, ttnn.L1_MEMORY_CONFIG] * 3
        mine = [ttnn.to_device(sevens, device, memory_config=place) for place in places]
        yield [shade_in(x) for (x,) in runner.stream([[flat(3)], [flat(4)]])], captures.call_count
        yield np.unique([*map(download, mine)]).tolist()


@pytest.mark.sim
@pytest.mark.slow
def test_tensors_made_while_a_trace_is_open_keep_their_values():
    assert list(in_child(tensors_beside_a_trace)) == [([1, 2], 1), ([3, 4], 2), [7]]


@pytest.mark.parametrize("name", ["stemm", "stem.weight", "ste", "head.0"])
def test_a_plan_that_names_no_layer_is_refused(name):
    with pytest.raises(BadInputError, match=f"no layer '{name}'"):
        Session(PlantedPort(), open_device("emulator"), plan=Plan(layers={"stem": FAST, name: FAST}))


def test_a_stage_that_is_tapped_twice_keeps_both_values():
    port = TinyPort()
    port.model = lambda scope: lambda x: {"rows": (scope / "head").tap((scope / "head").tap(x.tensor) * 2.0)}
    session = Session(port, open_device("emulator"), stages=True)
    for shade in (1, 2):
        stages = session(flat(shade)).stages
        assert {name: x.max() for name, x in stages.items()} == {"head": shade, "head #2": 2 * shade}
