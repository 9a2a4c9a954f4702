"""Finding the layer at fault: each is compared with the original, once as it runs and once on the original's inputs."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from ttport.common.feature_map import FeatureMap
from ttport.common.images import load_image
from ttport.common.scope import Layer
from ttport.common.tensors import Device, Tensor, api, download
from ttport.models.port import Port
from ttport.models.run import Job, Report, Session, on_target, silent
from ttport.rules.errors import TTPortError
from ttport.targets import Target, close_device
from ttport.targets.transfer import overwrite
from ttport.verify.comparison.layer_pairing import LayerCall, Output, pair_with_original, relative_error
from ttport.verify.outcome import Outcome
from ttport.verify.replay import recording
from ttport.verify.replay.differences import Replay, replay_ops


class LayerError(NamedTuple):
    """Relative RMS errors against the original; infinite where the values are not finite."""

    name: str
    carried: float  # with the errors of all earlier layers
    own: float  # with the original's outputs in place of theirs


@dataclass(frozen=True)
class LayerReport:
    layers: list[LayerError]
    limit: float
    unmatched: list[str]  # layers that the original has no output for; their errors count towards the next layer
    replay: Replay | None = None
    misfits: list[str] = field(default_factory=list)  # calls of a module that gives nothing of their size

    @property
    def first(self) -> LayerError | None:
        """The first layer whose own error is over the limit."""
        return next((layer for layer in self.layers if layer.own > self.limit), None)

    @property
    def worst(self) -> LayerError:
        return max(self.layers, key=lambda layer: layer.own)

    @property
    def outcome(self) -> Outcome:
        found = Outcome()
        if self.first:
            found.failures.append(f"{self.first.name}: its own error is over {self.limit:.1%}")
        if self.misfits:
            found.gaps.append(f"the original's module has no output that fits {', '.join(self.misfits)}")
        if self.unmatched:
            found.caveats.append(f"the original lacks {len(self.unmatched)} of the port's layers")
        return found + self.replay.outcome if self.replay else found

    @property
    def faults(self) -> list[str]:
        return self.outcome.faults

    def summary(self) -> list[str]:
        first = f"{self.first.name} ({self.first.own:.2%})" if self.first else "none"
        lines = [
            f"First layer over {self.limit:.1%}: {first}",
            f"Worst layer: {self.worst.name} ({self.worst.own:.2%})",
        ]
        if self.unmatched:
            lines.append(f"Not in the original: {', '.join(self.unmatched)}")
        if self.replay:
            lines.append(str(self.replay))
        return lines


def compare_layers(port: Port, device: Device, image: Image, report: Report = silent) -> LayerReport:
    """Every layer that a ``Scope`` built, and every stage that was tapped, in the order of running."""
    found: dict[LayerCall, Output] = {}
    own: dict[LayerCall, float] = {}

    def keep(call: LayerCall, value: Tensor | FeatureMap) -> None:
        found[call] = Output(_values(value), isinstance(value, FeatureMap))

    def correct(call: LayerCall, value: Tensor | FeatureMap) -> None:
        if call in expected:
            own[call] = relative_error(_values(value), expected[call])
            overwrite(value.stored if isinstance(value, FeatureMap) else value, expected[call])

    _run_inspected(port, device, image, keep, report)
    report("running the original")
    pairing = pair_with_original(port, image, found)
    expected = pairing.expected
    if not expected:
        raise TTPortError("the port and its original have no layer of one name and size; see Port.original")
    carried = {call: relative_error(found[call].values, values) for call, values in expected.items()}
    found.clear()

    _run_inspected(port, device, image, correct, report)
    layers = [LayerError(str(call), carried[call], own[call]) for call in own if call not in pairing.repeats]
    return LayerReport(layers, port.layer_tolerance, pairing.strangers, misfits=[*map(str, pairing.misfits)])


def verify_layers(job: Job, target: Target, photo: Path, script: Path, report: Report = silent) -> LayerReport:
    """On a real target, each op is replayed on the emulator too."""
    target = target.with_values().with_known_grid()
    ((found, calls),) = on_target(target, _on_device, job, target, photo, report=report)
    if calls is None:
        return found
    report("replaying the ops on the emulator")
    return dataclasses.replace(found, replay=replay_ops(job.load(), calls, target, load_image(photo), script))


def _values(value: Tensor | FeatureMap) -> np.ndarray:
    return value.download() if isinstance(value, FeatureMap) else download(value)


def _run_inspected(
    port: Port, device: Device, image: Image, inspect: Callable[[LayerCall, Tensor | FeatureMap], None], report: Report
) -> None:
    calls = Counter[Layer]()

    def numbered(layer: Layer, value: Tensor | FeatureMap) -> None:
        inspect(LayerCall(layer, calls[layer]), value)
        calls[layer] += 1

    Session(port, device, inspector=numbered, report=report)(image)


def _on_device(
    job: Job, target: Target, photo: Path, report: Report
) -> Iterator[tuple[LayerReport, list[recording.Recorded] | None]]:
    port, image, device = job.load(), load_image(photo), target.open()
    try:
        calls = None
        if target.name != "emulator":
            session = Session(port, device, report=report)
            calls = recording.record(api(device), lambda: session(image))
        found = compare_layers(port, device, image, report)
    finally:
        close_device(device)
    yield found, calls
