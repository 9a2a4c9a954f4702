"""Ops that draw random numbers."""

import math
import weakref
from collections.abc import Sequence

import numpy as np

from ttport.emulator.activation import Activation, computed
from ttport.emulator.chip import random_numbers
from ttport.emulator.chip.formats import BF16, FP32, FRACTION, MAGNITUDE, ONE, TILE, DataType
from ttport.emulator.chip.sfpu import VectorUnit
from ttport.emulator.configs import Layout
from ttport.emulator.device import Device
from ttport.emulator.guards import require, require_modelled, warn_inexact, warn_unless_exact, warn_unless_recorded
from ttport.emulator.memory import DRAM_MEMORY_CONFIG, MemoryConfig
from ttport.emulator.ops.casts import typecast
from ttport.emulator.ops.movement import to_layout
from ttport.emulator.ops.transfer import from_torch
from ttport.emulator.table import CORES, ELSEWHERE, op
from ttport.emulator.tensor import Tensor, padded_shape

_KEEP_THE_SEED = 2**32 - 1
_BELOW_HIGH = np.float32(1e-6)  # what ttnn takes off the upper limit
_registers: weakref.WeakKeyDictionary[Device, np.ndarray] = weakref.WeakKeyDictionary()  # of the sampling cores


def _core_count(device: Device) -> int:
    return math.prod(device.platform.grid)


def _fractions(bits: np.ndarray) -> np.ndarray:
    return np.asarray(((bits & np.uint32(FRACTION)) | np.uint32(ONE)).view(np.float32) - np.float32(1))


@op(unmodelled={"mesh_mapper": None}, inexact=ELSEWHERE)
def rand(
    shape: Sequence[int],
    device: Device,
    *,
    dtype: DataType = BF16,
    layout: Layout = Layout.TILE,
    memory_config: MemoryConfig = DRAM_MEMORY_CONFIG,
    low: float = 0.0,
    high: float = 1.0,
    seed: int = 0,
) -> Tensor:
    """With a seed of zero, each core gets a new seed each time, as on the device."""
    require(low < high, "low must be less than high")
    warn_unless_recorded(device.platform, "random numbers")
    cores = _core_count(device)
    seeds = seed + np.arange(cores) if seed else np.random.default_rng().integers(1, MAGNITUDE, cores)
    fractions = _fractions(random_numbers.dealt(seeds, padded_shape(shape, Layout.TILE)))
    span = np.float32(high) - _BELOW_HIGH - np.float32(low)
    unit = VectorUnit(device.platform.arithmetic, fp32=True)
    data = computed(Activation("scaled_and_shifted", (float(span), low)), [fractions], unit, FP32)
    return to_layout(typecast(Tensor.of(data, shape, FP32, Layout.TILE, device, memory_config), dtype), layout)


@op("experimental.dropout", output="output_tensor", inexact=f"on several chips; and {ELSEWHERE}")
def dropout(
    input_tensor: Tensor,
    probability: float,
    scale: float,
    seed: int,
    *,
    use_per_device_seed: bool = True,
    memory_config: MemoryConfig | None = None,
) -> Tensor:
    """Every core has the same seed, and so drops the same places."""
    x, device = input_tensor, input_tensor.device()
    require(device and x.is_tiled, "needs TILE_LAYOUT on the device")
    assert device is not None
    require_modelled(x.dtype is BF16, f"dropout of {x.dtype}")
    warn_unless_exact(device.get_num_devices() == 1 or not use_per_device_seed, "dropout with a seed for each chip")
    warn_unless_recorded(x.platform, "dropout")
    bits = random_numbers.dealt(np.full(_core_count(device), seed), x.padded_shape)
    is_kept = (bits & np.uint32(MAGNITUDE)) > int(MAGNITUDE * float(np.float32(probability)))
    scaled = computed(Activation("times", (scale,)), [x.data], VectorUnit(x.platform.arithmetic, fp32=False), BF16)
    return x.like(np.where(is_kept, scaled, np.float32(0)), memory_config=memory_config)


def _registers_of(device: Device) -> np.ndarray:
    if device not in _registers:
        _registers[device] = random_numbers.seeded(np.random.default_rng().integers(1, MAGNITUDE, TILE))
    return _registers[device]


@op(placement=CORES)
def manual_seed(
    seeds: Tensor | int = 0, *, device: Device | None = None, user_ids: Tensor | int | None = None
) -> Tensor:
    """It seeds the cores of ``sampling``, one for each user. Its result means nothing."""
    device = device or next((x.device() for x in (seeds, user_ids) if isinstance(x, Tensor)), None)
    require(device, "needs a device, or a tensor on one")
    assert device is not None
    require(isinstance(user_ids, Tensor) or not isinstance(seeds, Tensor), "a tensor of seeds needs one of user_ids")
    users = np.arange(TILE) if user_ids is None else np.ravel(user_ids)
    each = np.broadcast_to(np.ravel(seeds), users.shape)
    chosen = (each != _KEEP_THE_SEED) & (users < TILE)
    _registers_of(device)[users[chosen]] = random_numbers.seeded(each[chosen])
    return from_torch(np.zeros(1), DataType.UINT32, device=device)


def _drawn(logits: np.ndarray, count: int, most_mass: float, inverse_temperature: float, fraction: float) -> int:
    """One of the ``count`` likeliest places, of which those after the first ``most_mass`` are left out."""
    likeliest = np.argsort(-logits, kind="stable")[: min(max(count, 1), TILE)]
    mass = np.cumsum(np.exp((logits[likeliest] - logits.max()) * inverse_temperature))
    mass = mass[: np.searchsorted(mass, most_mass * mass[-1], "right") + 1]
    return int(likeliest[np.argmax(mass > fraction * mass[-1])])


@op(output="output_tensor", placement=CORES, inexact="always: other draws from the same distribution")
def sampling(
    input_values_tensor: Tensor,
    input_indices_tensor: Tensor,
    k: Tensor,
    p: Tensor,
    temp: Tensor,
    *,
    seed: int | None = None,
) -> Tensor:
    """Each row is a user's, and has a core. Any op that rounds on that core moves its random numbers on."""
    x, device = input_values_tensor, input_values_tensor.device()
    require(device and x.shape == input_indices_tensor.shape, "needs values and indices of one shape on the device")
    assert device is not None
    rows, names = (tensor.values.reshape(-1, x.shape[-1]) for tensor in (x, input_indices_tensor))
    require(len(rows) <= TILE, "needs at most 32 users")
    warn_inexact("sampling, whose draws depend on the ops that ran before")
    registers = random_numbers.seeded(np.full(TILE, seed)) if seed else _registers_of(device)
    tiles, _registers[device] = random_numbers.tiles_from(registers, 1)
    settings = zip(rows, np.ravel(k), np.ravel(p), np.ravel(temp), _fractions(tiles[:, 0, 0, 0]), strict=False)
    chosen = [names[user, _drawn(*setting)] for user, setting in enumerate(settings)]
    return from_torch(np.reshape(chosen, (1, 1, 1, -1)), DataType.UINT32, device=device)
