"""Matrix products with the chip's bits: blocked for the CPU's caches, on all cores.

Each output is summed in the chip's order whatever the blocking, so the result does not depend on the thread count.
"""

import functools
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import types

from ttport.emulator.chip import matrix_steps as steps
from ttport.emulator.chip.formats import FP32, TF32_BITS, TILE, DataType
from ttport.emulator.chip.fpu import LEFT_BITS, RIGHT_BITS, Accumulator
from ttport.emulator.chip.jit import compile_loop, on_threads, threads_for
from ttport.emulator.chip.lanes import WIDTH, traced
from ttport.emulator.chip.matrix_steps import (
    COLUMNS,
    EXPONENTS,
    GROUP,
    LEFT_PLANE,
    LEFT_ROW,
    RIGHT_PLANE,
    ROWS,
    VALUES,
)

_TASK_ROWS, _TASK_COLUMNS = 128, 256  # a task's accumulators and split rows stay in the L2 cache
_STRIP_ROWS = 16  # a strip's stay in L1; its blocks are independent, which hides each step's latency
_HALF = 2 * GROUP
_BLOCK = 4 * WIDTH  # bytes

# Byte offsets into a thread's scratch memory.
_EXTREMES = 0
_SEEN = _EXTREMES + 2 * _BLOCK
_ZEROS = _SEEN + 2 * _BLOCK
_ANCHORS = _ZEROS + _BLOCK
_SUMS = _ANCHORS + 4 * _BLOCK * _STRIP_ROWS // ROWS
_RIGHT = _SUMS + 2 * _BLOCK * _STRIP_ROWS // ROWS
_LEFT = _RIGHT + 16 * RIGHT_PLANE
_TOTALS = _LEFT + 4 * LEFT_ROW * _TASK_ROWS
_STORED = _TOTALS + 4 * _TASK_ROWS * _TASK_COLUMNS
_SCRATCH_BYTES = _STORED + 4 * _TASK_ROWS * _TASK_COLUMNS


@dataclass(frozen=True)
class PartialSums:
    """What happens to the sum between blocks of the inner dimension, when it leaves the accumulator for memory."""

    block_tiles: int
    dtype: DataType
    added_by_packer: int = 0  # how many leading blocks start from zero and are added up in memory
    reloaded_whole: bool = True  # else a float32 sum comes back cut to TF32


@dataclass(frozen=True)
class Rows:
    """A left operand that is gathered as it is read, so that a convolution needs no copy of its patches.

    Row ``i`` is made of groups of 8 values: group ``g`` is at ``starts[i] + groups[g]``, or is zero where that is -1.
    """

    values: np.ndarray
    starts: np.ndarray  # [batch, rows]
    groups: np.ndarray
    equal_from: int | None = None  # the rows from this one on are all the same, as tile padding mostly is

    @classmethod
    def of(cls, matrices: np.ndarray, equal_from: int | None = None) -> "Rows":
        batch, rows, inner = matrices.shape
        starts = np.arange(0, matrices.size, inner).reshape(batch, rows)
        return cls(np.ascontiguousarray(matrices), starts, np.arange(0, inner, GROUP), equal_from)


def multiply(
    left: Rows, right: np.ndarray, phases: int, accumulator: Accumulator, partial_sums: PartialSums | None = None
) -> np.ndarray:
    """``left @ right`` as the accumulator holds it at the end, or as memory does if the packer added every block.

    ``right`` is float32 ``[batch or 1, inner, columns]``. Inner is a multiple of 32, columns of 16, and rows of 2.
    """
    right = np.ascontiguousarray(right)
    starts = left.starts if left.equal_from is None else left.starts[:, : (left.equal_from // ROWS + 1) * ROWS]
    (batch, all_rows), rows, (_, inner, columns) = left.starts.shape, starts.shape[1], right.shape
    sums = partial_sums or PartialSums(inner // TILE, FP32)
    out = np.empty((batch, all_rows, columns), np.float32)
    threads = threads_for(starts.size * columns * inner * phases / 8)
    task_rows, task_columns = _task_shape(batch, rows, columns, threads)
    tasks = iter(
        [
            (b, row, column)
            for b in range(batch)
            for row in range(0, rows, task_rows)
            for column in range(0, columns, task_columns)
        ]
    )
    values_at, right_at, out_at = (x.ctypes.data for x in (left.values, right, out))
    kept_bits = -1 if sums.reloaded_whole else TF32_BITS
    fast = _compiled(accumulator, sums.dtype, anywhere=False)

    def work(_thread: int) -> None:
        scratch = _scratch()
        for b, row, column in tasks:
            arguments = (
                scratch,
                starts[b, row : row + task_rows],
                left.groups,
                values_at,
                right_at + 4 * (b % len(right) * inner * columns + column),
                out_at + 4 * ((b * all_rows + row) * columns + column),
                min(task_columns, columns - column),
                columns,
                phases,
                sums.block_tiles,
                sums.added_by_packer,
                kept_bits,
            )
            if not fast(*arguments):
                _compiled(accumulator, sums.dtype, anywhere=True)(*arguments)

    on_threads(threads, work)
    out[:, rows:] = out[:, rows - 1 : rows]
    return out


def row_sums(values: np.ndarray, width: int, weight: float, phases: int, accumulator: Accumulator) -> np.ndarray:
    """``[..., rows, 1]``: each row's first ``width`` values times ``weight``, summed as a product with a column."""
    column = np.zeros((1, values.shape[-1], COLUMNS), np.float32)
    column[0, :width, 0] = weight
    sums = multiply(Rows.of(values.reshape(1, -1, values.shape[-1])), column, phases, accumulator)
    return sums[..., 0].reshape(*values.shape[:-1], 1)


def column_sums(values: np.ndarray, weight: Any, phases: int, accumulator: Accumulator) -> np.ndarray:
    """``[batch, 1, columns]``. This sum takes all its phases 16 rows at a time, so each 16 get a tile to themselves."""
    batch, rows, columns = values.shape
    places = np.arange(rows) + np.arange(rows) // _HALF * _HALF
    spread = np.zeros((batch, -(-rows // _HALF) * TILE, columns), np.float32)
    weights = np.zeros((batch, ROWS, spread.shape[1]), np.float32)
    spread[:, places], weights[:, 0, places] = values, weight
    return multiply(Rows.of(weights), spread, phases, accumulator)[:, :1]


def _task_shape(batch: int, rows: int, columns: int, threads: int) -> tuple[int, int]:
    """Equal tasks that fit the scratch memory, and enough of them to keep every thread busy to the end."""
    row_parts, column_parts = -(-rows // _TASK_ROWS), -(-columns // _TASK_COLUMNS)
    while (count := batch * row_parts * column_parts) % threads and count < 8 * threads:
        if columns // column_parts >= max(2 * COLUMNS, rows // row_parts):
            column_parts += 1
        elif rows // row_parts > ROWS:
            row_parts += 1
        else:
            break
    return -(-rows // (row_parts * ROWS)) * ROWS, -(-columns // (column_parts * COLUMNS)) * COLUMNS


_per_thread = threading.local()


def _scratch() -> np.ndarray:
    if not hasattr(_per_thread, "scratch"):
        memory = np.zeros(_SCRATCH_BYTES // 2 + 32, np.uint16)
        _per_thread.scratch = memory[-memory.ctypes.data % 64 // 2 :]  # on a cache line
    return _per_thread.scratch


@functools.cache
def _compiled(accumulator: Accumulator, spilled: DataType, anywhere: bool) -> Any:
    indices = types.int64[::1]
    return compile_loop(
        _task,
        f"{accumulator} {spilled} {anywhere}",
        types.boolean(types.uint16[::1], indices, indices, *[types.int64] * 9),
        _ANYWHERE=anywhere,
        _add_groups=traced(functools.partial(steps.add_groups, into=accumulator)),
        _multiply_add_anywhere=traced(functools.partial(steps.multiply_add_anywhere, into=accumulator)),
        _spill=traced(functools.partial(steps.spill, dtype=spilled)),
    )


_split_left, _split_right = traced(steps.split_left), traced(steps.split_right)
_find_anchors, _reload = traced(steps.find_anchors), traced(steps.reload)
_clear, _write = traced(steps.clear), traced(steps.write)
_sum_groups = traced(steps.sum_groups)
_ANYWHERE, _add_groups, _multiply_add_anywhere, _spill = False, _clear, _clear, _clear  # bound for each compiled loop


def _task(
    scratch: np.ndarray,
    starts: np.ndarray,
    groups: np.ndarray,
    left_values: int,
    right_values: int,
    out: int,
    columns: int,
    row_length: int,
    phases: int,
    block_tiles: int,
    added_by_packer: int,
    kept_bits: int,
) -> bool:
    """Fill one rectangle of the output. Returns whether its values were in the range where the fast step is right."""
    base = np.int64(scratch.ctypes.data)
    rows, tiles = len(starts), len(groups) * GROUP // TILE
    blocks_down, blocks = rows // ROWS, rows // ROWS * (columns // COLUMNS)
    for i in range(2 * WIDTH):
        scratch[i], scratch[2 * WIDTH + i] = 0xFFFF, 0
    for block in range(blocks):
        _clear((base + _TOTALS + block * _BLOCK,))
        if block_tiles < tiles or added_by_packer:
            _clear((base + _STORED + block * _BLOCK,))

    for tile in range(tiles):
        g0, g1, g2, g3 = groups[4 * tile], groups[4 * tile + 1], groups[4 * tile + 2], groups[4 * tile + 3]
        left_is_split = False
        for panel in range(columns // COLUMNS):
            # A half of zeros leaves every sum as it is, and grouped convolutions are mostly such halves.
            live_halves = 0
            for half in range(2):
                _clear((base + _SEEN,))
                for k in range(half * _HALF, half * _HALF + GROUP):
                    source = right_values + 4 * ((tile * TILE + k) * row_length + panel * COLUMNS)
                    _split_right(
                        (base + _RIGHT + 4 * k * COLUMNS, base + _SEEN, source, source + 4 * GROUP * row_length)
                    )
                seen = 0
                for i in range(2 * WIDTH):
                    seen |= scratch[_SEEN // 2 + i]
                live_halves |= (seen != 0) << half
            if not live_halves:
                continue
            if not left_is_split:
                left_is_split = True
                for row in range(rows):
                    at, zeros = left_values + 4 * starts[row], base + _ZEROS
                    _split_left(
                        (
                            base + _LEFT + 4 * row * LEFT_ROW,
                            zeros if g0 < 0 else at + 4 * g0,
                            zeros if g1 < 0 else at + 4 * g1,
                            zeros if g2 < 0 else at + 4 * g2,
                            zeros if g3 < 0 else at + 4 * g3,
                        )
                    )
            for first in range(0, blocks_down, _STRIP_ROWS // ROWS):
                count = min(_STRIP_ROWS // ROWS, blocks_down - first)
                totals = base + _TOTALS + (panel * blocks_down + first) * _BLOCK
                for stage in range(0 if _ANYWHERE else -2, 2 * phases):  # two to find the anchors, then the phases
                    phase, half = stage >> 1, stage & 1
                    if not live_halves >> half & 1:
                        continue
                    left_plane = VALUES if _ANYWHERE else EXPONENTS if phase < 0 else phase >> 1
                    right_plane = VALUES if _ANYWHERE else EXPONENTS if phase < 0 else phase & 1
                    left = base + _LEFT + 4 * (first * ROWS * LEFT_ROW + left_plane * LEFT_PLANE + half * _HALF)
                    right = base + _RIGHT + 4 * (right_plane * RIGHT_PLANE + half * _HALF * COLUMNS)
                    anchors, stride = base + _ANCHORS + half * 2 * _BLOCK, 4 * ROWS * LEFT_ROW
                    if _ANYWHERE:
                        for i in range(count):
                            _multiply_add_anywhere((totals + i * _BLOCK, phase, left + i * stride, right))
                    elif phase < 0:
                        for i in range(count):
                            _find_anchors((anchors + 4 * i * _BLOCK, base + _EXTREMES, left + i * stride, right))
                    else:
                        for i in range(count):
                            _sum_groups(
                                (base + _SUMS + 2 * i * _BLOCK, anchors + 4 * i * _BLOCK, left + i * stride, right)
                            )
                        shift = (phase & 1) * RIGHT_BITS + (phase >> 1) * LEFT_BITS
                        for i in range(count):
                            _add_groups((totals + i * _BLOCK, base + _SUMS + 2 * i * _BLOCK, shift))

        blocks_done = (tile + 1) // block_tiles
        if (tile + 1) % block_tiles == 0 and (tile + 1 < tiles or added_by_packer >= blocks_done):
            for block in range(blocks):
                total, stored = base + _TOTALS + block * _BLOCK, base + _STORED + block * _BLOCK
                _spill((total, stored))
                if blocks_done >= added_by_packer:
                    _reload((total, stored, kept_bits if tile + 1 < tiles else -1))

    for panel in range(columns // COLUMNS):
        for block in range(blocks_down):
            at = out + 4 * (block * ROWS * row_length + panel * COLUMNS)
            _write((base + _TOTALS + (panel * blocks_down + block) * _BLOCK, at, at + 4 * row_length))
    in_range = True
    for i in range(2 * WIDTH):
        in_range &= (scratch[i] >= steps.SMALLEST_SAFE) & (scratch[2 * WIDTH + i] <= steps.LARGEST_SAFE)
    return in_range
