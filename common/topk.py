"""C11: the largest scores and their indices, exactly. Among equal scores the lower index comes first.

The device ranks a row by comparing every pair, on all its cores. ``ttnn.sort`` gives a row to one core and orders ties
arbitrarily, ``ttnn.topk`` takes no float32 on some releases, and ``ttnn.max`` rounds.
"""

import functools
import math
import operator
from typing import NamedTuple

import numpy as np

from ttport.common.gather import gather, rows_of_each, select
from ttport.common.gradients import needs_gradients
from ttport.common.jit import compiled
from ttport.common.kinds import Kind
from ttport.common.linear import matmul
from ttport.common.memory import place
from ttport.common.padding import pad
from ttport.common.precision import COUNTING, FLOAT32
from ttport.common.tensors import (
    TILE,
    Device,
    Tensor,
    api,
    as_array,
    cast,
    concat,
    device_of,
    empty,
    for_each_image,
    is_device_tensor,
    narrow,
    same_kind,
    tiled,
    upload,
)
from ttport.rules.errors import BadInputError

MAX_SCORES = 2**23
MAX_K = 2048  # of more scores than are ranked in pairs
_MOST_PAIRED = 4096  # float32 holds a place and an index of 12 bits each
_LARGEST_GROUP = 128
_BFLOAT16_INTEGERS = 256
_LAST_IN_INT32 = 2.0**31 - 128  # the largest float32 that int32 holds
_REST_SPAN = 512.0  # two integers that round to the same float32 lie closer than this
_MOST_BARS = 1024  # that the host tries, so that scores in rising order take no quadratic time
_STRETCH = 8  # truth values in a uint64; most stretches hold none of the best
_ONE_CORE_SORT = 2048  # ttnn spreads a wider row over all cores, which ttsim does not finish in ten minutes


def top_values(x: Tensor, k: int = 1, largest: bool = True) -> Tensor:
    """The ``k`` largest values of each row of a device tensor, in order."""
    ttnn, (*leading, width) = api(x), x.shape
    if width <= _ONE_CORE_SORT or 2 * k > _ONE_CORE_SORT:
        return narrow(ttnn.sort(tiled(x), -1, descending=largest)[0], -1, 0, k)  # avoids float32-max
    parts = math.ceil(width / _ONE_CORE_SORT)
    padded = pad(x, [0] * len(leading) + [parts * _ONE_CORE_SORT - width], -math.inf if largest else math.inf)
    finalists = top_values(ttnn.reshape(padded, (-1, 1, parts, _ONE_CORE_SORT)), k, largest)
    return top_values(ttnn.reshape(finalists, (*leading, parts * k)), k, largest)


class Ranking(NamedTuple):
    picks: Tensor  # [batch, 1, N, k]: column i has a 1 in the row of the i-th best; see gather.select


class TopK:
    """Ranks float32 ``[batch, 1, 1, N]`` on a device, with no transfer, so it can be traced. NaN comes first.

    Over 4,096 scores are taken in groups of neighbours. The best ``k`` lie in the ``k`` groups with the best maxima.
    """

    def __init__(self, device: Device, count: int, k: int) -> None:
        self.count, self.k = operator.index(count), operator.index(k)
        if not 0 < k <= count:
            raise BadInputError(f"cannot take the best {k} of {count}")
        if count > MAX_SCORES:
            raise BadInputError(f"{count:,} scores are over the limit of {MAX_SCORES:,}")
        if count > _MOST_PAIRED and k > MAX_K:
            raise BadInputError(f"the best {k} of {count} is over the limit of {MAX_K}")
        self._device = device
        self._method = _Pairs(device, self.count, self.k) if count <= _MOST_PAIRED else _Groups(device, count, self.k)

    @functools.cached_property
    def _positions(self) -> Tensor:
        return _counting(self._device, self.count)

    def __call__(self, scores: Tensor) -> Ranking:
        scores = self._checked(scores)
        if isinstance(self._method, _Pairs):
            return Ranking(self._method(scores))
        positions = api(scores).transpose(self._positions, -2, -1)
        return Ranking(_compared("eq", positions, self._method(scores)))

    def indices(self, scores: Tensor) -> Tensor:
        """Those of the best alone, as float32 ``[batch, 1, 1, k]``. It spares the picks, which are large."""
        if isinstance(self._method, _Pairs):
            return self._method.indices(self._checked(scores))
        return self._method(self._checked(scores))

    def _checked(self, scores: Tensor) -> Tensor:
        if tuple(scores.shape)[1:] != (1, 1, self.count):
            raise BadInputError(f"the scores must be [batch, 1, 1, {self.count}], not {list(scores.shape)}")
        return cast(tiled(scores), "float32")

    def pick(self, ranking: Ranking, *planes: Tensor) -> Tensor:
        """``[batch, 1 + C, 1, k]``: the index of each of the best, then its values in float32 ``[batch, C, 1, N]``."""
        ttnn = api(ranking.picks)
        positions = for_each_image(self._positions, ranking.picks.shape[0])
        stacked = concat([positions, *planes], 1) if planes else positions
        return ttnn.permute(select(ttnn.permute(stacked, (0, 2, 1, 3)), ranking.picks), (0, 2, 1, 3))


def _counting(device: Device, count: int, step: float = 1) -> Tensor:
    return upload(np.arange(count).reshape(1, 1, 1, -1) * step, device, "float32")


def _compared(op: str, column: Tensor, row: Tensor) -> Tensor:
    """Every pair, as bfloat16 zeros and ones."""
    ttnn = api(row)
    where = place(row, (max(column.shape[0], row.shape[0]), column.shape[-2], row.shape[-1]), ttnn.bfloat16, copies=1)
    result: Tensor = getattr(ttnn, op)(column, row, dtype=ttnn.bfloat16, memory_config=where)
    return result


class _Pairs:
    """A score's rank is how many others beat it."""

    def __init__(self, device: Device, count: int, k: int) -> None:
        self.ones = upload(np.ones((1, 1, 1, count)), device, "bfloat16")
        self.tie_breaks = _counting(device, count, 1 / _MOST_PAIRED)
        self.ranks = _counting(device, k)
        low = np.arange(count).reshape(1, 1, 1, -1) % _BFLOAT16_INTEGERS
        self.positions = upload(np.arange(count) - low, device, "bfloat16"), upload(low, device, "bfloat16")

    def __call__(self, scores: Tensor) -> Tensor:
        ttnn = api(scores)
        is_nan = ttnn.ne(scores, scores)
        # Equal scores share a place. With a fraction for its index, that is a key without ties.
        keys = self._count("gt", ttnn.where(is_nan, math.inf, scores)) - is_nan + self.tie_breaks  # avoids sort-ties
        return _compared("eq", ttnn.transpose(self._count("lt", keys), -2, -1), self.ranks)

    def _count(self, op: str, row: Tensor) -> Tensor:
        return matmul(self.ones, _compared(op, api(row).transpose(row, -2, -1), row), precision=COUNTING)

    def indices(self, scores: Tensor) -> Tensor:
        picks = self(scores)
        high, low = (matmul(part, picks, precision=FLOAT32) for part in self.positions)
        return high + low


class _Groups:
    """Gives the indices."""

    def __init__(self, device: Device, count: int, k: int) -> None:
        balanced = 2 ** round(math.log2(count / k) / 2)  # as many groups as finalists
        self.size = min(max(balanced, 2), _LARGEST_GROUP)
        self.count, self.k = math.ceil(count / self.size), k
        self.of_groups, self.of_finalists = TopK(device, self.count, k), TopK(device, k * self.size, k)
        self.slots = upload(np.arange(k).reshape(1, 1, -1, 1), device, "float32")

    def __call__(self, scores: Tensor) -> Tensor:
        ttnn, batch = api(scores), scores.shape[0]
        if missing := self.count * self.size - scores.shape[-1]:
            scores = pad(scores, (0, 0, 0, missing), -math.inf)
        groups = ttnn.reshape(scores, (batch, 1, self.count, self.size))
        best = self.of_groups.indices(ttnn.transpose(row_maxima(groups), -2, -1))
        in_order = top_values(best, self.k, largest=False)  # so that ties still go to the lower index
        finalists = ttnn.reshape(rows_of_each(groups, in_order), (batch, 1, 1, -1))
        winners = self.of_finalists.indices(finalists)
        slots = ttnn.floor(winners * (1 / self.size))
        their_groups = select(in_order, _compared("eq", self.slots, slots))
        return (their_groups - slots) * float(self.size) + winners


def row_maxima(x: Tensor) -> Tensor:
    """A column of each float32 row's largest value, exactly, or NaN where it has one."""
    ttnn = api(x)
    is_nan = ttnn.ne(x, x)
    return ttnn.where(ttnn.sum(is_nan, -1, keepdim=True), math.nan, top_values(ttnn.where(is_nan, math.inf, x)))


def topk(scores: Kind, k: int) -> tuple[Kind, Kind]:
    """Values and indices along the last dimension, best first. Device indices are uint32.

    The host refuses NaN. The device cannot without a download, so there it comes first, as in torch.
    """
    if is_device_tensor(scores):
        return _on_device(scores, k)
    array: np.ndarray = as_array(scores)
    if array.ndim == 0 or not 0 <= k <= array.shape[-1]:
        raise BadInputError(f"cannot take the best {k} of {list(array.shape)}")
    shape, rows = (*array.shape[:-1], k), array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
    wide = np.promote_types(array.dtype, np.float32 if array.dtype.kind == "f" else array.dtype)  # Numba has no float16
    values, indices, has_nan = _on_host(np.ascontiguousarray(rows, wide), k)
    if has_nan:
        raise BadInputError("the scores hold NaN")
    order = same_kind(indices.reshape(shape), scores)
    if needs_gradients(scores):
        return gather(scores, order), order
    values = values.reshape(shape).astype(array.dtype, copy=False)
    return same_kind(values, scores, keep_dtype=True), order


@compiled
def _on_host(rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray, bool]:
    """The k-th best of some groups' winners is a bar that few scores reach, and it is quicker to find."""
    values, indices = np.empty((len(rows), k), rows.dtype), np.empty((len(rows), k), np.int64)
    for at in range(len(rows) if k else 0):
        row = rows[at]
        winners = _winners(row, min(len(row), 4 * k))
        candidates = _reaching(row, _bar(winners, k))[::-1]
        reached = row[candidates]
        if (reached != reached).any():
            return values, indices, True
        order = np.argsort(reached, kind="mergesort")[::-1]
        for rank in range(k):
            values[at, rank] = reached[order[rank]]
            indices[at, rank] = candidates[order[rank]]
    return values, indices, False


@compiled
def _bar(scores: np.ndarray, k: int) -> float:
    """One of the scores that at least ``k`` reach, and few more. Counting runs on SIMD lanes, where sorting cannot."""
    bar, too_high = scores.min(), scores.max()
    for score in scores[:_MOST_BARS]:
        if bar < score < too_high:
            reaching = 0
            for i in range(len(scores)):
                reaching += scores[i] >= score
            if reaching >= k:
                bar = score
            else:
                too_high = score
    return bar  # type: ignore[no-any-return]


@compiled
def _winners(row: np.ndarray, groups: int) -> np.ndarray:
    winners = row[:groups].copy()
    for start in range(groups, len(row), groups):
        rivals = row[start : start + groups]
        for i in range(len(rivals)):
            winners[i] = np.maximum(winners[i], rivals[i])
    return winners


@compiled
def _reaching(row: np.ndarray, bar: float) -> np.ndarray:
    """The indices of the scores that are not below the bar, NaN included."""
    indices, count = np.empty(len(row) + 1, np.int64), 0
    reaches = np.zeros(-(-len(row) // _STRETCH) * _STRETCH, np.bool_)
    for i in range(len(row)):
        reaches[i] = not row[i] < bar
    for stretch, any_reaches in enumerate(reaches.view(np.uint64)):
        if any_reaches:
            for i in range(stretch * _STRETCH, (stretch + 1) * _STRETCH):
                indices[count] = i
                count += reaches[i]  # no branch, which would often be mispredicted
    return indices[:count]


def _on_device(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    ttnn, (*leading, count) = api(scores), scores.shape
    if 0 <= k <= count and 0 in (*leading, k):
        return empty(scores, (*leading, int(k)), scores.dtype), empty(scores, (*leading, int(k)), "uint32")
    top, scores = TopK(device_of(scores), count, k), tiled(scores)
    if scores.dtype in (ttnn.int32, ttnn.uint32):
        rows = ttnn.reshape(scores, (-1, 1, 1, count))
        indices = cast(top.indices(_integer_keys(rows, top)), "uint32")
        values = gather(rows, indices)
    else:
        rows = ttnn.reshape(cast(scores, "float32"), (-1, 1, 1, count))
        places = top.indices(rows)
        indices, values = cast(places, "uint32"), cast(values_at(rows, places), scores.dtype)
    return ttnn.reshape(values, (*leading, top.k)), ttnn.reshape(indices, (*leading, top.k))


def values_at(rows: Tensor, places: Tensor) -> Tensor:
    """Of float32 ``[batch, 1, 1, N]``, at whole float32 ``[batch, 1, 1, k]``.

    ``gather`` reads a whole row for each tile of indices, so of a long row it gets only the runs that hold them.
    """
    ttnn, (batch, _, _, count) = api(rows), rows.shape
    if count <= _MOST_PAIRED:
        values: Tensor = gather(rows, cast(places, "uint32"))
        return values
    runs = ttnn.reshape(pad(rows, (0, 0, 0, -count % TILE)) if count % TILE else rows, (batch, 1, -1, TILE))
    numbers = ttnn.floor(places * (1 / TILE))
    within = ttnn.transpose(places - numbers * float(TILE), -2, -1)
    return ttnn.transpose(gather(rows_of_each(runs, numbers), cast(within, "uint32")), -2, -1)


def _integer_keys(integers: Tensor, top: TopK) -> Tensor:
    """float32 whose best are in the integers' order: by the place of their rounded value, then by what it lacks."""
    ttnn = api(integers)
    if integers.dtype == ttnn.uint32:
        integers = ttnn.add(ttnn.typecast(integers, ttnn.int32), -(2**31))  # it wraps, which keeps the order
    rounded = ttnn.clamp(cast(integers, "float32"), -_LAST_IN_INT32, _LAST_IN_INT32)
    rest = cast(integers - cast(rounded, "int32"), "float32")
    beaten = ttnn.gt(ttnn.transpose(top_values(rounded, top.k), -2, -1), rounded)
    return rest - ttnn.sum(beaten, -2, keepdim=True) * _REST_SPAN
