"""From a program's demands to its time, the range of that time, and what bounds it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from ttport.estimator.constants import Constants, rates_of
from ttport.estimator.demands import STAGES, Demand, Stage, demand_of
from ttport.estimator.programs import Program
from ttport.rules.platforms import Platform

Bound = Literal["matrix unit", "vector unit", "DRAM", "NoC", "too few cores", "launch"]
Cycles = TypeVar("Cycles", float, np.ndarray)

_BOUND_OF: Mapping[Stage, Bound] = {
    "dram": "DRAM",
    "reader": "NoC",
    "writer": "NoC",
    "matrix": "matrix unit",
    "vector": "vector unit",
}
_FEW_CORES = 0.25  # of the chip's
# A time may be so many times more or less. The first is the worst error on a network that the fit left out.
_FITTED_RANGE = 1.4
_FLOAT32_RANGE = 1.7
_UNFITTED_RANGE = 2.5


@dataclass(frozen=True)
class Cost:
    """Of one program."""

    name: str
    microseconds: float
    bound: Bound
    range_factor: float
    dram_bytes: float
    matrix_cycles: float  # on the busiest core, at the peak rate

    @property
    def is_extrapolated(self) -> bool:
        return self.range_factor > _FITTED_RANGE


def total_cycles(longest: Cycles, of_all_stages: Cycles, values: Mapping[str, float]) -> Cycles:
    total: Cycles = values["launch"] + longest + values["unhidden"] * (of_all_stages - longest)
    return total


class CostModel:
    def __init__(self, platform: Platform, constants: Constants | None = None) -> None:
        self.platform, self.constants = platform, constants or Constants.load()
        self._rates = rates_of(platform)

    def __call__(self, program: Program) -> Cost:
        demand, values = demand_of(program, self._rates), self.constants.values
        stages = dict.fromkeys(STAGES, 0.0)
        for (stage, constant), count in demand.counts.items():
            stages[stage] += count * values[constant]
        longest = max(stages, key=stages.__getitem__)
        cycles = total_cycles(stages[longest], sum(stages.values()), values)
        return Cost(
            name=program.name,
            microseconds=cycles / self._rates.gigahertz / 1e3,
            bound=self._bound(demand, longest, stages[longest]),
            range_factor=self._range_factor(demand),
            dram_bytes=demand.dram_bytes,
            matrix_cycles=demand.matrix_cycles,
        )

    def _bound(self, demand: Demand, stage: Stage, cycles: float) -> Bound:
        columns, rows = self.platform.grid
        if cycles < self.constants.values["launch"] + self.constants.values["setup"]:
            return "launch"
        if stage != "dram" and demand.busy_cores < _FEW_CORES * columns * rows:
            return "too few cores"
        return _BOUND_OF[stage]

    def _range_factor(self, demand: Demand) -> float:
        if demand.kind == "other" or demand.kind not in self.constants.fitted_ops:
            return _UNFITTED_RANGE
        has_float32 = any(x.dtype == "FLOAT32" for x in (*demand.program.inputs, *demand.program.outputs))
        return _FLOAT32_RANGE if has_float32 and "float32" not in self.constants.fitted_ops else _FITTED_RANGE
