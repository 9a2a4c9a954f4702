"""Op replay says that all ops agree only if it compared every result of every op that computes."""

import dataclasses

import numpy as np
import pytest
from planted_port import PlantedPort

import ttport.emulator as emulator
from ttport.common.images import load_image, sample_photo
from ttport.common.tensors import download, upload
from ttport.emulator.table import OPS
from ttport.models.run import Session
from ttport.rules.errors import TTPortError
from ttport.targets import api, open_device, resolve
from ttport.targets.child import in_child
from ttport.verify.replay.differences import replay_ops
from ttport.verify.replay.recording import Recorded, record, replay

pytestmark = pytest.mark.filterwarnings("ignore::ttport.rules.errors.InexactWarning")


@pytest.fixture(autouse=True)
def only_built_in_ops():
    before = dict(OPS)
    yield
    OPS.clear()
    OPS.update(before)


class EndingIn(PlantedPort):
    def __init__(self, last_step):
        super().__init__()
        self.last_step = last_step

    def model(self, scope):
        forward = super().model(scope)
        return lambda images: {"rows": self.last_step(forward(images)["rows"])}


@pytest.fixture
def replayed(tmp_path):
    """The emulator stands in for the device, and ``edit`` changes its recording."""

    def run(last_step, edit):
        port, photo = EndingIn(last_step), load_image(sample_photo())
        session = Session(port, open_device("emulator"))
        calls = record(emulator, lambda: session(photo))
        return replay_ops(port, edit(calls), resolve("emulator"), photo, tmp_path / "op.py")

    return run


def with_last_result_changed(calls):
    *kept, last = calls[-1].results
    return [*calls[:-1], dataclasses.replace(calls[-1], results=[*kept, last + 1])]


def renamed_last(calls):
    return [*calls[:-1], dataclasses.replace(calls[-1], op="experimental.other_name")]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (list, "PASS"),
        (with_last_result_changed, "PASS, but the emulator cannot vouch for 1 of the device's ops"),
        (renamed_last, "PASS, but ttnn.twice, ttnn.experimental.other_name could not be replayed"),
        (lambda calls: calls[:-1], "PASS, but ttnn.twice could not be replayed"),
    ],
)
def test_a_users_op_is_compared_or_named(replayed, edit, words):
    emulator.register_op("twice", lambda x: 2 * x)
    found = replayed(lambda x: emulator.twice(x), edit)
    assert str(found.outcome) == words
    assert str(found).startswith("All ") == (words == "PASS")


def test_an_op_that_only_the_device_reports_is_named(replayed):
    unknown = Recorded("experimental.unknown", [np.ones(3)], repeats=False)
    found = replayed(emulator.relu, lambda calls: [*calls[:2], unknown, *calls[2:]])
    assert str(found).startswith(f"{found.ops} of {found.ops + 1} ops")
    assert str(found).endswith("Not compared: ttnn.experimental.unknown.")


def test_an_op_under_another_name_is_an_error(replayed):
    with pytest.raises(TTPortError, match="relu on the emulator, and was not on the device"):
        replayed(emulator.relu, renamed_last)


def test_a_later_result_is_compared_and_saved(replayed, tmp_path):
    found = replayed(lambda x: emulator.split(x, 20, 2)[0], with_last_result_changed)
    assert (found.differing, found.outcome.word) == (1, "FAIL")
    assert "ttnn.split" in found.first
    assert np.load(tmp_path / "op.npz")["expected"].size == 40 * 5


@pytest.mark.parametrize(("dtype", "ops"), [(None, []), (emulator.bfloat16, ["to_memory_config"])])
def test_a_move_counts_if_it_rounds(dtype, ops):
    x = upload(np.full((32, 32), 1 / 3), open_device("emulator"), "float32")
    calls = record(emulator, lambda: emulator.to_memory_config(x, emulator.L1_MEMORY_CONFIG, dtype=dtype))
    assert [call.op for call in calls] == ops


@pytest.mark.parametrize(("used", "skipped"), [(0, []), (1, ["sort"])])
def test_the_order_of_ties_matters_only_if_it_is_read(used, skipped):
    x = upload(np.zeros((32, 64)), open_device("emulator"))

    def run():
        return download(emulator.sort(x)[used])

    found = replay(with_last_result_changed(record(emulator, run)), run)
    assert (found.compared, found.skipped) == ([("sort", 1)], skipped)


def awkward_calls(device):
    """An alias, indexing, two results, and an op that the table lacks."""
    ttnn = api(device)
    x = upload(np.tile(1.1 ** np.random.default_rng(0).permutation(64), (1, 1, 32, 1)), device)
    values, _ = ttnn.topk(ttnn.mul(x, x), 32)
    first = values[..., :16]
    return download(ttnn.l1_loss(first, first))


def recorded_on_the_simulator():
    device = open_device("sim")
    yield record(api(device), lambda: awkward_calls(device))


@pytest.mark.sim
def test_real_ttnns_calls_line_up_with_the_emulators():
    (calls,) = in_child(recorded_on_the_simulator)
    emulator.register_op("l1_loss", lambda x, y: abs(x - y))
    device = open_device("emulator", release=resolve("sim").platform.release)
    found = replay(calls, lambda: awkward_calls(device))
    assert found.compared == [("multiply", 1), ("topk", 1), ("slice", 1), ("l1_loss", 1)]
    assert found.skipped == []
