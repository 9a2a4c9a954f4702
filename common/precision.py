"""C2: named precision settings, and plans that give each layer one."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ttport.common.files import read_json, write_text
from ttport.common.formats import FLOAT_FORMATS as FLOAT_FORMATS
from ttport.common.kinds import Ttnn, TtnnConfig
from ttport.rules.errors import BadInputError

PLAN_FORMAT = 1
FIDELITIES = ("LoFi", "HiFi2", "HiFi3", "HiFi4")
_ACTIVATION_FORMATS = ("float32", "bfloat16", "bfloat8_b")

# Significant bits: those of each format, and those that the matrix unit reads.
_FORMAT_BITS = {"float32": 24, "bfloat16": 8}
TERM_BITS = 11  # of a term of a sum, and of a product's left operand
_SHORT_LEFT_BITS = 7  # of the left operand, below HiFi3
_RIGHT_BITS = 10  # of a product's right operand
_LOFI_RIGHT_BITS = 5  # of the right operand, at LoFi
_MEAN_INVERSE_SIGNIFICAND = 0.72  # 1 / (2 ln 2), for values that are spread evenly on a log scale


def _truncation_loss(held: int, kept: int) -> float:
    """The share of a value with ``held`` bits that is lost, on average, by keeping its first ``kept``."""
    return (2.0**-kept - 2.0**-held) * _MEAN_INVERSE_SIGNIFICAND


_LOSS_PER_CUT = 2.0**-TERM_BITS * _MEAN_INVERSE_SIGNIFICAND  # half a unit of the last bit that is kept


# The share of the right operand by which the left one's low bits are never multiplied.
_MISSING_PHASES = {"LoFi": 1.0, "HiFi2": 1.0, "HiFi3": _truncation_loss(_RIGHT_BITS, _LOFI_RIGHT_BITS), "HiFi4": 0.0}


def _rounded(values: np.ndarray, bits: int) -> np.ndarray:
    """float32 values to so many significant bits, with ties away from zero."""
    dropped = _FORMAT_BITS["float32"] - bits
    half_step = np.uint32(2 ** (dropped - 1))
    kept_bits = np.uint32(2**32 - 2**dropped)
    nearest = ((values.view(np.uint32) + half_step) & kept_bits).view(np.float32)
    return np.where(np.isfinite(values), nearest, values)


def _rounded_in_balance(rows: np.ndarray, bits: int) -> np.ndarray:
    """As ``_rounded``, but each row keeps its sum: from the largest down, a value takes on what the others lost."""
    result = np.empty_like(rows)
    owed = np.zeros(len(rows), np.float32)
    every_row = np.arange(len(rows))
    for places in np.argsort(-np.abs(rows), axis=1, kind="stable").T:
        values = rows[every_row, places]
        quarter_step = np.spacing(np.abs(values)) * 2 ** (_FORMAT_BITS["float32"] - bits - 2)
        repaid = owed.clip(-quarter_step, quarter_step)
        nearest = _rounded(values + repaid, bits)
        result[every_row, places] = nearest
        owed += values - nearest
    return result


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
        choices = {"fidelity": FIDELITIES, "weights": FLOAT_FORMATS, "activations": _ACTIVATION_FORMATS}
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

    @property
    def reads_short_operands(self) -> bool:
        return self.fidelity in ("LoFi", "HiFi2")

    def growth(self, cuts: int, products: int = 0) -> float:
        """What makes up for cutting float32 activations to 11 bits so many times; a cut to 10 bits counts twice.

        Below HiFi3, each of the ``products`` also cuts its left operand to 7 bits. HiFi3 leaves out the product of
        both operands' low bits.
        """
        wide = self.activations == "float32"
        lost_in_cuts = cuts * _LOSS_PER_CUT if wide else 0.0
        operand_bits = TERM_BITS if wide else _FORMAT_BITS["bfloat16"]
        lost_in_a_product = _truncation_loss(operand_bits, _SHORT_LEFT_BITS) * _MISSING_PHASES[self.fidelity]
        return 1 + lost_in_cuts + products * lost_in_a_product

    def prepared(self, weights: np.ndarray, cuts: int = 0, bits: int = _RIGHT_BITS) -> np.ndarray:
        """float32 weights as they should be uploaded, for an op that cuts float32 values to 11 bits ``cuts`` times.

        The matrix unit truncates what it reads, which shrinks every layer's output. The errors add up where random
        ones would cancel, so the weights are grown by the expected loss, and rounded to the ``bits`` that it reads:
        10 for the right operand of a product, or 5 at LoFi, and 11 for a term of a sum.
        """
        is_operand = bits == _RIGHT_BITS
        is_float32 = self.weights == "float32"
        if not (is_float32 or (is_operand and self.reads_short_operands)):
            return weights
        grown = np.multiply(weights, self.growth(cuts, products=1 if is_operand else 0), dtype=np.float32)
        if is_operand and self.fidelity == "LoFi":
            return _rounded(grown, _LOFI_RIGHT_BITS)
        return _rounded(grown, bits) if is_float32 else grown  # the upload rounds the narrower formats

    def multiplier(self, weights: np.ndarray, has_bias: bool, balanced: bool = False) -> np.ndarray:
        """``prepared`` for a linear layer or a convolution. It cuts its input, and its sum before a bias is added.

        ``balanced`` rounds float32 weights so that each output's keep their sum.
        """
        cuts = 2 if has_bias else 1
        if not balanced or self.weights != "float32" or self.fidelity == "LoFi":
            return self.prepared(weights, cuts)
        grown = np.multiply(weights, self.growth(cuts, products=1), dtype=np.float32)
        return _rounded_in_balance(grown.reshape(len(grown), -1), _RIGHT_BITS).reshape(grown.shape)

    def compute_config(self, ttnn: Ttnn, packer_l1_acc: bool = False) -> TtnnConfig:
        return ttnn.WormholeComputeKernelConfig(
            math_fidelity=getattr(ttnn.MathFidelity, self.fidelity),
            math_approx_mode=False,
            fp32_dest_acc_en=self.fp32_accumulator,
            packer_l1_acc=packer_l1_acc,
        )


ACCURATE = Precision()
FLOAT32 = Precision(weights="float32", activations="float32")
FAST = Precision("HiFi2", weights="bfloat8_b")
COUNTING = Precision("LoFi", activations="float32")  # zeros and ones need one phase, and their sums are exact


@dataclass(frozen=True)
class Plan:
    """A layer gets the setting of the longest name that is its own or a parent's, such as ``encoder.layers.0``."""

    default: Precision = ACCURATE
    layers: Mapping[str, Precision] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", dict(self.layers))  # the caller may change its own

    def __getitem__(self, name: str) -> Precision:
        while name and name not in self.layers:
            name = name.rpartition(".")[0]
        return self.layers.get(name, self.default)

    def __hash__(self) -> int:
        return hash((self.default, frozenset(self.layers.items())))

    def save(self, path: Path) -> None:
        layers = {name: vars(precision) for name, precision in self.layers.items()}
        stored = {"format": PLAN_FORMAT, "default": vars(self.default), "layers": layers}
        write_text(path, json.dumps(stored, indent=1) + "\n")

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
