"""The simulator's files."""

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs

from ttport.rules.errors import TTPortError
from ttport.rules.platforms import Chip
from ttport.targets.real import locate

FOLDER_VARIABLE = "TTPORT_SIM_DIR"
RELEASE = "1.10.0"  # the one that the recordings are from
MESH = ("blackhole", 2)


def folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or platformdirs.user_data_path("ttport") / "sim").expanduser()


def library_name(chip: Chip, chips: int = 1) -> str:
    if chips == 1:
        return f"libttsim_{chip.short_name}.so"
    if (chip.name, chips) != MESH:
        raise TTPortError("the only simulated mesh is two Blackhole chips")
    return f"libttsim_{chip.short_name}_x{chips}.so"


def library(chip: Chip, chips: int = 1) -> Path:
    path = folder() / library_name(chip, chips)
    if not path.is_file():
        raise TTPortError(
            f"the simulator is missing: run ttport setup, or download {path.name} from "
            f"github.com/tenstorrent/ttsim/releases to {path.parent}, or set {FOLDER_VARIABLE} to its folder"
        )
    return path.resolve()


def version(chip: Chip) -> str:
    """The library carries no version number, so its checksum names it."""
    path = library(chip)
    return f"{path.name} sha256:{hashlib.sha256(path.read_bytes()).hexdigest()[:16]}"


def staged_library(chip: Chip, chips: int) -> Path:
    """ttnn wants the chip's descriptor beside the library, so link both into a folder of their own."""
    path = library(chip, chips)
    descriptor = locate.ttnn_folder() / "tt_metal" / "soc_descriptors" / chip.soc_descriptor
    key = hashlib.sha256(f"{path}\n{descriptor}".encode()).hexdigest()[:16]
    stage = platformdirs.user_cache_path("ttport") / "sim" / key
    stage.mkdir(parents=True, exist_ok=True)
    for name, source in ((path.name, path), ("soc_descriptor.yaml", descriptor)):
        with contextlib.suppress(FileExistsError):
            (stage / name).symlink_to(source)
    return stage / path.name
