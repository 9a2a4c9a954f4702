"""Properties of the emulator's kernels that the small recordings cannot show."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ttport.emulator.chip import matrix
from ttport.emulator.chip.elementwise import apply
from ttport.emulator.chip.fpu import Accumulator
from ttport.emulator.chip.sfpu import VectorUnit
from ttport.rules.platforms import Platform


def slow_product(a, b, phases, fp32):
    """The matrix unit as docs/emulator.md describes it, in float64, which holds every step exactly."""

    def binade(x):
        return np.where(x == 0, -500, np.frexp(x)[1] - 1)

    def cut(x, bits):
        return np.ldexp(np.trunc(np.ldexp(x, bits - 1 - binade(x))), binade(x) + 1 - bits)

    def away(x, step):
        return np.sign(x) * np.ldexp(np.floor(np.ldexp(abs(x), -step) + 0.5), step)

    def up(x, step):
        return np.ldexp(np.floor(np.ldexp(x, -step) + 0.5), step)

    a, b = a.astype(float)[:, :, None], b.astype(float)[None]
    lefts, rights = (cut(a, 7), cut(a, 11) - cut(a, 7)), (cut(b, 5), cut(b, 10) - cut(b, 5))
    total = np.zeros((len(a), b.shape[2]))
    for tile, phase, half in np.ndindex(a.shape[1] // 32, phases, 2):
        groups = []
        for first in (32 * tile + 16 * half, 32 * tile + 16 * half + 8):
            k = slice(first, first + 8)
            e = np.maximum((binade(a[:, k]) + binade(b[:, k])).max(1), -300) - (0, 5, 7, 12)[phase]
            groups.append((away(lefts[phase >> 1][:, k] * rights[phase & 1][:, k], e[:, None] - 10).sum(1), e))
        top = np.maximum.reduce([binade(total), groups[0][1], groups[1][1]])
        step = top - (23 if fp32 else 10)
        total = away(total, step) + sum(up(up(value, top - 23), step) for value, _ in groups)
        total = away(total, binade(total) - (23 if fp32 else 7))
    return total


@given(st.integers(0, 2**16), st.integers(1, 150), st.integers(1, 20), st.integers(1, 4), st.booleans(), st.data())
def test_any_shape_and_range_follows_the_definition(seed, row_pairs, panels, phases, fp32, data):
    rng, inner = np.random.default_rng(seed), 32 * data.draw(st.integers(1, 3))
    spread, scale = data.draw(
        st.sampled_from([(1, 0), (12, 0), (1, -88), (1, 100)])
    )  # the last two leave the fast path

    def values(*shape):
        return np.ldexp(rng.uniform(1, 2, shape) * rng.integers(-1, 2, shape), rng.integers(-spread, spread, shape))

    a, b = np.ldexp(values(2 * row_pairs, inner), scale).astype("f"), values(inner, 16 * panels).astype("f")
    b[16:32, :16] = 0
    diagonal_columns = 16 * data.draw(st.integers(0, panels))  # as in a depthwise convolution
    b[:, :diagonal_columns] *= np.tile(np.eye(16, dtype="f"), (inner // 16, diagonal_columns // 16))
    found = matrix.multiply(matrix.Rows.of(a[None]), b[None], phases, Accumulator(fp32))[0]
    rows = rng.integers(0, len(a), 6)
    np.testing.assert_array_equal(found[rows], slow_product(a[rows], b, phases, fp32))


_DIGEST = """
import hashlib, numpy as np, ttport.emulator as ttnn
x = np.random.RandomState(0).randn(300, 300)
x = ttnn.from_torch(x, ttnn.float32, layout=ttnn.TILE_LAYOUT, device=ttnn.open_device())
print(hashlib.sha256(ttnn.exp(x @ x * 0.01).to_numpy()).hexdigest())
"""


def test_bits_do_not_depend_on_the_cpu_or_the_thread_count():
    machines = [
        {"NUMBA_NUM_THREADS": "1"},
        {"NUMBA_NUM_THREADS": "7"},
        {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
    ]
    digests = {subprocess.check_output([sys.executable, "-c", _DIGEST], env={**os.environ, **env}) for env in machines}
    assert len(digests) == 1


def _mad(a, b, c, unit):
    return unit.mad(a, b, c)


@pytest.mark.parametrize(
    "shapes", [[(5, 7), (7,), ()], [(2, 3, 1, 4, 64), (3, 5, 1, 64), (4, 1)], [(), (), ()], [(0, 32)] * 3]
)
def test_elementwise_loops_broadcast_as_numpy_does(shapes, rng):
    a, b, c = (np.array(rng.integers(-1000, 1000, shape), np.float32) for shape in shapes)
    np.testing.assert_array_equal(apply(_mad, a, b, c, unit=VectorUnit(Platform().arithmetic, True)), a * b + c)


def _mad_any_range(a, b, c, unit):
    return unit.mad_any_range(a, b, c)


@pytest.mark.parametrize("arch", ["blackhole", "wormhole"])
def test_the_quick_multiply_add_has_the_definitions_bits(arch, rng):
    unit, shape = VectorUnit(Platform(arch).arithmetic, True), (3, 20_000, 32)
    kept_bits = rng.choice([1, 2, 8, 13, 24], shape)  # short significands make ties, and exact sums
    significands = np.ldexp(np.floor(np.ldexp(rng.uniform(0.5, 1, shape), kept_bits)), -kept_bits)
    signs = rng.choice([-1, 1, 0.0, -0.0], shape, p=[0.47, 0.47, 0.03, 0.03])
    binades = rng.integers(-52, 52, (3, shape[1], 1)) + rng.integers(-1, 2, shape)
    binades[2, ::2] = (binades[0] + binades[1] + rng.integers(-30, 30, shape[1:]))[::2].clip(-48, 49)
    a, b, c = np.ldexp(signs * significands, binades).astype(np.float32)
    c[::8] = -a[::8] * b[::8]
    quick, defined = (apply(mad, a, b, c, unit=unit).view(np.int32) for mad in (_mad, _mad_any_range))
    np.testing.assert_array_equal(quick, defined)
