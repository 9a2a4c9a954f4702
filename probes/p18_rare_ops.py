"""P18: special functions, backward ops, random numbers, and other ops that few models call."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from ttport.probes import Outcome, Probe, Rig
from ttport.rules.platforms import PLATFORMS

probe = Probe("P18", "Rare ops", "Each result is near the true one.", recorded_on=PLATFORMS[:1])

Reference = Callable[..., Any]  # NumPy's own return types vary
DTYPES = ("bfloat16", "float32")
ENDS = [0.0, -0.0, np.inf, -np.inf, np.nan, 2.0**-130, 2.0**-126, 2.0**127, -(2.0**127), 1.0, -1.0, 0.5, 2.0, -2.0]


def floats(t: Rig, dtype: str) -> np.ndarray:
    """Every bfloat16, or float32 of several sizes with its special values."""
    if dtype == "bfloat16":
        return t.every_bfloat16()
    parts = [t.normal(32, 64, dtype=dtype, scale=scale) for scale in (0.5, 3, 40)]
    x = np.vstack([*parts, t.wide(32, 64, dtype=dtype, exponents=(-40, 40))])
    x[-1, : len(ENDS)] = ENDS
    return x


def within(reference: np.ndarray, x: np.ndarray, low: float, high: float) -> np.ndarray:
    """Judged on this range only. All values are compared with the emulator's."""
    return np.where((x > low) & (x < high) & (abs(x) > 2.0**-6), reference, np.nan)


# Each op's reference, the range on which it is judged, and its other arguments.
SPECIAL: dict[str, tuple[Reference, float, float, tuple[float, ...]]] = {
    "tan": (np.tan, -1.4, 1.4, ()),
    **{f"a{name}": (getattr(np, f"arc{name}"), -0.99, 0.99, ()) for name in ("sin", "cos", "tanh")},
    **{f"a{name}": (getattr(np, f"arc{name}"), -9, 9, ()) for name in ("tan", "sinh")},
    **{name: (getattr(np, name), -5, 5, ()) for name in ("sinh", "cosh", "cbrt")},
    **{name: (getattr(special, name), -5, 5, ()) for name in ("erfc", "i0", "i1")},
    "acosh": (np.arccosh, 1, 9, ()),
    "erfinv": (special.erfinv, -0.99, 0.99, ()),
    "lgamma": (special.gammaln, 0.1, 9, ()),
    "multigammaln": (lambda x: sum(special.gammaln(x - k / 2) for k in range(4)) + 3 * np.log(np.pi), 2, 9, ()),
    "digamma": (special.digamma, 0.1, 9, ()),
    "log_sigmoid": (special.log_expit, -9, 9, ()),
    "tanhshrink": (lambda x: x - np.tanh(x), -5, 5, ()),
    "xielu": (lambda x: x / 2 + 0.8 * np.where(x > 0, x**2, np.expm1(x) - x), -5, 5, ()),
    "rpow": (lambda x: 1.7**x, -5, 5, (1.7,)),
}


@probe.sweep(SPECIAL, DTYPES, tolerance=0.02)
def function(t: Rig, op: str, dtype: str) -> Outcome:
    x, (reference, low, high, scalars) = floats(t, dtype), SPECIAL[op]
    return getattr(t.ttnn, op)(t.up(x, dtype), *scalars), within(reference(x), x, low, high)


@probe.sweep(range(1, 12), ["float32"])
@probe.sweep([1, 2, 5, 10], ["bfloat16"])
def polygamma(t: Rig, order: int, dtype: str) -> Outcome:
    x = floats(t, dtype)
    return t.ttnn.polygamma(t.up(x, dtype), order), within(special.polygamma(order, x.clip(1, 9)), x, 1, 9)


def gelu_slope(x: np.ndarray) -> np.ndarray:
    return np.asarray(special.ndtr(x) + x * np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi))


@probe.sweep(["tanh", "gelu", "experimental gelu"], DTYPES)
@probe.sweep(["experimental gelu by tanh"], ["bfloat16"], tolerance=0.02)
def backward(t: Rig, op: str, dtype: str) -> Outcome:
    x = floats(t, dtype)
    gradient = t.normal(*x.shape, dtype=dtype)
    inputs = t.up(gradient, dtype), t.up(x, dtype)
    if op.startswith("experimental"):
        result = t.ttnn.experimental.gelu_bw(*inputs, approximate="tanh" if "tanh" in op else "none")
    else:
        (result,) = getattr(t.ttnn, f"{op}_bw")(*inputs)
    return result, within(gradient * (np.cosh(x) ** -2 if op == "tanh" else gelu_slope(x)), x, -9, 9)


@probe.sweep(["bfloat16", "bfloat8_b"], tolerance=0.03)
def embedding_backward(t: Rig, dtype: str) -> Outcome:
    indices, gradient = t.random.randint(0, 70, (2, 64)), t.normal(1, 1, 128, 64)
    totals = np.zeros((1, 1, 96, 64))
    np.add.at(totals[0, 0], indices.ravel(), gradient[0, 0])
    inputs = t.up(indices, "uint32", "row_major"), t.up(totals[0, 0]), t.up(gradient, dtype)
    return t.ttnn.embedding_bw(*inputs, dtype=t.dtype(dtype)), totals


def turned(x: np.ndarray) -> np.ndarray:
    return np.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape)


# The call on three tensors, and its reference.
OF_SEVERAL: dict[str, tuple[Callable[..., Any], Reference]] = {
    "snake_beta": (lambda ttnn, a, b, c: ttnn.snake_beta(a, b, c), lambda a, b, c: a + np.sin(a * b) ** 2 / c),
    "mac": (lambda ttnn, a, b, c: ttnn.mac(a, b, c), lambda a, b, c: a * b + c),
    "mac of scalars": (lambda ttnn, a, *_: ttnn.mac(a, 0.3, 1.7), lambda a, *_: a * 0.3 + 1.7),
    "xlogy": (lambda ttnn, a, b, _: ttnn.xlogy(a, b), lambda a, b, _: a * np.log(b)),
    "nextafter": (lambda ttnn, a, b, _: ttnn.nextafter(a, b), lambda a, b, _: np.nextafter(a, b)),
    "tril": (lambda ttnn, a, *_: ttnn.tril(a, diagonal=3), lambda a, *_: np.tril(a, 3)),
    "triu": (lambda ttnn, a, *_: ttnn.triu(a, diagonal=-2), lambda a, *_: np.triu(a, -2)),
    "rotate90": (lambda ttnn, a, *_: ttnn.alt_complex_rotate90(a), lambda a, *_: turned(a)),
    "floor_div by zero": (lambda ttnn, a, *_: ttnn.floor_div(a, 0.0), lambda a, *_: a / 0),
}


@probe.sweep(OF_SEVERAL, DTYPES, tolerance=0.02)
def of_several(t: Rig, op: str, dtype: str) -> Outcome:
    a, (b, c) = t.normal(1, 2, 40, 50, dtype=dtype, scale=3), t.normal(2, 1, 1, 1, 50, dtype=dtype)
    run, reference = OF_SEVERAL[op]
    return run(t.ttnn, *(t.up(x, dtype) for x in (a, b, c))), reference(a, b, c)


@probe.sweep([(1, 1, 1, 50), (1, 2, 40, 1), (1, 1, 1, 1), (1, 1, 40, 50)], ["bfloat16"])
@probe.case([(1, 1, 40, 50), "float32"])
def broadcast(t: Rig, shape: tuple[int, ...], dtype: str) -> Outcome:
    x, whole = t.normal(*shape, dtype=dtype), (3, 2, 40, 50)
    return t.ttnn.experimental.broadcast_to(t.up(x, dtype), t.ttnn.Shape(whole)), np.broadcast_to(x, whole)


@probe.case()
def moving_average(t: Rig) -> Outcome:
    x, lags = t.normal(1, 2, 40, 70), np.subtract.outer(np.arange(70), np.arange(70))
    return t.ttnn.ema(t.up(x), 0.3), x @ np.tril(0.7 * 0.3 ** abs(lags)).T


@probe.case([9, "bfloat16"], [9, "float32"], [52, "float32"], tolerance=0.05)
def integral_image(t: Rig, height: int, dtype: str) -> Outcome:
    x = t.uniform(1, height, 40, 256, dtype=dtype)
    return t.ttnn.experimental.intimg(t.up(x, dtype)), x.cumsum(1).cumsum(2)


@probe.case([(40, 50), "float32"], [(3, 200, 250), "bfloat16"], [(70,), "int32"], tolerance=0.5)
def random_numbers(t: Rig, shape: tuple[int, ...], dtype: str) -> Outcome:
    """Judged by their distance from the middle of their range."""
    return t.ttnn.rand(shape, t.device, dtype=t.dtype(dtype), low=3, high=9.5, seed=77), np.full(shape, 6.25)


@probe.case([(1, 1, 40, 50)], [(1, 3, 200, 250)], tolerance=0.6)
def dropout(t: Rig, shape: tuple[int, ...]) -> Outcome:
    """Judged by its distance from its mean."""
    x = t.normal(*shape)
    return t.ttnn.experimental.dropout(t.up(x), 0.1, 1 / 0.9, 77), x


@probe.case()
def sampling_the_likeliest(t: Rig) -> Outcome:
    x = t.random.permutation(np.eye(64))[None, None, :32] * 9 + t.normal(1, 1, 32, 64)
    names = t.up(np.broadcast_to(np.arange(64) + 100, x.shape), "int32", "row_major")
    k, p, temperature = (t.up(np.ones(32), dtype, "row_major") for dtype in ("uint32", "bfloat16", "bfloat16"))
    t.ttnn.manual_seed(7, device=t.device)
    return t.ttnn.sampling(t.up(x), names, k, p, temperature), x.argmax(-1)[None] + 100


@probe.case(tolerance=0.05)
def first_expert(t: Rig) -> Outcome:
    x, places = t.normal(1, 1, 32, 64), np.arange(64).reshape(1, 1, 1, -1)
    expert_mask, best_mask = np.where(places < 8, 0, -np.inf), np.where(places[..., :32] < 3, 0, -np.inf)
    scores = x[..., :8]
    shares = special.softmax(np.where(scores >= np.sort(scores)[..., -3:-2], scores, -np.inf), -1)
    return t.ttnn.moe(t.up(x), t.up(expert_mask), t.up(best_mask), 32), shares[..., :1]


if __name__ == "__main__":
    probe.main()
