"""Counting the matrix unit's work in matmuls and convolutions, from the calls that ask for it."""

import math
from collections import defaultdict
from dataclasses import dataclass

from PIL.Image import Image

from ttport.common.precision import FIDELITIES, Plan
from ttport.common.tensors import Device, api
from ttport.models.port import Port
from ttport.models.run import Session
from ttport.targets.calls import Call, intercepted

OPS = ("matmul", "linear", "conv2d")


@dataclass(frozen=True)
class Work:
    """Tile padding is not counted. The zeros between the groups of a convolution are, as the device multiplies them."""

    multiply_adds: int = 0
    times_phases: int = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(self.multiply_adds + other.multiply_adds, self.times_phases + other.times_phases)

    @property
    def share_of_hifi4(self) -> float:
        return self.times_phases / (len(FIDELITIES) * self.multiply_adds or 1)

    @classmethod
    def of(cls, call: Call) -> "Work":
        if call.op not in OPS:
            return cls()
        options = call.options
        if call.op == "conv2d":
            inner = math.prod(options["kernel_size"]) * options["in_channels"]
        else:
            inner = call.argument(0, "input_tensor_a").shape[-2 if options.get("transpose_a") else -1]
        config = options.get("compute_kernel_config") or options.get("compute_config")
        fidelity = config.math_fidelity.name if config else "HiFi4" if call.op == "conv2d" else "HiFi2"  # ttnn's usual
        count = math.prod(call.first_result.shape) * inner
        return cls(count, count * (FIDELITIES.index(fidelity) + 1))


def work_by_layer(port: Port, device: Device, image: Image, plan: Plan | None = None) -> dict[str, Work]:
    """In the order of running. Work counts towards the next layer that ends, or else towards the name ""."""
    totals, pending = defaultdict[str, Work](Work), list[Work]()

    def book(name: str) -> None:
        totals[name] = sum(pending, totals[name])
        pending.clear()

    with intercepted(api(device), lambda call: pending.append(Work.of(call)), OPS):
        Session(port, device, plan=plan, inspector=lambda layer, _: book(layer.name))(image)
    book("")
    return dict(totals)
