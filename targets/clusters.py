"""Cluster descriptors in tt-umd's format, which tell ttnn what chips its mock device or the simulator has."""

import json
from typing import Any

from ttport.rules.platforms import Chip, Platform

MESH_SHAPES = {1: (1, 1), 2: (1, 2), 4: (2, 2), 8: (2, 4)}
# One p150 has two columns of cores fused off, and one n150 a row. A chip's links go west, east, north and south.
_BOARDS: dict[str, dict[str, Any]] = {
    "blackhole": {
        "type": "p150",
        "id": 0x41000000001,
        "harvesting": {"harvest_mask": 0x3000, "eth_harvesting_mask": 0x120, "pcie_harvesting_mask": 2},
        "links": ((4, 5), (6, 7), (8, 9), (10, 11)),
    },
    "wormhole": {
        "type": "n150",
        "id": 0x100018000000001,
        "harvesting": {"harvest_mask": 1},
        "links": ((0, 1), (6, 7), (8, 9), (14, 15)),
    },
}


def _harvesting(platform: Platform) -> dict[str, int]:
    """Which parts are fused off: the usual cores, unless the grid needs them, and a bank of a p100's DRAM."""
    masks = dict(_BOARDS[platform.arch]["harvesting"])
    spare_columns, spare_rows = (
        most - has for most, has in zip(platform.chip.largest_grid, platform.grid, strict=True)
    )
    if platform.wormhole:
        masks["harvest_mask"] = min(spare_rows, 1)
    else:
        masks["harvest_mask"] = (0, 0x2000, 0x3000)[min(spare_columns, 2)]
    if platform.board == "p100":
        masks["dram_harvesting_mask"] = 0x80
    return masks


def mock_cluster(platform: Platform, count: int) -> str:
    """Single-chip boards, each on the host's bus, cabled into a grid."""
    chip = platform.chip
    board, columns = _BOARDS[chip.name], MESH_SHAPES[count][1]
    west, east, north, south = board["links"]
    cables = [(n, east, n + 1, west) for n in range(count) if (n + 1) % columns]
    cables += [(n, south, n + columns, north) for n in range(count - columns)]
    places = {n: [n % columns, n // columns, 0, 0] for n in range(count) if chip.name == "wormhole"}
    boards = [(board["id"] + n, board["type"], [n]) for n in range(count)]
    return _descriptor(chip, [_harvesting(platform)] * count, cables, boards, places)


def simulated_pair(chip: Chip) -> str:
    """The p300 that ttsim's two-chip library is wired as."""
    masks = [{**_BOARDS["blackhole"]["harvesting"], "pcie_harvesting_mask": mask} for mask in (2, 1)]
    return _descriptor(chip, masks, [(0, (2, 3), 1, (9, 8))], [(0x45100000001, "p300", [0, 1])], {})


def _descriptor(chip: Chip, masks: list[Any], cables: list[Any], boards: list[Any], places: dict[int, Any]) -> str:
    """JSON, which is YAML too."""
    chips = range(len(masks))
    defaults = {"noc_translation": True, "dram_harvesting_mask": 0, "l2cpu_harvesting_mask": 0}
    return json.dumps(
        {
            "arch": dict.fromkeys(chips, chip.ttnn_name.lower()),
            "chips": places,
            "asic_locations": {n: place for _, _, on in boards for place, n in enumerate(on)},
            "chip_unique_ids": {n: n + 1 for n in chips},
            "chips_with_mmio": [{n: n} for n in chips],
            "ethernet_connections": [
                [{"chip": a, "chan": here}, {"chip": b, "chan": there}]
                for a, channels, b, others in cables
                for here, there in zip(channels, others, strict=True)
            ],
            "harvesting": {n: {**defaults, **masks[n]} for n in chips},
            "boards": [[{"board_id": id_}, {"board_type": kind}, {"chips": on}] for id_, kind, on in boards],
        }
    )
