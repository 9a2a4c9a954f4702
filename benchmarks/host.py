"""Host helpers against their peers: ``python benchmarks/host.py``, with the ``benchmark`` extra."""

from collections.abc import Callable, Iterator

import lsnms
import numpy as np
import powerboxes
import torch
import torchvision
from tabulate import tabulate
from timing import best_times

from ttport.common.collate import collate_boxes, collate_masks
from ttport.common.multibox import multibox_transform_loc
from ttport.common.nms import nms

Calls = dict[str, Callable[[], object]]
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
    batch, valid = torch.zeros(len(targets), slots, *targets[0][key].shape[1:]), torch.zeros(len(targets), slots) > 0
    for image, target in enumerate(targets):
        batch[image, : len(target[key])], valid[image, : len(target[key])] = target[key], True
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


def jobs() -> Iterator[tuple[str, Calls]]:
    for count in (10, 100, 1000, 10_000, 30_000):
        for layout in ("clustered", "scattered"):
            yield f"NMS, {count:,} {layout}", nms_calls(count, layout)
    for shape in ((1, 2, 4420), (1, 21, 8732), (8, 81, 24564)):
        yield "decode, {}x{}x{}".format(*shape), decode_calls(*shape)
    for key, batch in (("boxes", 2), ("boxes", 64), ("masks", 8)):
        yield f"collate {key}, {batch} images", collate_calls(key, batch)


def main() -> None:
    rows = []
    for job, calls in jobs():
        times = best_times(calls, rounds=3)
        ours = times.pop("NumPy"), times.pop("torch")
        peer = min(times, key=times.__getitem__)
        rows.append((job, peer, *(f"{times[peer] / time:.1f}x" for time in ours)))
    print(tabulate(rows, ("", "fastest peer", "ttport on NumPy", "ttport on torch"), "github"))


if __name__ == "__main__":
    main()
