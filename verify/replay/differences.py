"""Telling a device's fault from a port's: the ops that a real target ran are replayed on the emulator."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from PIL.Image import Image

from ttport.common.scope import Layer
from ttport.emulator.events import collecting_inexact
from ttport.models.port import Port
from ttport.models.run import Session
from ttport.rules.calls import Call
from ttport.targets import Emulator, Target
from ttport.verify.outcome import Outcome
from ttport.verify.replay import recording, reproducer


@dataclass
class Replay:
    """How a real target's ops compare with the emulator's."""

    ops: int = 0  # that were compared
    inexact: int = 0  # differing ops for which the emulator does not claim the device's bits
    differing: int = 0  # all others
    first: str | None = None  # the first of those, in words
    skipped: list[str] = field(default_factory=list)  # ops that ran, and were not compared

    @property
    def outcome(self) -> Outcome:
        found = Outcome()
        if self.differing:
            found.failures.append("the device differs from the emulator")
        if self.inexact:
            found.caveats.append(f"the emulator cannot vouch for {self.inexact} of the device's ops")
        if self.skipped:
            found.caveats.append(f"{self._skipped_names} could not be replayed")
        return found

    @property
    def _skipped_names(self) -> str:
        return ", ".join(f"ttnn.{op}" for op in dict.fromkeys(self.skipped))

    def __str__(self) -> str:
        total = self.ops + len(self.skipped)
        agreeing = self.ops - self.inexact - self.differing
        if agreeing == total:
            return f"All {total} ops have the emulator's bits: any error is the port's, or lost precision."
        if self.first:
            text = f"{self.differing} of {total} ops lack the emulator's bits, so suspect the device."
            text += f" First: {self.first}."
        elif self.inexact:
            text = f"{agreeing} of {total} ops have the emulator's bits; it calls {self.inexact} others inexact."
        else:
            text = f"{agreeing} of {total} ops have the emulator's bits."
        if self.skipped:
            text += f" Not compared: {self._skipped_names}."
        return text


def replay_ops(port: Port, calls: Sequence[recording.Recorded], target: Target, image: Image, script: Path) -> Replay:
    """Run the recorded ops on the emulator, and save the first that disagrees as ``script``."""
    found = Replay()
    layer_of_first = ""

    def on_difference(number: int, call: Call) -> None:
        if call.inexact:
            found.inexact += 1
            return
        found.differing += 1
        if not found.first:
            reproducer.write(call, script, target.device_id)
            found.first = f"op {number}, ttnn.{call.op}"

    def on_layer(layer: Layer, _: object) -> None:
        nonlocal layer_of_first
        if found.first and not layer_of_first:
            layer_of_first = f", in {layer.name}"

    with collecting_inexact():
        session = Session(port, Emulator(target.platform).open(), inspector=on_layer)
        replayed = recording.replay(calls, lambda: session(image), on_difference)
    found.ops = len(replayed.compared)
    found.skipped = replayed.skipped
    if found.first:
        found.first += f"{layer_of_first}; {script} repeats it"
    return found
