"""ttnn's Python API on NumPy, with the chip's arithmetic. Use it as ``import ttport.emulator as ttnn``."""

from ttport.emulator.chip.formats import TILE as TILE_SIZE
from ttport.emulator.chip.formats import DataType
from ttport.emulator.configs import (
    Arch,
    BcastOpDim,
    BcastOpMath,
    Conv2dConfig,
    Conv2dSliceConfig,
    DispatchCoreAxis,
    DispatchCoreType,
    DumpTensorMode,
    EmbeddingsType,
    GeluVariant,
    LayerNormDefaultProgramConfig,
    LayerNormShardedMultiCoreProgramConfig,
    Layout,
    MathFidelity,
    MatmulMultiCoreReuseMultiCast1DProgramConfig,
    MatmulMultiCoreReuseMultiCastProgramConfig,
    MatmulMultiCoreReuseProgramConfig,
    SDPAProgramConfig,
    SigmoidMode,
    SliceType,
    SoftmaxDefaultProgramConfig,
    SoftmaxShardedMultiCoreProgramConfig,
    StorageType,
    ThrottleLevel,
    Tile,
    TileReshapeMapMode,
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
from ttport.emulator.namespace import Namespace, attribute, load_ops, public_names
from ttport.emulator.ops.custom import register_op
from ttport.emulator.ops.group_norm import create_group_norm_input_mask, create_group_norm_weight_bias_rm
from ttport.emulator.ops.norms import create_layer_norm_reciprocals
from ttport.emulator.ops.transfer import (
    ConcatMeshToTensor,
    ReplicateTensorToMesh,
    ShardTensorToMesh,
    get_device_tensors,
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

bfloat16, float32, bfloat8_b, bfloat4_b = DataType.BFLOAT16, DataType.FLOAT32, DataType.BFLOAT8_B, DataType.BFLOAT4_B
int32, uint32, uint16, uint8 = DataType.INT32, DataType.UINT32, DataType.UINT16, DataType.UINT8
TILE_LAYOUT, ROW_MAJOR_LAYOUT = Layout.TILE, Layout.ROW_MAJOR
Conv2dDRAMSliceHeight, Conv2dDRAMSliceWidth, Conv2dL1Full = SliceType
Conv2dL1FullSliceConfig = Conv2dSliceConfig(slice_type=SliceType.L1Full)
MeshDevice, Op2DSliceConfig = Device, Conv2dSliceConfig
DeviceComputeKernelConfig = WormholeComputeKernelConfig
CreateDevice, CloseDevice, close_mesh_device = open_device, close_device, close_device
get_memory_config = Tensor.memory_config
shard_tensor_to_mesh_mapper, replicate_tensor_to_mesh_mapper = ShardTensorToMesh, ReplicateTensorToMesh
concat_mesh_to_tensor_composer = ConcatMeshToTensor

# The ops come from their table.
load_ops()
transformer, experimental = Namespace("transformer"), Namespace("experimental")
__getattr__ = attribute


def __dir__() -> list[str]:
    return [*globals(), *public_names()]
