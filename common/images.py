"""C20: reading photos as people have them, resizing and normalising them, and drawing on them."""

import io
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps, UnidentifiedImageError

from ttport.common.jit import compiled
from ttport.rules.errors import BadInputError

Taps = tuple[np.ndarray, np.ndarray, np.ndarray]
MAX_PIXELS = 150_000_000
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_FORMATS = {"JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "JPEG2000", "PPM"}  # Pillow's names
_UNREAD_SUFFIXES = {".heic", ".heif", ".jxl", ".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2"}
_MOST_NAMED = 5
_COLOURS = ("#d62728", "#1f77b4", "#2ca02c", "#9467bd", "#e6550d", "#8c564b", "#c51b8a", "#00838f")


def sample_photo() -> Path:
    """Matplotlib's bundled portrait of Grace Hopper."""
    import matplotlib

    return Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")


def find_photos(paths: Iterable[Path]) -> list[Path]:
    """Files as given, and for a folder the photos directly inside it, by name. Each is listed once.

    A warning names whatever else a folder holds.
    """
    found: list[Path] = []
    for path in paths:
        found += _photos_in(path) if path.is_dir() else [path]
    return list(dict.fromkeys(found))


def _photos_in(folder: Path) -> list[Path]:
    photos, others = [], []
    for path in sorted(folder.iterdir()):
        if _is_photo(path):
            photos.append(path)
        else:
            others.append(repr(f"{path.name}/" if path.is_dir() else path.name))
    named = ", ".join(others[:_MOST_NAMED])
    if len(others) > _MOST_NAMED:
        named += f" and {len(others) - _MOST_NAMED} more"
    if not photos:
        raise BadInputError(f"{folder} holds no photos" + (f", only {named}" if others else ""))
    if others:
        warnings.warn(f"left out of {str(folder)!r}, as hidden, folders or not photos: {named}", stacklevel=3)
    return photos


def _is_photo(path: Path) -> bool:
    """By its suffix, so that a damaged photo is reported when it is read; or else by its contents."""
    if path.name.startswith(".") or (path.exists() and not path.is_file()):
        return False
    suffix = path.suffix.lower()
    if suffix in _UNREAD_SUFFIXES or Image.registered_extensions().get(suffix) in _FORMATS:
        return True
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            Image.open(path, formats=list(_FORMATS & Image.OPEN.keys())).close()
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
    return True


def load_image(path: Path | str, contents: bytes | None = None) -> Image.Image:
    """The upright photo in 8-bit RGB, from the file or from its ``contents``. Transparency is laid over white."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(path if contents is None else io.BytesIO(contents)) as stored:
                if stored.width * stored.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                return in_rgb(ImageOps.exif_transpose(stored))
    except Image.DecompressionBombError:
        raise BadInputError(f"{path} has more than {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        if (suffix := Path(path).suffix.lower()) in _UNREAD_SUFFIXES:
            raise BadInputError(f"{path}: Pillow does not read {suffix} photos; save it as JPEG or PNG") from None
        raise BadInputError(f"{path} is not an image, or not in a format that Pillow reads") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise BadInputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def in_rgb(image: Image.Image) -> Image.Image:
    """8-bit RGB, with transparency laid over white."""
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255
        deep = np.asarray(image)
        image = Image.fromarray(
            np.where(deep == image.info.get("transparency", -1), 255, np.rint(deep / 257)).astype(np.uint8)
        )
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


def _taps(size: int, wanted: int, channels: int, dtype: type) -> Taps:
    """For each new value along an axis: the old values before and after it, and its share of the second."""
    source: np.ndarray = ((np.arange(wanted) + 0.5) * (size / wanted) - 0.5).astype(dtype)
    first = np.floor(source)
    before, after = (np.add.outer(x.clip(0, size - 1) * channels, range(channels)).ravel() for x in (first, first + 1))
    return before.astype(np.uint32), after.astype(np.uint32), (source - first).astype(np.float32).repeat(channels)


def stretch(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """8-bit ``[H, W, C]`` resized as OpenCV's default does: bilinear in fixed point, with no antialiasing."""
    rows, columns = (
        _taps(len(pixels), height, 1, np.float32),
        _taps(pixels.shape[1], width, pixels.shape[2], np.float32),
    )
    return _in_fixed_point(pixels.reshape(len(pixels), -1), rows, columns).reshape(height, width, -1)


@compiled
def _in_fixed_point(pixels: np.ndarray, rows: Taps, columns: Taps) -> np.ndarray:
    left, right, across = columns[0], columns[1], np.rint(columns[2] * 2048).astype(np.int32)
    out = np.empty((len(rows[0]), len(left)), np.uint8)
    for y in range(len(out)):
        above, below, down = pixels[rows[0][y]], pixels[rows[1][y]], np.int32(np.rint(rows[2][y] * 2048))
        for x in range(len(left)):
            upper = above[left[x]] * (2048 - across[x]) + above[right[x]] * across[x]
            lower = below[left[x]] * (2048 - across[x]) + below[right[x]] * across[x]
            out[y, x] = ((upper >> 4) * (2048 - down) >> 16) + ((lower >> 4) * down >> 16) + 2 >> 2
    return out


def interpolate(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """``[H, W, C]`` resized to float32 as torch's bilinear mode does, with no antialiasing."""
    rows, columns = (
        _taps(len(pixels), height, 1, np.float64),
        _taps(pixels.shape[1], width, pixels.shape[2], np.float64),
    )
    return _in_float32(pixels.reshape(len(pixels), -1), rows, columns).reshape(height, width, -1)


@compiled
def _in_float32(pixels: np.ndarray, rows: Taps, columns: Taps) -> np.ndarray:
    (left, right, across), one = columns, np.float32(1)
    out, line = np.empty((len(rows[0]), len(left)), np.float32), np.empty(pixels.shape[1], np.float32)
    for y in range(len(out)):
        above, below, down = pixels[rows[0][y]], pixels[rows[1][y]], rows[2][y]
        for x in range(len(line)):
            line[x] = np.float32(above[x]) * (one - down) + np.float32(below[x]) * down
        for x in range(len(left)):
            out[y, x] = line[left[x]] * (one - across[x]) + line[right[x]] * across[x]
    return out


def normalize(pixels: np.ndarray | Image.Image, mean: Sequence[float], std: Sequence[float]) -> np.ndarray:
    """8-bit ``[..., 3]`` to float32 ``(pixels / 255 - mean) / std``."""
    pixels = np.asarray(pixels)
    row = pixels.shape[-2:]  # NumPy is slow on constants that repeat every three values
    scale, shift = (np.full(row, x, np.float32) for x in (1 / (255 * np.array(std)), np.array(mean) / std))
    result: np.ndarray = np.multiply(pixels, scale, dtype=np.float32)
    result -= shift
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
