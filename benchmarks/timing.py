"""Timing for the benchmarks."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from ttport.targets import Emulator, Target, resolve
from ttport.targets.child import in_child

Row = tuple[object, ...]
Value = TypeVar("Value")
Timed = tuple[float, list[np.ndarray]]  # seconds, and the results
_SHORTEST_ROUND = 0.02  # seconds; a quicker call is repeated


def seconds(call: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def best_times(calls: Mapping[str, Callable[[], object]], rounds: int = 5) -> dict[str, float]:
    """Each call's best round, after a warm-up. Calls take turns, so that a busy moment hurts them alike."""
    for call in calls.values():
        call()
    repeats = {name: max(1, int(_SHORTEST_ROUND / seconds(call))) for name, call in calls.items()}
    measured = [{name: seconds(call, repeats[name]) for name, call in calls.items()} for _ in range(rounds)]
    return {name: min(times[name] for times in measured) for name in calls}


class Race(NamedTuple):
    simulator: float
    emulator: float
    same_bits: bool

    @property
    def ratio(self) -> float:
        return self.simulator / self.emulator


def timed_on(target: Target, run: Callable[[], Value]) -> tuple[float, Value]:
    """A first call compiles kernels and prepares weights. Then ttsim, which waits for each op, is timed once."""
    result = run()
    if target.runs_real_ttnn:
        return seconds(run), result
    return best_times({"run": run})["run"], result


def against_the_simulator(measure: Callable[[Target, Value], Iterator[Timed]], job: Value) -> Iterator[Race]:
    """Each side gets a new process."""
    simulator = resolve("sim")
    simulated = list(in_child(measure, simulator, job))
    emulated = list(in_child(measure, Emulator(simulator.platform), job))
    for (slow, theirs), (fast, ours) in zip(simulated, emulated, strict=True):
        same_bits = all(np.array_equal(*pair) for pair in zip(ours, theirs, strict=True))
        yield Race(slow, fast, same_bits)
