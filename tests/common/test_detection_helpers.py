"""Boxes, priors, decoding, top-k and collation, against torch and torchvision."""

import copy
import dataclasses

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st

from ttport.common import collate
from ttport.common.boxes import FORMATS, box_convert, box_iou, clip_boxes
from ttport.common.detections import Detections
from ttport.common.gather import gather, rows
from ttport.common.metrics import compare
from ttport.common.multibox import multibox_transform_loc
from ttport.common.priors import Level, make_priors
from ttport.common.tensors import as_array, download, is_device_tensor, upload
from ttport.common.topk import topk
from ttport.rules.errors import BadInputError


@pytest.fixture(params=["numpy", "torch", "device"])
def kind(request):
    if request.param == "device":
        return lambda values: upload(values, request.getfixturevalue("device"), "float32")
    return lambda values: np.array(values, "f") if request.param == "numpy" else torch.tensor(np.array(values, "f"))


def read(result, like):
    assert type(result) is type(like)
    return download(result) if is_device_tensor(result) else as_array(result)


def test_formats_and_clipping(kind, rng):
    values = torch.tensor(rng.uniform([-50, -50, 100, 100], [50, 50, 4000, 4000], (2, 35, 4)), dtype=torch.float32)
    boxes = kind(values)
    for source in FORMATS:
        for target in FORMATS:
            expected = torchvision.ops.box_convert(values, source, target)
            np.testing.assert_allclose(read(box_convert(boxes, source, target), boxes), expected, atol=1e-3)
    np.testing.assert_array_equal(
        read(clip_boxes(boxes, 480, 640), boxes), torchvision.ops.clip_boxes_to_image(values, (480, 640))
    )


def test_iou_has_no_extra_pixel_and_no_nan(kind):
    boxes = kind([[[0, 0, 10, 10], [1, 1, 11, 11], [5, 5, 5, 5], [10, 10, 0, 0], [10, 0, 0, 10]]])
    expected = np.zeros((1, 5, 5))
    expected[0, :2, :2] = [[1, 81 / 119], [81 / 119, 1]]
    np.testing.assert_allclose(read(box_iou(boxes, boxes), boxes), expected, rtol=2e-7)


def test_a_detection_that_crosses_the_edge_is_clipped():
    found = Detections.from_unit_boxes(
        np.array([[-0.1, 0.5, 0.5, 1.2]]), np.array([0.5]), np.array([1]), (640, 480), 0.5
    )
    assert found.boxes.tolist() == [[0, 240, 320, 480]]


def test_priors_are_ordered_by_row_column_size_and_ratio():
    priors = box_convert(make_priors([Level(2, 4, (10, 400), (1, 4))], 100, 200)[0], "xyxy", "cxcywh")
    expected = [
        [0.125, 0.25, 0.05, 0.1],
        [0.125, 0.25, 0.1, 0.05],
        [0.125, 0.25, 1, 1],
        [0.375, 0.25, 0.05, 0.1],
        [0.125, 0.75, 0.05, 0.1],
    ]
    np.testing.assert_allclose(priors[[0, 1, 2, 4, 16]], expected, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"clip": True, "threshold": 0.2, "keep_background": False}], ids=str)
def test_multibox_decoding(kind, options, rng):
    anchors, variances = make_priors([Level(3, 5, (30, 60, 90))], 100, 100), (0.1, 0.15, 0.2, 0.25)
    logits, offsets = rng.normal(0, 4, (2, 5, 45)).astype("f"), rng.normal(0, 2, (2, 180)).astype("f")
    given = [kind(x) for x in (logits, offsets, anchors)]
    boxes, scores = (read(x, given[0]) for x in multibox_transform_loc(*given, variances, **options))

    steps, priors = (
        offsets.reshape(2, 45, 4) * variances,
        torchvision.ops.box_convert(torch.tensor(anchors), "xyxy", "cxcywh").numpy(),
    )
    centres, sizes = priors[..., :2] + steps[..., :2] * priors[..., 2:], priors[..., 2:] * np.exp(steps[..., 2:])
    expected = np.concatenate([centres - sizes / 2, centres + sizes / 2], -1)[..., [1, 0, 3, 2]]
    softmax = torch.tensor(logits).softmax(1).numpy()
    if options:
        expected, softmax = expected.clip(0, 1), softmax * (softmax >= 0.2) * (np.arange(5) > 0)[:, None]
    np.testing.assert_allclose(boxes, expected, atol=1e-6)
    np.testing.assert_allclose(scores, softmax, rtol=3e-6)
    with pytest.raises(BadInputError, match="4N"):
        multibox_transform_loc(given[0], kind(offsets[:, :-4]), given[2], variances)


@given(st.integers(0, 2**16), st.integers(1, 200), st.data())
def test_top_k_is_a_stable_sort(device, seed, count, data):
    k, scores = (
        data.draw(st.integers(1, count)),
        np.random.default_rng(seed).integers(-5, 5, (2, count)).astype("f") / 3,
    )
    expected = torch.tensor(scores).sort(descending=True, stable=True)
    for x in (scores, torch.tensor(scores), upload(scores, device, "float32")):
        for found, wanted in zip(topk(x, k), expected, strict=True):
            np.testing.assert_array_equal(read(found, x), wanted[:, :k])


def targets():
    first = {
        "boxes": torch.tensor([[-5.0, 2, 6, 30], [12, 0, 15, 4], [1, 1, 2, 3]]),
        "labels": torch.tensor([7, 8, 9]),
        "iscrowd": torch.tensor([0, 0, 1]),
        "masks": torch.arange(3 * 8 * 10).reshape(3, 8, 10) % 7 == 0,
        "keypoints": torch.tensor([[[1.0, 2, 2]], [[3, 4, 2]], [[11, 6, 1]]]),
        "image_id": 42,
    }
    return [first, {"boxes": torch.zeros(0, 4), "labels": torch.zeros(0, dtype=torch.int64)}]


@pytest.mark.parametrize("where", ["cpu", "device"])
@pytest.mark.parametrize("augmented", [False, True])
def test_collate_and_unpack(where, augmented, device):
    given, place = targets(), device if where == "device" else torch.device("cpu")
    before = copy.deepcopy(given)
    boxes, valid = collate.collate_boxes(given, place)
    slots = boxes.shape[1]
    assert (slots, tuple(valid.shape)) == ((32, (2, 32)) if where == "device" else (3, (2, 3)))
    extras = (
        collate.collate_masks(given, place, slots, 8, 10),
        collate.collate_keypoints(given, place, slots),
    ) * augmented

    first, empty = collate.unpack_boxes(boxes, valid, given, 8, 10, *extras)
    assert (first["boxes"].tolist(), first["area"].tolist()) == ([[0, 2, 6, 8], [1, 1, 2, 3]], [36, 2])
    assert (first["labels"].tolist(), first["iscrowd"].tolist(), first["image_id"]) == ([7, 9], [0, 1], 42)
    assert first["masks"].dtype == torch.bool
    assert torch.equal(first["masks"], given[0]["masks"][[0, 2]])
    assert first["keypoints"].tolist() == [[[1, 2, 2]], [[0, 0, 0] if augmented else [11, 6, 1]]]
    assert (empty["boxes"].shape, "masks" in empty) == ((0, 4), False)
    torch.testing.assert_close(given, before)


def test_collating_nothing_and_too_much():
    assert collate.collate_boxes([], "cpu")[0].shape == (0, 0, 4)
    assert collate.collate_boxes(targets()[1:], None)[1].shape == (1, 0)
    with pytest.raises(BadInputError, match="image 0 has masks"):
        collate.collate_masks(targets(), "cpu", 2, 8, 10)


@pytest.mark.parametrize(("count", "k"), [(2049, 1), (4420, 512), (9000, 1023), (2500, 1100)])
def test_top_k_of_rows_too_wide_for_one_sort(device, rng, count, k):
    scores = -rng.integers(1, 300, (2, count)).astype("f")  # tied, and below any padding of zeros
    values, indices = map(download, topk(upload(scores, device, "float32"), k))
    np.testing.assert_array_equal(indices, np.argsort(-scores, kind="stable")[:, :k])
    np.testing.assert_array_equal(values, -np.sort(-scores)[:, :k])


SCORE_TYPES = [np.float16, np.float32, np.float64, np.uint8, np.int64]


@given(st.integers(0, 99), st.integers(1, 3000), st.sampled_from(SCORE_TYPES))
def test_host_top_k_is_a_stable_sort(seed, count, dtype):
    rng = np.random.default_rng(seed)
    scores, k = rng.integers(0, 200, (2, count)).astype(dtype), rng.integers(1, min(count, 60) + 1)
    expected = torch.sort(torch.tensor(scores), descending=True, stable=True)
    np.testing.assert_equal(topk(scores, k), [x[:, :k].numpy() for x in expected])
    (spoilt := scores.astype(float))[1, rng.integers(count)] = np.nan
    with pytest.raises(BadInputError, match="NaN"):
        topk(spoilt, k)


@given(st.integers(0, 99), st.integers(2, 300))
def test_compare_gives_numpys_figures(seed, count):
    found, expected = np.random.default_rng(seed).normal(3, 2, (2, count))
    error, size = found - expected, np.sqrt(np.mean(expected**2))
    sizes = np.sqrt(np.mean(error**2)) / size, np.median(abs(error)) / size, abs(error).max()
    wanted = np.corrcoef(found, expected)[0, 1], *sizes, error @ np.sign(expected) / abs(expected).sum()
    measured = compare(np.r_[found, np.nan, np.inf], np.r_[expected, 1, np.inf])
    assert dataclasses.astuple(measured) == pytest.approx((*wanted, 1 / (count + 2), 1))


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
@given(st.integers(0, 2**16), st.integers(1, 24))
@settings(max_examples=15)
def test_device_top_k_tells_large_integers_apart(device, dtype, seed, k):
    rng, limits = np.random.default_rng(seed), np.iinfo(dtype)
    around = rng.choice([limits.min, 0, 2**24, 2**30, 2**31, limits.max], (2, 24))
    scores = (around + rng.integers(-150, 150, around.shape)).clip(limits.min, limits.max)
    expected = torch.tensor(scores).sort(descending=True, stable=True)
    np.testing.assert_equal(
        [*map(download, topk(upload(scores, device, dtype), k))], [x[:, :k].numpy() for x in expected]
    )


def test_device_top_k_puts_nan_first_as_torch_does(device):
    scores = [[1, np.nan, 3, 2, 0], [np.inf, 0, -np.nan, -np.inf, np.nan]]
    values, indices = map(download, topk(upload(scores, device, "float32"), np.int64(4)))
    assert indices.tolist() == [[1, 2, 3, 0], [2, 4, 0, 1]]
    np.testing.assert_array_equal(values, torch.tensor(scores).topk(4).values)


def test_rows_keeps_infinity_nan_and_the_largest_floats(device):
    table = np.array([[np.inf, -np.inf, np.nan], [-np.finfo("f").max, 3.4e38, 1 / 3]], "f")
    found = rows(upload(table, device, "float32"), upload([[1, 0]], device, "uint32", "row_major"))
    np.testing.assert_array_equal(download(found)[0], table[::-1])


def test_gather_takes_an_index_on_the_host_and_names_a_wrong_one(kind):
    values = kind([[5, 6, 7]])
    assert read(gather(values, [[2, -3]]), values).tolist() == [[7, 5]]
    with pytest.raises(BadInputError, match="within 3"):
        gather(values, [[3]])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x: box_iou(x, x[:3]), lambda x: torchvision.ops.box_iou(x, x[:3])),
        (lambda x: box_iou(x.detach().numpy(), x), lambda x: torchvision.ops.box_iou(x.detach(), x)),
        (lambda x: box_convert(x, "xyxy", "cxcywh"), lambda x: torchvision.ops.box_convert(x, "xyxy", "cxcywh")),
        (lambda x: clip_boxes(x, 7, 8), lambda x: torchvision.ops.clip_boxes_to_image(x, (7, 8))),
        (lambda x: topk(x, 2)[0], lambda x: x.topk(2).values),
        (lambda x: gather(x, [[3, 1]] * 6), lambda x: x[:, [3, 1]]),
    ],
    ids=["iou", "mixed iou", "convert", "clip", "topk", "gather"],
)
def test_gradients_are_torchs(ours, theirs, rng):
    boxes = torch.tensor(rng.uniform([-1, -1, 5, 5], [4, 4, 9, 9], (6, 4)), requires_grad=True)
    results = [function(boxes) for function in (ours, theirs)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), boxes) for x in results))


def test_gradients_of_empty_boxes_are_finite_and_collation_refuses_them():
    boxes = torch.tensor([[1.0, 1, 1, 1], [0, 0, 300, 300]], dtype=torch.float16, requires_grad=True)
    iou = box_iou(boxes, boxes)
    assert iou.tolist() == [[0, 0], [0, 1]]
    assert torch.autograd.grad(iou.sum(), boxes)[0].isfinite().all()
    with pytest.raises(BadInputError, match="no gradient"):
        collate.collate_boxes([{"boxes": boxes}], "cpu")
    with pytest.raises(BadInputError, match="no gradient"):
        collate.unpack_boxes(boxes[None], [[1, 1]], [{"boxes": boxes}], 9, 9)


@pytest.mark.parametrize("options", [{}, {"clip": True, "threshold": 0.2, "keep_background": False}], ids=str)
def test_decoding_carries_gradients(options, rng):
    anchors, variances = make_priors([Level(2, 2, (30,))], 100, 100), (0.1, 0.15, 0.2, 0.25)
    heads = [torch.tensor(rng.normal(size=shape).astype("f"), requires_grad=True) for shape in ((1, 3, 4), (1, 16))]
    found = multibox_transform_loc(*heads, anchors, variances, **options)
    with torch.no_grad():
        torch.testing.assert_close(found, multibox_transform_loc(*heads, anchors, variances, **options))
    assert all(x.any() for x in torch.autograd.grad(sum(x.square().sum() for x in found), heads))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int16])
def test_areas_and_moved_keypoints_of_narrow_formats_are_float32(dtype):
    target = {"boxes": torch.tensor([[0, 0, 300, 300]], dtype=dtype), "keypoints": torch.ones(1, 1, 3, dtype=dtype)}
    moved = torch.tensor([[[[531.125, 2, 2]]]])
    (found,) = collate.unpack_boxes(target["boxes"][None], [[True]], [target], 640, 640, keypoints_aug=moved)
    assert (found["area"].tolist(), found["keypoints"].tolist()) == ([90_000], [[[531.125, 2, 2]]])


def test_no_boxes_give_empty_results(kind):
    none, some = kind(np.zeros((2, 0, 4))), kind(np.ones((2, 3, 4)))
    results = box_iou(none, some), box_iou(some, none), box_convert(none, "xyxy", "xywh"), clip_boxes(none, 5, 5)
    assert [read(x, none).shape for x in results] == [(2, 0, 3), (2, 3, 0), (2, 0, 4), (2, 0, 4)]
    assert [read(x, some).shape for x in (*topk(none, 2), *topk(some, 0))] == [(2, 0, 2)] * 2 + [(2, 3, 0)] * 2
    decoded = multibox_transform_loc(*(kind(np.zeros(x)) for x in ((2, 3, 0), (2, 0), (1, 0, 4))), [1] * 4)
    assert [read(x, none).shape for x in decoded] == [(2, 0, 4), (2, 3, 0)]
    assert read(gather(some, np.zeros((2, 3, 0), int)), some).shape == (2, 3, 0)
