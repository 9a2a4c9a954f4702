"""Reading the files in which people save weights. No code in a file is ever run."""

import argparse
import contextlib
import hashlib
import json
import pickle
import re
import types
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import ml_dtypes  # noqa: F401  (teaches NumPy the bfloat16 of some checkpoints)
import platformdirs
import safetensors.numpy

from ttport.common.files import atomic_write, read_json
from ttport.common.kinds import HostArray, TorchTensor
from ttport.common.tensors import as_array
from ttport.rules.errors import BadInputError, MissingExtraError

SAFETENSORS = "model.safetensors"
HUB_LAYOUTS = {  # the preferred first, each with the pattern of its shards
    SAFETENSORS: (),
    "model.safetensors.index.json": ("model-*.safetensors",),
    "pytorch_model.bin": (),
    "pytorch_model.bin.index.json": ("pytorch_model-*.bin",),
}
_LARGEST_CACHED, _MOST_CACHED = 2**26, 16  # bytes, and files
_OLD_OPENING = b"\x80\x02\x8a\x0a"  # a pickle of torch's magic number
_SUFFIXES = (".safetensors", ".pth", ".pt", ".ckpt")
_SHARD_NUMBER = re.compile(r"-\d{5}-of-\d{5}(?=\.\w+$)")
_USUAL_KEYS = ("model", "state_dict", "model_state_dict", "model_state", "net", "module")  # the preferred first
# Training scripts leave these among their arguments and scores. They are skipped, and never built.
_SKIPPED_TYPES = (
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *(f"{module}.{name}" for module in ("pathlib", "pathlib._local") for name in ("Path", "PosixPath", "WindowsPath")),
    "numpy.dtype",
    "numpy.ndarray",
)


class Contents(NamedTuple):
    tensors: dict[str, HostArray]
    extras: dict[str, object]  # the file's other entries, with namespaces as dicts


class _Skipped:
    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def find(path: Path) -> Path:
    """The file to read: a folder's checkpoint, the index that a shard belongs to, or ``path`` itself."""
    if not path.is_dir():
        index = path.with_name(_SHARD_NUMBER.sub("", path.name) + ".index.json")
        return index if _SHARD_NUMBER.search(path.name) else path
    for name in HUB_LAYOUTS:
        if (path / name).exists():
            return path / name
    found = sorted({find(file) for file in path.iterdir() if file.suffix in _SUFFIXES and file.is_file()})
    if not found:
        raise BadInputError(f"{path} holds no model.safetensors, pytorch_model.bin or other checkpoint")
    if len(found) > 1:
        raise BadInputError(f"{path} holds {len(found)} checkpoints; name one, such as {found[0]}")
    return found[0]


def parts(path: Path) -> list[Path]:
    """The shards that an index lists, or ``path`` alone."""
    if not path.name.endswith(".index.json"):
        return [path]
    try:
        return sorted({path.with_name(name) for name in read_json(path)["weight_map"].values()})
    except BadInputError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError):
        raise BadInputError(f"{path} has no weight_map from tensors to the files beside it") from None


def read(path: Path) -> Contents:
    whole = Contents({}, {})
    for part in parts(path):
        contents = _read_file(part)
        whole.tensors.update(contents.tensors)
        whole.extras.update(contents.extras)
    return whole


def _read_file(path: Path) -> Contents:
    try:
        with path.open("rb") as file:
            opening = file.read(32)
    except OSError as error:
        raise BadInputError(f"cannot read {path}: {error.strerror}") from None
    if opening.startswith(b"version https://git-lfs"):
        raise BadInputError(f"{path} is a Git LFS pointer, not the weights: run git lfs pull")
    if opening.lstrip().lower().startswith((b"<!doctype", b"<html")):
        raise BadInputError(f"{path} is a web page, not the weights: download the raw file")
    if path.suffix != ".safetensors" and opening[8:10] != b'{"':  # that format's header is JSON, after its length
        return _read_through_the_cache(path)
    try:
        return Contents(safetensors.numpy.load_file(path), {})
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise BadInputError(f"{path} is truncated, or not a checkpoint that NumPy can hold: {error}") from error


def _read_through_the_cache(path: Path) -> Contents:
    """Importing torch takes seconds, which a small checkpoint of tensors alone needs only once."""
    if path.stat().st_size > _LARGEST_CACHED:
        return _read_torch(path)
    folder = platformdirs.user_cache_path("ttport") / "converted"
    converted = folder / f"{hashlib.sha256(path.read_bytes()).hexdigest()}.safetensors"
    with contextlib.suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(converted, "numpy") as file:
        return Contents({name: file.get_tensor(name) for name in json.loads(file.metadata()["order"])}, {})
    contents = _read_torch(path)
    if not contents.extras:
        with contextlib.suppress(OSError, TypeError, RuntimeError, safetensors.SafetensorError):  # it is only a cache
            _keep(contents.tensors, converted)
    return contents


def _keep(tensors: Mapping[str, TorchTensor], converted: Path) -> None:
    arrays = {name: as_array(tensor).copy() for name, tensor in tensors.items()}
    converted.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # the weights may be private
    with atomic_write(converted) as file:
        file.write(safetensors.numpy.save(arrays, {"order": json.dumps(list(arrays))}))
    by_age = sorted(converted.parent.glob("*.safetensors"), key=lambda kept: kept.stat().st_mtime)
    for old in by_age[:-_MOST_CACHED]:
        old.unlink()


def _read_torch(path: Path) -> Contents:
    try:
        import torch
    except ImportError:
        raise MissingExtraError(f"reading {path} needs torch: pip install torch") from None
    allowed = [argparse.Namespace, types.SimpleNamespace, *((_Skipped, name) for name in _SKIPPED_TYPES)]
    try:
        with torch.serialization.safe_globals(allowed), warnings.catch_warnings(), path.open("rb") as file:
            warnings.simplefilter("ignore", UserWarning)  # torch announces some of the errors below
            stored = torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError, TypeError, OSError) as error:
        raise BadInputError(f"{path} {_why_unread(path, str(error))}") from error

    found = dict(_state_dicts(stored, torch.Tensor))
    usual = [place for key in _USUAL_KEYS for place in found if place[:1] == (key,)]
    if not found:
        raise BadInputError(f"{path} holds no tensors by name; save the model's state_dict()")
    if not usual and len(found) > 1:
        places = ", ".join(".".join(place) or "the top level" for place in found)
        raise BadInputError(f"{path} holds several sets of tensors ({places}); save the model's alone, or as 'model'")
    chosen = usual[0] if usual else next(iter(found))
    extras = {
        key: vars(value) if isinstance(value, argparse.Namespace | types.SimpleNamespace) else value
        for key, value in stored.items()
        if key not in chosen[:1] and not isinstance(value, torch.Tensor)
    }
    return Contents(found[chosen], extras)


def _why_unread(path: Path, message: str) -> str:
    if named := re.search(r"GLOBAL ([\w.]+)", message):
        return f"holds a pickled {named[1]}, and reading that could run code; save the model's state_dict() alone"
    if "TorchScript" in message:
        return "is a TorchScript program; save the model's state_dict() instead"
    with path.open("rb") as file:
        if "zipfile format" in message and file.read(len(_OLD_OPENING)) == _OLD_OPENING:
            return (
                "is in the format of PyTorch 1.5, which this torch does not read safely; save it again with torch 2.14"
            )
    return "is truncated, or not a checkpoint"


_Place = tuple[str, ...]


def _state_dicts(stored: object, tensor: type, place: _Place = ()) -> Iterator[tuple[_Place, dict[str, TorchTensor]]]:
    """Each dict of named tensors, with the keys that lead to it. An optimizer's state has numbers for keys."""
    if not isinstance(stored, Mapping) or len(place) > 2:
        return
    named = {key: value for key, value in stored.items() if isinstance(key, str)}
    tensors = {key: value for key, value in named.items() if isinstance(value, tensor)}
    inner = [found for key, value in named.items() for found in _state_dicts(value, tensor, (*place, key))]
    # Beside a model, a lone tensor is a loss or a generator's state.
    if tensors and (not inner or any("." in key for key in tensors)):
        yield place, tensors
    yield from inner
