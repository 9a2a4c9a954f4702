"""Real ttnn's arguments as the emulator's."""

import dataclasses
import enum
import functools
import re
from collections.abc import Callable

import ttnn

import ttport.emulator as emulator
from ttport.emulator.choices import Spec
from ttport.emulator.guards import require_modelled
from ttport.rules.errors import NotModelledError
from ttport.targets.real.owner import RealOwner
from ttport.targets.shadow.tensor import Real, RealTensor, emulated_dtype, emulated_tensor

# Fields of ttnn's configs that the emulator's lack, with the value at which they change nothing.
_OTHER_FIELDS = {"padding_mode": ttnn.Conv2dConfig().padding_mode, "gather_in0": False, "untilize_out": False}
_OTHER_NAMES = {"SliceTypeEnum": "SliceType"}
PLAIN = frozenset((type(None), bool, int, float, str))


def translated(value: Real) -> object:
    kind = type(value)
    if kind in PLAIN:
        return value
    if kind in (list, tuple):
        return kind(map(translated, value))
    if isinstance(value, RealTensor):
        return emulated_tensor(value)
    if not kind.__module__.startswith("ttnn"):
        return value
    if kind.__name__ in _BY_HAND:
        return _BY_HAND[kind.__name__](value)
    ours = vars(emulator).get(_OTHER_NAMES.get(kind.__name__, kind.__name__))
    if isinstance(ours, enum.EnumMeta):
        return _member(ours, value.name)
    if isinstance(ours, type) and dataclasses.is_dataclass(ours):
        return _config(ours, value)
    raise NotModelledError(f"the emulator does not model ttnn's {kind.__name__}")


def spec_of(tensor: Real) -> Spec:
    memory = _memory_config(tensor.memory_config())
    return Spec(tuple(tensor.shape), emulated_dtype(tensor.dtype), emulator.Layout[tensor.layout.name], memory)


def _member(kind: enum.EnumMeta, name: str) -> object:
    require_modelled(name in kind.__members__, f"{kind.__name__}.{name}")
    return kind.__members__[name]


def _config(kind: type, real: Real) -> object:
    for name, neutral in _OTHER_FIELDS.items():
        require_modelled(getattr(real, name, neutral) == neutral, f"{kind.__name__} with {name}")
    return kind(**{field.name: translated(getattr(real, field.name)) for field in dataclasses.fields(kind)})


def _cores(real: Real) -> emulator.CoreRangeSet:
    return emulator.CoreRangeSet(
        emulator.CoreRange((cores.start.x, cores.start.y), (cores.end.x, cores.end.y)) for cores in real.ranges()
    )


def _memory_config(real: Real) -> emulator.MemoryConfig:
    """Shards of more than two dimensions count as interleaved, which no modelled op's bits tell apart."""
    buffer_type = emulator.BufferType.DRAM if real.buffer_type == ttnn.BufferType.DRAM else emulator.BufferType.L1
    layout, shards = real.memory_layout.name, real.shard_spec
    if layout == "ND_SHARDED":
        return emulator.MemoryConfig(buffer_type=buffer_type)
    spec = None
    if shards is not None:
        orientation = emulator.ShardOrientation[shards.orientation.name]
        spec = emulator.ShardSpec(_cores(shards.grid), shards.shape, orientation)
    return emulator.MemoryConfig(emulator.TensorMemoryLayout[layout], buffer_type, spec)


def _activation(real: Real) -> emulator.UnaryWithParam:
    """Its parameters show only in its text, with enough digits for float32."""
    name, listed = real.op_type.name, re.search(r"params=\[(.*)\]", repr(real))
    require_modelled(name in emulator.UnaryOpType.__members__, f"the fused activation {name}")
    parameters = [float(text) for text in listed[1].split(",")] if listed and listed[1] else []
    return emulator.UnaryWithParam(emulator.UnaryOpType[name], *parameters)


def _device(real: Real) -> emulator.Device:
    return _device_with_id(real.id(), real)


@functools.lru_cache(maxsize=4)
def _device_with_id(_: int, real: Real) -> emulator.Device:
    l1_small_size = ttnn.get_memory_view(real, ttnn.BufferType.L1_SMALL).total_bytes_per_bank
    return emulator.Device(RealOwner().platform_of(real), l1_small_size, emulator.MeshShape(list(real.shape)), queues=2)


_BY_HAND: dict[str, Callable[[Real], object]] = {
    "CoreRangeSet": _cores,
    "DataType": emulated_dtype,
    "MemoryConfig": _memory_config,
    "MeshDevice": _device,
    "QueueId": lambda _: None,
    "Shape": tuple,
    "Tile": lambda real: emulator.Tile(tuple(real.tile_shape), real.transpose_of_faces),
    "UnaryWithParam": _activation,
}
