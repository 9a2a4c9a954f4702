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
from test_commands import in_process

from ttport.rules.errors import TTPortError
from ttport.targets import real


def put(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)
    return hashlib.sha256(contents).hexdigest()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A ttnn without its tools, and a server that has them under GitHub's paths."""
    site, ttnn, packed = tmp_path / "site", tmp_path / "ttnn", io.BytesIO()
    monkeypatch.setattr(real, "ttnn_folder", lambda: ttnn)
    monkeypatch.setattr(real, "installed_release", lambda: "0.81.1")
    monkeypatch.setattr(real, "_SYSTEM_SFPI", tmp_path / "none")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setenv(real.SIM_DIR_VARIABLE, str(tmp_path / "sim"))
    with tarfile.open(fileobj=packed, mode="w:xz") as archive:
        archive.addfile(tarfile.TarInfo("sfpi/compiler/bin/g++"), io.BytesIO())
    sha256 = put(site / "tenstorrent/sfpi/releases/download/7.1.0/sfpi_7.1.0_x86_64_debian.txz", packed.getvalue())
    put(ttnn / "tt_metal/sfpi-version", f"sfpi_version='7.1.0'\nsfpi_x86_64_debian_txz_hash='{sha256}'\n".encode())
    for release in ("1.9.7", "1.10.0"):
        folder = site / f"tenstorrent/ttsim/releases/download/v{release}"
        sums = {chip: put(folder / f"libttsim_{chip}.so", f"{chip} {release}".encode()) for chip in ("bh", "wh")}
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
    assert in_process("doctor").stdout.count("ttport setup") == 4
    in_process("setup", "--mirror", mirror)
    assert states() == {"mock": "ready", "sim": "ready"}
    assert (tmp_path / "sim/libttsim_wh.so").read_text() == "wh 1.10.0"
    assert [path.name for path in (tmp_path / "ttnn/runtime").iterdir()] == ["sfpi"]
    assert in_process("setup", "--mirror", mirror).stdout.count("already") == 3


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
