import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, features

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
        ("RGBA", "WEBP"),
    ],
)
def test_every_kind_of_file_gives_the_same_pixels(mode, suffix, tmp_path, rng):
    grey = rng.integers(0, 256, (5, 7), np.uint8)
    stored = Image.fromarray(grey.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(grey).convert(mode)
    stored.save(path := tmp_path / f"café 1.{suffix}", lossless=True)
    np.testing.assert_array_equal(load_image(path), np.dstack([grey] * 3))


@pytest.mark.parametrize("mode", ["L", "CMYK"])
def test_a_jpeg_in_another_colour_space(mode, tmp_path):
    grey = load_image(images.sample_photo()).convert("L")
    grey.convert(mode).save(path := tmp_path / "photo.JPEG", quality=98)
    assert np.abs(np.asarray(load_image(path), int) - np.asarray(grey)[..., None]).mean() < 1


@pytest.mark.parametrize(("mode", "clear"), [("RGBA", None), ("LA", None), ("P", 0), ("L", 0), ("I;16", 0)])
def test_what_is_transparent_becomes_white(mode, clear, tmp_path):
    Image.new(mode, (1, 1)).save(path := tmp_path / "dot.png", **({} if clear is None else {"transparency": clear}))
    assert load_image(path).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_16_bit_colour(suffix, tmp_path, rng):
    pixels = rng.integers(0, 256, (5, 7, 3), np.uint8)
    cv2.imwrite(path := str(tmp_path / f"deep.{suffix}"), pixels[..., ::-1].astype(np.uint16) * 257)
    np.testing.assert_array_equal(load_image(path), pixels)


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
def test_other_formats_come_upright_too(suffix, tmp_path, rng):
    pixels, exif = rng.integers(0, 256, (5, 7, 3), np.uint8), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(pixels)).save(path := tmp_path / f"turned.{suffix}", exif=exif, lossless=True)
    np.testing.assert_array_equal(load_image(path), pixels)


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


@given(*[st.integers(1, 90)] * 4)
def test_interpolate_is_torchs(rows, columns, height, width):
    pixels = np.random.default_rng(0).integers(0, 256, (rows, columns, 3), np.uint8)
    expected = torch.nn.functional.interpolate(torch.tensor(pixels.T)[None].double(), (width, height), mode="bilinear")
    np.testing.assert_allclose(images.interpolate(pixels, height, width), expected[0].numpy().T, atol=1e-4)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "results.json").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("results.json", "old")]


def test_everything_in_a_folder_is_run_or_named(tmp_path):
    grey = Image.new("RGB", (8, 8), "grey")
    readable = {"a.gif": "GIF", "b.jfif": "JPEG", "c.JPE": "JPEG", "no suffix": "PNG", "odd.dat": "JPEG"}
    if features.check("avif"):
        readable["d.avif"] = "AVIF"
    for name, kind in {**readable, ".hidden.jpg": "JPEG"}.items():
        grey.save(tmp_path / name, kind)
    (tmp_path / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    (tmp_path / "lost.jpg").symlink_to("nowhere")
    (tmp_path / "notes\n.txt").write_text("text")
    (tmp_path / "more.jpg").mkdir()
    with pytest.warns(UserWarning, match=r"left out of .*: '.hidden.jpg', 'more.jpg/', 'notes\\n.txt'$"):
        found = images.find_photos([tmp_path])
    assert {path.name for path in found} == {*readable, "phone.HEIC", "lost.jpg"}
    assert all(load_image(tmp_path / name).size == (8, 8) for name in readable)
    with pytest.raises(BadInputError, match=r"phone.HEIC.*save it as JPEG"):
        load_image(tmp_path / "phone.HEIC")
