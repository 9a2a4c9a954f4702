"""What a program shows: how the emulator compares with the device, and the device with the reference."""

from dataclasses import dataclass
from typing import Literal, get_args

from ttport.probes.hunt.programs import Program
from ttport.probes.kit.runner import Raw

Agreement = Literal[
    "same bits",
    "same bits, but warns",
    "warns",
    "raises",
    "raises, as the device is wrong",
    "differs in silence",
    "accepts what the device refuses",
    "no values on the device",
]
AGREEMENTS: tuple[Agreement, ...] = get_args(Agreement)


def agreement(device: Raw, model: Raw, is_device_wrong: bool = False) -> Agreement:
    if device.measurement is None:
        if model.measurement is None or device.failure == "not measured":
            return "no values on the device"
        if model.warned:
            return "warns"
        return "accepts what the device refuses" if device.failure == "refused" else "differs in silence"
    if model.measurement is None:
        return "raises, as the device is wrong" if is_device_wrong else "raises"
    if model.measurement.digest == device.measurement.digest:
        return "same bits, but warns" if model.warned else "same bits"
    return "warns" if model.warned else "differs in silence"


@dataclass(frozen=True)
class Finding:
    target: str
    what: str  # a verdict on the device, or an agreement of a model of it

    def __str__(self) -> str:
        return f"{self.target}, {self.what}"


@dataclass(frozen=True)
class Trial:
    program: Program
    agreements: dict[str, Agreement]  # by the model's target
    findings: list[Finding]
