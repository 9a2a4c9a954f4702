"""A network with every shape known and every constant folded, and matching patterns in it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Union

import numpy as np

Shape = tuple[int, ...]
# A name binds a tensor, a number is a constant of that one value, and a tuple is an op with patterns for its inputs.
Pattern = Union[str, float, tuple["Pattern", ...]]  # noqa: UP007  # Python 3.10 cannot join a type with a string
_COMMUTATIVE = ("Add", "Mul")


class UnsupportedError(Exception):
    """Of one node. It says what of it cannot be ported."""


@dataclass
class Node:
    op: str
    name: str
    inputs: list[str]  # an optional one that is left out is ""
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def output(self) -> str:
        return self.outputs[0]

    def input(self, number: int) -> str:
        return self.inputs[number] if number < len(self.inputs) else ""


@dataclass
class Graph:
    nodes: list[Node]  # in the order of running; each depends on the image
    constants: dict[str, np.ndarray]
    shapes: dict[str, Shape]
    image: str
    outputs: list[str]
    opset: int
    makers: dict[str, Node] = field(default_factory=dict)
    users: dict[str, list[Node]] = field(default_factory=dict)

    def prune(self) -> None:
        """Drop the nodes that no output needs, and index the others. Call it after every change."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                kept.append(node)
                needed.update(node.inputs)
        self.nodes = kept[::-1]
        self.makers = {name: node for node in self.nodes for name in node.outputs}
        self.users = defaultdict(list)
        for node in self.nodes:
            for name in node.inputs:
                self.users[name].append(node)

    def add_constant(self, name: str, values: np.ndarray) -> str:
        while name in self.shapes:
            name += "'"
        self.constants[name], self.shapes[name] = values, values.shape
        return name

    def option(self, node: Node, attribute: str, number: int, default: Any = None) -> Any:
        """What older opsets give as an attribute, and newer ones as the input of this number."""
        name = node.input(number)
        if name and name not in self.constants:
            raise UnsupportedError(f"its {attribute} depends on the image")
        return self.constants[name].tolist() if name else node.attributes.get(attribute, default)

    def scalar(self, name: str) -> float | None:
        """The value of a constant that has only one."""
        values = self.constants.get(name)
        if values is None or not values.size or not (values == values.flat[0]).all():
            return None
        return float(values.flat[0])

    def has_one_use(self, name: str) -> bool:
        return len(self.users[name]) == 1 and name not in self.outputs

    def maker(self, name: str, *ops: str) -> Node | None:
        node = self.makers.get(name)
        return node if node and node.op in ops else None

    def match(self, name: str, *patterns: Pattern) -> dict[str, str] | None:
        """The tensors that the first fitting pattern binds. Each op of it binds its result too, under the op's name."""
        for pattern in patterns:
            for found in self._matches(name, pattern, {}):
                return found
        return None

    def _matches(self, name: str, pattern: Pattern, bound: dict[str, str]) -> Iterator[dict[str, str]]:
        if isinstance(pattern, str):
            if bound.get(pattern, name) == name:
                yield {**bound, pattern: name}
        elif not isinstance(pattern, tuple):
            value = self.scalar(name)
            if value is not None and math.isclose(value, pattern, rel_tol=1e-3):
                yield bound
        elif node := self.maker(name, str(pattern[0])):
            orders = [node.inputs, node.inputs[::-1]] if node.op in _COMMUTATIVE else [node.inputs]
            for inputs in orders:
                yield from self._all_match(inputs, pattern[1:], {node.op: name, **bound})

    def _all_match(
        self, names: list[str], patterns: tuple[Pattern, ...], bound: dict[str, str]
    ) -> Iterator[dict[str, str]]:
        if not patterns:
            yield bound
        elif names:
            for found in self._matches(names[0], patterns[0], bound):
                yield from self._all_match(names[1:], patterns[1:], found)
