"""Real ttnn on its mock device: it compiles every kernel, and refuses what a card would. Each test has a process."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from support.command_line import in_process
from support.generated_calls import outcome

from ttport.common.conv import FeatureMap
from ttport.common.nms import DeviceNms
from ttport.common.resize import Resize2d
from ttport.common.runner import Runner
from ttport.common.tensors import upload
from ttport.models import PORTS, load_port
from ttport.models.bevdet import AlignBEV
from ttport.models.run import Session
from ttport.rules.errors import BadInputError
from ttport.rules.platforms import BOARDS
from ttport.targets import api, open_device, resolve
from ttport.targets.child import in_child
from ttport.verify.costs.bench import costs
from ttport.verify.costs.device_counts import counted

pytestmark = pytest.mark.mock
CHIPS = ("blackhole", "wormhole")
OUTPUTS = {
    "detr": {"logits": (1, 1, 100, 92), "scores": (1, 1, 100, 92), "boxes": (1, 1, 100, 4)},
    "ultraface-slim": {"selection": (1, 8, 1, 4420)},
    "ultraface-rfb": {"selection": (1, 8, 1, 4420)},
    "rf-detr": {
        "logits": (1, 1, 300, 91),
        "scores": (1, 1, 300, 91),
        "boxes": (1, 1, 300, 4),
        "proposals": (1, 1, 1, 300),
    },
}


@pytest.fixture
def quick_dry_runs():
    if resolve("mock").platform.release != "0.76.0":
        pytest.skip("this ttnn builds kernels even for a dry run")


def output_shapes(model, weights, board, mode, grid=None):
    session = Session(load_port(model, weights), device := open_device("mock", board=board, grid=grid))
    for size in [(1333, 800), (800, 1333)][: 1 + (model == "detr" and mode == "NORMAL")]:
        with counted(api(device), mode):
            outputs = session.model(
                FeatureMap.upload(session.port.preprocess(Image.new("RGB", size)), device, session.port.input_dtype)
            )
        yield {name: tuple(tensor.shape) for name, tensor in outputs.items()}
        del outputs


@pytest.mark.parametrize(
    ("model", "board", "grid"),
    [
        ("detr", "p100", None),
        ("ultraface-slim", "n150", None),
        ("ultraface-rfb", "n300", "8x7"),
        ("rf-detr", "p300", None),
    ],
)
def test_ttnn_accepts_every_op_at_full_size(quick_dry_runs, model, weights, board, grid):
    assert list(in_child(output_shapes, model, weights, board, "NO_DISPATCH", grid)) == [OUTPUTS[model]]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("yolox", ["--board=p150"]),
        pytest.param("deimv2", ["--board=n150"], marks=pytest.mark.slow),
        *(pytest.param(model, ["--precision=fast"], marks=pytest.mark.slow) for model in PORTS),
    ],
)
def test_a_port_fits_l1_and_breaks_no_rule(quick_dry_runs, model, weights, options):
    run = in_process("check", model, *(["--weights", weights] if weights else []), "--no-build", *options)
    assert run.exit_code == 0, run.stdout
    if model == "yolox":
        assert int(re.search(r"device ops +(\d+)", run.stdout)[1]) <= 400


@pytest.mark.slow
@pytest.mark.parametrize("model", OUTPUTS)
@pytest.mark.parametrize("board", BOARDS)
def test_a_port_builds_and_fits_at_full_size(model, weights, board):
    found = list(in_child(output_shapes, model, weights, board, "NORMAL"))
    assert found == [OUTPUTS[model]] * (2 if model == "detr" else 1)


def bev_shapes(arch):
    from support.sampling_layers import drive, neck, rows

    device = open_device("mock", arch=arch)
    with torch.no_grad():
        yield neck(device, 128)[0].download().shape
    yield tuple(AlignBEV()(rows(np.zeros((8, 128, 128, 80)), device), *drive(8)).shape)


@pytest.mark.slow
@pytest.mark.parametrize("arch", CHIPS)
def test_bevdets_blocks_build_and_fit_at_full_size(arch):
    assert list(in_child(bev_shapes, arch)) == [(1, 128, 128, 256), (8, 128, 128, 80)]


def both_placements(model, weights):
    port, device = load_port(model, weights), open_device("mock")
    yield from (costs(port, device, Image.new("RGB", (1333, 800)), in_dram).counts for in_dram in (False, True))


@pytest.mark.slow
@pytest.mark.parametrize("model", OUTPUTS)
def test_l1_halves_the_dram_traffic_with_few_layout_changes(model, weights):
    tuned, in_dram = in_child(both_placements, model, weights)
    print(tuned, in_dram, sep="\n")
    assert tuned.dram_bytes <= in_dram.dram_bytes / 2
    assert tuned.layout_changes < tuned.op_count / 10
    assert tuned.uploads == tuned.downloads == 0


def memory_in_use(arguments, arch, chips, frames):
    """Before a runner, after its first frame and its last, and after closing it."""
    device = open_device("mock", arch=arch, chips=chips)
    ttnn, batch = api(device), [Image.new("RGB", (64, 48))] * chips

    def used():
        kinds = (ttnn.BufferType.DRAM, ttnn.BufferType.L1, ttnn.BufferType.L1_SMALL)
        return [ttnn.get_memory_view(device, kind).total_bytes_allocated_per_bank for kind in kinds]

    yield used()
    with pytest.raises(BadInputError, match="traced=False"):
        Runner(port := load_port(*arguments), device)
    with Runner(port, device, traced=False) as runner:
        assert len(runner(batch)) == chips
        yield used()
        assert sum(map(len, runner.stream([batch] * frames))) == chips * frames
        yield used()
    device.clear_program_cache()
    yield used()


@pytest.mark.parametrize("model", ["planted_port", pytest.param("ultraface-slim", marks=pytest.mark.slow)])
def test_a_thousand_frames_leak_nothing(model, weights):
    before, first, last, closed = in_child(memory_in_use, (model, weights), "blackhole", 1, 1000)
    assert before == closed != first == last


@pytest.mark.parametrize("model", ["planted_port", pytest.param("ultraface-slim", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("arch", "chips"),
    [("blackhole", 8), *(pytest.param(*mesh, marks=pytest.mark.slow) for mesh in (("blackhole", 2), ("wormhole", 8)))],
)
def test_a_mesh_takes_a_port(model, weights, arch, chips):
    before, first, last, closed = in_child(memory_in_use, (model, weights), arch, chips, 2)
    assert before == closed != first == last


def dry_op_count(device, run):
    with counted(api(device), "NO_DISPATCH") as counts:
        run()
    return counts.op_count


def nms_op_counts(count):
    device = open_device("mock")
    suppress = DeviceNms(device, count, 0.3)
    boxes, scores = (upload(np.zeros(shape), device, "float32") for shape in ((1, count, 4), (1, count)))
    for labels in (None, scores):
        yield dry_op_count(device, lambda labels=labels: suppress(boxes, scores, labels))


TWO_RANKINGS = pytest.mark.xfail(raises=AssertionError, reason="over 4,096 scores are ranked in groups, and then again")


@pytest.mark.parametrize("count", [1024, pytest.param(4420, marks=TWO_RANKINGS)])
def test_device_nms_takes_under_100_device_ops(count, quick_dry_runs):
    plain, by_class = in_child(nms_op_counts, count)
    print("device ops:", plain, by_class)
    assert 0 < plain < by_class < 100


def sampling_op_counts():
    """Every head is 32 wide. Narrower ones take up to two more ops, however many they are."""
    from support.sampling_layers import deformable_attention, deformable_conv

    device = open_device("mock")
    torch.set_grad_enabled(False)
    for queries, heads, points, side in ((10, 2, 2, 7), (20_000, 8, 4, 64), (900, 16, 8, 100)):
        x, resize = FeatureMap.upload(np.zeros((1, side, side, 64)), device), Resize2d(2 * side, mode="bilinear")
        attend, _ = deformable_attention(device, [(9, 13), (5, 7)], queries, heads, points, 4, 32 * heads)
        convolve, _ = deformable_conv(device, 64, (side, side), padding=1)
        yield [dry_op_count(device, run) for run in (attend, convolve, lambda x=x, resize=resize: resize(x))]


def test_sampling_takes_no_more_ops_for_more_points(quick_dry_runs):
    fewest, *others = in_child(sampling_op_counts)
    print("device ops:", fewest, others)
    assert min(fewest) > 0
    assert (np.array(others) <= fewest).all()


def real_outcomes(seeds):
    device = open_device("mock")
    for seed in seeds:
        with counted(api(device), "NO_DISPATCH"):
            found = outcome(seed, device)
        yield found


@pytest.mark.filterwarnings("ignore::ttport.rules.errors.InexactWarning")
def test_emulator_refuses_what_ttnn_refuses(pytestconfig):
    """A ttnn that builds kernels for each call that it accepts gets only some of those, unless --slow is given."""
    release = resolve("mock").platform.release
    emulator = open_device("emulator", release=release)
    emulated = {seed: outcome(seed, emulator) for seed in range(560)}
    modelled = [seed for seed, found in emulated.items() if found[1] != "not modelled"]
    refused = [seed for seed in modelled if emulated[seed][1] == "refused"]
    accepted = [seed for seed in modelled if seed not in refused]
    seeds = refused + (accepted if release == "0.76.0" or pytestconfig.getoption("slow") else accepted[:14])
    pairs = zip(in_child(real_outcomes, seeds), map(emulated.get, seeds), strict=True)
    differing = [f"{real} != {ours[1:]}" for real, ours in pairs if real[1] != ours[1]]
    print("compared:", len(seeds), "refused:", len(refused))
    assert not differing, "\n".join(differing)
    assert len(modelled) >= 500
    assert len(refused) >= 100


def test_opening_a_device_is_silent_and_leaves_no_files(tmp_path):
    script = "from ttport.targets import *; close_device(open_device('mock')); print('done')"
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr, list(tmp_path.iterdir())) == (0, "done\n", "", [])
