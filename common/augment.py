"""C19: augmenting a batch of images with its boxes, masks and keypoints, through kornia.

Images are float ``[B, 3, H, W]`` in 0..1. Coordinates are COCO's: pixel ``i`` spans ``i`` to ``i + 1``.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ttport.common import augment_steps as steps
from ttport.common.images import IMAGENET_MEAN, IMAGENET_STD
from ttport.common.kinds import TorchModule, TorchTensor
from ttport.rules.errors import BadInputError, MissingExtraError

try:
    import kornia.augmentation as K
    import torch
    from kornia.geometry.transform import warp_affine
except ImportError:
    K = torch = None

Config = Mapping[str, Mapping[str, Any]]
_OVERSHOOT = 0.25  # how far a bicubic resize may leave pixels outside 0..1


def _require_kornia() -> None:
    if K is None:
        raise MissingExtraError('augmentation needs kornia: pip install ".[augment]"')


class Pipeline:
    """Call it as ``pipeline(images, boxes[, masks][, keypoints])``. It returns the same, augmented.

    Boxes are xyxy ``[B, N, 4]``, and keypoints ``[B, N, K, 3]``, or ``[..., 2]`` without flags; both come back as at
    least float32. Masks ``[B, N, h, w]`` cover the whole image, at any size.

    kornia's steps remember their last call, so each call builds its own. A pipeline itself is plain data, which can be
    pickled and shared between threads.
    """

    def __init__(self, config: Config, with_masks: bool, with_keypoints: bool, flip_pairs: NDArray[np.int64]) -> None:
        self.config, self.flip_pairs = config, flip_pairs
        self.extras = [name for name, wanted in (("masks", with_masks), ("keypoints", with_keypoints)) if wanted]

    def __call__(self, images: TorchTensor, boxes: TorchTensor, *others: TorchTensor) -> tuple[TorchTensor, ...]:
        if len(others) != len(self.extras) or not all(map(torch.is_tensor, (images, boxes, *others))):
            raise BadInputError(f"this pipeline takes torch tensors: {', '.join(['images', 'boxes', *self.extras])}")
        extras = dict(zip(self.extras, others, strict=True))
        self._check_images(images)
        _check_targets(len(images), boxes, **extras)

        pixels = _widened(images)  # kornia computes its matrices in the images' format
        motion = torch.eye(3, dtype=torch.float64).repeat(len(images), 1, 1)
        mirrored = torch.zeros(len(images), dtype=torch.bool)
        for name, parameters in self.config.items() if len(images) else ():
            step = steps.build_step(name, parameters)
            pixels = step(pixels)
            if name not in (*steps.FLIPS, *steps.WARPS):
                continue
            matrix = step.transform_matrix.cpu().double()
            motion = matrix @ motion
            if name == "HorizontalFlip":
                mirrored ^= matrix[:, 0, 0] < 0
            if "masks" in extras and extras["masks"].numel():
                masks = extras["masks"].to(pixels.dtype)
                masks = _flipped(masks, matrix) if name in steps.FLIPS else _warped(masks, matrix, images.shape[-2:])
                extras["masks"] = masks.to(images.dtype)
        if "keypoints" in extras:
            extras["keypoints"] = self._moved_keypoints(_widened(extras["keypoints"]), boxes.shape[1], motion, mirrored)
        return pixels.to(images.dtype), _moved_boxes(_widened(boxes), motion), *extras.values()

    def _check_images(self, images: TorchTensor) -> None:
        channels = (3,) if any(name in steps.JITTERS for name in self.config) else (1, 3)
        if images.ndim != 4 or images.shape[1] not in channels:
            raise BadInputError(f"images must be [B, 3, H, W], with the channels first, not {list(images.shape)}")
        if not images.is_floating_point():
            raise BadInputError(f"images must be floats in 0..1, not {images.dtype}: divide them by 255")
        clamping = [name for name in self.config if name in steps.CLAMPING]
        if clamping and images.numel():
            low, high = map(float, images.detach().aminmax())
            if not -_OVERSHOOT <= low <= high <= 1 + _OVERSHOOT:
                raise BadInputError(f"{clamping[0]} needs pixels in 0..1, and these span {low:.4g}..{high:.4g}")

    def _moved_keypoints(
        self, keypoints: TorchTensor, slots: int, motion: TorchTensor, mirrored: TorchTensor
    ) -> TorchTensor:
        if not keypoints.numel():
            return keypoints
        points = keypoints.reshape(len(keypoints), slots, -1, keypoints.shape[-1])
        if self.flip_pairs.max(initial=0) >= points.shape[2]:
            raise BadInputError(f"flip_pairs names keypoint {self.flip_pairs.max()}, but there are {points.shape[2]}")
        positions, flags = points[..., :2], points[..., 2:]
        labelled = (flags > 0).all(-1, keepdim=True)
        points = torch.cat([torch.where(labelled, _moved(positions, motion), positions), flags], -1)
        partners = np.arange(points.shape[2])
        partners[self.flip_pairs] = self.flip_pairs[:, ::-1]
        swapped = points[:, :, partners.tolist()]
        return torch.where(mirrored.to(points.device)[:, None, None, None], swapped, points).reshape(keypoints.shape)


def _check_targets(
    batch: int, boxes: TorchTensor, masks: TorchTensor | None = None, keypoints: TorchTensor | None = None
) -> None:
    if boxes.ndim != 3 or boxes.shape[::2] != (batch, 4):
        raise BadInputError(f"boxes must be [{batch}, N, 4], not {list(boxes.shape)}")
    if masks is not None and (masks.ndim != 4 or len(masks) != batch):
        raise BadInputError(f"masks must be [{batch}, N, H, W], not {list(masks.shape)}")
    if keypoints is None or not keypoints.numel():
        return
    slots = boxes.shape[1]
    by_box = keypoints.ndim == 4 and keypoints.shape[1] == slots
    in_one_list = keypoints.ndim == 3 and slots > 0 and keypoints.shape[1] % slots == 0
    if not (by_box or in_one_list) or len(keypoints) != batch or keypoints.shape[-1] not in (2, 3):
        raise BadInputError(f"keypoints must be [{batch}, {slots}, K, 2 or 3], not {list(keypoints.shape)}")


def _widened(values: TorchTensor) -> TorchTensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _moved(points: TorchTensor, motion: TorchTensor) -> TorchTensor:
    """``[B, N, K, 2]`` under kornia's matrices, which put pixel centres at whole numbers."""
    linear = motion[:, :2, :2]
    shift = motion[:, :2, 2] + 0.5 - linear.sum(-1) / 2
    linear, shift = linear.to(points)[:, None, None], shift.to(points)[:, None, None]
    return (linear * points[..., None, :]).sum(-1) + shift


def _moved_boxes(boxes: TorchTensor, motion: TorchTensor) -> TorchTensor:
    corners = _moved(boxes[..., [0, 1, 2, 1, 2, 3, 0, 3]].unflatten(-1, (4, 2)), motion)
    has_area = (boxes[..., 2:] > boxes[..., :2]).all(-1, keepdim=True)  # a turned line would gain one
    return torch.where(has_area, torch.cat([corners.amin(-2), corners.amax(-2)], -1), 0)


def _flipped(masks: TorchTensor, matrix: TorchTensor) -> TorchTensor:
    for row, dim in ((0, -1), (1, -2)):
        flips = (matrix[:, row, row] < 0).to(masks.device)
        if flips.any():
            masks = torch.where(flips[:, None, None, None], masks.flip(dim), masks)
    return masks


def _warped(masks: TorchTensor, matrix: TorchTensor, image_size: Sequence[int]) -> TorchTensor:
    """Under matrices in the image's pixels."""
    height, width = masks.shape[-2:]
    across, down = width / image_size[1], height / image_size[0]
    to_mask = matrix.new_tensor([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])
    own_matrix = to_mask @ matrix @ to_mask.inverse()
    warped = warp_affine(masks, own_matrix[:, :2].to(masks), (height, width), align_corners=True)
    unmoved = (matrix == torch.eye(3)).flatten(1).all(1).to(masks.device)
    return torch.where(unmoved[:, None, None, None], masks, warped)


def _pairs(flip_pairs: ArrayLike | None) -> NDArray[np.int64]:
    try:
        indices = np.array([] if flip_pairs is None else flip_pairs, np.int64).reshape(-1, 2)
    except (TypeError, ValueError):
        raise BadInputError(f"flip_pairs must be pairs of keypoint indices, not {flip_pairs!r}") from None
    both_ways = np.unique(np.concatenate([indices, indices[:, ::-1]]), axis=0)
    if indices.min(initial=0) < 0 or len(both_ways) != len(np.unique(indices)):
        raise BadInputError(f"flip_pairs must give each keypoint one partner, counted from 0, not {flip_pairs!r}")
    return indices


def build_kornia_pipeline(
    aug_config: Mapping[str, Mapping[str, Any] | None],
    resolution: int | None = None,
    with_masks: bool = False,
    include_keypoints: bool = False,
    flip_pairs: ArrayLike | None = None,
) -> Pipeline:
    """From an Albumentations-style dict of steps, applied in its order. ``resolution`` changes nothing.

    ``flip_pairs`` are the left and right keypoints that trade places in a horizontal flip; ``[]`` says that none do.
    """
    _require_kornia()
    if not isinstance(aug_config, Mapping):
        raise BadInputError(f"an augmentation config maps names to parameters; the names are {', '.join(steps.STEPS)}")
    config = {}
    for name, given in aug_config.items():
        parameters = {} if given is None else given
        steps.build_step(name, parameters)  # so that a mistake shows now, and not in a loader's worker
        if steps.probability(parameters) > 0:
            config[name] = copy.deepcopy(dict(parameters))
    if include_keypoints and flip_pairs is None and "HorizontalFlip" in config:
        raise BadInputError(
            "HorizontalFlip with keypoints needs flip_pairs, the left and right points that trade places; "
            "give [] if there are none"
        )
    return Pipeline(config, with_masks, include_keypoints, _pairs(flip_pairs))


def build_normalize(mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD) -> TorchModule:
    _require_kornia()
    return K.Normalize(torch.tensor(mean), torch.tensor(std))
