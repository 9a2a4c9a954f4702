"""Finding real ttnn, and SFPI, its kernel compiler."""

import functools
import importlib.metadata
import importlib.util
import re
import subprocess
from pathlib import Path

from ttport.rules.errors import TTPortError

_SFPI_STAND_INS = {"7.89.0": "7.87.0"}  # for the release that ttnn names, another that has built every probe
_SYSTEM_SFPI = Path("/opt/tenstorrent/sfpi")  # where ttnn looks after its own folder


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


def own_sfpi_folder() -> Path:
    """Where ttnn looks first."""
    return ttnn_folder() / "runtime" / "sfpi"


def _find_sfpi() -> Path | None:
    return next((at for at in (own_sfpi_folder(), _SYSTEM_SFPI) if (at / "compiler").is_dir()), None)


def sfpi_folder() -> Path:
    """Of a release that builds the installed ttnn's kernels. Upgrading ttnn leaves the old one in place."""
    if not (found := _find_sfpi()):
        raise TTPortError("ttnn's kernel compiler, from github.com/tenstorrent/sfpi, is missing: run ttport setup")
    version, named = sfpi_version(), named_tools("sfpi-version").get("sfpi_version")
    if version and named and version not in (named, _SFPI_STAND_INS.get(named)):
        raise TTPortError(
            f"{found} holds SFPI {version}, but ttnn {installed_release()} needs {named}: run ttport setup"
        )
    return found


def sfpi_version() -> str | None:
    """As the compiler itself gives it, which may not be the release that ttnn names. None if it gives none."""
    compilers = (_find_sfpi() or _SYSTEM_SFPI).glob("compiler/bin/riscv*-tt-elf-g++")
    if not (compiler := next(compilers, None)):
        return None
    try:
        banner = subprocess.run([compiler, "--version"], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        raise TTPortError(f"{compiler} does not run on this machine: run ttport setup") from None
    version = re.search(r"sfpi:([\d.]+)", banner)
    return version[1] if version else None
