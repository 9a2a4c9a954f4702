"""The emulator's errors, against those that Tenstorrent measured on a Blackhole card with ttnn 0.79.0.

The figures are from tenstorrent/tt-eltwise-accuracy-report, analyze-report/ask.md at 02b2fa10. They are over all normal
bfloat16 inputs, against float32.
"""

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import ttport.emulator as ttnn
from ttport.probes import Rig
from ttport.targets import open_device

SMALLEST = 2.0**-126
# Each op's reference and options, the largest error in ULP, and how many results are not correctly rounded.
SILICON = {
    "exp": (np.exp, {}, 0.892, 1153),
    "exp fast": (np.exp, {"fast_and_approximate_mode": True}, 6.08, None),
    "exp2": (np.exp2, {}, 0.898, 1239),
    "expm1": (np.expm1, {}, 0.5, 0),
    "log": (np.log, {}, 0.78, 63),
    "log2": (np.log2, {}, 0.766, 59),
    "log10": (np.log10, {}, 0.785, 58),
    "log1p": (np.log1p, {}, 0.931, 109),
    "sqrt": (np.sqrt, {}, 0.5, 0),
    "rsqrt": (lambda x: x**-0.5, {}, 0.499, 0),
    "reciprocal": (np.reciprocal, {}, 0.498, 0),
    "square": (np.square, {}, 0.973, 13970),
    "sigmoid": (special.expit, {}, 0.873, 482),
    "silu": (lambda x: x * special.expit(x), {}, 0.888, None),
    "tanh": (np.tanh, {}, 0.811, None),
    "erf": (special.erf, {}, 1.06, None),
    "elu": (lambda x: np.where(x < 0, np.expm1(x), x), {}, 0.5, 0),
    "celu": (lambda x: np.where(x < 0, np.expm1(x), x), {}, 0.5, 0),
    "selu": (lambda x: 1.05070099 * np.where(x < 0, 1.67326324 * np.expm1(x), x), {}, 0.5, 0),
    "softplus": (lambda x: np.logaddexp(x, 0), {}, 0.775, None),
    "mish": (lambda x: x * np.tanh(np.logaddexp(x, 0)), {}, 1.49, None),
    "softsign": (lambda x: x / (1 + abs(x)), {}, 1, None),
    "softshrink": (lambda x: x - x.clip(-0.5, 0.5), {}, 1, 3968),
    "leaky_relu": (lambda x: np.maximum(x, 0.01 * x), {"negative_slope": 0.01}, 0.96, 15341),
    "hardsigmoid": (lambda x: (x / 6 + 0.5).clip(0, 1), {}, 1, None),
    "hardswish": (lambda x: x * (x / 6 + 0.5).clip(0, 1), {}, 2.14, None),
    "hardmish": (lambda x: x * (x / 2 + 1).clip(0, 1), {}, 1, 2587),
    "deg2rad": (np.deg2rad, {}, 0.998, None),
    "rad2deg": (np.rad2deg, {}, 0.992, 31760),
}


def is_normal(x):
    return np.isfinite(x) & (np.abs(x) >= SMALLEST)


def errors(op, reference, options):
    """As the report has them: results that are zero or not finite, on either side, are left out."""
    rig = Rig(open_device("emulator", arch="blackhole", release="0.76.0"), op)
    x = rig.every_bfloat16()
    found = getattr(ttnn, op)(rig.up(x), **options).to_numpy().astype(np.float64)
    with np.errstate(all="ignore"):
        true = reference(x).astype(np.float32)
        nearest = true.astype(ml_dtypes.bfloat16).astype(np.float64)
        is_scored = is_normal(x) & is_normal(nearest) & is_normal(found)
    found, true, nearest = found[is_scored], true[is_scored], nearest[is_scored]
    last_place = np.ldexp(1.0, np.frexp(nearest)[1] - 8)
    return (np.abs(found - true) / last_place).max(), np.count_nonzero(found != nearest)


@pytest.mark.parametrize("name", SILICON)
def test_the_emulator_errs_as_silicon_does(name):
    reference, options, largest, misrounded = SILICON[name]
    our_largest, our_misrounded = errors(name.split()[0], reference, options)
    assert float(f"{our_largest:.3g}") == largest
    assert misrounded in (None, our_misrounded)
