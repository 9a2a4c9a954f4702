"""Comparing a real target with the emulator op by op, with every op given the device's own inputs."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import NamedTuple, TypeVar

import numpy as np

import ttport.emulator as emulator
from ttport.common.metrics import same_bits
from ttport.common.tensors import download
from ttport.emulator.events import collecting_inexact
from ttport.emulator.table import OPS
from ttport.emulator.tensor import Tensor
from ttport.rules.calls import Call
from ttport.rules.errors import InexactWarning, TTPortError
from ttport.targets.calls import intercepted

Result = TypeVar("Result")
OnDifference = Callable[[int, Call], None]  # with the number of ops that were compared before it


@dataclass(frozen=True)
class Recorded:
    op: str
    results: list[np.ndarray]
    repeats: bool  # it gave the results of the op before it again, as indexing does after its slice


class Compared(NamedTuple):
    op: str
    equal_bits: float  # the share of its values that have the recording's bits


@dataclass
class Replayed:
    compared: list[Compared] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # calls that only one side reported, or that gave arbitrary values


def results_of(call: Call, kind: type[Result]) -> list[Result]:
    """Its tensors, without those that lie deeper in the result, such as a convolution's prepared weights."""
    results = call.result if isinstance(call.result, tuple | list) else [call.result]
    return [result for result in results if isinstance(result, kind)]


class Prediction(NamedTuple):
    results: dict[int, np.ndarray]  # by their place
    doubts: list[str]  # why others are left out: each warns when it is read, as tied indices do


def prediction_of(call: Call) -> Prediction:
    """Of a call of the emulator."""
    prediction = Prediction({}, [])
    for place, result in enumerate(results_of(call, Tensor)):
        with collecting_inexact() as warnings:
            values = download(result)
        prediction.doubts.extend(warning.what for warning in warnings)
        if not warnings:
            prediction.results[place] = values
    return prediction


def record(ttnn: ModuleType, run: Callable[[], object]) -> list[Recorded]:
    """The results of every op that ``run`` calls and that may compute, whether or not the table has it."""
    calls: list[Recorded] = []

    def keep(call: Call) -> None:
        if not _may_compute(call):
            return
        results = [download(result) for result in results_of(call, ttnn.Tensor)]
        if results:
            repeats = bool(calls) and _are_equal(results, calls[-1].results)
            calls.append(Recorded(call.op, results, repeats))

    with intercepted(ttnn, keep):
        run()
    return calls


def replay(
    calls: Sequence[Recorded], run: Callable[[], object], on_difference: OnDifference = lambda *_: None
) -> Replayed:
    """Compare each op that ``run`` calls on the emulator with its recording.

    After each op its results are replaced by the recorded ones, so that a difference does not spread.
    """
    replayer = _Replayer(calls, on_difference)
    with collecting_inexact() as warnings, intercepted(emulator, replayer.compare):
        run()
    return replayer.finish(warnings)


class _Replayer:
    def __init__(self, calls: Sequence[Recorded], on_difference: OnDifference) -> None:
        self._waiting = deque(calls)
        self._on_difference = on_difference
        self._found = Replayed()
        self._doubted_ops: dict[str, str] = {}  # by the doubt

    def compare(self, call: Call) -> None:
        if not _may_compute(call):
            return
        twin = self._take_twin(call.op)
        if twin is None:
            self._found.skipped.append(call.op)
            return
        number = len(self._found.compared)
        results = results_of(call, Tensor)
        if [result.logical_volume() for result in results] != _sizes(twin.results):
            raise TTPortError(f"op {number}, ttnn.{call.op}, gives results of other sizes than it did on the device")
        predicted, doubts = prediction_of(call)
        self._doubted_ops.update(dict.fromkeys(doubts, call.op))
        recorded = [twin.results[place] for place in predicted]
        equal_bits = _share_of_equal_bits(list(predicted.values()), recorded)
        self._found.compared.append(Compared(call.op, equal_bits))
        if equal_bits < 1:
            self._on_difference(number, call)
        for place, result in enumerate(results):
            if place not in predicted or equal_bits < 1:
                result.overwrite(twin.results[place].reshape(result.shape))

    def finish(self, warnings: Sequence[InexactWarning]) -> Replayed:
        """A result that was left out of the comparison matters only if the run has read it, and so was warned."""
        warned_of = {warning.what for warning in warnings}
        self._found.skipped += [op for doubt, op in self._doubted_ops.items() if doubt in warned_of]
        self._skip_unknown_ops()
        if self._waiting:
            raise TTPortError(f"the device went on to ttnn.{self._waiting[0].op} after the emulator's last op")
        return self._found

    def _take_twin(self, op: str) -> Recorded | None:
        if _is_built_in(op):
            self._skip_unknown_ops()
            if not self._waiting or self._waiting[0].op != op:
                number = len(self._found.compared)
                raise TTPortError(f"call {number} is {op} on the emulator, and was not on the device")
        elif any(recorded.op == op for recorded in self._waiting):
            while self._waiting[0].op != op:  # real ttnn may make a user's op of others, which report first
                self._skip_one()
        else:
            return None
        return self._waiting.popleft()

    def _skip_unknown_ops(self) -> None:
        while self._waiting and not _is_built_in(self._waiting[0].op):
            self._skip_one()

    def _skip_one(self) -> None:
        recorded = self._waiting.popleft()
        if not recorded.repeats:
            self._found.skipped.append(recorded.op)


def _is_built_in(op: str) -> bool:
    return op in OPS and not OPS[op].by_user


def _may_compute(call: Call) -> bool:
    entry = OPS.get(call.op)
    if entry is None or entry.kind == "compute":
        return True
    may_round = entry.kind == "bookkeeping" and entry.inexact != ""
    return may_round and call.first_result.dtype != call.input.dtype


def _sizes(arrays: Sequence[np.ndarray]) -> list[int]:
    return [array.size for array in arrays]


def _share_of_equal_bits(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> float:
    equal = [same_bits(ours.ravel(), theirs.ravel()) for ours, theirs in zip(first, second, strict=True)]
    total = sum(_sizes(equal))
    if not total:
        return 1.0
    return sum(int(bits.sum()) for bits in equal) / total


def _are_equal(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> bool:
    return _sizes(first) == _sizes(second) and _share_of_equal_bits(first, second) == 1
