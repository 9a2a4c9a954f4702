"""C19: augmenting a batch of images with its boxes, masks and keypoints, through kornia.

Images are float ``[B, 3, H, W]`` in 0..1. Coordinates are COCO's: pixel ``i`` spans ``i`` to ``i + 1``.
"""

import inspect
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ttport.common.images import IMAGENET_MEAN, IMAGENET_STD
from ttport.rules.errors import BadInputError, MissingExtraError

try:
    import kornia.augmentation as K
    import torch
except ImportError:
    K = torch = None

Range = tuple[float, float]


def _require_kornia() -> None:
    if K is None:
        raise MissingExtraError('augmentation needs kornia: pip install ".[augment]"')


def _range(value: Any, around: float | None = None) -> Range:
    """A pair, or one value: just that, or that far on either side of ``around``."""
    values = np.asarray(value, float).ravel().tolist()
    if len(values) == 1:
        return (values[0], values[0]) if around is None else (around - abs(values[0]), around + abs(values[0]))
    if len(values) != 2 or not values[0] <= values[1]:
        raise ValueError(f"{value!r} is not a number or a rising pair")
    return values[0], values[1]


def _factors(limit: Any) -> Range:
    low, high = _range(limit, 0)
    return max(1 + low, 0), max(1 + high, 0)


def _uniform(span: Range, *shape: int) -> Any:
    return span[0] + (span[1] - span[0]) * torch.rand(shape)


def _rotate(p: float, limit: Any = 15) -> Any:
    return K.RandomRotation(_range(limit, 0), p=p)


def _affine(p: float, rotate: Any = (-15, 15), translate_percent: Any = 0, scale: Any = 1, shear: Any = 0) -> Any:
    shifts = _range(translate_percent, 0)

    class Affine(K.RandomAffine):
        def generate_parameters(self, shape: Sequence[int]) -> dict[str, Any]:
            """kornia's own shifts are always symmetric."""
            sides = torch.tensor([shape[-1], shape[-2]])
            return {**super().generate_parameters(shape), "translations": _uniform(shifts, shape[0], 2) * sides}

    # Only with align_corners does kornia's warp move pixels by the matrix that moves the boxes.
    return Affine(_range(rotate, 0), scale=_range(scale), shear=_range(shear, 0), align_corners=True, p=p)


def _color_jitter(p: float, brightness: Any = 0, contrast: Any = 0, saturation: Any = 0, hue: Any = 0) -> Any:
    spans = [_range(amount, 1) for amount in (brightness, contrast, saturation)]
    return K.ColorJitter(*((max(low, 0), high) for low, high in spans), _range(hue, 0), p=p)


def _brightness_contrast(p: float, brightness_limit: Any = 0.2, contrast_limit: Any = 0.2) -> Any:
    return K.ColorJitter(_factors(brightness_limit), _factors(contrast_limit), p=p)


def _blur(p: float, blur_limit: Any = 3, sigma: Any = (0.1, 2.0)) -> Any:
    smallest, largest = (max(math.ceil(size) | 1, 3) for size in _range(blur_limit))
    choices = [K.RandomGaussianBlur((size, size), _range(sigma), p=1.0) for size in range(smallest, largest + 1, 2)]
    return _per_image(p, lambda image: choices[int(torch.randint(len(choices), ()))](image))


def _noise(p: float, std_range: Any = (0.01, 0.05)) -> Any:
    """kornia's own takes one fixed deviation."""
    span = _range(std_range)
    if span[0] < 0:
        raise ValueError("a deviation cannot be negative")
    return _per_image(p, lambda image: (image + torch.randn_like(image) * float(_uniform(span))).clamp(0, 1))


def _per_image(p: float, change: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda images: torch.cat([change(image) if torch.rand(()) < p else image for image in images.split(1)])


_STEPS: dict[str, Callable[..., Any]] = {
    "HorizontalFlip": lambda p: K.RandomHorizontalFlip(p=p),
    "VerticalFlip": lambda p: K.RandomVerticalFlip(p=p),
    "Rotate": _rotate,
    "Affine": _affine,
    "ColorJitter": _color_jitter,
    "RandomBrightnessContrast": _brightness_contrast,
    "GaussianBlur": _blur,
    "GaussNoise": _noise,
}


def _step(name: str, parameters: Any) -> Any:
    if name not in _STEPS:
        raise BadInputError(f"unknown augmentation {name!r}; the known ones are {', '.join(_STEPS)}")
    known = list(inspect.signature(_STEPS[name]).parameters)
    if not isinstance(parameters, Mapping) or parameters.keys() - set(known):
        raise BadInputError(f"{name} got {parameters!r}; its parameters are {', '.join(known)}")
    try:
        p = float(parameters.get("p", 0.5))
        if not 0 <= p <= 1:
            raise ValueError(f"p={p} is not a probability")
        return _STEPS[name](**{**parameters, "p": p})
    except (TypeError, ValueError) as error:
        raise BadInputError(f"{name}: {error}") from error


class Pipeline:
    """Call it as ``pipeline(images, boxes[, masks][, keypoints])``. It returns the same, augmented.

    Boxes are xyxy ``[B, N, 4]``, masks ``[B, N, H, W]``, and keypoints ``[B, N, K, 3]``, or ``[..., 2]`` without flags.
    """

    def __init__(self, steps: list[Any], with_masks: bool, with_keypoints: bool, flip_pairs: np.ndarray) -> None:
        self.steps, self.flip_pairs = steps, flip_pairs
        self.with_masks, self.with_keypoints = with_masks, with_keypoints

    def __call__(self, images: Any, boxes: Any, *others: Any) -> tuple[Any, ...]:
        wanted = ["masks"] * self.with_masks + ["keypoints"] * self.with_keypoints
        if len(others) != len(wanted) or images.ndim != 4 or boxes.ndim != 3 or boxes.shape[::2] != (len(images), 4):
            raise BadInputError(f"this pipeline takes {', '.join(['images [B, 3, H, W]', 'boxes [B, N, 4]', *wanted])}")
        extras = dict(zip(wanted, others, strict=True))
        motion = torch.eye(3, dtype=torch.float64).repeat(len(images), 1, 1)
        mirrored = torch.zeros(len(images), dtype=torch.bool)
        for step in self.steps if len(images) else ():
            images = step(images)
            if not isinstance(step, K.GeometricAugmentationBase2D):
                continue
            matrix = step.transform_matrix.cpu().double()
            motion = matrix @ motion
            if isinstance(step, K.RandomHorizontalFlip):
                mirrored ^= matrix[:, 0, 0] < 0
            if self.with_masks and extras["masks"].numel():
                extras["masks"] = step(extras["masks"].to(images.dtype), params=step._params)
        if self.with_keypoints:
            extras["keypoints"] = self._moved_keypoints(extras["keypoints"], boxes.shape[1], motion, mirrored)
        corners = _moved(boxes[..., [0, 1, 2, 1, 2, 3, 0, 3]].unflatten(-1, (4, 2)), motion)
        has_area = (boxes[..., 2:] > boxes[..., :2]).all(-1, keepdim=True)  # a turned line would gain one
        return images, torch.cat([corners.amin(-2), corners.amax(-2)], -1) * has_area, *extras.values()

    def _moved_keypoints(self, keypoints: Any, slots: int, motion: Any, mirrored: Any) -> Any:
        if not keypoints.numel():
            return keypoints
        points = keypoints.reshape(len(keypoints), slots, -1, keypoints.shape[-1])
        if self.flip_pairs.max(initial=0) >= points.shape[2]:
            raise BadInputError(f"flip_pairs names keypoint {self.flip_pairs.max()}, but there are {points.shape[2]}")
        labelled = (points[..., 2:] > 0).all(-1, keepdim=True)
        points = torch.cat(
            [torch.where(labelled, _moved(points[..., :2], motion), points[..., :2]), points[..., 2:]], -1
        )
        partners = np.arange(points.shape[2])
        partners[self.flip_pairs] = self.flip_pairs[:, ::-1]
        swapped = points[:, :, partners.tolist()]
        return torch.where(mirrored.to(points.device)[:, None, None, None], swapped, points).reshape(keypoints.shape)


def _moved(points: Any, motion: Any) -> Any:
    """``[B, N, K, 2]`` under kornia's matrices, which put pixel centres at whole numbers."""
    linear = motion[:, :2, :2]
    shift = motion[:, :2, 2] + 0.5 - linear.sum(-1) / 2
    points = points if points.is_floating_point() else points.float()
    linear, shift = linear.to(points)[:, None, None], shift.to(points)[:, None, None]
    return (linear * points[..., None, :]).sum(-1) + shift


def build_kornia_pipeline(
    aug_config: Mapping[str, Any],
    resolution: int | None = None,
    with_masks: bool = False,
    include_keypoints: bool = False,
    flip_pairs: Sequence[Any] | None = None,
) -> Pipeline:
    """From an Albumentations-style dict of steps, applied in its order. ``resolution`` changes nothing.

    ``flip_pairs`` are the left and right keypoints that trade places in a horizontal flip.
    """
    _require_kornia()
    if not isinstance(aug_config, Mapping):
        raise BadInputError(f"an augmentation config maps names to parameters; the names are {', '.join(_STEPS)}")
    steps = {name: _step(name, {} if parameters is None else parameters) for name, parameters in aug_config.items()}
    if include_keypoints and flip_pairs is None and steps.pop("HorizontalFlip", None) is not None:
        warnings.warn(
            "HorizontalFlip is left out: without flip_pairs it would swap left and right keypoints", stacklevel=2
        )
    pairs = np.array([] if flip_pairs is None else flip_pairs, np.int64).reshape(-1, 2)
    return Pipeline(list(steps.values()), with_masks, include_keypoints, pairs)


def build_normalize(mean: Sequence[float] = IMAGENET_MEAN, std: Sequence[float] = IMAGENET_STD) -> Any:
    _require_kornia()
    return K.Normalize(torch.tensor(mean), torch.tensor(std))
