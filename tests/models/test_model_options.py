"""Each option in DETR's and RF-DETR's files is obeyed, as transformers obeys it, or is refused by name."""

import argparse
import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from ttport.common.images import load_image, sample_photo
from ttport.models import load_port
from ttport.models.rf_detr.config import RfDetrConfig
from ttport.models.rf_detr.reference import transformers_config
from ttport.models.run import Session
from ttport.models.torch_original import import_transformers
from ttport.rules.errors import BadInputError
from ttport.verify import check_photo

TIMM = {"model_type": "timm_backbone"}
PROCESSOR = "preprocessor_config.json"


def seeded(model_class, config, folder):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model_class(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    """A small one, on transformers' own ResNet."""
    transformers = import_transformers()
    resnet = transformers.ResNetConfig(
        embedding_size=32, hidden_sizes=[128] * 4, depths=[1, 2, 1, 1], out_features=["stage4"]
    )
    sizes = {"d_model": 64, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "num_queries": 5, "num_labels": 3}
    layers = {"encoder_layers": 2, "decoder_layers": 2, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
    config = transformers.DetrConfig(backbone_config=resnet, init_std=0.1, **sizes, **layers)
    folder = seeded(transformers.DetrForObjectDetection, config, tmp_path_factory.mktemp("detr"))
    (folder / PROCESSOR).write_text(json.dumps({"size": {"shortest_edge": 64, "longest_edge": 107}}))
    return folder


@pytest.fixture(scope="module")
def rf_detr(tmp_path_factory):
    """A small one, of none of the official sizes."""
    transformers = import_transformers()
    shape = RfDetrConfig(64, 16, 2, (1, 2), 1, 4, backbone_heads=1, self_attention_heads=2, cross_attention_heads=2)
    sizes = {"d_model": 64, "decoder_ffn_dim": 32, "num_queries": 12, "group_detr": 2, "num_labels": 91}
    config = transformers_config(shape, **sizes)
    folder = seeded(transformers.RfDetrForObjectDetection, config, tmp_path_factory.mktemp("rf-detr"))
    (folder / PROCESSOR).write_text(json.dumps({"size": {"height": 64, "width": 64}}))
    return folder


def edited(folder, copy, file, options):
    shutil.copytree(folder, copy, dirs_exist_ok=True)
    stored = json.loads((copy / file).read_text())
    for key, value in options.items():
        stored[key] = {**stored[key], **value} if key == "backbone_config" else value
    (copy / file).write_text(json.dumps(stored))
    return str(copy)


def assert_matches_its_original(port, device):
    photo = load_image(sample_photo())
    verdict = check_photo(port, Session(port, device, stages=True)(photo), port.original()(photo))
    assert [check for check in verdict.checks if check.fault] == []
    return {check.name for check in verdict.checks}


SCALINGS = [
    {"do_normalize": False},
    {"rescale_factor": 0.5},
    {"image_mean": 0.5, "image_std": 2},
    {"do_normalize": None},
    {"image_mean": [0, 0.1, 1]},
]
DETRS_OWN = [
    {"do_rescale": False},
    {"resample": 3},
    {"resample": 0},
    {"size": 48, "max_size": 50},
    {"size": None, "max_size": 50},
]


@pytest.mark.parametrize(
    ("model", "options"), [*(("detr", x) for x in SCALINGS + DETRS_OWN), *(("rf-detr", x) for x in SCALINGS)], ids=str
)
def test_both_sides_preprocess_as_transformers_does_with_the_users_folder(model, options, request, tmp_path):
    folder = edited(request.getfixturevalue(model.replace("-", "_")), tmp_path, PROCESSOR, options)
    processor = getattr(import_transformers(), "DetrImageProcessorPil" if model == "detr" else "RfDetrImageProcessor")
    port, photo = load_port(model, folder), load_image(sample_photo())
    expected, originals = (
        side(images=photo, return_tensors="np")["pixel_values"]
        for side in (processor.from_pretrained(folder), port.original().processor)
    )
    np.testing.assert_array_equal(originals, expected)
    np.testing.assert_allclose(port.preprocess(photo), expected.transpose(0, 2, 3, 1), atol=2e-5 * expected.max())


@pytest.mark.parametrize(
    ("model", "file", "options", "named"),
    [
        ("detr", PROCESSOR, {"do_resize": False}, "do_resize"),
        ("detr", PROCESSOR, {"pad_size": {"height": 128, "width": 128}}, "pad_size"),
        ("detr", PROCESSOR, {"size": {"height": 64, "width": 64}}, "size"),
        ("detr", PROCESSOR, {"size": [64, 64]}, "size"),
        ("detr", PROCESSOR, {"resample": "bicubic"}, "resample"),
        ("detr", PROCESSOR, {"image_std": 0}, "image_std"),
        ("detr", PROCESSOR, {"image_mean": [0.5, "x"]}, "image_mean"),
        ("detr", PROCESSOR, {"do_normalize": "false"}, "do_normalize"),
        ("detr", PROCESSOR, {"image_processor_type": "BitImageProcessor"}, "image_processor_type"),
        ("detr", "config.json", {"decoder_layers": 3}, "decoder_layers"),
        ("detr", "config.json", {"num_hidden_layers": 1}, "num_hidden_layers"),
        ("detr", "config.json", {"num_queries": 4}, "num_queries"),
        ("detr", "config.json", {"decoder_attention_heads": 3}, "decoder_attention_heads"),
        ("detr", "config.json", {"id2label": {"0": "only"}}, "id2label"),
        ("detr", "config.json", {"backbone_config": {"downsample_in_bottleneck": True}}, "downsample_in_bottleneck"),
        ("detr", "config.json", {"backbone_config": {"hidden_act": "silu"}}, "hidden_act"),
        ("detr", "config.json", {"backbone_config": {**TIMM, "output_stride": 16}}, "output_stride"),
        (
            "detr",
            "config.json",
            {"backbone_config": {"model_type": "timm_backbone", "backbone": "resnetblur50"}},
            "blur",
        ),
        ("rf-detr", PROCESSOR, {"resample": 3}, "resample"),
        ("rf-detr", PROCESSOR, {"do_rescale": False}, "do_rescale"),
        ("rf-detr", "config.json", {"num_queries": 13}, "num_queries"),
        ("rf-detr", "config.json", {"decoder_layers": 2}, "decoder_layers"),
        ("rf-detr", "config.json", {"decoder_n_points": 4}, "decoder_n_points"),
        ("rf-detr", "config.json", {"attention_bias": False}, "attention_bias"),
        ("rf-detr", "config.json", {"backbone_config": {"window_block_indexes": [0, 1]}}, "window_block_indexes"),
        ("rf-detr", "config.json", {"backbone_config": {"out_features": ["stage1", "stage3"]}}, "out_features"),
    ],
    ids=str,
)
def test_an_option_that_is_not_obeyed_is_named(model, file, options, named, request, tmp_path):
    folder = edited(request.getfixturevalue(model.replace("-", "_")), tmp_path, file, options)
    with pytest.raises(BadInputError, match=f"{file} has .*{named}"):
        load_port(model, folder)


def test_detr_on_transformers_resnet_with_fewer_layers_than_its_checkpoint(detr, device, tmp_path):
    port = load_port("detr", edited(detr, tmp_path, "config.json", {"decoder_layers": 1}))
    stages = assert_matches_its_original(port, device)
    assert stages >= {"backbone.layer1", "backbone.layer4", "encoder.layers.1", "decoder.layers.0"}
    assert "decoder.layers.1" not in stages


def test_detrs_original_takes_a_sliver_and_a_wrapped_checkpoint(detr, device, tmp_path):
    state = safetensors.torch.load_file(detr / "model.safetensors")
    torch.save({"state_dict": {f"module.model.{name}": x for name, x in state.items()}}, tmp_path / "last.ckpt")
    shutil.copy(detr / "config.json", tmp_path)
    port, sliver = load_port("detr", str(tmp_path / "last.ckpt"), 64), Image.new("RGB", (20000, 1), "red")
    verdict = check_photo(port, Session(port, device)(sliver), port.original()(sliver))
    assert verdict.checks
    assert [check for check in verdict.checks if check.fault] == []


def test_an_original_is_never_filled_up_with_random_weights(detr, tmp_path):
    folder = edited(detr, tmp_path, "config.json", {})
    state = safetensors.torch.load_file(detr / "model.safetensors")
    del state["class_labels_classifier.bias"]
    safetensors.torch.save_file(state, tmp_path / "model.safetensors")
    with pytest.raises(BadInputError, match=r"finds no class_labels_classifier.bias"):
        load_port("detr", folder).original()


def trained(rf_detr, path, args, **changes):
    """As Roboflow's training code saves it."""
    config = {"num_windows": 2, "out_feature_indexes": [1, 2], "sa_nheads": 2, "ca_nheads": 2, "resolution": 64}
    state = safetensors.torch.load_file(rf_detr / "model.safetensors")
    torch.save({"model": state, "args": args, "model_config": config | changes}, path)
    return load_port("rf-detr", str(path))


def test_rf_detrs_training_checkpoint_gives_its_size_queries_and_names(rf_detr, device, tmp_path):
    args = argparse.Namespace(class_names=["cat", "dog"], resolution=32)
    port = trained(rf_detr, tmp_path / "best.pth", args, resolution=96, num_queries=7, num_select=9)
    assert_matches_its_original(port, device)
    photo = load_image(sample_photo())
    result = port.original()(photo)
    assert (port.preprocess(photo).shape, result.outputs["boxes"].shape) == ((1, 96, 96, 3), (1, 1, 7, 4))
    assert len(port.detections(result.outputs, photo.size, 0)) == len(result.detections) == 9
    assert [port.labels[number] for number in range(3)] == ["cat", "dog", "LABEL_2"]


def test_rf_detr_keeps_cocos_ids_and_takes_its_queries_from_the_weights(rf_detr, data, tmp_path):
    categories = json.loads((data / "coco" / "instances.json").read_text())["categories"]
    port = trained(rf_detr, tmp_path / "best.pth", {"class_names": [category["name"] for category in categories]})
    assert [port.labels[category["id"]] for category in categories] == [category["name"] for category in categories]
    assert port.config.queries == 12


@pytest.mark.parametrize("option", [{"bbox_reparam": False}, {"projector_scale": ["P3", "P5"]}, {"num_queries": 300}])
def test_rf_detr_names_a_training_option_that_it_lacks(option, rf_detr, tmp_path):
    with pytest.raises(BadInputError, match=f"best.pth has {next(iter(option))}="):
        trained(rf_detr, tmp_path / "best.pth", {}, **option)
