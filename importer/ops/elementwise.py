"""Elementwise operators. They work in whichever layout their largest operand has. Integers and truths are float32."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from ttport.importer import layouts
from ttport.importer.graph import Node, Shape, UnsupportedError
from ttport.importer.layouts import Layout
from ttport.importer.lowering import Form, Lowering, View, laid_out, lowers
from ttport.importer.patterns import batch_norm_as_affine
from ttport.importer.python_text import literal

_UNARY = {
    **{op: f"ttnn.{op.lower()}($0)" for op in ("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Mish", "Neg")},
    **{op: f"ttnn.{op.lower()}($0)" for op in ("Reciprocal", "Round", "Sign", "Sin", "Softplus", "Sqrt", "Tanh")},
    "Not": "ttnn.eq($0, 0.0)",
}
_BINARY = {
    "Add": "$0 + $1",
    "Sub": "$0 - $1",
    "Mul": "$0 * $1",
    "Div": "ttnn.divide($0, $1)",
    "Pow": "ttnn.pow($0, $1)",
    "Max": "ttnn.maximum($0, $1)",
    "Min": "ttnn.minimum($0, $1)",
    "Sum": "$0 + $1",
    "And": "$0 * $1",
    "Or": "ttnn.maximum($0, $1)",
    "Xor": "ttnn.ne($0, $1)",
    "Equal": "ttnn.eq($0, $1)",
    "Greater": "ttnn.gt($0, $1)",
    "GreaterOrEqual": "ttnn.ge($0, $1)",
    "Less": "ttnn.lt($0, $1)",
    "LessOrEqual": "ttnn.le($0, $1)",
}
# With a number as the first operand, which ttnn takes as the second only.
_REVERSED = {
    "Sub": "$0 * -1.0 + $1",
    "Div": "ttnn.reciprocal($0) * $1",
    "Greater": _BINARY["Less"],
    "GreaterOrEqual": _BINARY["LessOrEqual"],
    "Less": _BINARY["Greater"],
    "LessOrEqual": _BINARY["GreaterOrEqual"],
}
_POWERS = {2.0: "ttnn.square($0)", 0.5: "ttnn.sqrt($0)", -1.0: "ttnn.reciprocal($0)", -0.5: "ttnn.rsqrt($0)"}
_BOOL, _FLOATS = 9, (1, 10, 11, 16)  # ONNX's numbers for them


def number(value: float) -> str:
    """With no more digits than float32 needs."""
    return literal(float(str(np.float32(value))))


def mapped(lowering: Lowering, view: View, template: str) -> View:
    """A feature map stays one, and stays where it lies."""
    if view.pixels:
        template = f"$0.with_tiles({template.replace('$0', '$0.tiles')})"
    return view._replace(value=lowering.emit(template, view.value))


@lowers(*_UNARY)
def _unary(lowering: Lowering, node: Node) -> View:
    return mapped(lowering, lowering.view(node.inputs[0]), _UNARY[node.op])


@lowers("IsNaN")
def _is_nan(lowering: Lowering, node: Node) -> View:
    if lowering.graph.maker(node.inputs[0], "Softmax"):
        raise UnsupportedError("it looks for rows that a mask hides whole, where the device's softmax gives no NaN")
    return mapped(lowering, lowering.view(node.inputs[0]), "ttnn.ne($0, $0)")


@lowers("IsInf")
def _is_infinite(lowering: Lowering, node: Node) -> View:
    signs = {"detect_negative": -math.inf, "detect_positive": math.inf}
    tests = [f"ttnn.eq($0, {number(value)})" for name, value in signs.items() if node.attributes.get(name, 1)]
    return mapped(lowering, lowering.view(node.inputs[0]), " + ".join(tests) or "ttnn.gt($0, $0)")


@lowers("Activation")
def _activation(lowering: Lowering, node: Node) -> View:
    name, *slope = np.atleast_1d(np.array(node.attributes["choice"], object))
    return mapped(lowering, lowering.view(node.inputs[0]), f"ttnn.{name}({', '.join(['$0', *map(number, slope)])})")


@lowers("HardSigmoid")
def _hard_sigmoid(lowering: Lowering, node: Node) -> View:
    slope, middle = number(node.attributes.get("alpha", 0.2)), number(node.attributes.get("beta", 0.5))
    return mapped(lowering, lowering.view(node.inputs[0]), f"ttnn.clamp($0 * {slope} + {middle}, 0.0, 1.0)")


@lowers("Elu")
def _elu(lowering: Lowering, node: Node) -> View:
    alpha = number(node.attributes.get("alpha", 1))
    return mapped(lowering, lowering.view(node.inputs[0]), f"ttnn.elu($0, alpha={alpha})")


@lowers("Gelu")
def _gelu_by_tanh(lowering: Lowering, node: Node) -> View:
    inner = f"ttnn.square($0) * {number(0.044715 * math.sqrt(8 / math.pi))} + {number(math.sqrt(8 / math.pi))}"
    return mapped(lowering, lowering.view(node.inputs[0]), f"ttnn.sigmoid(({inner}) * $0) * $0")


@lowers("Clip")
def _clip(lowering: Lowering, node: Node) -> View:
    low = np.ravel(lowering.graph.option(node, "min", 1, -math.inf))[0]
    high = np.ravel(lowering.graph.option(node, "max", 2, math.inf))[0]
    return mapped(lowering, lowering.view(node.inputs[0]), f"ttnn.clamp($0, {number(low)}, {number(high)})")


@lowers("Cast")
def _cast(lowering: Lowering, node: Node) -> View:
    view, wanted = lowering.view(node.inputs[0]), node.attributes["to"]
    if wanted in _FLOATS:
        return view
    is_whole = node.inputs[0] in lowering.integers
    lowering.integers.add(node.output)
    if wanted == _BOOL:
        return mapped(lowering, view, "ttnn.ne($0, 0.0)")
    return view if is_whole else mapped(lowering, view, _toward_zero("ttnn.abs($0)"))


def _toward_zero(magnitude: str) -> str:
    return f"ttnn.floor({magnitude}) * (ttnn.ge($0, 0.0) * 2.0 - 1.0)"


def _of_whole_numbers(lowering: Lowering, node: Node) -> View:
    """Half a unit more keeps a rounded quotient from falling under a whole one."""
    divisor = lowering.graph.scalar(node.inputs[1])
    if divisor is None or divisor <= 0 or node.attributes.get("fmod"):
        raise UnsupportedError("whole numbers are divided only by a positive constant")
    view, inverse = lowering.view(node.inputs[0]), number(1 / divisor)
    if node.op == "Mod":
        return mapped(lowering, view, f"$0 - ttnn.floor(($0 + 0.5) * {inverse}) * {number(divisor)}")
    return mapped(lowering, view, _toward_zero(f"(ttnn.abs($0) + 0.5) * {inverse}"))


@lowers(*_BINARY, "Mod")
def _binary(lowering: Lowering, node: Node) -> View:
    graph, shape = lowering.graph, lowering.graph.shapes[node.output]
    if node.op == "Mod" or (node.op == "Div" and node.inputs[0] in lowering.integers):
        return _of_whole_numbers(lowering, node)
    if len(node.inputs) != 2:
        calls = functools.reduce(
            lambda done, n: _BINARY[node.op].replace("$1", f"${n}").replace("$0", done),
            range(1, len(node.inputs)),
            "$0",
        )
        return combined(lowering, node, calls, node.inputs)
    first, second = node.inputs
    for name, other, is_reversed in ((second, first, False), (first, second, True)):
        value = graph.scalar(name)
        if (
            value is not None
            and math.prod(graph.shapes[other]) == math.prod(shape)
            and not (is_reversed and node.op == "Pow")
        ):
            return _with_a_number(lowering, node.op, lowering.reshape(lowering.view(other), shape), value, is_reversed)
    views = [lowering.views[name] for name in node.inputs if name in lowering.views]
    if node.op == "Add" and len(views) == 2 and views[0][1:] == views[1][1:] and views[0].pixels:
        return views[0]._replace(value=lowering.emit("add($0, $1)", views[0].value, views[1].value))
    return combined(lowering, node, _BINARY[node.op], node.inputs)


def _with_a_number(lowering: Lowering, op: str, view: View, value: float, is_reversed: bool) -> View:
    if view.pixels and value and (op == "Add" or (op == "Sub" and not is_reversed)):
        return view._replace(
            value=lowering.emit(f"shifted($0, {number(value if op == 'Add' else -value)})", view.value)
        )
    template = _REVERSED.get(op, _BINARY[op]) if is_reversed else _BINARY[op]
    if op == "Div" and not is_reversed and value:
        template, value = _BINARY["Mul"], 1 / value
    if op == "Pow":
        template = _POWERS.get(value, template)
    template = template.replace("$1", number(value)).removesuffix(" * 1.0")
    return view if template in ("$0", "$0 + 0.0", "$0 - 0.0") else mapped(lowering, view, template)


@lowers("Where")
def _where(lowering: Lowering, node: Node) -> View:
    return combined(lowering, node, "ttnn.where($0, $1, $2)", node.inputs)


@lowers("PRelu")
def _prelu(lowering: Lowering, node: Node) -> View:
    return combined(lowering, node, "ttnn.relu($0) + ttnn.minimum($0, 0.0) * $1", node.inputs)


@lowers("BatchNormalization")
def _batch_norm(lowering: Lowering, node: Node) -> View:
    """One that follows no layer."""
    graph = lowering.graph
    trailing = [1] * (len(graph.shapes[node.output]) - 2)
    terms = [graph.add_constant(node.name, x.reshape(-1, *trailing)) for x in batch_norm_as_affine(graph, node)]
    return combined(lowering, node, "$0 * $1 + $2", [node.inputs[0], *terms])


def combined(lowering: Lowering, node: Node, template: str, names: Sequence[str]) -> View:
    """Operands that broadcast to the node's shape."""
    graph, shape = lowering.graph, lowering.graph.shapes[node.output]
    shapes = {name: (1,) * (len(shape) - len(graph.shapes[name])) + graph.shapes[name] for name in names}
    varying = [name for name in names if name not in graph.constants]
    whole = [lowering.reshape(lowering.view(name), shape) for name in varying if shapes[name] == shape]
    layout = whole[0].layout if whole else layouts.of_axes(shape)
    for name in varying:
        layout = _apart(layout, _spread_axes(shapes[name], shape))
    operands = []
    for name in names:
        spread = _spread_axes(shapes[name], shape)
        if name in varying:
            operands.append(lowering.operand(node, name, _thinned(layout, spread), shapes[name]))
        else:
            operands.append(lowering.constant(node, _spread_constant(graph.constants[name], shape, layout, spread)))
    value = lowering.emit(Form(template), *operands)
    if whole and whole[0].pixels and layout == whole[0].layout:
        return whole[0]._replace(value=lowering.emit("$0.holding($1)", whole[0].value, value))
    return View(value, shape, layout)


def _spread_axes(own: Shape, shape: Shape) -> set[int]:
    return {axis for axis, size in enumerate(shape) if own[axis] != size}


def _apart(layout: Layout, axes: set[int]) -> Layout:
    """So that each dimension is of those axes or of others, as ttnn broadcasts whole dimensions."""
    runs = [[tuple(run) for _, run in itertools.groupby(group, lambda p: p.axis in axes)] or [()] for group in layout]
    return layouts.tidy(itertools.chain.from_iterable(runs))


def _thinned(layout: Layout, axes: set[int]) -> Layout:
    return tuple(tuple(piece for piece in group if piece.axis not in axes) for group in layout)


def _spread_constant(values: np.ndarray, shape: Shape, layout: Layout, axes: set[int]) -> np.ndarray:
    """It is repeated only along dimensions in which it also varies."""
    whole = laid_out(np.broadcast_to(values, shape), layout)
    return whole[tuple(slice(1) if all(p.axis in axes for p in group) else slice(None) for group in layout)]
