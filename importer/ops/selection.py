"""Top-k, and picking by indices that the network computes. Those are whole float32 numbers."""

import math

import numpy as np

from ttport.common.topk import MAX_K
from ttport.importer import layouts
from ttport.importer.graph import Node, Shape, UnsupportedError
from ttport.importer.lowering import Form, Lowering, View, lowers, option
from ttport.importer.ops.elementwise import mapped
from ttport.importer.ops.movement import gathered


def _a_row_each(shape: Shape, axis: int) -> layouts.Layout:
    return layouts.of_axes(shape, [[other for other in range(len(shape)) if other != axis], [], [], [axis]])


@lowers("TopK")
def _top_k(lowering: Lowering, node: Node) -> list[View]:
    graph, view = lowering.graph, lowering.view(node.inputs[0])
    shape, axis = graph.shapes[node.output], node.attributes.get("axis", -1) % len(view.shape)
    count, k, is_largest = view.shape[axis], shape[axis], bool(node.attributes.get("largest", 1))
    if k > MAX_K:
        raise UnsupportedError(f"it takes the best {k}, and the limit is {MAX_K}")
    if not graph.users[node.outputs[1]] and node.outputs[1] not in graph.outputs:
        rows = lowering.arranged(view, layouts.ending_with(view.layout, view.shape, [axis]))
        values = lowering.emit(f"top_values($0, {k}{'' if is_largest else ', largest=False'})", rows.value)
        return [View(values, shape, layouts.resized(rows.layout, axis, k))]
    rows = lowering.arranged(view, _a_row_each(view.shape, axis))
    keys = rows if is_largest else mapped(lowering, rows, "$0 * -1.0")
    form = Form("$layer.indices($0)", "TopK(scope.device, $options)", "top")
    indices = lowering.emit(form, keys.value, settings=[option("count", count), option("k", k)])
    lowering.selections[node.outputs[1]] = indices
    lowering.integers.add(node.outputs[1])
    values = lowering.emit("values_at($0, $1)", rows.value, indices)
    return [View(value, shape, _a_row_each(shape, axis)) for value in (values, indices)]


@lowers("ArgMax")
def _arg_max(lowering: Lowering, node: Node) -> View:
    """The first index whose value is the row's largest."""
    view, shape = lowering.view(node.inputs[0]), lowering.graph.shapes[node.output]
    axis = node.attributes.get("axis", 0) % len(view.shape)
    if node.attributes.get("select_last_index"):
        raise UnsupportedError("it has select_last_index")
    rows = lowering.arranged(view, layouts.ending_with(view.layout, view.shape, [axis]))
    counting = lowering.constant(node, np.arange(view.shape[axis]).reshape(1, 1, 1, -1))
    call = f"top_values(ttnn.lt($0, top_values($0)) * {float(view.shape[axis])} + $1, largest=False)"
    lowering.integers.add(node.output)
    kept = (*view.shape[:axis], 1, *view.shape[axis + 1 :])
    return lowering.reshape(View(lowering.emit(call, rows.value, counting), kept, (*rows.layout[:-1], ())), shape)


def _rows_at(lowering: Lowering, node: Node, batch: int, count: int, width: int) -> View:
    """Of a table that can be read as [batch, count, width], at each image's own indices."""
    graph, (table, index) = lowering.graph, node.inputs
    picks = math.prod(graph.shapes[index]) // batch
    by_image = [[0], [], [1], [2]]
    rows = lowering.operand(node, table, layouts.of_axes((batch, count, width), by_image), (batch, count, width))
    places = lowering.operand(node, index, _a_row_each((batch, picks), 1), (batch, picks))
    shape = batch, picks, width
    picked = View(lowering.emit("rows_of_each($0, $1)", rows, places), shape, layouts.of_axes(shape, by_image))
    return lowering.reshape(picked, graph.shapes[node.output])


@lowers("PickRows")
def _pick_rows(lowering: Lowering, node: Node) -> View:
    return _rows_at(lowering, node, *lowering.graph.shapes[node.inputs[0]])


@lowers("Gather")
def _gather(lowering: Lowering, node: Node) -> View:
    if node.inputs[1] in lowering.graph.constants:
        return gathered(lowering, node)
    shape = lowering.graph.shapes[node.inputs[0]]
    axis = node.attributes.get("axis", 0) % len(shape)
    if math.prod(shape[:axis]) > 1:
        raise UnsupportedError("computed indices pick only along the first axis that is longer than 1")
    return _rows_at(lowering, node, 1, shape[axis], math.prod(shape[axis + 1 :]))


@lowers("GatherElements")
def _gather_elements(lowering: Lowering, node: Node) -> View:
    graph, shape = lowering.graph, lowering.graph.shapes[node.output]
    table = graph.shapes[node.inputs[0]]
    axis = node.attributes.get("axis", 0) % len(shape)
    if table[:axis] + table[axis + 1 :] != shape[:axis] + shape[axis + 1 :]:
        raise UnsupportedError("its indices must span every other axis")
    others = [other for other in range(len(shape)) if other != axis]
    values, index = (lowering.operand(node, x, layouts.of_axes(graph.shapes[x], [others, [axis]])) for x in node.inputs)
    return View(lowering.emit("gather($0, $1)", values, index), shape, layouts.of_axes(shape, [others, [axis]]))
