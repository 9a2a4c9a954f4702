"""Running a port over photos on any target."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeVar

from ttport.common.executor import Executor, turn_on
from ttport.common.feature_map import FeatureMap
from ttport.common.frames import Frame, as_photo
from ttport.common.images import load_image
from ttport.common.precision import Plan
from ttport.common.scope import Inspector
from ttport.common.tensors import download
from ttport.models import load_port
from ttport.models.port import Arrays, Port, Result
from ttport.rules.errors import TTPortError
from ttport.targets import Device, Target, Tensor, close_device
from ttport.targets.child import in_child

Item = TypeVar("Item")
Report = Callable[[str], None]


def silent(_: str) -> None:
    pass


class Session:
    """A port built on a device. Call it with a photo, from any thread.

    A stage that is tapped again in one frame, as in a shared head, is kept as "name #2", and so on.
    """

    def __init__(
        self,
        port: Port,
        device: Device,
        *,
        plan: Plan | None = None,
        stages: bool | Collection[str] = False,
        report: Report = silent,
        inspector: Inspector | None = None,
    ) -> None:
        self.port, self.device = port, device
        self._stages: Arrays = {}
        self._taps: Counter[str] = Counter()

        def observe(name: str, value: Tensor | FeatureMap) -> None:
            report(name)
            if stages is True or name in (stages or ()):
                self._taps[name] += 1
                key = name if self._taps[name] == 1 else f"{name} #{self._taps[name]}"
                self._stages[key] = value.download() if isinstance(value, FeatureMap) else download(value)

        with turn_on(device):
            self.model = port.build(device, plan, observe, inspector)
        self._executor = Executor(self._forward, device, port)

    def __call__(self, image: Frame) -> Result:
        photo = as_photo(image)
        pixels = self.port.preprocess(photo)
        with turn_on(self.device):
            outputs = self._executor(self._executor.upload(pixels))
            return Result(photo.size, {name: download(tensor) for name, tensor in outputs.items()}, self._stages)

    def _forward(self, images: FeatureMap) -> dict[str, Tensor]:
        """The executor may start a frame again."""
        self._stages, self._taps = {}, Counter()
        return self.model(images)


@dataclass(frozen=True)
class Job:
    """What a child process needs to load the same port."""

    model: str
    weights: str | None = None
    size: int | None = None
    stages: bool | Collection[str] = False  # all, none, or those named
    plan: Plan | Literal["fast"] | None = None
    config: str | None = None  # these two are for a .onnx file
    outputs: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        model: str,
        weights: str | None,
        size: int | None,
        plan: Path | None,
        stages: bool = False,
        config: str | None = None,
        outputs: Sequence[str] | None = None,
    ) -> "Job":
        job = cls(model, weights, size, stages, None, config, tuple(outputs or ()))
        if plan is None:
            return job
        return replace(job, plan="fast" if plan == Path("fast") else Plan.load(plan))

    def load(self) -> Port:
        port = load_port(self.model, self.weights, self.size, self.config, self.outputs)
        if self.plan == "fast":
            if port.fast_plan is None:
                raise TTPortError(f"{self.model} has no fast plan; find one with ttport tune")
            port.plan = port.fast_plan
        elif self.plan:
            port.plan = self.plan
        return port


def on_target(
    target: Target, generate: Callable[..., Iterator[Item]], *arguments: object, report: Report = silent
) -> Iterator[Item]:
    """``generate(*arguments, report=report)``, in a child process if the target runs real ttnn."""
    if target.runs_real_ttnn:
        return in_child(generate, *arguments, report=report)
    return generate(*arguments, report=report)


def run_photos(
    job: Job, port: Port, target: Target, photos: Sequence[Path], report: Report = silent
) -> Iterator[Result | TTPortError]:
    """A result for each photo, or the error that made it unreadable. Real targets run in a child process."""
    loaded = None if target.runs_real_ttnn else port  # a child loads its own
    return on_target(target, _run, job, loaded, target, photos, report=report)


def _run(
    job: Job, port: Port | None, target: Target, photos: Sequence[Path], report: Report
) -> Iterator[Result | TTPortError]:
    device = target.open()
    try:
        session = None
        for photo in photos:
            try:
                image = load_image(photo)
            except TTPortError as error:
                yield error
                continue
            if session is None:
                report("uploading weights")
                session = Session(port or job.load(), device, stages=job.stages, report=report)
            yield session(image)
    finally:
        close_device(device)
