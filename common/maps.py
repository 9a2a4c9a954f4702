"""C27: joining, splitting and combining feature maps."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ttport.common import activations
from ttport.common.activations import Activation
from ttport.common.feature_map import FeatureMap, Sharded
from ttport.common.linear import Linear
from ttport.common.memory import place
from ttport.common.pool import global_avg_pool
from ttport.common.precision import ACCURATE, Precision
from ttport.common.tensors import Device, api, concat, in_one_format, narrow, tiled, upload
from ttport.rules.errors import BadInputError


def _require_same_pixels(maps: Sequence[FeatureMap]) -> None:
    sizes = [tuple(x[1:]) for x in maps]
    if len(set(sizes)) != 1:
        raise BadInputError(f"the feature maps must have one batch, height and width, not {sizes}")


def join(*maps: FeatureMap) -> FeatureMap:
    """Their channels, one map's after another's. It is exact."""
    _require_same_pixels(maps)
    return maps[0].holding(concat([x.flat for x in maps], -1))


def split(x: FeatureMap, sizes: Sequence[int]) -> list[FeatureMap]:
    """The inverse of ``join``, into so many channels each."""
    if sum(sizes) != x.channels or min(sizes) < 1:
        raise BadInputError(f"{x.channels} channels do not split into {list(sizes)}")
    whole = x.holding(x.flat)
    return [channels(whole, *ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def channels(x: FeatureMap, start: int, stop: int) -> FeatureMap:
    """Those from ``start`` up to ``stop``."""
    return x.holding(narrow(tiled(x.flat), -1, start, stop - start))


def shifted(x: FeatureMap, term: float) -> FeatureMap:
    """With a number added, where it lies."""
    return x.with_tiles(x.tiles + float(term))


def bordered(x: FeatureMap, padding: tuple[int, int, int, int]) -> FeatureMap:
    """With so many pixels of zeros at the top, bottom, left and right."""
    images = x.images()
    borders = [(0, 0), padding[:2], padding[2:], (0, 0)]
    return FeatureMap.of(api(images).pad(images, borders, 0.0, memory_config=place(images, copies=4)))


def add(a: FeatureMap, b: FeatureMap, relu: bool = False) -> FeatureMap:
    """Two convolutions' results are added where they lie, and the next convolution reads the sum there."""
    _require_same_pixels([a, b])
    ttnn = api(a.stored)
    fused = {"activations": [Activation("relu").fused(ttnn)]} if relu else {}
    if isinstance(a, Sharded) and isinstance(b, Sharded) and a.has_the_shards_of(b):
        return Sharded(ttnn.add(a.stored, b.stored, **fused), *a[1:])
    left, right = in_one_format([a.flat, b.flat])
    return a.holding(ttnn.add(left, right, memory_config=place(left, copies=1), **fused))


def scale(x: FeatureMap, factors: FeatureMap) -> FeatureMap:
    """Each image's channels times its own factors, which are a map of one pixel."""
    return x.holding(api(x.stored).multiply(*in_one_format([x.tensor, factors.tensor])))


class PickChannels:
    """The channels at these indices, in one matmul: a channel shuffle, or a part of one.

    It keeps the 11 bits of a value that a convolution reads, so it is exact in bfloat16.
    """

    def __init__(self, device: Device, channels: int, indices: ArrayLike) -> None:
        self.choices = upload(np.eye(channels)[:, np.asarray(indices)], device, "bfloat16")

    @classmethod
    def of_shuffle(
        cls, device: Device, channels: int, groups: int, start: int = 0, stop: int | None = None
    ) -> "PickChannels":
        """ShuffleNet's channel shuffle, or these of its channels."""
        return cls(device, channels, np.arange(channels).reshape(groups, -1).T.ravel()[start:stop])

    def __call__(self, x: FeatureMap) -> FeatureMap:
        ttnn, rows = api(x.stored), tiled(x.flat)
        config, where = ACCURATE.compute_config(ttnn), place(rows)
        return x.holding(ttnn.matmul(rows, self.choices, compute_kernel_config=config, memory_config=where))


class SqueezeExcitation:
    """As torchvision's, from the weights and biases of its two 1x1 convolutions."""

    def __init__(
        self,
        device: Device,
        squeeze: tuple[np.ndarray, np.ndarray | None],
        excite: tuple[np.ndarray, np.ndarray | None],
        *,
        activation: activations.Choice = "relu",
        gate: activations.Choice = "sigmoid",
        precision: Precision = ACCURATE,
    ) -> None:
        self.squeeze, self.excite = (
            Linear(device, weight.reshape(len(weight), -1), bias, activation=choice, precision=precision)
            for (weight, bias), choice in ((squeeze, activation), (excite, gate))
        )

    def __call__(self, x: FeatureMap) -> FeatureMap:
        x = x.holding(x.tensor)
        means = global_avg_pool(x)
        return scale(x, means.holding(self.excite(self.squeeze(means.stored))))
