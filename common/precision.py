"""C2: named precision settings, and plans that give each layer one."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ttport.common.files import read_json, write_text
from ttport.rules.errors import BadInputError

PLAN_FORMAT = 1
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
        if not isinstance(self.fp32_accumulator, bool):
            raise BadInputError(f"fp32_accumulator must be true or false, not {self.fp32_accumulator!r}")
        if not self.fp32_accumulator and self.activations != "bfloat16":
            raise BadInputError(f"{self.activations} activations need the float32 accumulator")

    @property
    def bias(self) -> str:
        """The format of biases and norm parameters, which are too small to be worth a block format."""
        return "float32" if self.weights == "float32" else "bfloat16"

    def growth(self, cuts: int, products: int = 0) -> float:
        """What makes up for cutting float32 activations to 11 bits so many times; a cut to 10 bits counts twice.

        Below HiFi3, each of the ``products`` also cuts its left operand to 7 bits.
        """
        wide, short = self.activations == "float32", self.fidelity in FIDELITIES[:2]
        return 1 + (cuts * wide + products * short * (15 if wide else 8)) * _LOSS_PER_CUT

    def prepared(self, weights: np.ndarray, cuts: int = 0, bits: int = 10) -> np.ndarray:
        """float32 weights as they should be uploaded, for an op that cuts float32 values to 11 bits ``cuts`` times.

        The matrix unit truncates what it reads, which shrinks every layer's output. The errors add up where random
        ones would cancel, so the weights are grown by the expected loss, and rounded to the ``bits`` that it reads:
        10 for the right operand of a product, or 5 at LoFi, and 11 for a term of a sum.
        """
        multiplied = bits == 10
        if self.weights != "float32" and not (multiplied and self.fidelity in FIDELITIES[:2]):
            return weights
        grown = np.multiply(weights, self.growth(cuts, multiplied), dtype=np.float32)
        if self.weights != "float32" and self.fidelity != "LoFi":
            return grown
        dropped = np.uint32(24 - (5 if multiplied and self.fidelity == "LoFi" else bits))
        halves = grown.view(np.uint32) + (np.uint32(1) << dropped - np.uint32(1))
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

    def __hash__(self) -> int:
        return hash((self.default, frozenset(self.layers.items())))

    def save(self, path: Path) -> None:
        """A line for each layer, so that the file is easy to edit."""
        head = json.dumps({"format": PLAN_FORMAT, "default": vars(self.default), "layers": {}}).removesuffix("}}")
        lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(vars(value))}" for name, value in self.layers.items())
        write_text(path, f"{head}\n{lines}\n}}}}\n")

    @classmethod
    def load(cls, path: Path) -> "Plan":
        stored = read_json(path)
        try:
            if stored["format"] != PLAN_FORMAT:
                raise BadInputError(f"it has format {stored['format']!r}, and this ttport reads {PLAN_FORMAT}")
            layers = {name: Precision(**fields) for name, fields in stored["layers"].items()}
            return cls(Precision(**stored["default"]), layers)
        except (KeyError, TypeError, AttributeError, BadInputError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise BadInputError(f"{path} is not a usable precision plan: {cause}") from None
