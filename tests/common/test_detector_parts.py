"""The helpers that one-stage and two-stage detectors need, each against torch or torchvision."""

import json

import cv2
import numpy as np
import pytest
import torch
import torchvision
from torch.nn import functional

from ttport.common import maps
from ttport.common.activations import NAMES, Activation
from ttport.common.attention import attention
from ttport.common.coco import COCO_CATEGORIES
from ttport.common.conv import Conv2d, FeatureMap
from ttport.common.conv_transpose import ConvTranspose2d
from ttport.common.decoding import AnchorGrid, Distributions, decode_centres, decode_distances
from ttport.common.folding import Folded, depth_to_space, fold_on_host, space_to_depth
from ttport.common.letterbox import Letterbox
from ttport.common.linear import Linear
from ttport.common.metrics import compare
from ttport.common.nms import ClassNms, finish_by_class
from ttport.common.pool import AvgPool2d, global_avg_pool, max_pool2d, max_pool2d_after_relu
from ttport.common.precision import ACCURATE, FLOAT32, Precision
from ttport.common.roi_align import RoiAlign, roi_align
from ttport.common.tensors import api, download, upload
from ttport.common.topk import topk
from ttport.rules.errors import BadInputError

LIMITS = {ACCURATE: 0.005, FLOAT32: 0.0012}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def is_simulated(tt_target):
    return tt_target.name == "sim"


def as_map(nchw, device, dtype="float32"):
    return FeatureMap.upload(nchw.permute(0, 2, 3, 1), device, dtype)


def error(found, nchw):
    values, expected = found.download(), nchw.detach().permute(0, 2, 3, 1).numpy()
    assert values.shape == expected.shape
    return compare(values, expected).rrmse


@pytest.mark.parametrize("name", NAMES)
def test_activations_follow_convolutions_and_linear_layers(device, name):
    choice, options = (("leaky_relu", 0.1), [0.1]) if name == "leaky_relu" else (name, [])
    x, weight, bias = torch.randn(1, 32, 6, 8), torch.randn(32, 32, 3, 3) / 6, torch.randn(32)
    activate = lambda values: getattr(functional, name)(values, *options)  # noqa: E731
    found = Conv2d(device, weight, bias, padding=1, activation=choice, precision=FLOAT32)(as_map(x, device))
    assert error(found, activate(functional.conv2d(x, weight, bias, padding=1))) < 0.0012
    rows, matrix = x[0].flatten(1).T, weight[:, :, 0, 0] * 3
    linear = Linear(device, matrix, bias, activation=choice, precision=FLOAT32)
    expected = activate(functional.linear(rows, matrix, bias))
    assert compare(download(linear(upload(rows, device, "float32"))), expected).rrmse < 0.0012
    np.testing.assert_allclose(Activation.of(choice).on_host(x.numpy() * 3), activate(x * 3), atol=1e-5)


def test_a_matmul_refuses_an_activation_that_its_kernel_lacks(device):
    ttnn, x = api(device), upload(torch.ones(32, 32), device)
    leaky = ttnn.UnaryWithParam(ttnn.UnaryOpType.LEAKY_RELU, 0.1)
    with pytest.raises(RuntimeError, match="Unsupported UnaryOpType for fused activation"):
        ttnn.linear(x, x, activation=leaky, core_grid=device.core_grid)


def test_an_unknown_activation_is_refused(device):
    with pytest.raises(BadInputError, match="unknown activation 'swish'"):
        Linear(device, np.ones((2, 2)), activation="swish")


@pytest.mark.parametrize(("channels", "groups", "multiplier"), [(200, 200, 1), (288, 36, 2)])
def test_a_wide_grouped_convolution_runs_in_narrow_parts(device, channels, groups, multiplier):
    layer = torch.nn.Conv2d(channels, channels * multiplier, 5, 2, 2, groups=groups)
    x = torch.randn(1, channels, 7, 9)
    conv = Conv2d(device, layer.weight, layer.bias, stride=2, padding=2, groups=groups, precision=FLOAT32)
    assert error(conv(as_map(x, device)), layer(x)) < 0.0012
    assert sum(run.weight.size for run in conv._runs) < conv.weight.size / 2


@pytest.mark.parametrize(("kernel", "padding", "size"), [(7, 3, (21, 34)), (3, 1, (16, 15)), (3, 0, (16, 15))])
def test_a_folded_input_gives_the_same_convolution(device, kernel, padding, size):
    layer, x = torch.nn.Conv2d(3, 16, kernel, 2, padding), torch.randn(2, 3, *size)
    squares = FeatureMap.upload(fold_on_host(x.permute(0, 2, 3, 1).numpy(), 2), device, "float32")
    conv = Conv2d(device, layer.weight, layer.bias, stride=2, padding=padding, precision=FLOAT32)
    assert error(conv(Folded(squares, 2, *size)), layer(x)) < 0.0012


def test_space_to_depth_and_back_are_exact(device):
    x = torch.randn(2, 5, 6, 8)
    folded = space_to_depth(as_map(x, device), 2)
    np.testing.assert_array_equal(folded.download(), fold_on_host(x.permute(0, 2, 3, 1).numpy(), 2))
    assert error(depth_to_space(folded, 2), x) == 0


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "extra", "groups"),
    [(2, 2, 0, 0, 1), (3, 2, 1, 1, 2), (4, 2, 1, 1, 1), (2, 3, 0, 2, 1)],
)
def test_transposed_convolution(device, kernel, stride, padding, extra, groups):
    layer, x = torch.nn.ConvTranspose2d(8, 6, kernel, stride, padding, extra, groups), torch.randn(2, 8, 5, 7)
    options = {"stride": stride, "padding": padding, "output_padding": extra, "groups": groups}
    found = ConvTranspose2d(device, layer.weight, layer.bias, precision=FLOAT32, **options)(as_map(x, device))
    assert error(found, layer(x)) < 0.0012


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "ceil_mode", "counts_padding", "precision"),
    [
        (3, 2, 1, False, True, FLOAT32),
        (3, 2, 1, True, True, FLOAT32),
        (3, 2, 1, True, False, ACCURATE),
        (2, 2, 1, True, False, FLOAT32),
    ],
)
def test_pooling(device, kernel, stride, padding, ceil_mode, counts_padding, precision):
    x = torch.randn(2, 20, 8, 11).to(getattr(torch, precision.activations)).float()
    images = as_map(x, device, precision.activations)
    average = AvgPool2d(
        kernel, stride, padding, ceil_mode=ceil_mode, count_include_pad=counts_padding, precision=precision
    )
    expected = functional.avg_pool2d(x, kernel, stride, padding, ceil_mode, counts_padding)
    assert error(average(images), expected) < LIMITS[precision]
    largest = max_pool2d(images, kernel, stride, padding, ceil_mode)
    assert error(largest, functional.max_pool2d(x, kernel, stride, padding, ceil_mode=ceil_mode)) == 0
    assert error(global_avg_pool(images), x.mean((2, 3), keepdim=True)) < LIMITS[precision]


def test_joining_splitting_and_shuffling(device):
    a, b = torch.randn(2, 20, 3, 5), torch.randn(2, 38, 3, 5)
    joined, whole = maps.join(as_map(a, device), as_map(b, device)), torch.cat([a, b], 1)
    assert error(joined, whole) == 0
    assert [error(*pair) for pair in zip(maps.split(joined, [7, 51]), whole.split([7, 51], 1), strict=True)] == [0, 0]
    shuffle = maps.PickChannels.of_shuffle(device, 58, 2)
    assert error(shuffle(joined), functional.channel_shuffle(whole, 2)) < 0.0005
    with pytest.raises(BadInputError, match="one batch, height and width"):
        maps.join(joined, as_map(a[..., :4], device))


def test_squeeze_excitation(device):
    block = torchvision.ops.SqueezeExcitation(40, 12, scale_activation=torch.nn.Hardsigmoid)
    fc1, fc2 = ((layer.weight.detach().numpy() * 4, layer.bias.detach().numpy()) for layer in (block.fc1, block.fc2))
    x = torch.randn(2, 40, 5, 7) + torch.randn(2, 40, 1, 1)
    found = maps.SqueezeExcitation(device, fc1, fc2, gate="hardsigmoid", precision=FLOAT32)(as_map(x, device))
    block.fc1.weight.data *= 4
    block.fc2.weight.data *= 4
    assert error(found, block(x)) < 0.0012


def test_decoding_on_the_host_and_on_the_device(device):
    grid = AnchorGrid.of(24, 40, (8, 16), offset=0.5)
    cells = [
        (x + 0.5, y + 0.5, s) for s, rows, columns in ((8, 3, 5), (16, 2, 3)) for y, x in np.ndindex(rows, columns)
    ]
    points, strides = torch.tensor(cells)[:, :2], torch.tensor(cells)[:, 2:]
    raw, logits = torch.randn(21, 4), torch.randn(1, 1, 21, 32) * 2
    centred = torch.cat([points + raw[:, :2], raw[:, 2:].exp()], 1) * strides
    distances = logits.reshape(21, 4, 8).softmax(-1) @ torch.arange(8.0)
    expected = [
        torchvision.ops.box_convert(centred, "cxcywh", "xyxy"),
        torch.cat([points - distances[:, :2], points + distances[:, 2:]], 1) * strides,
    ]
    planes = raw.T[None, :, None]
    on_host = decode_centres(planes, grid), decode_distances(Distributions(8)(logits), grid)
    tensors, uploaded = [upload(x, device, "float32") for x in (planes, logits)], grid.on(device)
    on_device = decode_centres(tensors[0], uploaded), decode_distances(Distributions(8, device)(tensors[1]), uploaded)
    for wanted, ours, devices in zip(expected, on_host, on_device, strict=True):
        np.testing.assert_allclose(ours[0, :, 0].T, wanted, atol=1e-4)
        assert compare(download(devices)[0, :, 0].T, wanted).rrmse < 0.002


@pytest.mark.parametrize(("centred", "size", "corner"), [(False, (64, 42), (0, 0)), (True, (64, 43), (0, 10))])
def test_letterboxing_and_its_inverse(rng, centred, size, corner):
    pixels, box = rng.integers(0, 256, (100, 150, 3), np.uint8), Letterbox((150, 100), (64, 64), centred)
    expected = np.full((64, 64, 3), 114, np.uint8)
    expected[corner[1] : corner[1] + size[1]] = cv2.resize(pixels, size)
    np.testing.assert_allclose(box(pixels).astype(int), expected, atol=1)
    np.testing.assert_allclose(box.to_photo(np.array([0, corner[1], 64, corner[1] + 32.0])), [0, 0, 150, 75], atol=1e-4)


def test_coco_labels_are_those_of_the_annotations(data):
    categories = json.loads((data / "coco" / "instances.json").read_text())["categories"]
    assert {category["id"]: category["name"] for category in categories} == COCO_CATEGORIES


def random_boxes(count, side, largest):
    corners = torch.rand(count, 2) * side * 1.1 - side * 0.1
    return torch.cat([corners, corners + torch.rand(count, 2) ** 2 * largest], 1)


@pytest.mark.parametrize(("sampling_ratio", "aligned"), [(2, False), (-1, True), (3, True), (-1, False)])
def test_roi_align(device, sampling_ratio, aligned):
    x, boxes = torch.randn(2, 24, 9, 13), random_boxes(10, 40, 60).reshape(2, 5, 4)
    boxes[0, 0] = torch.tensor([4, 8, 4 + 5 * 8, 8 + 3 * 4])  # a whole number of pixels in each bin
    found = roi_align(as_map(x, device), upload(boxes, device, "float32"), (3, 5), 0.25, sampling_ratio, aligned)
    expected = torchvision.ops.roi_align(x, list(boxes), (3, 5), 0.25, sampling_ratio, aligned)
    print("error:", measured := compare(download(found), expected.permute(0, 2, 3, 1)).rrmse)
    assert measured < 0.005


def test_multi_scale_roi_align(device):
    levels = {str(stride): torch.randn(1, 8, 512 // stride, 384 // stride) for stride in (8, 16, 32)}
    boxes = torch.cat([random_boxes(10, 300, 700), torch.tensor([[0, 0, 224, 224], [10, 10, 458, 458]])])
    expected = torchvision.ops.MultiScaleRoIAlign(list(levels), 7, 2)(levels, [boxes], [(512, 384)])
    features = [as_map(level, device) for level in levels.values()]
    found = RoiAlign(7, (1 / 8, 1 / 16, 1 / 32), 2)(features, upload(boxes[None], device, "float32"))
    assert compare(download(found), expected.permute(0, 2, 3, 1)).rrmse < 0.005


@pytest.mark.parametrize(("count", "k"), [(5001, 40), (100_000, 1000), (8400 * 80, 300)])
def test_top_k_at_real_sizes(device, rng, is_simulated, count, k):
    if is_simulated and count > 10_000:
        pytest.skip("too large for the simulator")
    scores = rng.standard_normal((2 if count < 10_000 else 1, count)).astype(np.float32)
    scores[:, rng.integers(0, count, k)] = np.sort(scores[0])[-k // 2]  # ties across the last place
    scores[:, [7, count - 1]], scores[:, 3], scores[:, 11] = np.inf, -np.inf, np.nan
    values, indices = (download(x) for x in topk(upload(scores, device, "float32"), k))
    expected = torch.sort(torch.tensor(scores), descending=True, stable=True)
    np.testing.assert_array_equal(indices, expected.indices[:, :k])
    np.testing.assert_array_equal(values, expected.values[:, :k])


@pytest.mark.parametrize(("count", "classes", "room"), [(70, 3, 32), (8400, 80, 256), (100_000, 4, 256)])
def test_nms_within_each_class_at_real_sizes(device, is_simulated, count, classes, room):
    if is_simulated and count > 1000:
        pytest.skip("too large for the simulator")
    boxes, scores = random_boxes(count, 30, 40).round() + torch.tensor([0, 0, 8, 8]), torch.rand(count, classes) * 0.2
    best = torch.randperm(count)[: room * 3 // 4]
    scores[best] = (torch.rand(len(best), classes) * 20).round() / 20  # with ties
    planes, rows = boxes.T[None, :, None].numpy(), scores[None, None].numpy()
    packed = ClassNms(device, count, classes, 0.45, room)(*(upload(x, device, "float32") for x in (planes, rows)))
    for threshold in (0.3, 0.199):
        (kept,) = finish_by_class(download(packed), planes, rows, 0.45, threshold)
        expected = set()
        for label in range(classes):
            passing = torch.nonzero(scores[:, label].double() >= threshold)[:, 0]
            by_score = passing[torch.sort(scores[passing, label], descending=True, stable=True).indices]
            survivors = torchvision.ops.nms(boxes[by_score], -torch.arange(len(by_score)).float(), 0.45)
            expected |= {(int(index), label) for index in by_score[survivors]}
        assert set(zip(kept.indices.tolist(), kept.labels.tolist(), strict=True)) == expected
        assert threshold < 0.3 or (kept.converged and not kept.overflowed)  # the device's own list


def test_a_convolution_is_cast_pooled_and_added_on_its_own_cores(device):
    layer, x = torch.nn.Conv2d(3, 32, 3, padding=1), torch.randn(1, 3, 121, 118)
    conv = Conv2d(device, layer.weight, layer.bias, padding=1, precision=FLOAT32)
    result = conv(as_map(x, device))
    doubled = maps.shifted(maps.add(result, result, relu=True), 0.5)
    assert doubled.stored.is_sharded()
    assert error(doubled, (2 * layer(x)).relu() + 0.5) < 0.0012
    rounded = doubled.cast("bfloat16")
    expected = functional.max_pool2d(torch.tensor(rounded.download()).permute(0, 3, 1, 2), 3, 2, 1)
    assert error(max_pool2d(rounded, 3, 2, 1), expected) == 0


def test_fused_attention_ignores_the_keys_padding(device):
    q, k, v = torch.randn(3, 2, 3, 5, 64)
    queries, keys, values = (upload(x, device) for x in (q, k, v))
    dirty = api(device).fill_implicit_tile_padding(keys, float("nan"))
    found = download(attention(queries, dirty, values, precision=Precision("HiFi2")))
    assert compare(found, functional.scaled_dot_product_attention(q, k, v)).rrmse < 0.05


def test_a_pool_after_relu_keeps_eleven_bits(device, rng):
    x = np.exp(rng.uniform(-10, 11, (1, 9, 12, 40))).astype(np.float32) * (rng.random((1, 9, 12, 40)) < 0.3)
    found = max_pool2d_after_relu(FeatureMap.upload(x, device, "float32"), 3, 2, 1).download()
    expected = functional.max_pool2d(torch.tensor(x).permute(0, 3, 1, 2), 3, 2, 1).permute(0, 2, 3, 1)
    np.testing.assert_allclose(found, expected, rtol=2.0**-11)
