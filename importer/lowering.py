"""Turning a graph's nodes into steps that call the helpers: the state that the ops under ``ops/`` share."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ttport.importer import layouts
from ttport.importer.blocks import NAME, Setting, Step
from ttport.importer.graph import Graph, Node, Shape
from ttport.importer.layouts import Layout, UnevenError
from ttport.importer.python_text import literal

IMAGE = 0  # the number of the model's input


class Form(NamedTuple):
    """A step's source. In ``call``, ``$0`` and so on are its inputs, and ``$layer`` is what ``build`` makes once.

    In ``build``, ``$scope`` is the layer's own, and ``$options`` are its other settings.
    """

    call: str
    build: str = ""
    kind: str = ""  # a word for the layer, where it has no name


class View(NamedTuple):
    """One of the graph's tensors, as it lies in a value on the device."""

    value: int
    shape: Shape
    layout: Layout
    pixels: tuple[int, int] | None = None  # the height and width, if the value is a FeatureMap


Op = Callable[["Lowering", Node], View | Sequence[View]]
OPS: dict[str, Op] = {}


def lowers(*names: str) -> Callable[[Op], Op]:
    def enter(function: Op) -> Op:
        OPS.update(dict.fromkeys(names, function))
        return function

    return enter


def option(label: str, value: object, default: object = None) -> Setting:
    """A keyword of a layer. A pair of equal sizes is written as one."""
    if isinstance(value, list | tuple) and len(set(value)) == 1 and label != "points":
        value = value[0]
    return Setting(label, literal(value), literal(default))


class Lowering:
    def __init__(self, graph: Graph, axes: str) -> None:
        self.graph = graph
        self.steps: list[Step] = []
        self.weights: dict[str, np.ndarray] = {}
        self.twins: dict[str, list[str]] = defaultdict(list)  # by layer: the graph's tensors that its calls give
        self.selections: dict[str, int] = {}  # the values that hold a top-k's indices, by the graph's name
        self.integers: set[str] = set()
        self.folds: dict[int, int] = {}  # by the value that a step gives: the squares that it could take its input in
        self._names_by_weight: dict[str, str] = {}
        self._known: dict[tuple[object, ...], int] = {}
        shape = graph.shapes[graph.image]
        groups = [[axes.index(axis) for axis in group if axis in axes] for group in ("N", "", "HW", "C")]
        pixels = shape[axes.index("H")], shape[axes.index("W")]
        self.views = {graph.image: View(IMAGE, shape, layouts.of_axes(shape, groups), pixels)}

    def emit(self, form: Form | str, *inputs: int, settings: Sequence[Setting] = ()) -> int:
        """The value that this step gives. A step that was taken before is not taken again."""
        form = Form(form) if isinstance(form, str) else form
        key = form, inputs, tuple(settings)
        if key not in self._known:
            self._known[key] = value = len(self.steps) + 1
            self.steps.append(Step(form, inputs, (value,), tuple(settings), lines=1.5 if form.build else 0.5))
        return self._known[key]

    def layer(self, node: Node, form: Form, x: int, weights: Mapping[str, np.ndarray], *options: Setting) -> int:
        weight = node.input(1).rstrip("'")
        name = self._stored(self._names_by_weight.setdefault(weight, _layer_name(node)), weights)
        self.twins[name].append(node.attributes.get("twin", node.output))
        return self.emit(form, x, settings=[Setting(NAME, name), *options])

    def constant(self, node: Node, values: np.ndarray) -> int:
        name = self._stored(f"{_path_of(node.name, with_op=True)}.constant", {"": values})
        return self.emit(Form("$layer", "$parent.constant($name)", "constant"), settings=[Setting(NAME, name)])

    def _stored(self, wanted: str, weights: Mapping[str, np.ndarray]) -> str:
        """Under that name, or a numbered one if that has other weights. A layer that runs again keeps its name."""
        name, number = wanted, 0
        while True:
            named = {f"{name}.{part}".rstrip("."): np.array(x, np.float32, order="C") for part, x in weights.items()}
            if all(np.array_equal(self.weights.get(key, x), x, equal_nan=True) for key, x in named.items()):
                has_other_bias = f"{name}.weight" in self.weights and (f"{name}.bias" in self.weights) != (
                    "bias" in weights
                )
                if not has_other_bias:
                    self.weights |= named
                    return name
            number += 1
            name = f"{wanted}_{number}"

    def view(self, name: str) -> View:
        return self.views[name]

    def tensor(self, view: View) -> int:
        """Its value as a tiled tensor."""
        return self.emit("$0.rows", view.value) if view.pixels else view.value

    def arranged(self, view: View, layout: Layout | None = None) -> View:
        """As a tensor in that layout, or by default with a dimension for each axis."""
        layout = layouts.of_axes(view.shape) if layout is None else layout
        try:
            needed = layouts.move(view.layout, layout)
        except UnevenError:
            return self.arranged(self.arranged(view), layout)
        value, shape = self.tensor(view), layouts.sizes(view.layout)
        if needed:
            value = self.emit(f"permute($0, {needed.order})", self._reshaped(value, shape, needed.shape))
            shape = tuple(needed.shape[dim] for dim in needed.order)
        return View(self._reshaped(value, shape, layouts.sizes(layout)), view.shape, layout)

    def _reshaped(self, value: int, shape: Shape, wanted: Shape) -> int:
        return value if shape == wanted else self.emit(f"ttnn.reshape($0, {wanted})", value)

    def operand(self, node: Node, name: str, layout: Layout, shape: Shape | None = None) -> int:
        """A tensor or a constant in that layout, with ``shape`` in place of its own if that has added ones."""
        shape = self.graph.shapes[name] if shape is None else shape
        if name in self.graph.constants:
            return self.constant(node, laid_out(self.graph.constants[name].reshape(shape), layout))
        return self.arranged(self.reshape(self.view(name), shape), layout).value

    def reshape(self, view: View, shape: Shape) -> View:
        try:
            return view._replace(shape=shape, layout=layouts.reshaped(view.layout, view.shape, shape))
        except UnevenError:
            flat = self.arranged(view, layouts.of_axes(view.shape))
            wanted = layouts.of_axes(shape)
            return View(self._reshaped(flat.value, layouts.sizes(flat.layout), layouts.sizes(wanted)), shape, wanted)

    def feature_map(self, view: View) -> int:
        """Of NCHW."""
        wanted, (batch, _, height, width) = layouts.of_map(view.shape), view.shape
        if view.pixels == (height, width) and view.layout == wanted:
            return view.value
        if groups := shuffled_groups(view):
            return self.picked_channels(view, groups, slice(None))
        return self.emit(f"FeatureMap($0, {batch}, {height}, {width})", self.arranged(view, wanted).value)

    def picked_channels(self, view: View, groups: int, part: slice) -> int:
        form = Form("$layer($0)", "PickChannels.of_shuffle(scope.device, $options)", "shuffle")
        start, stop, _ = part.indices(view.shape[1])
        options = [
            option("channels", view.shape[1]),
            option("groups", groups),
            option("start", start, 0),
            option("stop", stop),
        ]
        return self.emit(form, view.value, settings=options)

    def as_map(self, value: int, shape: Shape) -> View:
        return View(value, shape, layouts.of_map(shape), (shape[2], shape[3]))


def is_a_map_but_for_its_channels(view: View) -> bool:
    """Whether it is a feature map whose channels lie in any order."""
    is_of_images = len(view.shape) == 4 and view.pixels == view.shape[2:]
    return is_of_images and view.layout[:-1] == layouts.of_map(view.shape)[:-1]


def shuffled_groups(view: View) -> int | None:
    """If it is a channel shuffle of a feature map, of how many groups."""
    return view.layout[-1][0].size if is_a_map_but_for_its_channels(view) and len(view.layout[-1]) == 2 else None


def laid_out(values: np.ndarray, layout: Layout) -> np.ndarray:
    pieces = [piece for group in layout for piece in group]
    in_order = sorted(pieces, key=lambda piece: (piece.axis, -piece.step))
    cut = values.reshape([piece.size for piece in in_order])
    return cut.transpose([in_order.index(piece) for piece in pieces]).reshape(layouts.sizes(layout))


def _layer_name(node: Node) -> str:
    """That of the module which held its weights, as far as the file tells."""
    weight, bias = node.input(1).rstrip("'"), (node.attributes.get("bias") or node.input(2)).rstrip("'")
    if weight.endswith(".weight"):
        return _plain(weight.removesuffix(".weight"))
    if "/" not in node.name and bias.endswith(".bias") and node.op == "Linear":
        return _plain(bias.removesuffix(".bias"))
    return _path_of(node.name)


def _path_of(name: str, with_op: bool = False) -> str:
    """torch names a node /blocks/blocks.0/conv/Conv_1, for the module blocks.0.conv."""
    *modules, op = filter(None, name.split("/")) if name.strip("/") else ["layer"]
    kept = [part for part, inner in itertools.pairwise([*modules, ""]) if not inner.startswith(f"{part}.")]
    return _plain(".".join([*kept, op] if with_op or not kept else kept))


def _plain(name: str) -> str:
    return re.sub(r"\.+", ".", name).strip(".") or "layer"
