"""The compiled loops of host NMS. Each box is tested against kept boxes only, and only against those nearby."""

import numpy as np
from numpy.typing import NDArray

from ttport.common.jit import compiled, inlined

BAD_BOXES, BAD_SCORES = -1, -2
_FEW = 160  # up to here, a grid and a radix sort cost more than they save


@compiled
def falling_order(scores: np.ndarray) -> NDArray[np.uint32]:
    """A stable argsort, largest first."""
    count = len(scores)
    order = np.arange(count, dtype=np.uint32)  # unsigned indices skip the test for negative ones
    if count <= _FEW:  # count the scores that come before each one; the compiler vectorises that
        for i in range(count):
            place = 0
            for j in range(count):
                place += (scores[j] > scores[i]) | ((scores[j] == scores[i]) & (j < i))
            order[place] = i
        return order
    digits = (scores + scores.dtype.type(0)).view(np.uint8).reshape(count, -1)  # adding 0 makes -0 equal to 0
    width, spare = digits.shape[1], np.empty_like(order)
    places = np.empty(256, np.uint32)
    for byte in range(width):
        places[:] = 0
        all_but_sign = 127 if byte == width - 1 else 255
        for i in range(count):  # as bytes that sort from the largest float to the smallest
            is_negative = digits[i, width - 1] >= 128
            flip = 0 if is_negative else all_but_sign
            digit = np.uint8(digits[i, byte] ^ flip)
            digits[i, byte] = digit
            places[digit] += 1
        total = 0
        for value in range(256):
            places[value], total = total, total + places[value]
        for n in range(count):
            i = order[n]
            place = places[digits[i, byte]]
            places[digits[i, byte]] = place + 1
            spare[place] = i
        order, spare = spare, order
    return order


@inlined
def _beaten(
    held: np.ndarray,
    classes: NDArray[np.int64],
    first: int,
    stop: int,
    box: tuple[float, ...],
    label: int,
    limit: float,
) -> bool:
    """Whether a kept box in that range overlaps this one too much, in torchvision's order of operations."""
    left, top, right, bottom, area = box
    zero, hit = held.dtype.type(0), False
    for j in range(np.uint64(first), np.uint64(stop)):  # unsigned, so that the loop is vectorised
        width = max(min(held[2, j], right) - max(held[0, j], left), zero)
        overlap = width * max(min(held[3, j], bottom) - max(held[1, j], top), zero)
        hit |= (overlap / (held[4, j] + area - overlap) > limit) & (classes[j] == label)
    return hit


@compiled
def _grid(boxes: np.ndarray, threshold: float) -> tuple[NDArray[np.float64], NDArray[np.int64], float]:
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
            side = np.float64(box[axis + 2]) - box[axis]
            centre = (np.float64(box[axis + 2]) + box[axis]) / 2
            low, high = min(low, centre), max(high, centre)
            total += max(side, 0)
            largest = max(largest, side)
            if 0 < side < 1e-15:  # areas may underflow, and then only the plain test for overlap holds
                reach = np.inf
        if 0 < high - low < np.inf and total > 0:
            cells[axis] = max(1, min((high - low) * len(boxes) / total, np.sqrt(len(boxes))))
            axes[axis, 1] = cells[axis] / (high - low)
        axes[axis, 0], axes[axis, 2] = low, largest
    return axes, cells, reach


@inlined
def _cells_around(low: float, high: float, axis: tuple[float, ...], reach: float) -> tuple[int, int]:
    """Along one axis: the first and last cell where a rival's centre may be. With no reach, the box's own cell."""
    origin, per_unit, largest, last = axis
    side, centre = np.float64(high) - low, (np.float64(high) + low) / 2
    if last == 0:
        return 0, 0
    at = (centre - origin) * per_unit
    spread = min(side * reach, (side + largest) * 0.501) * per_unit + 1e-6 if side > 0 and reach > 0 else 0.0
    return int(min(max(at - spread, 0.0), last)), int(min(at + spread, last))


@compiled
def suppress(
    boxes: np.ndarray, scores: np.ndarray, labels: NDArray[np.int64], threshold: float, kept: NDArray[np.int64]
) -> int:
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
    across, down = (
        (axes[0, 0], axes[0, 1], axes[0, 2], cells[0] - 1.0),
        (axes[1, 0], axes[1, 1], axes[1, 2], cells[1] - 1.0),
    )
    columns = cells[0]
    starts = np.zeros(columns * cells[1] + 1, np.int32)
    homes = np.empty(count, np.uint32)
    for i in range(count):
        row = _cells_around(boxes[i, 1], boxes[i, 3], down, 0.0)[0]
        homes[i] = row * columns + _cells_around(boxes[i, 0], boxes[i, 2], across, 0.0)[0]
        starts[homes[i] + np.uint32(1)] += 1
    for cell in range(1, len(starts)):
        starts[cell] += starts[cell - 1]
    ends = starts.copy()
    held = np.empty((5, count), boxes.dtype)
    classes = np.empty(count, np.int64)
    total = 0

    for i in falling_order(scores):
        left, top, right, bottom = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        box, home = (left, top, right, bottom, (right - left) * (bottom - top)), homes[i]
        label = labels[i] if len(labels) else 0
        if _beaten(held, classes, starts[home], ends[home], box, label, limit):
            continue
        first_column, last_column = _cells_around(left, right, across, reach)
        y, last_row = _cells_around(top, bottom, down, reach)
        beaten = False
        while y <= last_row and not beaten:
            for cell in range(np.uint64(y * columns + first_column), np.uint64(y * columns + last_column + 1)):
                if cell != home and starts[cell] < ends[cell]:
                    beaten |= _beaten(held, classes, starts[cell], ends[cell], box, label, limit)
            y += 1
        if not beaten:
            slot = ends[home]
            held[0, slot], held[1, slot], held[2, slot], held[3, slot], held[4, slot] = box
            classes[slot], kept[total] = label, i
            ends[home] += 1
            total += 1
    return total
