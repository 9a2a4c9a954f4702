"""C3: padding sequences to whole tiles or to a fixed length, and the masks that go with it.

Except for ``pad``, functions take NumPy or torch, and return the same kind.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ttport.common.kinds import HostKind
from ttport.common.tensors import TILE, Tensor, api, as_array, device_of, is_empty, same_kind, tiled, upload
from ttport.rules.errors import BadInputError


def ceil_to_nearest(n: int, m: int = TILE) -> int:
    if m <= 0:
        raise BadInputError(f"cannot round up to a multiple of {m}")
    return int(-(-n // m) * m)


def pad_or_trim_to_max_length(
    inputs: HostKind, max_length: int, pad_value: float, ceil_to: int = 1, seq_dim: int = 1
) -> HostKind:
    """Cut or extend the end of ``seq_dim`` to ``max_length``, rounded up to a multiple of ``ceil_to``."""
    if max_length < 0:
        raise BadInputError(f"max_length is negative: {max_length}")
    array, length = as_array(inputs), ceil_to_nearest(max_length, ceil_to)
    shape = list(array.shape)
    shape[seq_dim] = length
    result = np.full(shape, pad_value, array.dtype)
    result.swapaxes(0, seq_dim)[: array.shape[seq_dim]] = array.swapaxes(0, seq_dim)[:length]
    return same_kind(result, inputs, keep_dtype=True)


def build_position_ids(token_ids: HostKind) -> HostKind:
    """0 to T - 1 for each row of ``[..., T]``."""
    shape = as_array(token_ids).shape
    return same_kind(np.broadcast_to(np.arange(shape[-1], dtype=np.int64), shape).copy(), token_ids)


def build_loss_mask(input_ids: HostKind, answer_start_idx: int, answer_only_loss: bool = True) -> HostKind:
    """1.0 from ``answer_start_idx`` on, or everywhere if not ``answer_only_loss``."""
    mask = np.ones(as_array(input_ids).shape, np.float32)
    if answer_only_loss:
        mask[..., : max(answer_start_idx, 0)] = 0
    return same_kind(mask, input_ids)


def estimate_encoded_max_length(audio_signal: ArrayLike, sample_rate: int, frame_length: float) -> int:
    """How many frames of ``frame_length`` seconds cover ``[..., samples]``."""
    samples: int = np.shape(audio_signal)[-1]
    return math.ceil(samples / sample_rate / frame_length)


def pad(x: Tensor, amounts: Sequence[int], value: float = 0.0) -> Tensor:
    """Extend the end of each dimension of a device tensor, exactly. It is tiled."""
    if len(amounts) > len(x.shape) or any(amount < 0 for amount in amounts):
        raise BadInputError(f"cannot extend {list(x.shape)} by {list(amounts)}")
    if is_empty(x):  # ttnn would give zeros
        ends = [0] * (len(x.shape) - len(amounts)) + list(amounts)
        return upload(np.full(np.add(tuple(x.shape), ends), value), device_of(x), x.dtype)
    return api(x).pad(tiled(x), [(0, int(amount)) for amount in amounts], float(value))  # avoids pad-float32-value


def key_mask(valid: ArrayLike) -> np.ndarray:
    """``[batch, keys]`` booleans as the ``[batch, 1, 1, keys]`` term that attention adds to its scores."""
    return np.where(as_array(valid), 0, -np.inf).astype(np.float32)[:, None, None, :]
