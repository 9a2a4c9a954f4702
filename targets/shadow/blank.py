"""One op of a dry run without values. Its results are zeros that take their real place in L1."""

import functools
import itertools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import ttnn

from ttport.emulator.chip.formats import FP32, TILE, TILE_BYTES
from ttport.emulator.configs import Layout
from ttport.emulator.guards import require
from ttport.emulator.nesting import find_nested, map_nested
from ttport.emulator.tensor import Buffer, Tensor, padded_shape
from ttport.targets import dry
from ttport.targets.graphs import Node, bytes_in_tensors, peak_l1
from ttport.targets.shadow.dry_run import build_kernels, dry_run, occupy, release
from ttport.targets.shadow.tensor import Real, RealTensor, ShadowTensor, emulated_dtype, is_on_device, on_host

_dram_bytes: weakref.WeakKeyDictionary[Buffer, int] = weakref.WeakKeyDictionary()  # a dry run allocates none
_is_to_build: Iterator[bool] = itertools.repeat(False)


def build_a_share(number: int, count: int) -> None:
    """The calls fall into one share more than ``count``, which is left to the process that runs them all."""
    global _is_to_build
    _is_to_build = (call % (count + 1) == number for call in itertools.count())


def run(name: str, function: Callable[..., Real], positional: Sequence[Real], named: Mapping[str, Real]) -> Real:
    inputs = [x for x in find_nested((positional, named), ShadowTensor) if is_on_device(x)]
    for x in inputs:
        require(x.is_allocated(), f"ttnn.{name}: the tensor was deallocated")  # ttnn itself would crash
    device = inputs[0].device() if inputs else None
    call = functools.partial(function, *positional, **named)
    try:
        result, nodes = dry_run(name, call)
    except RuntimeError:
        _announce(dry.Planned([], 0, 0, refused=name))
        raise
    if next(_is_to_build):
        build_kernels(call)
    for x in inputs:
        if not x.is_allocated():
            release(x)
    planned = dry.Planned(nodes, 0, 0)
    if device:
        planned = dry.Planned(nodes, _l1_needed(name, device, nodes), _dram_needed(nodes))
    _announce(planned)
    allocates = any(node["node_type"] == "buffer_allocate" for node in nodes)

    def with_zeros(real: Real) -> Real:
        zeros = _zeros_like(real)
        if not is_on_device(real):
            return on_host(inputs[0], zeros)
        same = [x for x in inputs if x.tensor_id == real.tensor_id]
        if same or (inputs and not allocates):  # in place, or a view
            zeros.buffer = (same or inputs)[0].emulated.buffer
        tensor = ShadowTensor(real, zeros)
        occupy(tensor)
        if real.memory_config().buffer_type == ttnn.BufferType.DRAM:
            _dram_bytes.setdefault(
                zeros.buffer, zeros.data.size * TILE_BYTES.get(zeros.dtype, TILE_BYTES[FP32]) // TILE**2
            )
        return tensor

    return map_nested(with_zeros, result, RealTensor)


def _announce(planned: dry.Planned) -> None:
    for listener in dry.listeners:
        listener(planned)


def _l1_needed(name: str, device: Real, nodes: Sequence[Node]) -> int:
    """It raises, as a real run would, if that is more than a core has."""
    memory = ttnn.get_memory_view(device, ttnn.BufferType.L1)
    needed: int = memory.total_bytes_allocated_per_bank + peak_l1(nodes)
    if needed > memory.total_bytes_per_bank:
        raise dry.L1OverflowError(
            f"Out of Memory: ttnn.{name} and the tensors in L1 need {needed:,} bytes of a core's "
            f"{memory.total_bytes_per_bank:,}"
        )
    return needed


def _dram_needed(nodes: Sequence[Node]) -> int:
    before = sum(size for buffer, size in _dram_bytes.items() if buffer.data is not None)
    return before + max(bytes_in_tensors(nodes, "DRAM", "size"), default=0)


def _zeros_like(real: Real) -> Tensor:
    shape, dtype, layout = tuple(real.shape), emulated_dtype(real.dtype), Layout[real.layout.name]
    return Tensor.of(np.zeros(padded_shape(shape, layout), dtype.storage), shape, dtype, layout)
