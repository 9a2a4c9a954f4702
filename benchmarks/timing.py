"""Timing for the benchmarks."""

import time
from collections.abc import Callable, Mapping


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
