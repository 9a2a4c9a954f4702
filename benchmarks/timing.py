"""Timing for the benchmarks."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ttport.targets import resolve
from ttport.targets.child import in_child

Row = tuple[object, ...]


def seconds(call: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def best_times(calls: Mapping[str, Callable[[], object]], rounds: int = 5) -> dict[str, float]:
    """Each call's best round, after a warm-up. Calls take turns, so that a busy moment hurts them alike."""
    for call in calls.values():
        call()
    repeats = {name: max(1, int(0.02 / seconds(call))) for name, call in calls.items()}
    measured = [{name: seconds(call, repeats[name]) for name, call in calls.items()} for _ in range(rounds)]
    return {name: min(times[name] for times in measured) for name in calls}


class Race(NamedTuple):
    simulator: float
    emulator: float
    same_bits: bool

    @property
    def ratio(self) -> float:
        return self.simulator / self.emulator


def timed_on(target: str, run: Callable[[], Any]) -> tuple[float, Any]:
    """A first call compiles kernels and prepares weights. Then ttsim, which waits for each op, is timed once."""
    result = run()
    return best_times({target: run})[target] if target == "emulator" else seconds(run), result


def against_the_simulator(measure: Callable[..., Iterator[tuple[float, Any]]], job: object) -> Iterator[Race]:
    """``measure(target, release, job)`` yields times and results. Each side gets a new process."""
    release = resolve("sim").platform.release
    sides = [list(in_child(measure, target, release, job)) for target in ("sim", "emulator")]
    for (slow, theirs), (fast, ours) in zip(*sides, strict=True):
        pairs = [(ours[name], theirs[name]) for name in theirs] if isinstance(theirs, dict) else [(ours, theirs)]
        yield Race(slow, fast, all(np.array_equal(*pair) for pair in pairs))
