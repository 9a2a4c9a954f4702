"""Comparing a real target with the emulator op by op, with every op given the device's own inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import ttport.emulator as emulator
from ttport.common.metrics import same_bits
from ttport.common.tensors import download
from ttport.emulator.table import names_of
from ttport.rules.calls import Call
from ttport.rules.errors import TTPortError
from ttport.targets.calls import intercepted


@dataclass(frozen=True)
class Recorded:
    op: str
    values: np.ndarray


def record(ttnn: Any, run: Callable[[], Any]) -> list[Recorded]:
    """The first result of every op that ``run`` calls."""
    calls: list[Recorded] = []
    with intercepted(
        ttnn, lambda call: calls.append(Recorded(call.op, download(call.first_result))), names_of("compute")
    ):
        run()
    return calls


def replay(
    calls: Sequence[Recorded], run: Callable[[], Any], on_difference: Callable[[int, Call], None] = lambda *_: None
) -> list[tuple[str, float]]:
    """Each op that ``run`` calls on the emulator, with the share of its values that have the recording's bits.

    After each op its result is replaced by the recorded one, so that a difference does not spread.
    """
    shares: list[tuple[str, float]] = []

    def compare_and_replace(call: Call) -> None:
        number, result = len(shares), call.first_result
        if number == len(calls) or calls[number].op != call.op:
            raise TTPortError(f"call {number} is {call.op} on the emulator, and was not on the device")
        recorded = calls[number].values.reshape(result.shape)
        shares.append((call.op, float(same_bits(download(result), recorded).mean())))
        if shares[-1][1] < 1:
            on_difference(number, call)
            result.overwrite(recorded)

    with intercepted(emulator, compare_and_replace, names_of("compute")):
        run()
    if len(shares) != len(calls):
        raise TTPortError(f"the device ran {len(calls)} ops, and the emulator {len(shares)}")
    return shares
