"""Finding real ttnn, SFPI and ttsim, and importing ttnn for one target."""

import atexit
import contextlib
import functools
import hashlib
import importlib
import importlib.metadata
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import platformdirs

from ttport.rules.errors import TTPortError
from ttport.rules.platforms import CHIPS, DEFAULT_ARCH, Chip, Platform
from ttport.targets import clusters

SIM_DIR_VARIABLE = "TTPORT_SIM_DIR"
SIMULATOR_RELEASE = "1.10.0"  # the one that the recordings are from
WHOLE_PORTS_ON_SIMULATOR = ("blackhole", "0.76.0")  # other pairs use instructions that it lacks
_SYSTEM_SFPI = Path("/opt/tenstorrent/sfpi")  # where ttnn looks after its own folder
_SELECTORS = ("TT_METAL_SIMULATOR", "TT_METAL_MOCK_CLUSTER_DESC_PATH")


def card_present() -> bool:
    return any(Path("/dev/tenstorrent").glob("[0-9]*"))


def card_arch() -> str:
    """From the card's PCI device id, which is readable without opening it."""
    ids = {path.read_text().strip() for path in Path("/sys/class/tenstorrent").glob("*/device/device")}
    return next((chip.name for chip in CHIPS.values() if f"{chip.pci_id:#x}" in ids), DEFAULT_ARCH)


def ttnn_folder() -> Path:
    """Where ttnn is installed, without the seconds that importing it takes."""
    spec = importlib.util.find_spec("ttnn")
    if spec is None or spec.origin is None or importlib.util.find_spec("torch") is None:
        raise TTPortError('this target needs ttnn and torch: pip install ".[device]" (Python 3.10 or 3.12)')
    return Path(spec.origin).parent


@functools.cache
def installed_release() -> str:
    ttnn_folder()
    return importlib.metadata.version("ttnn")


def find_sfpi() -> Path | None:
    return next((at for at in (ttnn_folder() / "runtime" / "sfpi", _SYSTEM_SFPI) if (at / "compiler").is_dir()), None)


def sfpi_folder() -> Path:
    if not (found := find_sfpi()):
        raise TTPortError("ttnn's kernel compiler, from github.com/tenstorrent/sfpi, is missing: run ttport setup")
    return found


def sfpi_version() -> str:
    """As the compiler itself gives it, which may not be the release that ttnn names."""
    compiler = sfpi_folder() / "compiler" / "bin" / "riscv-tt-elf-g++"
    banner = subprocess.run([compiler, "--version"], capture_output=True, text=True, check=True).stdout.splitlines()[0]
    return found[1] if (found := re.search(r"sfpi:([\d.]+)", banner)) else banner


def simulator_version(chip: Chip) -> str:
    """The library carries no version number, so its checksum names it."""
    library = simulator_library(chip)
    return f"{library.name} sha256:{hashlib.sha256(library.read_bytes()).hexdigest()[:16]}"


def simulator_folder() -> Path:
    return Path(os.environ.get(SIM_DIR_VARIABLE) or platformdirs.user_data_path("ttport") / "sim").expanduser()


def simulator_library(chip: Chip, chips: int = 1) -> Path:
    if chips > 1 and (chip.name, chips) != ("blackhole", 2):
        raise TTPortError("the only simulated mesh is two Blackhole chips")
    name, folder = f"libttsim_{chip.short_name}{'_x2' * (chips > 1)}.so", simulator_folder()
    if not (folder / name).is_file():
        raise TTPortError(
            f"the simulator is missing: run ttport setup, or download {name} from "
            f"github.com/tenstorrent/ttsim/releases to {folder}, or set {SIM_DIR_VARIABLE} to its folder"
        )
    return (folder / name).resolve()


def missing(target: str, chip: Chip) -> list[str]:
    """What a real target lacks here, each with what to do about it."""
    no_card = target == "card" and not card_present()
    lacks = ["no card found under /dev/tenstorrent: install its driver (tt-kmd), or use the emulator"] * no_card
    for find in (sfpi_folder, *[lambda: simulator_library(chip)] * (target == "sim")):
        try:
            find()
        except TTPortError as error:
            lacks.append(str(error))
    return lacks


def require(target: str, chip: Chip) -> None:
    if lacks := missing(target, chip):
        raise TTPortError(lacks[0])


def import_ttnn(target: str, platform: Platform, chips: int, traced: bool, sets_grid: bool) -> ModuleType:
    """Import ttnn, quietly, pointed at a target. It reads its environment once, so a process gets one target."""
    require(target, platform.chip)
    wanted = "card" if target == "card" else f"{target} ({platform}{f' x{chips}' * (chips > 1)})"
    wanted += " with traces" * (traced and target == "sim")
    if _bound and _bound != [wanted]:
        raise TTPortError(f"ttnn is already bound to {_bound[0]} in this process; open {wanted} in another one")
    if not _bound:
        for name in _SELECTORS:
            os.environ.pop(name, None)
        os.environ.update(_selecting(target, platform, chips, traced))
        if sets_grid:
            columns, rows = platform.grid
            os.environ["TT_METAL_CORE_GRID_OVERRIDE_TODEPRECATE"] = f"{columns - 1},{rows - 1}"  # the last core
        for name, value in _quiet_defaults().items():
            os.environ.setdefault(name, value)
        _bound.append(wanted)
        atexit.register(_mute_native_streams)
    return importlib.import_module("ttnn")


_bound: list[str] = []  # mirrors the choice that ttnn keeps per process


def has_command_queues() -> bool:
    """Without them, ttnn cannot capture a trace or record an event. The mock device dies of either."""
    return not _bound or _bound[0] == "card" or _bound[0].endswith("with traces")


def _selecting(target: str, platform: Platform, chips: int, traced: bool) -> dict[str, str]:
    chip = platform.chip
    if target == "card":
        return {}
    if target == "mock":
        # Opening a device would put its memory tracker on top of a running graph capture, which then returns nothing.
        return {"TT_METAL_SHM_TRACKING_DISABLED": "1", **_describing(clusters.mock_cluster(platform, chips))}
    return {
        "TT_METAL_SIMULATOR": str(_stage_simulator(chip, chips)),
        "TT_METAL_DISABLE_SFPLOADMACRO": "1",
        **({} if traced else {"TT_METAL_SLOW_DISPATCH_MODE": "1"}),  # it is quicker, but has no queues or traces
        **(_describing(clusters.simulated_pair(chip)) if chips > 1 else {}),
    }


def _describing(cluster: str) -> dict[str, str]:
    path = (
        platformdirs.user_cache_path("ttport")
        / "clusters"
        / f"{hashlib.sha256(cluster.encode()).hexdigest()[:16]}.yaml"
    )
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        (draft := path.with_suffix(f".{os.getpid()}")).write_text(cluster)
        draft.replace(path)
    return {"TT_METAL_MOCK_CLUSTER_DESC_PATH": str(path)}


def _stage_simulator(chip: Chip, chips: int) -> Path:
    """ttnn wants the chip's descriptor beside the library, so link both into a folder of their own."""
    library = simulator_library(chip, chips)
    descriptor = ttnn_folder() / "tt_metal" / "soc_descriptors" / chip.soc_descriptor
    key = hashlib.sha256(f"{library}\n{descriptor}".encode()).hexdigest()[:16]
    folder = platformdirs.user_cache_path("ttport") / "sim" / key
    folder.mkdir(parents=True, exist_ok=True)
    for name, source in ((library.name, library), ("soc_descriptor.yaml", descriptor)):
        with contextlib.suppress(FileExistsError):
            (folder / name).symlink_to(source)
    return folder / library.name


def _quiet_defaults() -> dict[str, str]:
    cache = platformdirs.user_cache_path("ttport")
    defaults = {
        "TT_LOGGER_LEVEL": "off",  # its errors reach Python as exceptions anyway
        "LOGURU_LEVEL": "ERROR",
        "TT_METAL_INSPECTOR": "0",  # it listens on a port, and writes generated/ into the working directory
        "TT_METAL_LOGS_PATH": str(cache / "logs"),
        "TT_METAL_CACHE": str(cache / f"kernels-{installed_release()}"),
    }
    if (ttnn_folder() / "tt_metal").is_dir():  # a wheel; a source build finds its own root
        defaults["TT_METAL_RUNTIME_ROOT"] = str(ttnn_folder())
    return defaults


def _mute_native_streams() -> None:
    """After Python has finished, ttnn's bindings list their leaks and the simulator prints its clock rate."""
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        stream = getattr(sys, name)
        stream.flush()
        if stream is getattr(sys, f"__{name}__"):  # later exit handlers can still print
            setattr(sys, name, os.fdopen(os.dup(descriptor), "w", buffering=1))
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
