"""A built-in port whose network is imported from its authors' ONNX file, so that it takes any of the family's sizes."""

from pathlib import Path
from typing import ClassVar

from ttport.common.scope import Scope
from ttport.common.weights import download, locate
from ttport.models.imported.files import cached_port
from ttport.models.imported.port import ImportedPort
from ttport.models.imported.settings import Settings
from ttport.models.port import Model
from ttport.rules.errors import BadInputError


class BuiltInImport(ImportedPort):
    preset: ClassVar[str]
    url: ClassVar[str]  # of the default weights
    sha256: ClassVar[str]

    def __init__(self, weights: str | None = None, size: int | None = None) -> None:
        file = download(self.url, self.sha256) if weights is None else _only_file(locate(weights, "*.onnx"))
        self._network = cached_port(file, Settings.read(self.preset).at(size))
        self.folder = self._network.folder
        super().__init__()

    def model(self, scope: Scope) -> Model:
        return self._network.model(self, scope)


def _only_file(path: Path) -> Path:
    found = sorted(path.rglob("*.onnx")) if path.is_dir() else [path]
    if len(found) != 1 or found[0].suffix.lower() != ".onnx":
        raise BadInputError(f"{path} must be a .onnx file, or hold exactly one")
    return found[0]
