"""Recording a port's frame: each op, the calls that it was made in, and the tensors that were there before."""

import ast
import contextlib
import functools
import itertools
import linecache
import re
import sys
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

import ttport.emulator as emulator
from ttport.common.executor import Executor
from ttport.common.feature_map import FeatureMap
from ttport.common.scope import Layer, Stage
from ttport.common.tensors import download
from ttport.emulator.nesting import find_nested, map_nested
from ttport.emulator.table import OPS, Arguments
from ttport.emulator.tensor import Tensor
from ttport.models.port import Arrays, Port
from ttport.rules.calls import Call
from ttport.rules.catalogue import BY_ID
from ttport.rules.errors import BadInputError
from ttport.targets import Device
from ttport.targets.calls import intercepted
from ttport.targets.source_lines import is_model_code

INPUT = 0  # the number of the image's value


class Invocation(NamedTuple):
    function: str
    serial: int


class Value(NamedTuple):
    """In an op's arguments: a tensor that the frame made."""

    number: int


class Traced(NamedTuple):
    op: str
    arguments: Arguments  # with a Value for each such tensor. The others are weights
    results: tuple[int, ...]
    is_tuple: bool
    within: tuple[Invocation, ...]  # from the outermost
    avoids: str  # the id of a rule, if it is part of a workaround


@dataclass
class Trace:
    image: Tensor  # on the host, as it is uploaded
    in_dram: bool = False
    ops: list[Traced] = field(default_factory=list)
    layers: dict[Invocation, str] = field(default_factory=dict)
    on_host: dict[int, Tensor] = field(default_factory=dict)  # what ttnn made a convolution's weights from, by their id
    outputs: dict[str, int] = field(default_factory=dict)
    values: Arrays = field(default_factory=dict)  # of the outputs
    stages: tuple[str, ...] = ()  # the outputs that are there for the PCC test alone


def trace(port: Port, device: Device, pixels: np.ndarray, in_dram: bool) -> Trace:
    """On the emulator or on shadow. It is of the second frame, as the first prepares the weights.

    The outputs include the stages that the port has a tolerance for.
    """
    recorder, stages = _Recorder(), {}

    def observe(name: str, value: Stage) -> None:
        if name in port.tolerances:
            stages[name] = value.images() if isinstance(value, FeatureMap) else value

    run = Executor(port.build(device, None, observe, recorder.note_layer), device, port, in_dram)
    inputs = run.upload(pixels)
    found = recorder.trace = Trace(_emulated(inputs.images.stored))
    with intercepted(emulator, recorder.note_weights, ["conv2d"]):
        run(inputs)
    stages.clear()
    recorder.numbered(found.image)
    with intercepted(emulator, recorder.note_op), recorder.following_calls():
        outputs = run(inputs)
    for name, tensor in (outputs | stages).items():
        value = recorder.value_of(_emulated(tensor))
        if not isinstance(value, Value):
            raise BadInputError(f"the output {name!r} does not depend on the image")
        found.outputs[name], found.values[name] = value.number, download(tensor)
    found.in_dram, found.stages = run.in_dram, tuple(stages)
    return found


def _emulated(tensor: Any) -> Tensor:
    found: Tensor = getattr(tensor, "emulated", tensor)
    return found


class _Recorder:
    """It holds no tensor that the frame makes, which would keep that in L1."""

    trace: Trace

    def __init__(self) -> None:
        self._made: dict[int, tuple[weakref.ref[Tensor], int]] = {}
        self._numbers, self._serials = itertools.count(INPUT), itertools.count()
        self._stack: list[tuple[int, Invocation]] = []  # with each frame's id

    def numbered(self, tensor: Tensor) -> int:
        self._made[id(tensor)] = weakref.ref(tensor), next(self._numbers)
        return self._made[id(tensor)][1]

    def value_of(self, tensor: Tensor) -> Value | Tensor:
        made, number = self._made.get(id(tensor), (lambda: None, 0))
        return Value(number) if made() is tensor else tensor

    def note_weights(self, call: Call) -> None:
        if call["return_weights_and_bias"]:
            for prepared, given in zip(call.result[-1], (call["weight_tensor"], call["bias_tensor"]), strict=True):
                if given is not None and given.device() is None:
                    self.trace.on_host[id(prepared)] = given

    def note_layer(self, layer: Layer, _: Stage) -> None:
        for _frame, invocation in self._stack[-1:]:
            if not invocation.function.endswith("tap"):
                self.trace.layers[invocation] = layer.name

    def note_op(self, call: Call) -> None:
        if OPS[call.op].kind == "download" or OPS[call.op].by_user:
            raise BadInputError(f"the port calls {call.op} within a frame, which plain ttnn code could not do the same")
        arguments = map_nested(self.value_of, dict(call.arguments), Tensor)
        result = call.first_result if call.op == "conv2d" else call.result
        results = tuple(map(self.numbered, find_nested(result, Tensor)))
        within = tuple(invocation for _, invocation in self._stack)
        is_tuple = isinstance(result, tuple | list)
        self.trace.ops.append(Traced(call.op, arguments, results, is_tuple, within, _avoided(sys._getframe())))

    @contextlib.contextmanager
    def following_calls(self) -> Iterator[None]:
        def follow(frame: FrameType, event: str, _: object) -> None:
            if event == "call" and _is_followed(frame.f_code):
                name = getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
                self._stack.append((id(frame), Invocation(name, next(self._serials))))
            elif event == "return" and self._stack and self._stack[-1][0] == id(frame):
                self._stack.pop()

        before = sys.getprofile()
        sys.setprofile(follow)
        try:
            yield
        finally:
            sys.setprofile(before)


@functools.cache
def _is_followed(code: CodeType) -> bool:
    return not code.co_name.startswith("<") and is_model_code(Path(code.co_filename))


def _avoided(innermost: FrameType) -> str:
    """The rule that a comment names, in the nearest running statement that has one."""
    frame: FrameType | None = innermost
    while frame:
        if _is_followed(frame.f_code) and (rule := _workarounds(frame.f_code.co_filename).get(frame.f_lineno)):
            return rule
        frame = frame.f_back
    return ""


@functools.cache
def _workarounds(file: str) -> dict[int, str]:
    """By line. A comment "avoids RULE" covers its statement or, on an ``if``, that branch."""
    lines = linecache.getlines(file)
    named = {number: re.search(r"#.*avoids ([a-z0-9-]+)", line) for number, line in enumerate(lines, 1)}
    rules = {number: found[1] for number, found in named.items() if found and found[1] in BY_ID}
    covered: dict[int, str] = {}
    for node in ast.walk(ast.parse("".join(lines))) if rules else ():
        if isinstance(node, ast.If) and node.lineno in rules:
            covered |= dict.fromkeys(
                range(node.body[0].lineno, (node.body[-1].end_lineno or 0) + 1), rules[node.lineno]
            )
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.Return | ast.Expr):
            own = range(node.lineno, (node.end_lineno or 0) + 1)
            covered |= {line: rules[number] for number in own if number in rules for line in own}
    return covered
