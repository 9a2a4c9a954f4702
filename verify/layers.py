"""Finding the layer at fault: each is compared with the original, once as it runs and once on the original's inputs."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL.Image import Image

from ttport.common.conv import FeatureMap
from ttport.common.images import load_image
from ttport.common.metrics import compare
from ttport.common.scope import Layer
from ttport.common.tensors import Device, api, download
from ttport.models.port import Port
from ttport.models.run import Job, Report, Session, on_target, silent
from ttport.rules.errors import TTPortError
from ttport.targets import Target, close_device
from ttport.targets.calls import Call, inexact_calls
from ttport.targets.transfer import overwrite
from ttport.verify import ops, reproducer

Key = tuple[Layer, int]  # a layer, and which of its calls


class LayerError(NamedTuple):
    """Relative RMS errors against the original; infinite where the values are not finite."""

    name: str
    carried: float  # with the errors of all earlier layers
    own: float  # with the original's outputs in place of theirs


class Replay(NamedTuple):
    """How a real target's ops compare with the emulator's."""

    ops: int
    inexact: int  # differing ops for which the emulator does not claim the device's bits
    differing: int  # all others
    first: str | None  # the first of those, in words

    def __str__(self) -> str:
        excused = f", but for {self.inexact} that it calls inexact" * bool(self.inexact)
        if not self.first:
            return f"All {self.ops} ops have the emulator's bits{excused}: any error is the port's, or lost precision."
        return (
            f"{self.differing} of {self.ops} ops lack the emulator's bits, so suspect the device. First: {self.first}"
        )


@dataclass(frozen=True)
class LayerReport:
    layers: list[LayerError]
    limit: float
    unmatched: list[str]  # layers that the original has no output for; their errors count towards the next layer
    replay: Replay | None = None

    @property
    def first(self) -> LayerError | None:
        """The first layer whose own error is over the limit."""
        return next((layer for layer in self.layers if layer.own > self.limit), None)

    @property
    def worst(self) -> LayerError:
        return max(self.layers, key=lambda layer: layer.own)

    @property
    def faults(self) -> list[str]:
        found = [f"{self.first.name}: its own error is over {self.limit:.1%}"] if self.first else []
        return found + ["the device differs from the emulator"] * bool(self.replay and self.replay.differing)

    def summary(self) -> list[str]:
        first = f"{self.first.name} ({self.first.own:.2%})" if self.first else "none"
        lines = [
            f"First layer over {self.limit:.1%}: {first}",
            f"Worst layer: {self.worst.name} ({self.worst.own:.2%})",
        ]
        lines += [f"Not in the original: {', '.join(self.unmatched)}"] * bool(self.unmatched)
        return lines + [str(self.replay)] * bool(self.replay)


def _values(value: Any) -> np.ndarray:
    return value.download() if isinstance(value, FeatureMap) else download(value)


def _error(found: np.ndarray, expected: np.ndarray) -> float:
    errors = compare(found, expected)
    return np.inf if errors.bad_values else errors.rrmse


def _as_in_port(raw: np.ndarray, layer: Layer, shape: tuple[int, ...], is_map: bool) -> np.ndarray:
    """A module's output in the port's layout. Four dimensions are NCHW, unless they already are the port's."""
    if raw.ndim == 4 and (is_map or raw.shape != shape):
        raw = raw.transpose(0, 2, 3, 1)
    return (np.maximum(raw, 0) if layer.relu else raw).reshape(shape)


def _expected(port: Port, image: Image, found: Mapping[Key, np.ndarray], maps: set[Layer]) -> dict[Key, np.ndarray]:
    """From the original's stages or, where it has a ``layers`` method, from its modules."""
    original, expected = port.original(), dict[Key, np.ndarray]()
    stages, calls = original(image).stages, Counter(layer for layer, _ in found)
    modules = original.layers(image, {layer.module for layer, _ in found}) if hasattr(original, "layers") else {}
    for (layer, call), values in found.items():
        if layer.name in stages and not call and stages[layer.name].size == values.size:
            expected[layer, call] = stages[layer.name].reshape(values.shape)
            continue
        # An original may call a module more often, as for training's extra outputs. The nearest of those counts.
        outputs = modules.get(layer.module, [])
        twins = outputs[call : call + 1 + max(len(outputs) - calls[layer], 0)]
        if fitting := [_as_in_port(x, layer, values.shape, layer in maps) for x in twins if x.size == values.size]:
            expected[layer, call] = min(fitting, key=functools.partial(_error, values))
    if not expected:
        raise TTPortError("the port and its original have no layer of one name; see Port.original")
    return expected


def compare_layers(port: Port, device: Device, image: Image, report: Report = silent) -> LayerReport:
    """Every layer that a ``Scope`` built, and every stage that was tapped, in the order of running."""
    found: dict[Key, np.ndarray] = {}
    calls, maps = defaultdict[Layer, Iterator[int]](itertools.count), set[Layer]()

    def keep(layer: Layer, value: Any) -> None:
        found[layer, next(calls[layer])] = _values(value)
        maps.update([layer] * isinstance(value, FeatureMap))

    Session(port, device, inspector=keep, report=report)(image)
    report("running the original")
    expected, own = _expected(port, image, found, maps), {}
    carried = {key: _error(found.pop(key), values) for key, values in expected.items()}
    calls.clear()

    def correct(layer: Layer, value: Any) -> None:
        if (key := (layer, next(calls[layer]))) in expected:
            own[key] = _error(_values(value), expected[key])
            overwrite(value.stored if isinstance(value, FeatureMap) else value, expected[key])

    Session(port, device, inspector=correct, report=report)(image)
    layers = [LayerError(key[0].name + f" #{key[1] + 1}" * bool(key[1]), carried[key], own[key]) for key in own]
    matched = {layer.name for layer, _ in expected}
    unmatched = dict.fromkeys(layer.name for layer, _ in found if layer.name not in matched)
    return LayerReport(layers, port.layer_tolerance, list(unmatched))


def replay_ops(port: Port, calls: Sequence[ops.Recorded], target: Target, image: Image, script: Path) -> Replay:
    """Run the recorded ops on the emulator, and save the first that disagrees as ``script``."""
    counts, first, in_layer = Counter[str](), list[str](), list[str]()

    def on_difference(number: int, call: Call) -> None:
        kind = "inexact" if any(warning.op == call.op for warning in inexact) else "differing"
        counts[kind] += 1
        if kind == "differing" and not first:
            reproducer.write(call, script)
            first.append(f"op {number}, ttnn.{call.op}")

    def on_layer(layer: Layer, _: Any) -> None:
        in_layer.extend([f", in {layer.name}"] * bool(first))
        inexact.clear()

    with inexact_calls() as inexact:
        session = Session(port, Target("emulator", target.platform).open(), inspector=on_layer)
        ops.replay(calls, lambda: session(image), on_difference)
    described = f"{first[0]}{''.join(in_layer[:1])}; {script} repeats it" if first else None
    return Replay(len(calls), counts["inexact"], counts["differing"], described)


def _on_device(job: Job, target: Target, photo: Path, report: Report) -> Iterator[tuple[LayerReport, Any]]:
    port, device, image, calls = job.load(), target.open(), load_image(photo), None
    if target.name != "emulator":
        session = Session(port, device, report=report)
        calls = ops.record(api(device), lambda: session(image))
    yield compare_layers(port, device, image, report), calls
    close_device(device)


def verify_layers(job: Job, target: Target, photo: Path, script: Path, report: Report = silent) -> LayerReport:
    """On a real target, each op is replayed on the emulator too."""
    ((found, calls),) = on_target(target.with_values(), _on_device, job, target, photo, report=report)
    if calls is None:
        return found
    report("replaying the ops on the emulator")
    replay = replay_ops(job.load(), calls, target, load_image(photo), script)
    return LayerReport(found.layers, found.limit, found.unmatched, replay)
