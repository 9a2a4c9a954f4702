"""Opening and closing cards. There is none, so a stand-in for ttnn and for the driver's files keeps a log."""

import signal
import subprocess
import sys

import pytest

from ttport.rules.errors import TTPortError
from ttport.targets import resolve
from ttport.targets.child import in_child
from ttport.targets.real import driver, locate

TTNN = """
import ctypes, os, pathlib, types

def note(text):
    with open("log", "a") as log:
        print(text, file=log)

class Device:
    __module__ = "ttnn.device"
    def arch(self): return types.SimpleNamespace(name="BLACKHOLE")
    def compute_with_storage_grid_size(self): return types.SimpleNamespace(x=12, y=10)
    def get_num_devices(self): return 1

def open_device(device_id, **options):
    while pathlib.Path("held").exists():
        ctypes.PyDLL(None).sleep(1)  # as ttnn, it keeps the interpreter's lock
    note(f"open {device_id} of {os.environ.get('TT_VISIBLE_DEVICES')}")
    return Device()

def close_device(device):
    note("close")
"""
SCRIPT = """
import pathlib, sys, time
from ttport.targets import resolve
from ttport.targets.child import in_child
from ttport.targets.real import driver, locate

driver._DEVICES, driver._ATTRIBUTES = pathlib.Path("dev"), pathlib.Path("sys")
locate.sfpi_folder, locate.installed_release = pathlib.Path, lambda: "0.76.0"

def work(target, ending):
    target.open()
    yield "opened"
    if ending == "error":
        raise ValueError("the port's own")
    while ending != "end":
        time.sleep(0.01)

if __name__ == "__main__":
    ending, device_id = sys.argv[1], int(sys.argv[2])
    if ending == "worker":
        print(driver.claim(device_id), flush=True)
        sys.exit(sys.stdin.read())
    items = in_child(work, resolve(device_id=device_id), ending)
    for item in items:
        print(item, flush=True)
        if ending == "abandoned":
            raise KeyboardInterrupt
"""


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A p150, and a p300, whose two chips are cards 1 and 2."""
    for number, (bus, kind) in enumerate([("01", "p150a"), ("03", "p300c"), ("02", "p300c")]):
        for folder in (card := tmp_path / f"sys/tenstorrent!{number}", pci := tmp_path / f"0000:{bus}:00.0"):
            folder.mkdir(parents=True)
        (tmp_path / "dev" / str(number)).mkdir(parents=True)
        (card / "device").symlink_to(pci)
        (pci / "device").write_text("0xb140\n")
        (card / "tt_card_type").write_text(f"{kind}\n")
        (card / "tt_serial").write_text(f"serial of the {kind}\n")
    (tmp_path / "ttnn.py").write_text(TTNN)
    (tmp_path / "script.py").write_text(SCRIPT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv(driver.VISIBLE_VARIABLE, raising=False)
    monkeypatch.setattr(driver, "_DEVICES", tmp_path / "dev")
    monkeypatch.setattr(driver, "_ATTRIBUTES", tmp_path / "sys")
    return tmp_path


def started(ending, device_id=0):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "script.py", ending, str(device_id)], text=True, **pipes)


@pytest.mark.parametrize("ending", ["end", "error", "abandoned", "SIGINT", "SIGKILL"])
def test_a_card_is_closed_however_the_work_ends(machine, ending):
    with started(ending) as run:
        assert run.stdout.readline() == "opened\n"
        if ending.startswith("SIG"):
            run.send_signal(signal.Signals[ending])
        run.communicate(timeout=120)  # the child has the same stderr, so this waits for it too
    assert (machine / "log").read_text().splitlines() == ["open 0 of 0000:01:00.0", "close"]


def test_a_wait_is_announced_and_only_the_chosen_board_is_locked(machine):
    (machine / "held").touch()
    with started("end", device_id=1) as run:
        assert "waiting for card 1" in run.stderr.readline()
        (machine / "held").unlink()
    assert (machine / "log").read_text().splitlines() == ["open 1 of 0000:02:00.0,0000:03:00.0", "close"]


def test_workers_take_a_board_each(machine):
    with started("worker") as first:
        assert first.stdout.readline() == "0\n"
        with started("worker") as second:
            assert second.stdout.readline() == "1\n"
            with pytest.raises(TTPortError, match="no card left"):
                driver.claim(0)


def test_the_board_is_the_chosen_cards_and_a_wrong_id_is_named(machine, monkeypatch):
    monkeypatch.setattr(locate, "sfpi_folder", lambda: machine)
    monkeypatch.setattr(locate, "installed_release", lambda: "0.76.0")
    assert [resolve(device_id=number).platform.board for number in (0, 1)] == ["p150", "p300"]
    with pytest.raises(TTPortError, match=r"no card 7; .* has 0, 1, 2"):
        resolve(device_id=7).alone()
    with pytest.raises(TTPortError, match="picks one chip"):
        resolve(device_id=1).open(chips=2)


@pytest.mark.mock
def test_a_device_that_ttnn_lacks_gets_one_line():
    with pytest.raises(TTPortError, match=r"^cannot open device 1 of mock [^\n]*$"):
        list(in_child(resolve("mock", device_id=1).open))


def test_a_card_without_ttnn_names_the_emulator(machine, monkeypatch):
    monkeypatch.setitem(sys.modules, "ttnn", None)
    with pytest.raises(TTPortError, match=r"needs ttnn .*--target emulator"):
        resolve()
