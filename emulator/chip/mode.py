"""How a kernel computes, and the steps that composite kernels share."""

from dataclasses import dataclass

from ttport.emulator.chip import fpu
from ttport.emulator.chip.formats import BF16, BF16_BITS, FP32, DataType, pack
from ttport.emulator.chip.lanes import Lanes
from ttport.emulator.chip.sfpu import VectorUnit
from ttport.rules.platforms import Arithmetic


@dataclass(frozen=True)
class ComputeMode:
    """A compute config on one platform: all that the arithmetic of a kernel depends on."""

    arithmetic: Arithmetic
    phases: int  # math_fidelity: 1 for LoFi, up to 4 for HiFi4
    fp32: bool  # fp32_dest_acc_en
    approximate: bool = False  # math_approx_mode
    packer_adds: bool = False  # packer_l1_acc

    @property
    def accumulator(self) -> fpu.Accumulator:
        return fpu.Accumulator(self.fp32, misreads_minus_one=self.fp32 and self.arithmetic.wormhole)

    @property
    def vector_unit(self) -> VectorUnit:
        return VectorUnit(self.arithmetic, self.fp32)

    @property
    def scratch(self) -> DataType:
        """The format in which most kernels keep intermediate results."""
        return FP32 if self.fp32 else BF16


def cut_to_bf16(x: Lanes) -> Lanes:
    """How float32 reaches the matrix unit when the accumulator is bf16."""
    return x & BF16_BITS


def multiplied(a: Lanes, b: Lanes, math: ComputeMode, dtype: DataType) -> Lanes:
    """ELWMUL, and the packer writing its result to memory."""
    return pack(fpu.multiply(a, b, math.phases, math.accumulator), dtype)


def added(a: Lanes, b: Lanes, math: ComputeMode, dtype: DataType) -> Lanes:
    """ELWADD, and the packer writing its result to memory."""
    return pack(fpu.add(a, b, math.accumulator), dtype)
