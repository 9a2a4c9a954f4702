"""Operators on feature maps: convolutions, pools and resizing."""

import numpy as np

from ttport.common.resize import source_pixels
from ttport.importer.blocks import Setting
from ttport.importer.graph import Graph, Node, UnsupportedError
from ttport.importer.lowering import Form, Lowering, View, is_a_map_but_for_its_channels, laid_out, lowers, option

_LARGEST_COMPARED = 3  # a wider float32 max pool would take dozens of ops


def _images(lowering: Lowering, node: Node) -> View:
    view = lowering.view(node.inputs[0])
    if len(view.shape) != 4:
        raise UnsupportedError(f"it has {len(view.shape) - 2} spatial dimensions, and only two are supported")
    return view


def parameters(graph: Graph, node: Node) -> dict[str, np.ndarray]:
    given = {part: node.input(number) for number, part in ((1, "weight"), (2, "bias")) if node.input(number)}
    if not set(given.values()) <= graph.constants.keys():
        raise UnsupportedError("its weights depend on the image")
    return {part: graph.constants[name] for part, name in given.items()}


def _padding(graph: Graph, node: Node, kernel: tuple[int, ...]) -> tuple[int, ...]:
    """As the helpers take it."""
    top, left, bottom, right = node.attributes.get("pads", [0] * 4)
    if (automatic := node.attributes.get("auto_pad", "")).startswith("SAME"):
        spans = np.multiply(np.subtract(kernel, 1), node.attributes.get("dilations", 1)) + 1
        reach = np.multiply(np.subtract(graph.shapes[node.output][2:], 1), node.attributes.get("strides", 1)) + spans
        both = np.maximum(reach - graph.shapes[node.inputs[0]][2:], 0)
        before = both // 2 if automatic == "SAME_UPPER" else both - both // 2
        (top, left), (bottom, right) = before.tolist(), (both - before).tolist()
    return (top, left) if (top, left) == (bottom, right) else (top, bottom, left, right)


def _window(graph: Graph, node: Node, kernel: tuple[int, ...]) -> list[Setting]:
    stride = tuple(node.attributes.get("strides", [1]))
    return [option("stride", stride, 1), option("padding", _padding(graph, node, kernel), 0)]


@lowers("Conv")
def _convolution(lowering: Lowering, node: Node) -> View:
    view, weights, groups = _images(lowering, node), parameters(lowering.graph, node), node.attributes.get("group", 1)
    weight, dilation = weights["weight"], tuple(node.attributes.get("dilations", [1]))
    if groups == 1 and is_a_map_but_for_its_channels(view):  # the filters can take the channels as they lie
        weights["weight"] = weight[:, laid_out(np.arange(view.shape[1]), view.layout[-1:])]
        view = lowering.as_map(view.value, view.shape)
    options = [*_window(lowering.graph, node, weight.shape[2:]), option("dilation", dilation, 1)]
    kind = "depthwise" if groups == len(weight) > 1 else "conv"
    if kind == "conv":
        options.append(option("groups", groups, 1))
    options.append(option("activation", node.attributes.get("activation")))
    is_first = node is next(other for other in lowering.graph.nodes if other.op == "Conv")
    options.append(option("balanced", is_first, False))
    form = Form("$layer($0)", f"$scope.{kind}($options)", kind)
    value = lowering.layer(node, form, lowering.feature_map(view), weights, *options)
    strides = set(node.attributes.get("strides", [1]))
    if len(strides) == 1 and set(dilation) == {1} and groups == 1:
        lowering.folds[value] = strides.pop()
    return lowering.as_map(value, lowering.graph.shapes[node.output])


@lowers("ConvTranspose")
def _transposed_convolution(lowering: Lowering, node: Node) -> View:
    view, weights, attributes = _images(lowering, node), parameters(lowering.graph, node), node.attributes
    is_automatic = "output_shape" in attributes or attributes.get("auto_pad", "").startswith("SAME")
    if is_automatic or len(set(attributes.get("strides", [1]))) > 1 or set(attributes.get("dilations", [1])) != {1}:
        raise UnsupportedError("it needs explicit pads, one stride and no dilation")
    options = [
        *_window(lowering.graph, node, weights["weight"].shape[2:]),
        option("output_padding", tuple(attributes.get("output_padding", [0])), 0),
        option("groups", attributes.get("group", 1), 1),
        option("activation", attributes.get("activation")),
    ]
    form = Form("$layer($0)", "$scope.conv_transpose($options)", "deconv")
    return lowering.as_map(
        lowering.layer(node, form, lowering.feature_map(view), weights, *options), lowering.graph.shapes[node.output]
    )


@lowers("MaxPool", "AveragePool")
def _pool(lowering: Lowering, node: Node) -> View:
    view, kernel, attributes = _images(lowering, node), tuple(node.attributes["kernel_shape"]), node.attributes
    padding = _padding(lowering.graph, node, kernel)
    if len(node.outputs) > 1 or set(attributes.get("dilations", [1])) != {1}:
        raise UnsupportedError("it has a dilation, or gives indices")
    if (np.reshape(padding, (2, -1)).max(1) > np.floor_divide(kernel, 2)).any():
        raise UnsupportedError("its padding is over half its kernel")
    options = [option("kernel", kernel), option("stride", tuple(attributes.get("strides", [1])))]
    options += [option("padding", padding, 0), option("ceil_mode", bool(attributes.get("ceil_mode")), False)]
    if node.op == "AveragePool":
        options.append(option("count_include_pad", bool(attributes.get("count_include_pad")), True))
        form = Form("$layer($0)", "AvgPool2d($options, precision=scope.precision)", "pool")
        value = lowering.emit(form, lowering.feature_map(view), settings=options)
    else:
        value = lowering.feature_map(view)
        if max(kernel) > _LARGEST_COMPARED:
            value = lowering.emit('$0.cast("bfloat16")', value)
        keywords = ", ".join(f"{label}={text}" for label, text, default in options if text != default)
        value = lowering.emit(f"max_pool2d($0, {keywords})", value)
    return lowering.as_map(value, lowering.graph.shapes[node.output])


@lowers("Resize", "Upsample")
def _resize(lowering: Lowering, node: Node) -> View:
    graph, view, shape = lowering.graph, lowering.view(node.inputs[0]), lowering.graph.shapes[node.output]
    if shape == view.shape:
        return view
    if len(shape) != 4 or shape[:2] != view.shape[:2] or node.attributes.get("antialias"):
        raise UnsupportedError("only the height and width of NCHW are resized, and without antialiasing")
    has_one_option = node.op == "Upsample" or graph.opset < 11
    stated = graph.option(node, "scales", 1 if has_one_option else 2) or []
    scales = stated[-2:] or [new / old for new, old in zip(shape[2:], view.shape[2:], strict=True)]
    axes = list(zip(view.shape[2:], shape[2:], scales, strict=True))
    wanted = np.concatenate([_read_at(node, *axis, has_one_option) for axis in axes])
    mode = "nearest" if node.attributes.get("mode", "nearest") == "nearest" else "bilinear"
    for aligned, by_factor in ((False, False), (mode == "bilinear", False), (False, True)):
        ours = [source_pixels(old, new, mode, aligned, scale if by_factor else None) for old, new, scale in axes]
        if np.allclose(np.concatenate(ours), wanted, atol=1e-3):
            is_whole = all(new == old * scale and scale >= 1 for old, new, scale in axes) and not aligned
            size = option("scale_factor", tuple(scales)) if by_factor or is_whole else option("size", shape[2:])
            options = [size, option("mode", mode, "nearest"), option("align_corners", aligned, False)]
            form = Form("$layer($0)", "Resize2d($options)", "resize")
            return lowering.as_map(lowering.emit(form, lowering.feature_map(view), settings=options), shape)
    raise UnsupportedError("it reads other pixels than any mode of torch's interpolate does")


def _read_at(node: Node, size: int, wanted: int, scale: float, is_old: bool) -> np.ndarray:
    """The pixel that ONNX reads for each new one along an axis."""
    at, mode = np.arange(wanted), node.attributes.get("mode", "nearest")
    centred = (at + 0.5) / scale - 0.5
    transforms = {
        "asymmetric": at / scale,
        "half_pixel": centred,
        "pytorch_half_pixel": centred if wanted > 1 else at,
        "align_corners": at * (size - 1) / max(wanted - 1, 1),
        "tf_half_pixel_for_nn": centred + 0.5,
    }
    transform = node.attributes.get("coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel")
    if transform not in transforms or mode not in ("nearest", "linear", "bilinear"):
        raise UnsupportedError(f"its mode is {mode}, with {transform}")
    pixels, slack = transforms[transform], 1e-5
    if mode == "nearest":
        shifts = {
            "floor": slack,
            "ceil": 1 - slack,
            "round_prefer_floor": 0.5 - slack,
            "round_prefer_ceil": 0.5 + slack,
        }
        pixels = np.floor(
            pixels + shifts[node.attributes.get("nearest_mode", "floor" if is_old else "round_prefer_floor")]
        )
    return np.asarray(pixels.clip(0, size - 1))
