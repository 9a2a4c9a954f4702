"""A dry run of a whole program: real ttnn checks and plans each op with the L1 that is in use, and builds nothing."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

from ttport.targets.graphs import Node
from ttport.targets.mock import Mock


class Planned(NamedTuple):
    """One call of an op."""

    nodes: Sequence[Node]  # its graph
    peak_l1: int  # on one core, with the tensors that were there before
    dram_in_use: int  # with its results
    refused: str | None = None  # the op's name, if ttnn raised


class L1OverflowError(RuntimeError):
    """What ttnn would raise in a real run."""


listeners: list[Callable[[Planned], None]] = []


@contextlib.contextmanager
def planned_calls(listener: Callable[[Planned], None]) -> Iterator[None]:
    listeners.append(listener)
    try:
        yield
    finally:
        listeners.remove(listener)


@dataclass(frozen=True)
class Dry(Mock):
    """``shadow`` without the values. Commands use it in place of the mock device, which spends minutes on kernels."""

    builds: tuple[int, int] | None = None  # (n, of so many): it does run every such call, which builds its kernels

    def load_api(self, chips: int = 1, traced: bool = False) -> ModuleType:
        ttnn = super().load_api(chips, traced)
        # They import ttnn, which had to be pointed at the mock device first.
        from ttport.targets.shadow import blank, hooks

        hooks.install(computes_values=False)
        if self.builds:
            blank.build_a_share(*self.builds)
        return ttnn
