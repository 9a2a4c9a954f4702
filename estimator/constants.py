"""The cost model's numbers: the hardware's documented rates, and the constants that are fitted to profiles."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ttport.common.files import read_json, write_text
from ttport.rules.errors import BadInputError
from ttport.rules.platforms import Platform

FORMAT = 1
SHIPPED = Path(__file__).with_name("constants.json")
TILE_PRODUCT_CYCLES = 16  # for each phase: the matrix unit multiplies 8x16 by 16x16 in a cycle


class Rates(NamedTuple):
    """From Tenstorrent's specifications."""

    gigahertz: float
    dram_gb_per_s: float
    noc_bytes_per_cycle: int  # of one link
    ethernet_gb_per_s: float  # of one link


_RATES = {"blackhole": Rates(1.35, 512, 64, 50), "wormhole": Rates(1.0, 288, 32, 12.5)}


def rates_of(platform: Platform) -> Rates:
    rates = _RATES[platform.arch]
    return rates._replace(dram_gb_per_s=448) if platform.board == "p100" else rates  # it has 7 of the 8 channels


class Constant(NamedTuple):
    start: float  # from the documented rates or a count of the kernel's steps; it stays where no profile has the op
    unit: str
    meaning: str


CONSTANTS = {
    "launch": Constant(1000, "cycles", "starting a program"),
    "setup": Constant(4000, "cycles", "preparing a kernel of several passes: a matmul, a convolution or a norm"),
    "unhidden": Constant(0.25, "share", "of the shorter stages, which the longest does not hide"),
    "dram": Constant(1.25, "ratio", "DRAM's time, over that at its peak rate"),
    "link": Constant(2, "ratio", "one core's time to move bytes, over that at a NoC link's peak rate"),
    "multicast": Constant(4, "ratio", "the same for an operand that one core reads and sends to others"),
    "ethernet": Constant(1, "ratio", "the time between chips, over that at one link's peak rate"),
    "issue": Constant(100, "cycles a page", "asking for a tile or a row, without waiting for it"),
    "wait_dram": Constant(500, "cycles a page", "waiting for one from DRAM"),
    "wait_l1": Constant(250, "cycles a page", "waiting for one from another core"),
    "block": Constant(1000, "cycles a block", "a matmul's handshake for each block of the inner dimension"),
    "product": Constant(1.25, "ratio", "the matrix unit's time, over that at its peak rate"),
    "unpack": Constant(64, "cycles a tile", "unpacking or packing 2 kB"),
    "light": Constant(256, "cycles a tile", "the vector unit, for arithmetic, comparisons and ReLU"),
    "heavy": Constant(1000, "cycles a tile", "the vector unit, for exponentials, roots and quotients"),
    "norm": Constant(1000, "cycles a tile", "all the passes of a norm or a softmax"),
    "tap": Constant(32, "cycles a tap", "gathering 32 channels of one pixel of a window"),
    "value": Constant(4, "cycles a value", "a data-movement core that copies values one at a time"),
    "sort": Constant(2500, "cycles a step", "comparing and swapping two tiles and their indices"),
}


@dataclass(frozen=True)
class Constants:
    values: Mapping[str, float]
    fitted_ops: frozenset[str] = frozenset()  # the kinds of op that the profiles had

    @classmethod
    def unfitted(cls) -> "Constants":
        return cls({name: constant.start for name, constant in CONSTANTS.items()})

    def save(self, path: Path) -> None:
        values = {name: float(f"{value:.4g}") for name, value in self.values.items()}
        stored = {"format": FORMAT, "constants": values, "fitted_ops": sorted(self.fitted_ops)}
        write_text(path, json.dumps(stored, indent=1) + "\n")

    @classmethod
    def load(cls, path: Path | None = None) -> "Constants":
        stored = read_json(path or SHIPPED)
        try:
            if stored["format"] != FORMAT:
                raise ValueError(f"it has format {stored['format']!r}, and this ttport reads {FORMAT}")
            values = {name: float(stored["constants"][name]) for name in CONSTANTS}
            if not all(0 < value < math.inf for value in values.values()):
                raise ValueError("each constant must be above 0")
            return cls(values, frozenset(stored["fitted_ops"]))
        except (KeyError, TypeError, ValueError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise BadInputError(f"{path} does not hold the cost model's constants: {cause}") from None
