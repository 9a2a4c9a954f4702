"""typecast."""

import numpy as np

from ttport.emulator.chip import formats
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.formats import BF16, FP32, DataType
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.guards import require, require_modelled
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.table import CORES, Arguments, op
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


@op(output="output_tensor", placement=CORES, overloads=[_with_both_dtypes])
def typecast(input_tensor: Tensor, dtype: DataType, *, memory_config: MemoryConfig | None = None) -> Tensor:
    x = input_tensor
    require_modelled(x.device(), "typecast on the host; give from_torch the dtype")
    require(x.is_tiled or not dtype.is_block, f"{dtype} needs TILE_LAYOUT")
    data = x.data
    if dtype is x.dtype:
        return x.like(data, memory_config=memory_config)
    require_modelled(DataType.UINT8 not in (x.dtype, dtype), "typecast to or from uint8")
    if dtype.is_integer:
        data = _to_integer(data, x.dtype, dtype)
    elif x.dtype.is_integer:
        data = apply(formats.pack, data.astype(np.float32), dtype=dtype)
    else:
        data = apply(_between_floats, data, source=x.dtype, dtype=dtype)
    return x.like(data, dtype=dtype, memory_config=memory_config)


def _to_integer(data: np.ndarray, source: DataType, dtype: DataType) -> np.ndarray:
    limits = np.iinfo(dtype.storage)
    if source.is_integer:
        return (
            data.clip(0, limits.max).astype(dtype.storage) if dtype is DataType.UINT16 else data.astype(dtype.storage)
        )
    values = np.nan_to_num(data.astype(np.float64), nan=limits.max)
    whole = np.floor(values + 0.5) if dtype is DataType.UINT16 else np.trunc(values)
    return whole.clip(limits.min, limits.max).astype(dtype.storage)
