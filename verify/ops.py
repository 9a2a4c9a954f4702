"""Comparing a real target with the emulator op by op, with every op given the device's own inputs."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np

import ttport.emulator as emulator
from ttport.common.metrics import same_bits
from ttport.common.tensors import download
from ttport.emulator.registry import OPS
from ttport.rules.errors import TTPortError

_TRANSFERS = {"from_torch", "to_torch", "from_device", "deallocate"}


@dataclass(frozen=True)
class Call:
    op: str
    values: np.ndarray


@contextlib.contextmanager
def _intercepted(ttnn: Any, handle: Callable[[str, Any], None]) -> Iterator[None]:
    """Call ``handle`` with the first tensor of every op's result, but not for ops that other ops call."""
    busy = False

    def wrapped(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            nonlocal busy
            if busy:
                return function(*arguments, **options)
            busy = True
            try:
                result = function(*arguments, **options)
                handle(name, result[0] if isinstance(result, tuple | list) else result)
                return result
            finally:
                busy = False

        return call

    with contextlib.ExitStack() as patches:
        for name in OPS.keys() - _TRANSFERS:
            owner = next(space for space in (ttnn, ttnn.transformer, ttnn.experimental) if hasattr(space, name))
            patches.enter_context(patch.object(owner, name, wrapped(name, getattr(owner, name))))
        yield


def record(ttnn: Any, run: Callable[[], Any]) -> list[Call]:
    """The result of every op that ``run`` calls."""
    calls: list[Call] = []
    with _intercepted(ttnn, lambda op, result: calls.append(Call(op, download(result)))):
        run()
    return calls


def replay(calls: Sequence[Call], run: Callable[[], Any]) -> list[tuple[str, float]]:
    """Each op that ``run`` calls on the emulator, with the share of its values that have the recording's bits.

    After each op its result is replaced by the recorded one, so that a difference does not spread.
    """
    shares: list[tuple[str, float]] = []

    def compare_and_replace(op: str, result: emulator.Tensor) -> None:
        if len(shares) == len(calls) or calls[len(shares)].op != op:
            raise TTPortError(f"call {len(shares)} is {op} on the emulator, and was not on the device")
        recorded = calls[len(shares)].values.reshape(result.shape)
        shares.append((op, float(same_bits(download(result), recorded).mean())))
        if shares[-1][1] < 1:
            result.overwrite(recorded)

    with _intercepted(emulator, compare_and_replace):
        run()
    if len(shares) != len(calls):
        raise TTPortError(f"the device ran {len(calls)} ops, and the emulator {len(shares)}")
    return shares
