"""RF-DETR against transformers, with a trained backbone and seeded heads."""

import argparse
import dataclasses
import json

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from support import seeded_rf_detr

from ttport.common.conv import FeatureMap
from ttport.common.images import load_image, sample_photo
from ttport.common.metrics import compare
from ttport.common.tensors import download
from ttport.models import load_port
from ttport.models.run import Session
from ttport.rules.errors import BadInputError
from ttport.verify import check_photo


@pytest.fixture(scope="module")
def port(rf_detr_weights):
    return load_port("rf-detr", rf_detr_weights, 280)


@pytest.fixture(scope="module")
def results(port, device):
    photo = load_image(sample_photo())
    return Session(port, device, stages=True)(photo), port.original()(photo)


def assert_close_once_aligned(port, actual, expected):
    verdict = check_photo(port, actual, expected)
    print(verdict)
    assert [check for check in verdict.checks if check.fault] == []
    assert len(verdict.checks) == 1 + max(port.config.stages) + 2 + port.config.decoder_layers + 3
    assert min(check.comparison.pcc for check in verdict.checks) >= 0.999

    # Without running the original again: the queries that both chose, put in one order.
    _, ours, theirs = np.intersect1d(*(x.outputs["proposals"] for x in (actual, expected)), return_indices=True)
    assert len(ours) >= 0.97 * port.config.queries
    for name in ("logits", "boxes"):
        errors = compare(actual.outputs[name][0, 0, ours], expected.outputs[name][0, 0, theirs])
        print(name, len(ours), "shared queries, sorted:", errors.pcc)
        assert errors.pcc >= 0.999


def test_every_stage_and_output(port, results):
    assert_close_once_aligned(port, *results)


@pytest.mark.slow
@pytest.mark.parametrize("size", ["base", "nano"])
def test_at_full_size(size, device, photos, tmp_path):
    port = load_port("rf-detr", seeded_rf_detr.write(tmp_path, size))
    session, original = Session(port, device, stages=True), port.original()
    for image in map(load_image, photos[:2]):
        assert_close_once_aligned(port, session(image), original(image))


def test_sampling_points_land_inside_the_image(port):
    original, seen = port.original(), []
    for layer in original.model.model.decoder.layers:
        layer.cross_attn.attn.register_forward_hook(lambda _, inputs, __: seen.append(inputs[4]))
    original(load_image(sample_photo()))
    assert ((torch.stack(seen) - 0.5).abs() < 0.5).all(-1).float().mean() > 0.9


def test_a_wrong_choice_of_proposals_is_not_aligned_away(port, results):
    _, expected = results
    worst_first = expected.outputs["proposals"].ravel()[::-1].copy()
    wrong = port.original()(load_image(sample_photo()), worst_first)
    assert any(fault.startswith("boxes") for fault in check_photo(port, wrong, expected).faults)


def test_detections_are_the_originals_post_processing(port, results):
    _, expected = results
    logits, boxes = (torch.tensor(expected.outputs[name][0]) for name in ("logits", "boxes"))
    outputs = argparse.Namespace(logits=logits, pred_boxes=boxes)
    (theirs,) = port.original().processor.post_process_object_detection(outputs, 0.1, [expected.size[::-1]])
    ours = port.detections(expected.outputs, expected.size, 0.1)
    assert len(ours) > 100
    assert ours.labels.tolist() == theirs["labels"].tolist()
    np.testing.assert_allclose(ours.boxes, theirs["boxes"].numpy().clip(0, expected.size * 2), atol=1e-3)


@pytest.mark.parametrize("size", [(640, 480), (280, 280), (1, 1), (57, 901)])
def test_preprocessing_is_the_originals(port, size, rng):
    from transformers import RfDetrImageProcessor

    image = Image.fromarray(rng.integers(0, 256, (*size[::-1], 3), np.uint8))
    theirs = RfDetrImageProcessor(size={"height": 280, "width": 280})(images=image, return_tensors="np")
    np.testing.assert_allclose(port.preprocess(image), theirs["pixel_values"].transpose(0, 2, 3, 1), atol=1e-3)


def test_a_batch_gives_each_photos_own_bits(rf_detr_weights, device):
    port = load_port("rf-detr", rf_detr_weights, 56)
    model, pixels = port.build(device), port.preprocess(load_image(sample_photo()))
    both, second = (
        download(model(FeatureMap.upload(x, device, "float32"))["boxes"])
        for x in (np.concatenate([-pixels, pixels]), pixels)
    )
    np.testing.assert_array_equal(both[1:], second)


def test_a_training_checkpoint_alone_is_known_by_its_shapes(port, results, tmp_path):
    state = safetensors.torch.load_file(port.path / "model.safetensors")
    assert "transformer.decoder.layers.0.self_attn.in_proj_weight" in state  # Roboflow's names
    torch.save({"model": state, "args": argparse.Namespace(lr=1e-4), "epoch": 3}, tmp_path / "best.pth")
    loaded = load_port("rf-detr", str(tmp_path / "best.pth"), 280)
    assert loaded.config == dataclasses.replace(port.config, labels={})
    again = loaded.original()(load_image(sample_photo()))
    np.testing.assert_allclose(again.outputs["logits"], results[1].outputs["logits"], atol=1e-4)

    (tmp_path / "config.json").write_text(json.dumps({"backbone_config": {"use_swiglu_ffn": True}}))
    with pytest.raises(BadInputError, match="use_swiglu_ffn"):
        load_port("rf-detr", str(tmp_path / "best.pth"))
    with pytest.raises(BadInputError, match="multiple of 56"):
        port.config.at(100)
