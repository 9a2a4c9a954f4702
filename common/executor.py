"""Uploading a port's inputs and running its model: the one way, for sessions, runners and checks."""

import collections
import gc
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from ttport.common import memory
from ttport.common.feature_map import FeatureMap
from ttport.common.folding import Folded, fold_on_host
from ttport.common.formats import BLOCK_FORMATS, format_name, storable
from ttport.common.tensors import as_array
from ttport.rules.errors import BadInputError
from ttport.targets import Device, Tensor, api
from ttport.targets.transfer import host_tensor

Arrays = dict[str, np.ndarray]
Model = Callable[..., dict[str, Tensor]]  # takes the images as a FeatureMap, and any other inputs by name
PIXELS = "pixels"  # the name of the images among a frame's arrays
_turns: dict[int, threading.RLock] = collections.defaultdict(threading.RLock)
_making_turns = threading.Lock()


def turn_on(device: Device) -> threading.RLock:
    """The lock that lets threads take turns on a device, a frame at a time."""
    with _making_turns:
        return _turns[id(device)]


class InputForm(Protocol):
    """A port. It may have an ``input_fold`` too."""

    @property
    def input_dtype(self) -> str: ...


class Inputs(NamedTuple):
    """A model's arguments, on the host or on the device."""

    images: FeatureMap | Folded
    others: dict[str, Tensor]

    @property
    def tensors(self) -> list[Tensor]:
        return [self.images.stored, *self.others.values()]

    def to_device(self, device: Device) -> "Inputs":
        ttnn = api(device)
        images = self.images.holding(ttnn.to_device(self.images.stored, device))
        return Inputs(images, {name: ttnn.to_device(tensor, device) for name, tensor in self.others.items()})


class Executor:
    """Runs a model with its results in L1 or, once ttnn has found that too tight, in DRAM. The bits are the same."""

    def __init__(self, model: Model, device: Device, form: InputForm, in_dram: bool = False) -> None:
        self.model, self.device, self.in_dram = model, device, in_dram
        self.input_dtype, self.fold = format_name(form.input_dtype), getattr(form, "input_fold", 1)

    def on_host(self, arrays: Mapping[str, np.ndarray], shares: int = 1) -> Inputs:
        """A mesh's chips each get one of the equal ``shares`` of the batch, or all a copy if there is one share."""
        pixels = as_array(arrays[PIXELS])
        if pixels.ndim != 4 or not pixels.size:
            shape = list(pixels.shape)
            raise BadInputError(f"images must be [batch, height, width, channels], with none of them 0, not {shape}")
        size = pixels.shape[1:3]
        if self.fold > 1:
            pixels = fold_on_host(pixels, self.fold)
        batch, height, width, channels = pixels.shape
        ttnn = api(self.device)
        mapper = ttnn.ShardTensorToMesh(self.device, dim=0) if shares > 1 else None

        def converted(array: np.ndarray, dtype: str, tiled: bool) -> Tensor:
            layout = ttnn.TILE_LAYOUT if tiled else ttnn.ROW_MAJOR_LAYOUT
            return host_tensor(self.device, storable(array, dtype), getattr(ttnn, dtype), layout, mapper)

        rows = converted(pixels.reshape(shares, 1, -1, channels), self.input_dtype, self.input_dtype in BLOCK_FORMATS)
        others = {name: converted(array, "float32", tiled=True) for name, array in arrays.items() if name != PIXELS}
        images = FeatureMap(rows, batch // shares, height, width)
        return Inputs(Folded(images, self.fold, *size) if self.fold > 1 else images, others)

    def upload(self, pixels: np.ndarray) -> Inputs:
        """For a model that takes the images alone."""
        return self.on_host({PIXELS: pixels}).to_device(self.device)

    def __call__(self, inputs: Inputs) -> dict[str, Tensor]:
        try:
            with memory.in_dram(self.in_dram):
                return self.model(inputs.images, **inputs.others)
        except RuntimeError as error:
            if self.in_dram or not memory.is_out_of_l1(error):
                raise
        warnings.warn("this model's results left an op too little L1, so they stay in DRAM", stacklevel=2)
        self.in_dram = True
        gc.collect()
        return self(inputs)
