"""From a model's static part to a program of helper calls, with its weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

import ttport.importer.ops  # noqa: F401  (it fills the table)
from ttport.common.text import printable
from ttport.importer import layouts, patterns
from ttport.importer.blocks import NAME, Block, pruned
from ttport.importer.folder import Feed
from ttport.importer.graph import Graph, Node, UnsupportedError
from ttport.importer.lowering import IMAGE, OPS, Lowering, View
from ttport.importer.tracing import StaticPart, node_of, traced
from ttport.rules.errors import BadInputError

_REWRITTEN = ("Relu", "LeakyRelu", "Sigmoid", "HardSwish")  # these always become an Activation
_GAIN_FOR_BYTES = 0.15  # trained networks for 0..255 have under 0.1, and those for smaller values over 0.4


@dataclass(frozen=True)
class Program:
    block: Block
    output_names: list[str]  # of the block's outputs
    output_shapes: Mapping[str, tuple[int, ...]]  # of the model's own
    selections: list[str]  # the further outputs: each top-k's indices, for comparing with the original
    weights: Mapping[str, np.ndarray]
    twins: Mapping[str, list[str]]
    input_fold: int
    takes_bytes: bool  # its first filters are so small that they seem made for pixels from 0 to 255


def lowered(part: StaticPart, feed: Feed) -> Program:
    """Every node that cannot be ported is listed in one error."""
    try:
        graph = traced(part, feed)
    except BadInputError:  # ONNX Runtime may lack an operator too
        nodes = map(node_of, part.nodes)
        _refuse([(node, "") for node in nodes if node.op not in OPS and node.op not in _REWRITTEN])
        raise
    patterns.rewrite(graph)
    lowering = Lowering(graph, feed.axes)
    _refuse([fault for node in graph.nodes for fault in _lower(lowering, node)])
    results = {name: lowering.arranged(lowering.view(name)).value for name in graph.outputs}
    selections = [name for name in lowering.selections if name not in results]
    results |= {name: lowering.selections[name] for name in selections}
    steps = pruned(lowering.steps, list(results.values()))
    layers = {setting.value for step in steps for setting in step.settings if setting.label == NAME}
    takers = [step.outputs[0] for step in steps if IMAGE in step.inputs]
    return Program(
        block=Block(steps, (IMAGE,), tuple(results.values())),
        output_names=list(results),
        output_shapes={name: graph.shapes[name] for name in graph.outputs},
        selections=list(lowering.selections),
        weights={name: x for name, x in lowering.weights.items() if {name, name.rpartition(".")[0]} & layers},
        twins=dict(lowering.twins),
        input_fold=lowering.folds.get(takers[0], 1) if len(takers) == 1 else 1,
        takes_bytes=_first_gain(graph) < _GAIN_FOR_BYTES,
    )


def _first_gain(graph: Graph) -> float:
    """The mean length of the filters of a convolution that takes the pixels as they are, or 1 if there is none."""
    node = graph.nodes[1 if graph.nodes[0].op == "SpaceToDepth" and len(graph.nodes) > 1 else 0]
    if node.op != "Conv":
        return 1.0
    filters = graph.constants[node.inputs[1]]
    return float(np.linalg.norm(filters.reshape(len(filters), -1), axis=1).mean())


def _lower(lowering: Lowering, node: Node) -> list[tuple[Node, str]]:
    """The fault, if it has one. Its outputs then get stand-ins, so that the later nodes are checked too."""
    graph, faults = lowering.graph, []
    try:
        if node.op not in OPS:
            raise UnsupportedError
        if not all(graph.shapes[node.output]):
            raise UnsupportedError("its result is empty")
        found = OPS[node.op](lowering, node)
        views = [found] if isinstance(found, View) else list(found)
    except UnsupportedError as error:
        faults.append((node, str(error)))
        views = [_stand_in(graph, name) for name in node.outputs if name]
    lowering.views.update(zip(node.outputs, views, strict=False))
    if node.op != "Cast" and node.inputs[0] in lowering.integers:
        lowering.integers.add(node.output)
    return faults


def _stand_in(graph: Graph, name: str) -> View:
    return View(IMAGE, graph.shapes[name], layouts.of_axes(graph.shapes[name]))


def _refuse(faults: Sequence[tuple[Node, str]]) -> None:
    by_cause: dict[str, list[str]] = {}
    for node, cause in faults:
        by_cause.setdefault(f"{node.op}, as {cause}" if cause else node.op, []).append(repr(node.name))
    if by_cause:
        lines = [printable(f"  {cause}: {', '.join(names)}") for cause, names in by_cause.items()]
        advice = "Change them in the original, or end the port earlier with --output."
        raise BadInputError("\n".join([f"{len(faults)} nodes cannot be ported:", *lines, advice])) from None
