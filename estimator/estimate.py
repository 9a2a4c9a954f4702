"""An estimate: the costs of a run's programs, by layer and by source line."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ttport.estimator.model import Bound, Cost, CostModel
from ttport.estimator.profiles import Profile
from ttport.estimator.programs import Program

REMEDIES: Mapping[Bound, str] = {
    "matrix unit": "a lower fidelity, or narrower weights",
    "vector unit": "bfloat16, or fewer passes over the values",
    "DRAM": "narrower formats, or results that stay in L1",
    "NoC": "sharded tensors, tiles in place of short rows, or larger blocks",
    "too few cores": "a program config or a shape that fills the grid",
    "launch": "fewer ops: fuse them, or join their tensors",
}


class Launch(NamedTuple):
    program: Program
    layer: str = ""
    line: str = ""


class Part(NamedTuple):
    """Some programs together."""

    name: str
    ms: float
    ops: int
    bound: Bound  # of the largest share of that time
    is_extrapolated: bool  # for most of it


@dataclass(frozen=True)
class Estimate:
    launches: list[Launch]
    costs: list[Cost]

    @classmethod
    def of(cls, launches: list[Launch], model: CostModel) -> "Estimate":
        return cls(launches, [model(launch.program) for launch in launches])

    @classmethod
    def of_profile(cls, profile: Profile, model: CostModel) -> "Estimate":
        return cls.of([Launch(program) for program in profile.programs], model)

    @property
    def ms(self) -> float:
        return _ms(self.costs)

    @property
    def range_ms(self) -> tuple[float, float]:
        low = sum(cost.microseconds / cost.range_factor for cost in self.costs)
        high = sum(cost.microseconds * cost.range_factor for cost in self.costs)
        return low / 1e3, high / 1e3

    @property
    def extrapolated_share(self) -> float:
        return _ms([cost for cost in self.costs if cost.is_extrapolated]) / self.ms

    @property
    def dram_bytes(self) -> float:
        return sum(cost.dram_bytes for cost in self.costs)

    @property
    def matrix_cycles(self) -> float:
        return sum(cost.matrix_cycles for cost in self.costs)

    def by(self, name_of: Callable[[Launch], str]) -> list[Part]:
        """The costliest first. Launches without a name are left out."""
        groups = defaultdict[str, list[Cost]](list)
        for launch, cost in zip(self.launches, self.costs, strict=True):
            groups[name_of(launch)].append(cost)
        parts = [_part(name, costs) for name, costs in groups.items() if name]
        return sorted(parts, key=lambda part: -part.ms)

    def breakdowns(self) -> dict[str, list[Part]]:
        found = {
            "layer": self.by(lambda launch: launch.layer),
            "source line": self.by(lambda launch: launch.line),
            "device op": self.by(lambda launch: launch.program.name),
        }
        return {title: parts for title, parts in found.items() if parts}


def _ms(costs: list[Cost]) -> float:
    return sum(cost.microseconds for cost in costs) / 1e3


def _part(name: str, costs: list[Cost]) -> Part:
    by_bound = Counter[Bound]()
    for cost in costs:
        by_bound[cost.bound] += round(cost.microseconds * 1e3)
    ((bound, _),) = by_bound.most_common(1)
    extrapolated = _ms([cost for cost in costs if cost.is_extrapolated])
    return Part(name, _ms(costs), len(costs), bound, extrapolated > _ms(costs) / 2)
