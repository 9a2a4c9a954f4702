"""A pytest plugin that gives a model's test seeded weights in place of those that it would download."""

import functools
import io
import os
import pkgutil
import socket
import subprocess
import sys
import urllib.request
from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import pytest
import torch
from PIL import Image
from torch import nn
from torchvision.datasets import MNIST
from torchvision.models import WeightsEnum
from torchvision.models.resnet import Bottleneck

from ttport.common.images import sample_photo

_load, _load_state_dict = torch.load, nn.Module.load_state_dict
_CHECKPOINTS = (".pt", ".pth", ".ckpt", ".pkl")
# Checkpoints whose tensors a test reads itself, by their file names, with their class and its arguments.
_READ_DIRECTLY = {
    "unet.pt": ("models.demos.vision.segmentation.vanilla_unet.reference.model:UNet", ()),
    "model.pt": ("models.experimental.lenet.reference.lenet:LeNet5", (10,)),
}
_IMAGENET_CLASSES, _ADE_CLASSES = 1000, 150
_RESIDUAL_GAIN = 0.25  # a trained ResNet's block changes its input little, and so does not amplify its errors
_SPREAD = 0.1  # of a batch norm's parameters, so that the bias that it folds into a convolution is not zero


class _Checkpoint(dict[str, object]):
    """A checkpoint that is its own tensors, if any, under whichever key or pickled module they are looked for."""

    def __missing__(self, key: str) -> "_Checkpoint":
        return self

    def float(self) -> "_Checkpoint":
        return self

    def state_dict(self) -> "_Checkpoint":
        return self


def _seeded(module: nn.Module) -> nn.Module:
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d) and layer.weight.requires_grad:  # so that the signal neither dies nor grows
            nn.init.kaiming_normal_(layer.weight, a=0.5)
        elif isinstance(layer, nn.BatchNorm2d) and layer.affine:
            nn.init.normal_(layer.weight, 1, _SPREAD)
            nn.init.normal_(layer.bias, 0, _SPREAD)
    for block in module.modules():
        if isinstance(block, Bottleneck) and isinstance(block.bn3, nn.BatchNorm2d):
            nn.init.normal_(block.bn3.weight, _RESIDUAL_GAIN, _SPREAD)
    return module


def _is_there(exists: Callable[[Any], bool], path: Any) -> bool:
    return str(path).endswith(_CHECKPOINTS) or exists(path)


def _load_if_there(path: str | Path, *_: object, **__: object) -> object:
    if Path(path).is_file():
        return _load(path, map_location="cpu", weights_only=True)
    if Path(path).name not in _READ_DIRECTLY:
        return _Checkpoint()
    name, arguments = _READ_DIRECTLY[Path(path).name]
    with torch.random.fork_rng([]):  # the same weights at each reading
        torch.manual_seed(0)
        return _Checkpoint(_seeded(pkgutil.resolve_name(name)(*arguments)).state_dict())


def _load_or_seed(module: nn.Module, state: Mapping[str, object], *others: Any, **options: Any) -> object:
    return _load_state_dict(module, state or _seeded(module).state_dict(), *others, **options)


def _photo(*_: object, **__: object) -> SimpleNamespace:
    content = sample_photo().read_bytes()
    return SimpleNamespace(raw=io.BytesIO(content), content=content, raise_for_status=lambda: None)


def _digits(_: MNIST) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randint(256, (256, 28, 28), dtype=torch.uint8), torch.randint(10, (256,))


def _no_network(*_: object, **__: object) -> None:
    raise OSError("the test needs a download for which there is no seeded stand-in")


def _timm_model(create: Callable[..., nn.Module], name: str, pretrained: bool = False, **options: object) -> nn.Module:
    return _seeded(create(name.removeprefix("hf_hub:timm/"), **options))


def _ultralytics_model(model: nn.Module, build: Callable[..., None], name: str, *others: object) -> None:
    build(model, name.replace(".pt", ".yaml"), *others)
    _seeded(model)


def _without_hubs(patch: pytest.MonkeyPatch) -> None:
    """Those libraries that the test has imported build their models from their own descriptions."""
    if timm := sys.modules.get("timm"):
        patch.setattr(timm, "create_model", functools.partial(_timm_model, timm.create_model))
    if ultralytics := sys.modules.get("ultralytics"):
        build = functools.partialmethod(_ultralytics_model, ultralytics.YOLO.__init__)
        patch.setattr(ultralytics.YOLO, "__init__", build)
    if transformers := sys.modules.get("transformers"):
        default = classmethod(lambda kind, *_, **__: kind())
        patch.setattr(transformers.PretrainedConfig, "from_pretrained", default)
        patch.setattr(transformers.ImageProcessingMixin, "from_pretrained", default)
        patch.setattr(transformers.PreTrainedModel, "from_pretrained", classmethod(_transformers_model))
        patch.setattr(transformers.AutoImageProcessor, "from_pretrained", lambda _: transformers.ViTImageProcessor())
    if datasets := sys.modules.get("datasets"):
        patch.setattr(datasets.load, "load_dataset_builder", _photos)


def _transformers_model(kind: Any, name: str, config: Any = None, **_: object) -> nn.Module:
    config = config or kind.config_class()
    config.num_labels = _ADE_CLASSES if "-ade-" in name else _IMAGENET_CLASSES
    return _seeded(kind(config)).eval()


def _photos(*_: object, **__: object) -> SimpleNamespace:
    """A builder of a data set."""
    splits = {"test": {"image": [Image.open(sample_photo())]}}
    return SimpleNamespace(
        download_and_prepare=lambda **_: None, as_dataset=lambda **_: splits, info=mock.Mock(dataset_size=0)
    )


def pytest_configure(config: pytest.Config) -> None:
    """Before the tests are imported, as some download then."""
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    patch.setenv("HF_HUB_OFFLINE", "1")
    patch.setenv("YOLO_OFFLINE", "1")
    patch.setattr(socket, "getaddrinfo", _no_network)
    patch.setattr(socket.socket, "connect", _no_network)


@pytest.fixture(autouse=True)
def seeded_weights(monkeypatch: pytest.MonkeyPatch) -> None:
    torch.manual_seed(0)
    monkeypatch.setattr(os, "system", lambda _: 0)  # their download scripts
    monkeypatch.setattr(subprocess, "run", lambda command, **_: subprocess.CompletedProcess(command, 0, "", ""))
    monkeypatch.setattr(urllib.request, "urlretrieve", lambda *_, **__: None)
    monkeypatch.setattr("requests.get", _photo)
    monkeypatch.setattr(os.path, "exists", functools.partial(_is_there, os.path.exists))
    monkeypatch.setattr(torch, "load", _load_if_there)
    monkeypatch.setattr(torch.hub, "download_url_to_file", lambda *_, **__: None)
    for name in ("torch.hub.load_state_dict_from_url", "torch.utils.model_zoo.load_url"):
        monkeypatch.setattr(name, lambda *_, **__: _Checkpoint())
    monkeypatch.setattr(WeightsEnum, "get_state_dict", lambda *_, **__: _Checkpoint())
    monkeypatch.setattr(MNIST, "_check_exists", lambda _: True)
    monkeypatch.setattr(MNIST, "_load_data", _digits)
    monkeypatch.setattr(nn.Module, "load_state_dict", _load_or_seed)
    _without_hubs(monkeypatch)
