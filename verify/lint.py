"""The rules that a call's arguments are enough to check. Those that depend on values need the emulator."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import ml_dtypes
import numpy as np

from ttport.common.tensors import TILE
from ttport.rules.catalogue import RULES, Rule
from ttport.rules.platforms import Platform
from ttport.targets.calls import Call


def _is(tensor: Any, dtype: str, layout: str | None = None) -> bool:
    return tensor.dtype.name == dtype and layout in (None, tensor.layout.name)


def _input(call: Call) -> Any:
    return call.argument(0, "input_tensor", "input_tensor_a", "input", "input_tensor_q", "tensors")


def _by_default(call: Call) -> bool:
    return not (call.options.get("compute_kernel_config") or call.options.get("compute_config"))


def _moves_last_dimension(call: Call) -> bool:
    x, rank = _input(call), len(_input(call).shape)
    if call.op == "transpose":
        swapped = {call.argument(1, "dim1") % rank, call.argument(2, "dim2") % rank}
        last = next(iter(swapped - {rank - 1}), rank - 1) if rank - 1 in swapped else rank - 1
        whole_tiles = swapped == {rank - 2, rank - 1}
    else:
        order = [dim % rank for dim in call.argument(1, "dims")]
        last, whole_tiles = order[-1], order[-2:] == [rank - 1, rank - 2]
    return _is(x, "FLOAT32") and last != rank - 1 and not (whole_tiles and x.layout.name == "TILE")


def _joins_unaligned_rows(call: Call) -> bool:
    parts, rank = _input(call), len(_input(call)[0].shape)
    along_rows = (call.argument(1, "dim") or 0) % rank == rank - 1
    return _is(parts[0], "FLOAT32") and along_rows and len(parts) > 1 and any(x.shape[-1] % 16 for x in parts)


def _scalar_is_rounded(call: Call) -> bool:
    other = call.argument(1, "input_tensor_b")
    return _is(_input(call), "BFLOAT16") and np.isscalar(other) and float(ml_dtypes.bfloat16(other)) != other


def _pads_with_a_value(call: Call) -> bool:
    value = call.options.get("value", call.arguments[-1] if len(call.arguments) > 2 else 0)
    return _is(_input(call), "FLOAT32", "ROW_MAJOR") and np.isscalar(value) and value != 0


def _cancels(call: Call) -> bool:
    config = call.options.get("compute_kernel_config") or call.options.get("compute_config")
    return bool(config and config.fp32_dest_acc_en and config.math_fidelity.name == "HiFi4")


def _has_narrow_shards(call: Call) -> bool:
    result, shards = call.first_result, call.first_result.memory_config().shard_spec
    return bool(shards and result.layout.name == "ROW_MAJOR" and shards.shape[1] == 16 < result.shape[-1])


def _pools_split_rows_into_tiles(call: Call) -> bool:
    x, result = _input(call), call.first_result
    split = result.memory_config().memory_layout.name != "HEIGHT_SHARDED" and x.shape[-1] > TILE
    return bool(split and x.shape[-1] % TILE) and (x.layout.name, result.layout.name) == ("ROW_MAJOR", "TILE")


def _mixes_memories(call: Call) -> bool:
    index, table = _input(call), call.argument(1, "weight")
    return [x.memory_config().buffer_type.name for x in (index, table)] == ["L1", "DRAM"] and table.shape[-1] % TILE


# By rule: the ops that can break it, and whether a call does.
_CHECKS: dict[str, tuple[tuple[str, ...], Callable[[Call], Any]]] = {
    "attention-mask-padding": (
        ("scaled_dot_product_attention",),
        lambda call: call.options.get("attn_mask") is not None and call.argument(1, "input_tensor_k").shape[-2] % TILE,
    ),
    "attention-approximates": (("scaled_dot_product_attention",), lambda _: True),
    "bfloat16-accumulator": (("matmul", "linear"), lambda call: _by_default(call) and not _is(call.result, "FLOAT32")),
    "conv-defaults": (("conv2d",), lambda call: _by_default(call) and not _is(call.first_result, "FLOAT32")),
    "pool-narrow-shards": (("max_pool2d", "avg_pool2d"), _has_narrow_shards),
    "pool-into-tiles": (("max_pool2d", "avg_pool2d"), _pools_split_rows_into_tiles),
    "softmax-defaults": (("softmax",), _by_default),
    "wormhole-cancellation": (("matmul", "linear", "conv2d"), _cancels),
    "bfloat16-grid": (
        ("grid_sample",),
        lambda call: _is(call.argument(1, "grid"), "BFLOAT16") and not call.options.get("use_precomputed_grid"),
    ),
    "grid-sample-float32-input": (("grid_sample",), lambda call: _is(_input(call), "FLOAT32")),
    "fused-deformable-attention": (("multi_scale_deformable_attn", "fused_msda", "fused_msda_from_offsets"), bool),
    "pad-float32-value": (("pad",), _pads_with_a_value),
    "float32-permute": (("permute", "transpose"), _moves_last_dimension),
    "float32-concat": (("concat",), _joins_unaligned_rows),
    "float32-max": (("max",), lambda call: _is(_input(call), "FLOAT32")),
    "uint16-cast-rounds": (
        ("typecast",),
        lambda call: _is(call.result, "UINT16") and "INT" not in _input(call).dtype.name,
    ),
    "scalar-is-rounded": (("lt", "le", "gt", "ge"), _scalar_is_rounded),
    "gather-row-major": (
        ("gather",),
        lambda call: call.result.layout.name == "ROW_MAJOR" and call.result.shape[-1] >= 2048,
    ),
    "embedding-l1-index": (("embedding",), _mixes_memories),
    "group-norm-padding": (("group_norm",), lambda call: math.prod(tuple(call.result.shape)[1:3]) % TILE),
}
OPS = sorted({op for ops, _ in _CHECKS.values() for op in ops})
_RULES = {rule.id: rule for rule in RULES}


def broken_rules(call: Call, platform: Platform) -> Iterator[Rule]:
    for name, (ops, breaks) in _CHECKS.items():
        if call.op in ops and _RULES[name].applies(platform) and breaks(call):
            yield _RULES[name]
