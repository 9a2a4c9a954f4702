"""NMS on the host against torchvision, and on the device against the host."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from support.box_scenes import chain, scene

from ttport.common.nms import (
    DeviceNms,
    batched_nms,
    device_nms,
    finish,
    mask_iou,
    nms,
    nms_from_ious,
    nms_from_masks,
)
from ttport.common.tensors import download, upload
from ttport.rules.errors import BadInputError

THRESHOLDS = st.sampled_from([0.0, 0.1, 0.25, 0.3, 1 / 3, 0.5, 0.7, 0.9, 1.0])


def by_torchvision(boxes, scores, threshold):
    return torchvision.ops.nms(torch.tensor(boxes), torch.tensor(scores), threshold).tolist()


@settings(max_examples=400)
@given(
    st.integers(0, 2**16),
    st.integers(0, 20) | st.integers(150, 1500),
    st.booleans(),
    THRESHOLDS | st.floats(-0.1, 1),
    st.data(),
)
def test_host_equals_torchvision(seed, count, on_grid, threshold, data):
    boxes, scores, labels = scene(seed, count, on_grid)
    dtype, scale = data.draw(st.sampled_from([("f", 1), ("f", 2**-12), ("f", 1e-23), ("f", 1e18), ("d", 1)]))
    boxes, scores = (boxes * np.float32(scale)).astype(dtype), scores.astype(dtype)
    assert nms(boxes, scores, threshold).tolist() == by_torchvision(boxes, scores, threshold)
    by_class = [
        np.flatnonzero(labels == c)[by_torchvision(boxes[labels == c], scores[labels == c], threshold)]
        for c in range(3)
    ]
    assert batched_nms(boxes, scores, labels, threshold).tolist() == sorted(
        np.concatenate(by_class), key=lambda i: (-scores[i], i)
    )


@pytest.fixture(params=["numpy", "torch", "device"])
def run(request):
    def on_device(boxes, scores, threshold, labels=None):
        device = request.getfixturevalue("device")
        boxes, scores, labels = (
            x if x is None else upload(np.array([x]), device, "float32") for x in (boxes, scores, labels)
        )
        return device_nms(boxes, scores, threshold, labels).read()[0].indices.tolist()

    def on_host(boxes, scores, threshold, labels=None):
        kind = np.array if request.param == "numpy" else torch.tensor
        boxes, scores = (kind(np.array(x, "f")) for x in (boxes, scores))
        kept = batched_nms(boxes, scores, labels and kind(labels), threshold)
        assert type(kept) is type(boxes)
        return kept.tolist()

    return on_device if request.param == "device" else on_host


def test_inputs_that_have_broken_other_tools(run):
    near = [[0, 0, 10, 10], [0, 0, 10, 10.1], [0, 0.1, 10, 10]]
    assert run(near, [0.5] * 3, 0.5) == [0]
    assert run(near, [-3, -1, -2], 0.5) == [1]
    assert run([[0, 0, 10, 10], [0, 0, 10, 3], [0, 0, 0, 0]], [3, 2, 1], 0.3) == [0, 2]  # float32 0.3 is above 0.3
    assert run([[0, 0, 10, 10], [0, 0, 10, 5], [9, 9, 1, 1]], [3, 2, 1], 0.5) == [0, 1, 2]
    assert run(near, [3, 2, 1], 0.5, [18, 17, 18]) == [0, 1]
    assert run(*chain(200), 0.3) == list(range(0, 200, 2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_classes_far_from_the_origin(dtype):
    boxes = torch.tensor([[3488, 3488, 3552, 3552], [3488, 3488, 3552, 3536], [3552, 3552, 3584, 3584]], dtype=dtype)
    assert batched_nms(boxes, torch.tensor([3, 2, 1], dtype=dtype), torch.tensor([18] * 3), 0.5).tolist() == [0, 2]


def test_nan_and_wrong_shapes_are_named(run):
    boxes = [[0, 0, 1, 1], [0, 0, 2, 2], [0, 0, 3, 3]]
    for nan in (np.nan, -np.nan):
        with pytest.raises(BadInputError, match="scores hold NaN"):
            run(boxes, [1, nan, 2], 0.5)
        with pytest.raises(BadInputError, match="boxes hold NaN"):
            run([*boxes[:2], [0, nan, 1, 1]], [1, 2, 3], 0.5)
    with pytest.raises(BadInputError, match="shapes do not match"):
        run(boxes, [1, 2], 0.5)


def test_host_takes_a_batch_and_needs_linear_memory():
    boxes, scores, _ = scene(0, 40_000, on_grid=False)
    assert [k.tolist() for k in nms(boxes[:40].reshape(2, 20, 4), scores[:40].reshape(2, 20), 0.1)] == [
        by_torchvision(boxes[part], scores[part], 0.1) for part in (slice(20), slice(20, 40))
    ]
    tracemalloc.start()
    nms(boxes, scores, 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * len(boxes)


def test_overlap_matrix_is_read_by_row_in_its_own_dtype():
    ious = torch.tensor([[1, 0.3, 0], [0.9, 1, 0.9], [0.9, 0, 1]])
    for matrix in (ious, ious.bfloat16(), ious.half(), ious.numpy()):
        assert nms_from_ious(matrix, [3, 2, 1], 0.3).tolist() == [0, 1]
    assert nms_from_ious(np.zeros((0, 0)), [], 0.3).tolist() == []


def test_masks_of_boxes_agree_with_the_boxes(device):
    boxes, scores, _ = scene(1, 40)
    boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2] + 1)
    rows, columns = np.ogrid[:17, :18]
    masks = np.array([(columns >= x1) & (columns < x2) & (rows >= y1) & (rows < y2) for x1, y1, x2, y2 in boxes])
    expected = by_torchvision(boxes, scores, 0.25)
    assert nms_from_masks(masks, scores, 0.25).tolist() == expected
    on_device = upload(scores[None], device, "float32")
    for limits in ({}, {"rounds": 1}, {"max_candidates": 7}):
        suppress = DeviceNms(device, np.int64(40), 0.25, **limits)
        assert suppress.from_masks(upload(masks[None], device), on_device).read()[0].indices.tolist() == expected
        ious = upload(mask_iou(masks)[None], device, "float32")
        assert suppress.from_ious(ious, on_device).read()[0].indices.tolist() == expected


@settings(max_examples=40)
@given(st.integers(0, 2**16), st.sampled_from([1, 7, 33, 300]), st.booleans(), THRESHOLDS, st.booleans())
def test_device_equals_host(device, seed, count, on_grid, threshold, by_class):
    scenes = [scene(seed + image, count, on_grid) for image in range(2)]
    boxes, scores, labels = (upload(np.stack(x), device, "float32") for x in zip(*scenes, strict=True))
    found = device_nms(boxes, scores, threshold, labels if by_class else None).read()
    for kept, (boxes, scores, labels) in zip(found, scenes, strict=True):
        assert kept.indices.tolist() == batched_nms(boxes, scores, labels if by_class else None, threshold).tolist()
        np.testing.assert_array_equal(kept.boxes, boxes[kept.indices])
        np.testing.assert_array_equal(kept.scores, scores[kept.indices])
        assert not kept.overflowed


@given(st.integers(0, 2**16))
@settings(max_examples=20)
def test_device_is_exact_one_float_either_side_of_the_threshold(device, seed):
    boxes = np.random.default_rng(seed).uniform([0, 0, 5, 5], [2, 2, 9, 9], (1, 2, 4)).astype("f")
    iou = torchvision.ops.box_iou(*torch.tensor(boxes[0]).split(1)).numpy()[0, 0]
    tensors = upload(boxes, device, "float32"), upload([[2, 1]], device, "float32")
    assert device_nms(*tensors, float(iou)).read()[0].indices.tolist() == [0, 1]
    assert device_nms(*tensors, float(iou) - 1e-12).read()[0].indices.tolist() == [0]


def test_flags_depend_on_what_passes_the_threshold(device):
    selection = device_nms(*(upload(x[None], device, "float32") for x in chain(100)), 0.3, max_candidates=64)
    (few,), (many,) = selection.read(-5), selection.read(-63)
    assert (few.indices.tolist(), few.converged, few.overflowed) == ([0, 2, 4], True, False)
    assert (many.indices.tolist(), many.converged, many.overflowed) == (list(range(0, 64, 2)), False, False)
    (every,) = selection.read(-64)
    assert (every.indices.tolist(), every.overflowed) == (list(range(0, 65, 2)), True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("count", "options"), [(2000, {}), (9000, {"max_candidates": 1024})])
def test_more_boxes_than_the_device_takes_all_come_back(device, count, options):
    boxes, scores, _ = scene(0, count, on_grid=False)
    tensors = upload(boxes[None], device, "float32"), upload(scores[None], device, "float32")
    selection = device_nms(*tensors, 0.5, **options)
    for tensor in tensors:
        tensor.deallocate()
    (kept,) = selection.read()
    assert kept.indices.tolist() == by_torchvision(boxes, scores, 0.5)
    assert len(kept.indices) > 1500
    np.testing.assert_array_equal(kept.boxes, boxes[kept.indices])


@settings(max_examples=30)
@given(st.integers(0, 2**16), st.integers(1, 80), st.integers(1, 3), st.integers(-4, 4), st.booleans())
def test_no_limit_changes_the_result(device, seed, room, rounds, lowest, by_class):
    scenes = [scene(seed + image, 70) for image in range(2)]
    boxes, scores, labels = (upload(np.stack(x), device, "float32") for x in zip(*scenes, strict=True))
    selection = device_nms(boxes, scores, 0.25, labels if by_class else None, max_candidates=room, rounds=rounds)
    for kept, (boxes, scores, labels) in zip(selection.read(lowest), scenes, strict=True):
        expected = batched_nms(boxes, scores, labels if by_class else None, 0.25)
        assert kept.indices.tolist() == expected[scores[expected] >= lowest].tolist()
        assert not by_class or kept.labels.tolist() == labels[kept.indices].tolist()


def test_an_ordinary_frame_is_one_download_and_no_work_for_the_host(device):
    boxes, scores, _ = scene(0, 600, on_grid=False)
    selection = device_nms(upload(boxes[None], device, "float32"), upload(scores[None], device, "float32"), 0.5)
    with mock.patch("ttport.common.nms.selection.batched_nms") as on_host:
        (kept,) = finish(download(selection.packed), 0.5, 1.0)
    assert kept.indices.tolist() == [i for i in by_torchvision(boxes, scores, 0.5) if scores[i] >= 1]
    assert not on_host.called


@pytest.mark.parametrize("scale", [1e-23, 1e18])
def test_areas_that_leave_float32s_range_give_the_hosts_result(run, scale):
    boxes, scores, _ = scene(3, 40)
    boxes *= np.float32(scale)
    assert run(boxes, scores, 0.3) == by_torchvision(boxes, scores, 0.3)


def test_infinite_scores_and_a_wild_box_below_the_threshold(device):
    boxes, scores = chain(6)
    scores[[1, 4, 5]], boxes[5] = (np.inf, -np.inf, -np.inf), np.inf
    selection = device_nms(upload(boxes[None], device, "float32"), upload(scores[None], device, "float32"), 0.3)
    assert selection.read(-9)[0].indices.tolist() == [1, 3]


def test_no_boxes_give_an_empty_list(device):
    boxes, scores = upload(np.zeros((2, 0, 4)), device, "float32"), upload(np.zeros((2, 0)), device, "float32")
    assert [kept.boxes.shape for kept in device_nms(boxes, scores, 0.5).read()] == [(0, 4)] * 2


def test_what_float32_cannot_tell_apart_is_named(device):
    boxes, scores = (upload(x[None], device, "float32") for x in chain(2))
    with pytest.raises(BadInputError, match="labels"):
        device_nms(boxes, scores, 0.3, upload([[2**24, 2**24 + 1]], device, "int32")).read()
    with pytest.raises(BadInputError, match="overlaps hold NaN"):
        DeviceNms(device, 2, 0.3).from_ious(upload([[[1, np.nan], [0, 1]]], device, "float32"), scores).read()


def test_too_many_boxes_are_refused():
    boxes = np.broadcast_to(np.float32(0), (10_000_001, 4))
    with pytest.raises(BadInputError, match="over the limit of 10,000,000"):
        nms(boxes, boxes[:, 0], 0.5)
