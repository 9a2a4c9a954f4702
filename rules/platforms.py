"""The chips and ttnn releases that the kit knows, as data."""

import functools
import re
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

    fuse_constants: bool = False  # the compiler makes one instruction, with one rounding, of x * y + constant
    accurate_softmax: bool = False  # softmax sums in float32 by default, and does not approximate float32 input
    hardware_reciprocal: bool = False  # softmax and attention use the chip's best reciprocal, not a portable one
    scaled_divide: bool = False  # float32 divide works on the significands, and applies the exponents last
    minus_zero_is_zero: bool = False  # to sqrt, rsqrt and log, which otherwise take it for negative
    float32_top_k: bool = False  # topk takes float32, and sort can be stable
    rounded_square: bool = False  # square rounds to bfloat16 as multiply does, and does not truncate
    exact_moves: bool = False  # moving float32 rows through a compute core keeps all their bits
    float32_reductions: bool = False  # float32 sums and maxima run on the vector unit, and keep all their bits


RELEASES = {  # oldest first
    "0.76.0": Kernels(),
    "0.81.1": Kernels(
        fuse_constants=True,
        accurate_softmax=True,
        hardware_reciprocal=True,
        scaled_divide=True,
        minus_zero_is_zero=True,
        float32_top_k=True,
        rounded_square=True,
        exact_moves=True,
        float32_reductions=True,
    ),
}
L1_BYTES = 1_400_000  # of one core's memory, that ops can have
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
        if not re.match(r"\d+\.\d+", self.release):
            raise TTPortError(f"{self.release!r} is not a ttnn release, such as {DEFAULT_RELEASE}")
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
