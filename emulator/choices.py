"""What real ttnn chose for the running call. ``shadow`` reads it from a dry run; the plain emulator has none."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ttport.emulator.chip.formats import DataType
    from ttport.emulator.configs import Layout, WormholeComputeKernelConfig
    from ttport.emulator.memory import MemoryConfig, TensorMemoryLayout


@dataclass(frozen=True)
class Spec:
    shape: tuple[int, ...]
    dtype: "DataType"
    layout: "Layout"
    memory: "MemoryConfig"


@dataclass(frozen=True)
class MatmulChoice:
    config: "WormholeComputeKernelConfig"
    block_tiles: tuple[int, ...]  # each in0_block_w that fits its buffers; none for a kernel without blocks
    fuses_bias: bool


@dataclass(frozen=True)
class ConvChoice:
    layout: "TensorMemoryLayout"
    part_channels: int  # of the input, on one core
    slices: int


@dataclass(frozen=True)
class Choices:
    results: tuple[Spec, ...] = ()
    device_ops: tuple[str, ...] = ()  # none for a view
    matmul: MatmulChoice | None = None
    conv: ConvChoice | None = None


_current: ContextVar[Choices | None] = ContextVar("choices", default=None)


def ttnn_choices() -> Choices | None:
    return _current.get()


@contextlib.contextmanager
def following(choices: Choices | None) -> Iterator[None]:
    token = _current.set(choices)
    try:
        yield
    finally:
        _current.reset(token)
