"""ttnn's Python API on NumPy, with the chip's arithmetic. Use it as ``import ttport.emulator as ttnn``."""

from types import SimpleNamespace
from typing import Any

from ttport.emulator.chip.formats import TILE as TILE_SIZE
from ttport.emulator.chip.formats import DataType
from ttport.emulator.configs import (
    DRAM_MEMORY_CONFIG,
    L1_MEMORY_CONFIG,
    Arch,
    BufferType,
    Conv2dConfig,
    Conv2dSliceConfig,
    CoreCoord,
    CoreGrid,
    CoreRange,
    CoreRangeSet,
    Layout,
    MathFidelity,
    MatmulMultiCoreReuseMultiCast1DProgramConfig,
    MatmulMultiCoreReuseMultiCastProgramConfig,
    MatmulMultiCoreReuseProgramConfig,
    MemoryConfig,
    SDPAProgramConfig,
    SliceType,
    StorageType,
    TensorMemoryLayout,
    UnaryOpType,
    UnaryWithParam,
    WormholeComputeKernelConfig,
    init_device_compute_kernel_config,
)
from ttport.emulator.device import Device, close_device, open_device, synchronize_device
from ttport.emulator.ops.attention import scaled_dot_product_attention as _attention
from ttport.emulator.ops.binary import add, divide, eq, ge, gt, le, lt, maximum, minimum, multiply, ne, subtract, where
from ttport.emulator.ops.casts import typecast
from ttport.emulator.ops.conv import conv2d
from ttport.emulator.ops.matmul import linear, matmul
from ttport.emulator.ops.movement import (
    concat,
    fill_implicit_tile_padding,
    pad,
    permute,
    repeat,
    reshape,
    slice,
    split,
    squeeze,
    to_layout,
    transpose,
    unsqueeze,
)
from ttport.emulator.ops.movement import nlp_concat_heads as _concat_heads
from ttport.emulator.ops.movement import nlp_create_qkv_heads as _create_heads
from ttport.emulator.ops.norms import layer_norm, softmax
from ttport.emulator.ops.pool import avg_pool2d, max_pool2d
from ttport.emulator.ops.reductions import max, mean, sum
from ttport.emulator.ops.sampling import embedding, grid_sample
from ttport.emulator.ops.selection import gather, sort, topk
from ttport.emulator.ops.transfer import (
    clone,
    deallocate,
    from_device,
    from_torch,
    full,
    ones,
    to_device,
    to_memory_config,
    to_torch,
    zeros,
)
from ttport.emulator.ops.unary import (
    abs,
    clamp,
    cos,
    exp,
    floor,
    gelu,
    log,
    neg,
    reciprocal,
    relu,
    rsqrt,
    sigmoid,
    silu,
    sin,
    sqrt,
    tanh,
)
from ttport.emulator.tensor import Shape, Tensor
from ttport.rules.errors import NotModelledError

bfloat16, float32, bfloat8_b, bfloat4_b = DataType.BFLOAT16, DataType.FLOAT32, DataType.BFLOAT8_B, DataType.BFLOAT4_B
int32, uint32, uint16, uint8 = DataType.INT32, DataType.UINT32, DataType.UINT16, DataType.UINT8
TILE_LAYOUT, ROW_MAJOR_LAYOUT = Layout.TILE, Layout.ROW_MAJOR
Conv2dDRAMSliceHeight, Conv2dDRAMSliceWidth = SliceType.DRAMSliceHeight, SliceType.DRAMSliceWidth
Conv2dL1FullSliceConfig = Conv2dSliceConfig(slice_type=SliceType.L1Full)
MeshDevice, Op2DSliceConfig = Device, Conv2dSliceConfig
sub, mul, div, clip = subtract, multiply, divide, clamp


class _MissingError(NotModelledError, AttributeError):
    pass


def __getattr__(name: str) -> Any:
    raise _MissingError(f"the emulator does not model ttnn.{name}")


class _Namespace(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        return __getattr__(name)


transformer = _Namespace(scaled_dot_product_attention=_attention)
experimental = _Namespace(nlp_create_qkv_heads=_create_heads, nlp_concat_heads=_concat_heads)
