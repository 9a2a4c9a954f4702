"""What each target says of itself, and that a new one needs no change elsewhere."""

import ast
import pickle
from pathlib import Path

import numpy as np
import pytest

import ttport.targets
from ttport import emulator
from ttport.common.tensors import download, upload
from ttport.rules.platforms import Platform
from ttport.targets import TARGETS, Emulator, Mock, Sim, api, close_device, open_device, resolve
from ttport.targets.emulator import EmulatorOwner

KIT = Path(ttport.targets.__file__).resolve().parents[1]


class MarkedTensor(emulator.Tensor):
    """Another owner's class, derived from the emulator's."""


class NegatingOwner(EmulatorOwner):
    package = __name__

    def api(self):
        return emulator

    def read(self, tensor, padded):
        return [-values for values in super().read(tensor, padded)]


class Negating(Emulator):
    name = "negating"
    owner = NegatingOwner()

    def load_api(self, chips=1, traced=False):
        return emulator


def test_a_listed_target_opens_and_supplies_the_transfers_of_its_own_tensors(monkeypatch):
    monkeypatch.setitem(TARGETS, Negating.name, Negating)
    assert str(resolve("negating", board="n150", release="0.76.0")) == "negating (wormhole n150, ttnn 0.76.0)"
    device = open_device("negating")
    plain = upload(np.array([[1, 2]]), device)
    marked = MarkedTensor.of(plain.data, plain.shape, plain.dtype, plain.layout, device)
    assert api(marked) is emulator
    assert (download(plain).tolist(), download(marked).tolist()) == ([[1, 2]], [[-1, -2]])
    close_device(device)


@pytest.mark.parametrize("value", [np.ones(3), None, "sim"])
def test_what_no_target_owns_is_named(value):
    with pytest.raises(TypeError, match=f"not {type(value).__name__}"):
        api(value)


def test_targets_reach_a_child_whole_and_differ_by_kind():
    sim = Sim(Platform(board="p100"), device_id=1)
    assert pickle.loads(pickle.dumps(sim)) == sim != Mock(sim.platform, device_id=1)


def test_no_code_compares_a_targets_name():
    folders = [marker.parent for marker in KIT.glob("*/py.typed")]
    assert KIT / "verify" in folders
    found = []
    for path in (path for folder in folders for path in folder.rglob("*.py")):
        comparisons = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Compare)]
        for comparison in comparisons:
            parts = list(ast.walk(comparison))
            names_a_target = any(isinstance(part, ast.Constant) and part.value in TARGETS for part in parts)
            reads_a_name = any(isinstance(part, ast.Attribute) and part.attr == "name" for part in parts)
            if names_a_target and reads_a_name:
                found.append(f"{path}:{comparison.lineno}")
    assert found == []
