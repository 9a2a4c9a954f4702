"""C4: finding and loading checkpoints, and folding batch norm into convolutions."""

import argparse
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the bfloat16 of some checkpoints)
import numpy as np
import platformdirs
import safetensors.numpy

from ttport.common.tensors import as_array
from ttport.rules.errors import BadInputError, MissingExtraError


class Weights(dict[str, np.ndarray]):
    """float32 arrays by name. A missing one is an error that names the file."""

    def __init__(self, arrays: Mapping[str, Any], source: object) -> None:
        super().__init__({name: as_array(array).astype(np.float32, copy=False) for name, array in arrays.items()})
        self.source = source

    def __missing__(self, name: str) -> np.ndarray:
        raise BadInputError(f"{self.source} has no tensor {name!r}: it is not a checkpoint of this model")


def locate(source: str | Path, *files: str) -> Path:
    """``source`` itself if it exists; else the cached folder of that hub model, after downloading ``files`` once."""
    if (path := Path(source).expanduser()).exists():
        return path
    import huggingface_hub as hub

    try:
        cached = [hub.try_to_load_from_cache(str(source), name) for name in files]
        if all(isinstance(found, str) for found in cached):
            return Path(str(cached[0])).parent
        return Path(hub.snapshot_download(str(source), allow_patterns=list(files)))
    except Exception as error:  # the hub's client raises many unrelated kinds
        reason = str(error).strip().partition("\n")[0]
        raise BadInputError(f"{source} is not a file or folder, and the hub did not serve it: {reason}") from error


def download(url: str, sha256: str) -> Path:
    """A file from the cache, fetched and checked first if it is not there."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", path=platformdirs.user_cache_path("ttport") / "weights"))
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "SHA256" in str(error) else type(error).__name__
        raise BadInputError(f"cannot download {url} ({cause}); get it another way and pass --weights") from error


def load(path: Path) -> Weights:
    """A .safetensors file, a torch checkpoint (which needs torch), or a hub-style folder that holds either."""
    if path.is_dir():
        found = [path / name for name in ("model.safetensors", "pytorch_model.bin") if (path / name).exists()]
        if not found:
            raise BadInputError(f"{path} holds no model.safetensors or pytorch_model.bin")
        path = found[0]
    try:
        return Weights(safetensors.numpy.load_file(path) if path.suffix == ".safetensors" else _load_torch(path), path)
    except (safetensors.SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, KeyError, ValueError) as error:
        raise BadInputError(f"{path} is truncated, or not a checkpoint of plain tensors") from error


def _load_torch(path: Path) -> Mapping[str, Any]:
    try:
        import torch
    except ImportError:
        raise MissingExtraError(f"reading {path} needs torch: pip install torch") from None
    with torch.serialization.safe_globals([argparse.Namespace]):  # training scripts store their arguments so
        state = torch.load(path, map_location="cpu", weights_only=True)
    if isinstance(state, Mapping):
        state = next((state[key] for key in ("model", "state_dict") if key in state), state)
    if not isinstance(state, Mapping) or not all(isinstance(value, torch.Tensor) for value in state.values()):
        raise ValueError("not a state dict")
    return state


def load_into(module: Any, weights: Weights) -> None:
    """Give a torch module these weights."""
    import torch

    try:
        module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    except RuntimeError as error:
        reason = " ".join(str(error).split())[:200]
        raise BadInputError(f"{weights.source} is not a checkpoint of this model: {reason}") from None


def fold_batch_norm(
    weights: Mapping[str, np.ndarray], conv: str, norm: str, epsilon: float = 1e-5
) -> tuple[np.ndarray, np.ndarray]:
    """The weight and bias of one convolution that equals the layer ``conv`` followed by the batch norm ``norm``."""
    scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + np.float32(epsilon))
    shift = weights.get(f"{conv}.bias", np.float32(0)) - weights[f"{norm}.running_mean"]
    return weights[f"{conv}.weight"] * scale[:, None, None, None], weights[f"{norm}.bias"] + shift * scale
