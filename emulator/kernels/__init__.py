"""The rarer elementwise kernels of the vector unit, as ttnn 0.76.0 compiles them for Blackhole."""

from ttport.emulator.kernels import arithmetic, exponentials, logarithms, powers, sigmoids
from ttport.emulator.kernels.steps import KERNELS

__all__ = ["KERNELS", "arithmetic", "exponentials", "logarithms", "powers", "sigmoids"]
