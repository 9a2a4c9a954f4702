"""Comparing a real target with the emulator op by op, with every op given the device's own inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import ttport.emulator as emulator
from ttport.common.metrics import same_bits
from ttport.common.tensors import download
from ttport.rules.errors import TTPortError
from ttport.targets.calls import Call, emulated_ops, intercepted

# These compute nothing, and where a tensor lies may differ between the two.
_TRANSFERS = {"from_torch", "to_torch", "from_device", "deallocate", "to_memory_config", "copy_host_to_device_tensor"}


@dataclass(frozen=True)
class Recorded:
    op: str
    values: np.ndarray


def _computing() -> list[str]:
    return [name for name in emulated_ops() if name not in _TRANSFERS and not name.startswith("prepare_")]


def record(ttnn: Any, run: Callable[[], Any]) -> list[Recorded]:
    """The first result of every op that ``run`` calls."""
    calls: list[Recorded] = []
    with intercepted(ttnn, lambda call: calls.append(Recorded(call.op, download(call.first_result))), _computing()):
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

    with intercepted(emulator, compare_and_replace, _computing()):
        run()
    if len(shares) != len(calls):
        raise TTPortError(f"the device ran {len(calls)} ops, and the emulator {len(shares)}")
    return shares
