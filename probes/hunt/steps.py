"""The table of steps. A step calls one op, after the changes of layout that a port would make for it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ttport.probes.hunt.state import State

Value = str | int | float | bool | tuple[int, ...] | None
Function = Callable[..., State]

FORMATS = (None, None, "bfloat16", "bfloat8_b")
MEMORIES = (None, None, "L1", "DRAM")
MODES = ("default", "default", "LoFi", "LoFi+approx", "LoFi+l1", "LoFi+l1+approx", "HiFi2+l1", "HiFi2+fp32+l1", "HiFi4")
SHARDS = (
    "HEIGHT ROW 2x2",
    "HEIGHT ROW 3x1",
    "HEIGHT COL 2x2",
    "WIDTH ROW 2x1",
    "WIDTH COL 1x2",
    "BLOCK ROW 2x2",
    "BLOCK ROW 2x3",
    "BLOCK COL 2x2",
)


@dataclass(frozen=True)
class Kind:
    function: Function
    weight: int  # how often it is drawn
    choices: Mapping[str, tuple[Value, ...]]  # by option: the plainest first, and a likelier one several times


KINDS: dict[str, Kind] = {}


def step(weight: int, /, **choices: tuple[Value, ...]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        KINDS[function.__name__] = Kind(function, weight, choices)
        return function

    return register
