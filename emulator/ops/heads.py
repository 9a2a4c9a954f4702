"""Splitting and joining the heads of attention."""

import numpy as np

from ttport.emulator.chip.formats import TILE
from ttport.emulator.guards import (
    require,
    require_modelled,
)
from ttport.emulator.memory import (
    MemoryConfig,
)
from ttport.emulator.ops.movement import transpose
from ttport.emulator.table import op
from ttport.emulator.tensor import Tensor


@op("experimental.nlp_create_qkv_heads", output="output_tensors", only_on={">=0.81.1": {"kv_tied": False}})
def nlp_create_qkv_heads(
    input: Tensor,
    input_kv: Tensor | None = None,
    *,
    num_heads: int,
    num_kv_heads: int | None = None,
    transpose_k_heads: bool = True,
    memory_config: MemoryConfig | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """``[B, 1, S, all heads * D]`` to queries, keys and values, each ``[B, heads, S, D]``."""
    x, key_heads = input, num_heads if num_kv_heads is None else num_kv_heads
    require_modelled(input_kv is None, "nlp_create_qkv_heads with input_kv")
    require(x.is_tiled and x.shape.rank == 4 and x.shape[1] == 1, "needs tiled [batch, 1, sequence, width]")
    heads = num_heads + 2 * key_heads
    require_modelled(x.shape[-1] % (heads * TILE) == 0, "nlp_create_qkv_heads with heads that do not fill their tiles")
    by_head = x.data.reshape(x.shape[0], x.padded_shape[2], heads, -1).swapaxes(1, 2)
    q, k, v = (
        x.like(np.ascontiguousarray(part), (*part.shape[:2], x.shape[2], part.shape[3]), memory_config=memory_config)
        for part in np.split(by_head, [num_heads, num_heads + key_heads], 1)
    )
    return q, transpose(k, -2, -1) if transpose_k_heads else k, v


@op("experimental.nlp_concat_heads")
def nlp_concat_heads(input_tensor: Tensor, *, memory_config: MemoryConfig | None = None) -> Tensor:
    """``[B, heads, S, D]`` to ``[B, 1, S, heads * D]``."""
    x = input_tensor
    require(x.is_tiled and x.shape.rank == 4, "needs tiled [batch, heads, sequence, width]")
    require_modelled(x.shape[-1] % TILE == 0, "nlp_concat_heads with heads that do not fill their tiles")
    batch, heads, rows, width = x.shape
    data = np.ascontiguousarray(x.data.transpose(0, 2, 1, 3))
    return x.like(data, (batch, 1, rows, heads * width), memory_config=memory_config)
