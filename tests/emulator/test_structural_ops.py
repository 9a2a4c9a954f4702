"""Moves, reductions and pools in forms that no recording holds, against NumPy and torch."""

import itertools

import numpy as np
import pytest
import torch

import ttport.emulator as ttnn
from ttport.common.tensors import download
from ttport.emulator.events import collecting_inexact
from ttport.emulator.plans.adaptive import adaptive_window
from ttport.rules.errors import RefusedError
from ttport.rules.platforms import PLATFORMS
from ttport.targets import open_device


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(-8, 8, shape).astype(np.float32)


def up(values, dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, device=None):
    return ttnn.from_torch(values, dtype, layout=layout, device=device or open_device("emulator", release="0.76.0"))


@pytest.mark.parametrize(("size", "count"), [(7, 7), (12, 4), (17, 3), (23, 3), (9, 2), (13, 1)])
def test_an_adaptive_window_covers_torchs_patches(size, count):
    (kernel, _), (stride, _), (before, after, _, _) = adaptive_window((size, size), (count, count))
    firsts = range(-before, size + after - kernel + 1, stride)
    ours = [np.isin(np.arange(size), range(first, first + kernel)) for first in firsts]
    theirs = torch.nn.functional.adaptive_max_pool1d(torch.eye(size)[None], count)[0].T
    assert np.array_equal(ours, theirs)


def test_a_narrowed_tensor_follows_its_source_and_ends_with_it():
    x = whole_numbers(1, 4, 32, 32)
    whole = up(x)
    with collecting_inexact():
        part = ttnn.narrow(whole, 1, 2, 2)
    ttnn.add_(whole, 1.0)
    assert np.array_equal(download(part), x[:, 2:] + 1)
    ttnn.deallocate(whole)
    with pytest.raises(RefusedError, match="deallocated"):
        download(part)


def test_rms_norm_leaves_its_input_alone():
    x = whole_numbers(32, 64)
    ttnn.rms_norm(tensor := up(x))
    assert np.array_equal(download(tensor), x)


def test_integer_reductions_along_every_set_of_dimensions():
    x = whole_numbers(2, 3, 5, 7).astype(np.int32) * 100_003
    tensor = up(x, ttnn.int32)
    for name, count in itertools.product(("sum", "max", "min"), (1, 2, 3, 4)):
        for axes in itertools.combinations(range(4), count):
            assert np.array_equal(download(getattr(ttnn, name)(tensor, axes)), getattr(x, name)(axes))


def test_fold_pads_and_then_gathers_each_patch():
    x = whole_numbers(2, 4, 7, 3)
    folded = ttnn.fold(up(x, layout=ttnn.ROW_MAJOR_LAYOUT), 2, 3, padding=[1, 1, 2, 0, 0, 5])
    padded = np.pad(x, [(0, 0), (1, 1), (2, 0), (0, 5)])
    expected = np.concatenate([padded[:, row::2, column::3] for row in range(2) for column in range(3)], -1)
    assert np.array_equal(download(folded), expected)


def test_tosa_ops_move_whole_rows():
    x, index = whole_numbers(2, 6, 5), np.array([[4, 0, 2], [1, 5, 3]])
    places = up(index, ttnn.uint32)
    rows = ttnn.tosa_gather(up(x), places)
    assert np.array_equal(download(rows), np.take_along_axis(x, index[..., None], 1))
    kept = np.array([np.isin(range(6), chosen) for chosen in index])[..., None]
    assert np.array_equal(download(ttnn.tosa_scatter(up(np.zeros_like(x)), places, rows)), np.where(kept, x, 0))


@pytest.mark.parametrize("platform", PLATFORMS, ids=str)
def test_arithmetic_warns_where_it_was_not_recorded(platform):
    device = open_device("emulator", arch=platform.chip.name, release=platform.release)
    with collecting_inexact() as found:
        ttnn.sum(up(whole_numbers(2, 3, 32, 32), device=device), 1)
    assert bool(found) == (platform != PLATFORMS[0])
