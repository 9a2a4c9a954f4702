"""Seeded ttnn calls, valid and invalid, that run the same on real ttnn and on the emulator.

None passes a host tensor to an op, or a kernel larger than its input: real ttnn dies of those.
"""

import random

import numpy as np

from ttport.common.tensors import api, on_host
from ttport.rules.errors import DeviceDefectError, NotModelledError
from ttport.targets.child import summary

SIZES = (1, 20, 32, 40, 64)


class Draw(random.Random):
    def __init__(self, seed, device):
        super().__init__(seed)
        self.device, self.ttnn, self.notes = device, api(device), []

    def usually(self, value, *others):
        chosen = self.choice(others) if self.random() < 0.15 else value
        self.notes.append(chosen)
        return chosen

    def any(self, *values):
        self.notes.append(self.choice(values))
        return self.notes[-1]

    def shape(self):
        return (1, self.choice((1, 2)), self.choice(SIZES), self.choice(SIZES))

    def tensor(self, shape, dtype="bfloat16", layout="tile", on_device=True):
        """Usually as asked, and sometimes wrong in one way."""
        fault = self.choice(("dtype", "layout", "shape")) if self.random() < 0.25 else None
        if fault == "dtype":
            dtype = self.choice(["float32", "bfloat16", "int32"] + ["bfloat8_b"] * (layout == "tile"))
        elif fault == "layout":
            layout = "row_major" if layout == "tile" else "tile"
        elif fault == "shape":
            axis = self.randrange(len(shape))
            shape = (*shape[:axis], shape[axis] + 3, *shape[axis + 1 :])
        self.notes.append(f"{list(shape)} {dtype} {layout}" + " host" * (not on_device))
        tensor = on_host(np.zeros(shape), self.device, dtype, layout)
        return self.ttnn.to_device(tensor, self.device) if on_device else tensor


def unary(d):
    return getattr(d.ttnn, d.any("relu", "exp", "sigmoid"))(d.tensor(d.shape()))


def binary(d):
    shape = d.shape()
    other = d.choice([shape, (1, 1, 1, shape[3]), (1, 1, shape[2], 1)])
    return getattr(d.ttnn, d.any("add", "multiply", "lt"))(d.tensor(shape), d.tensor(other))


def matmul(d):
    (_, batch, rows, inner), columns = d.shape(), d.choice(SIZES)
    return d.ttnn.matmul(d.tensor((1, batch, rows, inner)), d.tensor((1, d.choice((1, batch)), inner, columns)))


def linear(d):
    return d.ttnn.linear(d.tensor((1, 1, 40, 64)), d.tensor((64, 40)), bias=d.tensor((1, 40)))


def blocked_matmul(d):
    blocks = d.ttnn.MatmulMultiCoreReuseMultiCastProgramConfig(
        compute_with_storage_grid_size=(2, 2),
        in0_block_w=d.usually(2, 3),
        out_subblock_h=d.usually(1, 3),
        out_subblock_w=1,
        per_core_M=d.usually(2, 1),
        per_core_N=1,
        transpose_mcast=False,
    )
    return d.ttnn.matmul(d.tensor((128, 128)), d.tensor((128, 64)), program_config=blocks)


def softmax(d):
    return d.ttnn.softmax(d.tensor(d.shape()), d.usually(-1, 4))


def layer_norm(d):
    width = d.choice((40, 64))
    return d.ttnn.layer_norm(d.tensor((1, 40, width)), weight=d.tensor((1, width)), bias=d.tensor((1, width)))


def attention(d):
    width = d.usually(32, 40)
    q, k, v = (d.tensor((1, 2, 64, width)) for _ in range(3))
    mask = d.tensor((1, 1, 64, 64)) if d.random() < 0.5 else None
    return d.ttnn.transformer.scaled_dot_product_attention(q, k, v, attn_mask=mask, is_causal=d.usually(False, True))


def conv2d(d):
    kernel = d.any(3, 2)
    return d.ttnn.conv2d(
        input_tensor=d.tensor((1, 1, 64, 32)),
        weight_tensor=d.tensor((32, 32, kernel, kernel), layout="row_major", on_device=False),
        bias_tensor=d.tensor((1, 1, 1, 32), layout="row_major", on_device=False),
        device=d.device,
        in_channels=32,
        out_channels=32,
        batch_size=1,
        input_height=8,
        input_width=8,
        kernel_size=(kernel, kernel),
        padding=(1, 1),
    )


def max_pool(d):
    padding = d.usually(1, 2)
    return d.ttnn.max_pool2d(d.tensor((1, 1, 64, 32)), 1, 8, 8, 32, (3, 3), (2, 2), (padding, padding), (1, 1))


def reshape(d):
    return d.ttnn.reshape(d.tensor((1, 2, 20, 40)), d.any((40, 40), (2, -1, 20), (1, 1600), (7, -1), (-1, -1)))


def permute(d):
    return d.ttnn.permute(
        d.tensor((1, 2, 20, 40)), d.any((0, 1, 3, 2), (0, 2, 1, 3), (1, 0, 2, 3), (0, 1, 2), (0, 1, 2, 4))
    )


def slicing(d):
    start, end = d.any((0, 32), (3, 20), (32, 40), (-8, 40), (45, 50))
    return d.ttnn.slice(d.tensor((1, 2, 40, 40)), (0, 0, 0, start), d.usually((1, 2, 40, end), (1, 2, 40)))


def concat(d):
    return d.ttnn.concat([d.tensor((1, 1, 32, 40)), d.tensor((1, 1, 32, 40))], d.any(1, 2, -1, 4))


def pad(d):
    return d.ttnn.pad(d.tensor((1, 1, 20, 40)), [(0, 0), (0, 0), d.usually((0, 12), (2, 0)), (0, 24)], 0.0)


def typecast(d):
    return d.ttnn.typecast(d.tensor((1, 1, 20, 40)), getattr(d.ttnn, d.any("float32", "bfloat8_b", "int32")))


def reduce(d):
    return getattr(d.ttnn, d.any("sum", "max"))(d.tensor((1, 2, 20, 40)), d.usually(-1, -2, 4), keepdim=True)


def top_k(d):
    return d.ttnn.topk(d.tensor((1, 1, 20, 64)), d.usually(20, 70))[0]


FAMILIES = [unary, binary, binary, matmul, matmul, linear, blocked_matmul, softmax, layer_norm, attention, conv2d]
FAMILIES += [max_pool, reshape, permute, slicing, concat, pad, typecast, reduce, top_k]


def outcome(seed, device):
    """The call in words; its result's shape, dtype and layout, "refused" or "not modelled"; and any message."""
    draw, family = Draw(seed, device), FAMILIES[seed % len(FAMILIES)]
    try:
        result = family(draw)
        verdict, message = (tuple(result.shape), result.dtype.name, result.layout.name), ""
    except (NotModelledError, DeviceDefectError) as error:
        verdict, message = "not modelled", str(error)
    except (RuntimeError, IndexError) as error:
        verdict, message = "refused", summary(error)
    return f"{family.__name__} {draw.notes}", verdict, message
