"""The rarer elementwise kernels of the vector unit, as ttnn 0.76.0 compiles them for Blackhole."""

from ttport.emulator.kernels import (
    angles,
    arithmetic,
    derivatives,
    exponentials,
    gamma,
    hyperbolic,
    logarithms,
    powers,
    sigmoids,
    special,
)
from ttport.emulator.kernels.steps import KERNELS

__all__ = [
    "KERNELS",
    "angles",
    "arithmetic",
    "derivatives",
    "exponentials",
    "gamma",
    "hyperbolic",
    "logarithms",
    "powers",
    "sigmoids",
    "special",
]
