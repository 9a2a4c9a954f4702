"""C11: the largest scores and their indices, exactly. Among equal scores the lower index comes first.

On the device only the *values* of ``ttnn.sort`` are used: its order of ties is arbitrary, ``ttnn.topk`` takes no
float32 on some releases, and ``ttnn.max`` rounds.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ttport.common.gather import select
from ttport.common.jit import compiled
from ttport.common.memory import place
from ttport.common.padding import pad
from ttport.common.tensors import (
    Device,
    Tensor,
    api,
    as_array,
    cast,
    for_each_image,
    is_device_tensor,
    narrow,
    same_kind,
    tiled,
    upload,
)
from ttport.rules.errors import BadInputError

_EXACT_INTEGERS = 2**24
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


class Ranking(NamedTuple):
    values: Tensor  # [batch, 1, 1, k + 1]: with the best that was left out, where there is one
    picks: Tensor  # [batch, 1, N, k]: column i has a 1 in the row of the i-th best; see gather.select


class TopK:
    """Ranks float32 ``[batch, 1, 1, N]`` on a device, with no transfer, so it can be traced."""

    def __init__(self, device: Device, count: int, k: int) -> None:
        if not 0 < k <= count:
            raise BadInputError(f"cannot take the best {k} of {count}")
        self.count, self.k, steps = count, k, 1 << (count - 1).bit_length()
        if (k + 1) * steps > _EXACT_INTEGERS:
            raise BadInputError(f"the best {k} of {count} is over the limit of {_EXACT_INTEGERS // steps - 1}")
        positions = np.arange(count).reshape(1, 1, 1, -1)
        self.positions = upload(positions, device, "float32")
        self.tie_breaks = upload(positions / steps, device, "float32")

    def __call__(self, scores: Tensor) -> Ranking:
        ttnn = api(scores)
        values = top_values(scores, min(self.k + 1, self.count))
        best = ttnn.transpose(narrow(values, -1, 0, self.k), -2, -1)
        # How many of the best beat a score, plus a fraction for its index, is a key without ties.
        pairs = {"memory_config": place(scores, (scores.shape[0], self.k, self.count))}
        keys = ttnn.sum(ttnn.gt(best, scores, **pairs), -2, keepdim=True) + self.tie_breaks
        return Ranking(values, ttnn.eq(ttnn.transpose(keys, -2, -1), top_values(keys, self.k, largest=False), **pairs))

    def pick(self, ranking: Ranking, *planes: Tensor) -> Tensor:
        """``[batch, 1 + C, 1, k]``: the index of each of the best, then its values in float32 ``[batch, C, 1, N]``."""
        ttnn = api(ranking.picks)
        positions = for_each_image(self.positions, ranking.picks.shape[0])
        stacked = ttnn.concat([positions, *planes], 1) if planes else positions
        return ttnn.permute(select(ttnn.permute(stacked, (0, 2, 1, 3)), ranking.picks), (0, 2, 1, 3))


def topk(scores: Any, k: int) -> tuple[Any, Any]:
    """Values and indices along the last dimension, best first. Device indices are uint32."""
    if is_device_tensor(scores):
        return _on_device(scores, k)
    array = as_array(scores)
    if not 0 <= k <= array.shape[-1]:
        raise BadInputError(f"cannot take the best {k} of {array.shape[-1]}")
    shape, rows = (*array.shape[:-1], k), array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
    wide = np.promote_types(array.dtype, np.float32 if array.dtype.kind == "f" else array.dtype)  # Numba has no float16
    values, indices = np.empty((len(rows), k), array.dtype), np.empty((len(rows), k), np.int64)
    for at, row in enumerate(np.ascontiguousarray(rows, wide) if k else ()):
        values[at], indices[at] = _on_host(row, k)
    return same_kind(values.reshape(shape), scores, keep_dtype=True), same_kind(indices.reshape(shape), scores)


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
def _reaching(row: np.ndarray, bar: Any) -> np.ndarray:
    """The indices of the scores that are not below the bar, NaN included."""
    indices, count = np.empty(len(row) + 1, np.int64), 0
    for start in range(0, len(row), _STRETCH):
        stretch, below = row[start : start + _STRETCH], True
        for i in range(len(stretch)):
            below &= stretch[i] < bar
        for i in range(0 if below else len(stretch)):
            indices[count] = start + i
            count += not stretch[i] < bar
    return indices[:count]


def _on_device(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    ttnn, (*leading, count) = api(scores), scores.shape
    top = TopK(scores.device(), count, k)
    ranking = top(ttnn.reshape(cast(tiled(scores), "float32"), (-1, 1, 1, count)))
    indices = top.pick(ranking)
    values = cast(narrow(ranking.values, -1, 0, k), scores.dtype.name.lower())
    return ttnn.reshape(values, (*leading, k)), cast(ttnn.reshape(indices, (*leading, k)), "uint32")
