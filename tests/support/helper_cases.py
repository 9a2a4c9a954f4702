"""Seeded calls of the layer helpers, on inputs in every layout and sharding, each with torch's result.

`python tests/support/helper_cases.py` runs on ttsim those that the recording lacks, and adds their digests to it.
"""

import hashlib
import json
import math
import random
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from ttport.common import tensors
from ttport.common.attention import attention
from ttport.common.conv import Conv2d, FeatureMap
from ttport.common.files import write_text
from ttport.common.linear import Linear, matmul
from ttport.common.memory import interleaved
from ttport.common.norm import GroupNorm, LayerNorm, PreciseLayerNorm, softmax
from ttport.common.padding import ceil_to_nearest, key_mask, pad
from ttport.common.pool import max_pool2d
from ttport.common.precision import ACCURATE, FAST, FLOAT32
from ttport.rules.errors import TTPortError
from ttport.targets import api, open_device
from ttport.targets.child import in_child
from ttport.targets.transfer import to_numpy

RECORDING = Path(__file__).with_suffix(".json")
BENCH = {"board": "p150", "release": "0.76.0"}
PRODUCT_ERRORS = {ACCURATE: 0.005, FLOAT32: 0.0012, FAST: 0.015}
NORM_ERRORS = {"bfloat16": 0.005, "float32": 0.0012}
SHARDINGS = [None, *((kind, order) for kind in ("BLOCK", "HEIGHT", "WIDTH") for order in ("COL_MAJOR", "ROW_MAJOR"))]


def placed(values, device, dtype, layout="tile", sharding=None, cores=(2, 2)):
    """On the device, with large values in the tile padding, as other ops leave them."""
    ttnn, config = api(device), None
    if sharding:
        config = shards(ttnn, values.shape, layout, *sharding, cores)
    if layout == "row_major":
        x = tensors.upload(values, device, dtype, layout)
    else:
        whole = np.full((*values.shape[:-2], *map(ceil_to_nearest, values.shape[-2:])), 1000, np.float32)
        whole[..., : values.shape[-2], : values.shape[-1]] = values
        x = ttnn.slice(tensors.upload(whole, device, dtype), [0] * values.ndim, list(values.shape))
    return ttnn.to_memory_config(x, config) if config else x


def shards(ttnn, shape, layout, kind, order, cores):
    unit = 32 if layout == "tile" else 1
    rows, (across, down) = math.prod(shape[:-2]) * ceil_to_nearest(shape[-2], unit), cores
    blocks = (across, down) if order == "COL_MAJOR" else (down, across)
    row_parts, column_parts = {"HEIGHT": (across * down, 1), "WIDTH": (1, across * down), "BLOCK": blocks}[kind]
    height = ceil_to_nearest(math.ceil(rows / row_parts), unit)
    width = ceil_to_nearest(math.ceil(shape[-1] / column_parts), unit if kind == "HEIGHT" else max(unit, 16))
    if (kind, layout) == ("BLOCK", "row_major") and shape[-1] < width:  # the helpers refuse these with idle cores
        across, down = (across, 1) if order == "COL_MAJOR" else (1, down)
    grid = ttnn.CoreRangeSet({ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(across - 1, down - 1))})
    spec = ttnn.ShardSpec(grid, [height, width], getattr(ttnn.ShardOrientation, order))
    return ttnn.MemoryConfig(getattr(ttnn.TensorMemoryLayout, f"{kind}_SHARDED"), ttnn.BufferType.L1, spec)


class Outcome(NamedTuple):
    found: np.ndarray
    expected: np.ndarray
    limit: float  # on the relative RMS error; 0 means equal values
    drawn: list  # what the case chose, for its failure message


class Draw:
    """One case's choices. Successive cases of a kind take the shardings in turn.

    Each run of ``sharing`` cases has the same sizes and settings, as ttnn compiles for seconds for each new one.
    """

    def __init__(self, kind, number, sharing, device):
        self.device, self.number, self.drawn = device, number, []
        self._choices, self._placing = random.Random(f"{kind}-{number // sharing}"), random.Random(f"{kind}-{number}")
        self._values = np.random.RandomState(self._choices.getrandbits(32) ^ number)
        self._sharding = SHARDINGS[number % len(SHARDINGS)]

    def any(self, *options):
        self.drawn.append(chosen := options[int(self._choices.random() * len(options))])
        return chosen

    def normal(self, *shape, dtype="float32"):
        values = torch.tensor(self._values.standard_normal(shape)).float()  # torch's releases round float64 differently
        return values.to(getattr(torch, dtype)).double()

    def tensor(self, values, dtype, layout=None):
        layout = layout or self.any("tile", "tile", "row_major")
        cores = [(2, 2), (3, 2), (2, 3)][int(self._placing.random() * 3)]
        fits_l1 = math.prod(values.shape[:-1]) * ceil_to_nearest(values.shape[-1]) < 200_000
        return placed(values.numpy(), self.device, dtype, layout, self._sharding if fits_l1 else None, cores)

    def images(self, nchw, dtype):
        batch, channels, height, width = nchw.shape
        rows = nchw.permute(0, 2, 3, 1).reshape(1, 1, -1, channels)
        return FeatureMap(self.tensor(rows, dtype), batch, height, width)

    def outcome(self, found, expected, limit=0.0):
        if isinstance(found, FeatureMap):
            return Outcome(found.download(), expected.permute(0, 2, 3, 1).numpy(), limit, self.drawn)
        return Outcome(tensors.download(found), expected.numpy(), limit, self.drawn)


def convolved(d, shape, filters, kernel, precision, stride=1, padding=(0, 0, 0, 0), dilation=1, groups=1):
    x = d.normal(*shape, dtype=precision.activations)
    weight, bias, relu = d.normal(filters, shape[1] // groups, *kernel), d.normal(filters), d.any(False, True)
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    layer = Conv2d(d.device, weight, bias, padding=padding, relu=relu, precision=precision, **options)
    expected = functional.conv2d(functional.pad(x, (*padding[2:], *padding[:2])), weight, bias, **options)
    found = layer(d.images(x, precision.activations))
    return d.outcome(found, expected.relu() if relu else expected, PRODUCT_ERRORS[precision])


def conv(d):
    channels, filters, groups = d.any((3, 16, 1), (24, 24, 24), (40, 7, 1), (12, 40, 2), (64, 32, 1), (200, 192, 1))
    shape = d.any(1, 1, 2), channels, d.any(7, 9, 12), d.any(7, 13, 33)
    kernel, dilation = d.any((3, 3), (3, 3), (2, 2), (1, 3), (4, 1), (1, 1)), d.any(1, 1, 2, (1, 3))
    padding = d.any((0, 0, 0, 0), (1, 1, 1, 1), (0, 1, 0, 1), (2, 0, 1, 3))
    return convolved(d, shape, filters, kernel, d.any(*PRODUCT_ERRORS), d.any(1, 2, (2, 1)), padding, dilation, groups)


LARGE_CONVOLUTIONS = [  # NCHW, filters, kernel, precision, stride, padding and dilation
    ((2, 128, 23, 40), 128, (3, 3), ACCURATE, 1, (18,) * 4, 18),  # ttnn's slicing gives garbage
    ((1, 256, 33, 33), 128, (3, 3), ACCURATE, 1, (18,) * 4, 18),  # ttnn finds no slicing
    ((1, 32, 4, 20), 32, (7, 7), ACCURATE, 1, (3,) * 4, 1),
    ((1, 40, 3, 301), 7, (3, 3), FLOAT32, 1, (4,) * 4, 4),  # in strips
    ((5, 64, 3, 3), 20, (3, 3), ACCURATE, 1, (12,) * 4, 12),  # some images at a time
    ((2, 3, 9, 1501), 16, (7, 3), FLOAT32, 2, (6, 5, 0, 1), 2),  # row-major, in strips of each image
    ((1, 256, 3, 301), 128, (3, 3), FLOAT32, (1, 2), (4,) * 4, 4),  # channels split, in strips
    ((1, 256, 100, 47), 64, (2, 4), FLOAT32, 3, (1, 1, 2, 0), 1),  # in bands
    ((1, 256, 12, 12), 256, (3, 3), ACCURATE, 1, (1,) * 4, 1),  # on every row of cores
    ((1, 3, 32, 32), 32, (4, 4), ACCURATE, 4, (0,) * 4, 1),  # ttnn would fold it
    ((1, 8, 20, 2), 8, (3, 3), ACCURATE, 1, (1,) * 4, 1),  # too narrow for ttnn's table of patches
    ((1, 32, 5, 333), 64, (3, 3), FLOAT32, 1, (8,) * 4, 8),  # whole tiles of channels, in strips
]


def large_conv(d):
    return convolved(d, *LARGE_CONVOLUTIONS[d.number])


def conv_chain(d):
    """Each layer takes the last one's shards, and is then called again with another size."""
    precision, stride = d.any(ACCURATE, FLOAT32), d.any(1, 2)
    first, second, third = d.normal(24, 8, 3, 3) / 8, d.normal(40, 24, 1, 1) / 5, d.normal(16, 40, 3, 3)
    layers = [
        Conv2d(d.device, first, padding=1, precision=precision),
        Conv2d(d.device, second, precision=precision),
        Conv2d(d.device, third, stride=stride, padding=1, precision=precision),
    ]
    for side in (12, 5):
        x = d.normal(1, 8, side, side, dtype=precision.activations)
        found = layers[2](layers[1](layers[0](d.images(x, precision.activations))))
    hidden = functional.conv2d(functional.conv2d(x, first, padding=1), second)
    expected = functional.conv2d(hidden, third, stride=stride, padding=1)
    return d.outcome(found, expected, PRODUCT_ERRORS[precision] * math.sqrt(len(layers)))


def linear(d):
    precision, (inputs, outputs) = d.any(*PRODUCT_ERRORS), d.any((40, 70), (256, 33), (100, 4))
    x = d.normal(*d.any((100,), (2, 1, 45), (3, 7)), inputs, dtype=precision.activations)
    weight, bias = d.normal(outputs, inputs), d.normal(outputs) if d.any(True, True, False) else None
    found = Linear(d.device, weight, bias, precision=precision)(d.tensor(x, precision.activations))
    return d.outcome(found, functional.linear(x, weight, bias), PRODUCT_ERRORS[precision])


def product(d):
    a, b = d.normal(1, 2, 45, 70, dtype="bfloat16"), d.normal(1, 2, 33, 70, dtype="bfloat16")
    found = matmul(d.tensor(a, "bfloat16"), d.tensor(b, "bfloat16"), transpose_b=True)
    return d.outcome(found, a @ b.mT, PRODUCT_ERRORS[ACCURATE])


def rows(d, dtype):
    return d.normal(*d.any((100, 256), (2, 1, 45, 70)), dtype=dtype)


def layer_norm(d):
    precision, precise = d.any((ACCURATE, False), (FLOAT32, False), (FLOAT32, True))
    x = rows(d, precision.activations)
    weight, bias = d.normal(x.shape[-1]), d.normal(x.shape[-1])
    layer = (
        PreciseLayerNorm(d.device, weight, bias) if precise else LayerNorm(d.device, weight, bias, precision=precision)
    )
    expected = functional.layer_norm(x, x.shape[-1:], weight, bias)
    limit = 1e-5 if precise else NORM_ERRORS[precision.activations]
    return d.outcome(layer(d.tensor(x, precision.activations)), expected, limit)


def group_norm(d):
    dtype, groups = d.any(*NORM_ERRORS), d.any(1, 4, 40)
    x = (d.normal(2, 40, 5, 9) + torch.tensor([0, 8]).reshape(2, 1, 1, 1)).to(getattr(torch, dtype)).double()
    weight, bias = d.normal(40), d.normal(40)
    found = GroupNorm(d.device, weight, bias, groups=groups)(d.images(x, dtype))
    return d.outcome(found, functional.group_norm(x, groups, weight, bias), NORM_ERRORS[dtype])


def softmaxed(d):
    dtype = d.any(*NORM_ERRORS)
    x = rows(d, dtype) * 2
    x[..., 3, 5:], x[..., 4, :] = -math.inf, torch.finfo(getattr(torch, dtype)).min
    if dtype == "float32":
        x[..., 7, :], x[..., 8, 1], x[..., 9, 2] = -math.inf, math.inf, math.nan
    return d.outcome(softmax(d.tensor(x, dtype)), x.softmax(-1), 0.005)


def attended(d):
    precision = d.any(ACCURATE, FLOAT32)
    q, k, v = (d.normal(2, 2, length, 32, dtype=precision.activations) for length in (10, 45, 45))
    mask = torch.tensor(key_mask(np.arange(45) < np.array([[20], [0]]))).double()
    found = attention(*(d.tensor(x, precision.activations) for x in (q, k, v, mask)), precision=precision)
    return d.outcome(
        found, functional.scaled_dot_product_attention(q, k, v, mask), 0.01 if precision == ACCURATE else 0.003
    )


def pooled(d, shape, dtype, kernel, stride, padding):
    x = (d.normal(*shape) - 2).to(getattr(torch, dtype)).double()
    padded = functional.pad(x, (*padding[2:], *padding[:2]), value=-math.inf)
    return d.outcome(
        max_pool2d(d.images(x, dtype), kernel, stride, padding), functional.max_pool2d(padded, kernel, stride)
    )


def pool(d):
    shape = d.any(1, 2), d.any(3, 40, 64), d.any(5, 11), d.any(6, 13, 35)
    kernel, padding = d.any((3, (1,) * 4), (2, (0,) * 4), (2, (0, 1, 0, 1)), (5, (2,) * 4), ((1, 3), (0, 0, 1, 0)))
    return pooled(d, shape, d.any(*NORM_ERRORS), kernel, d.any(1, 2, (3, 2)), padding)


LARGE_POOLS = [
    ((1, 200, 4, 333), "bfloat16", 5, 2, (2,) * 4),  # in strips
    ((1, 512, 7, 7), "bfloat16", 13, 1, (6,) * 4),
]


def large_pool(d):
    return pooled(d, *LARGE_POOLS[d.number])


def padding(d):
    dtype, value = d.any(*NORM_ERRORS), d.any(0, 7, -math.inf)
    x, (down, across) = rows(d, dtype), d.any((0, 5), (30, 0), (3, 40))
    found = pad(d.tensor(x, dtype), (*[0] * (x.ndim - 2), down, across), value)
    return d.outcome(found, functional.pad(x, (0, across, 0, down), value=value))


def cleared(d):
    """A view of whole tiles shows the padding, of the result and of the input."""
    dtype = d.any(*NORM_ERRORS)
    x = rows(d, dtype)
    given = d.tensor(x, dtype, "tile")
    result = tensors.zero_padding(given)
    found = np.stack([to_numpy(tensor, padded=True) for tensor in (result, interleaved(given))])
    expected = functional.pad(x, (0, -x.shape[-1] % 32, 0, -x.shape[-2] % 32)).numpy()
    return Outcome(found, np.stack([expected] * 2), 0, d.drawn)


def cast(d):
    source = d.any(*NORM_ERRORS)
    target = d.any("bfloat8_b", "bfloat8_b", "int32", "uint16", "bfloat16" if source == "float32" else "float32")
    x = rows(d, source).abs() * 16
    found = tensors.cast(d.tensor(x, source), target)
    if target == "bfloat8_b":
        return d.outcome(found, x, 0.01)
    return d.outcome(found, x.trunc() if "int" in target else x.to(getattr(torch, target)).double())


def moved(d):
    dtype, dim = d.any(*NORM_ERRORS), d.any(0, 2, 3)
    a, b = d.normal(2, 1, 45, 70, dtype=dtype), d.normal(2, 1, 45, 70, dtype=dtype)
    part = tensors.narrow(d.tensor(b, dtype), dim, 1, b.shape[dim] - 1)
    found = tensors.permute(tensors.concat([d.tensor(a, dtype), part], dim), (1, 3, 0, 2))
    return d.outcome(found, torch.cat([a, b.narrow(dim, 1, b.shape[dim] - 1)], dim).permute(1, 3, 0, 2))


KINDS = {  # how many cases, and how many in a row share their sizes
    conv: (21, 3),
    large_conv: (len(LARGE_CONVOLUTIONS), 1),
    conv_chain: (2, 2),
    linear: (16, 4),
    product: (4, 4),
    layer_norm: (14, 4),
    group_norm: (7, 7),
    softmaxed: (14, 7),
    attended: (3, 3),
    pool: (12, 3),
    large_pool: (len(LARGE_POOLS), 1),
    padding: (14, 4),
    cleared: (7, 2),
    cast: (21, 3),
    moved: (7, 4),
}
CASES = {f"{kind.__name__}-{number}": (kind, number) for kind, (count, _) in KINDS.items() for number in range(count)}


def run(name, device):
    kind, number = CASES[name]
    return kind(Draw(kind.__name__, number, KINDS[kind][1], device))


def digest(values):
    """Of every bit but those that tell NaNs apart."""
    return hashlib.sha256(np.where(np.isnan(values), np.nan, values).astype("<f4").tobytes()).hexdigest()[:16]


def _on_the_simulator(names):
    device = open_device("sim", **BENCH)
    for name in names:
        yield run(name, device)


def simulated(names):
    """Each name with its outcome on ttsim, or with the error that it ended in. A new process takes the rest."""
    waiting = list(names)
    while waiting:
        try:
            for outcome in in_child(_on_the_simulator, tuple(waiting), patience=900):
                yield waiting.pop(0), outcome
        except TTPortError as error:
            yield waiting.pop(0), error


def recorded():
    return json.loads(RECORDING.read_text())


def record(names):
    digests = recorded()
    for name, outcome in simulated(names):
        if isinstance(outcome, TTPortError):
            print(name, outcome, flush=True)
        else:
            digests[name] = digest(outcome.found)
            write_text(
                RECORDING, json.dumps({name: digests[name] for name in CASES if name in digests}, indent=0) + "\n"
            )


if __name__ == "__main__":
    record([name for name in CASES if name not in recorded()])
