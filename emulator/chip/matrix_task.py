"""The compiled loop that fills one rectangle of a matrix product, a *task*, with the steps of ``matrix_steps``.

A task's columns are cut into *panels* of one block's width, and a panel's rows into *strips*. Like the chip's matmul
kernel, the loop finishes one tile of the inner dimension before the next, and within a tile goes phase by phase,
and within a phase face by face. Addresses and their offsets are in bytes.
"""

import functools
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import types

from ttport.emulator.chip import fpu
from ttport.emulator.chip import matrix_steps as steps
from ttport.emulator.chip.formats import FACE, TILE, DataType
from ttport.emulator.chip.jit import compile_loop, inlined, unbound
from ttport.emulator.chip.lanes import LANE_BYTES, VECTOR_BYTES
from ttport.emulator.chip.matrix_steps import COLUMNS, GROUP, ROWS
from ttport.emulator.chip.tracing import Step, prefetch, traced

MOST_ROWS, MOST_COLUMNS = 128, 256  # so that a task's accumulators and split rows stay in the L2 cache
ALL_BITS = -1

_STRIP_BLOCKS = 8  # a strip stays in L1; its blocks are independent, which hides each step's latency
_NO_SUMS = -1  # in place of their phase's shift
_FACES = TILE // FACE
_GROUPS_PER_TILE = TILE // GROUP

_BLOCK_BYTES = VECTOR_BYTES
_SUMS_BYTES = steps.BLOCK_SUMS * LANE_BYTES
_SEEN_BYTES = steps.SEEN_VALUES * LANE_BYTES
_STRIP_SUMS_BYTES = _STRIP_BLOCKS * _SUMS_BYTES  # a strip's anchors, or its sums, for one face
_LEFT_ROW_BYTES = steps.LEFT_ROW * LANE_BYTES
_LEFT_BLOCK_BYTES = ROWS * _LEFT_ROW_BYTES
_TASK_BYTES = MOST_ROWS * MOST_COLUMNS * LANE_BYTES

# Where things are in a thread's scratch memory.
_SMALLEST = 0  # the extremes of the groups' exponents
_LARGEST = _SMALLEST + _BLOCK_BYTES
_SEEN = _LARGEST + _BLOCK_BYTES  # the set bits of each face of the right operand
_KIND = _SEEN + _FACES * _SEEN_BYTES  # of one such face
_ZEROS = _KIND + _BLOCK_BYTES
_ANCHORS = _ZEROS + _BLOCK_BYTES  # of a strip, face after face
_SUMS = _ANCHORS + _FACES * _STRIP_SUMS_BYTES  # of a strip
_RIGHT = _SUMS + _STRIP_SUMS_BYTES  # the planes of one panel's tile
_LEFT = _RIGHT + steps.PLANES * steps.RIGHT_PLANE * LANE_BYTES  # the planes of each row's tile
_TOTALS = _LEFT + MOST_ROWS * _LEFT_ROW_BYTES  # the accumulators, panel after panel
_STORED = _TOTALS + _TASK_BYTES  # the partial sums in the chip's memory, in the same order
_SCRATCH_BYTES = _STORED + _TASK_BYTES

# The loop itself reads scratch memory as exponent codes, which are uint16.
_CODE_BYTES = 2
_CODES_PER_BLOCK = _BLOCK_BYTES // _CODE_BYTES
_LARGEST_CODE = 0xFFFF
_CACHE_LINE_BYTES = 64

# The signature of ``_task``.
Task = Callable[[np.ndarray, np.ndarray, np.ndarray, int, int, int, int, int, int, int, int, int], bool]


class _Strip(NamedTuple):
    """Blocks that lie one below the other."""

    base: int  # the address of the thread's scratch memory
    totals: int  # the address of the first block's accumulator
    left: int  # the address of the first row's planes
    blocks: int


class _RightTile(NamedTuple):
    live_faces: range  # those that are not all zeros
    is_diagonal: bool  # each of them


_StripLoop = Callable[[_Strip, _RightTile, int], None]

_per_thread = threading.local()


def thread_scratch() -> np.ndarray:
    """The calling thread's scratch memory, which starts on a cache line."""
    if not hasattr(_per_thread, "scratch"):
        memory = np.zeros((_SCRATCH_BYTES + _CACHE_LINE_BYTES) // _CODE_BYTES, np.uint16)
        to_next_line = -memory.ctypes.data % _CACHE_LINE_BYTES
        _per_thread.scratch = memory[to_next_line // _CODE_BYTES :]
    scratch: np.ndarray = _per_thread.scratch
    return scratch


@functools.cache
def compiled(accumulator: fpu.Accumulator, spilled: DataType, any_range: bool) -> Task:
    """``_task`` with the fast steps, or with the one that is right on any range of values."""
    indices = types.int64[::1]
    numbers = [types.int64] * 9
    return compile_loop(
        _task,
        f"{accumulator} {spilled} {any_range}",
        types.boolean(types.uint16[::1], indices, indices, *numbers),
        _multiply_strip=_any_range_strip_loop(accumulator) if any_range else _fast_strip_loop(accumulator),
        _spill=traced(functools.partial(steps.spill, dtype=spilled)),
    )


_multiply_strip: _StripLoop = unbound
_spill: Step = unbound
_split_left = traced(steps.split_left)
_split_right = traced(steps.split_right)
_classify = traced(steps.classify)
_split_diagonal = traced(steps.split_diagonal)
_find_diagonal_anchors = traced(steps.find_diagonal_anchors)
_find_anchors = traced(steps.find_anchors)
_sum_groups = traced(steps.sum_groups)
_reload = traced(steps.reload)
_clear = traced(steps.clear)
_write = traced(steps.write)
_phase_shift = inlined(fpu.phase_shift)


def _task(
    scratch: np.ndarray,
    starts: np.ndarray,
    groups: np.ndarray,
    left: int,
    right: int,
    out: int,
    columns: int,
    row_bytes: int,
    phases: int,
    tiles_per_spill: int,
    added_by_packer: int,
    reloaded_bits: int,
) -> bool:
    """Fill one rectangle of the output. Returns whether its values were in the range where the fast steps are right.

    ``left``, ``starts`` and ``groups`` are those of ``matrix.Rows``. ``right`` and ``out`` point at the task's first
    column, and the rows of both are ``row_bytes`` apart.
    """
    base = int(np.int64(scratch.ctypes.data))  # signed, or Numba makes floats of its sums
    tiles = len(groups) // _GROUPS_PER_TILE
    panels = columns // COLUMNS
    panel_blocks = len(starts) // ROWS
    blocks = panels * panel_blocks

    _reset_extremes(scratch)
    _clear_blocks(base + _TOTALS, blocks)
    if tiles_per_spill < tiles or added_by_packer:
        _clear_blocks(base + _STORED, blocks)

    for tile in range(tiles):
        left_is_split = False
        for panel in range(panels):
            source = right + tile * TILE * row_bytes + panel * COLUMNS * LANE_BYTES
            right_tile = _split_right_tile(scratch, base, source, row_bytes)
            if len(right_tile.live_faces) == 0:
                continue
            if not left_is_split:
                _split_left_tile(base, left, starts, groups, tile)
                left_is_split = True
            for first in range(0, panel_blocks, _STRIP_BLOCKS):
                totals = base + _TOTALS + (panel * panel_blocks + first) * _BLOCK_BYTES
                planes = base + _LEFT + first * _LEFT_BLOCK_BYTES
                strip = _Strip(base, totals, planes, min(_STRIP_BLOCKS, panel_blocks - first))
                _multiply_strip(strip, right_tile, phases)

        if (tile + 1) % tiles_per_spill:
            continue
        spills = (tile + 1) // tiles_per_spill
        is_last = tile + 1 == tiles
        if is_last and spills > added_by_packer:
            continue  # the result is what the accumulator holds
        for block in range(blocks):
            total = base + _TOTALS + block * _BLOCK_BYTES
            stored = base + _STORED + block * _BLOCK_BYTES
            _spill(total, stored)
            if spills >= added_by_packer:
                _reload(total, stored, ALL_BITS if is_last else reloaded_bits)

    _write_totals(base, out, row_bytes, panels, panel_blocks)
    return _stayed_in_range(scratch)


def _fast_strip_loop(accumulator: fpu.Accumulator) -> _StripLoop:
    add_groups = traced(functools.partial(steps.add_groups, into=accumulator))
    add_and_sum_groups = traced(functools.partial(steps.add_and_sum_groups, into=accumulator))
    add_diagonal = traced(functools.partial(steps.add_diagonal, into=accumulator))

    @inlined
    def by_diagonal_faces(strip: _Strip, live_faces: range, phases: int) -> None:
        for face in live_faces:
            left, right = _faces(strip, face, steps.EXPONENTS, steps.EXPONENTS)
            _find_diagonal_anchors(_anchors(strip, face), strip.base + _SMALLEST, left, right, strip.blocks)
        for phase in range(phases):
            for face in live_faces:
                left, right = _slices_of(strip, face, phase)
                add_diagonal(strip.totals, _phase_shift(phase), _anchors(strip, face), left, right, strip.blocks)

    @inlined
    def by_dense_faces(strip: _Strip, live_faces: range, phases: int) -> None:
        """Each MVMUL's sums are added while the next one's are made."""
        for face in live_faces:
            left, right = _faces(strip, face, steps.EXPONENTS, steps.EXPONENTS)
            _find_anchors(_anchors(strip, face), strip.base + _SMALLEST, left, right, strip.blocks)

        sums = strip.base + _SUMS
        shift_of_sums = _NO_SUMS
        for phase in range(phases):
            for face in live_faces:
                anchors = _anchors(strip, face)
                left, right = _slices_of(strip, face, phase)
                if shift_of_sums == _NO_SUMS:
                    _sum_groups(sums, anchors, left, right, strip.blocks)
                else:
                    add_and_sum_groups(strip.totals, shift_of_sums, sums, anchors, left, right, strip.blocks)
                shift_of_sums = _phase_shift(phase)
        for block in range(strip.blocks):
            add_groups(strip.totals + block * _BLOCK_BYTES, sums + block * _SUMS_BYTES, shift_of_sums)

    @inlined
    def multiply_strip(strip: _Strip, right: _RightTile, phases: int) -> None:
        """One tile's MVMULs for a strip."""
        if right.is_diagonal:
            by_diagonal_faces(strip, right.live_faces, phases)
        else:
            by_dense_faces(strip, right.live_faces, phases)

    return multiply_strip


def _any_range_strip_loop(accumulator: fpu.Accumulator) -> _StripLoop:
    multiply_add = traced(functools.partial(steps.multiply_add_any_range, into=accumulator))

    @inlined
    def multiply_strip(strip: _Strip, right_tile: _RightTile, phases: int) -> None:
        """One tile's MVMULs for a strip."""
        for phase in range(phases):
            for face in right_tile.live_faces:
                left, right = _faces(strip, face, steps.VALUES, steps.VALUES)
                for block in range(strip.blocks):
                    multiply_add(strip.totals + block * _BLOCK_BYTES, phase, left + block * _LEFT_BLOCK_BYTES, right)

    return multiply_strip


@inlined
def _anchors(strip: _Strip, face: int) -> int:
    return strip.base + _ANCHORS + face * _STRIP_SUMS_BYTES


@inlined
def _faces(strip: _Strip, face: int, left_plane: int, right_plane: int) -> tuple[int, int]:
    """The address of a face in one plane of each split operand."""
    left = left_plane * steps.LEFT_PLANE + face * FACE
    right = right_plane * steps.RIGHT_PLANE + face * FACE * COLUMNS
    return strip.left + left * LANE_BYTES, strip.base + _RIGHT + right * LANE_BYTES


@inlined
def _slices_of(strip: _Strip, face: int, phase: int) -> tuple[int, int]:
    left_slice, right_slice = phase >> 1, phase & 1  # each is the plane HIGH or LOW
    return _faces(strip, face, left_slice, right_slice)


@inlined
def _split_right_tile(scratch: np.ndarray, base: int, source: int, row_bytes: int) -> _RightTile:
    """Split one panel's tile.

    A face of zeros leaves every sum as it is, and grouped convolutions are mostly such faces.
    """
    first_live, stop, is_diagonal = _FACES, 0, True
    for face in range(_FACES):
        seen = base + _SEEN + face * _SEEN_BYTES
        _clear_blocks(seen, _SEEN_BYTES // _BLOCK_BYTES)
        for row in range(face * FACE, face * FACE + GROUP):
            planes = base + _RIGHT + row * COLUMNS * LANE_BYTES
            first, second = source + row * row_bytes, source + (row + GROUP) * row_bytes
            _split_right(planes, seen, row % FACE, first, second)
            prefetch(first + TILE * row_bytes)  # the next tile's: the CPU cannot follow so many rows by itself
            prefetch(second + TILE * row_bytes)
        _classify(base + _KIND, seen)
        kind = scratch[_KIND // _CODE_BYTES]
        is_diagonal &= kind != steps.DENSE
        if kind != steps.EMPTY:
            first_live = min(first_live, face)
            stop = face + 1
    if is_diagonal:
        for face in range(first_live, stop):
            _split_diagonal(base + _RIGHT + face * FACE * COLUMNS * LANE_BYTES, base + _SEEN + face * _SEEN_BYTES)
    return _RightTile(range(first_live, stop), is_diagonal)


@inlined
def _split_left_tile(base: int, left: int, starts: np.ndarray, groups: np.ndarray, tile: int) -> None:
    first = tile * _GROUPS_PER_TILE
    a, b, c, d = groups[first], groups[first + 1], groups[first + 2], groups[first + 3]
    zeros = base + _ZEROS
    for row in range(len(starts)):
        start = left + starts[row] * LANE_BYTES
        _split_left(
            base + _LEFT + row * _LEFT_ROW_BYTES,
            zeros if a < 0 else start + a * LANE_BYTES,
            zeros if b < 0 else start + b * LANE_BYTES,
            zeros if c < 0 else start + c * LANE_BYTES,
            zeros if d < 0 else start + d * LANE_BYTES,
        )


@inlined
def _clear_blocks(first: int, count: int) -> None:
    for block in range(count):
        _clear(first + block * _BLOCK_BYTES)


@inlined
def _write_totals(base: int, out: int, row_bytes: int, panels: int, panel_blocks: int) -> None:
    for panel in range(panels):
        for block in range(panel_blocks):
            total = base + _TOTALS + (panel * panel_blocks + block) * _BLOCK_BYTES
            first_row = out + block * ROWS * row_bytes + panel * COLUMNS * LANE_BYTES
            _write(total, first_row, first_row + row_bytes)


@inlined
def _reset_extremes(scratch: np.ndarray) -> None:
    for index in range(_CODES_PER_BLOCK):
        scratch[_SMALLEST // _CODE_BYTES + index] = _LARGEST_CODE
        scratch[_LARGEST // _CODE_BYTES + index] = 0


@inlined
def _stayed_in_range(scratch: np.ndarray) -> bool:
    in_range = True
    for index in range(_CODES_PER_BLOCK):
        in_range &= scratch[_SMALLEST // _CODE_BYTES + index] >= steps.SMALLEST_SAFE
        in_range &= scratch[_LARGEST // _CODE_BYTES + index] <= steps.LARGEST_SAFE
    return in_range
