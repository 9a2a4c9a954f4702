"""C11: the largest scores and their indices, exactly. Among equal scores the lower index comes first.

On the device only the *values* of ``ttnn.sort`` are used: its order of ties is arbitrary, ``ttnn.topk`` takes no
float32 on some releases, and ``ttnn.max`` rounds.
"""

import math
import operator
from typing import NamedTuple

import numpy as np

from ttport.common.gather import gather, select
from ttport.common.gradients import needs_gradients
from ttport.common.jit import compiled
from ttport.common.kinds import Kind, TtnnConfig
from ttport.common.memory import place
from ttport.common.padding import pad
from ttport.common.tensors import (
    Device,
    Tensor,
    api,
    as_array,
    cast,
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

_EXACT_INTEGERS = 2**24
_LAST_IN_INT32 = 2.0**31 - 128  # the largest float32 that int32 holds
_REST_SPAN = 512.0  # two integers that round to the same float32 lie closer than this
_STRETCH = 32  # scores that the host tests at once; most stretches hold none of the best
_ONE_CORE_SORT = 2048  # ttnn spreads a wider row over all cores, which ttsim does not finish in ten minutes


def top_values(x: Tensor, k: int = 1, largest: bool = True) -> Tensor:
    """The ``k`` largest values of each row of a device tensor, in order."""
    ttnn, (*leading, width) = api(x), x.shape
    if width <= _ONE_CORE_SORT or 2 * k > _ONE_CORE_SORT:
        return narrow(ttnn.sort(tiled(x), -1, descending=largest)[0], -1, 0, k)
    parts = math.ceil(width / _ONE_CORE_SORT)
    padded = pad(x, [0] * len(leading) + [parts * _ONE_CORE_SORT - width], -math.inf if largest else math.inf)
    finalists = top_values(ttnn.reshape(padded, (-1, 1, parts, _ONE_CORE_SORT)), k, largest)
    return top_values(ttnn.reshape(finalists, (*leading, parts * k)), k, largest)


def _steps(count: int) -> int:
    """The power of two that turns an index into an exact fraction."""
    return 1 << (count - 1).bit_length()


def largest_k(count: int) -> int:
    """How many of ``count`` scores the device can rank: float32 must hold a rank and an index together."""
    return max(min(count, _EXACT_INTEGERS // _steps(count) - 1), 1)


class Ranking(NamedTuple):
    values: Tensor  # [batch, 1, 1, k], with infinity for NaN
    picks: Tensor  # [batch, 1, N, k]: column i has a 1 in the row of the i-th best; see gather.select


class TopK:
    """Ranks float32 ``[batch, 1, 1, N]`` on a device, with no transfer, so it can be traced. NaN comes first."""

    def __init__(self, device: Device, count: int, k: int) -> None:
        self.count, self.k = operator.index(count), operator.index(k)
        if not 0 < k <= count:
            raise BadInputError(f"cannot take the best {k} of {count}")
        if count > _EXACT_INTEGERS // 2:
            raise BadInputError(f"{count:,} scores are over the limit of {_EXACT_INTEGERS // 2:,}")
        if k > largest_k(self.count):
            raise BadInputError(f"the best {k} of {count} is over the limit of {largest_k(self.count)}")
        positions = np.arange(count).reshape(1, 1, 1, -1)
        self.positions = upload(positions, device, "float32")
        self.tie_breaks = upload(positions / _steps(self.count), device, "float32")

    def __call__(self, scores: Tensor) -> Ranking:
        if tuple(scores.shape)[1:] != (1, 1, self.count):
            raise BadInputError(f"the scores must be [batch, 1, 1, {self.count}], not {list(scores.shape)}")
        ttnn, scores = api(scores), cast(tiled(scores), "float32")
        is_nan = ttnn.ne(scores, scores)
        values, places = self.places(ttnn.where(is_nan, math.inf, scores))
        # A score's place, plus a fraction for its index, is a key without ties.
        keys = places - is_nan + self.tie_breaks
        first_keys = top_values(keys, self.k, largest=False)
        return Ranking(values, ttnn.eq(ttnn.transpose(keys, -2, -1), first_keys, memory_config=self._for_pairs(keys)))

    def places(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The best values, and for each score how many of them beat it."""
        ttnn, values = api(scores), top_values(scores, self.k)
        beaten = ttnn.gt(ttnn.transpose(values, -2, -1), scores, memory_config=self._for_pairs(scores))
        return values, ttnn.sum(beaten, -2, keepdim=True)

    def _for_pairs(self, scores: Tensor) -> TtnnConfig:
        return place(scores, (scores.shape[0], self.k, self.count))

    def pick(self, ranking: Ranking, *planes: Tensor) -> Tensor:
        """``[batch, 1 + C, 1, k]``: the index of each of the best, then its values in float32 ``[batch, C, 1, N]``."""
        ttnn = api(ranking.picks)
        positions = for_each_image(self.positions, ranking.picks.shape[0])
        stacked = ttnn.concat([positions, *map(tiled, planes)], 1) if planes else positions
        return ttnn.permute(select(ttnn.permute(stacked, (0, 2, 1, 3)), ranking.picks), (0, 2, 1, 3))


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
    values, indices = np.empty((len(rows), k), array.dtype), np.empty((len(rows), k), np.int64)
    for at, row in enumerate(np.ascontiguousarray(rows, wide) if k else ()):
        values[at], indices[at] = _on_host(row, k)
    order = same_kind(indices.reshape(shape), scores)
    if needs_gradients(scores):
        return gather(scores, order), order
    return same_kind(values.reshape(shape), scores, keep_dtype=True), order


def _on_host(row: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k-th best of some groups' winners is a bar that few scores reach, and it is quicker to find."""
    winners = _winners(row, min(len(row), 4 * k))
    winners.partition(len(winners) - k)
    candidates = _reaching(row, winners[-k])[::-1]
    best = candidates[row[candidates].argsort(kind="stable")[: -k - 1 : -1]]
    if math.isnan(row[best[0]]):  # it sorts last
        raise BadInputError("the scores hold NaN")
    return row[best], best


@compiled
def _winners(row: np.ndarray, groups: int) -> np.ndarray:
    winners = row[:groups].copy()
    for start in range(groups, len(row), groups):
        rivals = row[start : start + groups]
        for i in range(len(rivals)):
            winners[i] = rivals[i] if rivals[i] > winners[i] else winners[i]
    return winners


@compiled
def _reaching(row: np.ndarray, bar: float) -> np.ndarray:
    """The indices of the scores that are not below the bar, NaN included."""
    indices, count = np.empty(len(row) + 1, np.int64), 0
    for start in range(0, len(row), _STRETCH):
        stretch, below = row[start : start + _STRETCH], True
        for i in range(len(stretch)):
            below &= stretch[i] < bar
        for i in range(0 if below else len(stretch)):
            indices[count] = start + i
            count += not stretch[i] < bar  # no branch, which would often be mispredicted
    return indices[:count]


def _on_device(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    ttnn, (*leading, count) = api(scores), scores.shape
    if 0 <= k <= count and 0 in (*leading, k):
        return empty(scores, (*leading, int(k)), scores.dtype), empty(scores, (*leading, int(k)), "uint32")
    top, scores = TopK(device_of(scores), count, k), tiled(scores)
    is_wide_integer = scores.dtype in (ttnn.int32, ttnn.uint32)
    rows = ttnn.reshape(scores if is_wide_integer else cast(scores, "float32"), (-1, 1, 1, count))
    ranking = top(_integer_keys(rows, top) if is_wide_integer else rows)
    indices = cast(top.pick(ranking), "uint32")
    if is_wide_integer or scores.dtype == ttnn.float32:
        values = gather(rows, indices)
    else:
        values = cast(ranking.values, scores.dtype.name.lower())
    return ttnn.reshape(values, (*leading, top.k)), ttnn.reshape(indices, (*leading, top.k))


def _integer_keys(integers: Tensor, top: TopK) -> Tensor:
    """float32 whose best are in the integers' order: by the place of their rounded value, then by what it lacks."""
    ttnn = api(integers)
    if integers.dtype == ttnn.uint32:
        integers = ttnn.add(ttnn.typecast(integers, ttnn.int32), -(2**31))  # it wraps, which keeps the order
    rounded = ttnn.clamp(cast(integers, "float32"), -_LAST_IN_INT32, _LAST_IN_INT32)
    rest = cast(integers - cast(rounded, "int32"), "float32")
    _, places = top.places(rounded)
    return rest - places * _REST_SPAN
