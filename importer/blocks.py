"""Finding the runs of steps that a program repeats, so that its source can say each of them once."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

NAME = "name"  # the label of a setting that names a layer

_LONGEST = 80  # steps
_MOST_INPUTS = 6
_MOST_OUTPUTS = 3
_MOST_PARAMETERS = 8
_MODULE_BONUS = 2  # a run that is one of the original's modules reads best


class Parameter(NamedTuple):
    """A setting that a block gets from its caller."""

    number: int


class Setting(NamedTuple):
    label: str
    value: str | Parameter  # Python source, or for NAME the name itself
    default: str | None = None


@dataclass(frozen=True)
class Step:
    """One call. Steps of one ``form`` differ in their settings alone. Values are known by number."""

    form: Hashable
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    settings: tuple[Setting, ...] = ()
    lines: float = 1  # that it takes to write

    @property
    def names(self) -> list[str]:
        return [s.value for s in self.settings if s.label == NAME and isinstance(s.value, str)]


@dataclass(frozen=True, eq=False)
class Block:
    """It is the form of the steps that call it. If it ``is_module``, their first setting is the module's name."""

    steps: list[Step]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    parameters: tuple[Setting, ...] = ()  # with the values of its first call
    module: str | None = None  # the name of its first call

    @property
    def has_whole_names(self) -> bool:
        """Whether it names layers from the root, so that no module can be its caller."""
        return self.module is None and any(step.names or _has_whole_names(step) for step in self.steps)

    def inner_blocks(self) -> Iterator["Block"]:
        """Each once, before any that calls it."""
        inner = dict.fromkeys(step.form for step in self.steps if isinstance(step.form, Block))
        yield from dict.fromkeys(found for block in inner for found in (*block.inner_blocks(), block))


class Run(NamedTuple):
    start: int
    steps: Sequence[Step]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


def _has_whole_names(step: Step) -> bool:
    return isinstance(step.form, Block) and step.form.has_whole_names


def pruned(steps: Sequence[Step], outputs: Sequence[int]) -> list[Step]:
    needed, kept = set(outputs), []
    for step in reversed(steps):
        if needed.intersection(step.outputs):
            kept.append(step)
            needed.update(step.inputs)
    return kept[::-1]


def with_blocks(program: Block, overhead: float, lines_per_call: float) -> Block:
    """Again and again, the run that saves the most lines becomes a block. ``overhead`` is the lines of an empty one."""
    steps = program.steps
    while True:
        modules = _layers_by_module(steps)
        scored = ((_saving(runs, modules, overhead, lines_per_call), runs) for runs in _repeats(steps, program.outputs))
        saving, runs = max(scored, key=lambda pair: pair[0], default=(0, []))
        if saving <= 0:
            return replace(program, steps=steps)
        steps = list(steps)
        for run, call in reversed(list(zip(runs, calls_of_a_block(runs, lines_per_call), strict=True))):
            steps[run.start : run.start + len(run.steps)] = [call]


def _repeats(steps: Sequence[Step], outputs: Sequence[int]) -> Iterator[list[Run]]:
    """Each set of runs that have the same steps, wired alike, and do not overlap."""
    last_use = {value: place for place, step in enumerate(steps) for value in step.inputs}
    last_use |= dict.fromkeys(outputs, len(steps))
    alike = [list(range(len(steps)))]
    for length in range(1, _LONGEST + 1):
        longer = []
        for starts in alike:
            by_form = defaultdict(list)
            for start in starts:
                if start + length <= len(steps):
                    by_form[steps[start + length - 1].form].append(start)
            longer += [same for same in by_form.values() if same[-1] - same[0] >= length]
        alike = longer
        for starts in alike:
            by_wiring = defaultdict[Hashable, list[Run]](list)
            for start in starts:
                run, wiring = run_of(steps, start, length, last_use)
                same = by_wiring[wiring]
                is_narrow = len(run.inputs) <= _MOST_INPUTS and 0 < len(run.outputs) <= _MOST_OUTPUTS
                if is_narrow and not (same and same[-1].start + length > start):
                    same.append(run)
            yield from (runs for runs in by_wiring.values() if len(runs) > 1)


def run_of(steps: Sequence[Step], start: int, length: int, last_use: dict[int, int]) -> tuple[Run, Hashable]:
    """Those steps, and how they are wired, by the order in which their values first appear."""
    own = steps[start : start + length]
    made = {value for step in own for value in step.outputs}
    places: dict[int, int] = {}
    wiring = tuple(places.setdefault(value, len(places)) for step in own for value in (*step.inputs, *step.outputs))
    inputs = tuple(value for value in places if value not in made)
    outputs = tuple(value for value in places if value in made and last_use.get(value, 0) >= start + length)
    return Run(start, own, inputs, outputs), (wiring, tuple(places[value] for value in outputs))


def _layers_by_module(steps: Sequence[Step]) -> Counter[str]:
    paths = (name.split(".") for step in steps for name in step.names)
    return Counter(".".join(path[:depth]) for path in paths for depth in range(1, len(path) + 1))


def _modules_of(runs: Sequence[Run]) -> list[str] | None:
    """The module that each run lies in, if their layers' names are the same from there on."""
    if any(map(_has_whole_names, runs[0].steps)):
        return None
    modules, rests = [], set()
    for run in runs:
        paths = [name.split(".") for step in run.steps for name in step.names]
        shared = [
            parts[0] for parts in itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
        ]
        modules.append(".".join(shared))
        rests.add(tuple(tuple(path[len(shared) :]) for path in paths))
    return modules if len(rests) == 1 and all(modules) and all(rests.pop()) else None


def _columns(runs: Sequence[Run], modules: Sequence[str] | None) -> list[tuple[Setting, ...]]:
    """For each setting of the block's steps, its value in each run."""

    def inside(setting: Setting, module: str) -> Setting:
        is_name = setting.label == NAME and isinstance(setting.value, str)
        return setting._replace(value=str(setting.value)[len(module) + 1 :]) if is_name and module else setting

    rows = [
        [inside(setting, module) for step in run.steps for setting in step.settings]
        for run, module in zip(runs, modules or itertools.repeat(""), strict=False)
    ]
    return list(zip(*rows, strict=True))


def _varying(columns: Sequence[tuple[Setting, ...]]) -> list[tuple[Setting, ...]]:
    return list(dict.fromkeys(column for column in columns if len(set(column)) > 1))


def count_parameters(runs: Sequence[Run]) -> int:
    return len(_varying(_columns(runs, _modules_of(runs))))


def _saving(runs: Sequence[Run], layers: Counter[str], overhead: float, lines_per_call: float) -> float:
    lines = sum(step.lines for step in runs[0].steps)
    saved = (len(runs) - 1) * lines - len(runs) * lines_per_call - overhead
    if saved <= 0:
        return 0
    modules = _modules_of(runs)
    varying = _varying(_columns(runs, modules))
    if len(varying) > _MOST_PARAMETERS:
        return 0
    named = sum(len(step.names) for step in runs[0].steps)
    is_whole_module = modules and all(layers[module] == named for module in modules)
    # A run that straddles two of the original's blocks shows by its many ends, and by settings that differ.
    options = sum(column[0].label != NAME for column in varying)
    ends = max(len(runs[0].inputs), 1) * len(runs[0].outputs)
    return saved * (_MODULE_BONUS if is_whole_module else 1) / (ends * (1 + options))


def calls_of_a_block(runs: Sequence[Run], lines: float) -> list[Step]:
    """One step for each of these runs, which have the same forms and wiring."""
    modules = _modules_of(runs)
    columns = _columns(runs, modules)
    varying = _varying(columns)
    settings = (c[0]._replace(value=Parameter(varying.index(c))) if c in varying else c[0] for c in columns)
    first = runs[0]
    steps = [replace(step, settings=tuple(itertools.islice(settings, len(step.settings)))) for step in first.steps]
    block = Block(steps, first.inputs, first.outputs, tuple(c[0] for c in varying), modules[0] if modules else None)
    calls = []
    for number, run in enumerate(runs):
        module = [Setting(NAME, modules[number])] if modules else []
        calls.append(Step(block, run.inputs, run.outputs, (*module, *(column[number] for column in varying)), lines))
    return calls
