"""The table of ops. An entry holds all that the kit knows of an op, on any target; ``@op`` adds one."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypedDict, TypeVar

from typing_extensions import Unpack

from ttport.emulator.chip.mode import ComputeMode
from ttport.rules.calls import Call
from ttport.rules.catalogue import rules_of
from ttport.rules.platforms import Platform
from ttport.rules.rule import Rule

Arguments = dict[str, Any]  # ttnn's own, which may be real ttnn's objects
Options = Mapping[str, object]  # ttnn's names and defaults
Kind = Literal["compute", "upload", "download", "bookkeeping"]  # the last decides only where values lie
Function = TypeVar("Function", bound=Callable[..., object])

CORES: Options = {"sub_core_grids": None}
ELSEWHERE = "except on Blackhole with ttnn 0.76.0"  # where an op that calls ``warn_unless_recorded`` is inexact


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    function: Callable[..., Any]  # the emulator's; its parameters are those that are modelled
    aliases: tuple[str, ...] = ()
    kind: Kind = "compute"
    releases: str = ""  # a version specifier, if only some of ttnn's releases have it

    # The rest of ttnn's signature.
    output: str | None = None  # the argument into which the result is written, if it is given
    placement: Options = field(default_factory=dict)  # options that change no value
    unmodelled: Options = field(default_factory=dict)  # options that the emulator takes at their defaults only
    only_on: Mapping[str, Options] = field(default_factory=dict)  # options of some releases, by version specifier
    other_names: Mapping[str, str] = field(default_factory=dict)  # what overloads call the function's parameters
    overloads: Sequence[Callable[..., Arguments]] = ()  # each turns another order of arguments into the function's

    inexact: str = ""  # the forms that lack the device's bits; all others have them
    math: Callable[[Call, Platform], ComputeMode] | None = None  # the compute config, with ttnn's defaults resolved
    multiply_adds: Callable[[Call], int] | None = None  # the matrix unit's work
    frees: Callable[[Call], bool] | None = None  # whether the call frees its first argument
    is_fresh: bool = False  # whether its result is never a view, though ttnn may make it without a device op
    whole_mesh: bool = False  # otherwise it runs once for each chip's share of its tensors
    by_user: bool = False

    @property
    def rules(self) -> list[Rule]:
        return rules_of(self.name)

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @cached_property
    def positional(self) -> list[str]:
        return [name for name, given in self.parameters.items() if given.kind is given.POSITIONAL_OR_KEYWORD]

    @cached_property
    def defaults(self) -> Arguments:
        """Every argument, in order. A required one has ``Parameter.empty``."""
        defaults: Arguments = {name: given.default for name, given in self.parameters.items()}
        if self.output:
            defaults.setdefault(self.output, None)
        return defaults | dict(self.placement) | self.at_defaults_only

    @cached_property
    def at_defaults_only(self) -> Arguments:
        """The options that are not modelled, on any release."""
        of_some = {name: default for options in self.only_on.values() for name, default in options.items()}
        return {
            name: default for name, default in (of_some | dict(self.unmodelled)).items() if name not in self.parameters
        }

    @cached_property
    def required(self) -> set[str]:
        return {name for name, default in self.defaults.items() if default is inspect.Parameter.empty}

    def bind(self, positional: Sequence[object], named: Mapping[str, object]) -> Arguments:
        """Every argument by the function's name for it. Options that the table lacks are kept, for the caller."""
        if self.by_user:
            return {"arguments": positional, "options": named}
        if self.other_names:
            named = {self.other_names.get(name, name): value for name, value in named.items()}
        given = dict(zip(self.positional, positional, strict=False), **named)
        fits = len(given) == len(positional) + len(named) and self.required <= given.keys()
        if fits and given.keys() <= self.defaults.keys():
            return self.defaults | given
        for overload in self.overloads:
            try:
                inspect.signature(overload).bind(*positional, **named)
            except TypeError:
                continue
            return self.defaults | overload(*positional, **named)
        if fits:
            return self.defaults | given
        raise TypeError(f"ttnn.{self.name}(): incompatible function arguments; it takes {', '.join(self.defaults)}")


class Facts(TypedDict, total=False):
    """The fields of ``Op`` that ``@op`` takes."""

    aliases: tuple[str, ...]
    kind: Kind
    releases: str
    output: str
    placement: Options
    unmodelled: Options
    only_on: Mapping[str, Options]
    other_names: Mapping[str, str]
    overloads: Sequence[Callable[..., Arguments]]
    inexact: str
    math: Callable[[Call, Platform], ComputeMode]
    multiply_adds: Callable[[Call], int]
    frees: Callable[[Call], bool]
    is_fresh: bool
    whole_mesh: bool
    by_user: bool


OPS: dict[str, Op] = {}  # by every name


def op(name: str | None = None, **facts: Unpack[Facts]) -> Callable[[Function], Function]:
    """Enter a function in the table, by default under its own name. Other ops go on calling it as it is."""

    def enter(function: Function) -> Function:
        entry = Op(name or function.__name__, function, **facts)
        OPS.update(dict.fromkeys((entry.name, *entry.aliases), entry))
        return function

    return enter


def built_in_ops() -> list[Op]:
    return [entry for name, entry in sorted(OPS.items()) if name == entry.name and not entry.by_user]


def names_of(kind: Kind) -> list[str]:
    return [entry.name for entry in built_in_ops() if entry.kind == kind]
