"""Awkward arguments to the layer helpers give torch's result, or an error that names the cause."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.nn import functional

from ttport.common import pieces
from ttport.common.attention import MultiHeadAttention
from ttport.common.conv import Conv2d, FeatureMap
from ttport.common.linear import Linear, matmul
from ttport.common.metrics import compare
from ttport.common.norm import GroupNorm, LayerNorm, PreciseLayerNorm, softmax
from ttport.common.padding import pad
from ttport.common.pool import max_pool2d
from ttport.common.precision import FLOAT32, Plan
from ttport.common.scope import Scope
from ttport.common.tensors import cast, concat, download, narrow, upload
from ttport.common.weights import Weights
from ttport.common.window import Window
from ttport.rules.errors import BadInputError
from ttport.targets import api


def nchw(images):
    return torch.tensor(images).permute(0, 3, 1, 2)


def nhwc(images):
    return images.permute(0, 2, 3, 1).detach().numpy()


def test_a_dilation_of_most_of_the_image(device):
    conv = Conv2d(device, np.ones((128, 128, 3, 3)), padding=18, dilation=18)
    assert conv(FeatureMap.upload(np.ones((2, 23, 40, 128)), device)).download()[0, 5, 18, 0] == 384


def test_padding_on_four_sides_is_top_bottom_left_right(device):
    x = FeatureMap.upload(np.ones((1, 20, 20, 1)), device)
    sums = Conv2d(device, np.ones((1, 1, 2, 2)), padding=(0, 1, 0, 1))(x).download()[0, ..., 0]
    assert sums.shape == (20, 20)
    assert sums[[0, 0, -1, -1], [0, -1, 0, -1]].tolist() == [4, 2, 2, 1]
    assert max_pool2d(x, 3, 1, (0, 0, 1, 0))[2:] == (18, 19)


@settings(max_examples=40)
@given(st.data())
def test_any_cut_into_pieces_gives_the_whole(device, data):
    def numbers(lowest, highest, count=2):
        return data.draw(st.tuples(*[st.integers(lowest, highest)] * count))

    window = Window.of(numbers(1, 4), numbers(1, 3), numbers(0, 3, 4), numbers(1, 3))
    assume(not window.has_empty_patches)
    images = np.random.default_rng(0).integers(-4, 5, (3, *numbers(10, 14), 2)).astype("f")
    weight = np.random.default_rng(1).integers(-2, 3, (3, 2, *window.kernel)).astype("f")

    def convolve(x, window):
        return Conv2d(device, weight, stride=window.stride, padding=window.padding, dilation=window.dilation)(x).stored

    found = pieces.in_pieces(FeatureMap.upload(images, device), window, pieces.Extent(2, *numbers(3, 9)), convolve)
    padded = functional.pad(nchw(images), (*window.padding[2:], *window.padding[:2]))
    expected = functional.conv2d(padded, torch.tensor(weight), stride=window.stride, dilation=window.dilation)
    np.testing.assert_array_equal(found.download(), nhwc(expected))


@settings(max_examples=40)
@given(st.tuples(st.integers(1, 7), st.integers(1, 7)), st.integers(1, 4), st.integers(1, 9), st.integers(1, 9))
def test_float32_pooling_is_exact_on_any_size(device, kernel, stride, height, width):
    padding = kernel[0] // 2, kernel[1] // 2
    images = np.random.default_rng(0).normal(-3, 1, (2, height, width, 3)).astype("f")
    images[0, 0, 0] = np.nan, np.inf, -np.inf
    found = max_pool2d(FeatureMap.upload(images, device, "float32"), kernel, stride, padding).download()
    np.testing.assert_array_equal(found, nhwc(functional.max_pool2d(nchw(images), kernel, stride, padding)))


def test_balanced_weights_keep_their_sums(device, rng):
    weight = rng.normal(size=(16, 3, 7, 7)).astype("f")
    weight -= weight.mean((1, 2, 3), keepdims=True)
    plain, balanced = (FLOAT32.multiplier(weight, True, choice) for choice in (False, True))
    assert np.abs(balanced.sum((1, 2, 3))).max() < 2e-4 < np.abs(plain.sum((1, 2, 3))).mean()
    assert not (balanced.view(np.uint32) % 2**14).any()  # the matrix unit reads all that is left
    images = rng.normal(2, 0.05, (1, 12, 12, 3)).astype("f")
    x, expected = FeatureMap.upload(images, device, "float32"), functional.conv2d(nchw(images), torch.tensor(weight))
    results = (Conv2d(device, weight, balanced=choice, precision=FLOAT32)(x).download() for choice in (False, True))
    plain_error, balanced_error = (compare(result, nhwc(expected)).rrmse for result in results)
    assert balanced_error < 0.75 * plain_error


def test_a_folded_batch_norm_has_its_own_epsilon(device, rng):
    torch.manual_seed(0)
    original = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8, eps=1e-3)).eval()
    original[1].running_var.uniform_(1e-5, 1e-3)
    scope, images = Scope(device, Weights(original.state_dict(), ""), Plan(FLOAT32)), rng.normal(size=(1, 6, 6, 3))
    found = (scope / 0).conv(scope / 1, epsilon=1e-3)(FeatureMap.upload(images, device, "float32")).download()
    assert compare(found, nhwc(original(nchw(images).float()))).rrmse < 0.0012


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.tensor, FeatureMap.images], ids=["map", "tensor", "nhwc"])
def test_group_norm_keeps_the_images_apart(device, view):
    x = FeatureMap.upload(np.reshape([0, 2, 10, 12], (2, 2, 1, 1)), device, "float32")
    result = GroupNorm(device, [1], [0], groups=1)(view(x))
    found = result.download() if isinstance(result, FeatureMap) else download(result)
    np.testing.assert_allclose(found.ravel(), [-1, 1, -1, 1], atol=2e-3)


def test_softmax_of_nothing_but_minus_infinity(device):
    lowest = np.finfo("f").min
    found = download(softmax(upload([[-np.inf] * 3, [lowest] * 3, [0, -np.inf, 0]], device, "float32")))
    np.testing.assert_allclose(found, [[np.nan] * 3, [1 / 3] * 3, [0.5, 0, 0.5]], atol=1e-3)
    assert not np.isfinite(download(softmax(upload([-np.inf] * 3, device)))).any()


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([70000], "uint16"),
        ([-1], "uint16"),
        ([256], "uint8"),
        ([2**31], "int32"),
        ([2**32], "uint32"),
        ([-1.0], "uint32"),
        ([np.inf], "int32"),
        ([np.nan], "int32"),
        ([np.nan], "bfloat16"),
        ([1e39], "float32"),
        ([np.inf, 1], "bfloat8_b"),
        ([1j], "float32"),
        ([1], "float16"),
    ],
    ids=str,
)
def test_upload_refuses_what_it_would_lose(device, values, dtype):
    with pytest.raises(BadInputError, match=f"{dtype}|complex"):
        upload([values], device, dtype)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "uint32"])
def test_upload_keeps_a_formats_extremes(device, dtype):
    extremes = [[int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)]]
    assert download(upload(extremes, device, dtype)).tolist() == extremes


def test_blocks_that_ttnn_cannot_read_are_refused(device):
    ttnn = api(device)
    grid = ttnn.CoreRangeSet({ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(1, 1))})
    shards = ttnn.ShardSpec(grid, [23, 16], ttnn.ShardOrientation.ROW_MAJOR)
    config = ttnn.MemoryConfig(ttnn.TensorMemoryLayout.BLOCK_SHARDED, ttnn.BufferType.L1, shards)
    with pytest.raises(BadInputError, match="overhang"):
        cast(ttnn.to_memory_config(upload(np.ones((45, 3)), device, layout="row_major"), config), "float32")


def test_ttnns_own_names_for_formats_and_layouts(device):
    ttnn = api(device)
    x = upload([[1.001]], device, ttnn.float32, ttnn.ROW_MAJOR_LAYOUT)
    assert (x.dtype, x.layout) == (ttnn.float32, ttnn.ROW_MAJOR_LAYOUT)
    assert download(cast(upload([[1.001]], device, ttnn.float32), ttnn.bfloat16)).item() == 1


def test_numpy_integers_as_sizes(device, rng):
    x, weight = FeatureMap.upload(rng.normal(size=(1, 9, 9, 4)), device), rng.normal(size=(4, 2, 3, 3))

    def result(whole):
        conv = Conv2d(device, weight, stride=whole(2), padding=(whole(1), whole(2)), dilation=whole(1), groups=whole(2))
        pooled = max_pool2d(conv(x), whole(3), np.array([whole(2), whole(1)]), whole(1))
        return download(pad(narrow(pooled.tensor, -1, whole(1), whole(2)), (0, 0, 0, whole(3))))

    np.testing.assert_array_equal(result(np.int64), result(int))


def test_no_rows_give_no_rows(device):
    x, weight, row = upload(np.zeros((1, 1, 0, 32)), device), np.ones((32, 32)), np.ones(32)
    keys = upload(np.ones((1, 1, 5, 32)), device)
    results = [
        Linear(device, weight, row)(x),
        matmul(x, upload(weight, device)),
        LayerNorm(device, row, row)(x),
        PreciseLayerNorm(device, row, row)(x),
        GroupNorm(device, row, row, groups=2)(x),
        softmax(x),
        cast(x, "float32"),
        concat([x, x], 2),
        MultiHeadAttention(device, *[(weight, row)] * 4, heads=1)(x, keys, keys),
    ]
    assert [download(result).shape for result in results] == [(1, 1, 0, 32)] * len(results)
    np.testing.assert_array_equal(download(concat([x, keys], 2)), download(keys))
    np.testing.assert_array_equal(download(pad(x, (0, 0, 2, 0), 7)), np.full((1, 1, 2, 32), 7))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda d, x: Conv2d(d, np.ones((2, 2, 3, 3)), padding=(1, 1, 1)), "top, bottom"),
        (lambda d, x: Conv2d(d, np.ones((2, 2, 3, 3)), padding=-1), "at least 0"),
        (lambda d, x: Conv2d(d, np.ones((2, 2, 3, 3)), padding="same"), "whole numbers"),
        (lambda d, x: Conv2d(d, np.ones((2, 2, 3, 3)), stride=(1, 1, 2, 2)), "stride"),
        (lambda d, x: Conv2d(d, np.ones((2, 2, 3, 3)), dilation=1.5), "dilation"),
        (lambda d, x: Conv2d(d, np.ones((2, 2, 3))), "weight"),
        (lambda d, x: Conv2d(d, np.ones((2, 2, 3, 3)), np.ones(3)), "bias"),
        (lambda d, x: Conv2d(d, np.ones((2, 2, 5, 5)))(x), "smaller"),
        (lambda d, x: max_pool2d(x, 3, 1, 2), "half the kernel"),
        (lambda d, x: Linear(d, np.ones((2, 3)))(x.tensor), "3 channels"),
        (lambda d, x: LayerNorm(d, np.ones(3), np.ones(3))(x.tensor), "3 channels"),
        (lambda d, x: narrow(x.tensor, -1, 1, 2), "no 2 entries"),
        (lambda d, x: FeatureMap.upload(np.ones((4, 4, 3)), d), "batch"),
    ],
)
def test_bad_arguments_are_named(device, call, cause):
    with pytest.raises(BadInputError, match=cause):
        call(device, FeatureMap.upload(np.ones((1, 4, 4, 2)), device))
