"""Operators that move values. Most only change how a tensor is viewed."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ttport.importer import layouts
from ttport.importer.graph import Node, Shape, UnsupportedError
from ttport.importer.layouts import Piece
from ttport.importer.lowering import Lowering, View, laid_out, lowers, shuffled_groups
from ttport.importer.patterns import RESHAPES

_FEW_COLUMNS = 8  # so many are sliced as planes: a slice inside a tile takes three ops, and one of planes takes one
_MOST_RUNS = 64

Part = View | np.ndarray  # of a result: on the device, or constant


@lowers(*RESHAPES)
def _reshape(lowering: Lowering, node: Node) -> View:
    return lowering.reshape(lowering.view(node.inputs[0]), lowering.graph.shapes[node.output])


def transposed(view: View, order: Sequence[int]) -> View:
    layout = layouts.renumbered(view.layout, {axis: place for place, axis in enumerate(order)})
    return view._replace(shape=tuple(view.shape[axis] for axis in order), layout=layout)


@lowers("Transpose")
def _transpose(lowering: Lowering, node: Node) -> View:
    view = lowering.view(node.inputs[0])
    return transposed(view, node.attributes.get("perm") or range(len(view.shape))[::-1])


def _with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _is_channels(view: View, axis: int) -> bool:
    return bool(view.pixels) and view.layout[-1] == layouts.of_axes(view.shape, [[axis]])[-1]


def narrowed(lowering: Lowering, view: View, axis: int, start: int, stop: int) -> View:
    size, shape = stop - start, _with_size(view.shape, axis, stop - start)
    if size == view.shape[axis]:
        return view
    if axis == 1 and (groups := shuffled_groups(view)):
        return lowering.as_map(lowering.picked_channels(view, groups, slice(start, stop)), shape)
    if _is_channels(view, axis):
        value = lowering.emit(f"channels($0, {start}, {stop})", view.value)
        return View(value, shape, layouts.resized(view.layout, axis, size), view.pixels)
    layout, dim = layouts.leading_with(view.layout, view.shape, axis)
    if layout[-1] == (Piece(axis, 1, view.shape[axis]),) and view.shape[axis] <= _FEW_COLUMNS and any(layout[:-1]):
        rest = [group for group in layout[:-1] if group]
        planes = [layout[-1], *rest] if len(rest) > 1 else [layout[-1], (), *rest]
        layout, dim = layouts.leading_with(layouts.tidy(planes), view.shape, axis)
    inner = layouts.sizes(layout)[dim] // view.shape[axis]
    call = f"narrow($0, {dim}, {start * inner}, {size * inner})"
    part = tuple(tuple(p._replace(size=size) if p.axis == axis else p for p in group) for group in layout)
    return _as_it_lies(lowering, lowering.emit(call, lowering.arranged(view, layout).value), shape, part)


def _as_it_lies(lowering: Lowering, value: int, shape: Shape, layout: layouts.Layout) -> View:
    """A view of a value that may have more dimensions of size 1 than it needs."""
    tidy = layouts.tidy(layout)
    if layouts.sizes(tidy) != layouts.sizes(layout):
        value = lowering.emit(f"ttnn.reshape($0, {layouts.sizes(tidy)})", value)
    return View(value, shape, tidy)


def _picked(lowering: Lowering, node: Node, view: View, axis: int, indices: Sequence[int]) -> View:
    """The entries at these indices along an axis."""
    size, count = view.shape[axis], len(indices)
    step = indices[1] - indices[0] if count > 1 else 1
    if step > 1 and count * step == size and list(indices) == list(range(indices[0], size, step)):
        split = lowering.reshape(view, (*view.shape[:axis], count, step, *view.shape[axis + 1 :]))
        return lowering.reshape(
            narrowed(lowering, split, axis + 1, indices[0], indices[0] + 1), _with_size(view.shape, axis, count)
        )
    runs = [list(run) for _, run in itertools.groupby(enumerate(indices), lambda pair: pair[1] - pair[0])]
    if len(runs) > _MOST_RUNS:
        raise UnsupportedError(f"it picks {len(runs)} separate runs of entries, and the limit is {_MOST_RUNS}")
    return joined(lowering, node, [narrowed(lowering, view, axis, run[0][1], run[-1][1] + 1) for run in runs], axis)


@lowers("Slice")
def _slice(lowering: Lowering, node: Node) -> View:
    graph, view = lowering.graph, lowering.view(node.inputs[0])
    starts, ends = graph.option(node, "starts", 1), graph.option(node, "ends", 2)
    axes, steps = graph.option(node, "axes", 3, range(len(starts))), graph.option(node, "steps", 4, [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis %= len(view.shape)
        view = _picked(lowering, node, view, axis, range(view.shape[axis])[start:end:step])
    return view


@lowers("Split")
def _split(lowering: Lowering, node: Node) -> list[View]:
    view = lowering.view(node.inputs[0])
    axis = node.attributes.get("axis", 0) % len(view.shape)
    edges = itertools.accumulate((lowering.graph.shapes[name][axis] for name in node.outputs), initial=0)
    return [narrowed(lowering, view, axis, start, stop) for start, stop in itertools.pairwise(edges)]


def gathered(lowering: Lowering, node: Node) -> View:
    """A Gather whose indices are constant."""
    view, indices = lowering.view(node.inputs[0]), lowering.graph.constants[node.inputs[1]]
    axis = node.attributes.get("axis", 0) % len(view.shape)
    picked = _picked(lowering, node, view, axis, (indices.ravel() % view.shape[axis]).tolist())
    return lowering.reshape(picked, lowering.graph.shapes[node.output])


@lowers("Concat")
def _concat(lowering: Lowering, node: Node) -> View:
    graph = lowering.graph
    parts = [
        graph.constants[x] if x in graph.constants else lowering.view(x) for x in node.inputs if all(graph.shapes[x])
    ]
    return joined(lowering, node, parts, node.attributes["axis"] % len(graph.shapes[node.output]))


def joined(lowering: Lowering, node: Node, parts: Sequence[Part], axis: int) -> View:
    views = [part for part in parts if isinstance(part, View)]
    if len(parts) == 1:
        return views[0]
    shape = _with_size(views[0].shape, axis, sum(part.shape[axis] for part in parts))
    listed = ", ".join(f"${number}" for number in range(len(parts)))
    if len(shape) == 4 and axis == 1 and len(views) == len(parts) and any(x.pixels == shape[2:] for x in views):
        return lowering.as_map(lowering.emit(f"join({listed})", *map(lowering.feature_map, views)), shape)
    lead = max(views, key=lambda view: view.shape[axis])
    if lead.shape[axis] > 1:
        template, dim = layouts.leading_with(lead.layout, lead.shape, axis)
    else:  # a stack: each part becomes a plane
        template = layouts.tidy([[Piece(axis, 1, 2)], *filter(None, lead.layout[:-2]), *lead.layout[-2:]])
        dim = next(number for number, group in enumerate(template) if group)

    def layout_for(size: int) -> layouts.Layout:
        pieces = ([p._replace(size=size) if p.axis == axis else p for p in group] for group in template)
        return tuple(tuple(piece for piece in group if piece.size > 1) for group in pieces)

    values = []
    for part in parts:
        layout = layout_for(part.shape[axis])
        if isinstance(part, View):
            values.append(lowering.arranged(part, layout).value)
        else:
            values.append(lowering.constant(node, laid_out(part, layout)))
    return _as_it_lies(lowering, lowering.emit(f"concat([{listed}], {dim})", *values), shape, layout_for(shape[axis]))


@lowers("ScatterND")
def _assignment(lowering: Lowering, node: Node) -> View:
    """As torch exports ``x[..., :2] = y``."""
    graph, (target, index, updates) = lowering.graph, node.inputs
    if index not in graph.constants or node.attributes.get("reduction", "none") != "none":
        raise UnsupportedError("it needs constant indices, and no reduction")
    count = math.prod(graph.shapes[updates])
    sources = np.full(graph.shapes[target], -1)
    sources[tuple(np.moveaxis(graph.constants[index], -1, 0))] = np.arange(count).reshape(graph.shapes[updates])
    written = [np.unique(places).tolist() for places in np.nonzero(sources >= 0)]
    if not np.array_equal(sources[np.ix_(*written)].ravel(), np.arange(count)):
        raise UnsupportedError("its indices are not those of a slice")
    box = tuple(map(len, written))
    old = graph.constants[target] if target in graph.constants else lowering.view(target)
    if updates in graph.constants:
        new: Part = graph.constants[updates].reshape(box)
    else:
        new = lowering.reshape(lowering.view(updates), box)
    result = _overwritten(lowering, node, old, new, written)
    if not isinstance(result, View):
        raise UnsupportedError("its result is constant")
    return result


def _overwritten(lowering: Lowering, node: Node, old: Part, new: Part, written: list[list[int]]) -> Part:
    """``old`` with ``new`` at these places along each axis."""
    axis = next((axis for axis, size in enumerate(old.shape) if new.shape[axis] != size), None)
    if axis is None:
        return new

    def cut(part: Part, start: int, stop: int) -> Part:
        if isinstance(part, View):
            return narrowed(lowering, part, axis, start, stop)
        return part.take(range(start, stop), axis)

    parts: list[Part] = []
    for is_written, run in itertools.groupby(range(old.shape[axis]), set(written[axis]).__contains__):
        places = list(run)
        part = cut(old, places[0], places[-1] + 1)
        if is_written:
            first = written[axis].index(places[0])
            part = _overwritten(lowering, node, part, cut(new, first, first + len(places)), written)
        parts.append(part)
    if len(parts) > _MOST_RUNS:
        raise UnsupportedError(f"it leaves {len(parts)} separate runs of entries, and the limit is {_MOST_RUNS}")
    constants = [part for part in parts if isinstance(part, np.ndarray)]
    return np.concatenate(constants, axis) if len(constants) == len(parts) else joined(lowering, node, parts, axis)


@lowers("Pad")
def _pad(lowering: Lowering, node: Node) -> View:
    graph, view = lowering.graph, lowering.view(node.inputs[0])
    amounts, rank = np.reshape(graph.option(node, "pads", 1), (2, -1)).T.tolist(), len(view.shape)
    borders = dict(zip((axis % rank for axis in graph.option(node, "axes", 3, range(rank))), amounts, strict=True))
    borders = {axis: (before, after) for axis, (before, after) in borders.items() if before or after}
    value, mode = float(np.ravel(graph.option(node, "value", 2, 0))[0]), node.attributes.get("mode", "constant")
    if borders and rank == 4 and borders.keys() <= {2, 3} and (mode, value) == ("constant", 0) and np.min(amounts) >= 0:
        sides = (*borders.get(2, (0, 0)), *borders.get(3, (0, 0)))
        return lowering.as_map(
            lowering.emit(f"bordered($0, {sides})", lowering.feature_map(view)), graph.shapes[node.output]
        )
    for axis, (before, after) in borders.items():
        view = narrowed(lowering, view, axis, max(-before, 0), view.shape[axis] + min(after, 0))
        added = max(before, 0), max(after, 0)
        if mode == "constant":
            first, last = (np.full(_with_size(view.shape, axis, size), value) for size in added)
            view = joined(lowering, node, [part for part in (first, view, last) if all(part.shape)], axis)
        else:
            view = _picked(lowering, node, view, axis, np.pad(np.arange(view.shape[axis]), added, mode).tolist())
    return view


@lowers("Expand", "Tile")
def _repeat(lowering: Lowering, node: Node) -> View:
    view, shape = lowering.view(node.inputs[0]), lowering.graph.shapes[node.output]
    if math.prod(view.shape) == math.prod(shape):
        return lowering.reshape(view, shape)
    own = (1,) * (len(shape) - len(view.shape)) + view.shape
    layout = layouts.of_axes(shape)
    small = tuple(tuple(p._replace(size=own[p.axis]) for p in group if own[p.axis] > 1) for group in layout)
    times = tuple(whole // part for whole, part in zip(layouts.sizes(layout), layouts.sizes(small), strict=True))
    return View(
        lowering.emit(f"ttnn.repeat($0, {times})", lowering.operand(node, node.inputs[0], small, own)), shape, layout
    )


@lowers("SpaceToDepth")
def _space_to_depth(lowering: Lowering, node: Node) -> View:
    side, shape = node.attributes["blocksize"], lowering.graph.shapes[node.output]
    value = lowering.emit(f"space_to_depth($0, {side})", lowering.feature_map(lowering.view(node.inputs[0])))
    lowering.folds[value] = side
    view = lowering.as_map(value, shape)
    if not node.attributes.get("by_columns"):
        return view
    by_place = lowering.reshape(view, (shape[0], side, side, shape[1] // side**2, *shape[2:]))
    return lowering.reshape(transposed(by_place, (0, 2, 1, 3, 4, 5)), shape)


@lowers("DepthToSpace")
def _depth_to_space(lowering: Lowering, node: Node) -> View:
    view, side, shape = lowering.view(node.inputs[0]), node.attributes["blocksize"], lowering.graph.shapes[node.output]
    if node.attributes.get("mode") == "CRD":
        by_channel = lowering.reshape(view, (shape[0], shape[1], side**2, *view.shape[2:]))
        view = lowering.reshape(transposed(by_channel, (0, 2, 1, 3, 4)), view.shape)
    return lowering.as_map(lowering.emit(f"depth_to_space($0, {side})", lowering.feature_map(view)), shape)
