"""typecast."""

import numpy as np

from ttport.emulator.chip import formats
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.guards import require, require_modelled, warn_unless_exact, warn_unless_recorded
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.table import CORES, ELSEWHERE, Arguments, op
from ttport.emulator.tensor import Tensor


def _between_floats(x: Lanes, source: DataType, dtype: DataType) -> Lanes:
    if source is not FP32:
        x = formats.nan_to_infinity(formats.unpack(x))
    return formats.pack(
        formats.bf16_nearest_even(x) if dtype is BF16 else x, dtype, precise=dtype is DataType.BFLOAT8_B
    )


def _with_both_dtypes(
    input_tensor: Tensor, input_dtype: DataType, output_dtype: DataType, **options: object
) -> Arguments:
    require(input_dtype == input_tensor.dtype, "input_dtype is not the tensor's")
    return {"input_tensor": input_tensor, "dtype": output_dtype, **options}


@op(output="output_tensor", placement=CORES, overloads=[_with_both_dtypes], inexact=f"with uint8, {ELSEWHERE}")
def typecast(input_tensor: Tensor, dtype: DataType, *, memory_config: MemoryConfig | None = None) -> Tensor:
    x = input_tensor
    require_modelled(x.device(), "typecast on the host; give from_torch the dtype")
    require(x.is_tiled or not dtype.is_block, f"{dtype} needs TILE_LAYOUT")
    if dtype is not x.dtype and DataType.UINT8 in (x.dtype, dtype):
        warn_unless_recorded(x.platform.arithmetic, "typecast to or from uint8")
    return x.like(converted(x.data, x.dtype, dtype), dtype=dtype, memory_config=memory_config)


def converted(data: np.ndarray, source: DataType, dtype: DataType) -> np.ndarray:
    if dtype is source:
        return data
    if dtype.is_integer:
        return _to_integer(data, source, dtype)
    if source.is_integer:
        return apply(formats.pack, data.astype(np.float32), dtype=dtype)
    return apply(_between_floats, data, source=source, dtype=dtype)


def _to_integer(data: np.ndarray, source: DataType, dtype: DataType) -> np.ndarray:
    limits = np.iinfo(dtype.storage)
    if source.is_integer:
        return (
            data.clip(0, limits.max).astype(dtype.storage) if dtype is DataType.UINT16 else data.astype(dtype.storage)
        )
    if dtype is DataType.UINT8:
        return _lowest_byte(data)
    values = np.nan_to_num(data.astype(np.float64), nan=limits.max)
    whole = np.floor(values + 0.5) if dtype is DataType.UINT16 else np.trunc(values)
    return whole.clip(limits.min, limits.max).astype(dtype.storage)


def _lowest_byte(data: np.ndarray) -> np.ndarray:
    """Of the whole part. The kernel shifts the significand, by a distance that wraps round too."""
    fraction, exponent = np.frexp(np.nan_to_num(data, posinf=0, neginf=0).astype(np.float64))
    distance = exponent - formats.SIGNIFICAND_BITS
    distance = np.where(distance > 0, distance % 32, distance)
    whole: np.ndarray = np.trunc(np.ldexp(fraction, distance + formats.SIGNIFICAND_BITS))
    return np.asarray(whole % 256, np.uint8)


@op(output="output_tensor", placement=CORES, inexact=f"between integers; and {ELSEWHERE}")
def bitcast(input_tensor: Tensor, dtype: DataType, *, memory_config: MemoryConfig | None = None) -> Tensor:
    x, pair = input_tensor, {input_tensor.dtype, dtype}
    is_short = pair == {BF16, DataType.UINT16}
    require_modelled(is_short or pair <= {FP32, DataType.INT32, DataType.UINT32}, f"bitcast of {x.dtype} to {dtype}")
    warn_unless_recorded(x.platform, "bitcast")
    warn_unless_exact(is_short or (FP32 in pair and len(pair) == 2), "bitcast between integers, or to the same format")
    if dtype is FP32 and x.dtype.is_integer:
        data = apply(formats.unpack, x.data.view(np.float32))
    elif not is_short:
        data = x.data.view(dtype.storage)
    elif dtype is BF16:
        data = apply(formats.pack, (x.data.astype(np.uint32) << 16).view(np.float32), dtype=BF16)
    else:
        data = (x.data.view(np.uint32) >> 16).astype(np.uint16)
    return x.like(data, dtype=dtype, memory_config=memory_config)
