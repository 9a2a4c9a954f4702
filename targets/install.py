"""Downloading the SFPI and ttsim releases that fit the installed ttnn."""

import json
import platform
import re
import tarfile
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import pooch

from ttport.rules.errors import TTPortError
from ttport.rules.platforms import CHIPS
from ttport.targets import real

GITHUB, GITHUB_API = "https://github.com", "https://api.github.com"


def _named(file: str) -> dict[str, str]:
    """The settings in one of the files in which ttnn's wheel names its tools."""
    paths = sorted((real.ttnn_folder() / "tt_metal").rglob(file))
    return dict(re.findall(r"^(\w+)='(.*)'", paths[0].read_text(), re.MULTILINE)) if paths else {}


def _download(url: str, sha256: str, folder: Path) -> Path:
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", url.rpartition("/")[2], folder))
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "SHA256" in str(error) else type(error).__name__
        raise TTPortError(f"cannot download {url} ({cause})") from error


def sfpi(mirror: str | None = None) -> Iterator[str]:
    """Into ttnn's own folder, where it looks first. Yields what was done."""
    if found := real.find_sfpi():
        yield f"SFPI is already in {found}"
        return
    named, destination = _named("sfpi-version"), real.ttnn_folder() / "runtime" / "sfpi"
    build = f"{platform.machine()}_debian"
    if not (sha256 := named.get(f"sfpi_{build}_txz_hash")):
        raise TTPortError(f"the installed ttnn names no SFPI for {platform.machine()}")
    release = named["sfpi_version"]
    url = f"{mirror or GITHUB}/tenstorrent/sfpi/releases/download/{release}/sfpi_{release}_{build}.txz"
    destination.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        with tarfile.open(_download(url, sha256, Path(scratch))) as archive:
            archive.extractall(scratch, filter="data")
        Path(scratch, "sfpi").rename(destination)
    yield f"SFPI {release} is in {destination}"


def _published_checksums(release: str, mirror: str | None) -> dict[str, str]:
    url = f"{mirror or GITHUB_API}/repos/tenstorrent/ttsim/releases/tags/v{release}"
    try:
        with urllib.request.urlopen(url, timeout=30) as answer:
            return {asset["name"]: asset["digest"].removeprefix("sha256:") for asset in json.load(answer)["assets"]}
    except (OSError, ValueError, KeyError, AttributeError) as error:
        raise TTPortError(f"cannot read the simulator's checksums from {url} ({type(error).__name__})") from error


def ttsim(mirror: str | None = None) -> Iterator[str]:
    """The release that ttnn names, with its checksums. Newer wheels name none, and get the kit's, with GitHub's."""
    named, folder, machine = _named("ttsim-version"), real.simulator_folder(), platform.machine()
    release = named.get("ttsim_version", real.SIMULATOR_RELEASE)
    for chip in CHIPS.values():
        library = folder / f"libttsim_{chip.short_name}.so"
        if library.exists():
            yield f"{library.name} is already in {folder}"
            continue
        asset = library.name if machine == "x86_64" else f"{library.stem}_{machine}.so"
        sha256 = named.get(f"ttsim_{chip.short_name}_so_hash") if machine == "x86_64" else None
        if not (sha256 := sha256 or _published_checksums(release, mirror).get(asset)):
            raise TTPortError(f"ttsim {release} has no {asset}")
        url = f"{mirror or GITHUB}/tenstorrent/ttsim/releases/download/v{release}/{asset}"
        _download(url, sha256, folder).replace(library)
        yield f"{library.name} of ttsim {release} is in {folder}"
