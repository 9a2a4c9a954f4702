"""Recognising what an exporter took apart, and folding what follows a layer into it.

Each rewrite turns the last node of a pattern into one that does the whole of it. The others go once nothing uses them.
"""

import math
from collections.abc import Callable

import numpy as np

from ttport.importer.graph import Graph, Node, Pattern

RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Dropout")
_LAYERS = ("Conv", "ConvTranspose", "Linear")
_PLAIN_ACTIVATIONS = {"Relu": "relu", "Sigmoid": "sigmoid", "HardSwish": "hardswish", "Swish": "silu"}


def rewrite(graph: Graph) -> None:
    rounds = (
        (_linear, _activation, _layer_norm, _group_norm, _space_to_depth, _picked_rows, _unguarded),
        (_attention, _deformable_attention, _padded_convolution),
    )
    for rewrites in rounds:
        for node in graph.nodes:
            for change in rewrites:
                change(graph, node)
        graph.prune()
    for node in list(graph.nodes):
        if _into_its_layer(graph, node):
            graph.prune()
    for node in list(graph.nodes):
        if _absorbs_terms(graph, node):
            graph.prune()


def _become(node: Node, op: str, inputs: list[str], **attributes: object) -> None:
    node.op, node.inputs, node.attributes = op, inputs, attributes


def _linear(graph: Graph, node: Node) -> None:
    """A Linear has torch's weight, [out, in]."""
    weight = graph.constants.get(node.input(1))
    if node.op not in ("MatMul", "Gemm") or weight is None or weight.ndim != 2 or node.attributes.get("transA"):
        return
    bias = graph.constants.get(node.input(2))
    if node.input(2) and (bias is None or bias.size not in (1, bias.shape[-1] if bias.ndim else 1)):
        return
    weight = (weight if node.attributes.get("transB") else weight.T) * np.float32(node.attributes.get("alpha", 1))
    inputs = [node.inputs[0], graph.add_constant(node.inputs[1], weight)]
    if bias is not None:
        whole = np.broadcast_to(bias.ravel() * np.float32(node.attributes.get("beta", 1)), len(weight))
        inputs.append(graph.add_constant(node.inputs[2], whole))
    _become(node, "Linear", inputs)


def _activation(graph: Graph, node: Node) -> None:
    found = _activation_of(graph, node)
    if found:
        _become(node, "Activation", [found[0]], choice=found[1])


def _activation_of(graph: Graph, node: Node) -> tuple[str, object] | None:
    """Its input, and its choice for the helpers. Earlier nodes have already become Activations."""
    x, attributes = node.input(0), node.attributes
    if node.op in _PLAIN_ACTIVATIONS and attributes.get("alpha", 1) == 1:
        return x, _PLAIN_ACTIVATIONS[node.op]
    if node.op == "LeakyRelu":
        return x, ("leaky_relu", float(f"{attributes.get('alpha', 0.01):.7g}"))
    if node.op == "Gelu" and attributes.get("approximate", "none") == "none":
        return x, "gelu"
    if node.op == "HardSigmoid":
        is_torchs = (
            math.isclose(attributes.get("alpha", 0.2), 1 / 6, rel_tol=1e-4) and attributes.get("beta", 0.5) == 0.5
        )
        return (x, "hardsigmoid") if is_torchs else None
    if node.op == "Clip":
        bounds = [attributes.get(name, graph.scalar(node.input(at))) for at, name in ((1, "min"), (2, "max"))]
        return (x, "relu6") if bounds == [0, 6] else None

    def choice_of(found: dict[str, str]) -> object:
        return graph.makers[found["Activation"]].attributes["choice"]

    gated = {"sigmoid": "silu", "hardsigmoid": "hardswish"}
    if (found := graph.match(node.output, ("Mul", "x", ("Activation", "x")))) and choice_of(found) in gated:
        return found["x"], gated[str(choice_of(found))]
    shifted: Pattern = ("Activation", ("Add", "x", 3.0))
    for choice, top in (("hardsigmoid", shifted), ("hardswish", ("Mul", "x", shifted))):
        if (found := graph.match(node.output, ("Div", top, 6.0), ("Mul", top, 1 / 6))) and choice_of(found) == "relu6":
            return found["x"], choice
    for scaled in (("Div", "x", math.sqrt(2)), ("Mul", "x", math.sqrt(0.5))):
        gate: Pattern = ("Add", ("Erf", scaled), 1.0)
        orders = ("Mul", ("Mul", "x", gate), 0.5), ("Mul", ("Mul", "x", 0.5), gate), ("Mul", "x", ("Mul", gate, 0.5))
        if found := graph.match(node.output, *orders):
            return found["x"], "gelu"
    return None


def _layer_norm(graph: Graph, node: Node) -> None:
    centred: Pattern = ("Sub", "x", ("ReduceMean", "x"))
    deviation: Pattern = ("Sqrt", ("Add", ("ReduceMean", ("Pow", centred, 2.0)), "epsilon"))
    found = graph.match(node.output, ("Add", ("Mul", ("Div", centred, deviation), "weight"), "bias"))
    if not found or (epsilon := graph.scalar(found["epsilon"])) is None:
        return
    shape = graph.shapes[found["x"]]
    are_rows = all(
        name in graph.constants and graph.shapes[name] == shape[-1:] for name in (found["weight"], found["bias"])
    )
    if are_rows and graph.shapes[found["ReduceMean"]] == graph.shapes[found["Sqrt"]] == (*shape[:-1], 1):
        _become(node, "LayerNormalization", [found["x"], found["weight"], found["bias"]], epsilon=epsilon)


def _group_norm(graph: Graph, node: Node) -> None:
    """torch exports it as an instance norm of the groups."""
    normed: Pattern = ("Reshape", ("InstanceNormalization", ("Reshape", "x"), 1.0, 0.0))
    found = graph.match(node.output, ("Add", ("Mul", normed, "weight"), "bias"))
    if not found or len(shape := graph.shapes[found["x"]]) != 4 or graph.shapes[node.output] != shape:
        return
    parameters = [_by_channel(graph, found[name], shape, 1) for name in ("weight", "bias")]
    inner = graph.makers[found["InstanceNormalization"]]
    if parameters[0] is not None and parameters[1] is not None:
        names = [graph.add_constant(found["weight"], parameters[0]), graph.add_constant(found["bias"], parameters[1])]
        groups, epsilon = graph.shapes[inner.output][1], inner.attributes.get("epsilon", 1e-5)
        _become(node, "GroupNormalization", [found["x"], *names], num_groups=groups, epsilon=epsilon)


def _by_channel(graph: Graph, name: str, shape: tuple[int, ...], axis: int) -> np.ndarray | None:
    """A constant as a value for each channel, if it varies along no other axis."""
    values = graph.constants.get(name)
    if values is None or values.ndim > len(shape):
        return None
    sizes = (1,) * (len(shape) - values.ndim) + values.shape
    return np.broadcast_to(values.ravel(), shape[axis]).astype(np.float32) if values.size == sizes[axis] else None


def _space_to_depth(graph: Graph, node: Node) -> None:
    """YOLO's Focus layer: every other pixel, four times."""
    if node.op != "Concat" or len(node.inputs) != 4 or len(graph.shapes[node.output]) != 4:
        return
    sources, corners = zip(*(_every_other_pixel(graph, name) for name in node.inputs), strict=True)
    if len(set(sources)) != 1 or node.attributes["axis"] % 4 != 1:
        return
    batch, channels, height, width = graph.shapes[node.output]
    by_rows = [{2: row, 3: column} for row in (0, 1) for column in (0, 1)]
    by_columns = [by_rows[place] for place in (0, 2, 1, 3)]
    if graph.shapes[sources[0]] == (batch, channels // 4, 2 * height, 2 * width) and list(corners) in (
        by_rows,
        by_columns,
    ):
        _become(node, "SpaceToDepth", [sources[0]], blocksize=2, by_columns=list(corners) == by_columns)


def _every_other_pixel(graph: Graph, name: str) -> tuple[str, dict[int, int]]:
    """What slices with steps of two took it from, and their starts by axis."""
    starts: dict[int, int] = {}
    while (
        (node := graph.maker(name, "Slice"))
        and len(node.inputs) == 5
        and set(node.inputs[1:]) <= graph.constants.keys()
    ):
        firsts, _, axes, steps = (graph.constants[given].tolist() for given in node.inputs[1:])
        if set(steps) != {2}:
            break
        starts |= {axis % 4: first for axis, first in zip(axes, firsts, strict=True)}
        name = node.inputs[0]
    return name, starts


def _picked_rows(graph: Graph, node: Node) -> None:
    """torch's gather of whole rows, with an index that is repeated along them."""
    repeat = graph.maker(node.input(1), "Tile", "Expand")
    if node.op != "GatherElements" or not repeat:
        return
    table, index = graph.shapes[node.inputs[0]], graph.shapes[repeat.inputs[0]]
    result = graph.shapes[node.output]
    is_of_rows = len(table) == 3 and node.attributes.get("axis", 0) % 3 == 1 and table[::2] == result[::2]
    if is_of_rows and index == (*result[:2], 1):
        _become(node, "PickRows", [node.inputs[0], repeat.inputs[0]])


def _unguarded(graph: Graph, node: Node) -> None:
    """torch's attention zeroes the rows that its mask hides whole. A constant mask shows that there are none."""
    guard: Pattern = ("Where", ("IsNaN", "weights"), 0.0, "weights")
    found = graph.match(node.input(0), guard) if node.op == "MatMul" else None
    if not found or not (softmax := graph.maker(found["weights"], "Softmax")):
        return
    masked = graph.maker(softmax.inputs[0], "Add")
    mask = graph.constants.get(masked.inputs[1]) if masked else None
    if mask is None or not np.isfinite(np.atleast_1d(mask)).any(-1).all():
        return
    node.inputs[0] = softmax.output
    if masked and not mask.any() and graph.shapes[masked.inputs[0]] == graph.shapes[masked.output]:
        softmax.inputs[0] = masked.inputs[0]


def _attention(graph: Graph, node: Node) -> None:
    """The keys stay transposed."""
    scores: Pattern = ("MatMul", "q", "k")
    found = graph.match(
        node.output,
        *(("MatMul", ("Softmax", x), "v") for x in (scores, ("Mul", scores, "by"), ("Div", scores, "over"))),
    )
    if not found:
        return
    softmax, shapes = graph.makers[found["Softmax"]], [graph.shapes[found[name]] for name in "qkv"]
    axis = softmax.attributes.get("axis", -1 if graph.opset >= 13 else 1)
    factor, divisor = (graph.scalar(found[name]) if name in found else 1.0 for name in ("by", "over"))
    has_one_batch = len({shape[:-2] for shape in shapes}) == 1 and min(map(len, shapes)) >= 2
    if factor and divisor and has_one_batch and axis in (-1, len(shapes[0]) - 1):
        queries = graph.match(found["q"], ("Mul", "q", "by"))
        if queries and (early := graph.scalar(queries["by"])) and graph.shapes[queries["q"]] == shapes[0]:
            found["q"], factor = queries["q"], factor * early
        _become(node, "ScaledAttention", [found[name] for name in "qkv"], scale=factor / divisor)


def _deformable_attention(graph: Graph, node: Node) -> None:
    """A weighted sum of each level's samples. Its inputs become the weights, the levels, and their grids."""
    product = graph.maker(node.input(0), "Mul")
    if node.op != "ReduceSum" or not product or len(shape := graph.shapes[product.output]) != 4:
        return
    for samples, weights in (product.inputs, product.inputs[::-1]):
        levels = _levels_of(graph, samples)
        is_summed = graph.option(node, "axes", 1) in ([-1], [3])
        if (
            levels
            and is_summed
            and graph.shapes[weights] == (shape[0], 1, *shape[2:])
            and graph.shapes[samples] == shape
        ):
            grids = [level.inputs[1] for level in levels]
            split = graph.maker(grids[0], "Split")
            if split and split.outputs == grids and split.attributes.get("axis", 0) % 4 == 2:
                grids = split.inputs[:1]
            points = [graph.shapes[level.output][-1] for level in levels]
            inputs = [weights, *(level.inputs[0] for level in levels), *grids]
            _become(node, "DeformableSampling", inputs, points=points)
            return


def _levels_of(graph: Graph, samples: str) -> list[Node]:
    """The GridSample nodes whose points lie side by side in it, joined or else stacked and flattened."""
    reshape = graph.maker(samples, *RESHAPES)
    joined = graph.maker(reshape.inputs[0] if reshape else samples, "Concat")
    parts = joined.inputs if joined else [samples]
    if joined and joined.attributes["axis"] % len(graph.shapes[joined.output]) != 3:
        return []
    parts = [stacked.inputs[0] if (stacked := graph.maker(part, "Unsqueeze")) else part for part in parts]
    levels = [node for part in parts if (node := graph.maker(part, "GridSample")) and is_plain_sampling(node)]
    fit = all(graph.shapes[level.output][:3] == graph.shapes[samples][:3] for level in levels)
    are_unaligned = not any(level.attributes.get("align_corners") for level in levels)
    return levels if len(levels) == len(parts) and fit and are_unaligned else []


def is_plain_sampling(node: Node) -> bool:
    is_bilinear = node.attributes.get("mode", "linear") in ("linear", "bilinear")
    return is_bilinear and node.attributes.get("padding_mode", "zeros") == "zeros"


def _padded_convolution(graph: Graph, node: Node) -> None:
    pad = graph.maker(node.input(0), "Pad")
    if node.op != "Conv" or not pad or node.attributes.get("auto_pad", "NOTSET") != "NOTSET" or pad.input(3):
        return
    if not set(filter(None, pad.inputs[1:])) <= graph.constants.keys():
        return
    amounts, is_zeros = graph.option(pad, "pads", 1), not np.any(graph.option(pad, "value", 2, 0))
    is_a_border = len(amounts) == 8 and min(amounts) >= 0 and not any(amounts[:2] + amounts[4:6])
    if is_a_border and is_zeros and pad.attributes.get("mode", "constant") == "constant":
        node.attributes["pads"] = np.add(node.attributes.get("pads", 0), amounts[2:4] + amounts[6:]).tolist()
        node.inputs[0] = pad.inputs[0]


def batch_norm_as_affine(graph: Graph, node: Node) -> tuple[np.ndarray, np.ndarray]:
    weight, bias, mean, variance = (graph.constants[name] for name in node.inputs[1:5])
    scale = weight / np.sqrt(variance + np.float32(node.attributes.get("epsilon", 1e-5)))
    return scale, bias - mean * scale


def _into_its_layer(graph: Graph, node: Node) -> bool:
    """A batch norm, a constant factor or term, or an activation. The layer is compared with its ``twin``."""
    varying = [name for name in node.inputs if name and name not in graph.constants]
    layer = graph.maker(varying[0], *_LAYERS) if len(varying) == 1 and graph.has_one_use(varying[0]) else None
    if (
        not layer
        or not set(layer.inputs[1:]) <= {"", *graph.constants}
        or graph.shapes[node.output] != graph.shapes[layer.output]
    ):
        return False
    activation = layer.attributes.get("activation")
    if node.op == "Activation" and not activation:
        layer.attributes |= {"activation": node.attributes["choice"], "twin": layer.output}
    elif (affine := _as_affine(graph, node, layer)) and layer.op != "ConvTranspose":
        scale, shift = affine
        if activation and not (activation == "relu" and (scale > 0).all() and not shift.any()):
            return False
        weight, bias = graph.constants[layer.inputs[1]], graph.constants.get(layer.input(2), np.float32(0))
        scaled = weight * scale.reshape(-1, *[1] * (weight.ndim - 1))
        names = graph.add_constant(layer.inputs[1], scaled), graph.add_constant(node.output, bias * scale + shift)
        layer.attributes |= {
            "twin": node.output,
            "bias": layer.attributes.get("bias") or _constant_of(node, varying[0]),
        }
        layer.inputs[1:] = names
    else:
        return False
    layer.outputs, node.outputs = node.outputs, []
    return True


def _absorbs_terms(graph: Graph, node: Node) -> bool:
    """A convolution without padding takes into its bias a number that was added to its input, or to parts of it.

    That saves an op, and the bits that the number would push out of what the matrix unit reads.
    """
    is_padded = any(node.attributes.get("pads", ())) or node.attributes.get("auto_pad", "").startswith("SAME")
    if node.op != "Conv" or is_padded or node.attributes.get("group", 1) > 1 or node.inputs[1] not in graph.constants:
        return False
    joined = graph.maker(node.inputs[0], "Concat")
    if not (joined and joined.attributes["axis"] == 1 and graph.has_one_use(joined.output)):
        joined = None
    taker = joined or node
    parts, terms = taker.inputs if joined else taker.inputs[:1], []
    for place, name in enumerate(parts):
        found = graph.match(name, ("Add", "x", "term"))
        if found and graph.scalar(found["x"]) is not None:
            found = {"x": found["term"], "term": found["x"]}
        term = graph.scalar(found["term"]) if found and graph.shapes[found["x"]] == graph.shapes[name] else None
        terms.append(np.full(graph.shapes[name][1], term or 0))
        if found and term:
            taker.inputs[place] = found["x"]
    if not np.concatenate(terms).any():
        return False
    weight, bias = graph.constants[node.inputs[1]], graph.constants.get(node.input(2), 0)
    added = weight.reshape(*weight.shape[:2], -1).sum(-1, np.float64) @ np.concatenate(terms)
    node.inputs[2:] = [graph.add_constant(node.output, (bias + added).astype(np.float32))]
    return True


def _constant_of(node: Node, varying: str) -> str:
    return next(name for name in node.inputs if name != varying)


def _as_affine(graph: Graph, node: Node, layer: Node) -> tuple[np.ndarray, np.ndarray] | None:
    shape = graph.shapes[layer.output]
    axis = len(shape) - 1 if layer.op == "Linear" else 1
    if node.op == "BatchNormalization":
        return batch_norm_as_affine(graph, node) if axis == 1 else None
    ones, zeros = np.ones(shape[axis], np.float32), np.zeros(shape[axis], np.float32)
    forms: dict[str, Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]] = {
        "Mul": lambda values: (values, zeros),
        "Add": lambda values: (ones, values),
    }
    values = _by_channel(graph, _constant_of(node, layer.output), shape, axis) if node.op in forms else None
    return None if values is None else forms[node.op](values)
