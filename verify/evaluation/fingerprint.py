"""What decides a port's results, as digests, so that results are reused only where nothing has changed."""

import dataclasses
import importlib.metadata
import inspect
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np

from ttport.common.images import load_image, sample_photo
from ttport.common.sources import SETTINGS_SUFFIXES, digest, file_digest, files_under, imported_code, kit_code
from ttport.models.port import Port
from ttport.models.run import Job

_MODEL_SUFFIXES = {".onnx", ".pth", ".pt", ".safetensors"}
_KIT_PACKAGES = ("rules", "emulator", "targets", "common", "models", "verify")
_LIBRARIES = ("numpy", "pillow", "torch", "torchvision", "transformers", "timm", "onnxruntime")
_KEPT_RESULT = re.compile(r"[0-9a-f]{32}\.json")  # of any run of eval


def of_code(port: Port) -> str:
    own = [imported_code(path) for path in _users_files(port)]
    return digest([kit_code(*_KIT_PACKAGES), type(port).__name__, *own])


def of_model(port: Port) -> str:
    """The code, the weights and the settings. It is equal on any two machines that have the same."""
    weights = [(name, _plain(values)) for name, values in sorted(port.weights.items())]
    settings = [(name, _plain(value)) for name, value in vars(port).items() if value is not port.weights]
    return digest([of_code(port), port.plan, port.input_dtype, weights, settings])


def of_surroundings(job: Job, port: Port, unrelated: Collection[Path]) -> str:
    """What else the port or its original may read here: libraries, and files beside the code and the weights."""
    skipped = {path.resolve() for path in unrelated}
    nearby = {path.resolve() for path in (*_beside_code(port), *_beside_weights(job, port)) if path.is_file()}
    files = sorted(file_digest(path) for path in nearby if skipped.isdisjoint([path, *path.parents]))
    versions = [_installed_versions(name) for name in _LIBRARIES]
    sample_input = port.preprocess(load_image(sample_photo()))
    return digest([files, versions, _plain(sample_input)])


def _installed_versions(library: str) -> list[str]:
    return [found.version for found in importlib.metadata.distributions(name=library)]


def _users_files(port: Port) -> list[Path]:
    """Those that define the port's class and its parents."""
    classes = [kind for kind in type(port).__mro__ if issubclass(kind, Port)]
    return [Path(inspect.getfile(kind)).resolve() for kind in classes if not kind.__module__.startswith("ttport.")]


def _plain(value: object) -> object:
    """Numbers and arrays, and what is made of them. Text is left out, as a path differs between machines."""
    if isinstance(value, np.ndarray):
        return value.shape, digest([value.tobytes()])
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [_plain(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, Mapping):
        return [(_plain(key), _plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, int | float) else None


def _beside_code(port: Port) -> Iterator[Path]:
    for source in _users_files(port):
        for path in files_under(source.parent):
            if path.suffix in {".py", *SETTINGS_SUFFIXES, *_MODEL_SUFFIXES} and not _KEPT_RESULT.fullmatch(path.name):
                yield path


def _beside_weights(job: Job, port: Port) -> Iterator[Path]:
    """Settings, and the same model in another format, which may be in a sister folder."""
    given = [job.weights, getattr(port.weights, "source", None)]
    for place in (Path(name).expanduser().absolute() for name in given if isinstance(name, str | Path)):
        if place.is_dir():
            yield from (path for path in place.iterdir() if path.suffix in SETTINGS_SUFFIXES | _MODEL_SUFFIXES)
        elif place.is_file():
            beside = place.parent.iterdir()
            yield from (path for path in beside if path.suffix in SETTINGS_SUFFIXES or path.stem == place.stem)
            yield place.parent.parent / "onnx" / f"{place.stem}.onnx"
