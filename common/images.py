"""C20: reading photos as people have them, resizing and normalising them, and drawing on them."""

import io
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from ttport.rules.errors import BadInputError

MAX_PIXELS = 150_000_000
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp"}
_COLOURS = ("#d62728", "#1f77b4", "#2ca02c", "#9467bd", "#e6550d", "#8c564b", "#c51b8a", "#00838f")


def sample_photo() -> Path:
    """Matplotlib's bundled portrait of Grace Hopper."""
    import matplotlib

    return Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")


def find_photos(paths: Iterable[Path]) -> list[Path]:
    """Files as given, and for a folder the photos directly inside it, by name. Each is listed once."""
    found: list[Path] = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
            continue
        inside = sorted(p for p in path.iterdir() if p.suffix.lower() in _SUFFIXES and not p.name.startswith("."))
        if not inside:
            raise BadInputError(f"{path} holds no photos")
        found += inside
    return list(dict.fromkeys(found))


def load_image(path: Path | str, contents: bytes | None = None) -> Image.Image:
    """The upright photo in 8-bit RGB, from the file or from its ``contents``. Transparency is laid over white."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(path if contents is None else io.BytesIO(contents)) as stored:
                if stored.width * stored.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                return _in_rgb(ImageOps.exif_transpose(stored))
    except Image.DecompressionBombError:
        raise BadInputError(f"{path} has more than {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise BadInputError(f"{path} is not an image, or not in a format that Pillow reads") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise BadInputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def _in_rgb(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def fit_size(size: tuple[int, int], shortest: int, longest: int) -> tuple[int, int]:
    """The size with the same proportions whose short side is ``shortest``, unless the long one would pass ``longest``.

    It rounds as transformers does.
    """
    short, long = sorted(size)
    exact = longest * short / long if long / short * shortest > longest else shortest
    if round(exact) == short:
        return size
    fitted = max(round(exact), 1), int(exact * long / short)
    return fitted if size[0] < size[1] else (fitted[1], fitted[0])


def stretch(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """8-bit ``[H, W, C]`` resized as OpenCV's default does: bilinear in fixed point, with no antialiasing."""

    def taps(size: int, wanted: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        source = ((np.arange(wanted) + 0.5) * (size / wanted) - 0.5).astype(np.float32)
        first = np.floor(source).astype(np.intp)
        return first.clip(0, size - 1), (first + 1).clip(0, size - 1), np.rint((source - first) * 2048).astype(np.int32)

    (above, below, down), (left, right, across) = taps(pixels.shape[0], height), taps(pixels.shape[1], width)
    across, total = across[:, None], np.array(2, np.int32)
    for rows, weight in ((pixels[above], 2048 - down), (pixels[below], down)):
        mixed = rows.take(left, 1) * (2048 - across) + rows.take(right, 1) * across
        total = total + ((mixed >> 4) * weight[:, None, None] >> 16)
    return (total >> 2).astype(np.uint8)


def interpolate(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """``[H, W, C]`` resized to float32 as torch's bilinear mode does, with no antialiasing."""
    for axis, wanted in enumerate((height, width)):
        size = pixels.shape[axis]
        source = ((np.arange(wanted) + 0.5) * (size / wanted) - 0.5).clip(0)
        first = source.astype(np.intp)
        share = (source - first).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        pixels = pixels.take(first, axis) * (1 - share) + pixels.take(first + 1, axis, mode="clip") * share
    return pixels


def normalize(pixels: np.ndarray | Image.Image, mean: Sequence[float], std: Sequence[float]) -> np.ndarray:
    """8-bit ``[..., 3]`` to float32 ``(pixels / 255 - mean) / std``."""
    result = np.multiply(np.asarray(pixels), 1 / (255 * np.array(std)), dtype=np.float32)
    result -= (np.array(mean) / std).astype(np.float32)
    return result


def draw_boxes(
    image: Image.Image, boxes: Sequence[Sequence[float]], captions: Sequence[str], classes: Sequence[int]
) -> Image.Image:
    """A copy with xyxy ``boxes`` on it, coloured by class. The first box is drawn on top."""
    drawn = image.copy()
    pen, line = ImageDraw.Draw(drawn), max(2, max(image.size) // 300)
    font = ImageFont.load_default(7 * line)
    for box, caption, label in reversed(list(zip(boxes, captions, classes, strict=True))):
        colour = _COLOURS[label % len(_COLOURS)]
        pen.rectangle(box, outline=colour, width=line)
        width, height = pen.textlength(caption, font) + 2 * line, 9 * line
        left, top = max(min(box[0], image.width - width), 0), max(box[1] - height, 0)
        pen.rectangle((left, top, left + width, top + height), fill=colour)
        pen.text((left + line, top), caption, "white", font)
    return drawn
