"""C8: attention, as two matmuls and a softmax.

ttnn's fused op uses an approximate exponential, takes no float32, and lets a mask's tile padding count. So it serves
only below HiFi3, for bfloat16 without a mask.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ttport.common.kinds import HostArray
from ttport.common.linear import Linear, matmul
from ttport.common.memory import place, uses_l1
from ttport.common.norm import clear_of_infinity, softmax_l1_bytes, softmax_of_scores
from ttport.common.padding import ceil_to_nearest, pad_or_trim_to_max_length
from ttport.common.precision import ACCURATE, Precision
from ttport.common.tensors import TILE, Device, Tensor, api, as_array, cast, device_of, empty, is_empty, narrow, tiled
from ttport.rules.errors import BadInputError

WeightAndBias = tuple[HostArray, HostArray | None]
_FUSED_WIDTHS = (32, 64, 96, 128)
_KEYS_AT_ONCE = 256
_SCORE_BYTES = 22 << 20  # heads are taken a few at a time, so that their scores fit L1


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    scale: float | None = None,
    precision: Precision = ACCURATE,
) -> Tensor:
    """``softmax(q @ k.T * scale + mask) @ v`` on ``[batch, heads, length, width]``. ``mask`` broadcasts.

    A query whose mask hides every key gives zeros, as in torch's ``scaled_dot_product_attention``. For scores within
    10 of zero, the relative RMS error is under 1% with ``ACCURATE``, 0.3% with ``FLOAT32``, and 5% with ``FAST``.
    """
    if not k.shape[-2]:
        raise BadInputError("attention needs at least one key")
    if is_empty(q):
        return empty(q, (*tuple(q.shape)[:-1], v.shape[-1]), precision.activations)
    if mask is None and precision.reads_short_operands and _suit_the_fused_op(q, k, v):
        return _fused(q, k, v, scale, precision)
    if mask is None:
        return _attend(q, k, v, None, scale, precision)
    mask, largest = clear_of_infinity(mask)
    result = _attend(q, k, v, mask, scale, precision)
    sees_a_key = api(q).gt(largest, -math.inf)
    return result * cast(sees_a_key, result.dtype)


def _suit_the_fused_op(q: Tensor, k: Tensor, v: Tensor) -> bool:
    are_narrow = all(x.dtype.name == "BFLOAT16" and len(x.shape) == 4 for x in (q, k, v))
    fit_together = tuple(k.shape) == tuple(v.shape) and tuple(q.shape)[:2] == tuple(k.shape)[:2]
    return are_narrow and fit_together and q.shape[-1] in _FUSED_WIDTHS


def _fused(q: Tensor, k: Tensor, v: Tensor, scale: float | None, precision: Precision) -> Tensor:
    ttnn, grid = api(q), device_of(q).compute_with_storage_grid_size()
    chunks = ttnn.SDPAProgramConfig(
        compute_with_storage_grid_size=(grid.x, grid.y),
        q_chunk_size=TILE,
        k_chunk_size=min(ceil_to_nearest(k.shape[-2]), _KEYS_AT_ONCE),
    )
    q, k, v = map(tiled, (q, k, v))
    if k.shape[-2] % TILE:  # a NaN in the keys' padding would pass the mask, and a reshape may leave one there
        k = ttnn.fill_implicit_tile_padding(k, 0)
    result: Tensor = ttnn.transformer.scaled_dot_product_attention(
        q,
        k,
        v,
        is_causal=False,
        scale=None if scale is None else float(scale),
        program_config=chunks,
        compute_kernel_config=precision.compute_config(ttnn),
        memory_config=place(q),
    )
    return result


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None, precision: Precision) -> Tensor:
    ttnn, (batch, heads, queries, width), keys = api(q), q.shape, k.shape[-2]
    head_bytes = 4 * batch * ceil_to_nearest(queries) * ceil_to_nearest(keys)
    if heads > (step := max(1, _SCORE_BYTES // head_bytes)) and uses_l1():

        def part(x: Tensor, first: int) -> Tensor:
            by_head = len(x.shape) >= 3 and x.shape[-3] == heads
            return narrow(x, -3, first, min(step, heads - first)) if by_head else x

        results = [
            _attend(
                part(q, first),
                part(k, first),
                part(v, first),
                None if mask is None else part(mask, first),
                scale,
                precision,
            )
            for first in range(0, heads, step)
        ]
        return ttnn.concat(results, 1, memory_config=place(results[0], q.shape))

    # An error of 1 in a score is a factor of e in its weight, so scores are always float32.
    wide = Precision(precision.fidelity, activations="float32")
    scores = matmul(q, k, transpose_b=True, precision=wide, reserve=softmax_l1_bytes(keys))
    scale = width**-0.5 if scale is None else scale
    if scale != 1:
        scores = ttnn.multiply(scores, float(scale))
    if mask is not None:
        scores = ttnn.add(scores, mask)
    scores = softmax_of_scores(scores)  # the result can then take the first one's place in L1
    return matmul(scores, v, precision=precision)


class MultiHeadAttention:
    """As torch's, on ``[batch, 1, length, width]``, from the weights and biases of its four projections.

    The first call uploads those of the queries, keys and values; later ones make no transfer.
    """

    def __init__(
        self,
        device: Device,
        query: WeightAndBias,
        key: WeightAndBias,
        value: WeightAndBias,
        output: WeightAndBias,
        *,
        heads: int,
        precision: Precision = ACCURATE,
    ) -> None:
        head_width, remainder = divmod(len(query[0]), heads)
        if remainder:
            raise BadInputError(f"{len(query[0])} channels do not split into {heads} heads")
        self.heads, self.precision = int(heads), precision

        def by_head(array: ArrayLike, factor: float = 1.0) -> np.ndarray:
            """Zero rows make each head fill its tiles, and change no result."""
            rows = as_array(array).reshape(heads, head_width, -1) * np.float32(factor)
            return np.concatenate(pad_or_trim_to_max_length(rows, head_width, 0, ceil_to=TILE))

        self._device = device
        # The growth makes up for what the two products and the softmax cut from the scores and the values.
        self._parameters = [
            (by_head(weight, factor), None if bias is None else by_head(bias, factor))
            for (weight, bias), factor in (
                (query, head_width**-0.5 * precision.growth(3, products=1)),
                (key, 1.0),
                (value, precision.growth(4, products=1)),
            )
        ]
        self.output = Linear(device, by_head(as_array(output[0]).T).T, output[1], precision=precision)

    @functools.cached_property
    def projections(self) -> list[Linear]:
        return [Linear(self._device, weight, bias, precision=self.precision) for weight, bias in self._parameters]

    @functools.cached_property
    def _joined_projection(self) -> Linear:
        weights, biases = zip(*self._parameters, strict=True)
        bias = None if biases[0] is None else np.concatenate(biases)
        return Linear(self._device, np.concatenate(weights), bias, precision=self.precision)

    def _heads(self, queries: Tensor, keys: Tensor, values: Tensor) -> Sequence[Tensor]:
        """Projections of one tensor are one matmul, with the same bits."""
        split = functools.partial(
            api(queries).experimental.nlp_create_qkv_heads, num_heads=self.heads, transpose_k_heads=False
        )
        have_biases = {bias is not None for _, bias in self._parameters}
        if queries is keys is values and len(have_biases) == 1:
            heads: Sequence[Tensor] = split(self._joined_projection(queries), num_kv_heads=self.heads)
            return heads
        inputs = zip(self.projections, (queries, keys, values), strict=True)
        return [split(project(x), num_kv_heads=0)[0] for project, x in inputs]

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
        if is_empty(queries):
            return empty(
                queries, (*tuple(queries.shape)[:-1], self.output.weight.shape[-1]), self.precision.activations
            )
        q, k, v = self._heads(queries, keys, values)
        attended = attention(q, k, v, mask, scale=1, precision=self.precision)
        return self.output(api(queries).experimental.nlp_concat_heads(attended))
