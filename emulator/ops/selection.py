"""sort, topk and argmax."""

from collections.abc import Sequence

import numpy as np

from ttport.emulator.chip import formats
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, DataType
from ttport.emulator.configs import Layout
from ttport.emulator.events import report_inexact
from ttport.emulator.guards import axis_of, require, require_modelled, warn_unless_exact
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.ops.movement import moved
from ttport.emulator.table import CORES, op
from ttport.emulator.tensor import Tensor, with_padding
from ttport.rules.errors import InexactWarning

_TIES = "in the order of tied keys, and of block formats"


class TiedIndices(Tensor):
    """The values of a sort with ties are the device's, so only reading its indices needs a warning."""

    @property
    def data(self) -> np.ndarray:
        what = "the order of tied keys, which is arbitrary on the device (rule sort-ties)"
        report_inexact(InexactWarning("sort", what))
        return super().data


def _first(
    x: Tensor,
    count: int,
    dim: int,
    descending: bool,
    memory_config: MemoryConfig | None,
    index_dtype: DataType | None = None,
) -> list[Tensor]:
    """The first ``count`` values in sorted order, and their indices."""
    require(x.device(), "the tensor must be on the device")
    require_modelled(x.is_tiled and not x.dtype.is_integer, "sorting anything but tiled floats")
    warn_unless_exact(not x.dtype.is_block, f"sorting {x.dtype}")
    require_modelled(not x.is_sharded(), "sorting a sharded tensor")
    axis = axis_of(dim, x.shape.rank)
    bits = apply(formats.pack, x.values.swapaxes(axis, -1), dtype=FP32 if x.dtype is FP32 else BF16).view(np.int32)
    keys = bits ^ (bits >> 31 & formats.MAGNITUDE) ^ -int(descending)  # the vector unit's order of floats
    order = np.argsort(keys, -1, kind="stable")[..., : count + 1]
    values = np.take_along_axis(bits, order, -1).view(np.float32)
    filler = -np.inf if descending else np.inf  # what the kernel extends a row with
    tied = (values[..., 1:] == values[..., :-1]).any() or (values[..., :count] == filler).any()
    is_wide = x.dtype is FP32 or x.shape[axis] > 0xFFFF
    index_dtype = index_dtype or (DataType.UINT32 if is_wide else DataType.UINT16)
    values, order = values[..., :count].swapaxes(axis, -1), order[..., :count].swapaxes(axis, -1)
    indices = with_padding(order.astype(index_dtype.storage), Layout.TILE)
    return [
        moved(x, values, memory_config, 0 if x.dtype.is_block else filler),
        (TiedIndices if tied else Tensor).of(indices, order.shape, index_dtype, Layout.TILE, x.device(), memory_config),
    ]


@op(output="out", inexact=_TIES)
def sort(
    input_tensor: Tensor,
    dim: int = -1,
    descending: bool = False,
    stable: bool = False,
    *,
    out: Sequence[Tensor] | None = None,
    memory_config: MemoryConfig | None = None,
) -> list[Tensor]:
    require(not stable or input_tensor.platform.kernels.float32_top_k, "stable=True is not implemented")
    require_modelled(not stable, "a stable sort")
    index_dtype = out[1].dtype if out and out[1].dtype is DataType.UINT32 else None
    return _first(input_tensor, input_tensor.shape[dim], dim, descending, memory_config, index_dtype)


@op(output="output_tensor", placement=CORES, unmodelled={"stable": False}, inexact=_TIES)
def topk(
    input_tensor: Tensor,
    k: int = 32,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    indices_tensor: Tensor | None = None,
    memory_config: MemoryConfig | None = None,
) -> list[Tensor]:
    """The kernel sorts whether or not it is asked to."""
    x = input_tensor
    require(x.is_tiled, "needs TILE_LAYOUT")
    require(not x.is_sharded(), "needs an interleaved tensor")
    require(x.dtype is not FP32 or x.platform.kernels.float32_top_k, "needs bfloat16 or bfloat8_b")
    require(0 <= k <= x.shape[axis_of(dim, x.shape.rank)], f"k={k} is out of range")
    if indices_tensor is not None:
        counts_up = indices_tensor.shape == x.shape and (indices_tensor.values == np.arange(x.shape[-1])).all()
        require_modelled(counts_up and dim in (-1, x.shape.rank - 1), "topk with indices that do not count up each row")
    return _first(x, k, dim, largest, memory_config)


@op(output="output_tensor", placement=CORES, only_on={">=0.81.1": {"enable_secondary_dm": None}})
def argmax(
    input_tensor: Tensor, dim: int | None = None, keepdim: bool = False, *, memory_config: MemoryConfig | None = None
) -> Tensor:
    x = input_tensor
    require(x.device() and not x.dtype.is_block, "needs a tensor on the device that is not in a block format")
    require(not x.is_sharded(), "needs an interleaved tensor")
    axis = None if dim is None else axis_of(dim, x.shape.rank)
    places = x.values.argmax(axis, keepdims=True)
    if not keepdim:
        places = places.squeeze(axis)
    return x.like(places.astype(np.uint32), places.shape, DataType.UINT32, Layout.ROW_MAJOR, memory_config)
