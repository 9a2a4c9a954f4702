"""C2: named precision settings, and plans that give each layer one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ttport.rules.errors import BadInputError

FIDELITIES = ("LoFi", "HiFi2", "HiFi3", "HiFi4")
FLOAT_FORMATS = ("float32", "bfloat16", "bfloat8_b", "bfloat4_b")
_LOSS_PER_CUT = 2**-11 * 0.72  # half a unit of the 11th bit, over an average significand


@dataclass(frozen=True)
class Precision:
    """Plain data, in ttnn's words. The defaults are accurate.

    HiFi4's extra phase adds under 0.02% of a product, takes a third longer, and with a float32 accumulator makes
    Wormhole's rounding fault more likely. The matrix unit reads 11 bits of a float32 value, against 8 of a bfloat16.
    """

    fidelity: str = "HiFi3"
    fp32_accumulator: bool = True
    weights: str = "bfloat16"
    activations: str = "bfloat16"

    def __post_init__(self) -> None:
        choices = {"fidelity": FIDELITIES, "weights": FLOAT_FORMATS, "activations": FLOAT_FORMATS[:3]}
        for name, known in choices.items():
            if getattr(self, name) not in known:
                raise BadInputError(f"unknown {name} {getattr(self, name)!r}; choose from {', '.join(known)}")
        if not self.fp32_accumulator and self.activations != "bfloat16":
            raise BadInputError(f"{self.activations} activations need the float32 accumulator")

    @property
    def bias(self) -> str:
        """The format of biases and norm parameters, which are too small to be worth a block format."""
        return "float32" if self.weights == "float32" else "bfloat16"

    def growth(self, cuts: int) -> float:
        """What makes up for cutting float32 activations to 11 bits so many times; a cut to 10 bits counts twice."""
        return 1 + cuts * _LOSS_PER_CUT * (self.activations == "float32")

    def prepared(self, weights: np.ndarray, cuts: int = 0, bits: int = 10) -> np.ndarray:
        """float32 weights as they should be uploaded, for an op that cuts float32 values to 11 bits ``cuts`` times.

        The matrix unit truncates what it reads, which shrinks every layer's output. The errors add up where random
        ones would cancel, so the weights are grown by the expected loss, and rounded to the ``bits`` that it reads.
        """
        if self.weights != "float32":
            return weights
        dropped = np.uint32(24 - bits)
        halves = np.multiply(weights, self.growth(cuts), dtype=np.float32).view(np.uint32) + (
            np.uint32(1) << dropped - np.uint32(1)
        )
        return np.where(np.isfinite(weights), (halves >> dropped << dropped).view(np.float32), weights)

    def compute_config(self, ttnn: Any, packer_l1_acc: bool = False) -> Any:
        return ttnn.WormholeComputeKernelConfig(
            math_fidelity=getattr(ttnn.MathFidelity, self.fidelity),
            math_approx_mode=False,
            fp32_dest_acc_en=self.fp32_accumulator,
            packer_l1_acc=packer_l1_acc,
        )


ACCURATE = Precision()
FLOAT32 = Precision(weights="float32", activations="float32")
FAST = Precision("HiFi2", weights="bfloat8_b")


@dataclass(frozen=True)
class Plan:
    """A layer gets the setting of the longest name that is its own or a parent's, such as ``encoder.layers.0``."""

    default: Precision = ACCURATE
    layers: Mapping[str, Precision] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Precision:
        while name and name not in self.layers:
            name = name.rpartition(".")[0]
        return self.layers.get(name, self.default)
