"""UltraFace against ONNX Runtime, on the target that --tt-target names."""

import functools
import http.server
import shutil
import threading
from pathlib import Path
from unittest import mock

import pytest
import torch
import torchvision

from ttport.common.images import load_image
from ttport.common.runner import TRACE_REGION_SIZE, Runner
from ttport.models import load_port
from ttport.models.run import Session
from ttport.models.ultraface import weights
from ttport.rules.errors import BadInputError
from ttport.targets import api, open_device
from ttport.verify import Verdict, check_photo

MODELS = ("ultraface-slim", "ultraface-rfb")


@pytest.mark.parametrize("model", MODELS)
def test_agreement_with_the_original(model, device, tt_target, face_weights, photos):
    port = load_port(model, face_weights[model])
    session, original = Session(port, device, stages=port.tolerances), port.original()
    images = map(load_image, [p for p in photos if tt_target.name != "sim" or p.stem.endswith("5001")])
    total = sum((check_photo(port, session(image), original(image)) for image in images), Verdict())
    print(total)
    assert total.faults == []
    assert total.detections.expected >= 10
    assert total.detections.share >= 0.975
    assert total.detections.mean_iou >= 0.97


def test_a_frame_takes_one_upload_and_one_download(device, face_weights, photos):
    session, ttnn = Session(load_port(MODELS[1], face_weights[MODELS[1]]), device), api(device)
    session(load_image(photos[1]))  # the first frame prepares weights
    with (
        mock.patch.object(ttnn, "to_device", wraps=ttnn.to_device) as uploads,
        mock.patch("ttport.common.tensors.to_numpy") as downloads,
    ):
        session(load_image(photos[0]))
    assert (uploads.call_count, downloads.call_count) == (1, 1)


def test_download_is_checked_and_cached(face_weights, tmp_path, monkeypatch):
    served = tmp_path / "site" / "onnx"
    served.mkdir(parents=True)
    for name in ("slim", "RFB"):  # so the second has the wrong checksum
        shutil.copy(Path(face_weights[MODELS[0]], "version-slim-320.onnx"), served / f"version-{name}-320.onnx")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served.parent)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path / "cache")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(weights, "BASE_URL", f"http://127.0.0.1:{server.server_port}")
        downloaded = load_port(MODELS[0]).weights
        with pytest.raises(BadInputError, match="checksum"):
            load_port(MODELS[1])
        server.shutdown()
    assert load_port(MODELS[0]).weights.keys() == downloaded.keys()
    assert len(list((tmp_path / "cache" / "weights").iterdir())) == 1


def test_the_other_variant_and_a_pickle_that_runs_code_are_refused(face_weights, tmp_path):
    slim = load_port(MODELS[0], face_weights[MODELS[0]]).weights
    torch.save({name: torch.tensor(values) for name, values in slim.items()}, tmp_path / "slim.pth")
    with pytest.raises(BadInputError, match="not a checkpoint of version-RFB"):
        load_port(MODELS[1], str(tmp_path / "slim.pth"))

    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save(Payload(), tmp_path / "weights.pth")
    with pytest.raises(BadInputError, match="could run code"):
        load_port(MODELS[0], str(tmp_path / "weights.pth"))
    assert not (tmp_path / "ran").exists()


def test_a_users_own_checkpoint_wins_over_the_authors_onnx_file(face_weights, tmp_path):
    shutil.copy(Path(face_weights[MODELS[0]], "version-slim-320.onnx"), tmp_path)
    theirs = load_port(MODELS[0], face_weights[MODELS[0]]).weights
    torch.save({name: torch.tensor(values) * 2 for name, values in theirs.items()}, tmp_path / "version-slim-320.pth")
    name = "base_net.0.0.weight"
    assert (load_port(MODELS[0], str(tmp_path)).weights[name] == theirs[name] * 2).all()


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_low_threshold_gives_every_box_in_a_trace_on_a_mesh(face_weights, photos):
    port = load_port(MODELS[1], face_weights[MODELS[1]])
    crowd = load_image(next(photo for photo in photos if photo.stem.endswith("5001")))
    result = Session(port, open_device("emulator"), stages=port.tolerances)(crowd)
    boxes, scores = torch.tensor(result.stages["boxes"][0, :, 0].T), torch.tensor(result.stages["scores"].ravel())
    expected = scores[torchvision.ops.nms(boxes, scores, 0.3)]
    with Runner(port, open_device("emulator", chips=2, trace_region_size=TRACE_REGION_SIZE)) as runner:
        traced = runner.detect([crowd, crowd], 0.05)
    for found in (port.detections(result.outputs, result.size, 0.05), *traced):
        assert found.scores.tolist() == expected[expected >= 0.05].tolist()
        assert len(found) == pytest.approx(len(port.original()(crowd).detections.reaching(0.05)), rel=0.01)
