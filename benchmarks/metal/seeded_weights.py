"""A pytest plugin that gives a model's test seeded weights in place of those that it would download."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

import pytest
import torch
from torchvision.models import WeightsEnum


class _Absent(dict[str, object]):
    """A checkpoint with no tensors, under whichever key they are looked for."""

    def __missing__(self, key: str) -> "_Absent":
        return self


@pytest.fixture(autouse=True)
def seeded_weights(monkeypatch: pytest.MonkeyPatch) -> None:
    load, load_state_dict = torch.load, torch.nn.Module.load_state_dict

    def load_if_there(path: str | Path, *others: object, **options: object) -> object:
        return load(path, map_location="cpu", weights_only=True) if Path(path).is_file() else _Absent()

    def load_or_seed(
        module: torch.nn.Module, state: Mapping[str, object], *others: object, **options: object
    ) -> object:
        if state:
            return load_state_dict(module, state, *others, **options)
        for layer in module.modules():
            if isinstance(layer, torch.nn.Conv2d):  # so that the signal neither dies nor grows
                torch.nn.init.kaiming_normal_(layer.weight, a=0.5)
        return load_state_dict(module, module.state_dict())

    torch.manual_seed(0)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(os, "system", lambda _: 0)  # their download scripts
    monkeypatch.setattr(subprocess, "run", lambda command, **_: subprocess.CompletedProcess(command, 0, "", ""))
    monkeypatch.setattr(torch, "load", load_if_there)
    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", lambda *_, **__: _Absent())
    monkeypatch.setattr(WeightsEnum, "get_state_dict", lambda *_, **__: _Absent())
    monkeypatch.setattr(torch.nn.Module, "load_state_dict", load_or_seed)
