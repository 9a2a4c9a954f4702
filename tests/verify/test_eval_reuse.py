"""eval takes up kept results only if nothing that decides them has changed."""

import dataclasses
import json
import sys

import pytest

from ttport.common.images import sample_photo
from ttport.common.precision import Plan, Precision
from ttport.models.run import Job
from ttport.rules.errors import BadInputError, TTPortError
from ttport.targets import resolve
from ttport.verify.evaluation import cluster, run
from ttport.verify.evaluation.store import Store

PORT = """
import os
from planted_port import PlantedPort

class Mine(PlantedPort):
    def __init__(self, weights=None, size=None):
        super().__init__()
        self.iou = float(os.environ.get("IOU", 0.5))

    def never_called(self):
        import shared_code
"""
FILES = {
    "port/reused_port.py": PORT,
    "port/layers/head.py": "SCALE = 1",
    "port/configs/net.yaml": "activation: relu",
    "port/instances.json": "{}",
    "library/shared_code.py": "from deeper import part",
    "library/deeper/part.py": "from .inner.last import SCALE",
    "library/deeper/inner/__init__.py": "",
    "library/deeper/inner/last.py": "SCALE = 1",
    "library/unused.py": "",
    "weights/preprocessor_config.json": '{"image_mean": 0.5}',
    "weights/net.onnx": "the original",
}


@pytest.fixture
def job(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "library")
    monkeypatch.chdir(tmp_path)
    yield Job(str(tmp_path / "port/reused_port.py"), str(tmp_path / "weights"))
    del sys.modules["reused_port"]


def store(job, root, **target):
    unrelated = [root / "port/instances.json"]
    return Store(root / "port/kept", job, job.load(), resolve("emulator", **target), unrelated)


@pytest.mark.parametrize("name", FILES)
def test_an_edited_file_starts_afresh_if_the_port_may_read_it(name, job, tmp_path):
    before = store(job, tmp_path).folder
    (tmp_path / name).write_text(FILES[name] + "\n# edited")
    assert (store(job, tmp_path).folder == before) == (name in ("port/instances.json", "library/unused.py"))


def test_each_setting_has_its_own_results(job, tmp_path, monkeypatch):
    targets = [{}, {"board": "p100"}, {"grid": "12x10"}, {"arch": "wormhole"}, {"release": "0.76.0"}]
    stores = [store(job, tmp_path, **target) for target in targets]
    changes = [{"size": 64}, {"plan": Plan(Precision("LoFi"))}]
    stores += [store(dataclasses.replace(job, **change), tmp_path) for change in changes]
    monkeypatch.setenv("IOU", "0.6")
    stores.append(store(job, tmp_path))
    assert len({one.folder for one in stores}) == len(stores)


def test_kept_results_are_reused_and_format_1_opens(job, tmp_path):
    given = job, job.load(), resolve("emulator"), [sample_photo()], tmp_path / "port/kept"
    list(run.detect_all(*given))
    (path,) = tmp_path.glob("port/kept/*/*.json")
    path.write_text(json.dumps({"format": 1, "size": [9, 8], "port": [[1, 2, 3, 4, 0.5, 7]], "original": []}))
    ((_, pair),) = run.detect_all(*given)
    assert (pair.size, pair.port.boxes.tolist(), pair.port.labels.tolist()) == ((9, 8), [[1, 2, 3, 4]], [7])
    path.write_text("[]")
    with pytest.raises(BadInputError, match="delete it"):
        list(run.detect_all(*given))


def test_a_worker_never_runs_what_it_loaded_for_an_earlier_run(job, tmp_path, monkeypatch):
    worker = cluster._Worker()

    def load(model):
        return worker.detector_for(cluster.Task(job, resolve("emulator"), model))

    first = store(job, tmp_path).model
    assert load(first).port.iou == 0.5
    monkeypatch.setenv("IOU", "0.6")
    assert load(store(job, tmp_path).model).port.iou == 0.6
    with pytest.raises(TTPortError, match="other code, weights or settings"):
        load(first)
    (tmp_path / "library/deeper/part.py").write_text("SCALE = 2")
    with pytest.raises(TTPortError, match="restart the workers"):
        load(store(job, tmp_path).model)
