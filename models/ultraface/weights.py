"""Finding UltraFace's files: beside what the user names, or from the authors' repository."""

import contextlib
import hashlib
from pathlib import Path

from ttport.common import weights as checkpoints
from ttport.models.ultraface.config import Variant
from ttport.rules.errors import TTPortError

BASE_URL = (
    "https://raw.githubusercontent.com/Linzaer/Ultra-Light-Fast-Generic-Face-Detector-1MB/"
    "dffdddda9794a50607cba8f318507a28c1c27cab/models"
)
_FOLDERS = {".pth": "pretrained", ".onnx": "onnx"}


def load(variant: Variant, source: str | None) -> checkpoints.Weights:
    """The authors' .pth files are too old for recent torch to read safely. Their .onnx files hold the same tensors."""
    if source is None:
        return _of_onnx(locate(variant, None, ".onnx"))
    checkpoint = locate(variant, source, ".pth")
    with contextlib.suppress(TTPortError):  # there is no .onnx file
        original = locate(variant, source, ".onnx")
        if _is_the_authors(checkpoint, variant) and _is_the_authors(original, variant):
            return _of_onnx(original)
    return checkpoints.load(checkpoint)


def _is_the_authors(path: Path, variant: Variant) -> bool:
    return hashlib.sha256(path.read_bytes()).hexdigest() == variant.sha256.get(path.suffix)


def _of_onnx(path: Path) -> checkpoints.Weights:
    import onnx

    tensors = onnx.load(path).graph.initializer
    return checkpoints.Weights({tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}, path)


def locate(variant: Variant, source: str | None, suffix: str) -> Path:
    """The .pth checkpoint or the .onnx original. A user's own weights are compared with their own .onnx only."""
    if source is None:
        return checkpoints.download(f"{BASE_URL}/{_FOLDERS[suffix]}/{variant.stem}{suffix}", variant.sha256[suffix])
    given = Path(source).expanduser()
    if given.is_dir():
        path = given / f"{variant.stem}{suffix}"
    else:
        path = given if suffix == ".pth" else given.with_suffix(suffix)
    for found in (path, path.parent.parent / _FOLDERS[suffix] / path.name):  # the second is the authors' layout
        if found.is_file():
            return found
    raise TTPortError(f"{path} does not exist")
