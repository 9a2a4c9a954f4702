import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ttport.common import images
from ttport.common.files import atomic_write
from ttport.common.images import load_image, stretch
from ttport.rules.errors import BadInputError


def test_all_eight_orientations_come_upright(data):
    upright, *others = (np.asarray(load_image(data / "exif" / f"Landscape_{n}.jpg"), int) for n in range(1, 9))
    assert all(np.abs(other - upright).mean() < 4 for other in others)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("L", "png"),
        ("P", "png"),
        ("RGBA", "png"),
        ("LA", "png"),
        ("CMYK", "tiff"),
        ("I;16", "png"),
        ("I;16", "TIF"),
        ("RGB", "webp"),
    ],
)
def test_every_kind_of_file_gives_the_same_pixels(mode, suffix, tmp_path, rng):
    grey = rng.integers(0, 256, (5, 7), np.uint8)
    stored = Image.fromarray(grey.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(grey).convert(mode)
    stored.save(path := tmp_path / f"café 1.{suffix}", lossless=True)
    np.testing.assert_array_equal(load_image(path), np.dstack([grey] * 3))


def test_bad_photos_are_named(tmp_path, monkeypatch):
    (tmp_path / "cut.jpg").write_bytes(images.sample_photo().read_bytes()[:9000])
    (tmp_path / "text.png").write_text("hello")
    for name, cause in (("cut.jpg", "truncated"), ("text.png", "not an image"), ("none.png", "No such file")):
        with pytest.raises(BadInputError, match=f"{name}.*{cause}"):
            load_image(tmp_path / name)
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    with pytest.raises(BadInputError, match="more than 1,000 pixels"):
        load_image(images.sample_photo())


@given(st.sampled_from([(480, 640), (240, 320), (1, 1)]) | st.tuples(st.integers(1, 700), st.integers(1, 700)))
def test_stretch_is_opencvs_resize(shape):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    np.testing.assert_array_equal(stretch(pixels, 240, 320), cv2.resize(pixels, (320, 240)))


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "results.json").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("results.json", "old")]
