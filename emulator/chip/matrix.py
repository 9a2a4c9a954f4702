"""Matrix products with the chip's bits: cut into tasks for the CPU's caches, on all cores.

Each output is summed in the chip's order whatever the tasks, so the result does not depend on the thread count.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from ttport.emulator.chip import matrix_task
from ttport.emulator.chip.formats import FACE, FP32, TF32_BITS, TILE, DataType
from ttport.emulator.chip.fpu import Accumulator
from ttport.emulator.chip.jit import on_threads, threads_for
from ttport.emulator.chip.lanes import LANE_BYTES
from ttport.emulator.chip.matrix_steps import COLUMNS, GROUP, ROWS

_PRODUCTS_PER_CYCLE = 8  # of the CPU, in one phase
_ENOUGH_TASKS_PER_THREAD = 8  # with this many, one more or fewer hardly matters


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

    values: np.ndarray  # float32
    starts: np.ndarray  # [batch, rows]
    groups: np.ndarray
    equal_from: int | None = None  # the rows from this one on are all the same, as tile padding mostly is

    @classmethod
    def of(cls, matrices: np.ndarray, equal_from: int | None = None) -> "Rows":
        batch, rows, inner = matrices.shape
        starts = np.arange(0, matrices.size, inner).reshape(batch, rows)
        groups = np.arange(0, inner, GROUP)
        return cls(np.ascontiguousarray(matrices), starts, groups, equal_from)

    @property
    def distinct_starts(self) -> np.ndarray:
        """``starts`` up to the first of the equal rows, in whole blocks."""
        if self.equal_from is None:
            return self.starts
        blocks = self.equal_from // ROWS + 1
        return self.starts[:, : blocks * ROWS]


def multiply(
    left: Rows, right: np.ndarray, phases: int, accumulator: Accumulator, partial_sums: PartialSums | None = None
) -> np.ndarray:
    """``left @ right`` as the accumulator holds it after the last MVMUL, or memory if the packer added every block.

    ``right`` is float32 ``[batch or 1, inner, columns]``. Inner is a multiple of 32, columns of 16, and rows of 2.
    """
    batch, all_rows = left.starts.shape
    distinct = left.distinct_starts
    rows = distinct.shape[1]
    out = np.empty((batch, all_rows, right.shape[-1]), np.float32)
    if len(right) == 1 and batch > 1 and rows < matrix_task.MOST_ROWS:  # as one tall matrix, they share a split right
        tall = Rows(left.values, distinct.reshape(1, -1), left.groups)
        out[:, :rows] = multiply(tall, right, phases, accumulator, partial_sums).reshape(batch, rows, -1)
    else:
        _fill(out, left, np.ascontiguousarray(right), phases, accumulator, partial_sums)
    out[:, rows:] = out[:, rows - 1 : rows]
    return out


def _fill(
    out: np.ndarray,
    left: Rows,
    right: np.ndarray,
    phases: int,
    accumulator: Accumulator,
    partial_sums: PartialSums | None,
) -> None:
    """The distinct rows of ``multiply``."""
    right_batch, inner, columns = right.shape
    starts = left.distinct_starts
    (batch, rows), all_rows = starts.shape, out.shape[1]

    sums = partial_sums or PartialSums(inner // TILE, FP32)
    reloaded_bits = matrix_task.ALL_BITS if sums.reloaded_whole else TF32_BITS
    fast_task = matrix_task.compiled(accumulator, sums.dtype, any_range=False)

    products = batch * rows * columns * inner * phases
    threads = threads_for(products / _PRODUCTS_PER_CYCLE)
    task_rows, task_columns = _task_shape(batch, rows, columns, threads)
    corners = itertools.product(range(batch), range(0, rows, task_rows), range(0, columns, task_columns))
    queue = iter(list(corners))  # each thread takes the next task that is left

    left_address, right_address, out_address = left.values.ctypes.data, right.ctypes.data, out.ctypes.data
    row_bytes = columns * LANE_BYTES

    def work(_thread: int) -> None:
        scratch = matrix_task.thread_scratch()
        for matrix, row, column in queue:
            right_row = (matrix % right_batch) * inner
            out_row = matrix * all_rows + row
            arguments = (
                scratch,
                starts[matrix, row : row + task_rows],
                left.groups,
                left_address,
                right_address + right_row * row_bytes + column * LANE_BYTES,
                out_address + out_row * row_bytes + column * LANE_BYTES,
                min(task_columns, columns - column),
                row_bytes,
                phases,
                sums.block_tiles,
                sums.added_by_packer,
                reloaded_bits,
            )
            was_in_range = fast_task(*arguments)
            if not was_in_range:
                slow_task = matrix_task.compiled(accumulator, sums.dtype, any_range=True)
                slow_task(*arguments)

    on_threads(threads, work)


def row_sums(values: np.ndarray, width: int, weight: float, phases: int, accumulator: Accumulator) -> np.ndarray:
    """``[..., rows, 1]``: each row's first ``width`` values times ``weight``, summed.

    The reduce kernel does this with MVMUL, as a product with a column of weights.
    """
    *leading, padded_width = values.shape
    weights = np.zeros((1, padded_width, COLUMNS), np.float32)
    weights[0, :width, 0] = weight
    rows = Rows.of(values.reshape(1, -1, padded_width))
    sums = multiply(rows, weights, phases, accumulator)
    return sums[..., 0].reshape(*leading, 1)


def column_sums(values: np.ndarray, weight: np.ndarray | float, phases: int, accumulator: Accumulator) -> np.ndarray:
    """``[batch, 1, columns]``: each column's values times ``weight``, summed.

    The reduce kernel does this with GAPOOL, a product with a row of weights. It takes all phases of one face before
    the next face, so here each face gets a tile to itself.
    """
    batch, rows, columns = values.shape
    face, row_in_face = np.divmod(np.arange(rows), FACE)
    places = face * TILE + row_in_face
    inner = math.ceil(rows / FACE) * TILE

    spread = np.zeros((batch, inner, columns), np.float32)
    spread[:, places] = values
    weights = np.zeros((batch, ROWS, inner), np.float32)
    weights[:, 0, places] = weight
    return multiply(Rows.of(weights), spread, phases, accumulator)[:, :1]


def _task_shape(batch: int, rows: int, columns: int, threads: int) -> tuple[int, int]:
    """Equal tasks that fit the scratch memory, and enough of them to keep every thread busy to the end."""
    row_parts = math.ceil(rows / matrix_task.MOST_ROWS)
    column_parts = math.ceil(columns / matrix_task.MOST_COLUMNS)
    while not _shares_evenly(batch * row_parts * column_parts, threads):
        height, width = rows // row_parts, columns // column_parts
        if width >= max(2 * COLUMNS, height):
            column_parts += 1
        elif height > ROWS:
            row_parts += 1
        else:
            break
    blocks_down = math.ceil(rows / (row_parts * ROWS))
    blocks_across = math.ceil(columns / (column_parts * COLUMNS))
    return blocks_down * ROWS, blocks_across * COLUMNS


def _shares_evenly(tasks: int, threads: int) -> bool:
    return tasks % threads == 0 or tasks >= _ENOUGH_TASKS_PER_THREAD * threads
