"""From an ONNX file to a port's folder: the user's own, or one in the cache."""

import contextlib
import dataclasses
import importlib.util
import json
import sys
import tempfile
from pathlib import Path

import platformdirs

from ttport.common.files import read_json, write_text
from ttport.common.sources import digest, file_digest, kit_code
from ttport.importer import folder as files
from ttport.models.imported.port import ImportedPort
from ttport.models.imported.settings import FORMAT, Settings
from ttport.rules.errors import BadInputError

_NAME = "onnx"
_PARTS = "external.json"  # in the cache: the names of the model's files of external data


def write_folder(file: Path, folder: Path, name: str, settings: Settings) -> list[str]:
    """``folder`` is empty, and ``name`` is an identifier. It returns what was chosen without being given."""
    from ttport.importer.writing import write_port

    size = (settings.size[0], settings.size[1]) if settings.size else None
    notes, takes_bytes = write_port(file, folder, name, size, settings.inputs, settings.outputs)
    if takes_bytes and not settings.decoder and (settings.mean, settings.std) == (Settings.mean, Settings.std):
        settings = dataclasses.replace(settings, std=1)  # a dark picture would test little
    fields = {key: value for key, value in vars(settings).items() if key not in ("size", "inputs", "outputs")}
    (folder / files.SETTINGS).write_text(json.dumps({"format": FORMAT, **fields}, indent=1) + "\n", "utf-8")
    return notes


def cached_port(file: Path, settings: Settings) -> type[ImportedPort]:
    """The class that ``ttport new --from`` would write. It is written once for each file, setting and ttport."""
    if not file.is_file():
        raise BadInputError(f"{file} is not a file")
    key = digest([file_digest(file), settings, kit_code("importer", "models")])[:24]
    folder = _written(file, settings, platformdirs.user_cache_path("ttport") / "ports" / key)
    name = f"ttport_imported_{folder.name}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, folder / f"{_NAME}_port.py")
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    port: type[ImportedPort] = sys.modules[name].OnnxPort
    return port


def _written(file: Path, settings: Settings, home: Path) -> Path:
    """External data can change while the file does not, so the folder is named after that too."""
    home.mkdir(parents=True, exist_ok=True)
    if not (home / _PARTS).exists():
        from ttport.importer.onnx_file import external_files

        write_text(home / _PARTS, json.dumps(external_files(file)))
    parts = [file.parent / name for name in read_json(home / _PARTS)]
    folder = home / digest([home.name, *(file_digest(part) for part in parts if part.is_file())])[:24]
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=home) as scratch:
            draft = Path(scratch, "draft")
            draft.mkdir()
            write_folder(file, draft, _NAME, settings)
            with contextlib.suppress(OSError):  # another process was quicker
                draft.rename(folder)
    return folder
