"""The chips, boards and ttnn releases that the kit knows, as data."""

import functools
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from ttport.rules.errors import BadInputError

Grid = tuple[int, int]  # compute cores: columns, rows


@dataclass(frozen=True)
class Chip:
    name: str
    short_name: str  # as in libttsim_bh.so
    ttnn_name: str  # as ttnn.Arch spells it
    pci_id: int
    soc_descriptor: str
    largest_grid: Grid  # with no cores fused off, as on the simulator
    default_board: str


CHIPS = {
    "blackhole": Chip("blackhole", "bh", "BLACKHOLE", 0xB140, "blackhole_140_arch.yaml", (13, 10), "p150"),
    "wormhole": Chip("wormhole", "wh", "WORMHOLE_B0", 0x401E, "wormhole_b0_80_arch.yaml", (8, 9), "n150"),
}


@dataclass(frozen=True)
class Board:
    name: str
    arch: str
    grid: Grid  # of each chip, with ttnn's default dispatch cores


BOARDS = {
    "p100": Board("p100", "blackhole", (11, 10)),
    "p150": Board("p150", "blackhole", (11, 10)),
    "p300": Board("p300", "blackhole", (11, 10)),
    "n150": Board("n150", "wormhole", (8, 8)),
    "n300": Board("n300", "wormhole", (8, 8)),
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
class Arithmetic:
    """All of a platform that one core's sums and roundings depend on."""

    wormhole: bool
    kernels: Kernels


@dataclass(frozen=True, init=False)
class Platform:
    """A board, its core grid and a ttnn release. Together they decide the bits."""

    arch: str
    release: str
    board: str
    grid: Grid

    def __init__(
        self,
        arch: str | None = None,
        release: str | None = None,
        board: str | None = None,
        grid: Sequence[int] | str | None = None,
    ) -> None:
        """``arch`` alone means its usual board, and a board its usual grid. A grid may be text, such as "8x7"."""
        chosen = _board_of(arch, board)
        vars(self).update(  # the class is frozen
            arch=chosen.arch,
            release=release or DEFAULT_RELEASE,
            board=chosen.name,
            grid=chosen.grid if grid is None else _checked_grid(grid, CHIPS[chosen.arch]),
        )
        if not self.recorded:
            _announce_unrecorded(self.release)

    @property
    def chip(self) -> Chip:
        return CHIPS[self.arch]

    @property
    def wormhole(self) -> bool:
        return self.arch == "wormhole"

    @property
    def followed_release(self) -> str:
        """The recorded release whose kernels this one is taken to have."""
        return _nearest_recorded(self.release)

    @property
    def kernels(self) -> Kernels:
        return RELEASES[self.followed_release]

    @functools.cached_property
    def arithmetic(self) -> Arithmetic:
        return Arithmetic(self.wormhole, self.kernels)

    @property
    def recorded(self) -> bool:
        return self.release in RELEASES

    def has_release(self, specifier: str) -> bool:
        """Whether the release that it follows is in a range, such as ">=0.81.1"."""
        return _is_in(self.followed_release, specifier)

    @property
    def has_usual_grid(self) -> bool:
        return self.grid == BOARDS[self.board].grid

    def __str__(self) -> str:
        cores = "" if self.has_usual_grid else f" with {self.grid[0]}x{self.grid[1]} cores"
        return f"{self.arch} {self.board}{cores}, ttnn {self.release}"


def _board_of(arch: str | None, name: str | None) -> Board:
    if arch is not None and arch not in CHIPS:
        raise BadInputError(f"unknown arch {arch!r}; choose from {', '.join(CHIPS)}")
    if name is None:
        return BOARDS[CHIPS[arch or DEFAULT_ARCH].default_board]
    if name not in BOARDS:
        raise BadInputError(f"unknown board {name!r}; choose from {', '.join(BOARDS)}")
    if arch not in (None, BOARDS[name].arch):
        raise BadInputError(f"the {name} is a {BOARDS[name].arch} board, not a {arch} one")
    return BOARDS[name]


def _checked_grid(given: Sequence[int] | str, chip: Chip) -> Grid:
    text = given if isinstance(given, str) else "x".join(map(str, given))
    if not (sides := re.fullmatch(r"\s*(\d+)\s*[x,]\s*(\d+)\s*", text.lower())):
        raise BadInputError(f"{given!r} is not a grid of columns and rows, such as 8x7")
    columns, rows = int(sides[1]), int(sides[2])
    most_columns, most_rows = chip.largest_grid
    if not (0 < columns <= most_columns and 0 < rows <= most_rows):
        raise BadInputError(f"a {chip.name} has from 1x1 to {most_columns}x{most_rows} cores, not {columns}x{rows}")
    return columns, rows


@functools.cache
def _is_in(release: str, specifier: str) -> bool:
    return release in SpecifierSet(specifier)


@functools.cache
def _nearest_recorded(release: str) -> str:
    """The nearest earlier one, or the oldest."""
    try:
        version = Version(release)
    except InvalidVersion:
        raise BadInputError(f"{release!r} is not a ttnn release, such as {DEFAULT_RELEASE}") from None
    earlier = [recorded for recorded in RELEASES if Version(recorded) <= version]
    return earlier[-1] if earlier else next(iter(RELEASES))


@functools.cache
def _announce_unrecorded(release: str) -> None:
    warnings.warn(
        f"ttnn {release} has no recordings: the emulator follows {_nearest_recorded(release)},"
        " and every guard stays on",
        stacklevel=2,
    )


PLATFORMS = [Platform(arch, release) for arch in CHIPS for release in RELEASES]  # those with recordings
