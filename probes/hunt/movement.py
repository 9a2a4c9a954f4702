"""Steps that only move values."""

import numpy as np

from ttport.probes.hunt.state import State
from ttport.probes.hunt.steps import MEMORIES, SHARDS, step


@step(2, place=("DRAM", "L1", *SHARDS))
def move(x: State, place: str) -> State:
    return x.holding(x.rig.ttnn.to_memory_config(x.tensor, x.memory(place)))


@step(1)
def change_layout(x: State) -> State:
    ttnn = x.rig.ttnn
    return x.holding(ttnn.to_layout(x.tensor, ttnn.ROW_MAJOR_LAYOUT if x.is_tiled else ttnn.TILE_LAYOUT))


@step(1)
def reshape(x: State) -> State:
    is_flat = x.reference.shape[:-1] != x.image
    return x.reshaped(*x.image, x.channels) if is_flat else x.flattened()


@step(2, order=((0, 1, 3, 2), (0, 2, 1, 3), (0, 3, 1, 2), (0, 2, 3, 1)))
def permute(x: State, order: tuple[int, ...]) -> State:
    return x.then(x.rig.ttnn.permute(x.interleaved().tensor, order), x.reference.transpose(order))


@step(2, dim=(-1, -1, -2), memory=MEMORIES)
def concat(x: State, dim: int, memory: str | None) -> State:
    x, t = x.interleaved(), x.rig
    values = t.normal(*x.reference.shape)
    other = t.up(values, x.dtype, x.tensor.layout.name)
    result = t.ttnn.concat([x.tensor, other], dim, memory_config=x.memory(memory))
    return x.then(result, np.concatenate([x.reference, values], dim))


@step(2, dim=(-1, -1, -2), is_second=(False, True))
def half(x: State, dim: int, is_second: bool) -> State:
    starts, ends = [0] * x.reference.ndim, list(x.reference.shape)
    if is_second:
        starts[dim] = ends[dim] // 2
    else:
        ends[dim] -= ends[dim] // 2
    result = x.rig.ttnn.slice(x.interleaved().tensor, starts, ends)
    return x.then(result, x.reference[tuple(map(slice, starts, ends))])
