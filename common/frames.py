"""Whatever a caller holds a photo in, as the upright RGB image that ports take."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from ttport.common.images import in_rgb
from ttport.rules.errors import BadInputError

Frame = Image.Image | NDArray[np.uint8]  # in any mode; or [H, W], or [H, W, C] in grey, RGB or RGBA


def as_photo(frame: Frame) -> Image.Image:
    """As ``load_image`` would give it from a file."""
    image = _from_array(frame) if isinstance(frame, np.ndarray) else frame
    if not isinstance(image, Image.Image):
        kind = type(frame).__name__
        raise BadInputError(f"a photo is a PIL image or a NumPy array, not a {kind}; images.load_image reads a file")
    if 0 in image.size:
        raise BadInputError("the photo has no pixels")
    try:
        if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            image = ImageOps.exif_transpose(image)
        return image if image.mode == "RGB" and not image.has_transparency_data else in_rgb(image)
    except (OSError, ValueError) as error:
        raise BadInputError(f"cannot read the photo: {error}") from error


def as_photos(batch: Iterable[Frame]) -> list[Image.Image]:
    if isinstance(batch, Image.Image) or (isinstance(batch, np.ndarray) and batch.ndim != 4):
        raise BadInputError("a batch is a list of photos, or an array [B, H, W, C]: put a single photo in a list")
    return [as_photo(frame) for frame in batch]


def _from_array(pixels: NDArray[np.uint8]) -> Image.Image:
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise BadInputError(
            f"a frame must be uint8 [H, W] or [H, W, 1, 3 or 4], not {pixels.dtype} {list(pixels.shape)}"
        )
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
