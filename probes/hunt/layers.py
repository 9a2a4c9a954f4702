"""Steps with weights or windows."""

import math

import numpy as np

from ttport.probes.hunt.pointwise import FUNCTIONS
from ttport.probes.hunt.state import State
from ttport.probes.hunt.steps import FORMATS, MEMORIES, MODES, step
from ttport.probes.kit import references

_WEIGHT_FORMATS = ("bfloat16", "bfloat8_b")
_SHARD_LAYOUTS = (None, None, "HEIGHT", "HEIGHT", "BLOCK", "WIDTH")
_EPSILON = 1e-5


@step(
    8,
    outputs=(32, 16, 24, 64, 80, 128),
    window=((1, 1, 0), (1, 1, 0), (3, 1, 1), (3, 1, 1), (3, 2, 1), (1, 2, 0), (2, 2, 0), (5, 1, 2)),
    depthwise=(False, False, False, False, True),
    has_bias=(False, True, True),
    weights=_WEIGHT_FORMATS,
    dtype=FORMATS,
    mode=MODES,
    activation=(None, None, "relu", "relu6", "silu", "gelu"),
    shards=_SHARD_LAYOUTS,
    flag=(None, None, None, "reshard_if_not_optimal", "enable_act_double_buffer", "transpose_shards", "full_inner_dim"),
)
def conv2d(
    x: State,
    outputs: int,
    window: tuple[int, int, int],
    depthwise: bool,
    has_bias: bool,
    weights: str,
    dtype: str | None,
    mode: str,
    activation: str | None,
    shards: str | None,
    flag: str | None,
) -> State:
    t, ttnn = x.rig, x.rig.ttnn
    x, (kernel, stride, padding) = x.flattened(), _fitting(window, x)
    outputs, groups = (x.channels, x.channels) if depthwise else (outputs, 1)
    inputs = x.channels // groups
    weight = t.normal(outputs, inputs, kernel, kernel, scale=1 / math.sqrt(inputs) / kernel)
    bias = t.normal(1, 1, 1, outputs) if has_bias else np.zeros(1)
    config = ttnn.Conv2dConfig(
        weights_dtype=t.dtype(weights),
        activation=activation and ttnn.UnaryWithParam(getattr(ttnn.UnaryOpType, activation.upper())),
        shard_layout=_shard_layout(x, shards),
        **({flag: True} if flag else {}),
    )
    result = ttnn.conv2d(
        input_tensor=x.tensor,
        weight_tensor=t.host(weight),
        bias_tensor=t.host(bias) if has_bias else None,
        device=t.device,
        in_channels=x.channels,
        out_channels=outputs,
        batch_size=x.image[0],
        input_height=x.image[1],
        input_width=x.image[2],
        kernel_size=(kernel, kernel),
        stride=(stride, stride),
        padding=(padding, padding),
        groups=groups,
        dtype=t.dtype(dtype),
        conv_config=config,
        compute_config=t.config(mode),
    )
    reference = _activated(references.conv2d(x.nhwc, weight, stride, padding) + bias, activation)
    return x.then(result, references.flat(reference), reference.shape[:-1])


@step(
    7,
    outputs=(32, 4, 64, 91, 128, 320),
    has_bias=(False, True, True),
    weights=_WEIGHT_FORMATS,
    dtype=FORMATS,
    mode=MODES,
    activation=(None, None, None, "relu", "gelu", "silu"),
    grid=(None, None, None, (8, 8), (4, 2)),
    memory=MEMORIES,
)
def linear(
    x: State,
    outputs: int,
    has_bias: bool,
    weights: str,
    dtype: str | None,
    mode: str,
    activation: str | None,
    grid: tuple[int, int] | None,
    memory: str | None,
) -> State:
    t, ttnn = x.rig, x.rig.ttnn
    weight = t.normal(x.channels, outputs, scale=1 / math.sqrt(x.channels))
    bias = t.normal(1, outputs) if has_bias else np.zeros(1)
    result = ttnn.linear(
        x.tiled().tensor,
        t.up(weight, weights),
        bias=t.up(bias, weights) if has_bias else None,
        dtype=t.dtype(dtype),
        activation=activation,
        core_grid=grid and ttnn.CoreGrid(x=grid[0], y=grid[1]),
        memory_config=x.memory(memory),
        compute_kernel_config=t.config(mode),
    )
    return x.then(result, _activated(x.reference @ weight + bias, activation))


@step(2, outputs=(32, 49, 96), dtype=FORMATS, mode=MODES, grid=(None, None, (8, 8)), memory=MEMORIES)
def matmul(
    x: State, outputs: int, dtype: str | None, mode: str, grid: tuple[int, int] | None, memory: str | None
) -> State:
    """With a matrix for each of the batch, as in attention."""
    t, ttnn = x.rig, x.rig.ttnn
    other = t.normal(*x.reference.shape[:-2], x.channels, outputs, scale=1 / math.sqrt(x.channels))
    result = ttnn.matmul(
        x.interleaved().tiled().tensor,
        t.up(other, x.dtype),
        dtype=t.dtype(dtype),
        core_grid=grid and ttnn.CoreGrid(x=grid[0], y=grid[1]),
        memory_config=x.memory(memory),
        compute_kernel_config=t.config(mode),
    )
    return x.then(result, x.reference @ other)


@step(3, kind=("max", "max", "avg"), window=((2, 2, 0), (3, 2, 1), (5, 1, 2)), shards=(None, None, "HEIGHT", "BLOCK"))
def pool(x: State, kind: str, window: tuple[int, int, int], shards: str | None) -> State:
    x, (kernel, stride, padding) = x.flattened(), _fitting(window, x)
    result = getattr(x.rig.ttnn, f"{kind}_pool2d")(
        input_tensor=x.tensor,
        batch_size=x.image[0],
        input_h=x.image[1],
        input_w=x.image[2],
        channels=x.channels,
        kernel_size=[kernel, kernel],
        stride=[stride, stride],
        padding=[padding, padding],
        applied_shard_scheme=None if x.tensor.is_sharded() else _shard_layout(x, shards),
        **({"dilation": [1, 1]} if kind == "max" else {}),
    )
    if kind == "max":
        reference = references.windows(x.nhwc, kernel, stride, padding, fill=-np.inf).max((-2, -1))
    else:
        reference = references.windows(x.nhwc, kernel, stride, padding).mean((-2, -1))
    return x.then(result, references.flat(reference), reference.shape[:-1])


@step(1)
def upsample(x: State) -> State:
    x = x.row_major().reshaped(*x.image, x.channels)
    return x.then(x.rig.ttnn.upsample(x.tensor, 2), x.reference.repeat(2, 1).repeat(2, 2))


@step(2, is_affine=(False, True), mode=MODES, memory=MEMORIES)
def layer_norm(x: State, is_affine: bool, mode: str, memory: str | None) -> State:
    t, reference = x.rig, references.layer_norm(x.reference, _EPSILON)
    affine = {}
    if is_affine:
        weight, bias = t.normal(1, x.channels, mean=1, scale=0.2), t.normal(1, x.channels)
        affine, reference = {"weight": t.up(weight), "bias": t.up(bias)}, reference * weight + bias
    tensor, config = x.interleaved().tiled().tensor, t.config(mode)
    result = t.ttnn.layer_norm(
        tensor, epsilon=_EPSILON, memory_config=x.memory(memory), compute_kernel_config=config, **affine
    )
    return x.then(result, reference)


def _fitting(window: tuple[int, int, int], x: State) -> tuple[int, int, int]:
    """The kernel, stride and padding. An image that is too small for them gets a padded window."""
    kernel, _, padding = window
    return window if min(x.image[1:]) + 2 * padding >= kernel else (3, 1, 1)


def _shard_layout(x: State, shards: str | None) -> object:
    return shards and getattr(x.rig.ttnn.TensorMemoryLayout, f"{shards}_SHARDED")


def _activated(x: np.ndarray, activation: str | None) -> np.ndarray:
    return FUNCTIONS[activation](x) if activation else x
