"""Finding a model's static part, and running it once in ONNX Runtime to fold its constants and learn its shapes.

Unlike an optimiser, this keeps the nodes' names and order, which the port's source follows.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ttport.importer import onnx_file
from ttport.importer.folder import Feed
from ttport.importer.graph import Graph, Node
from ttport.importer.onnx_file import Model, NodeProto, Runtime, needed_for, onnx, part_of, reads
from ttport.rules.errors import BadInputError

_SELECTING = ("NonZero", "NonMaxSuppression", "Compress", "Unique", "If", "Loop", "EfficientNMS_TRT")
# Their later inputs decide the shape of their result.
_SHAPED_BY_INPUTS = ("TopK", "Slice", "Reshape", "Expand", "Tile")
# What a selection does to its inputs first. A cut before these leaves a few whole tensors, not one for each class.
_PREPARING = (
    *("Greater", "GreaterOrEqual", "Less", "Not", "And", "Cast", "Identity"),
    *("Gather", "Slice", "Split", "Squeeze", "Unsqueeze", "Reshape", "Flatten"),
)


@dataclass
class _Parts:
    """What each tensor depends on. All others are constants."""

    static: set[str]  # the image's values
    selected: set[str] = field(default_factory=set)  # those, and in its shape too

    @classmethod
    def of(cls, nodes: Iterable[NodeProto], image: str) -> "_Parts":
        parts = cls({image})
        for node in nodes:
            inputs = set(reads(node))
            has_varying_shape = node.op_type in _SHAPED_BY_INPUTS and parts.static.intersection(node.input[1:])
            is_varying = inputs & parts.static and node.op_type not in ("Shape", "Size")
            if inputs & parts.selected or has_varying_shape or (is_varying and node.op_type in _SELECTING):
                parts.selected.update(node.output)
            elif is_varying:
                parts.static.update(filter(None, node.output))
        return parts

    def __contains__(self, name: str) -> bool:
        return name in self.static or name in self.selected


class StaticPart(NamedTuple):
    model: Model  # with the branches that it takes written out
    nodes: list[NodeProto]
    outputs: list[str]
    selection: NodeProto | None  # the first node that was cut off because it selects by value


def static_part(model: Model, feed: Feed, outputs: Sequence[str] = ()) -> StaticPart:
    """It ends at ``outputs``, or else at the model's own, or before the selection that they depend on."""
    _take_known_branches(model, feed)
    nodes = list(model.graph.node)
    parts = _Parts.of(nodes, feed.image)
    for name in outputs:
        if name not in parts.static or name == feed.image:
            cause = "comes after a selection by value" if name in parts.selected else "is not computed from the image"
            raise BadInputError(f"{name!r} cannot be an output: it {cause}")
    wanted = list(outputs or (value.name for value in model.graph.output if value.name in parts))
    selection = [node for node in needed_for(nodes, wanted) if node.output[0] in parts.selected]
    if selection:
        before = {name for node in selection for name in reads(node) if name in parts.static}
        before = _before_preparation(nodes, before, parts) | parts.static.intersection(wanted)
        wanted = [name for node in nodes for name in node.output if name in before]
    if not wanted:
        raise BadInputError("no output of the model is computed from the image")
    kept = [node for node in needed_for(nodes, wanted) if node.output[0] in parts.static]
    return StaticPart(model, kept, list(dict.fromkeys(wanted)), selection[0] if selection else None)


def _before_preparation(nodes: Sequence[NodeProto], names: set[str], parts: _Parts) -> set[str]:
    for node in reversed(nodes):
        if node.op_type in _PREPARING and names.intersection(node.output):
            names = (names - set(node.output)) | parts.static.intersection(node.input)
    return names


def _take_known_branches(model: Model, feed: Feed) -> None:
    """Exporters ask of shapes with an If, which has one answer once the size is fixed."""
    while True:
        nodes = list(model.graph.node)
        parts = _Parts.of(nodes, feed.image)
        known = [node for node in nodes if node.op_type == "If" and node.input[0] not in parts]
        if not known:
            return
        conditions = [node.input[0] for node in known]
        answers = _run(model, feed, conditions)
        written = []
        for node in nodes:
            if node.op_type != "If" or node.input[0] not in answers:
                written.append(node)
                continue
            taken = "then_branch" if answers[node.input[0]].all() else "else_branch"
            branch = next(attribute.g for attribute in node.attribute if attribute.name == taken)
            model.graph.initializer.extend(branch.initializer)
            written += branch.node
            for inner, outer in zip(branch.output, node.output, strict=True):
                written.append(onnx.helper.make_node("Identity", [inner.name], [outer]))
        del model.graph.node[:]
        model.graph.node.extend(written)


def _run(model: Model, feed: Feed, outputs: Sequence[str], added: Sequence[NodeProto] = ()) -> dict[str, np.ndarray]:
    inputs = feed.arrays()
    return Runtime(part_of(model, inputs, outputs, nodes=[*model.graph.node, *added]), optimised=False)(inputs)


def _constants(model: Model, feed: Feed, names: set[str], added: Sequence[NodeProto] = ()) -> dict[str, np.ndarray]:
    """With the results of the ``added`` nodes."""
    found = {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer if x.name in names}
    found |= {name: values for name, values in feed.arrays().items() if name in names}
    computed = [*sorted(names - found.keys()), *(node.output[0] for node in added)]
    return found | (_run(model, feed, computed, added) if computed else {})


def traced(part: StaticPart, feed: Feed) -> Graph:
    varying = [name for node in part.nodes for name in node.output if name]
    read = {name for node in part.nodes for name in node.input if name}
    asking = [onnx.helper.make_node("Shape", [name], [f"the shape of {name}"]) for name in varying]
    found = _constants(part.model, feed, read - {feed.image, *varying}, asking)
    shapes = {name: tuple(found.pop(f"the shape of {name}").tolist()) for name in varying}
    constants = {name: x if x.dtype.kind in "iub" else x.astype(np.float32) for name, x in found.items()}
    shapes |= {name: values.shape for name, values in constants.items()} | {feed.image: feed.shape}
    opset = onnx_file.opset_of(part.model)
    graph = Graph([node_of(node) for node in part.nodes], constants, shapes, feed.image, list(part.outputs), opset)
    graph.prune()
    return graph


def node_of(node: NodeProto) -> Node:
    values = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    attributes = {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}
    op = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
    return Node(op, node.name or node.output[0], list(node.input), list(node.output), attributes)


def selection_of(part: StaticPart, feed: Feed) -> Model:
    """The rest of a model that was cut: from the static part's outputs to the model's own."""
    model = part.model
    nodes, outputs = list(model.graph.node), [value.name for value in model.graph.output]
    parts = _Parts.of(nodes, feed.image)
    rest = [node for node in needed_for(nodes, outputs, part.outputs) if node.output[0] in parts]
    outer = {name for node in nodes for name in node.output} | feed.others.keys()
    read = {name for node in rest for name in reads(node) if name in outer and name not in parts}
    examples: Mapping[str, np.ndarray] = _run(model, feed, part.outputs)
    return part_of(model, examples, outputs, _constants(model, feed, read))
