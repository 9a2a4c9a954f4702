"""C17: padding each image's targets into one batch, and taking an augmented batch apart again.

``device`` is a torch device, a TT device, or None for NumPy. On a TT device the slots are padded to a power of two,
32 or more, so that few batches need kernels of their own; coordinates are float32 there, and flags are 0 or 1.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ttport.common.boxes import host_boxes
from ttport.common.gradients import refuse_gradients
from ttport.common.kinds import Data, HostArray, TorchDevice
from ttport.common.tensors import TILE, Device, as_array, download, is_device_tensor, same_kind, upload
from ttport.rules.errors import BadInputError

Targets = Sequence[Mapping[str, HostArray]]
Destination: TypeAlias = Device | TorchDevice | None
Batch: TypeAlias = Any  # NumPy's, torch's or a TT device's, as the destination says
_ONE_PER_BOX = ("labels", "iscrowd", "masks", "keypoints")


def _is_tt(device: object) -> bool:
    return hasattr(device, "compute_with_storage_grid_size")


def _padded(targets: Targets, key: str, device: Destination, slots: int, item_shape: tuple[int, ...]) -> np.ndarray:
    refuse_gradients("collation", *(target.get(key) for target in targets))
    slots = max(TILE, 1 << int(slots - 1).bit_length()) if _is_tt(device) else slots
    batch = np.zeros((len(targets), slots, *item_shape), np.float32)
    for image, target in enumerate(targets):
        if target.get(key) is not None and len(items := as_array(target[key])):
            if items.shape[1:] != item_shape or len(items) > slots:
                raise BadInputError(
                    f"image {image} has {key} {list(items.shape)}, which do not fit {[slots, *item_shape]}"
                )
            batch[image, : len(items)] = items
    return batch


def _placed(array: np.ndarray, device: Destination) -> Batch:
    if device is None:
        return array
    if _is_tt(device):
        return upload(array, device, "float32")
    import torch

    return torch.from_numpy(array).to(device)


def collate_boxes(targets: Targets, device: Destination) -> tuple[Batch, Batch]:
    """Zero-padded ``[B, Nmax, 4]``, and ``[B, Nmax]`` that is true for real boxes."""
    counts = np.array([len(target["boxes"]) for target in targets], np.int64)
    boxes = _padded(targets, "boxes", device, int(counts.max(initial=0)), (4,))
    return _placed(boxes, device), _placed(np.arange(boxes.shape[1]) < counts[:, None], device)


def collate_masks(targets: Targets, device: Destination, n_max: int, image_height: int, image_width: int) -> Batch:
    """float32 ``[B, n_max, H, W]``. A target without "masks" has none."""
    return _placed(_padded(targets, "masks", device, n_max, (image_height, image_width)), device)


def collate_keypoints(targets: Targets, device: Destination, n_max: int) -> Batch:
    """float32 ``[B, n_max, K, 3]``. A target without "keypoints" has none."""
    shapes = [np.shape(target["keypoints"]) for target in targets if target.get("keypoints") is not None]
    points = max((shape[1] for shape in shapes if len(shape) == 3), default=0)
    return _placed(_padded(targets, "keypoints", device, n_max, (points, 3)), device)


def _fetched(batch: Data) -> np.ndarray:
    return download(batch) if is_device_tensor(batch) else as_array(batch)


def unpack_boxes(
    boxes_aug: Data,
    valid: Data,
    targets: Targets,
    image_height: int,
    image_width: int,
    masks_aug: Data | None = None,
    keypoints_aug: Data | None = None,
) -> list[dict[str, HostArray]]:
    """New targets with the augmented boxes, clamped to the image, and their areas, both at least float32.

    A box without area is dropped with its label, ``iscrowd``, mask and keypoints. Augmented masks come back boolean,
    and an augmented keypoint that left the image comes back as (0, 0, 0), COCO's "not labelled".
    """
    refuse_gradients("unpack_boxes", boxes_aug, keypoints_aug)
    boxes, real = host_boxes(_fetched(boxes_aug)), _fetched(valid) != 0
    if boxes.shape != (*real.shape, 4) or len(real) != len(targets):
        raise BadInputError(f"boxes {list(boxes.shape)} and flags {list(real.shape)} do not fit {len(targets)} targets")
    boxes = boxes.clip(0, np.array([image_width, image_height] * 2, boxes.dtype))
    sides = boxes[..., 2:] - boxes[..., :2]
    areas, kept = sides[..., 0] * sides[..., 1], real & (sides[..., 0] > 0) & (sides[..., 1] > 0)
    masks = None if masks_aug is None else _fetched(masks_aug)
    keypoints = None if keypoints_aug is None else _inside(_fetched(keypoints_aug), image_height, image_width)

    unpacked = []
    for image, target in enumerate(targets):
        rows, kind = np.flatnonzero(kept[image]), target["boxes"]
        result = {**target, "boxes": same_kind(boxes[image, rows], kind), "area": same_kind(areas[image, rows], kind)}
        for key in _ONE_PER_BOX:
            if (given := target.get(key)) is None:
                continue
            if len(given) != len(kind):
                raise BadInputError(f"image {image} has {len(kind)} boxes and {len(given)} {key}")
            if key == "masks" and masks is not None:
                result[key] = same_kind((masks[image, : len(given)] > 0.5)[rows], given)
            elif key == "keypoints" and keypoints is not None:
                result[key] = same_kind(keypoints[image, rows], given)
            else:
                result[key] = same_kind(as_array(given)[rows], given, keep_dtype=True)
        unpacked.append(result)
    return unpacked


def _inside(keypoints: np.ndarray, height: int, width: int) -> np.ndarray:
    if keypoints.ndim != 4 or keypoints.shape[-1] != 3:
        raise BadInputError(f"keypoints must be [B, N, K, 3], not {list(keypoints.shape)}")
    visible = ((keypoints[..., :2] >= 0) & (keypoints[..., :2] <= (width, height))).all(-1, keepdims=True)
    return np.where(visible, keypoints, keypoints.dtype.type(0))
