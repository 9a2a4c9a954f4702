"""ttnn's enums and configuration objects, with the fields that the emulator honours or can safely disregard."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from ttport.emulator.chip.formats import DataType
from ttport.emulator.chip.mode import ComputeMode
from ttport.emulator.memory import CoreRangeSet, GridSize, TensorMemoryLayout
from ttport.rules.errors import RefusedError

Arch = enum.Enum("Arch", ["WORMHOLE_B0", "BLACKHOLE"])
Layout = enum.Enum("Layout", ["ROW_MAJOR", "TILE"])
StorageType = enum.Enum("StorageType", ["HOST", "DEVICE"])
UnaryOpType = enum.Enum(
    "UnaryOpType",
    "RELU RELU6 LEAKY_RELU ELU SIGMOID HARDSIGMOID SILU TANH GELU MISH EXP SQRT SQUARE NEG ABS RECIP RSQRT SIN COS"
    " GELU_TANH CELU SELU SOFTPLUS SOFTSIGN SOFTSHRINK HARDSHRINK HARDMISH HARDSWISH HARDTANH CLAMP_TSS PRELU_SFPU"
    " RELU_MAX RELU_MIN THRESHOLD HEAVISIDE ERF EXP2 EXPM1 LOG LOG2 LOG10 LOG1P POWER POWER_ITERATIVE REMAINDER FMOD"
    " ADD_UNARY_SFPU SUB_UNARY_SFPU MUL_UNARY_SFPU DIV_UNARY_SFPU RSUB MAXIMUM MINIMUM FILL FLOOR CEIL TRUNC FRAC ROUND"
    " EQZ NEZ LTZ LEZ GTZ GEZ SIGN SIGNBIT ISNAN ISINF ISPOSINF ISNEGINF ISFINITE LOGICAL_NOT_UNARY"
    " TAN ASIN ACOS ATAN SINH COSH ASINH ACOSH ATANH CBRT ERFC ERFINV I0 I1 DIGAMMA TYPECAST",
)
BcastOpMath = enum.Enum("BcastOpMath", ["ADD", "SUB", "MUL"])
BcastOpDim = enum.Enum("BcastOpDim", ["H", "W", "HW"])
ThrottleLevel = enum.Enum("ThrottleLevel", "NO_THROTTLE LEVEL_1 LEVEL_2 LEVEL_3 LEVEL_4 LEVEL_5", start=0)
DispatchCoreAxis = enum.Enum("DispatchCoreAxis", ["ROW", "COL"])
DispatchCoreType = enum.Enum("DispatchCoreType", ["WORKER", "ETH"])
GeluVariant = enum.Enum("GeluVariant", ["Accurate", "FastLut", "Tanh"])
SigmoidMode = enum.Enum("SigmoidMode", ["Accurate", "AccurateWithFastExp", "FastApproximate"])
EmbeddingsType = enum.Enum("EmbeddingsType", ["GENERIC", "PADDED", "BINARY"])
DumpTensorMode = enum.Enum("DumpTensorMode", "DISTRIBUTED_GATHER LOCAL")
TileReshapeMapMode = enum.Enum("TileReshapeMapMode", ["CACHE", "RECREATE"])
SliceType = enum.Enum("SliceType", ["DRAMSliceHeight", "DRAMSliceWidth", "L1Full"])


class MathFidelity(enum.Enum):
    """The value is the number of phases."""

    Invalid = 0
    LoFi = 1
    HiFi2 = 2
    HiFi3 = 3
    HiFi4 = 4


@dataclass(init=False)
class UnaryWithParam:
    op_type: UnaryOpType
    parameters: tuple[float, ...]

    def __init__(self, op_type: UnaryOpType, *parameters: float) -> None:
        self.op_type, self.parameters = op_type, parameters


@dataclass(frozen=True)
class Tile:
    tile_shape: Sequence[int] = (32, 32)
    transpose_tile: bool = False

    @property
    def is_default(self) -> bool:
        return tuple(self.tile_shape) == (32, 32) and not self.transpose_tile


@dataclass(kw_only=True)
class WormholeComputeKernelConfig:
    """Both chips use it."""

    math_fidelity: MathFidelity = MathFidelity.Invalid
    math_approx_mode: bool = True
    fp32_dest_acc_en: bool = False
    packer_l1_acc: bool = False
    dst_full_sync_en: bool = False
    throttle_level: ThrottleLevel = ThrottleLevel.NO_THROTTLE


def init_device_compute_kernel_config(
    arch: Arch,
    device_kernel_config: WormholeComputeKernelConfig | None = None,
    *,
    math_fidelity: MathFidelity = MathFidelity.LoFi,
    math_approx_mode: bool = True,
    fp32_dest_acc_en: bool = False,
    packer_l1_acc: bool = False,
    dst_full_sync_en: bool = False,
    throttle_level: ThrottleLevel = ThrottleLevel.NO_THROTTLE,
) -> WormholeComputeKernelConfig:
    return device_kernel_config or WormholeComputeKernelConfig(
        math_fidelity=math_fidelity,
        math_approx_mode=math_approx_mode,
        fp32_dest_acc_en=fp32_dest_acc_en,
        packer_l1_acc=packer_l1_acc,
        dst_full_sync_en=dst_full_sync_en,
        throttle_level=throttle_level,
    )


def math_of(config: WormholeComputeKernelConfig | None, default: ComputeMode) -> ComputeMode:
    """``config`` may be real ttnn's, whose fidelities have other values."""
    if config is None:
        return default
    if config.math_fidelity is MathFidelity.Invalid:
        raise RefusedError("the compute kernel config needs a math_fidelity")
    flags = config.fp32_dest_acc_en, config.math_approx_mode, config.packer_l1_acc
    return ComputeMode(default.arithmetic, MathFidelity[config.math_fidelity.name].value, *map(bool, flags))


def config_of(math: ComputeMode) -> WormholeComputeKernelConfig:
    return WormholeComputeKernelConfig(
        math_fidelity=MathFidelity(math.phases),
        math_approx_mode=math.approximate,
        fp32_dest_acc_en=math.fp32,
        packer_l1_acc=math.packer_adds,
    )


@dataclass(kw_only=True)
class MatmulMultiCoreReuseProgramConfig:
    compute_with_storage_grid_size: GridSize
    in0_block_w: int
    out_subblock_h: int
    out_subblock_w: int
    per_core_M: int
    per_core_N: int


@dataclass(kw_only=True)
class _Multicast(MatmulMultiCoreReuseProgramConfig):
    out_block_h: int | None = None
    out_block_w: int | None = None
    fused_activation: UnaryWithParam | None = None
    fuse_batch: bool = True


@dataclass(kw_only=True)
class MatmulMultiCoreReuseMultiCastProgramConfig(_Multicast):
    transpose_mcast: bool


@dataclass(kw_only=True)
class MatmulMultiCoreReuseMultiCast1DProgramConfig(_Multicast):
    mcast_in0: bool


@dataclass(kw_only=True)
class SoftmaxDefaultProgramConfig:
    pass


@dataclass(kw_only=True)
class SoftmaxShardedMultiCoreProgramConfig:
    compute_with_storage_grid_size: GridSize
    subblock_w: int
    block_h: int
    block_w: int


@dataclass(kw_only=True)
class LayerNormDefaultProgramConfig:
    legacy_reduction: bool = False
    legacy_rsqrt: bool = False
    use_welford: bool = False


@dataclass(kw_only=True)
class LayerNormShardedMultiCoreProgramConfig(SoftmaxShardedMultiCoreProgramConfig, LayerNormDefaultProgramConfig):
    inplace: bool


@dataclass(kw_only=True)
class SDPAProgramConfig:
    compute_with_storage_grid_size: GridSize
    q_chunk_size: int
    k_chunk_size: int
    exp_approx_mode: bool | None = None


@dataclass(kw_only=True)
class Conv2dConfig:
    weights_dtype: DataType | None = None
    activation: UnaryWithParam | None = None
    shard_layout: TensorMemoryLayout | None = None
    core_grid: CoreRangeSet | None = None
    override_sharding_config: bool = False
    output_layout: Layout = Layout.TILE
    full_inner_dim: bool = False
    deallocate_activation: bool = False
    act_block_h_override: int = 0
    act_block_w_div: int = 1
    transpose_shards: bool = False
    enable_kernel_stride_folding: bool | None = None
    enable_activation_reuse: bool = False
    # These change speed and memory only.
    override_output_sharding_config: bool = False
    reallocate_halo_output: bool = True
    config_tensors_in_dram: bool = False
    reshard_if_not_optimal: bool = False
    enable_act_double_buffer: bool = False
    enable_weights_double_buffer: bool = False
    force_split_reader: bool | None = None


@dataclass(kw_only=True)
class Conv2dSliceConfig:
    slice_type: SliceType
    num_slices: int = 0
