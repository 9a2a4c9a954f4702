"""The cost model against times from silicon, and ``ttport estimate``."""

import csv
import json
import re
import sys

import pytest
from support.command_line import in_process
from support.paths import CHECKOUT, PLANTED

from ttport.estimator.model import CostModel
from ttport.estimator.programs import Operand, Program
from ttport.rules.errors import BadInputError
from ttport.rules.platforms import Platform


def estimated(tmp_path, *arguments):
    in_process("estimate", *arguments, "--json", path := tmp_path / "estimate.json")
    return json.loads(path.read_text())


def with_times_scaled(source, path, factor):
    with source.open(newline="") as file:
        rows = list(csv.DictReader(file))
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        for row in rows:
            times = {key: str(int(float(x) * factor)) for key, x in row.items() if "[ns]" in key and x.isdigit()}
            writer.writerow(row | times)
    return path


def test_a_network_that_the_fit_leaves_out_is_near_its_measured_time(data, monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT)
    from benchmarks.estimates import leave_one_out, read_networks

    sys.path.remove(str(CHECKOUT))
    errors = sorted(abs(row.left_out - 1) for row in leave_one_out(read_networks(data / "profiles")))
    assert len(errors) == 5
    assert errors[3] <= 0.25
    assert errors[4] <= 0.4


def test_measured_times_change_no_estimate_until_they_are_fitted(data, tmp_path):
    profile = data / "profiles" / "bh_p100_dlv3.csv"
    slower = with_times_scaled(profile, tmp_path / "slower.csv", 2)
    usual, slow = (estimated(tmp_path, path, "--board=p100") for path in (profile, slower))
    assert slow["estimated_ms"] == usual["estimated_ms"]
    assert slow["measured_ms"] == pytest.approx(2 * usual["measured_ms"], rel=0.01)
    in_process("estimate", slower, "--board=p100", "--fit", constants := tmp_path / "constants.json")
    fitted = estimated(tmp_path, slower, "--board=p100", "--constants", constants)
    assert fitted["estimated_ms"] == pytest.approx(slow["measured_ms"], rel=0.2)


def test_a_file_that_is_no_profile_is_refused(tmp_path):
    (path := tmp_path / "other.csv").write_text("a,b\n1,2\n")
    with pytest.raises(BadInputError, match=r"other\.csv"):
        in_process("estimate", path, "--board=p150")


def matmul(side=2048, dtype="BFLOAT16", fidelity="HiFi2", cores=110, place="L1"):
    square = Operand.of((side, side), dtype, "TILE", place)
    return CostModel(Platform("blackhole"))(Program("Matmul", (square, square), (square,), cores, fidelity, 8))


@pytest.mark.parametrize(
    "harder", [{"side": 4096}, {"dtype": "FLOAT32"}, {"fidelity": "HiFi4"}, {"cores": 16}, {"place": "DRAM"}], ids=str
)
def test_more_work_takes_longer(harder):
    assert matmul(**harder).microseconds > matmul().microseconds


def test_float32_is_marked_as_extrapolated():
    assert matmul(dtype="FLOAT32").is_extrapolated
    assert not matmul().is_extrapolated


@pytest.mark.mock
def test_a_ports_estimate_has_a_range_its_layers_and_a_report(tmp_path):
    found = estimated(tmp_path, PLANTED, "--report", report := tmp_path / "report.html")
    assert 0 < found["low_ms"] < found["estimated_ms"] < found["high_ms"]
    assert sum(part["ms"] for part in found["by_layer"]) == pytest.approx(found["estimated_ms"])
    assert "estimated FPS" in report.read_text()


@pytest.mark.mock
def test_a_scripts_costliest_line_comes_first(tmp_path):
    (script := tmp_path / "mine.py").write_text(
        "import torch, ttnn\n"
        "device = ttnn.open_device(device_id=0)\n"
        "x = ttnn.from_torch(torch.ones(2048, 2048), ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, device=device)\n"
        "y = ttnn.relu(x)\n"
        "z = ttnn.matmul(x, y)\n"
    )
    assert re.findall(r"mine\.py:(\d)", in_process("estimate", script).stdout) == ["5", "4"]
