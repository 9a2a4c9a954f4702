"""C4: finding and loading checkpoints, and folding batch norm into convolutions."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import platformdirs
from numpy.typing import ArrayLike

from ttport.common import checkpoint_files
from ttport.common.kinds import TorchModule
from ttport.common.tensors import as_array
from ttport.rules.errors import BadInputError

_LONGEST_WAIT = 86_400  # seconds


class Weights(dict[str, np.ndarray]):
    """float32 arrays by name. A missing one is an error that names the file."""

    def __init__(
        self, arrays: Mapping[str, ArrayLike], source: object, extras: Mapping[str, object] | None = None
    ) -> None:
        super().__init__({name: as_array(array).astype(np.float32, copy=False) for name, array in arrays.items()})
        self.source = source
        self.extras = extras or {}  # what a training script saved beside them, such as its arguments

    def __missing__(self, name: str) -> np.ndarray:
        raise BadInputError(f"{self.source} has no tensor {name!r}: it is not a checkpoint of this model")

    def without_prefix(self, prefix: str) -> "Weights":
        """For a model that was saved inside a wrapper. Nothing changes unless every name has the prefix."""
        if not all(name.startswith(prefix) for name in self):
            return self
        return Weights({name.removeprefix(prefix): array for name, array in self.items()}, self.source, self.extras)

    def count(self, prefix: str) -> int:
        """How many layers are numbered under ``prefix``, such as "decoder.layers"."""
        return len({name.removeprefix(prefix).split(".")[1] for name in self if name.startswith(f"{prefix}.")})


def locate(source: str | Path, *files: str) -> Path:
    """``source`` itself if it exists; else the cached folder of that hub model, after downloading ``files`` once.

    A hub name may end in ``@revision``. Among ``files``, model.safetensors stands for the weights in any of the hub's
    layouts, and a pattern with ``*`` for files that may be absent.
    """
    if (path := Path(source).expanduser()).exists():
        return path
    repository, _, revision = str(source).partition("@")
    try:
        return _cached(repository, revision or None, files) or _from_hub(repository, revision or None, files)
    except Exception as error:  # the hub's client raises many unrelated kinds
        reason = str(error).strip().partition("\n")[0]
        raise BadInputError(f"{source} is not a file or folder, and the hub did not serve it: {reason}") from error


def _cached(repository: str, revision: str | None, files: tuple[str, ...]) -> Path | None:
    import huggingface_hub as hub

    def find(name: str) -> Path | None:
        found = hub.try_to_load_from_cache(repository, name, revision=revision)
        return Path(found) if isinstance(found, str) else None

    def find_weights() -> Path | None:
        layouts = filter(None, map(find, checkpoint_files.HUB_LAYOUTS))
        return next((path for path in layouts if all(part.exists() for part in checkpoint_files.parts(path))), None)

    needed = [name for name in files if "*" not in name]
    found = [find_weights() if name == checkpoint_files.SAFETENSORS else find(name) for name in needed]
    return found[0].parent if found and found[0] and all(found) else None


def _from_hub(repository: str, revision: str | None, files: tuple[str, ...]) -> Path:
    """Of several layouts of the weights, only the first is downloaded."""
    import huggingface_hub as hub

    # Mirrors set a huge one to mean "wait", and the hub's client overflows a system call with it.
    hub.constants.HF_HUB_ETAG_TIMEOUT = min(hub.constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    if checkpoint_files.SAFETENSORS not in files:
        return Path(hub.snapshot_download(repository, revision=revision, allow_patterns=list(files)))
    for name, shards in checkpoint_files.HUB_LAYOUTS.items():
        folder = Path(hub.snapshot_download(repository, revision=revision, allow_patterns=[*files, name, *shards]))
        if (folder / name).exists():
            return folder
    raise FileNotFoundError(f"it has none of {', '.join(checkpoint_files.HUB_LAYOUTS)}")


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
    """A .safetensors file, a torch checkpoint (which needs torch), an index of shards, or a folder with one of them.

    Names lose what DataParallel, torch.compile and weight averaging added to them.
    """
    path = checkpoint_files.find(path)
    tensors, extras = checkpoint_files.read(path)
    names = {name: name.replace("_orig_mod.", "") for name in tensors if name != "n_averaged"}
    return Weights({new: tensors[old] for old, new in names.items()}, path, extras).without_prefix("module.")


def load_into(module: TorchModule, weights: Weights) -> None:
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
