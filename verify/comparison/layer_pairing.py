"""Finding the original's output for each call of a port's layers. Either side may run a shared layer in any order."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from ttport.common.metrics import compare
from ttport.common.scope import Layer
from ttport.models.port import Port
from ttport.models.torch_original import in_ports_layout

_UNRELATED = 1.0  # a larger error says no more about which calls belong together
_OUT_OF_TURN = 1e-6  # for each place that a pair is apart, so that the order of running settles ties
_OTHER_SIZE = 1e6  # dearer than any pairs of equal size together


class LayerCall(NamedTuple):
    layer: Layer
    number: int  # among that layer's calls, from 0

    def __str__(self) -> str:
        return f"{self.layer.name} #{self.number + 1}" if self.number else self.layer.name


class Output(NamedTuple):
    values: np.ndarray
    is_map: bool


@dataclass
class Pairing:
    expected: dict[LayerCall, np.ndarray] = field(default_factory=dict)  # in the port's layout
    repeats: set[LayerCall] = field(default_factory=set)  # of those, calls that only show another's values again
    misfits: list[LayerCall] = field(default_factory=list)  # the original runs the module, but gives nothing that fits
    strangers: list[str] = field(default_factory=list)  # layers that the original has no output for


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    """The relative RMS error, or infinity where the values are not finite."""
    errors = compare(found, expected)
    return np.inf if errors.bad_values else errors.rrmse


def pair_with_original(port: Port, image: Image, found: Mapping[LayerCall, Output]) -> Pairing:
    """From the original's stages and, where it has a ``layers`` method, from its modules."""
    original = port.original()
    stages = original(image).stages
    modules: Mapping[str, list[np.ndarray]] = {}
    if hasattr(original, "layers"):
        modules = original.layers(image, {call.layer.module for call in found})
    by_layer = defaultdict[Layer, list[LayerCall]](list)
    for call in found:
        by_layer[call.layer].append(call)

    pairing = Pairing()
    for layer, calls in by_layer.items():
        stage = stages.get(layer.name)
        if stage is not None and any(found[call].values.size == stage.size for call in calls):
            twins = [stage.ravel()]  # it is in the port's layout already
        else:
            twins = [layer.activation.on_host(x) if layer.activation else x for x in modules.get(layer.module, [])]
        if twins:
            _pair_calls({call: found[call] for call in calls}, twins, pairing)
        else:
            pairing.strangers.append(layer.name)
    compared = {call.layer.name for call in pairing.expected}
    pairing.strangers = [name for name in dict.fromkeys(pairing.strangers) if name not in compared]
    return pairing


def _pair_calls(outputs: Mapping[LayerCall, Output], twins: Sequence[np.ndarray], pairing: Pairing) -> None:
    """Of one layer. One that is also tapped reports the same values twice, and so has more calls than twins."""
    repeats = _repeats(outputs) if len(outputs) > len(twins) else {}
    distinct = [call for call in outputs if call not in repeats]
    assigned = _assign([outputs[call] for call in distinct], twins)
    for number, call in enumerate(distinct):
        if number in assigned:
            pairing.expected[call] = assigned[number]
        else:
            pairing.misfits.append(call)
    for call, first in repeats.items():
        if first in pairing.expected:
            pairing.expected[call] = pairing.expected[first].reshape(outputs[call].values.shape)
            pairing.repeats.add(call)


def _repeats(outputs: Mapping[LayerCall, Output]) -> dict[LayerCall, LayerCall]:
    """Each call that has the bits of an earlier one, with the first of those."""
    firsts: dict[bytes, LayerCall] = {}
    repeats = {}
    for call, output in outputs.items():
        first = firsts.setdefault(output.values.tobytes(), call)
        if first != call:
            repeats[call] = first
    return repeats


def _assign(outputs: Sequence[Output], twins: Sequence[np.ndarray]) -> dict[int, np.ndarray]:
    """One to one, with the least error. The original may have more, such as training's extra outputs."""
    from scipy.optimize import linear_sum_assignment

    costs = np.full((len(outputs), len(twins)), _OTHER_SIZE)
    for row, output in enumerate(outputs):
        for column, twin in enumerate(twins):
            if twin.size == output.values.size:
                error = relative_error(output.values, _laid_out_as(output, twin))
                costs[row, column] = min(error, _UNRELATED) + _OUT_OF_TURN * abs(row - column)
    rows, columns = linear_sum_assignment(costs)
    assigned = {}
    for row, column in zip(rows, columns, strict=True):
        if costs[row, column] < _OTHER_SIZE:
            assigned[row] = _laid_out_as(outputs[row], twins[column])
    return assigned


def _laid_out_as(output: Output, twin: np.ndarray) -> np.ndarray:
    return in_ports_layout(twin, output.values.shape, output.is_map)
