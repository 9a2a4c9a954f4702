"""C21: running a port frame after frame as one trace, with uploads on a second queue, on one chip or a mesh."""

import functools
import gc
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ttport.common import memory
from ttport.common.detections import Detections
from ttport.common.feature_map import FeatureMap
from ttport.common.frames import Frame, as_photos
from ttport.common.tensors import Device, Tensor, api
from ttport.rules.errors import BadInputError
from ttport.targets.devices import owner_of
from ttport.targets.protocols import Buffer
from ttport.targets.transfer import host_tensor, to_numpy

Arrays = dict[str, NDArray[Any]]
Value = TypeVar("Value")
TRACE_REGION_SIZE = 64 << 20  # for open_device; it holds each of the kit's ports
_COMPUTE, _UPLOAD = 0, 1  # the command queues
_MAKING_LOCKS = threading.Lock()


def turn_on(device: Device) -> threading.RLock:
    """The lock that lets threads take turns on a device, a frame at a time."""
    with _MAKING_LOCKS:
        return _lock_number(id(device))


@functools.cache
def _lock_number(_: int) -> threading.RLock:
    return threading.RLock()


@dataclass
class _Launch:
    """A batch that the device was given. Its outputs are fetched before the next one can overwrite them."""

    count: int
    outputs: list[Arrays] | None = None


class Placement:
    """Runs a model with its results in L1 or, once ttnn has found that too tight, in DRAM. The bits are the same."""

    def __init__(self, in_dram: bool = False) -> None:
        self.in_dram = in_dram

    def __call__(self, run: Callable[[], Value]) -> Value:
        try:
            with memory.in_dram(self.in_dram):
                return run()
        except RuntimeError as error:
            if self.in_dram or not memory.is_out_of_l1(error):
                raise
        warnings.warn("this model's results left an op too little L1, so they stay in DRAM", stacklevel=2)
        self.in_dram = True
        gc.collect()
        return self(run)


class Runner:
    """Wraps a port. The first batch prepares the weights, captures the trace, and fixes the shapes.

    Open the device with ``trace_region_size=TRACE_REGION_SIZE``, and for two ``queues`` with ``num_command_queues=2``.
    On a mesh each chip takes an equal share of the batch. Calls may be nested in a stream, or come from many threads.
    """

    def __init__(
        self, port: Any, device: Device, *, traced: bool = True, queues: int = 1, in_dram: bool = False
    ) -> None:
        if queues not in (1, 2):
            raise BadInputError(f"a device has one or two queues, not {queues}")
        if (traced or queues > 1) and not owner_of(device).has_command_queues(device):
            raise BadInputError(
                "this device takes traced=False and one queue only: the mock device always, and the simulator unless "
                "it is opened with a trace_region_size"
            )
        self.port, self.device, self.traced, self.queues = port, device, traced, queues
        self._ttnn, self._placed, self._turn = api(device), Placement(in_dram), turn_on(device)
        with self._turn:
            self._model = port.build(device)
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._inputs: dict[str, Tensor] = {}
        self._staged: dict[str, Tensor] = {}  # where uploads land: the inputs, or with two queues a second set
        self._outputs: dict[str, Tensor] = {}
        self._trace = self._taken = None
        self._spared: set[Buffer] = set()  # the buffers that the trace was captured around
        self._running: _Launch | None = None

    def __call__(self, images: Sequence[Frame]) -> list[Arrays]:
        """Each photo's outputs. A batch may be smaller than the first one."""
        return self._result(self._submit(images))

    def detect(self, images: Sequence[Frame], threshold: float | None = None) -> list[Detections]:
        photos, lowest = as_photos(images), self.port.threshold if threshold is None else threshold
        return [self.port.detections(x, photo.size, lowest) for x, photo in zip(self(photos), photos, strict=True)]

    def stream(self, batches: Iterable[Sequence[Frame]]) -> Iterator[list[Arrays]]:
        """The same for many batches. Each is prepared and uploaded while the one before it runs."""
        launches = map(self._submit, batches)
        current = next(launches, None)
        while current is not None:
            try:
                following = next(launches, None)
            except Exception:  # a batch that is bad, or cannot be read, must not cost the one before it
                yield self._result(current)
                raise
            yield self._result(current)
            current = following

    def prepare(self, images: Sequence[Frame]) -> None:
        """Upload a batch without running it. The first one captures the trace."""
        self._upload([self.port.frame(photo) for photo in as_photos(images)])

    def forward(self) -> dict[str, Tensor]:
        """One pass over the last upload, op by op and without transfers."""
        batch, height, width, _ = self._shapes["pixels"]
        others = {name: tensor for name, tensor in self._inputs.items() if name != "pixels"}
        images = FeatureMap(self._inputs["pixels"], batch // self.device.get_num_devices(), height, width)
        outputs: dict[str, Tensor] = self._placed(lambda: self._model(images, **others))
        return outputs

    def close(self) -> None:
        """Wait for the device, and free the trace, the weights and all tensors. ttnn's program cache stays."""
        with self._turn:
            if self._model is None:
                return
            self._ttnn.synchronize_device(self.device)  # an upload may still be writing to the tensors
            self._release_trace()
            self._model = self._taken = self._running = None
            self._inputs, self._staged = {}, {}
            gc.collect()  # layers that cache their constants refer to themselves

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _submit(self, images: Sequence[Frame]) -> _Launch:
        frames = [self.port.frame(photo) for photo in as_photos(images)]
        with self._turn:
            self._upload(frames)
            outdated = self.traced and not owner_of(self.device).buffers(self.device) <= self._spared
            self._fetch()
            if outdated:
                self._capture()
            self._launch()
            self._running = _Launch(len(frames))
            return self._running

    def _result(self, launch: _Launch) -> list[Arrays]:
        with self._turn:
            if launch is self._running:
                self._fetch()
        if launch.outputs is None:
            raise BadInputError("the runner is closed")
        return launch.outputs

    def _stacked(self, frames: list[Arrays]) -> Arrays:
        if self._model is None or not frames:
            raise BadInputError("the runner is closed" if self._model is None else "the batch is empty")
        chips = self.device.get_num_devices()
        shapes = self._shapes or {
            name: (-(-len(frames) // chips) * chips, *x.shape[1:]) for name, x in frames[0].items()
        }
        for name, (batch, *shape) in shapes.items():
            for given in ([len(frames), *frame[name].shape[1:]] for frame in frames):
                if given[0] > batch or given[1:] != shape:
                    raise BadInputError(
                        f"the {name} have the shape {given}, but this runner is fixed to {[batch, *shape]}"
                    )
        self._shapes = shapes
        frames = frames + frames[-1:] * (shapes["pixels"][0] - len(frames))
        return {name: np.concatenate([frame[name] for frame in frames]) for name in shapes}

    def _on_host(self, name: str, array: NDArray[Any]) -> Tensor:
        ttnn, chips = self._ttnn, self.device.get_num_devices()
        mapper = ttnn.ShardTensorToMesh(self.device, dim=0) if chips > 1 else None
        if name != "pixels":
            return host_tensor(
                self.device, array.astype(np.float32, copy=False), ttnn.float32, ttnn.TILE_LAYOUT, mapper
            )
        flat = array.astype(np.float32, copy=False).reshape(chips, 1, -1, array.shape[-1])
        return host_tensor(self.device, flat, getattr(ttnn, self.port.input_dtype), ttnn.ROW_MAJOR_LAYOUT, mapper)

    def _upload(self, frames: list[Arrays]) -> None:
        with self._turn:
            on_host = {name: self._on_host(name, array) for name, array in self._stacked(frames).items()}
            if not self._inputs:
                self._allocate(on_host)
            if self.queues == 2:
                self._ttnn.wait_for_event(_UPLOAD, self._taken)
            for name, tensor in on_host.items():
                self._ttnn.copy_host_to_device_tensor(tensor, self._staged[name], cq_id=self.queues - 1)

    def _allocate(self, on_host: dict[str, Tensor]) -> None:
        """Everything that allocates or compiles happens here, before the capture."""
        ttnn = self._ttnn
        sets = [{name: ttnn.to_device(x, self.device) for name, x in on_host.items()} for _ in range(self.queues)]
        self._inputs, self._staged = sets[0], sets[-1]
        try:
            self._take_staged()
            if self.traced:
                self._capture()
        except BaseException:
            self.close()
            raise

    def _capture(self) -> None:
        """A replay writes to all memory that was free at the capture, so each new buffer needs a new capture."""
        self._release_trace()
        self.forward()
        trace = self._ttnn.begin_trace_capture(self.device, cq_id=_COMPUTE)
        try:
            self._outputs = self.forward()
        finally:
            self._ttnn.end_trace_capture(self.device, trace, cq_id=_COMPUTE)
            self._trace = trace
        gc.collect()  # so that no intermediate result counts as a buffer that the trace spares
        self._spared = owner_of(self.device).buffers(self.device)

    def _release_trace(self) -> None:
        if self._trace is not None:
            self._ttnn.release_trace(self.device, self._trace)
        self._trace, self._outputs, self._spared = None, {}, set()

    def _take_staged(self) -> None:
        """Copying the upload first lets the next one start while the model still runs."""
        if self.queues == 2:
            self._ttnn.wait_for_event(_COMPUTE, self._ttnn.record_event(self.device, _UPLOAD))
            for name, staged in self._staged.items():
                self._ttnn.copy(staged, self._inputs[name])
            self._taken = self._ttnn.record_event(self.device, _COMPUTE)

    def _launch(self) -> None:
        self._take_staged()
        if self.traced:
            self._ttnn.execute_trace(self.device, self._trace, cq_id=_COMPUTE, blocking=False)
        else:
            self._outputs = {}  # so that every frame finds the same free memory
            self._outputs = self.forward()

    def _fetch(self) -> None:
        if self._running is None:
            return
        arrays = {name: to_numpy(tensor) for name, tensor in self._outputs.items()}
        batch = self._shapes["pixels"][0]
        if wrong := [name for name, array in arrays.items() if len(array) != batch]:
            raise BadInputError(f"the output {wrong[0]} must have the batch as its first dimension")
        photos = range(self._running.count)
        self._running.outputs = [{name: array[n : n + 1] for name, array in arrays.items()} for n in photos]
        self._running = None
