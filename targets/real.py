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
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import platformdirs

from ttport.rules.errors import TTPortError
from ttport.rules.platforms import Chip, Platform
from ttport.targets import cards, clusters

SIM_DIR_VARIABLE = "TTPORT_SIM_DIR"
SIMULATOR_RELEASE = "1.10.0"  # the one that the recordings are from
WHOLE_PORTS_ON_SIMULATOR = ("blackhole", "0.76.0")  # other pairs use instructions that it lacks
SIMULATED_MESH = ("blackhole", 2)
_SFPI_STAND_INS = {"7.89.0": "7.87.0"}  # for the release that ttnn names, another that has built every probe
_SYSTEM_SFPI = Path("/opt/tenstorrent/sfpi")  # where ttnn looks after its own folder
_SELECTORS = ("TT_METAL_SIMULATOR", "TT_METAL_MOCK_CLUSTER_DESC_PATH")


def card_present() -> bool:
    return bool(cards.present())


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


def named_tools(file: str) -> dict[str, str]:
    """The settings in one of the files in which ttnn's wheel names its tools."""
    path = next((ttnn_folder() / "tt_metal").rglob(file), None)
    return dict(re.findall(r"^(\w+)='(.*)'", path.read_text(), re.MULTILINE)) if path else {}


def find_sfpi() -> Path | None:
    return next((at for at in (ttnn_folder() / "runtime" / "sfpi", _SYSTEM_SFPI) if (at / "compiler").is_dir()), None)


def sfpi_folder() -> Path:
    """Of a release that builds the installed ttnn's kernels. Upgrading ttnn leaves the old one in place."""
    if not (found := find_sfpi()):
        raise TTPortError("ttnn's kernel compiler, from github.com/tenstorrent/sfpi, is missing: run ttport setup")
    version, named = sfpi_version(), named_tools("sfpi-version").get("sfpi_version")
    if version and named and version not in (named, _SFPI_STAND_INS.get(named)):
        raise TTPortError(
            f"{found} holds SFPI {version}, but ttnn {installed_release()} needs {named}: run ttport setup"
        )
    return found


def sfpi_version() -> str | None:
    """As the compiler itself gives it, which may not be the release that ttnn names. None if it gives none."""
    compilers = (find_sfpi() or _SYSTEM_SFPI).glob("compiler/bin/riscv*-tt-elf-g++")
    if not (compiler := next(compilers, None)):
        return None
    try:
        banner = subprocess.run([compiler, "--version"], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        raise TTPortError(f"{compiler} does not run on this machine: run ttport setup") from None
    return found[1] if (found := re.search(r"sfpi:([\d.]+)", banner)) else None


def simulator_version(chip: Chip) -> str:
    """The library carries no version number, so its checksum names it."""
    library = simulator_library(chip)
    return f"{library.name} sha256:{hashlib.sha256(library.read_bytes()).hexdigest()[:16]}"


def simulator_folder() -> Path:
    return Path(os.environ.get(SIM_DIR_VARIABLE) or platformdirs.user_data_path("ttport") / "sim").expanduser()


def simulator_name(chip: Chip, chips: int = 1) -> str:
    if chips == 1:
        return f"libttsim_{chip.short_name}.so"
    if (chip.name, chips) != SIMULATED_MESH:
        raise TTPortError("the only simulated mesh is two Blackhole chips")
    return f"libttsim_{chip.short_name}_x{chips}.so"


def simulator_library(chip: Chip, chips: int = 1) -> Path:
    name, folder = simulator_name(chip, chips), simulator_folder()
    if not (folder / name).is_file():
        raise TTPortError(
            f"the simulator is missing: run ttport setup, or download {name} from "
            f"github.com/tenstorrent/ttsim/releases to {folder}, or set {SIM_DIR_VARIABLE} to its folder"
        )
    return (folder / name).resolve()


def missing(target: str, chip: Chip) -> list[str]:
    """What a real target lacks here, each with what to do about it."""
    lacks = []
    if target == "card" and not card_present():
        lacks.append("no card found under /dev/tenstorrent: install its driver (tt-kmd), or use the emulator")
    finders: list[Callable[[], Path]] = [sfpi_folder]
    if target == "sim":
        finders.append(lambda: simulator_library(chip))
    for find in finders:
        try:
            find()
        except TTPortError as error:
            lacks.append(str(error))
    return lacks


def require(target: str, chip: Chip) -> None:
    if lacks := missing(target, chip):
        raise TTPortError(lacks[0])


@dataclass(frozen=True)
class _Binding:
    """The choice that ttnn keeps for the rest of a process."""

    target: str
    platform: Platform | None = None  # a card has no choice of this or the rest
    chips: int = 1
    has_queues: bool = True

    @classmethod
    def of(cls, target: str, platform: Platform, chips: int, traced: bool) -> "_Binding":
        return cls(target) if target == "card" else cls(target, platform, chips, traced and target == "sim")

    def __str__(self) -> str:
        if self.platform is None:
            return self.target
        mesh = f" x{self.chips}" if self.chips > 1 else ""
        return f"{self.target} ({self.platform}{mesh})" + (" with traces" if self.has_queues else "")


_bound: list[_Binding] = []


def import_ttnn(target: str, platform: Platform, chips: int, traced: bool, sets_grid: bool) -> ModuleType:
    """Import ttnn, quietly, pointed at a target. It reads its environment once, so a process gets one target."""
    require(target, platform.chip)
    wanted = _Binding.of(target, platform, chips, traced)
    if _bound and _bound != [wanted]:
        raise TTPortError(f"ttnn is already bound to {_bound[0]} in this process; open {wanted} in another one")
    if not _bound:
        for name in _SELECTORS:
            os.environ.pop(name, None)
        os.environ.update(_selecting(target, platform, chips, traced))
        if sets_grid:
            columns, rows = platform.grid
            os.environ["TT_METAL_CORE_GRID_OVERRIDE_TODEPRECATE"] = f"{columns - 1},{rows - 1}"  # the last core
        if target == "card" and "TT_LOGGER_LEVEL" not in os.environ:
            # The driver's warnings are its only word of a wait for a card, where a script opens one itself.
            os.environ.update(TT_LOGGER_LEVEL="warn", TT_LOGGER_TYPES="UMD")
        for name, value in _quiet_defaults().items():
            os.environ.setdefault(name, value)
        _bound.append(wanted)
        atexit.register(_mute_native_streams)
    return importlib.import_module("ttnn")


def has_command_queues() -> bool:
    """Without them, ttnn cannot capture a trace or record an event. The mock device dies of either."""
    return not _bound or _bound[0].has_queues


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
