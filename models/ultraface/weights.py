"""Finding UltraFace's files: beside what the user names, or from the authors' repository."""

from pathlib import Path

from ttport.common.weights import download
from ttport.models.ultraface.config import Variant
from ttport.rules.errors import TTPortError

BASE_URL = (
    "https://raw.githubusercontent.com/Linzaer/Ultra-Light-Fast-Generic-Face-Detector-1MB/"
    "dffdddda9794a50607cba8f318507a28c1c27cab/models"
)
_FOLDERS = {".pth": "pretrained", ".onnx": "onnx"}


def locate(variant: Variant, source: str | None, suffix: str) -> Path:
    """The .pth checkpoint or the .onnx original. A user's own weights are compared with their own .onnx only."""
    if source is None:
        return download(f"{BASE_URL}/{_FOLDERS[suffix]}/{variant.stem}{suffix}", variant.sha256[suffix])
    given = Path(source).expanduser()
    if given.is_dir():
        path = given / f"{variant.stem}{suffix}"
    else:
        path = given if suffix == ".pth" else given.with_suffix(suffix)
    for found in (path, path.parent.parent / _FOLDERS[suffix] / path.name):  # the second is the authors' layout
        if found.is_file():
            return found
    raise TTPortError(f"{path} does not exist")
