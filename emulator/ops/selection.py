"""sort, topk and gather."""

import numpy as np

from ttport.emulator.chip import formats
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, DataType
from ttport.emulator.configs import Layout, MemoryConfig
from ttport.emulator.registry import axis_of, modelled, op, require
from ttport.emulator.tensor import Tensor, with_padding
from ttport.rules import catalogue


class _TiedIndices(Tensor):
    """The values of a sort with ties are right, so only reading its indices is an error."""

    @property
    def data(self) -> np.ndarray:
        catalogue.SORT_TIES.enforce(self.platform, broken=True)
        return super().data


def _first(x: Tensor, count: int, dim: int, descending: bool, memory_config: MemoryConfig | None) -> list[Tensor]:
    """The first ``count`` values in sorted order, and their indices."""
    require(x.device(), "the tensor must be on the device")
    modelled(x.is_tiled and x.dtype in (BF16, FP32), "sorting anything but tiled bfloat16 or float32")
    modelled(
        axis_of(dim, x.shape.rank) == x.shape.rank - 1 > 0, "sorting along another dimension than the last of several"
    )
    bits = apply(formats.pack, x.values, dtype=x.dtype).view(np.int32)
    keys = bits ^ (bits >> 31 & formats.MAGNITUDE) ^ -int(descending)  # the vector unit's order of floats
    order = np.argsort(keys, -1)[..., : count + 1]
    values = np.take_along_axis(bits, order, -1).view(np.float32)
    filler = -np.inf if descending else np.inf  # what the kernel extends a row with
    tied = (values[..., 1:] == values[..., :-1]).any() or (values[..., :count] == filler).any()
    index_dtype = DataType.UINT32 if x.dtype is FP32 or x.shape[-1] > 0xFFFF else DataType.UINT16
    shape, indices = (
        values[..., :count].shape,
        with_padding(order[..., :count].astype(index_dtype.storage), Layout.TILE),
    )
    return [
        x.like(with_padding(values[..., :count], Layout.TILE, filler), shape, memory_config=memory_config),
        (_TiedIndices if tied else Tensor)(indices, shape, index_dtype, Layout.TILE, x.device(), memory_config),
    ]


@op
def sort(
    input_tensor: Tensor,
    dim: int = -1,
    descending: bool = False,
    stable: bool = False,
    *,
    memory_config: MemoryConfig | None = None,
) -> list[Tensor]:
    require(not stable or input_tensor.platform.kernels.float32_top_k, "stable=True is not implemented")
    modelled(not stable, "a stable sort")
    return _first(input_tensor, input_tensor.shape[-1], dim, descending, memory_config)


@op
def topk(
    input_tensor: Tensor,
    k: int = 32,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    memory_config: MemoryConfig | None = None,
) -> list[Tensor]:
    x = input_tensor
    require(x.is_tiled, "needs TILE_LAYOUT")
    require(x.dtype is not FP32 or x.platform.kernels.float32_top_k, "needs bfloat16 or bfloat8_b")
    require(0 <= k <= x.shape[axis_of(dim, x.shape.rank)], f"k={k} is out of range")
    modelled(sorted, "topk with sorted=False")
    return _first(x, k, dim, largest, memory_config)


@op
def gather(input: Tensor, dim: int, index: Tensor, *, memory_config: MemoryConfig | None = None) -> Tensor:
    x, axis = input, axis_of(dim, input.shape.rank)
    require(index.dtype in (DataType.UINT16, DataType.UINT32), "the index must be uint16 or uint32")
    require(
        index.shape.rank == x.shape.rank and index.layout is x.layout, "the index needs the input's rank and layout"
    )
    catalogue.ROW_MAJOR_GATHER.enforce(x.platform, not x.is_tiled and index.shape[-1] >= 2048)
    modelled(x.is_tiled and not x.dtype.is_block, "gather of row-major or block-format tensors")
    modelled(axis == x.shape.rank - 1 and index.shape[:-1] == x.shape[:-1], "gather other than along each whole row")
    modelled(index.values.max(initial=0) < x.shape[axis], "gather with an index that is out of range")
    values = np.take_along_axis(x.values, index.values.astype(np.intp), axis)
    return x.like(with_padding(values, Layout.TILE), values.shape, memory_config=memory_config)
