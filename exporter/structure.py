"""Giving a trace the port's own structure: a function for each of its calls that is repeated, or long."""

import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ttport.exporter.tracing import INPUT, Invocation
from ttport.importer.blocks import Block, Run, Step, calls_of_a_block, count_parameters, run_of

_FUNCTION_LINES = 4
_LONG = 14  # lines from which a call gets its own function, though it is made once
_MOST_PARAMETERS = 8
_PLUMBING = ("Executor", "_Inspected", "ImportedPort", "FeatureMap", "sequence")


class Structured(NamedTuple):
    model: Block
    titles: dict[Block, str]


class _Placed(NamedTuple):
    step: Step
    within: tuple[Invocation, ...]


def structured(steps: Sequence[Step], within: Sequence[tuple[Invocation, ...]], outputs: Sequence[int]) -> Structured:
    """From the innermost calls outwards."""
    placed = [_Placed(step, _named(calls)) for step, calls in zip(steps, within, strict=True)]
    titles: dict[Block, str] = {}
    heights = _heights(placed)
    for height in range(1, max(heights.values(), default=0) + 1):
        ready = {function for function, own in heights.items() if own == height}
        placed = _with_functions(placed, ready, outputs, titles)
    return Structured(Block([item.step for item in placed], (INPUT,), tuple(outputs)), titles)


def _named(calls: tuple[Invocation, ...]) -> tuple[Invocation, ...]:
    """A class's calls of its own methods, and recursion, are part of the first call."""
    kept: dict[str, Invocation] = {}
    for call in calls:
        is_hidden = call.function.rpartition(".")[2].startswith("_") and not call.function.endswith("__call__")
        if not is_hidden and not call.function.startswith(_PLUMBING):
            kept.setdefault(call.function, call)
    return tuple(kept.values())


def _heights(placed: Sequence[_Placed]) -> dict[str, int]:
    """For each function, the most calls that any of its ops lies within, from it inwards."""
    heights: dict[str, int] = defaultdict(int)
    for _ in range(max(len(item.within) for item in placed)):
        for within in {tuple(call.function for call in item.within) for item in placed}:
            for inner, outer in itertools.pairwise(("", *reversed(within))):
                heights[outer] = max(heights[outer], heights[inner] + 1)
    return heights


def _with_functions(
    placed: Sequence[_Placed], functions: set[str], outputs: Sequence[int], titles: dict[Block, str]
) -> list[_Placed]:
    steps = [item.step for item in placed]
    last_use = {value: place for place, step in enumerate(steps) for value in step.inputs}
    last_use |= dict.fromkeys(outputs, len(steps))

    def call_at(place: int) -> Invocation | None:
        return next((call for call in placed[place].within if call.function in functions), None)

    alike = defaultdict[tuple[str, Hashable], list[Run]](list)
    for call, group in itertools.groupby(range(len(steps)), call_at):
        places = list(group)
        if call and len(places) < len(steps):
            run, wiring = run_of(steps, places[0], len(places), last_use)
            alike[call.function, (wiring, tuple(step.form for step in run.steps))].append(run)
    replaced: dict[int, tuple[Run, Step]] = {}
    for (function, _), runs in alike.items():
        for same in filter(_are_worth_a_function, _with_few_parameters(runs)):
            calls = calls_of_a_block(same, lines=1)
            assert isinstance(calls[0].form, Block)
            titles[calls[0].form] = _title(function)
            replaced |= {run.start: (run, call) for run, call in zip(same, calls, strict=True)}
    result = list(placed)
    for start, (run, step) in sorted(replaced.items(), reverse=True):
        outer = tuple(itertools.takewhile(lambda call: call.function not in functions, placed[start].within))
        result[start : start + len(run.steps)] = [_Placed(step, outer)]
    return result


def _with_few_parameters(runs: Sequence[Run]) -> list[list[Run]]:
    groups: list[list[Run]] = []
    for run in runs:
        fitting = next((group for group in groups[::-1] if count_parameters([*group, run]) <= _MOST_PARAMETERS), None)
        if fitting is None:
            groups.append([run])
        else:
            fitting.append(run)
    return groups


def _are_worth_a_function(runs: Sequence[Run]) -> bool:
    lines = sum(step.lines for step in runs[0].steps)
    is_long = lines >= _LONG and len(runs[0].steps) > 1
    return bool(runs[0].outputs) and (is_long or (len(runs) - 1) * lines - len(runs) > _FUNCTION_LINES)


def _title(function: str) -> str:
    name = function.removesuffix(".__call__").replace(".<locals>", "")
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
