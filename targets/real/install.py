"""Downloading the SFPI and ttsim releases that fit the installed ttnn."""

import contextlib
import json
import platform
import tarfile
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import pooch

from ttport.rules.errors import TTPortError
from ttport.rules.platforms import CHIPS
from ttport.targets.real import locate, ttsim

GITHUB, GITHUB_API = "https://github.com", "https://api.github.com"


class _NotPublishedError(TTPortError):
    pass


def _download(url: str, sha256: str, folder: Path) -> Path:
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", url.rpartition("/")[2], folder))
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "SHA256" in str(error) else type(error).__name__
        raise TTPortError(f"cannot download {url} ({cause})") from error


def sfpi(mirror: str | None = None) -> Iterator[str]:
    """Into ttnn's own folder, where it looks first, in place of any other release. Yields what was done."""
    with contextlib.suppress(TTPortError):
        yield f"SFPI is already in {locate.sfpi_folder()}"
        return
    named, destination = locate.named_tools("sfpi-version"), locate.own_sfpi_folder()
    build = f"{platform.machine()}_debian"
    if not (sha256 := named.get(f"sfpi_{build}_txz_hash")):
        raise TTPortError(f"the installed ttnn names no SFPI for {platform.machine()}")
    release = named["sfpi_version"]
    url = f"{mirror or GITHUB}/tenstorrent/sfpi/releases/download/{release}/sfpi_{release}_{build}.txz"
    destination.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        with tarfile.open(_download(url, sha256, Path(scratch))) as archive:
            archive.extractall(scratch, filter="data")
        if destination.exists() or destination.is_symlink():  # another release's; of a link, only the link goes
            destination.rename(Path(scratch, "replaced"))
        Path(scratch, "sfpi").rename(destination)
    yield f"SFPI {release} is in {destination}"


def _published_checksums(release: str, mirror: str | None) -> dict[str, str]:
    url = f"{mirror or GITHUB_API}/repos/tenstorrent/ttsim/releases/tags/v{release}"
    try:
        with urllib.request.urlopen(url, timeout=30) as answer:
            return {asset["name"]: asset["digest"].removeprefix("sha256:") for asset in json.load(answer)["assets"]}
    except (OSError, ValueError, KeyError, AttributeError) as error:
        raise _NotPublishedError(
            f"cannot read the simulator's checksums from {url} ({type(error).__name__})"
        ) from error


def simulators(mirror: str | None = None) -> Iterator[str]:
    """The release that ttnn names, with its checksums. Newer wheels name none, and get the kit's, with GitHub's."""
    for chip in CHIPS.values():
        yield _simulator(ttsim.library_name(chip), mirror)
    arch, chips = ttsim.MESH
    try:
        yield _simulator(ttsim.library_name(CHIPS[arch], chips), mirror)
    except _NotPublishedError as error:  # all else works without it
        yield f"The simulator of {chips} chips is not installed: {error}"


def _simulator(name: str, mirror: str | None) -> str:
    library = ttsim.folder() / name
    if library.exists():
        return f"{name} is already in {library.parent}"
    named = locate.named_tools("ttsim-version")
    release = named.get("ttsim_version", ttsim.RELEASE)
    if platform.machine() == "x86_64":
        asset, sha256 = name, named.get(f"{library.stem.removeprefix('lib')}_so_hash")
    else:
        asset, sha256 = f"{library.stem}_{platform.machine()}.so", None
    sha256 = sha256 or _published_checksums(release, mirror).get(asset)
    if not sha256:
        raise _NotPublishedError(f"ttsim {release} has no {asset}")
    url = f"{mirror or GITHUB}/tenstorrent/ttsim/releases/download/v{release}/{asset}"
    _download(url, sha256, library.parent).replace(library)
    return f"{name} of ttsim {release} is in {library.parent}"
