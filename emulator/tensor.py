"""The emulator's tensor."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ttport.emulator.chip.formats import TILE, DataType
from ttport.emulator.configs import Layout, StorageType
from ttport.emulator.device import Device
from ttport.emulator.memory import DRAM_MEMORY_CONFIG, MemoryConfig
from ttport.rules.errors import RefusedError
from ttport.rules.platforms import Platform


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
    *leading, height, width = (1, 1, *shape)[-max(len(shape), 2) :]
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


def _op(name: str) -> Any:
    """Looked up at each call, because the ops import this module."""
    return getattr(sys.modules["ttport.emulator"], name)


def _as_method(name: str) -> Callable[..., Any]:
    return lambda self, *arguments, **options: _op(name)(self, *arguments, **options)


class Tensor:
    """``data`` holds the values with their tile padding, in row order. Ops never write to it, so it may be shared."""

    __array_ufunc__ = None
    __hash__ = object.__hash__

    def __init__(
        self,
        data: np.ndarray,
        shape: Sequence[int],
        dtype: DataType,
        layout: Layout,
        device: Device | None = None,
        memory_config: MemoryConfig | None = None,
    ) -> None:
        self.shape, self.dtype, self.layout = Shape(map(int, shape)), dtype, layout
        self._data: np.ndarray | None = data.reshape(padded_shape(shape, layout))
        self._device, self._memory_config = device, memory_config or DRAM_MEMORY_CONFIG
        self._memory_config.check_fits(self._data.shape, TILE if layout is Layout.TILE else 1)

    @property
    def data(self) -> np.ndarray:
        if self._data is None:
            raise RefusedError("the tensor was deallocated")
        return self._data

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
        return Tensor(data, shape, dtype or self.dtype, layout or self.layout, self._device, memory_config)

    def take(self, source: "Tensor") -> None:
        """Write another tensor's values, of the same shape and format, into this one."""
        self._data = source.data

    def overwrite(self, values: np.ndarray, fill: float = 0) -> None:
        """Give this tensor other values, without touching those that shared its data."""
        self._data = with_padding(values.astype(self.dtype.storage), self.layout, fill)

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
        return self._data is not None

    def deallocate(self, force: bool = False) -> None:
        if self._device is not None:
            self._data = None

    def to(self, where: Layout | Device, memory_config: MemoryConfig | None = None) -> "Tensor":
        return _op("to_layout" if isinstance(where, Layout) else "to_device")(self, where, memory_config=memory_config)

    def reshape(self, *shape: Any) -> "Tensor":
        return _op("reshape")(self, shape[0] if isinstance(shape[0], Sequence) else shape)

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

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype)

    def __repr__(self) -> str:
        values = np.array2string(self.values, separator=", ") if self.is_allocated() else "<deallocated>"
        return f"ttnn.Tensor({values}, shape={self.shape}, dtype={self.dtype}, layout={self.layout})"

    def __getitem__(self, key: Any) -> "Tensor":
        parts = list(key) if isinstance(key, tuple) else [key]
        if Ellipsis not in parts:
            parts.append(Ellipsis)
        at = parts.index(Ellipsis)
        parts[at : at + 1] = [slice(None)] * (self.shape.rank - len(parts) + 1)
        if len(parts) != self.shape.rank:
            raise IndexError(f"too many indices for {self.shape}")
        kept = [range(size)[part] for size, part in zip(self.shape, parts, strict=True)]
        spans = [(k.start, k.stop, k.step) if isinstance(k, range) else (k, k + 1, 1) for k in kept]
        piece = _op("slice")(self, *zip(*spans, strict=True))
        return _op("reshape")(piece, [len(k) for k in kept if isinstance(k, range)])

    __add__ = __radd__ = _as_method("add")
    __mul__ = __rmul__ = _as_method("multiply")
    __sub__, __truediv__, __matmul__ = _as_method("subtract"), _as_method("divide"), _as_method("matmul")
    __lt__, __le__, __gt__, __ge__ = _as_method("lt"), _as_method("le"), _as_method("gt"), _as_method("ge")
    __eq__, __ne__ = _as_method("eq"), _as_method("ne")
    cpu, to_torch = _as_method("from_device"), _as_method("to_torch")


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
