"""Splitting and joining the heads of attention."""

import functools
from collections.abc import Sequence

import numpy as np

from ttport.emulator.chip.formats import TILE
from ttport.emulator.guards import (
    require,
    require_modelled,
    warn_unless_vetted,
)
from ttport.emulator.memory import (
    L1_HEIGHT_SHARDED_MEMORY_CONFIG,
    MemoryConfig,
)
from ttport.emulator.ops.movement import squeeze, transpose, unsqueeze
from ttport.emulator.table import op
from ttport.emulator.tensor import Tensor

Heads = tuple[Tensor, Tensor, Tensor]  # queries, keys and values
_UNCHECKED = "of shards that ttnn has not checked"


def _by_head(x: Tensor, heads: int) -> np.ndarray:
    """``[batch, heads, padded sequence, width]``."""
    require(x.device() and x.is_tiled and x.shape.rank == 4 and x.shape[1] == 1, "needs tiled [batch, 1, rows, width]")
    require_modelled(x.shape[-1] % (heads * TILE) == 0, "heads that do not fill their tiles")
    return x.data.reshape(x.shape[0], x.padded_shape[2], heads, -1).swapaxes(1, 2)


def _as_tensors(x: Tensor, parts: Sequence[np.ndarray], transposes_keys: bool, memory: MemoryConfig | None) -> Heads:
    q, k, v = (
        x.like(np.ascontiguousarray(part), (*part.shape[:2], x.shape[2], part.shape[3]), memory_config=memory)
        for part in parts
    )
    return q, transpose(k, -2, -1) if transposes_keys else k, v


@op("experimental.nlp_create_qkv_heads", output="output_tensors", only_on={">=0.81.1": {"kv_tied": False}})
def nlp_create_qkv_heads(
    input: Tensor,
    input_kv: Tensor | None = None,
    *,
    num_heads: int,
    num_kv_heads: int | None = None,
    transpose_k_heads: bool = True,
    memory_config: MemoryConfig | None = None,
) -> Heads:
    """``[B, 1, S, all heads * D]`` to queries, keys and values, each ``[B, heads, S, D]``."""
    key_heads = num_heads if num_kv_heads is None else num_kv_heads
    require_modelled(not input.is_sharded(), "nlp_create_qkv_heads of shards, which hold their heads in groups")
    if input_kv is None:
        parts = np.split(_by_head(input, num_heads + 2 * key_heads), [num_heads, num_heads + key_heads], 1)
    else:
        parts = [_by_head(input, num_heads), *np.split(_by_head(input_kv, 2 * key_heads), 2, 1)]
    return _as_tensors(input, parts, transpose_k_heads, memory_config)


@op("experimental.nlp_create_qkv_heads_segformer", output="output_tensors")
def nlp_create_qkv_heads_segformer(input: Tensor, *, memory_config: MemoryConfig | None = None) -> Heads:
    """Heads of 32 channels. The kernel writes only the queries: zeros stand for what the others' memory held."""
    require_modelled(input.shape == input.padded_shape, "nlp_create_qkv_heads_segformer of partly filled tiles")
    queries = _by_head(input, input.shape[-1] // TILE)
    return _as_tensors(input, [queries, np.zeros_like(queries), np.zeros_like(queries)], False, memory_config)


@op("experimental.create_qkv_heads", output="output_tensors", inexact=_UNCHECKED)
def create_qkv_heads(
    input: Tensor,
    *,
    num_heads: int,
    num_kv_heads: int | None = None,
    transpose_k_heads: bool = True,
    memory_config: MemoryConfig | None = None,
) -> Heads:
    """A row of these shards holds one group after another: its queries, its key and its value."""
    groups = num_kv_heads or num_heads
    require(input.is_sharded() and num_heads % groups == 0, "needs shards, and as many queries for each key")
    warn_unless_vetted("splitting the heads of shards, which ttnn may refuse")
    heads = _by_head(input, num_heads + 2 * groups)
    batch, _, rows, width = heads.shape
    grouped = heads.reshape(batch, groups, -1, rows, width)
    parts = [part.reshape(batch, -1, rows, width) for part in np.split(grouped, [-2, -1], 2)]
    return _as_tensors(input, parts, transpose_k_heads, memory_config or L1_HEIGHT_SHARDED_MEMORY_CONFIG)


@op("transformer.split_query_key_value_and_split_heads", unmodelled={"use_falcon7b_backend": False}, inexact=_UNCHECKED)
def split_query_key_value_and_split_heads(
    input_tensor: Tensor,
    kv_input_tensor: Tensor | None = None,
    *,
    num_heads: int,
    num_kv_heads: int | None = None,
    transpose_key: bool = True,
    memory_config: MemoryConfig | None = None,
) -> Heads:
    require(input_tensor.shape.rank == 3, "needs [batch, sequence, width]")
    x = unsqueeze(input_tensor, 1)
    if x.is_sharded():
        require(kv_input_tensor is None, "shards take no kv_input_tensor")
        split = create_qkv_heads
    else:
        keys_and_values = None if kv_input_tensor is None else unsqueeze(kv_input_tensor, 1)
        split = functools.partial(nlp_create_qkv_heads, input_kv=keys_and_values)
    return split(
        x, num_heads=num_heads, num_kv_heads=num_kv_heads, transpose_k_heads=transpose_key, memory_config=memory_config
    )


@op("experimental.nlp_concat_heads")
def nlp_concat_heads(input_tensor: Tensor, *, memory_config: MemoryConfig | None = None) -> Tensor:
    """``[B, heads, S, D]`` to ``[B, 1, S, heads * D]``."""
    x = input_tensor
    require(x.is_tiled and x.shape.rank == 4, "needs tiled [batch, heads, sequence, width]")
    require_modelled(x.shape[-1] % TILE == 0, "nlp_concat_heads with heads that do not fill their tiles")
    batch, heads, rows, width = x.shape
    data = np.ascontiguousarray(x.data.transpose(0, 2, 1, 3))
    return x.like(data, (batch, 1, rows, heads * width), memory_config=memory_config)


@op("transformer.concatenate_heads")
def concatenate_heads(input_tensor: Tensor, *, memory_config: MemoryConfig | None = None) -> Tensor:
    """``[B, heads, S, D]`` to ``[B, S, heads * D]``."""
    return squeeze(nlp_concat_heads(input_tensor, memory_config=memory_config), 1)
