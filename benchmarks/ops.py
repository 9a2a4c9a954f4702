"""Each family of ops on the emulator, against ttsim."""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.timing import Row, Timed, against_the_simulator, timed_on
from ttport.common.conv import Conv2d
from ttport.common.feature_map import FeatureMap
from ttport.common.grid_sample import grid_sample
from ttport.common.norm import GroupNorm, LayerNorm, softmax
from ttport.common.pool import max_pool2d
from ttport.common.tensors import download, upload
from ttport.targets import Device, Target, Tensor, api

HEADERS = ("op family", "small", "large", "same bits")
Run = Callable[[], Tensor]


class Inputs:
    """Seeded tensors whose sides grow with ``side``."""

    def __init__(self, device: Device, side: int) -> None:
        self.device, self.side, self.ttnn, self.rng = device, side, api(device), np.random.default_rng(0)

    def normal(self, *shape: int, dtype: str = "bfloat16", layout: str = "tile") -> Tensor:
        return upload(self.rng.normal(size=shape), self.device, dtype, layout)

    def rows(self, dtype: str = "bfloat16") -> Tensor:
        return self.normal(1, 1, self.side**2, 192, dtype=dtype)

    def images(self, channels: int = 64) -> FeatureMap:
        return FeatureMap.upload(self.rng.normal(size=(1, self.side, self.side + 3, channels)), self.device)


def matmul(x: Inputs) -> Run:
    config = x.ttnn.WormholeComputeKernelConfig(math_fidelity=x.ttnn.MathFidelity.HiFi4)
    return functools.partial(x.ttnn.matmul, x.rows(), x.normal(192, 320), compute_kernel_config=config)


def conv2d(x: Inputs) -> Run:
    conv, images = Conv2d(x.device, x.rng.normal(size=(96, 64, 3, 3)), padding=1), x.images()
    return lambda: conv(images).stored


def max_pool(x: Inputs) -> Run:
    images = x.images()
    return lambda: max_pool2d(images, 3, 2, 1).stored


def avg_pool(x: Inputs) -> Run:
    images = x.images()
    arguments = images.stored, *images[1:], images.channels, (3, 3), (2, 2), (1, 1)
    return functools.partial(x.ttnn.avg_pool2d, *arguments, output_layout=x.ttnn.TILE_LAYOUT)


def attention(x: Inputs) -> Run:
    q, k, v = (x.normal(1, 4, 8 * x.side, 64) for _ in range(3))
    return functools.partial(x.ttnn.transformer.scaled_dot_product_attention, q, k, v, is_causal=False)


def sampling(x: Inputs) -> Run:
    grid = upload(x.rng.uniform(-1.1, 1.1, (1, x.side, x.side, 2)), x.device, "float32", "row_major")
    return functools.partial(grid_sample, x.images().images(), grid)


def embedding(x: Inputs) -> Run:
    index = upload(x.rng.integers(0, 1000, (1, x.side**2)), x.device, "uint32", "row_major")
    return functools.partial(x.ttnn.embedding, index, x.normal(1000, 192, layout="row_major"))


def selection(op: str, *arguments: int) -> Callable[[Inputs], Run]:
    def prepare(x: Inputs) -> Run:
        scores = x.normal(1, 1, 2 * x.side, 256)
        return lambda: getattr(x.ttnn, op)(scores, *arguments)[0]

    return prepare


def on_rows(op: str, *arguments: object, dtype: str = "bfloat16", **options: object) -> Callable[[Inputs], Run]:
    return lambda x: functools.partial(getattr(x.ttnn, op), x.rows(dtype), *arguments, **options)


JOBS: dict[str, Callable[[Inputs], Run]] = {
    "matmul": matmul,
    "conv2d": conv2d,
    "max_pool2d": max_pool,
    "avg_pool2d": avg_pool,
    "add": lambda x: functools.partial(x.ttnn.add, x.rows(), x.rows()),
    "multiply, float32": on_rows("multiply", 0.3, dtype="float32"),
    "relu": on_rows("relu"),
    "gelu": on_rows("gelu"),
    "sum": on_rows("sum", -1),
    "max": on_rows("max", -2),
    "softmax": lambda x: functools.partial(softmax, x.rows()),
    "layer_norm": lambda x: functools.partial(LayerNorm(x.device, np.ones(192), np.zeros(192)), x.rows()),
    "GroupNorm": lambda x: functools.partial(GroupNorm(x.device, np.ones(192), np.zeros(192), groups=8), x.rows()),
    "attention": attention,
    "grid_sample": sampling,
    "upsample": lambda x: functools.partial(x.ttnn.upsample, x.images().images(), 2),
    "embedding": embedding,
    "sort": selection("sort"),
    "topk": selection("topk", 32),
    "transpose": on_rows("transpose", -2, -1),
    "concat": lambda x: functools.partial(x.ttnn.concat, [x.rows(), x.rows()], -1),
    "to_layout": lambda x: functools.partial(x.ttnn.to_layout, x.rows(), x.ttnn.ROW_MAJOR_LAYOUT),
    "typecast": lambda x: functools.partial(x.ttnn.typecast, x.rows("float32"), x.ttnn.bfloat8_b),
}


def both_sizes(target: Target, jobs: list[str]) -> Iterator[Timed]:
    device = target.open()
    for job, side in itertools.product(jobs, (12, 76)):
        time, result = timed_on(target, JOBS[job](Inputs(device, side)))
        yield time, [download(result)]


def rows(jobs: list[str]) -> Iterator[Row]:
    races = list(against_the_simulator(both_sizes, jobs))
    for job, small, large in zip(jobs, races[::2], races[1::2], strict=True):
        yield job, f"{small.ratio:,.0f}x", f"{large.ratio:,.0f}x", small.same_bits and large.same_bits
