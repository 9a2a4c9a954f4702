"""Telling a device's fault from a port's: the ops that a real target ran are replayed on the emulator."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL.Image import Image

from ttport.common.scope import Layer
from ttport.emulator.events import collecting_inexact
from ttport.models.port import Port
from ttport.models.run import Session
from ttport.rules.calls import Call
from ttport.targets import Target
from ttport.verify.outcome import Outcome
from ttport.verify.replay import recording, reproducer


@dataclass
class Replay:
    """How a real target's ops compare with the emulator's."""

    ops: int
    inexact: int = 0  # differing ops for which the emulator does not claim the device's bits
    differing: int = 0  # all others
    first: str | None = None  # the first of those, in words

    @property
    def outcome(self) -> Outcome:
        if self.differing:
            return Outcome(failures=["the device differs from the emulator"])
        if self.inexact:
            return Outcome(caveats=[f"the emulator cannot vouch for {self.inexact} of the device's ops"])
        return Outcome()

    def __str__(self) -> str:
        if self.first:
            share = f"{self.differing} of {self.ops}"
            return f"{share} ops lack the emulator's bits, so suspect the device. First: {self.first}"
        if self.inexact:
            return f"{self.ops - self.inexact} of {self.ops} ops have the emulator's bits; it calls the others inexact."
        return f"All {self.ops} ops have the emulator's bits: any error is the port's, or lost precision."


def replay_ops(port: Port, calls: Sequence[recording.Recorded], target: Target, image: Image, script: Path) -> Replay:
    """Run the recorded ops on the emulator, and save the first that disagrees as ``script``."""
    found = Replay(len(calls))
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
        session = Session(port, Target("emulator", target.platform).open(), inspector=on_layer)
        recording.replay(calls, lambda: session(image), on_difference)
    if found.first:
        found.first += f"{layer_of_first}; {script} repeats it"
    return found
