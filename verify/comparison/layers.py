"""Finding the layer at fault: each is compared with the original, once as it runs and once on the original's inputs."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from ttport.common.feature_map import FeatureMap
from ttport.common.images import load_image
from ttport.common.scope import Layer
from ttport.common.tensors import download
from ttport.models.port import Port
from ttport.models.run import Job, Report, Session, on_target, silent
from ttport.rules.errors import TTPortError
from ttport.targets import Device, Target, Tensor, api, close_device
from ttport.targets.transfer import overwrite
from ttport.verify.comparison.layer_pairing import LayerCall, Output, pair_with_original, relative_error
from ttport.verify.comparison.layer_report import LayerError, LayerReport
from ttport.verify.kept_products import reusing_products
from ttport.verify.replay import recording
from ttport.verify.replay.differences import replay_ops

Value = Tensor | FeatureMap


class _DeviceRun(NamedTuple):
    layers: LayerReport
    ops: list[recording.Recorded] | None  # of a target that can check the emulator


def compare_layers(port: Port, device: Device, image: Image, report: Report = silent) -> LayerReport:
    """Every layer that a ``Scope`` built, and every stage that was tapped, in the order of running."""
    outputs = _outputs(port, device, image, report)
    report("running the original")
    pairing = pair_with_original(port, image, outputs)
    if not pairing.expected:
        raise TTPortError("the port and its original have no layer of one name and size; see Port.original")
    carried = {call: relative_error(outputs[call].values, values) for call, values in pairing.expected.items()}
    del outputs  # they are large

    own = _own_errors(port, device, image, pairing.expected, report)
    layers = [LayerError(str(call), carried[call], own[call]) for call in own if call not in pairing.repeats]
    misfits = [str(call) for call in pairing.misfits]
    return LayerReport(layers, port.layer_tolerance, pairing.strangers, misfits=misfits)


def verify_layers(job: Job, target: Target, photo: Path, script: Path, report: Report = silent) -> LayerReport:
    """On a real target, each op is replayed on the emulator too."""
    target = target.with_values().with_known_grid()
    (run,) = on_target(target, _on_device, job, target, photo, report=report)
    if run.ops is None:
        return run.layers
    report("replaying the ops on the emulator")
    replay = replay_ops(job.load(), run.ops, target, load_image(photo), script)
    return dataclasses.replace(run.layers, replay=replay)


def _on_device(job: Job, target: Target, photo: Path, report: Report) -> Iterator[_DeviceRun]:
    port = job.load()
    image = load_image(photo)
    device = target.open()
    try:
        ops = None
        if target.can_check_emulator:
            session = Session(port, device, report=report)
            ops = recording.record(api(device), lambda: session(image))
        with reusing_products():
            layers = compare_layers(port, device, image, report)
    finally:
        close_device(device)
    yield _DeviceRun(layers, ops)


def _outputs(port: Port, device: Device, image: Image, report: Report) -> dict[LayerCall, Output]:
    """As the model runs."""
    outputs = {}

    def keep(call: LayerCall, value: Value) -> None:
        outputs[call] = Output(_downloaded(value), is_map=isinstance(value, FeatureMap))

    _run_inspected(port, device, image, keep, report)
    return outputs


def _own_errors(
    port: Port, device: Device, image: Image, expected: Mapping[LayerCall, np.ndarray], report: Report
) -> dict[LayerCall, float]:
    """Once its error is measured, each layer's output is replaced by the original's."""
    errors = {}

    def measure_and_replace(call: LayerCall, value: Value) -> None:
        if call not in expected:
            return
        errors[call] = relative_error(_downloaded(value), expected[call])
        tensor = value.stored if isinstance(value, FeatureMap) else value
        overwrite(tensor, expected[call])

    _run_inspected(port, device, image, measure_and_replace, report)
    return errors


def _run_inspected(
    port: Port, device: Device, image: Image, inspect: Callable[[LayerCall, Value], None], report: Report
) -> None:
    calls = Counter[Layer]()

    def numbered(layer: Layer, value: Value) -> None:
        inspect(LayerCall(layer, calls[layer]), value)
        calls[layer] += 1

    session = Session(port, device, inspector=numbered, report=report)
    session(image)


def _downloaded(value: Value) -> np.ndarray:
    return value.download() if isinstance(value, FeatureMap) else download(value)
