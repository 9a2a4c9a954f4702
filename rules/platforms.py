"""The chips and ttnn releases that the kit knows, as data."""

import functools
import warnings
from dataclasses import dataclass

from ttport.rules.errors import TTPortError


@dataclass(frozen=True)
class Chip:
    name: str
    short_name: str  # as in libttsim_bh.so
    ttnn_name: str  # as ttnn.Arch spells it
    pci_id: int
    soc_descriptor: str
    grid: tuple[int, int]  # compute cores (x, y) of the simulated chip


CHIPS = {
    "blackhole": Chip("blackhole", "bh", "BLACKHOLE", 0xB140, "blackhole_140_arch.yaml", (13, 10)),
    "wormhole": Chip("wormhole", "wh", "WORMHOLE_B0", 0x401E, "wormhole_b0_80_arch.yaml", (8, 9)),
}


@dataclass(frozen=True)
class Kernels:
    """Where releases compute the same op in different ways."""

    fuse_constants: bool  # the compiler makes one instruction, with one rounding, of x * constant + constant
    accurate_softmax: bool  # softmax accumulates in float32 by default, and is exact for float32 input
    hardware_reciprocal: bool  # softmax and attention divide with the chip's best reciprocal, not a portable one
    scaled_divide: bool  # float32 divide works on the significands, and applies the exponents last
    root_of_minus_zero: bool  # sqrt and rsqrt take -0 for zero, not for a negative number
    float32_top_k: bool  # topk takes float32, and sort can be stable
    exact_moves: bool  # moving float32 rows through a compute core keeps all their bits
    float32_reductions: bool  # float32 sums and maxima run on the vector unit, and keep all their bits


RELEASES = {  # oldest first
    "0.76.0": Kernels(*[False] * 8),
    "0.81.1": Kernels(*[True] * 8),
}
DEFAULT_ARCH = "blackhole"
DEFAULT_RELEASE = list(RELEASES)[-1]


@dataclass(frozen=True)
class Platform:
    """A chip and a ttnn release. Together they decide the bits."""

    arch: str = DEFAULT_ARCH
    release: str = DEFAULT_RELEASE

    def __post_init__(self) -> None:
        if self.arch not in CHIPS:
            raise TTPortError(f"unknown arch {self.arch!r}; choose from {', '.join(CHIPS)}")
        if not self.recorded:
            _announce_unrecorded(self.release)

    @property
    def chip(self) -> Chip:
        return CHIPS[self.arch]

    @property
    def wormhole(self) -> bool:
        return self.arch == "wormhole"

    @property
    def kernels(self) -> Kernels:
        return RELEASES.get(self.release, RELEASES[DEFAULT_RELEASE])

    @property
    def recorded(self) -> bool:
        return self.release in RELEASES

    def __str__(self) -> str:
        return f"{self.arch}, ttnn {self.release}"


@functools.cache
def _announce_unrecorded(release: str) -> None:
    warnings.warn(
        f"ttnn {release} has no recordings: the emulator follows {DEFAULT_RELEASE}, and every guard stays on",
        stacklevel=2,
    )


PLATFORMS = [Platform(arch, release) for arch in CHIPS for release in RELEASES]  # those with recordings
