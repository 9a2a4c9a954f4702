"""ttnn's Python API on NumPy, with the chip's arithmetic. Use it as ``import ttport.emulator as ttnn``."""

from types import SimpleNamespace
from typing import Any

from ttport.emulator.chip.formats import TILE as TILE_SIZE
from ttport.emulator.chip.formats import DataType
from ttport.emulator.configs import (
    Arch,
    Conv2dConfig,
    Conv2dSliceConfig,
    DispatchCoreAxis,
    DispatchCoreType,
    LayerNormDefaultProgramConfig,
    LayerNormShardedMultiCoreProgramConfig,
    Layout,
    MathFidelity,
    MatmulMultiCoreReuseMultiCast1DProgramConfig,
    MatmulMultiCoreReuseMultiCastProgramConfig,
    MatmulMultiCoreReuseProgramConfig,
    SDPAProgramConfig,
    SliceType,
    SoftmaxDefaultProgramConfig,
    SoftmaxShardedMultiCoreProgramConfig,
    StorageType,
    ThrottleLevel,
    Tile,
    UnaryOpType,
    UnaryWithParam,
    WormholeComputeKernelConfig,
    init_device_compute_kernel_config,
)
from ttport.emulator.device import (
    Device,
    MeshShape,
    close_device,
    get_memory_view,
    manage_device,
    open_device,
    open_mesh_device,
    synchronize_device,
)
from ttport.emulator.memory import (
    DRAM_MEMORY_CONFIG,
    L1_BLOCK_SHARDED_MEMORY_CONFIG,
    L1_HEIGHT_SHARDED_MEMORY_CONFIG,
    L1_MEMORY_CONFIG,
    L1_WIDTH_SHARDED_MEMORY_CONFIG,
    BufferType,
    CoreCoord,
    CoreGrid,
    CoreRange,
    CoreRangeSet,
    MemoryConfig,
    ShardOrientation,
    ShardSpec,
    ShardStrategy,
    TensorMemoryLayout,
    create_sharded_memory_config,
    num_cores_to_corerangeset,
)
from ttport.emulator.ops.attention import scaled_dot_product_attention as _attention
from ttport.emulator.ops.binary import (
    add,
    add_,
    divide,
    eq,
    ge,
    gt,
    le,
    lt,
    maximum,
    minimum,
    multiply,
    multiply_,
    ne,
    subtract,
    subtract_,
    where,
)
from ttport.emulator.ops.casts import typecast
from ttport.emulator.ops.conv import conv2d, conv_transpose2d, prepare_conv_bias, prepare_conv_weights
from ttport.emulator.ops.custom import register_op
from ttport.emulator.ops.group_norm import create_group_norm_input_mask, create_group_norm_weight_bias_rm, group_norm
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
from ttport.emulator.ops.norms import (
    create_layer_norm_reciprocals,
    layer_norm,
    scale_mask_softmax,
    scale_mask_softmax_in_place,
    softmax,
    softmax_in_place,
)
from ttport.emulator.ops.pool import adaptive_avg_pool2d, avg_pool2d, global_avg_pool2d, max_pool2d
from ttport.emulator.ops.rearranging import (
    chunk,
    expand,
    repeat_interleave,
    stack,
    tilize,
    tilize_with_val_padding,
    tilize_with_zero_padding,
    unsqueeze_to_4D,
    untilize,
    untilize_with_unpadding,
)
from ttport.emulator.ops.reductions import max, mean, min, std, sum, var
from ttport.emulator.ops.sampling import embedding, grid_sample, prepare_grid_sample_grid, upsample
from ttport.emulator.ops.selection import argmax, gather, sort, topk
from ttport.emulator.ops.transfer import (
    ConcatMeshToTensor,
    ReplicateTensorToMesh,
    ShardTensorToMesh,
    arange,
    as_tensor,
    clone,
    copy,
    copy_host_to_device_tensor,
    deallocate,
    from_device,
    from_torch,
    full,
    full_like,
    get_device_tensors,
    interleaved_to_sharded,
    ones,
    ones_like,
    reallocate,
    reshard,
    sharded_to_interleaved,
    to_device,
    to_dtype,
    to_memory_config,
    to_torch,
    zeros,
    zeros_like,
)
from ttport.emulator.ops.unary import (
    abs,
    clamp,
    cos,
    elu,
    exp,
    floor,
    gelu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    log,
    mish,
    neg,
    reciprocal,
    relu,
    relu6,
    rsqrt,
    sigmoid,
    silu,
    sin,
    softplus,
    sqrt,
    square,
    tanh,
)
from ttport.emulator.tensor import Shape, Tensor
from ttport.emulator.trace import (
    begin_trace_capture,
    end_trace_capture,
    execute_trace,
    record_event,
    release_trace,
    wait_for_event,
)
from ttport.rules.errors import NotModelledError

bfloat16, float32, bfloat8_b, bfloat4_b = DataType.BFLOAT16, DataType.FLOAT32, DataType.BFLOAT8_B, DataType.BFLOAT4_B
int32, uint32, uint16, uint8 = DataType.INT32, DataType.UINT32, DataType.UINT16, DataType.UINT8
TILE_LAYOUT, ROW_MAJOR_LAYOUT = Layout.TILE, Layout.ROW_MAJOR
Conv2dDRAMSliceHeight, Conv2dDRAMSliceWidth, Conv2dL1Full = SliceType
Conv2dL1FullSliceConfig = Conv2dSliceConfig(slice_type=SliceType.L1Full)
MeshDevice, Op2DSliceConfig = Device, Conv2dSliceConfig
BlackholeComputeKernelConfig = DeviceComputeKernelConfig = WormholeComputeKernelConfig
CreateDevice, CloseDevice, close_mesh_device = open_device, close_device, close_device
sub, mul, div, clip, swish, view, move = subtract, multiply, divide, clamp, silu, reshape, reallocate
empty, empty_like, get_memory_config = zeros, zeros_like, Tensor.memory_config
shard_tensor_to_mesh_mapper, replicate_tensor_to_mesh_mapper = ShardTensorToMesh, ReplicateTensorToMesh
concat_mesh_to_tensor_composer = ConcatMeshToTensor


class _MissingError(NotModelledError, AttributeError):
    pass


def __getattr__(name: str) -> Any:
    raise _MissingError(f"the emulator does not model ttnn.{name}; ttport.emulator.register_op takes your own version")


class _Namespace(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        return __getattr__(f"{self.prefix}.{name}")


transformer = _Namespace(prefix="transformer", scaled_dot_product_attention=_attention)
experimental = _Namespace(prefix="experimental", nlp_create_qkv_heads=_create_heads, nlp_concat_heads=_concat_heads)
