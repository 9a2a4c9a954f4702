"""Host helpers against their peers."""

from collections.abc import Callable, Iterator
from functools import partial

import lsnms
import numpy as np
import powerboxes
import torch
import torchvision

from benchmarks.timing import Row, best_times
from ttport.common.boxes import box_convert, box_iou, clip_boxes
from ttport.common.collate import collate_boxes, collate_masks
from ttport.common.images import IMAGENET_MEAN, IMAGENET_STD, interpolate, normalize
from ttport.common.metrics import compare
from ttport.common.multibox import multibox_transform_loc
from ttport.common.nms import nms
from ttport.common.topk import topk

HEADERS = ("helper", "fastest peer", "on NumPy", "on torch")
Calls = dict[str, Callable[[], object]]
_THROUGH_NUMPY = ", from torch and back"
rng = np.random.default_rng(0)


def nms_calls(count: int, layout: str) -> Calls:
    """Clustered boxes crowd 20 to an object, as a detector's do. Scattered ones are mostly kept."""
    objects = max(1, count // 20) if layout == "clustered" else count
    owner = np.arange(count) % objects
    sizes = rng.uniform(20, 100, (objects, 2))[owner] * rng.uniform(0.85, 1.15, (count, 2))
    corners = rng.uniform(30, 2000, (objects, 2))[owner] + rng.normal(0, 0.05, (count, 2)) * sizes
    boxes, scores = np.hstack([corners, corners + sizes]).astype(np.float32), rng.random(count, np.float32)
    tensors, wide = (torch.tensor(boxes), torch.tensor(scores)), (boxes.astype(float), scores.astype(float))
    assert torch.equal(nms(*tensors, 0.5), torchvision.ops.nms(*tensors, 0.5))
    calls: Calls = {
        "NumPy": lambda: nms(boxes, scores, 0.5),
        "torch": lambda: nms(*tensors, 0.5),
        "torchvision": lambda: torchvision.ops.nms(*tensors, 0.5),
    }
    if count >= 1000:
        calls["powerboxes"] = lambda: powerboxes.nms(boxes, wide[1], 0.5, 0.0)
        calls["powerboxes rtree"] = lambda: powerboxes.rtree_nms(boxes, wide[1], 0.5, 0.0)
        calls["lsnms"] = lambda: lsnms.nms(*wide, 0.5, 0.0)
    return calls


def plain_decode(logits: torch.Tensor, offsets: torch.Tensor, anchors: torch.Tensor) -> tuple[torch.Tensor, ...]:
    offsets, sizes = offsets.view(len(offsets), -1, 4), anchors[..., 2:] - anchors[..., :2]
    centres = (anchors[..., :2] + anchors[..., 2:]) / 2 + offsets[..., :2] * 0.1 * sizes
    reach = (offsets[..., 2:] * 0.2).exp() * sizes / 2
    return torch.cat([centres - reach, centres + reach], -1)[..., [1, 0, 3, 2]], logits.softmax(1)


def decode_calls(batch: int, classes: int, count: int) -> Calls:
    shapes = (batch, classes, count), (batch, 4 * count), (1, count, 4)
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    tensors, variances = [*map(torch.tensor, arrays)], (0.1, 0.1, 0.2, 0.2)
    torch.testing.assert_close(multibox_transform_loc(*tensors, variances), plain_decode(*tensors))
    return {
        "NumPy": lambda: multibox_transform_loc(*arrays, variances),
        "torch": lambda: multibox_transform_loc(*tensors, variances),
        "plain torch": lambda: plain_decode(*tensors),
    }


def plain_collate(targets: list[dict[str, torch.Tensor]], key: str, slots: int) -> tuple[torch.Tensor, torch.Tensor]:
    batch = torch.zeros(len(targets), slots, *targets[0][key].shape[1:])
    valid = torch.zeros(len(targets), slots) > 0
    for image, target in enumerate(targets):
        batch[image, : len(target[key])] = target[key]
        valid[image, : len(target[key])] = True
    return batch, valid


def collate_calls(key: str, batch: int) -> Calls:
    shape = (4,) if key == "boxes" else (320, 320)
    arrays = [{key: rng.random((count, *shape), np.float32)} for count in rng.integers(1, 21, batch)]
    if key == "masks":
        arrays = [{key: target[key] > 0.5} for target in arrays]
    tensors = [{key: torch.tensor(target[key])} for target in arrays]
    collate = collate_boxes if key == "boxes" else lambda targets, device: collate_masks(targets, device, 20, *shape)
    return {
        "NumPy": lambda: collate(arrays, None),
        "torch": lambda: collate(tensors, "cpu"),
        "plain torch": lambda: plain_collate(tensors, key, 20),
    }


def on_both(ours: Callable[..., object], peer: Callable[..., object], name: str, *arrays: np.ndarray) -> Calls:
    tensors = [*map(torch.tensor, arrays)]
    return {"NumPy": partial(ours, *arrays), "torch": partial(ours, *tensors), name: partial(peer, *tensors)}


def some_boxes(count: int) -> np.ndarray:
    return rng.uniform(0, 400, (count, 2, 2)).cumsum(1).reshape(-1, 4).astype(np.float32)


def iou_calls(count: int) -> Calls:
    a, b = some_boxes(count), some_boxes(count)
    peers: Calls = {"powerboxes": partial(powerboxes.iou_distance, a, b)}
    peers[f"powerboxes{_THROUGH_NUMPY}"] = on_torch(powerboxes.iou_distance, a, b)
    peers["powerboxes parallel"] = partial(powerboxes.parallel_iou_distance, a, b)
    return on_both(box_iou, torchvision.ops.box_iou, "torchvision", a, b) | peers


def convert_calls(count: int) -> Calls:
    boxes, formats = some_boxes(count), {"in_fmt": "cxcywh", "out_fmt": "xyxy"}
    calls = on_both(
        partial(box_convert, **formats), partial(torchvision.ops.box_convert, **formats), "torchvision", boxes
    )
    peer = partial(powerboxes.box_convert, **formats)
    return calls | {"powerboxes": partial(peer, boxes), f"powerboxes{_THROUGH_NUMPY}": on_torch(peer, boxes)}


def clip_calls(count: int) -> Calls:
    peer = partial(torchvision.ops.clip_boxes_to_image, size=(480, 640))
    return on_both(partial(clip_boxes, height=480, width=640), peer, "torchvision", some_boxes(count))


def topk_calls(batch: int, count: int) -> Calls:
    return on_both(
        partial(topk, k=100), partial(torch.topk, k=100), "torch.topk", rng.random((batch, count), np.float32)
    )


def plain_compare(actual: torch.Tensor, expected: torch.Tensor) -> tuple[torch.Tensor, ...]:
    a, b = actual.double(), expected.double()
    error, pcc = a - b, torch.corrcoef(torch.stack([a, b]))
    sizes = error.norm() / b.norm(), error.abs().median(), error.abs().max(), error @ b.sign() / b.abs().sum()
    return pcc, *sizes, (actual == expected).sum(), actual.isfinite().sum()


def compare_calls(count: int) -> Calls:
    return on_both(compare, plain_compare, "plain torch", *rng.standard_normal((2, count), np.float32))


def preprocess_calls(side: int) -> Calls:
    pixels = rng.integers(0, 256, (side, side * 4 // 3, 3), np.uint8)
    planes, mean, std = torch.tensor(pixels).permute(2, 0, 1)[None], [*IMAGENET_MEAN], [*IMAGENET_STD]
    resize = partial(torch.nn.functional.interpolate, size=(560, 560), mode="bilinear")
    return {
        "NumPy": lambda: normalize(interpolate(pixels, 560, 560), mean, std),
        "torchvision": lambda: torchvision.transforms.functional.normalize(resize(planes / 255), mean, std),
    }


JOBS: dict[str, Callable[[], Calls]] = {
    **{
        f"NMS, {count:,} {layout}": partial(nms_calls, count, layout)
        for count in (10, 1000, 30_000)
        for layout in ("clustered", "scattered")
    },
    **{"decode, {}x{}x{}".format(*shape): partial(decode_calls, *shape) for shape in ((1, 2, 4420), (8, 81, 24564))},
    **{
        f"collate {key}, {n} images": partial(collate_calls, key, n)
        for key, n in (("boxes", 2), ("boxes", 64), ("masks", 8))
    },
    **{f"box_iou, {count:,} squared": partial(iou_calls, count) for count in (50, 3000)},
    **{f"box_convert, {count:,}": partial(convert_calls, count) for count in (100, 100_000)},
    **{f"clip_boxes, {count:,}": partial(clip_calls, count) for count in (100, 100_000)},
    **{"topk, 100 of {}x{:,}".format(*shape): partial(topk_calls, *shape) for shape in ((1, 9100), (16, 200_000))},
    **{f"compare, {count:,}": partial(compare_calls, count) for count in (400, 4_000_000)},
    **{f"resize and normalize, {side:,} rows": partial(preprocess_calls, side) for side in (480, 3000)},
}


def on_torch(peer: Callable[..., np.ndarray], *arrays: np.ndarray) -> Callable[[], torch.Tensor]:
    """A peer that takes only NumPy, as a user of torch calls it."""
    tensors = [*map(torch.tensor, arrays)]
    return lambda: torch.from_numpy(peer(*[tensor.numpy() for tensor in tensors]))


def rows(jobs: list[str]) -> Iterator[Row]:
    for job in jobs:
        times = best_times(JOBS[job](), rounds=3)
        of_numpy, of_torch = times.pop("NumPy"), times.pop("torch", None)
        fastest = min(times, key=times.__getitem__)
        fastest_on_torch = min(times.get(name + _THROUGH_NUMPY, time) for name, time in times.items())
        torch_ratio = f"{fastest_on_torch / of_torch:.1f}x" if of_torch else ""
        yield job, fastest.removesuffix(_THROUGH_NUMPY), f"{times[fastest] / of_numpy:.1f}x", torch_ratio
