"""The contract that every port meets, and that every command relies on."""

import abc
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from ttport.common.detections import Detections
from ttport.common.executor import Arrays as Arrays
from ttport.common.executor import Model as Model
from ttport.common.precision import Plan, Precision
from ttport.common.scope import Inspector, Observer, Scope
from ttport.common.tensors import Device
from ttport.rules.errors import BadInputError


@dataclass(frozen=True)
class Result:
    """One photo's outputs, and its stages where they were asked for. Feature maps are NHWC."""

    size: tuple[int, int]  # the photo's width and height
    outputs: Arrays
    stages: Arrays = field(default_factory=dict)
    detections: Detections | None = None  # from an original that has its own post-processing, down to a score of 0
    # From an original whose queries may come in another order: given the port's result, its own in that order.
    aligned_to: "Callable[[Result], Result] | None" = None
    preprocessing_is_shared: bool = False  # the original was fed by a method of the port


@dataclass(frozen=True)
class Tolerance:
    """Limits on ``Comparison.rrmse`` and ``Comparison.typical``."""

    rrmse: float
    typical: float


@dataclass(frozen=True, eq=False)
class WatchedPlan(Plan):
    """Notes the layers that ask for their precision."""

    asked: set[str] = field(default_factory=set)

    def __getitem__(self, name: str) -> Precision:
        self.asked.add(name)
        return super().__getitem__(name)

    def unused(self) -> list[str]:
        """The plan's names that are neither such a layer's nor a parent's."""
        return [name for name in self.layers if not any(f"{layer}.".startswith(f"{name}.") for layer in self.asked)]


class Port(abc.ABC):
    """Construct one with ``weights`` (a hub name, folder or file) and ``size``; None means the original's."""

    plan: Plan = Plan()
    fast_plan: Plan | None = None  # for --precision fast
    input_dtype: str = "bfloat16"
    input_fold: int = 1  # above 1, the model gets a `Folded` image, for a first layer of that stride
    threshold: float = 0.5
    # Against the original, for the outputs or stages that are always compared, and for any other stage.
    tolerances: Mapping[str, Tolerance] = MappingProxyType({})
    # Outputs that the original has no twin for, and that only `detections` reads. Every other one needs a tolerance.
    judged_by_detections: Collection[str] = ()
    stage_tolerance: ClassVar[Tolerance] = Tolerance(0.1, 0.01)
    layer_tolerance: ClassVar[float] = 0.01  # the relative RMS error of one layer whose inputs are the original's

    iou_threshold: float = 0.5  # of its NMS, if it has one
    detects: bool = True  # or else it has raw outputs only
    notes: Sequence[str] = ()  # what the commands should say of it

    weights: Mapping[str, NDArray[np.float32]]
    labels: Mapping[int, str]

    @abc.abstractmethod
    def __init__(self, weights: str | None = None, size: int | None = None) -> None:
        """Load the weights."""

    @abc.abstractmethod
    def preprocess(self, image: Image) -> NDArray[np.float32]:
        """An upright RGB photo as the network's input, float32 ``[1, height, width, 3]``."""

    @abc.abstractmethod
    def model(self, scope: Scope) -> Model:
        """The network, from the uploaded input to its outputs, all on the device."""

    @abc.abstractmethod
    def detections(self, outputs: Arrays, size: tuple[int, int], threshold: float) -> Detections:
        """The downloaded outputs as detections in a photo of ``size``, (width, height)."""

    @abc.abstractmethod
    def original(self) -> Callable[[Image], Result]:
        """The model that this one ports, with its own preprocessing, giving outputs and stages of the same names.

        For ``verify --layers`` it may have a method ``layers(image, names)``, as ``TorchOriginal`` has.
        """

    def require_detections(self) -> None:
        if not self.detects:
            raise BadInputError(
                "an ONNX file does not say how photos are prepared or outputs decoded: give --config, with a preset"
                " or a file; in a port's folder, fill in settings.json"
            )

    def frame(self, image: Image) -> Arrays:
        """For a runner: inputs of the same shapes for every photo. All but the pixels reach the model by name."""
        return {"pixels": self.preprocess(image)}

    def build(
        self,
        device: Device,
        plan: Plan | None = None,
        observer: Observer | None = None,
        inspector: Inspector | None = None,
    ) -> Model:
        chosen = plan or self.plan
        watched = WatchedPlan(chosen.default, chosen.layers)
        model = self.model(Scope(device, self.weights, watched, observer, inspector=inspector))
        if strangers := watched.unused():
            raise BadInputError(f"the precision plan is for another model: this one has no layer {strangers[0]!r}")
        return model


def detections_of(port: Port, result: Result, threshold: float) -> Detections:
    """Of the port's result or the original's."""
    if result.detections is None:
        return port.detections(result.outputs, result.size, threshold)
    return result.detections.reaching(threshold)
