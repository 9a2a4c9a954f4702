"""The steps of C19's pipelines: their names, their parameters, and the kornia calls behind them."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ttport.common.kinds import TorchTensor
from ttport.rules.errors import BadInputError

try:
    import kornia.augmentation as K
    import torch
    from kornia.filters import gaussian_blur2d
except ImportError:  # augment names the extra to install before any step is built
    K = torch = None

Range = tuple[float, float]
KorniaStep: TypeAlias = Any  # a module, or a function that stands in for one
Step = Callable[[TorchTensor], TorchTensor]
MAX_BLUR = 999  # pixels across a kernel
_NO_BLUR = 1e-3  # a sigma that leaves the image as it is; at zero the kernel would be NaN


def _range(value: object, around: float | None = None) -> Range:
    """A pair, or one value: just that, or that far on either side of ``around``."""
    values = np.asarray(value, float).ravel().tolist()
    if len(values) not in (1, 2) or not np.isfinite(values).all() or values[0] > values[-1]:
        raise ValueError(f"{value!r} is not a finite number or a rising pair")
    if len(values) == 1 and around is not None:
        return around - abs(values[0]), around + abs(values[0])
    return values[0], values[-1]


def _factors(limit: object) -> Range:
    low, high = _range(limit, 0)
    return max(1 + low, 0), max(1 + high, 0)


def _uniform(span: Range, *shape: int) -> TorchTensor:
    return span[0] + (span[1] - span[0]) * torch.rand(shape)


def _rotate(p: float, limit: object = 15) -> KorniaStep:
    return K.RandomRotation(_range(limit, 0), p=p)


def _affine(
    p: float, rotate: object = (-15, 15), translate_percent: object = 0, scale: object = 1, shear: object = 0
) -> KorniaStep:
    shifts, scales = _range(translate_percent, 0), _range(scale)
    if scales[0] <= 0:
        raise ValueError(f"the scale must be above 0, not {scale!r}")
    # Only with align_corners does kornia's warp move pixels by the matrix that moves the boxes.
    step = K.RandomAffine(_range(rotate, 0), scale=scales, shear=_range(shear, 0), align_corners=True, p=p)
    symmetric = step.generate_parameters

    def with_signed_shifts(shape: Sequence[int]) -> dict[str, TorchTensor]:
        sides = torch.tensor([shape[-1], shape[-2]])
        return {**symmetric(shape), "translations": _uniform(shifts, shape[0], 2) * sides}

    step.generate_parameters = with_signed_shifts
    return step


def _color_jitter(
    p: float, brightness: object = 0, contrast: object = 0, saturation: object = 0, hue: object = 0
) -> KorniaStep:
    spans = [_range(amount, 1) for amount in (brightness, contrast, saturation)]
    return K.ColorJitter(*((max(low, 0), high) for low, high in spans), _range(hue, 0), p=p)


def _brightness_contrast(p: float, brightness_limit: object = 0.2, contrast_limit: object = 0.2) -> KorniaStep:
    return K.ColorJitter(_factors(brightness_limit), _factors(contrast_limit), p=p)


def _blur(p: float, blur_limit: object = 3, sigma: object = (0.1, 2.0)) -> Step:
    smallest, largest = (max(math.ceil(size) | 1, 3) for size in _range(blur_limit))
    sigmas = _range(sigma)
    if sigmas[0] < 0 or sigmas[1] == 0:
        raise ValueError(f"sigma must be above 0, not {sigma!r}")
    if largest > MAX_BLUR:
        raise ValueError(f"blur_limit is over {MAX_BLUR}")

    def blur(image: TorchTensor) -> TorchTensor:
        size = 2 * int(torch.randint(smallest // 2, largest // 2 + 1, ())) + 1
        deviation = max(float(_uniform(sigmas)), _NO_BLUR)
        can_reflect = size // 2 < min(image.shape[-2:])
        return gaussian_blur2d(image, size, (deviation, deviation), "reflect" if can_reflect else "replicate")

    return _per_image(p, blur)


def _noise(p: float, std_range: object = (0.01, 0.05)) -> Step:
    """kornia's own takes one fixed deviation."""
    span = _range(std_range)
    if span[0] < 0:
        raise ValueError("a deviation cannot be negative")
    return _per_image(p, lambda image: (image + torch.randn_like(image) * float(_uniform(span))).clamp(0, 1))


def _per_image(p: float, change: Step) -> Step:
    return lambda images: torch.cat([change(image) if torch.rand(()) < p else image for image in images.split(1)])


STEPS: dict[str, Callable[..., KorniaStep]] = {
    "HorizontalFlip": lambda p: K.RandomHorizontalFlip(p=p),
    "VerticalFlip": lambda p: K.RandomVerticalFlip(p=p),
    "Rotate": _rotate,
    "Affine": _affine,
    "ColorJitter": _color_jitter,
    "RandomBrightnessContrast": _brightness_contrast,
    "GaussianBlur": _blur,
    "GaussNoise": _noise,
}
FLIPS = ("HorizontalFlip", "VerticalFlip")
WARPS = ("Rotate", "Affine")
JITTERS = ("ColorJitter", "RandomBrightnessContrast")
CLAMPING = (*JITTERS, "GaussNoise")  # these limit pixels to 0..1


def probability(parameters: Mapping[str, Any]) -> float:
    p = float(parameters.get("p", 0.5))
    if not 0 <= p <= 1:
        raise ValueError(f"p={p} is not a probability")
    return p


def build_step(name: str, parameters: object) -> KorniaStep:
    """A ``Step``. After a call, a flip or a warp holds each image's motion in ``transform_matrix``."""
    if name not in STEPS:
        raise BadInputError(f"unknown augmentation {name!r}; the known ones are {', '.join(STEPS)}")
    known = list(inspect.signature(STEPS[name]).parameters)
    if not isinstance(parameters, Mapping) or parameters.keys() - set(known):
        raise BadInputError(f"{name} got {parameters!r}; its parameters are {', '.join(known)}")
    try:
        return STEPS[name](**{**parameters, "p": probability(parameters)})
    except (TypeError, ValueError) as error:
        raise BadInputError(f"{name}: {error}") from error
