"""The layer helpers against torch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from ttport.common import padding, weights
from ttport.common.attention import MultiHeadAttention
from ttport.common.conv import Conv2d, FeatureMap
from ttport.common.linear import Linear
from ttport.common.metrics import compare
from ttport.common.norm import LayerNorm
from ttport.common.pool import max_pool2d
from ttport.common.precision import ACCURATE, FAST, FLOAT32, Plan, Precision
from ttport.common.tensors import download, upload
from ttport.rules.errors import BadInputError

LIMITS = {ACCURATE: 0.005, FLOAT32: 0.0012, FAST: 0.015}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize("precision", LIMITS, ids=["accurate", "float32", "fast"])
@pytest.mark.parametrize(
    "layer",
    [
        (3, 16, 7, {"stride": 2, "padding": 3}),
        (24, 24, 3, {"padding": 1, "groups": 24}),
        (12, 40, (1, 3), {"stride": (2, 1), "padding": (0, 2), "dilation": 2, "groups": 2}),
        (40, 7, 1, {}),
        (256, 256, 3, {"stride": 2, "padding": 1}),
    ],
    ids=str,
)
def test_convolution(device, layer, precision):
    *sizes, options = layer
    original, x = torch.nn.Conv2d(*sizes, **options), torch.randn(2, 11, 13, sizes[0])
    ours = Conv2d(device, original.weight, original.bias, relu=True, precision=precision, **options)
    for images in (x, x, x[:1, :5]):  # again with the prepared weights, and then with another shape
        found = ours(FeatureMap.upload(images, device, precision.activations)).download()
        assert compare(found, original(images.permute(0, 3, 1, 2)).relu().permute(0, 2, 3, 1)).rrmse < LIMITS[precision]


def test_max_pool_is_exact(device):
    x = (torch.randn(2, 11, 13, 40) - 2).bfloat16()
    expected = functional.max_pool2d(x.permute(0, 3, 1, 2), 3, 2, 1).permute(0, 2, 3, 1)
    assert compare(max_pool2d(FeatureMap.upload(x, device), 3, 2, 1).download(), expected).equal_bits == 1


def test_float32_layers_neither_shrink_nor_grow(device):
    x, linear, norm = torch.randn(200, 256), torch.nn.Linear(256, 256), torch.nn.LayerNorm(256)
    norm.weight.normal_()
    for kind, original in ((Linear, linear), (LayerNorm, norm)):
        ours = kind(device, original.weight, original.bias, precision=FLOAT32)
        errors = compare(download(ours(upload(x, device, "float32"))), original(x))
        assert errors.rrmse < 0.0012
        assert abs(errors.bias) < 2e-4  # truncation alone would give -7e-4 and -1.4e-3


def test_attention_with_narrow_heads_and_masked_keys(device):
    original = torch.nn.MultiheadAttention(48, 3, batch_first=True)
    original.in_proj_bias.normal_()
    queries, keys, valid = torch.randn(2, 10, 48), torch.randn(2, 45, 48), torch.arange(45) < torch.tensor([[45], [7]])
    projections = zip(original.in_proj_weight.chunk(3), original.in_proj_bias.chunk(3), strict=True)
    ours = MultiHeadAttention(
        device, *projections, (original.out_proj.weight, original.out_proj.bias), heads=3, precision=FLOAT32
    )
    q, k, mask = (upload(x, device, "float32") for x in (queries[:, None], keys[:, None], padding.key_mask(valid)))
    assert compare(download(ours(q, k, k, mask))[:, 0], original(queries, keys, keys, ~valid)[0]).rrmse < 0.003


def test_batch_norm_folds_into_a_convolution():
    layers = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 3), torch.nn.BatchNorm2d(5)).eval()
    for values in (layers[1].weight, layers[1].bias, layers[1].running_mean, layers[1].running_var):
        values.uniform_(0.1, 2)
    folded, x = weights.fold_batch_norm(weights.Weights(layers.state_dict(), ""), "0", "1"), torch.randn(1, 3, 6, 6)
    torch.testing.assert_close(functional.conv2d(x, *map(torch.tensor, folded)), layers(x))


def test_a_plan_gives_a_layer_its_nearest_parents_precision():
    plan = Plan(ACCURATE, {"encoder": FLOAT32, "encoder.layers.1": FAST})
    assert [plan[name] for name in ("encoder.layers.1.fc", "encoder.layers.10", "encoders")] == [
        FAST,
        FLOAT32,
        ACCURATE,
    ]
    with pytest.raises(BadInputError, match="HiFi4"):
        Precision("HiFi5")


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_sequence_padding(kind):
    ids = kind([[5, 6, 7], [8, 9, 1]])
    assert padding.ceil_to_nearest(33, 32) == 64
    assert padding.pad_or_trim_to_max_length(ids, 2, 0).tolist() == [[5, 6], [8, 9]]
    padded = padding.pad_or_trim_to_max_length(ids, 3, -1, ceil_to=4)
    assert (type(padded), padded.dtype, padded.tolist()) == (type(ids), ids.dtype, [[5, 6, 7, -1], [8, 9, 1, -1]])
    assert padding.pad_or_trim_to_max_length(ids, 3, 0, seq_dim=0).tolist() == [[5, 6, 7], [8, 9, 1], [0, 0, 0]]
    assert padding.build_position_ids(ids).tolist() == [[0, 1, 2]] * 2
    assert padding.build_loss_mask(ids, 1).tolist() == [[0, 1, 1]] * 2
    assert padding.build_loss_mask(ids, 1, answer_only_loss=False).tolist() == [[1, 1, 1]] * 2
    assert padding.estimate_encoded_max_length(kind([0.0] * 16001), 16000, 0.08) == 13
