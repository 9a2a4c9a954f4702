"""Fit the cost model to the public profiles, and test it on each network that a fit leaves out.

``python -m benchmarks.estimates FOLDER`` prints the table; with ``--write`` it replaces the shipped constants.
"""

from pathlib import Path
from typing import NamedTuple

import typer
from tabulate import tabulate

from ttport.estimator.constants import CONSTANTS, SHIPPED, Constants
from ttport.estimator.fitting import Network, fit
from ttport.estimator.model import CostModel
from ttport.estimator.profiles import read_profile

# The board, and the files from tenstorrent/tt-perf-report's tests/data.
NETWORKS = {
    "DeepLabV3": ("p100", ["bh_p100_dlv3"]),
    "OFT": ("p150", ["bh20_oft", "bh20_oft_integral_image_trace", "ops_perf_results_2025_09_18_11_39_20"]),
    "CLIP on Blackhole": ("p150", ["bh_64_clip_encoder_1"]),
    "CLIP on Wormhole": ("n150", ["wh_clip_encoder_2"]),
    "DeepSeek": ("p150", ["bh_8xp150_deepseek_v3_d_p"]),
}


class Row(NamedTuple):
    """The ratios are to the measured time."""

    network: str
    measured_ms: float
    left_out: float
    fitted: float
    unfitted: float
    pm_ideal: float


def read_networks(folder: Path) -> dict[str, Network]:
    return {
        name: [read_profile(folder / f"{stem}.csv", board) for stem in stems]
        for name, (board, stems) in NETWORKS.items()
    }


def leave_one_out(networks: dict[str, Network]) -> list[Row]:
    of_all = fit(list(networks.values()))
    rows = []
    for name, network in networks.items():
        of_others = fit([other for other in networks.values() if other is not network])
        measured = sum(sum(profile.measured_ns) for profile in network)
        ratios = [_nanoseconds(network, fitted) / measured for fitted in (of_others, of_all, Constants.unfitted())]
        ideal = sum(profile.ideal_ns for profile in network)
        rows.append(Row(name, measured / 1e6, ratios[0], ratios[1], ratios[2], ideal / measured))
    return rows


def _nanoseconds(network: Network, constants: Constants) -> float:
    total = 0.0
    for profile in network:
        model = CostModel(profile.platform, constants)
        total += sum(model(program).microseconds for program in profile.programs) * 1e3
    return total


def main(folder: Path, write: bool = False) -> None:
    networks = read_networks(folder)
    headers = ("network", "measured, ms", "left out", "fitted", "not fitted", "PM IDEAL")
    print(tabulate(leave_one_out(networks), headers, "github", floatfmt=".2f"), end="\n\n")
    fitted = fit(list(networks.values()))
    rows = [(f"`{name}`", fitted.values[name], *constant) for name, constant in CONSTANTS.items()]
    print(tabulate(rows, ("constant", "fitted", "start", "unit", "meaning"), "github", floatfmt=".4g"))
    if write:
        fitted.save(SHIPPED)


if __name__ == "__main__":
    typer.run(main)
