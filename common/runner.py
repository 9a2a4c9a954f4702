"""C21: running a port frame after frame as one trace, with uploads on a second queue, on one chip or a mesh."""

import gc
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL.Image import Image

from ttport.common.detections import Detections
from ttport.common.executor import PIXELS, Arrays, Executor, Inputs, Model, turn_on
from ttport.common.frames import Frame, as_photos
from ttport.rules.errors import BadInputError
from ttport.targets import Device, Tensor, api
from ttport.targets.devices import owner_of
from ttport.targets.protocols import Buffer
from ttport.targets.transfer import to_numpy

TRACE_REGION_SIZE = 64 << 20  # for open_device; it holds each of the kit's ports
_COMPUTE, _UPLOAD = 0, 1  # the command queues
_CLOSED = "the runner is closed"


class Runnable(Protocol):
    """What a runner needs of a port."""

    @property
    def input_dtype(self) -> str: ...
    @property
    def threshold(self) -> float: ...
    def build(self, device: Device) -> Model: ...
    def frame(self, image: Image) -> Arrays: ...
    def detections(self, outputs: Arrays, size: tuple[int, int], threshold: float) -> Detections: ...


@dataclass
class _Launch:
    """A batch that the device was given. Its outputs are fetched before the next one can overwrite them."""

    count: int
    outputs: list[Arrays] | None = None


class Runner:
    """Wraps a port. The first batch prepares the weights, captures the trace, and fixes the shapes.

    Open the device with ``trace_region_size=TRACE_REGION_SIZE``, and for two ``queues`` with ``num_command_queues=2``.
    On a mesh each chip takes an equal share of the batch. Calls may be nested in a stream, or come from many threads.
    """

    def __init__(
        self, port: Runnable, device: Device, *, traced: bool = True, queues: int = 1, in_dram: bool = False
    ) -> None:
        if queues not in (1, 2):
            raise BadInputError(f"a device has one or two queues, not {queues}")
        if (traced or queues > 1) and not owner_of(device).has_command_queues(device):
            raise BadInputError(
                "this device takes traced=False and one queue only: the mock device always, and the simulator unless "
                "it is opened with a trace_region_size"
            )
        self.port, self.device, self.traced, self.queues = port, device, traced, queues
        self._ttnn, self._turn = api(device), turn_on(device)
        with self._turn:
            self._executor: Executor | None = Executor(port.build(device), device, port, in_dram)
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._inputs: list[Inputs] = []  # a set for each queue: the model reads the first, and uploads land in the last
        self._outputs: dict[str, Tensor] = {}
        self._trace: object = None
        self._taken: object = None  # the event after which the second set may be overwritten
        self._spared: set[Buffer] = set()  # the buffers that the trace was captured around
        self._running: _Launch | None = None

    def __call__(self, images: Sequence[Frame]) -> list[Arrays]:
        """Each photo's outputs. A batch may be smaller than the first one."""
        return self._result(self._submit(images))

    def detect(self, images: Sequence[Frame], threshold: float | None = None) -> list[Detections]:
        photos = as_photos(images)
        lowest = self.port.threshold if threshold is None else threshold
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
        self._upload(self._frames(images))

    def forward(self) -> dict[str, Tensor]:
        """One pass over the last upload, op by op and without transfers."""
        executor = self._open_executor()
        if not self._inputs:
            raise BadInputError("nothing was uploaded yet: call prepare first")
        return executor(self._inputs[0])

    def close(self) -> None:
        """Wait for the device, and free the trace, the weights and all tensors. ttnn's program cache stays."""
        with self._turn:
            if self._executor is None:
                return
            self._ttnn.synchronize_device(self.device)  # an upload may still be writing to the tensors
            self._release_trace()
            self._executor = self._taken = self._running = None
            self._inputs = []
            gc.collect()  # layers that cache their constants refer to themselves

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_executor(self) -> Executor:
        if self._executor is None:
            raise BadInputError(_CLOSED)
        return self._executor

    def _buffers(self) -> set[Buffer]:
        return owner_of(self.device).buffers(self.device)

    def _frames(self, images: Sequence[Frame]) -> list[Arrays]:
        return [self.port.frame(photo) for photo in as_photos(images)]

    def _submit(self, images: Sequence[Frame]) -> _Launch:
        frames = self._frames(images)
        with self._turn:
            self._upload(frames)
            outdated = self.traced and not self._buffers() <= self._spared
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
            raise BadInputError(_CLOSED)
        return launch.outputs

    def _stacked(self, frames: list[Arrays], chips: int) -> Arrays:
        """One batch of the fixed shapes, filled up with copies of the last frame."""
        if not frames:
            raise BadInputError("the batch is empty")
        rounded_up = math.ceil(len(frames) / chips) * chips
        shapes = self._shapes or {name: (rounded_up, *array.shape[1:]) for name, array in frames[0].items()}
        for name, fixed in shapes.items():
            for frame in frames:
                given = (len(frames), *frame[name].shape[1:])
                if given[0] > fixed[0] or given[1:] != fixed[1:]:
                    raise BadInputError(
                        f"the {name} have the shape {list(given)}, but this runner is fixed to {list(fixed)}"
                    )
        self._shapes = shapes
        filling = [frames[-1]] * (shapes[PIXELS][0] - len(frames))
        return {name: np.concatenate([frame[name] for frame in frames + filling]) for name in shapes}

    def _upload(self, frames: list[Arrays]) -> None:
        with self._turn:
            chips = self.device.get_num_devices()
            on_host = self._open_executor().on_host(self._stacked(frames, chips), shares=chips)
            if not self._inputs:
                self._allocate(on_host)
            queue = _COMPUTE
            if self.queues == 2:
                queue = _UPLOAD
                self._ttnn.wait_for_event(_UPLOAD, self._taken)
            for tensor, staged in zip(on_host.tensors, self._inputs[-1].tensors, strict=True):
                self._ttnn.copy_host_to_device_tensor(tensor, staged, cq_id=queue)

    def _allocate(self, on_host: Inputs) -> None:
        """Everything that allocates or compiles happens here, before the capture."""
        self._inputs = [on_host.to_device(self.device) for _ in range(self.queues)]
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
        self._spared = self._buffers()

    def _release_trace(self) -> None:
        if self._trace is not None:
            self._ttnn.release_trace(self.device, self._trace)
        self._trace, self._outputs, self._spared = None, {}, set()

    def _take_staged(self) -> None:
        """Copying the upload first lets the next one start while the model still runs."""
        if self.queues == 2:
            self._ttnn.wait_for_event(_COMPUTE, self._ttnn.record_event(self.device, _UPLOAD))
            inputs, staged = self._inputs
            for source, destination in zip(staged.tensors, inputs.tensors, strict=True):
                self._ttnn.copy(source, destination)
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
        batch = self._shapes[PIXELS][0]
        if wrong := [name for name, array in arrays.items() if len(array) != batch]:
            raise BadInputError(f"the output {wrong[0]} must have the batch as its first dimension")
        photos = range(self._running.count)
        self._running.outputs = [{name: array[n : n + 1] for name, array in arrays.items()} for n in photos]
        self._running = None
