"""An ONNX file in ONNX Runtime, as a port's original."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL.Image import Image

from ttport.common.detections import Detections
from ttport.importer import onnx_file
from ttport.importer.onnx_file import Runtime, onnx, part_of
from ttport.models.port import Arrays, Port, Result

_RANK_SLACK = 0.1  # standard deviations by which a port's picks may miss the original's scores of their ranks, as RMS


class OnnxOriginal:
    """``preprocess`` turns a photo into the file's inputs, by name. ``postprocess`` gets its outputs, and the photo's
    (width, height). Outputs get leading dimensions up to four, as a port's have.

    ``outputs`` may name any of the graph's tensors. ``layers`` gives the tensors of each of the port's layers; by
    default a layer ``x`` is the node that reads the weight ``x.weight``, or is named ``x``. ``selections`` are indices
    of top-k nodes that the port returns too: near ties may go either way, so the port's are followed if they are near.
    """

    def __init__(
        self,
        path: Path | str,
        preprocess: Callable[[Image], Mapping[str, np.ndarray]],
        postprocess: Callable[[Arrays, tuple[int, int]], Detections] | None = None,
        *,
        outputs: Sequence[str] = (),
        layers: Mapping[str, Sequence[str]] | None = None,
        selections: Sequence[str] = (),
    ) -> None:
        self.model = onnx_file.load(Path(path))
        self.preprocess, self.postprocess, self._selections = preprocess, postprocess, selections
        self._outputs = tuple(outputs or (value.name for value in self.model.graph.output))
        self._layers = self._layers_by_name() if layers is None else layers
        self._runtimes: dict[tuple[object, ...], Runtime] = {}

    def __call__(self, image: Image) -> Result:
        inputs = self.preprocess(image)
        outputs = self._run(inputs, self._outputs)
        detections = self.postprocess(outputs, image.size) if self.postprocess else None
        is_shared = isinstance(getattr(self.preprocess, "__self__", None), Port)
        result = Result(image.size, _as_ports(outputs), detections=detections, preprocessing_is_shared=is_shared)
        aligned = functools.partial(self._with_selections_of, inputs, result) if self._selections else None
        return dataclasses.replace(result, aligned_to=aligned)

    def layers(self, image: Image, names: Collection[str]) -> dict[str, list[np.ndarray]]:
        wanted = {name: self._layers[name] for name in names if name in self._layers}
        tensors = [tensor for calls in wanted.values() for tensor in calls]
        found = self._run(self.preprocess(image), tensors) if tensors else {}
        return {name: [found[tensor].astype(np.float32) for tensor in calls] for name, calls in wanted.items()}

    def _layers_by_name(self) -> dict[str, list[str]]:
        layers: dict[str, list[str]] = {}
        for node in self.model.graph.node:
            for name in {node.name, *(weight.removesuffix(".weight") for weight in node.input[1:2])}:
                layers.setdefault(name, []).append(node.output[0])
        return layers

    def _run(self, inputs: Mapping[str, np.ndarray], outputs: Sequence[str], given: Sequence[str] = ()) -> Arrays:
        """The top-k nodes whose indices are ``given`` take them from the inputs."""
        key = tuple(outputs), *((name, values.shape) for name, values in inputs.items())
        if key not in self._runtimes:
            nodes = [_by_given_indices(node) if node.output[-1] in given else node for node in self.model.graph.node]
            self._runtimes[key] = Runtime(part_of(self.model, inputs, outputs, nodes=nodes))
        return self._runtimes[key](inputs)

    def _with_selections_of(self, inputs: Mapping[str, np.ndarray], own: Result, actual: Result) -> Result:
        """Its own result, unless each of the port's picks is near the score that belongs at that rank."""
        nodes = [node for node in self.model.graph.node if node.output[-1] in self._selections]
        shapes = {name: indices.shape for name, indices in self._run(inputs, self._selections).items()}
        picks = {}
        for node in nodes:
            name, axis = node.output[1], _attribute(node, "axis", -1)
            in_rows = np.moveaxis(np.empty(shapes[name]), axis, -1).shape
            rows = actual.outputs[name].reshape(shapes[name] if name in self._outputs else in_rows)
            picks[name] = np.nan_to_num(rows if name in self._outputs else np.moveaxis(rows, -1, axis)).astype(np.int64)
            scores = self._run(
                {**inputs, **{n: x for n, x in picks.items() if n != name}}, node.input[:1], list(picks)[:-1]
            )
            if not _are_near_the_best(
                scores[node.input[0]] * (1 if _attribute(node, "largest", 1) else -1), picks[name], axis
            ):
                return own
        return dataclasses.replace(own, outputs=_as_ports(self._run({**inputs, **picks}, self._outputs, list(picks))))


def _as_ports(outputs: Arrays) -> Arrays:
    return {name: np.array(values, np.float32, ndmin=4) for name, values in outputs.items()}


def _attribute(node: onnx.NodeProto, name: str, default: int) -> int:
    return next((int(attribute.i) for attribute in node.attribute if attribute.name == name), default)


def _by_given_indices(top_k: onnx.NodeProto) -> onnx.NodeProto:
    inputs = top_k.input[0], top_k.output[1]
    return onnx.helper.make_node("GatherElements", inputs, top_k.output[:1], axis=_attribute(top_k, "axis", -1))


def _are_near_the_best(scores: np.ndarray, picks: np.ndarray, axis: int) -> bool:
    scores, picks = np.moveaxis(scores, axis, -1), np.moveaxis(picks, axis, -1)
    are_distinct = (np.diff(np.sort(picks), axis=-1) > 0).all()
    if not are_distinct or picks.min() < 0 or picks.max() >= scores.shape[-1]:
        return False
    best = -np.sort(-scores)[..., : picks.shape[-1]]
    spread = max(scores[np.isfinite(scores)].std(), best.std())
    picked = np.take_along_axis(scores, picks, -1)
    misses = np.where(picked == best, 0, picked - best)
    return bool(np.sqrt(np.mean(misses**2)) <= _RANK_SLACK * spread)
