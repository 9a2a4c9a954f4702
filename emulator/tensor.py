"""The emulator's tensor."""

import math
import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from typing_extensions import Self

from ttport.emulator.chip.formats import TILE, DataType
from ttport.emulator.choices import ttnn_choices
from ttport.emulator.configs import Layout, StorageType
from ttport.emulator.device import Device
from ttport.emulator.guards import require, require_modelled
from ttport.emulator.memory import DRAM_MEMORY_CONFIG, MemoryConfig
from ttport.rules.errors import RefusedError
from ttport.rules.platforms import Platform

Index = int | slice | EllipsisType


class Shape(tuple[int, ...]):
    """Equal to a list of the same sizes too, as ttnn's is."""

    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    @property
    def rank(self) -> int:
        return len(self)

    def __repr__(self) -> str:
        return f"Shape({list(self)})"


def whole_tiles(size: int) -> int:
    return -(-size // TILE) * TILE


def padded_shape(shape: Sequence[int], layout: Layout) -> tuple[int, ...]:
    if layout is Layout.ROW_MAJOR:
        return tuple(shape)
    *leading, height, width = shape if len(shape) >= 2 else (1, 1, *shape)[-2:]
    return (*leading, whole_tiles(height), whole_tiles(width))


def with_padding(values: np.ndarray, layout: Layout, fill: float = 0) -> np.ndarray:
    shape = padded_shape(values.shape, layout)
    if shape == values.shape:
        return np.require(values, requirements="C")
    values = np.atleast_2d(values)
    height, width = values.shape[-2:]
    data = np.empty(shape, values.dtype)
    data[..., :height, :width] = values
    data[..., height:, :] = data[..., :height, width:] = fill
    return data


def _op(name: str) -> Callable[..., "Tensor"]:
    """Looked up at each call, because the ops import this module."""
    found: Callable[..., Tensor] = getattr(sys.modules["ttport.emulator"], name)
    return found


def _as_method(name: str) -> Callable[..., Any]:
    return lambda self, *arguments, **options: _op(name)(self, *arguments, **options)


@dataclass(eq=False)
class Buffer:
    """A tensor's memory, which its views share."""

    data: np.ndarray | None  # the values with their tile padding, in row order; None once it is freed
    sharers: list[weakref.ref["Tensor"]] = field(default_factory=list)  # empty until there is a view


class Tensor:
    """Ops never write into an array, but give the buffer another one. So arrays may be shared freely."""

    __array_ufunc__ = None
    __hash__ = object.__hash__
    shape: Shape
    dtype: DataType
    layout: Layout
    _device: Device | None
    _memory_config: MemoryConfig
    buffer: Buffer

    def __init__(self, *arguments: Any, **options: Any) -> None:
        """ttnn's forms: from a torch tensor, or from a flat list and a shape."""
        source = arguments[0] if arguments else options.get("tensor")
        make = _from_array if hasattr(source, "dtype") else _from_list
        vars(self).update(vars(make(*arguments, **options)))

    @classmethod
    def of(
        cls,
        data: np.ndarray,
        shape: Sequence[int],
        dtype: DataType,
        layout: Layout,
        device: Device | None = None,
        memory_config: MemoryConfig | None = None,
    ) -> Self:
        """From padded data."""
        self = cls.__new__(cls)
        self.shape, self.dtype, self.layout = Shape(map(int, shape)), dtype, layout
        self._device, self._memory_config = device, memory_config or DRAM_MEMORY_CONFIG
        data = data.reshape(padded_shape(shape, layout))
        self.buffer = Buffer(data)
        if self._memory_config.shard_spec and not ttnn_choices():
            self._memory_config.check_fits(data.shape, TILE if layout is Layout.TILE else 1)
        return self

    @property
    def data(self) -> np.ndarray:
        data = self.buffer.data
        if data is None:
            raise RefusedError("the tensor was deallocated")
        return data.reshape(padded_shape(self.shape, self.layout)) if self.buffer.sharers else data

    @property
    def values(self) -> np.ndarray:
        """A view without the padding."""
        if self.layout is Layout.ROW_MAJOR:
            return self.data
        height, width = (1, 1, *self.shape)[-2:]
        return self.data[..., :height, :width].reshape(self.shape)

    @property
    def platform(self) -> Platform:
        if self._device is None:
            raise RefusedError("the tensor must be on the device; move it there with to_device")
        return self._device.platform

    @property
    def is_tiled(self) -> bool:
        return self.layout is Layout.TILE

    def like(
        self,
        data: np.ndarray,
        shape: Sequence[int] | None = None,
        dtype: DataType | None = None,
        layout: Layout | None = None,
        memory_config: MemoryConfig | None = None,
    ) -> "Tensor":
        """A result on the same device, from padded data."""
        shape = self.shape if shape is None else shape
        if memory_config is None:
            memory_config = self._memory_config
            if memory_config.shard_spec and (self.shape != tuple(shape) or layout not in (None, self.layout)):
                memory_config = MemoryConfig(memory_config.memory_layout, memory_config.buffer_type)
        return Tensor.of(data, shape, dtype or self.dtype, layout or self.layout, self._device, memory_config)

    def viewed(self, shape: Sequence[int], memory_config: MemoryConfig | None = None) -> "Tensor":
        """The same buffer under a shape of the same padded size, or a copy if it is to lie elsewhere."""
        if memory_config not in (None, self._memory_config):
            return self.like(self.data, shape, memory_config=memory_config)
        view = self.like(self.data, shape, memory_config=self._memory_config)
        live = [sharer for sharer in self.buffer.sharers if sharer() is not None] or [weakref.ref(self)]
        self.buffer.sharers = [*live, weakref.ref(view)]
        view.buffer = self.buffer
        return view

    def take(self, source: "Tensor") -> None:
        """Write another tensor's values, of the same shape and format, into this one."""
        self.buffer.data = source.data

    def overwrite(self, values: np.ndarray) -> None:
        """Give this tensor and its views other values."""
        self.buffer.data = with_padding(values.astype(self.dtype.storage), self.layout)

    def fill_padding(self, fill: float) -> None:
        """In this tensor and its views. Nothing is copied if the padding already has those bits."""
        height, width = (1, 1, *self.shape)[-2:]
        edges = self.data[..., height:, :], self.data[..., :height, width:]
        if any(edge.tobytes() != np.full_like(edge, fill).tobytes() for edge in edges):
            self.buffer.data = with_padding(self.values, self.layout, fill)

    @property
    def padded_shape(self) -> Shape:
        return Shape(padded_shape(self.shape, self.layout))

    def device(self) -> Device | None:
        return self._device

    def memory_config(self) -> MemoryConfig:
        return self._memory_config

    def storage_type(self) -> StorageType:
        return StorageType.HOST if self._device is None else StorageType.DEVICE

    def is_sharded(self) -> bool:
        return self._memory_config.is_sharded()

    def is_allocated(self) -> bool:
        return self.buffer.data is not None

    def deallocate(self, force: bool = False) -> None:
        """Unless it is forced, a buffer that another view still uses is kept."""
        is_shared = sum(sharer() is not None for sharer in self.buffer.sharers) > 1
        if self._device is not None and (force or not is_shared):
            self.buffer.data = None

    def to(self, where: Layout | Device, memory_config: MemoryConfig | None = None) -> "Tensor":
        return _op("to_layout" if isinstance(where, Layout) else "to_device")(self, where, memory_config=memory_config)

    def reshape(self, first: int | Sequence[int], *others: int) -> "Tensor":
        return _op("reshape")(self, first if isinstance(first, Sequence) else (first, *others))

    def __neg__(self) -> "Tensor":
        return _op("neg")(self)

    def get_dtype(self) -> DataType:
        return self.dtype

    def get_layout(self) -> Layout:
        return self.layout

    def volume(self) -> int:
        return math.prod(self.padded_shape)

    def logical_volume(self) -> int:
        return math.prod(self.shape)

    def to_numpy(self) -> np.ndarray:
        """A copy; float32 for every float format."""
        return self.values.copy()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype)

    def __repr__(self) -> str:
        values = np.array2string(self.values, separator=", ") if self.is_allocated() else "<deallocated>"
        return f"ttnn.Tensor({values}, shape={self.shape}, dtype={self.dtype}, layout={self.layout})"

    def __getitem__(self, key: Index | tuple[Index, ...]) -> "Tensor":
        given = list(key) if isinstance(key, tuple) else [key]
        at = given.index(Ellipsis) if Ellipsis in given else len(given)
        parts = [part for part in given if not isinstance(part, EllipsisType)]
        parts[at:at] = [slice(None)] * (self.shape.rank - len(parts))
        if len(parts) != self.shape.rank:
            raise IndexError(f"too many indices for {self.shape}")
        kept = [range(size)[part] for size, part in zip(self.shape, parts, strict=True)]
        spans = [(k.start, k.stop, k.step) if isinstance(k, range) else (k, k + 1, 1) for k in kept]
        starts, ends, steps = zip(*spans, strict=True)
        piece = self._host_slice(spans) if self._device is None else _op("slice")(self, starts, ends, steps)
        dropped = [axis for axis, k in enumerate(kept) if not isinstance(k, range)]
        reshapes_tiles = self.is_tiled and any(axis >= self.shape.rank - 2 for axis in dropped)
        require_modelled(self._device or not reshapes_tiles, "one row or column of a tiled tensor on the host")
        for already, axis in enumerate(dropped):
            piece = _op("squeeze")(piece, axis - already)
        return piece

    def _host_slice(self, spans: Sequence[tuple[int, int, int]]) -> "Tensor":
        require(all(step == 1 for _, _, step in spans), "a host tensor cannot be sliced with a step")
        require_modelled(not self.dtype.is_block, f"slicing {self.dtype} on the host")
        values = self.values[tuple(slice(*span) for span in spans)]
        return self.like(with_padding(values, self.layout), values.shape)

    __add__ = __radd__ = _as_method("add")
    __rtruediv__ = _as_method("rdiv")
    __mul__ = __rmul__ = _as_method("multiply")
    __sub__, __truediv__, __matmul__ = _as_method("subtract"), _as_method("divide"), _as_method("matmul")
    __lt__, __le__, __gt__, __ge__ = _as_method("lt"), _as_method("le"), _as_method("gt"), _as_method("ge")
    __eq__, __ne__ = _as_method("eq"), _as_method("ne")
    cpu, to_torch = _as_method("from_device"), _as_method("to_torch")


def _from_array(
    tensor: Any,
    data_type: DataType | None = None,
    device: Device | None = None,
    layout: Layout | None = None,
    mem_config: MemoryConfig | None = None,
) -> Tensor:
    return _op("from_torch")(tensor, data_type, layout=layout, device=device, memory_config=mem_config)


def _from_list(
    data: Sequence[float],
    shape: Sequence[int],
    data_type: DataType,
    layout: Layout,
    device: Device | None = None,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    return _from_array(np.reshape(data, tuple(shape)), data_type, device, layout, memory_config)


class Opaque(Tensor):
    """Laid out for one op, in a way that differs from ttnn's and that nothing else reads."""


class MeshTensor(Tensor):
    """A tensor with other values on each chip of a mesh. As in ttnn, its shape is one chip's.

    A plain ``Tensor`` on a mesh stands for the same values on every chip.
    """

    def __init__(self, shards: list[Tensor]) -> None:
        self.shards = shards

    def __getattr__(self, name: str) -> Any:
        return getattr(self.shards[0], name)

    def take(self, source: Tensor) -> None:
        for chip, shard in enumerate(self.shards):
            shard.take(source.shards[chip] if isinstance(source, MeshTensor) else source)

    def deallocate(self, force: bool = False) -> None:
        for shard in self.shards:
            shard.deallocate(force)
