"""A program as plain data: drawing one from a seed, running it, and the simpler ones near it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ttport.probes.hunt import layers, movement, pointwise  # noqa: F401  # they fill the table of steps
from ttport.probes.hunt.state import State
from ttport.probes.hunt.steps import KINDS, SHARDS, Value
from ttport.probes.kit.rig import Outcome, Rig

Options = Mapping[str, Value]
Choices = Mapping[str, tuple[Value, ...]]
TOLERANCE = 0.25  # four layers at LoFi in bfloat8_b stay under it, and garbage does not
_LENGTHS = (1, 1, 2, 2, 3, 4)
_INPUT: Choices = {
    "image": ((1, 4, 8), (1, 8, 8), (1, 7, 7), (2, 6, 10), (1, 12, 16), (1, 13, 9)),
    "channels": (32, 3, 16, 24, 64, 64, 96, 128, 200, 256),
    "is_flat": (True, True, True, False),
    "form": ("bfloat16 tile", "bfloat16 tile", "bfloat8_b tile", "bfloat8_b tile", "bfloat16 row_major"),
    "place": ("DRAM",) * 5 + ("L1",) * 4 + SHARDS,
}


@dataclass(frozen=True)
class Step:
    kind: str
    options: Options

    def __str__(self) -> str:
        return _described(self.kind, self.options, KINDS[self.kind].choices)


@dataclass(frozen=True)
class Program:
    seed: int  # of its values
    input: Options
    steps: tuple[Step, ...]

    def __str__(self) -> str:
        """It leaves out each option that has its plainest value."""
        return " > ".join([f"{self.seed}: {_described('input', self.input, _INPUT)}", *map(str, self.steps)])


def _described(name: str, options: Options, choices: Choices) -> str:
    shown = [f"{option}={value}" for option, value in options.items() if value != choices[option][0]]
    return f"{name}({', '.join(shown)})"


def drawn(seed: int) -> Program:
    random = np.random.RandomState(seed)  # its stream never changes

    def options(choices: Choices) -> Options:
        return {option: values[random.randint(len(values))] for option, values in choices.items()}

    kinds = [name for name in sorted(KINDS) for _ in range(KINDS[name].weight)]
    chosen = random.choice(kinds, random.choice(_LENGTHS)).tolist()
    return Program(seed, options(_INPUT), tuple(Step(kind, options(KINDS[kind].choices)) for kind in chosen))


def plainest(given: Options, kind: str, options: Options) -> Program:
    """One step on an input. Each option that is not given has its plainest value."""

    def filled(some: Options, choices: Choices) -> Options:
        return {option: values[0] for option, values in choices.items()} | dict(some)

    return Program(0, filled(given, _INPUT), (Step(kind, filled(options, KINDS[kind].choices)),))


def run(t: Rig, program: Program) -> Outcome:
    state = _uploaded(Rig(t.device, str(program.seed)), **program.input)  # type: ignore[arg-type]  # as _INPUT has them
    for step in program.steps:
        state = KINDS[step.kind].function(state, **step.options)
    return state.tensor, state.reference


def _uploaded(t: Rig, image: tuple[int, ...], channels: int, is_flat: bool, form: str, place: str) -> State:
    values = t.normal(*image, channels)
    if is_flat:
        values = values.reshape(1, 1, -1, channels)
    state = State(t, t.up(values, *form.split()), values, image)
    return state if place == "DRAM" else movement.move(state, place)


def shrunk(program: Program, showing_it: Callable[[Sequence[Program]], Iterator[Program]]) -> Program:
    """The simplest one that still shows a finding. ``showing_it`` yields those of some programs that do."""
    while candidates := list(simpler(program)):
        found = next(showing_it(candidates), None)
        if found is None:
            break
        program = found
    return program


def simpler(program: Program) -> Iterator[Program]:
    """Each program with one step fewer, and then each with one option at its plainest."""
    steps = program.steps
    for index in reversed(range(len(steps))):
        yield replace(program, steps=steps[:index] + steps[index + 1 :])
    for options in _plainer(program.input, _INPUT):
        yield replace(program, input=options)
    for index, step in enumerate(steps):
        for options in _plainer(step.options, KINDS[step.kind].choices):
            yield replace(program, steps=(*steps[:index], Step(step.kind, options), *steps[index + 1 :]))


def _plainer(options: Options, choices: Choices) -> Iterator[Options]:
    for option, (plainest, *_) in choices.items():
        if options[option] != plainest:
            yield {**options, option: plainest}
