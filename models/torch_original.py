"""What the originals in torch share."""

import contextlib
import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL.Image import Image

from ttport.common.detections import Detections
from ttport.common.kinds import HostArray, TorchModule, TorchTensor
from ttport.common.metrics import compare
from ttport.common.tensors import as_array
from ttport.models.port import Port, Result
from ttport.rules.errors import BadInputError, MissingExtraError


def import_transformers() -> Any:
    """Without its logs and progress bars."""
    try:
        import timm  # noqa: F401  (transformers builds some backbones with it)
        import transformers
    except ImportError:
        raise MissingExtraError('the original needs transformers and timm: pip install ".[reference]"') from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


@contextlib.contextmanager
def module_outputs(
    model: TorchModule, wanted: Callable[[str], object], rename: Callable[[str], str] = str
) -> Iterator[dict[str, list[np.ndarray]]]:
    """While it is open, each call of a ``wanted`` submodule adds a copy of its first output, under its new name."""
    kept: dict[str, list[np.ndarray]] = defaultdict(list)

    def keep(name: str, _module: object, _inputs: object, output: TorchTensor) -> None:
        first = output[0] if isinstance(output, tuple | list) else output
        if hasattr(first, "detach"):
            kept[name].append(first.detach().float().numpy(force=True).copy())

    with contextlib.ExitStack() as hooks:
        for name, module in model.named_modules():
            if wanted(rename(name)):
                hooks.enter_context(module.register_forward_hook(functools.partial(keep, rename(name))))
        yield kept


def in_ports_layout(output: np.ndarray, shape: tuple[int, ...], is_map: bool = False) -> np.ndarray:
    """A module's output, of the same size as ``shape``. Four dimensions are NCHW, unless they are the port's."""
    if output.ndim == 4 and (is_map or output.shape != shape):
        output = output.transpose(0, 2, 3, 1)
    return output.reshape(shape)


def as_detections(found: Mapping[str, ArrayLike], size: tuple[int, int]) -> Detections:
    """From one photo's ``boxes``, ``scores`` and ``labels``, as torchvision and transformers give them.

    The boxes are xyxy in pixels, and are clipped to the photo's ``size``, (width, height).
    """
    boxes, scores, labels = (as_array(found[name]) for name in ("boxes", "scores", "labels"))
    unit_boxes = boxes / np.array([*size, *size], np.float32)
    return Detections.from_unit_boxes(unit_boxes, scores, labels, size, threshold=0)


class TorchOriginal:
    """A port's original, from a module that takes NCHW and returns a dict, and that module's own two ends.

    ``preprocess`` turns a photo into an NCHW tensor, or an NHWC NumPy array. ``postprocess`` turns the module's dict
    and the photo's (width, height) into what ``as_detections`` takes, down to a score of 0. Code that either shares
    with the port is not checked.

    Outputs of three dimensions get a fourth, as the port's sequences ``[batch, 1, length, width]`` have. A port's stage
    is compared with the submodule of its name.
    """

    def __init__(
        self,
        module: TorchModule,
        preprocess: Callable[[Image], HostArray],
        postprocess: Callable[[Mapping[str, TorchTensor], tuple[int, int]], Mapping[str, ArrayLike]] | None = None,
    ) -> None:
        self.module, self.preprocess, self.postprocess = module.eval(), preprocess, postprocess

    def __call__(self, image: Image) -> Result:
        import torch

        with torch.no_grad():
            outputs = self._forward(image)
            arrays = {name: (x[:, None] if x.ndim == 3 else x).numpy().copy() for name, x in outputs.items()}
            detections = as_detections(self.postprocess(outputs, image.size), image.size) if self.postprocess else None
        is_shared = isinstance(getattr(self.preprocess, "__self__", None), Port)
        result = Result(image.size, arrays, detections=detections, preprocessing_is_shared=is_shared)
        return dataclasses.replace(result, aligned_to=functools.partial(self._with_stages, image, result))

    def layers(self, image: Image, names: Collection[str]) -> Mapping[str, list[np.ndarray]]:
        import torch

        with torch.no_grad(), module_outputs(self.module, names.__contains__) as kept:
            self._forward(image)
        return kept

    def _forward(self, image: Image) -> Mapping[str, TorchTensor]:
        import torch

        pixels = self.preprocess(image)
        if isinstance(pixels, np.ndarray):
            pixels = torch.tensor(pixels).permute(0, 3, 1, 2)
        outputs = self.module(pixels)
        if not isinstance(outputs, Mapping):
            raise BadInputError(f"the original must return a dict of its outputs, not a {type(outputs).__name__}")
        return outputs

    def _with_stages(self, image: Image, result: Result, actual: Result) -> Result:
        """The stages that the port has. Where a module ran several times, in any order, its nearest output counts."""
        modules = {stage: stage.partition(" #")[0] for stage in actual.stages}
        outputs = self.layers(image, set(modules.values())) if modules else {}
        stages = {}
        for stage, values in actual.stages.items():
            if calls := outputs.get(modules[stage]):
                stages[stage] = _nearest(calls, values)
        return dataclasses.replace(result, stages=stages)


def _nearest(outputs: list[np.ndarray], values: np.ndarray) -> np.ndarray:
    """In the layout of ``values``. If none has their size, the first is returned as it is, and fails by its shape."""
    fitting = [output for output in outputs if output.size == values.size]
    layouts = [in_ports_layout(output, values.shape, is_map) for output in fitting for is_map in (True, False)]
    return min(layouts, key=lambda layout: compare(values, layout).rrmse, default=outputs[0])
