"""DETR against transformers, on the target that --tt-target names."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch
from PIL import Image

from ttport.common.conv import FeatureMap
from ttport.common.images import load_image, sample_photo
from ttport.common.metrics import compare
from ttport.common.tensors import download
from ttport.models import load_port
from ttport.models.run import Session
from ttport.rules.errors import BadInputError
from ttport.verify import Verdict, check_photo

STAGES = [f"backbone.layer{n}" for n in range(1, 5)] + ["input_projection"]
STAGES += [f"{part}.layers.{n}" for part in ("encoder", "decoder") for n in range(6)]


@pytest.fixture(scope="module")
def port():
    return load_port("detr", size=224)


@pytest.fixture(scope="module")
def original(port):
    return port.original()


@pytest.fixture(scope="module")
def expected(original):
    return original(load_image(sample_photo()))


@pytest.fixture(scope="module")
def session(port, device):
    return Session(port, device, stages=True)


@pytest.fixture(scope="module")
def actual(session):
    return session(load_image(sample_photo()))


@pytest.mark.parametrize("stage", STAGES)
def test_stage(port, actual, expected, stage):
    (check,) = (check for check in check_photo(port, actual, expected).checks if check.name == stage)
    assert check.fault is None, check


def test_end_to_end(port, actual, expected):
    verdict = check_photo(port, actual, expected)
    assert verdict.faults == [], str(verdict)
    found = port.detections(actual.outputs, actual.size, 0.5)
    assert {"person", "tie"} <= {port.labels[label] for label in found.labels}


def test_detections_are_the_originals_post_processing(port, original, expected):
    logits, boxes = (torch.tensor(expected.outputs[name][0]) for name in ("logits", "boxes"))
    outputs = type("Outputs", (), {"logits": logits, "pred_boxes": boxes})
    (theirs,) = original.processor.post_process_object_detection(outputs, 0.1, [expected.size[::-1]])
    ours, order = port.detections(expected.outputs, expected.size, 0.1), theirs["scores"].argsort(descending=True)
    assert ours.labels.tolist() == theirs["labels"][order].tolist()
    np.testing.assert_allclose(ours.boxes, theirs["boxes"][order].numpy().clip(0, expected.size * 2), atol=1e-3)


def test_a_batch_gives_each_photos_own_bits(port, session, device):
    pixels = port.preprocess(load_image(sample_photo()))[:, :70, :90]
    both, second = (
        download(session.model(FeatureMap.upload(x, device, port.input_dtype))["boxes"])
        for x in (np.concatenate([-pixels, pixels]), pixels)
    )
    np.testing.assert_array_equal(both[1:], second)


@pytest.mark.parametrize("size", [(640, 480), (333, 500), (224, 224), (1000, 90), (373, 224), (1, 1), (57, 901)])
def test_preprocessing_is_the_originals(port, original, size, rng):
    image = Image.fromarray(rng.integers(0, 256, (*size[::-1], 3), np.uint8))
    theirs = original.processor(images=image, return_tensors="np")["pixel_values"]
    np.testing.assert_allclose(port.preprocess(image), theirs.transpose(0, 2, 3, 1), atol=1e-6)


def with_nan(x):
    return np.where(np.arange(x.size).reshape(x.shape) % 100 == 0, np.nan, x)


@pytest.mark.parametrize(
    ("output", "damage"),
    [
        ("logits", lambda x: 2 * x + 100),
        ("logits", lambda x: 1.03 * x),
        ("logits", lambda x: x + 0.3),
        ("logits", with_nan),
        ("scores", with_nan),
        ("scores", np.zeros_like),
        ("scores", lambda x: 0.9 * x),
        ("boxes", lambda x: 1.02 * x),
        ("boxes", lambda x: x + 0.01),
    ],
)
def test_verify_fails_where_pcc_passes(port, expected, output, damage):
    damaged = dataclasses.replace(expected, outputs={**expected.outputs, output: damage(expected.outputs[output])})
    assert check_photo(port, expected, expected).faults == []
    assert check_photo(port, damaged, expected).faults


def test_a_folder_saved_by_transformers_and_a_lone_file(port, original, expected, tmp_path):
    original.model.save_pretrained(tmp_path)
    for source in (tmp_path, tmp_path / "model.safetensors"):
        loaded = load_port("detr", str(source), 224)
        assert all(np.array_equal(values, port.weights[name]) for name, values in loaded.weights.items())
        assert {name for name in port.weights if "num_batches" not in name} <= loaded.weights.keys()
    assert (
        compare(loaded.original()(load_image(sample_photo())).outputs["boxes"], expected.outputs["boxes"]).rrmse < 1e-4
    )


def test_wrong_checkpoints_are_named(port, tmp_path):
    shutil.copy(port.path / "config.json", tmp_path)
    path = tmp_path / "model.safetensors"
    safetensors.numpy.save_file({"other": np.zeros(1000, "f")}, path)
    with pytest.raises(BadInputError, match="not a checkpoint of this model"):
        load_port("detr", str(tmp_path))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(BadInputError, match="truncated"):
        load_port("detr", str(tmp_path))
    (tmp_path / "config.json").write_text(json.dumps({"dilation": True}))
    with pytest.raises(BadInputError, match="dilation"):
        load_port("detr", str(tmp_path))


@pytest.mark.slow
def test_accuracy_at_full_size(device, photos):
    port = load_port("detr")
    session, original = Session(port, device), port.original()
    total = sum((check_photo(port, session(image), original(image)) for image in map(load_image, photos)), Verdict())
    print(total)
    assert total.faults == [], str(total)
    assert total.detections.share >= 0.99
    assert total.detections.mean_iou >= 0.99
    assert total.detections.mean_score_error <= 0.004
