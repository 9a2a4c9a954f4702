"""Running a port over photos on any target."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from PIL.Image import Image

from ttport.common.conv import FeatureMap
from ttport.common.images import load_image
from ttport.common.precision import Plan
from ttport.common.runner import Placement
from ttport.common.scope import Inspector
from ttport.common.tensors import Device, download
from ttport.models import load_port
from ttport.models.port import Arrays, Port, Result
from ttport.rules.errors import BadInputError, TTPortError
from ttport.targets import Target, close_device
from ttport.targets.child import in_child

Item = TypeVar("Item")
Report = Callable[[str], None]


def silent(_: str) -> None:
    pass


class Session:
    """A port built on a device. Call it with a photo."""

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
        self.port, self.device, self._placed = port, device, Placement()
        self._stages: Arrays = {}

        def observe(name: str, value: Any) -> None:
            report(name)
            if stages is True or name in (stages or ()):
                self._stages[name] = value.download() if isinstance(value, FeatureMap) else download(value)

        self.model = port.build(device, plan, observe, inspector)

    def __call__(self, image: Image) -> Result:
        self._stages, images = {}, FeatureMap.upload(self.port.preprocess(image), self.device, self.port.input_dtype)
        outputs = self._placed(lambda: self.model(images))
        return Result(image.size, {name: download(tensor) for name, tensor in outputs.items()}, self._stages)


@dataclass(frozen=True)
class Job:
    """What a child process needs to load the same port."""

    model: str
    weights: str | None = None
    size: int | None = None
    stages: bool | Collection[str] = False  # all, none, or those named
    plan: Plan | None = None

    @classmethod
    def of(cls, model: str, weights: str | None, size: int | None, plan: Path | None, stages: bool = False) -> "Job":
        return cls(model, weights, size, stages, Plan.load(plan) if plan else None)

    def load(self) -> Port:
        port = load_port(self.model, self.weights, self.size)
        if self.plan:
            known = {name[:end] for name in port.weights for end, letter in enumerate(f"{name}.") if letter == "."}
            if strangers := [name for name in self.plan.layers if name not in known]:
                raise BadInputError(f"the precision plan is for another model: this one has no layer {strangers[0]!r}")
            port.plan = self.plan
        return port


def on_target(
    target: Target, generate: Callable[..., Iterator[Item]], *arguments: Any, report: Report = silent
) -> Iterator[Item]:
    """``generate(*arguments, report=report)``, in a child process unless the target is the emulator."""
    if target.name == "emulator":
        return generate(*arguments, report=report)
    return in_child(generate, *arguments, report=report)


def run_photos(
    job: Job, port: Port, target: Target, photos: Sequence[Path], report: Report = silent
) -> Iterator[Result | TTPortError]:
    """A result for each photo, or the error that made it unreadable. Real targets run in a child process."""
    return on_target(target, _run, job, port if target.name == "emulator" else None, target, photos, report=report)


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
