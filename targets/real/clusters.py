"""Cluster descriptors in tt-umd's format, which tell ttnn what chips its mock device or the simulator has."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import platformdirs

from ttport.rules.platforms import Chip, Platform
from ttport.targets.target import MESH_SHAPES

_Masks = Mapping[str, int]  # of the parts that are fused off
_Channels = tuple[int, int]  # the two Ethernet channels of one link


class _Design(NamedTuple):
    """A board with one chip."""

    name: str
    first_id: int
    masks: _Masks
    core_masks: Sequence[int]  # by the number of columns (Blackhole) or rows (Wormhole) of cores that are fused off
    west: _Channels
    east: _Channels
    north: _Channels
    south: _Channels


class _Board(NamedTuple):
    id: int
    name: str
    chips: Sequence[int]


class _Cable(NamedTuple):
    chip: int
    channels: _Channels
    other_chip: int
    other_channels: _Channels


_P150 = _Design(
    "p150",
    first_id=0x41000000001,
    masks={"harvest_mask": 0x3000, "eth_harvesting_mask": 0x120, "pcie_harvesting_mask": 2},
    core_masks=(0, 0x2000, 0x3000),
    west=(4, 5),
    east=(6, 7),
    north=(8, 9),
    south=(10, 11),
)
_N150 = _Design(
    "n150",
    first_id=0x100018000000001,
    masks={"harvest_mask": 1},
    core_masks=(0, 1),
    west=(0, 1),
    east=(6, 7),
    north=(8, 9),
    south=(14, 15),
)
_DESIGNS = {"blackhole": _P150, "wormhole": _N150}


def mock_cluster(platform: Platform, count: int) -> Path:
    """Single-chip boards, each on the host's bus, cabled into a grid."""
    design = _DESIGNS[platform.arch]
    _, columns = MESH_SHAPES[count]
    chips = range(count)
    across = [_Cable(n, design.east, n + 1, design.west) for n in chips if (n + 1) % columns]
    down = [_Cable(n, design.south, n + columns, design.north) for n in chips if n + columns < count]
    places = {n: [n % columns, n // columns, 0, 0] for n in chips} if platform.wormhole else {}
    boards = [_Board(design.first_id + n, design.name, [n]) for n in chips]
    return _saved(_descriptor(platform.chip, [_masks(platform)] * count, across + down, boards, places))


def simulated_pair(chip: Chip) -> Path:
    """The p300 that ttsim's two-chip library is wired as."""
    masks = [{**_P150.masks, "pcie_harvesting_mask": mask} for mask in (2, 1)]
    cable, board = _Cable(0, (2, 3), 1, (9, 8)), _Board(0x45100000001, "p300", [0, 1])
    return _saved(_descriptor(chip, masks, [cable], [board], {}))


def _masks(platform: Platform) -> _Masks:
    """The usual cores are fused off, unless the grid needs them, and so is a bank of a p100's DRAM."""
    design = _DESIGNS[platform.arch]
    (most_columns, most_rows), (columns, rows) = platform.chip.largest_grid, platform.grid
    spare = most_rows - rows if platform.wormhole else most_columns - columns
    fused_off = min(spare, len(design.core_masks) - 1)
    masks = {**design.masks, "harvest_mask": design.core_masks[fused_off]}
    if platform.board == "p100":
        masks["dram_harvesting_mask"] = 0x80
    return masks


def _descriptor(
    chip: Chip,
    masks: Sequence[_Masks],
    cables: Sequence[_Cable],
    boards: Sequence[_Board],
    places: Mapping[int, Sequence[int]],
) -> str:
    """JSON, which is YAML too."""
    chips = range(len(masks))
    defaults = {"noc_translation": True, "dram_harvesting_mask": 0, "l2cpu_harvesting_mask": 0}
    return json.dumps(
        {
            "arch": dict.fromkeys(chips, chip.ttnn_name.lower()),
            "chips": places,
            "asic_locations": {n: place for board in boards for place, n in enumerate(board.chips)},
            "chip_unique_ids": {n: n + 1 for n in chips},
            "chips_with_mmio": [{n: n} for n in chips],
            "ethernet_connections": [
                [{"chip": cable.chip, "chan": here}, {"chip": cable.other_chip, "chan": there}]
                for cable in cables
                for here, there in zip(cable.channels, cable.other_channels, strict=True)
            ],
            "harvesting": {n: {**defaults, **masks[n]} for n in chips},
            "boards": [[{"board_id": b.id}, {"board_type": b.name}, {"chips": b.chips}] for b in boards],
        }
    )


def _saved(descriptor: str) -> Path:
    name = hashlib.sha256(descriptor.encode()).hexdigest()[:16]
    path = platformdirs.user_cache_path("ttport") / "clusters" / f"{name}.yaml"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(descriptor)
        draft.replace(path)
    return path
