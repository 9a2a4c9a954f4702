"""What a program hands from one step to the next, and where its tensor may be put."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ttport.emulator.chip.formats import TILE
from ttport.probes.kit.rig import Rig
from ttport.targets import Tensor

_ROW_ALIGNMENT = 16  # values, in a shard of a row-major tensor


@dataclass(frozen=True)
class State:
    rig: Rig
    tensor: Tensor
    reference: np.ndarray  # float64, of the tensor's shape
    image: tuple[int, ...]  # batch, height and width; the tensor has them either apart or flattened

    @property
    def channels(self) -> int:
        return int(self.reference.shape[-1])

    @property
    def nhwc(self) -> np.ndarray:
        return self.reference.reshape(*self.image, self.channels)

    @property
    def is_tiled(self) -> bool:
        return self.tensor.layout.name == "TILE"

    @property
    def dtype(self) -> str:
        return self.tensor.dtype.name.lower()

    def then(self, tensor: Tensor, reference: np.ndarray, image: tuple[int, ...] | None = None) -> "State":
        if image is None:
            keeps_its_pixels = reference.shape[:-1] == self.reference.shape[:-1]
            image = self.image if keeps_its_pixels else reference.shape[:-1]
        return State(self.rig, tensor, reference, image)

    def holding(self, tensor: Tensor) -> "State":
        return replace(self, tensor=tensor)

    def interleaved(self) -> "State":
        ttnn = self.rig.ttnn
        if not self.tensor.is_sharded():
            return self
        return self.holding(ttnn.sharded_to_interleaved(self.tensor, ttnn.L1_MEMORY_CONFIG))

    def tiled(self) -> "State":
        ttnn = self.rig.ttnn
        return self if self.is_tiled else self.holding(ttnn.to_layout(self.interleaved().tensor, ttnn.TILE_LAYOUT))

    def row_major(self) -> "State":
        ttnn = self.rig.ttnn
        if not self.is_tiled:
            return self
        return self.holding(ttnn.to_layout(self.interleaved().tensor, ttnn.ROW_MAJOR_LAYOUT))

    def reshaped(self, *shape: int) -> "State":
        if shape == self.reference.shape:
            return self
        tensor = self.rig.ttnn.reshape(self.interleaved().tensor, shape)
        return replace(self, tensor=tensor, reference=self.reference.reshape(shape))

    def flattened(self) -> "State":
        return self.reshaped(1, 1, math.prod(self.image), self.channels)

    def memory(self, place: str | None) -> object:
        """The config of "DRAM", of "L1", or of shards such as "BLOCK COL 2x3" that fit this tensor."""
        if place is None:
            return None
        if place in ("DRAM", "L1"):
            return getattr(self.rig.ttnn, f"{place}_MEMORY_CONFIG")
        kind, order, grid = place.split()
        columns, rows = map(int, grid.split("x"))
        if kind == "BLOCK":
            down, across = (rows, columns) if order == "ROW" else (columns, rows)
        else:
            down, across = (rows * columns, 1) if kind == "HEIGHT" else (1, rows * columns)
        *leading, width = self.tensor.padded_shape
        height_unit, width_unit = (TILE, TILE) if self.is_tiled else (1, _ROW_ALIGNMENT)
        shard = _share(math.prod(leading), down, height_unit), _share(width, across, width_unit)
        if kind == "HEIGHT":
            shard = shard[0], width
        return self.rig.shards(kind, shard, (columns, rows), order)


def _share(size: int, parts: int, unit: int) -> int:
    return math.ceil(size / parts / unit) * unit
