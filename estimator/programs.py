"""A device op as the cost model sees it, whether a profile, a dry run or the emulator told of it."""

import math
import re
from dataclasses import dataclass
from typing import Literal

from ttport.common.formats import TILE
from ttport.common.precision import FIDELITIES

Sharding = Literal["INTERLEAVED", "HEIGHT_SHARDED", "WIDTH_SHARDED", "BLOCK_SHARDED"]

_BYTES_PER_VALUE = {"FLOAT32": 4, "UINT32": 4, "INT32": 4, "UINT8": 1, "BFLOAT8_B": 17 / 16, "BFLOAT4_B": 9 / 16}
_USUAL_BYTES = 2


@dataclass(frozen=True)
class Operand:
    shape: tuple[int, ...]  # four sizes, without tile padding
    dtype: str
    is_tiled: bool
    in_dram: bool
    sharding: Sharding

    @classmethod
    def of(cls, shape: tuple[int, ...], dtype: str, layout: str, memory: str) -> "Operand":
        """From ttnn's words for them. ``memory`` is any text that names the buffer type and the sharding."""
        *leading, depth, rows, columns = (1, 1, 1, *shape)
        sharding: Sharding = "HEIGHT_SHARDED" if "ND_SHARDED" in memory else "INTERLEAVED"
        kinds: tuple[Sharding, ...] = ("HEIGHT_SHARDED", "WIDTH_SHARDED", "BLOCK_SHARDED")
        for kind in kinds:
            if kind in memory:
                sharding = kind
        return cls((math.prod(leading), depth, rows, columns), dtype, "TILE" in layout, "L1" not in memory, sharding)

    @property
    def is_local(self) -> bool:
        """Whether each core holds its own share."""
        return self.sharding != "INTERLEAVED" and not self.in_dram

    @property
    def batch(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def tile_rows(self) -> int:
        if not self.is_tiled:
            return math.ceil(self.rows / TILE)
        return self.batch * math.ceil(self.shape[2] / TILE)

    @property
    def tile_columns(self) -> int:
        return math.ceil(self.shape[3] / TILE)

    @property
    def tiles(self) -> int:
        return self.tile_rows * self.tile_columns

    @property
    def tile_bytes(self) -> float:
        return TILE * TILE * _BYTES_PER_VALUE.get(self.dtype, _USUAL_BYTES)

    @property
    def pages(self) -> int:
        """What one transfer moves: a tile, or a row."""
        return self.tiles if self.is_tiled else self.rows

    @property
    def page_bytes(self) -> float:
        return self.tile_bytes if self.is_tiled else self.tile_bytes / TILE**2 * self.shape[3]


@dataclass(frozen=True)
class Program:
    name: str  # ttnn's, such as Matmul or Conv2d
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    cores: int
    settings: str = ""  # ttnn's text of its attributes
    block_tiles: int | None = None  # of a matmul: how many tiles of the inner dimension it reads at once

    @property
    def phases(self) -> int:
        """Of the matrix unit, for each product."""
        found = re.search("|".join(FIDELITIES), self.settings)
        return FIDELITIES.index(found[0]) + 1 if found else 1

    def setting(self, name: str) -> int | None:
        """A whole number, as a profile or a graph writes it."""
        found = re.search(rf"\b{name}\W{{1,4}}(\d+)", self.settings)
        return int(found[1]) if found else None

    @property
    def taps(self) -> int:
        """Of a pool's window. A graph gives it as the second pair of its sliding window, without a name."""
        found = re.search(r"window_hw=\((\d+);\s*(\d+)\)|WindowConfig\([^{]*\{[^}]*\}, \{(\d+), (\d+)\}", self.settings)
        return math.prod(int(side) for side in found.groups() if side) if found else 1
