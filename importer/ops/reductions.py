"""Sums, means, extremes and softmax."""

import math

import numpy as np

from ttport.importer import layouts
from ttport.importer.graph import Node
from ttport.importer.lowering import Lowering, View, lowers
from ttport.importer.ops.elementwise import number


def _axes(lowering: Lowering, node: Node, rank: int) -> list[int]:
    if node.op.startswith("Global"):
        return list(range(2, rank))
    given = lowering.graph.option(node, "axes", 1)
    if not given:
        return [] if node.attributes.get("noop_with_empty_axes") else list(range(rank))
    return sorted(axis % rank for axis in given)


@lowers("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2", "GlobalAveragePool", "GlobalMaxPool")
def _reduce(lowering: Lowering, node: Node) -> View:
    view, shape = lowering.view(node.inputs[0]), lowering.graph.shapes[node.output]
    axes = _axes(lowering, node, len(view.shape))
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(view.shape))
    if node.op in ("ReduceMean", "GlobalAveragePool") and len(kept) == 4 and axes == [2, 3]:
        means = lowering.emit("global_avg_pool($0)", lowering.feature_map(view))
        return lowering.reshape(lowering.as_map(means, kept), shape)
    count, mean = number(math.prod(view.shape[axis] for axis in axes)), "ttnn.mean($0, -1, keepdim=True)"
    calls = {
        "ReduceSum": f"{mean} * {count}",  # ttnn's sum keeps 11 bits of float32, and its mean all of them
        "ReduceL2": f"ttnn.sqrt({mean.replace('$0', 'ttnn.square($0)')} * {count})",
        "ReduceMax": "top_values($0)",
        "GlobalMaxPool": "top_values($0)",
        "ReduceMin": "top_values($0, largest=False)",
    }
    rows = lowering.arranged(view, layouts.ending_with(view.layout, view.shape, axes))
    value = lowering.emit(calls.get(node.op, mean), rows.value)
    return lowering.reshape(View(value, kept, (*rows.layout[:-1], ())), shape)


@lowers("Softmax", "LogSoftmax")
def _softmax(lowering: Lowering, node: Node) -> View:
    """Before opset 13 it runs over all axes from its own on."""
    view, is_old = lowering.view(node.inputs[0]), lowering.graph.opset < 13
    first = node.attributes.get("axis", 1 if is_old else -1) % len(view.shape)
    axes = range(first, len(view.shape) if is_old else first + 1)
    rows = lowering.arranged(view, layouts.ending_with(view.layout, view.shape, axes))
    if node.op == "Softmax" and layouts.sizes(rows.layout)[-1] == 2:
        # A sigmoid keeps scores near 1 apart, where softmax would round them together and change what NMS keeps.
        logits = [lowering.emit(f"narrow($0, -1, {column}, 1)", rows.value) for column in (1, 0)]
        lead = lowering.emit("$0 - $1", *logits)
        signs = lowering.constant(node, np.array([-1, 1]).reshape(1, 1, 1, 2))
        return rows._replace(value=lowering.emit("ttnn.sigmoid($0 * $1)", lead, signs))
    call = "softmax_of_scores($0)" if node.op == "Softmax" else "ttnn.log(softmax_of_scores($0))"
    return rows._replace(value=lowering.emit(call, rows.value))
