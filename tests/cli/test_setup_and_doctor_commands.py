"""ttport setup against a server on loopback, and ttport doctor."""

import functools
import hashlib
import http.server
import io
import json
import platform
import tarfile
import threading

import pytest
from support.command_line import in_process

from ttport.rules.errors import TTPortError
from ttport.rules.platforms import CHIPS
from ttport.targets.real import locate, ttsim

COMPILER = "compiler/bin/riscv-tt-elf-g++"


def compiler(release):
    return f"#!/bin/sh\necho 'riscv-tt-elf-g++ (tenstorrent/sfpi:{release}[1]) 15.1.0'\n".encode()


def put(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)
    return hashlib.sha256(contents).hexdigest()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A ttnn without its tools, and a server that has them under GitHub's paths."""
    site, ttnn, packed = tmp_path / "site", tmp_path / "ttnn", io.BytesIO()
    monkeypatch.setattr(locate, "ttnn_folder", lambda: ttnn)
    monkeypatch.setattr(locate, "installed_release", lambda: "0.81.1")
    monkeypatch.setattr(locate, "_SYSTEM_SFPI", tmp_path / "none")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setenv(ttsim.FOLDER_VARIABLE, str(tmp_path / "sim"))
    with tarfile.open(fileobj=packed, mode="w:xz") as archive:
        member = tarfile.TarInfo(f"sfpi/{COMPILER}")
        member.size, member.mode = len(compiler("7.1.0")), 0o755
        archive.addfile(member, io.BytesIO(compiler("7.1.0")))
    sha256 = put(site / "tenstorrent/sfpi/releases/download/7.1.0/sfpi_7.1.0_x86_64_debian.txz", packed.getvalue())
    put(ttnn / "tt_metal/sfpi-version", f"sfpi_version='7.1.0'\nsfpi_x86_64_debian_txz_hash='{sha256}'\n".encode())
    for release, chips in (("1.9.7", ("bh", "wh")), ("1.10.0", ("bh", "wh", "bh_x2"))):
        folder = site / f"tenstorrent/ttsim/releases/download/v{release}"
        sums = {chip: put(folder / f"libttsim_{chip}.so", f"{chip} {release}".encode()) for chip in chips}
        assets = [{"name": f"libttsim_{chip}.so", "digest": f"sha256:{value}"} for chip, value in sums.items()]
        put(site / f"repos/tenstorrent/ttsim/releases/tags/v{release}", json.dumps({"assets": assets}).encode())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def states():
    return {
        row[0]: row[1] for row in map(str.split, in_process("doctor").stdout.splitlines()) if row[0] in ("mock", "sim")
    }


def test_setup_installs_what_doctor_finds_missing(mirror, tmp_path):
    assert states() == {"mock": "missing", "sim": "missing"}
    assert in_process("doctor").stdout.count("ttport setup") == 5  # SFPI for four targets, and the simulator
    in_process("setup", "--mirror", mirror)
    assert states() == {"mock": "ready", "sim": "ready"}
    assert (tmp_path / "sim/libttsim_wh.so").read_text() == "wh 1.10.0"
    assert ttsim.library(CHIPS["blackhole"], 2).read_text() == "bh_x2 1.10.0"
    assert [path.name for path in (tmp_path / "ttnn/runtime").iterdir()] == ["sfpi"]
    assert in_process("setup", "--mirror", mirror).stdout.count("already") == 4


def test_the_wheels_own_simulator_is_taken_and_a_wrong_checksum_installs_nothing(mirror, tmp_path):
    right = hashlib.sha256(b"bh 1.9.7").hexdigest()
    named = f"ttsim_version='1.9.7'\nttsim_bh_so_hash='{right}'\nttsim_wh_so_hash='{right}'\n"
    put(tmp_path / "ttnn/tt_metal/ttsim-version", named.encode())
    with pytest.raises(TTPortError, match=r"libttsim_wh.so \(its checksum is wrong"):
        in_process("setup", "--mirror", mirror)
    assert {path.name: path.read_text() for path in (tmp_path / "sim").iterdir()} == {"libttsim_bh.so": "bh 1.9.7"}


def test_a_missing_release_is_named(mirror, tmp_path):
    with pytest.raises(TTPortError, match=r"cannot download .*sfpi_7.1.0"):
        in_process("setup", "--mirror", f"{mirror}/elsewhere")
    assert not list((tmp_path / "ttnn/runtime").iterdir())


def install_sfpi(folder, contents):
    put(folder / COMPILER, contents)
    (folder / COMPILER).chmod(0o755)


@pytest.mark.parametrize(
    ("place", "contents", "cause"),
    [
        ("ttnn/runtime/sfpi", compiler("7.0.0"), "holds SFPI 7.0.0, but ttnn 0.81.1 needs 7.1.0"),
        ("none", compiler("7.2.0"), "holds SFPI 7.2.0"),
        ("ttnn/runtime/sfpi", b"\x7fELF for another machine", "does not run"),
    ],
)
def test_another_releases_sfpi_is_not_ready_and_setup_replaces_it(mirror, tmp_path, place, contents, cause):
    install_sfpi(tmp_path / place, contents)
    assert states()["mock"] == "missing"
    assert cause in in_process("doctor").stdout
    with pytest.raises(TTPortError, match="cannot download"):
        in_process("setup", "--mirror", f"{mirror}/elsewhere")
    assert (tmp_path / place / COMPILER).read_bytes() == contents
    in_process("setup", "--mirror", mirror)
    assert (states()["mock"], locate.sfpi_version()) == ("ready", "7.1.0")


def test_the_sfpi_of_the_recordings_stands_in_for_the_one_that_ttnn_names(mirror, tmp_path):
    put(tmp_path / "ttnn/tt_metal/sfpi-version", b"sfpi_version='7.89.0'")
    install_sfpi(tmp_path / "ttnn/runtime/sfpi", compiler("7.87.0"))
    assert states()["mock"] == "ready"
