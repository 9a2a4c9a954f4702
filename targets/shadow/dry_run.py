"""Letting real ttnn check and plan a call without running it, while it sees the L1 that is really in use."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator

import ttnn

from ttport.emulator.tensor import Buffer
from ttport.targets.graphs import Node
from ttport.targets.shadow.tensor import Real, RealTensor, ShadowTensor

allocate = ttnn.allocate_tensor_on_device.function
_graph = ttnn._ttnn.graph  # ttnn.graph wraps it with a slow record of Python's arguments
_free = RealTensor.deallocate


class _Running(threading.local):
    is_dry = False


running = _Running()
programs: set[tuple[object, ...]] = set()  # what ttnn's program cache would hold
# A dry run allocates nothing, so each buffer in L1 has a twin that does.
_twins: weakref.WeakKeyDictionary[Buffer, Real] = weakref.WeakKeyDictionary()


def dry_run(name: str, call: Callable[[], Real]) -> tuple[Real, list[Node]]:
    """The result, and the graph."""
    with l1_as_seen_by(name):
        return captured(call)


@contextlib.contextmanager
def l1_as_seen_by(name: str) -> Iterator[None]:
    """A pool takes any L1 in use as a sign that its run is not dry, and then fails a check of its own."""
    if "pool" not in name:
        yield
        return
    forms = {buffer: (twin.spec, twin.device()) for buffer, twin in _twins.items()}
    free_all_twins()
    try:
        yield
    finally:
        _twins.update({buffer: allocate(*form) for buffer, form in forms.items()})


def l1_in_use(device: Real) -> tuple[int, ...]:
    """What an op can learn of it: the bytes taken, the largest gap, and the lowest address."""
    memory = ttnn.get_memory_view(device, ttnn.BufferType.L1)
    lowest = min((twin.buffer_address() for twin in _twins.values()), default=0)
    return memory.total_bytes_allocated_per_bank, memory.largest_contiguous_bytes_free_per_bank, lowest


def captured(call: Callable[[], Real]) -> tuple[Real, list[Node]]:
    _graph.begin_graph_capture(_graph.RunMode.NO_DISPATCH)
    running.is_dry = True
    try:
        result = call()
    finally:
        running.is_dry = False
        nodes = _graph.end_graph_capture()
    return result, nodes


def build_kernels(call: Callable[[], Real]) -> None:
    """Into ttnn's cache on disk. The inputs have no real address, so the launch that follows may fail."""
    running.is_dry = True
    try:
        with contextlib.suppress(RuntimeError):
            call()
    finally:
        running.is_dry = False


def occupy(tensor: ShadowTensor) -> None:
    """It raises ttnn's own error if the tensor does not fit."""
    buffer = tensor.emulated.buffer
    if tensor.memory_config().buffer_type == ttnn.BufferType.L1 and buffer not in _twins:
        _twins[buffer] = allocate(tensor.spec, tensor.device())


def release(tensor: ShadowTensor) -> None:
    """Its values, and its place in L1."""
    if (twin := _twins.pop(tensor.emulated.buffer, None)) is not None:
        _free(twin, True)
    tensor.emulated.deallocate(force=True)


def free_all_twins() -> None:
    for twin in _twins.values():
        _free(twin, True)
    _twins.clear()
