"""C33: the activations that ``Conv2d`` and ``Linear`` take, fused where the device does that right."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ttport.common.kinds import Ttnn, TtnnConfig, api
from ttport.rules.errors import BadInputError
from ttport.targets import Tensor

Choice = str | tuple[str, float] | None  # a name, or ("leaky_relu", slope)

NAMES = ("relu", "relu6", "leaky_relu", "silu", "gelu", "sigmoid", "hardswish", "hardsigmoid")
_DEFAULT_SLOPE = 0.01  # torch's


class Activation(NamedTuple):
    name: str
    slope: float = _DEFAULT_SLOPE  # of leaky_relu

    @classmethod
    def of(cls, choice: Choice, relu: bool = False) -> "Activation | None":
        if choice is None:
            return cls("relu") if relu else None
        found = cls(choice) if isinstance(choice, str) else cls(*choice)
        if found.name not in NAMES:
            raise BadInputError(f"unknown activation {choice!r}; choose from {', '.join(NAMES)}")
        if relu and found.name != "relu":
            raise BadInputError(f"give relu=True or the activation {found.name}, not both")
        return found

    def fused(self, ttnn: Ttnn, in_matmul: bool = False) -> TtnnConfig | None:
        """For a kernel's config. It is None if the activation is an op of its own: see ``finish``."""
        if self.name.startswith("hard"):  # kernels drop hardswish, and a matmul has no hardsigmoid
            return None
        if in_matmul and self.name == "leaky_relu":  # ttnn refuses it there
            return None
        parameters: dict[str, list[float]] = {"leaky_relu": [float(self.slope)], "gelu": [False]}  # not the fast GELU
        return ttnn.UnaryWithParam(getattr(ttnn.UnaryOpType, self.name.upper()), *parameters.get(self.name, []))

    def finish(self, x: Tensor, in_matmul: bool = False) -> Tensor:
        """The result of a kernel that was given ``fused``."""
        return x if self.fused(api(x), in_matmul) else self(x)  # avoids fused-hardswish-is-dropped

    def __call__(self, x: Tensor) -> Tensor:
        slope = [float(self.slope)] if self.name == "leaky_relu" else []
        result: Tensor = getattr(api(x), self.name)(x, *slope)
        return result

    def on_host(self, x: np.ndarray) -> np.ndarray:
        from scipy import special

        gates: dict[str, Callable[[], np.ndarray]] = {
            "relu": lambda: x > 0,
            "leaky_relu": lambda: np.where(x > 0, 1, self.slope),
            "silu": lambda: special.expit(x),
            "gelu": lambda: special.ndtr(x),
            "hardswish": lambda: np.clip(x / 6 + 0.5, 0, 1),
        }
        others: dict[str, Callable[[], np.ndarray]] = {
            "relu6": lambda: x.clip(0, 6),
            "sigmoid": gates["silu"],
            "hardsigmoid": gates["hardswish"],
        }
        return np.asarray(x * gates[self.name]() if self.name in gates else others[self.name](), x.dtype)
