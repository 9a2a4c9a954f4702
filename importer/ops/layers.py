"""Products, norms, attention and sampling."""

import math
from collections.abc import Sequence

import numpy as np

from ttport.importer import layouts
from ttport.importer.blocks import Setting
from ttport.importer.graph import Graph, Node, Shape, UnsupportedError
from ttport.importer.lowering import Form, Lowering, View, lowers, option
from ttport.importer.ops.elementwise import number
from ttport.importer.ops.movement import joined, narrowed, transposed
from ttport.importer.ops.windows import parameters
from ttport.importer.patterns import RESHAPES, is_plain_sampling
from ttport.importer.python_text import literal

_KEEPING_ORDER = (*RESHAPES, "ReduceMax", "Slice", "Gather", "Transpose")


def _in_rows(view: View, first_axis: int) -> layouts.Layout:
    """The axes from that one on are the columns, and the others keep their order, as the original's result has them."""
    rank = len(view.shape)
    near = layouts.ending_with(view.layout, view.shape, range(first_axis, rank))
    plain = layouts.of_axes(view.shape, [range(first_axis), range(first_axis, rank)])
    try:
        return plain if layouts.move(near, plain) else near
    except layouts.UnevenError:
        return plain


def _with_columns(layout: layouts.Layout, shape: Shape) -> layouts.Layout:
    return (*layout[:-1], layouts.of_axes(shape, [[len(shape) - 1]])[-1])


@lowers("Linear")
def _linear(lowering: Lowering, node: Node) -> View:
    view, shape = lowering.view(node.inputs[0]), lowering.graph.shapes[node.output]
    rows = lowering.arranged(view, _in_rows(view, len(shape) - 1))
    form = Form("$layer($0)", "$scope.linear($options)", "linear")
    activation = option("activation", node.attributes.get("activation"))
    is_score = bool(node.input(2)) and "activation" not in node.attributes and _is_ranked(lowering.graph, node.output)
    exact_bias = option("exact_bias", is_score, False)
    value = lowering.layer(node, form, rows.value, parameters(lowering.graph, node), activation, exact_bias)
    return View(value, shape, _with_columns(rows.layout, shape))


def _is_ranked(graph: Graph, name: str) -> bool:
    """Whether a top-k selects by it."""
    passed_on = [user.output for user in graph.users[name] if user.op in _KEEPING_ORDER]
    return any(user.op == "TopK" for user in graph.users[name]) or any(_is_ranked(graph, x) for x in passed_on)


def _as_matrices(shape: Shape) -> layouts.Layout:
    return layouts.of_axes(shape, [range(len(shape) - 2), [len(shape) - 2], [len(shape) - 1]])


@lowers("MatMul", "Gemm")
def _product(lowering: Lowering, node: Node) -> View:
    graph, (first, second) = lowering.graph, node.inputs[:2]
    if node.op == "Gemm":
        raise UnsupportedError("it needs constant weights and a constant row as its bias, without transA")
    left = graph.shapes[first] if len(graph.shapes[first]) > 1 else (1, *graph.shapes[first])
    right = graph.shapes[second] if len(graph.shapes[second]) > 1 else (*graph.shapes[second], 1)
    batch = np.broadcast_shapes(left[:-2], right[:-2])
    if {math.prod(left[:-2]), math.prod(right[:-2])} - {1, math.prod(batch)}:
        raise UnsupportedError(f"the batches of {list(left)} and {list(right)} broadcast in part")
    a = lowering.operand(node, first, _as_matrices(left), left)
    b = lowering.operand(node, second, _as_matrices(right), right)
    if math.prod(left[:-2]) < math.prod(batch):
        a = lowering.emit(f"ttnn.repeat($0, (1, {math.prod(batch)}, 1, 1))", a)
    shape = (*batch, left[-2], right[-1])
    value = lowering.emit("matmul($0, $1, precision=FLOAT32)", a, b)
    return lowering.reshape(View(value, shape, _as_matrices(shape)), graph.shapes[node.output])


@lowers("ScaledAttention")
def _attention(lowering: Lowering, node: Node) -> View:
    graph, shape = lowering.graph, lowering.graph.shapes[node.output]
    queries, keys, values = node.inputs
    last_two_swapped = (*range(len(shape) - 2), len(shape) - 1, len(shape) - 2)
    if keys in graph.constants:
        keys = graph.add_constant(keys, graph.constants[keys].transpose(last_two_swapped))
    else:
        view = transposed(lowering.view(keys), last_two_swapped)
        keys = f"{keys}, transposed"
        lowering.views[keys], graph.shapes[keys] = view, view.shape
    return _attended(lowering, node, (queries, keys, values), node.attributes["scale"])


@lowers("Attention")
def _onnx_attention(lowering: Lowering, node: Node) -> View:
    graph, (queries, keys, _) = lowering.graph, node.inputs[:3]
    shape = graph.shapes[queries]
    if len(shape) != 4 or shape[1] != graph.shapes[keys][1]:
        raise UnsupportedError("it needs [batch, heads, length, width], with as many heads of keys as of queries")
    mask = graph.constants.get(node.input(3))
    hides_nothing = not node.input(3) or (mask is not None and (mask.all() if mask.dtype == bool else not mask.any()))
    has_extras = any(node.inputs[4:]) or any(graph.users[name] for name in node.outputs[1:] if name)
    if not hides_nothing or has_extras or node.attributes.get("is_causal") or node.attributes.get("softcap"):
        raise UnsupportedError("it has a mask, a cache or a softcap, or gives its weights")
    return _attended(lowering, node, node.inputs[:3], node.attributes.get("scale", shape[-1] ** -0.5))


def _attended(lowering: Lowering, node: Node, names: Sequence[str], scale: float) -> View:
    """Of queries, keys and values."""
    graph, shape = lowering.graph, lowering.graph.shapes[node.output]
    operands = [lowering.operand(node, name, _as_matrices(graph.shapes[name])) for name in names]
    build = f"functools.partial(attention, scale={number(scale)}, precision=scope.precision)"
    return View(lowering.emit(Form("$layer($0, $1, $2)", build, "attend"), *operands), shape, _as_matrices(shape))


@lowers("LayerNormalization")
def _layer_norm(lowering: Lowering, node: Node) -> View:
    view, given = lowering.view(node.inputs[0]), parameters(lowering.graph, node)
    axis = node.attributes.get("axis", -1) % len(view.shape)
    weights = {part: np.broadcast_to(given.get(part, 0), view.shape[axis:]).ravel() for part in ("weight", "bias")}
    rows = lowering.arranged(view, _in_rows(view, axis))
    form = Form("$layer($0)", "$scope.layer_norm($options)", "norm")
    return rows._replace(value=lowering.layer(node, form, rows.value, weights, _epsilon(node)))


def _epsilon(node: Node) -> Setting:
    return option("epsilon", float(number(node.attributes.get("epsilon", 1e-5))), 1e-5)


@lowers("GroupNormalization", "InstanceNormalization")
def _group_norm(lowering: Lowering, node: Node) -> View:
    view = lowering.view(node.inputs[0])
    batch, channels, *others = view.shape
    images = view if len(others) == 2 else lowering.reshape(view, (batch, channels, 1, math.prod(others)))
    weights = {part: x.repeat(channels // x.size) for part, x in parameters(lowering.graph, node).items()}
    options = option("groups", node.attributes.get("num_groups", channels)), _epsilon(node)
    form = Form("$layer($0)", "$scope.group_norm($options)", "norm")
    value = lowering.layer(node, form, lowering.feature_map(images), weights, *options)
    return lowering.reshape(lowering.as_map(value, images.shape), view.shape)


@lowers("GridSample")
def _grid_sample(lowering: Lowering, node: Node) -> View:
    graph, shape = lowering.graph, lowering.graph.shapes[node.output]
    if not is_plain_sampling(node) or len(shape) != 4:
        raise UnsupportedError("only bilinear sampling of images, with zeros outside them, is supported")
    images, grid = node.inputs
    batch, _, height, width = graph.shapes[images]
    channels_last = [[0], [2], [3], [1]]
    x = lowering.operand(node, images, layouts.of_axes(graph.shapes[images], channels_last))
    points = lowering.operand(node, grid, layouts.of_axes(graph.shapes[grid]))
    points = lowering.emit('cast($0, "float32")', points)
    aligned = bool(node.attributes.get("align_corners"))
    form = Form("tiled($layer($0, $1))", f"Sampler(scope.device, {batch}, {height}, {width}, {aligned})", "sample")
    return View(lowering.emit(form, x, points), shape, layouts.of_axes(shape, channels_last))


@lowers("DeformableSampling")
def _deformable_sampling(lowering: Lowering, node: Node) -> View:
    """Its batch is the heads."""
    graph, points = lowering.graph, node.attributes["points"]
    weights, levels, grids = node.inputs[0], node.inputs[1 : len(points) + 1], node.inputs[len(points) + 1 :]
    if not lowering.views.keys() >= set(node.inputs):
        raise UnsupportedError("its levels, points and weights must all depend on the image")
    heads, width, queries = graph.shapes[node.output][:3]
    sizes = [graph.shapes[level][2:] for level in levels]
    rows = []
    for level, size in zip(levels, sizes, strict=True):
        flat = lowering.reshape(lowering.view(level), (heads * width, math.prod(size)))
        rows.append(lowering.arranged(flat, layouts.of_axes(flat.shape, [[1], [0]])))
    value = joined(lowering, node, rows, 1)
    grid = joined(lowering, node, [lowering.view(name) for name in grids], 2)
    by_query = layouts.of_axes((heads, queries, sum(points)), [[1], [0, 2]])
    x, y, shares = (
        lowering.arranged(lowering.reshape(view, (heads, queries, sum(points))), by_query).value
        for view in (narrowed(lowering, grid, 3, 0, 1), narrowed(lowering, grid, 3, 1, 2), lowering.view(weights))
    )
    options = [Setting("shapes", literal(sizes)), option("heads", heads), option("points", points)]
    x, y = (lowering.emit('cast($0, "float32")', coordinates) for coordinates in (x, y))
    form = Form(
        "$layer($0, $1, $2, $3)", "DeformableSampler(scope.device, $options, precision=scope.precision)", "sample"
    )
    table = lowering.arranged(value, layouts.of_axes(value.shape, [[1], [0]])).value
    result = lowering.emit(form, table, x, y, shares, settings=options)
    shape = graph.shapes[node.output]
    return View(result, shape, layouts.of_axes(shape, [[2], [0, 1]]))
