"""Fitting the cost model's constants to times that were measured on cards."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.optimize import least_squares

from ttport.estimator.constants import CONSTANTS, Constants, rates_of
from ttport.estimator.demands import STAGES, demand_of
from ttport.estimator.model import total_cycles
from ttport.estimator.profiles import Profile
from ttport.estimator.programs import Program

Network = Sequence[Profile]  # the files of one network on one chip, which together count as much as any other

_NAMES = list(CONSTANTS)
_PULL_TO_START = 0.15  # a constant moves only as far as the times ask
_FEWEST_FLOAT32 = 0.1  # of a network's time, for float32 to count as measured


class _Times:
    """A network's distinct programs."""

    def __init__(self, network: Network) -> None:
        counts, measured, repeats = [], [], []
        self.kinds: set[str] = set()
        in_float32 = 0.0
        for profile in network:
            rates = rates_of(profile.platform)
            by_program = defaultdict[Program, list[float]](list)
            for program, nanoseconds in zip(profile.programs, profile.measured_ns, strict=True):
                by_program[program].append(nanoseconds * rates.gigahertz)
            for program, cycles in by_program.items():
                demand = demand_of(program, rates)
                counts.append([[demand.counts.get((stage, name), 0) for name in _NAMES] for stage in STAGES])
                measured.append(np.mean(cycles))
                repeats.append(len(cycles))
                self.kinds.add(demand.kind)
                if any(x.dtype == "FLOAT32" for x in program.outputs):
                    in_float32 += sum(cycles)
        self.counts, self.measured, self.repeats = np.array(counts), np.array(measured), np.array(repeats)
        self.total = self.measured @ self.repeats
        if in_float32 >= _FEWEST_FLOAT32 * self.total:
            self.kinds.add("float32")

    def errors(self, values: np.ndarray) -> np.ndarray:
        """Logarithms: each program's, and the total's. Long programs weigh most, but the short ones count too."""
        stages = self.counts @ values
        cycles = total_cycles(stages.max(1), stages.sum(1), dict(zip(_NAMES, values, strict=True)))
        shares = (self.measured * self.repeats / self.total + 1 / len(self.measured)) / 2
        of_each = np.log(cycles / self.measured) * np.sqrt(shares)
        return np.append(of_each, np.log(cycles @ self.repeats / self.total))


def fit(networks: Sequence[Network], start: Constants | None = None) -> Constants:
    """From the documented rates, or from ``start``, which then holds for what these networks do not show."""
    start = start or Constants.unfitted()
    times = [_Times(network) for network in networks]
    first = np.array([start.values[name] for name in _NAMES])

    def errors(logarithms: np.ndarray) -> np.ndarray:
        values = first * np.exp(logarithms)
        return np.concatenate([*(network.errors(values) for network in times), _PULL_TO_START * logarithms])

    found = least_squares(errors, np.zeros(len(_NAMES)))
    values = dict(zip(_NAMES, (first * np.exp(found.x)).tolist(), strict=True))
    return Constants(values, start.fitted_ops.union(*(network.kinds for network in times)))
