"""Where the axes of a network's tensor lie in the device's, so that transposes and reshapes cost nothing until needed.

An axis is cut into pieces, as a number is into digits. Each dimension on the device is a run of such pieces.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ttport.importer.graph import Shape

RANK = 4  # of a tensor on the device, unless it needs more


class Piece(NamedTuple):
    axis: int
    step: int  # along that axis, from one of its entries to the next
    size: int


Group = tuple[Piece, ...]
Layout = tuple[Group, ...]


class UnevenError(Exception):
    """A piece would have to be cut where its size does not divide."""


def _merged(group: Iterable[Piece]) -> Group:
    pieces: list[Piece] = []
    for piece in group:
        if pieces and (pieces[-1].axis, pieces[-1].step) == (piece.axis, piece.step * piece.size):
            pieces[-1] = piece._replace(size=pieces[-1].size * piece.size)
        elif piece.size > 1:
            pieces.append(piece)
    return tuple(pieces)


def tidy(groups: Iterable[Iterable[Piece]]) -> Layout:
    """Equal for two ways to say one layout."""
    layout = [_merged(group) for group in groups]
    while len(layout) > RANK and () in layout[:-2]:
        layout.remove(())
    return ((),) * (RANK - len(layout)) + tuple(layout)


def of_axes(shape: Shape, groups: Iterable[Iterable[int]] | None = None) -> Layout:
    """A dimension for each group of whole axes; by default for each axis."""
    groups = [[axis] for axis in range(len(shape))] if groups is None else groups
    return tidy([Piece(axis, 1, shape[axis]) for axis in group] for group in groups)


def of_map(shape: Shape) -> Layout:
    """A feature map's, for NCHW."""
    return of_axes(shape, [[0], [], [2, 3], [1]])


def sizes(layout: Layout) -> Shape:
    return tuple(math.prod(piece.size for piece in group) for group in layout)


def _cut(piece: Piece, steps: Iterable[int]) -> list[Piece]:
    """At those of the steps that lie inside it, the largest first."""
    inside = sorted({step for step in steps if piece.step < step < piece.step * piece.size}, reverse=True)
    edges = [piece.step * piece.size, *inside, piece.step]
    if any(outer % inner for outer, inner in itertools.pairwise(edges)):
        raise UnevenError
    return [Piece(piece.axis, inner, outer // inner) for outer, inner in itertools.pairwise(edges)]


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def reshaped(layout: Layout, shape: Shape, new_shape: Shape) -> Layout:
    old, new = _strides(shape), _strides(new_shape)

    def on_new_axes(piece: Piece) -> Piece:
        axis = next(axis for axis, stride in enumerate(new) if stride <= piece.step)
        if piece.step % new[axis]:
            raise UnevenError
        return Piece(axis, piece.step // new[axis], piece.size)

    flat = [_merged(Piece(0, piece.step * old[piece.axis], piece.size) for piece in group) for group in layout]
    return tidy([on_new_axes(part) for piece in group for part in _cut(piece, new)] for group in flat)


def renumbered(layout: Layout, new_axes: Mapping[int, int]) -> Layout:
    """Without the axes that get no new number."""
    return tidy([p._replace(axis=new_axes[p.axis]) for p in group if p.axis in new_axes] for group in layout)


def without(layout: Layout, axes: Iterable[int]) -> Layout:
    """With those axes shrunk to one entry."""
    dropped = set(axes)
    return tidy([piece for piece in group if piece.axis not in dropped] for group in layout)


def resized(layout: Layout, axis: int, size: int) -> Layout:
    """For an axis that is one piece."""
    return tidy([p._replace(size=size) if p.axis == axis else p for p in group] for group in layout)


class Move(NamedTuple):
    """From one layout to another: a reshape to ``shape``, this permutation, and a reshape to the other's sizes."""

    shape: Shape
    order: tuple[int, ...]


def move(source: Layout, wanted: Layout) -> Move | None:
    """None if a reshape alone does it."""
    both = [piece for layout in (source, wanted) for group in layout for piece in group]

    def cut(layout: Layout) -> list[Piece]:
        pieces = (piece for group in layout for piece in group)
        return [part for piece in pieces for part in _cut(piece, (p.step for p in both if p.axis == piece.axis))]

    before, after = cut(source), cut(wanted)
    runs: list[list[int]] = []  # of places in the source, which stay together
    for place in map(before.index, after):
        if runs and runs[-1][-1] == place - 1:
            runs[-1].append(place)
        else:
            runs.append([place])
    if len(runs) <= 1:
        return None
    in_source = sorted(runs)
    shape = tuple(math.prod(before[place].size for place in run) for run in in_source)
    order = [in_source.index(run) for run in runs]
    return _between_own_dimensions(shape, order, sizes(source), sizes(wanted)) or _in_full_rank(shape, order)


def _in_full_rank(shape: Shape, order: Sequence[int]) -> Move:
    added = max(RANK - len(shape), 0)
    return Move((1,) * added + shape, (*range(added), *(added + place for place in order)))


def _between_own_dimensions(shape: Shape, order: Sequence[int], source: Shape, wanted: Shape) -> Move | None:
    """The permutation that needs neither reshape, if there is one."""
    real = [place for place, size in enumerate(source) if size > 1]
    if tuple(source[place] for place in real) != shape or tuple(s for s in wanted if s > 1) != tuple(
        shape[p] for p in order
    ):
        return None
    if len(source) != len(wanted):
        return None
    moved, ones = (real[place] for place in order), (place for place, size in enumerate(source) if size == 1)
    return Move(source, tuple(next(moved if size > 1 else ones) for size in wanted))


def leading_with(layout: Layout, shape: Shape, axis: int) -> tuple[Layout, int]:
    """A layout near this one in which the axis is whole, and first in a dimension, and that dimension's number."""
    whole = Piece(axis, 1, shape[axis])
    for number, group in enumerate(layout):
        if group[:1] == (whole,):
            return layout, number
    groups: list[Group] = []
    for group in layout:
        place = next((place for place, piece in enumerate(group) if piece.axis == axis), None)
        others = tuple(piece for piece in group if piece.axis != axis)
        if place is None or any(whole in done for done in groups):
            groups.append(others)
        else:
            groups += [others[:place], (whole, *others[place:])]
    found = tidy(groups)
    return found, next(number for number, group in enumerate(found) if whole in group)


def ending_with(layout: Layout, shape: Shape, axes: Sequence[int]) -> Layout:
    """A layout near this one whose last dimension is those axes alone."""
    last = _merged(Piece(axis, 1, shape[axis]) for axis in axes)
    return layout if layout[-1] == last else tidy([*filter(None, without(layout, axes)), last])
