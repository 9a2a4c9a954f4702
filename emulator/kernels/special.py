"""The cube root, Bessel functions, and the relatives of the error function."""

from ttport.emulator.chip import functions
from ttport.emulator.chip.formats import negated
from ttport.emulator.chip.lanes import Lanes, to_float, where
from ttport.emulator.chip.sfpu import VectorUnit, smaller, with_sign
from ttport.emulator.kernels.logarithms import unrounded_log
from ttport.emulator.kernels.steps import Ratio, horner, is_above, kernel, magnitude, piecewise_ratio, rough_root

_CUBE_ROOT_FACTOR = (0.509381831, -1.25095248, 1.75231969)
_CUBE_ROOT_SEED = 13929516.0  # the seed less its lowest 8 bits, plus 2**23
_ERFC_PIECES = (
    Ratio(
        0.0,
        (1.3746744953e-02, -1.569198221e-01, 6.8185544014e-01, -1.3375675678, 1.000023365),
        (2.8375532478e-02, 2.5104774162e-02, -3.4568668343e-03, 4.3667086959e-01, -2.0801517367e-01, 1.0),
    ),
    Ratio(
        2.5,
        (-4.7387182178e-08, 9.1439767402e-07, -6.6162156145e-06, 2.1275576728e-05, -2.565523755e-05),
        (-2.1375391632e-02, 1.2677097321e-01, -1.3888636231e-01, -2.0572184026e-01, -1.6457208991e-01, 1.0),
    ),
)
_WINITZKI_A = 0.147
# Polynomials in x**2
_I0_SERIES = (
    1.5e-22,
    7.24e-20,
    2.9e-17,
    9.39e-15,
    2.4e-12,
    4.71e-10,
    6.78e-08,
    6.781684028e-6,
    4.340277778e-4,
    1 / 64,
    0.25,
    1.0,
)
_FLOAT32_I1 = Ratio(
    0.0,
    (1.229355593e-12, 7.7937084564e-10, 2.0916867527e-07, 2.8397364076e-05, 1.9247245509e-03, 5.6819390506e-02, 0.5),
    (
        7.4301498523e-19,
        -3.0635529988e-16,
        -3.121817041e-13,
        3.8127551116e-10,
        -1.97717128e-07,
        6.1268139689e-05,
        -1.1361218989e-02,
        1.0,
    ),
)
_BF16_I1 = Ratio(
    0.0,
    (2.022349913e-05, 1.612629163e-03, 5.45035946e-02, 4.999273774e-01),
    (-2.507613299e-07, 1.033366075e-04, -1.624259107e-02, 1.0),
)
_I1_TAIL = (
    -0.33467922914,
    -1.9748322314e-02,
    -4.367459156e-02,
    -4.665292532e-02,
    -0.14960495444,
    0.39894228967,
)  # in 1 / x


@kernel
def cbrt(unit: VectorUnit, x: Lanes) -> Lanes:
    """A third of the bits, taken from a seed, guesses the inverse cube root."""
    size = functions.absolute(unit, x)
    guess = unit.mad(to_float(size), -1 / 3 / 2**8, _CUBE_ROOT_SEED) << 8
    if unit.fp32:
        near_one = unit.multiply(unit.multiply(size, guess), unit.multiply(guess, guess))
        guess = unit.multiply(guess, unit.polynomial(near_one, *_CUBE_ROOT_FACTOR))
    root = unit.multiply(size, unit.multiply(guess, guess))
    if unit.fp32:
        factor = unit.mad(unit.mad(root, guess, -1.0), -1 / 3, 1.0)
    else:
        factor = unit.polynomial(unit.multiply(root, guess), *_CUBE_ROOT_FACTOR)
    return unit.round(unit.multiply(with_sign(root, x), unit.multiply(factor, factor)))


@kernel
def erfc(unit: VectorUnit, x: Lanes) -> Lanes:
    tail = piecewise_ratio(unit, smaller(functions.absolute(unit, x), 5.0), _ERFC_PIECES, newton_steps=0)
    return where(x < 0, unit.add(negated(tail), 2.0), tail)


@kernel
def erfinv(unit: VectorUnit, x: Lanes) -> Lanes:
    """Winitzki's closed form, with the short logarithm whatever the accumulator."""
    log = unrounded_log(VectorUnit(unit.arithmetic, fp32=False), unit.mad(negated(x), x, 1.0))
    middle = unit.multiply_then_add(log, -0.5, -4.330746750799873)
    under_root = unit.mad(middle, middle, negated(unit.multiply(log, 1 / _WINITZKI_A)))
    return with_sign(rough_root(unit, unit.add(middle, rough_root(unit, under_root))), x)


@kernel
def i0(unit: VectorUnit, x: Lanes) -> Lanes:
    return horner(unit, unit.multiply(x, x), *_I0_SERIES)


@kernel
def i1(unit: VectorUnit, x: Lanes) -> Lanes:
    """A ratio of polynomials up to 10, and then ``exp(x) / sqrt(x)`` times one in ``1 / x``."""
    size = smaller(magnitude(x), 88.5)
    x, square = with_sign(size, x), unit.multiply(size, size)
    _, above, below = _FLOAT32_I1 if unit.fp32 else _BF16_I1
    inverse = functions.refined_reciprocal(unit, horner(unit, square, *below), steps=2)
    near = unit.multiply(unit.multiply(horner(unit, square, *above), x), inverse)
    guess, _, _ = functions.guess_roots(unit, size)
    error = unit.mad(negated(guess), unit.multiply(size, guess), 1.0)
    inverse_root = unit.mad(error, functions.halved(guess), guess)
    tail = unit.polynomial(unit.multiply(inverse_root, inverse_root), *_I1_TAIL)
    far = unit.multiply(unit.multiply(functions.exp_inline(unit, size), inverse_root), tail)
    return unit.round(where(is_above(unit, size, 10.0), with_sign(far, x), near))
