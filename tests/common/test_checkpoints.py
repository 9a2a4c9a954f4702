"""Weights as people save them, on disk and on the hub."""

import argparse
import fnmatch
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from ttport.common import weights
from ttport.models.settings import HUB_FILES
from ttport.rules.errors import BadInputError


@pytest.fixture(scope="module")
def model():
    return nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1))


def assert_holds(path, model):
    np.testing.assert_equal(dict(weights.load(path)), {name: x.numpy() for name, x in model.state_dict().items()})


def prefixed(prefix, model):
    return {prefix + name: x for name, x in model.state_dict().items()}


OPTIMIZER = {"state": {0: {"exp_avg": torch.ones(1)}}, "param_groups": [{"lr": 1}]}


def in_shards(model, folder, name="model.safetensors", save=save_file):
    stem, suffix = name.split(".")
    shards = {key: f"{stem}-0000{int(key[0]) + 1}-of-00002.{suffix}" for key in model.state_dict()}
    for shard in set(shards.values()):
        save({key: x for key, x in model.state_dict().items() if shards[key] == shard}, folder / shard)
    (folder / f"{name}.index.json").write_text(json.dumps({"weight_map": shards}))
    return folder / shards["1.bias"]


SAVED = {
    "tutorial": lambda m: {
        "model_state_dict": m.state_dict(),
        "optimizer": OPTIMIZER,
        "loss": torch.ones(()),
    },
    "data parallel": lambda m: nn.DataParallel(m).state_dict(),
    "compiled": lambda m: prefixed("_orig_mod.", m),
    "both": lambda m: {"state_dict": prefixed("module._orig_mod.", m)},
    "averaged": lambda m: torch.optim.swa_utils.AveragedModel(m).state_dict(),
    "simple namespace": lambda m: {"model": m.state_dict(), "args": SimpleNamespace(lr=1)},
    "paths and NumPy": lambda m: {"net": m.state_dict(), "args": argparse.Namespace(to=Path()), "map": np.float64(1)},
    "an array": lambda m: {"model": m.state_dict(), "history": np.ones(3)},
    "any one key": lambda m: {"ema": {"module": m.state_dict(), "updates": 3}, "rng": torch.get_rng_state()},
    "beside an average": lambda m: {"ema_model": {"0.bias": torch.ones(3)}, "model": m.state_dict()},
    "flat, with an epoch": lambda m: {**m.state_dict(), "epoch": 3},
}


@pytest.mark.parametrize("kind", SAVED)
def test_a_training_checkpoint(kind, model, tmp_path):
    torch.save(SAVED[kind](model), tmp_path / "best.pth")
    assert_holds(tmp_path / "best.pth", model)
    assert_holds(tmp_path, model)


@pytest.mark.parametrize("layout", [("model.safetensors", save_file), ("pytorch_model.bin", torch.save)])
def test_shards_by_their_folder_their_index_or_one_of_them(layout, model, tmp_path):
    shard = in_shards(model, tmp_path, *layout)
    for path in (tmp_path, tmp_path / f"{layout[0]}.index.json", shard):
        assert_holds(path, model)
    shard.unlink()
    with pytest.raises(BadInputError, match=f"{shard.name}: No such file"):
        weights.load(tmp_path)


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda m, path: torch.save(m, path), "pickled torch.nn.modules.container.Sequential"),
        (lambda m, path: torch.save({"model": m.state_dict(), "x": Touches()}, path), "could run code"),
        (lambda m, path: torch.save({"g": m.state_dict(), "d": m.state_dict()}, path), r"several sets .*\(g, d\)"),
        (lambda m, path: torch.save([1], path), "no tensors by name"),
        (lambda m, path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda m, path: path.write_text("\n<!DOCTYPE html>"), "a web page"),
        (lambda m, path: path.write_bytes(b""), "truncated"),
        (lambda m, path: path.write_bytes(b"PK\3\4" + bytes(99)), "truncated"),
    ],
)
def test_any_other_file_is_refused_with_its_cause(write, cause, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(model, tmp_path / "w.pth")
    with pytest.raises(BadInputError, match=f"w.pth .*{cause}"):
        weights.load(tmp_path / "w.pth")
    assert not Path("touched").exists()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A folder for each revision of one repository. The cache and its reader are the client's own."""
    cache, served = tmp_path / "cache" / "models--me--net", tmp_path / "served"

    def snapshot_download(repo_id, *, revision, allow_patterns):
        revision = revision or "main"
        snapshot = cache / "snapshots" / f"commit-of-{revision}"
        for folder in (snapshot, cache / "refs"):
            folder.mkdir(parents=True, exist_ok=True)
        (cache / "refs" / revision).write_text(snapshot.name)
        for path in (served / revision).iterdir():
            if repo_id == "me/net" and any(fnmatch.fnmatch(path.name, pattern) for pattern in allow_patterns):
                shutil.copy(path, snapshot)
        return str(snapshot)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache.parent))
    for revision in ("main", "no_timm", "empty"):
        (served / revision).mkdir(parents=True)
        for name in ("config.json", "preprocessor_config.json"):
            (served / revision / name).write_text("{}")
    return served


def test_the_hub_gives_any_layout_and_revision_and_is_asked_once(hub, model):
    torch.save(model.state_dict(), hub / "main" / "pytorch_model.bin")
    (hub / "no_timm" / "pytorch_model.bin").write_text("not needed")
    shard = in_shards(model, hub / "no_timm")
    with pytest.raises(BadInputError, match=r"me/net@empty .* it has none of model.safetensors"):
        weights.locate("me/net@empty", *HUB_FILES)
    plain, revised = (weights.locate(name, *HUB_FILES) for name in ("me/net", "me/net@no_timm"))
    assert_holds(plain, model)
    assert not (revised / "pytorch_model.bin").exists()

    (revised / shard.name).unlink()  # as after an interrupted download
    assert_holds(weights.locate("me/net@no_timm", *HUB_FILES), model)
    shutil.rmtree(hub)
    assert [weights.locate(name, *HUB_FILES) for name in ("me/net", "me/net@no_timm")] == [plain, revised]


def test_a_small_checkpoint_needs_torch_once_until_it_changes(model, tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path / "cache")
    torch.save(model.state_dict(), path := tmp_path / "model.pth")
    assert_holds(path, model)
    with monkeypatch.context() as without_torch:
        without_torch.setattr(torch, "load", None)
        assert_holds(path, model)
    torch.save({"weight": torch.ones(2)}, path)
    assert list(weights.load(path)) == ["weight"]
