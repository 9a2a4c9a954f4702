"""The compiled loops of host NMS. Each box is tested against kept boxes only, and only against those nearby."""

import numba
import numpy as np

BAD_BOXES, BAD_SCORES = -1, -2
_FEW = 160  # up to here, a grid and a radix sort cost more than they save
_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")


@_compiled
def falling_order(scores: np.ndarray) -> np.ndarray:
    """A stable argsort, largest first."""
    count = len(scores)
    order = np.arange(count)
    if count <= _FEW:  # count the scores that come before each one; the compiler vectorises that
        for i in range(count):
            place = 0
            for j in range(count):
                place += (scores[j] > scores[i]) | ((scores[j] == scores[i]) & (j < i))
            order[place] = i
        return order
    digits = (scores + scores.dtype.type(0)).view(np.uint8).reshape(count, -1)  # adding 0 makes -0 equal to 0
    width, spare = digits.shape[1], np.empty_like(order)
    tallies = np.zeros((width, 256), np.int64)
    for i in range(count):  # as bytes that sort from the largest float to the smallest
        flip = 0 if digits[i, width - 1] >= 128 else 255
        for byte in range(width):
            digits[i, byte] ^= flip & 127 if byte == width - 1 else flip
            tallies[byte, digits[i, byte]] += 1
    for byte in range(width):
        places = np.cumsum(tallies[byte]) - tallies[byte]
        if tallies[byte].max() < count:
            for i in order:
                spare[places[digits[i, byte]]] = i
                places[digits[i, byte]] += 1
            order, spare = spare, order
    return order


@numba.njit(inline="always")
def _beaten(held: np.ndarray, classes: np.ndarray, first: int, stop: int, box: tuple, label: int, limit: float) -> bool:
    """Whether a kept box in that range overlaps this one too much, in torchvision's order of operations."""
    left, top, right, bottom, area = box
    zero, hit = held.dtype.type(0), False
    for j in range(np.uint64(first), np.uint64(stop)):  # unsigned, so that the loop is vectorised
        width = max(min(held[2, j], right) - max(held[0, j], left), zero)
        overlap = width * max(min(held[3, j], bottom) - max(held[1, j], top), zero)
        hit |= (overlap / (held[4, j] + area - overlap) > limit) & (classes[j] == label)
    return hit


@_compiled
def _grid(boxes: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray, float]:
    """For each axis: where cells start, cells per unit, and the largest side; their counts; and a box's reach.

    A box whose IoU with another is over ``t`` has its centre within ``reach`` times that one's side of its centre.
    """
    axes, cells, reach = np.zeros((2, 3)), np.ones(2, np.int64), np.inf
    if len(boxes) <= _FEW or threshold < 0:
        return axes, cells, reach
    t = threshold * 0.999  # room for rounding
    reach = max(1 - t, (1 - t) / (2 * t), 0.001) if t > 0 else np.inf
    for axis in range(2):
        low, high, total, largest = np.inf, -np.inf, 0.0, 0.0
        for box in boxes:
            side, centre = np.float64(box[axis + 2]) - box[axis], (np.float64(box[axis + 2]) + box[axis]) / 2
            low, high, total, largest = min(low, centre), max(high, centre), total + max(side, 0), max(largest, side)
            if 0 < side < 1e-15:  # areas may underflow, and then only the plain test for overlap holds
                reach = np.inf
        if 0 < high - low < np.inf and total > 0:
            cells[axis] = max(1, min((high - low) * len(boxes) / total, np.sqrt(len(boxes))))
            axes[axis, 1] = cells[axis] / (high - low)
        axes[axis, 0], axes[axis, 2] = low, largest
    return axes, cells, reach


@numba.njit(inline="always")
def _cells_around(
    box: np.ndarray, axis: int, axes: np.ndarray, cells: np.ndarray, reach: float
) -> tuple[int, int, int]:
    """Along one axis: the cell of the box's centre, and the first and last where a rival's may be."""
    if cells[axis] == 1:
        return 0, 0, 0
    side, centre = np.float64(box[axis + 2]) - box[axis], (np.float64(box[axis + 2]) + box[axis]) / 2
    radius = min(side * reach, (side + axes[axis, 2]) * 0.501) if side > 0 else 0.0
    at, spread, last = (centre - axes[axis, 0]) * axes[axis, 1], radius * axes[axis, 1] + 1e-6, cells[axis] - 1.0
    return int(min(at, last)), int(min(max(at - spread, 0.0), last)), int(min(at + spread, last))


@_compiled
def suppress(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, threshold: float, kept: np.ndarray) -> int:
    """Fill ``kept`` and return how many there are, or a BAD_ code. ``labels`` is empty for one class."""
    count, bad_boxes, bad_scores = len(scores), False, False
    for value in boxes.ravel():
        bad_boxes |= not abs(value) < np.inf
    for value in scores:
        bad_scores |= value != value
    if bad_boxes or bad_scores:
        return BAD_BOXES if bad_boxes else BAD_SCORES
    # torchvision compares with the float64 threshold, which is the same as with the next float below it.
    limit = boxes.dtype.type(threshold)
    if limit > threshold:
        limit = np.nextafter(limit, boxes.dtype.type(-np.inf))

    # Each cell owns as many slots as it has boxes, so memory is linear, and fills them with the kept ones.
    axes, cells, reach = _grid(boxes, threshold)
    starts = np.zeros(cells[0] * cells[1] + 1, np.int32)
    for box in boxes:
        starts[
            _cells_around(box, 1, axes, cells, 0.0)[0] * cells[0] + _cells_around(box, 0, axes, cells, 0.0)[0] + 1
        ] += 1
    for cell in range(1, len(starts)):
        starts[cell] += starts[cell - 1]
    ends, held, classes, total = starts.copy(), np.empty((5, count), boxes.dtype), np.empty(count, np.int64), 0

    for i in falling_order(scores):
        b, label = boxes[i], labels[i] if len(labels) else 0
        box = (b[0], b[1], b[2], b[3], (b[2] - b[0]) * (b[3] - b[1]))
        column, first_column, last_column = _cells_around(b, 0, axes, cells, reach)
        row, first_row, last_row = _cells_around(b, 1, axes, cells, reach)
        home = row * cells[0] + column
        beaten = _beaten(held, classes, starts[home], ends[home], box, label, limit)
        for y in range(first_row, last_row + 1):
            if beaten:
                break
            for cell in range(y * cells[0] + first_column, y * cells[0] + last_column + 1):
                if cell != home and starts[cell] < ends[cell]:
                    beaten |= _beaten(held, classes, starts[cell], ends[cell], box, label, limit)
        if not beaten:
            slot = ends[home]
            held[0, slot], held[1, slot], held[2, slot], held[3, slot], held[4, slot] = box
            classes[slot], kept[total] = label, i
            ends[home] += 1
            total += 1
    return total
