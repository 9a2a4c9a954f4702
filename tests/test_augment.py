import pytest
import torch

from ttport.common import augment
from ttport.common.augment import build_kornia_pipeline, build_normalize
from ttport.rules.errors import BadInputError

EVERYTHING = {name: {"p": 1} for name in ("HorizontalFlip", "VerticalFlip", "Rotate", "Affine", "ColorJitter")}
EVERYTHING |= {name: {"p": 1} for name in ("RandomBrightnessContrast", "GaussianBlur", "GaussNoise")}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_flip_maps_edges_to_edges_and_identity_changes_nothing():
    images, boxes = torch.rand(1, 3, 120, 640), torch.tensor([[[0.0, 0, 100, 100], [0.1, 0.1, 0.6, 0.9]]])
    flipped, moved = build_kornia_pipeline({"HorizontalFlip": {"p": 1}}, 640)(images, boxes)
    assert torch.equal(flipped, images.flip(-1))
    assert moved[0, 0].tolist() == [540, 0, 640, 100]
    for config in ({}, {name: {"p": 0} for name in EVERYTHING}):
        torch.testing.assert_close(build_kornia_pipeline(config, 640)(images, boxes), (images, boxes), rtol=0, atol=0)


@pytest.mark.parametrize("slots", [0, 3])
def test_no_box_appears(slots):
    pipeline = build_kornia_pipeline(EVERYTHING, 32, True, True, [(0, 1)])
    empty = torch.zeros(2, slots, 4), torch.zeros(2, slots, 32, 40), torch.zeros(2, slots, 2, 3)
    torch.testing.assert_close(pipeline(torch.rand(2, 3, 32, 40), *empty)[1:], empty)


def test_boxes_masks_and_keypoints_follow_the_pixels():
    config = {
        "HorizontalFlip": {},
        "VerticalFlip": {},
        "Rotate": {"limit": 40},
        "Affine": {"scale": (0.8, 1.2), "shear": 5, "translate_percent": 0.05},
    }
    images = torch.zeros(16, 3, 100, 140)
    images[..., 30:50, 50:80] = 1
    boxes, centres = torch.tensor([50.0, 30, 80, 50]).expand(16, 1, 4), torch.tensor([65.0, 40, 2]).expand(16, 1, 1, 3)
    images, boxes, masks, centres = build_kornia_pipeline(config, 100, True, True, [])(
        images, boxes, images[:, :1] > 0, centres
    )
    torch.testing.assert_close(masks, images[:, :1])
    for mask, box, centre in zip(masks[:, 0], boxes[:, 0], centres[:, 0, 0], strict=True):
        pixels = (mask > 0).nonzero().flip(-1) + 0.5
        torch.testing.assert_close(mask[mask > 0] @ pixels / mask.sum(), centre[:2], atol=0.05, rtol=0)
        torch.testing.assert_close(torch.cat([pixels.amin(0), pixels.amax(0)]), box, atol=1.5, rtol=0)


def test_left_and_right_keypoints_trade_places_or_flips_are_left_out():
    batch = (
        torch.rand(1, 3, 8, 10),
        torch.tensor([[[0.0, 0, 5, 5]]]),
        torch.tensor([[[[1.0, 2, 2], [3, 4, 1], [0, 0, 0]]]]),
    )
    flip = {"HorizontalFlip": {"p": 1}}
    flipped = build_kornia_pipeline(flip, 8, include_keypoints=True, flip_pairs=[(0, 1)])(*batch)
    assert flipped[2].tolist() == [[[[7, 4, 1], [9, 2, 2], [0, 0, 0]]]]
    with pytest.warns(UserWarning, match="flip_pairs"):
        torch.testing.assert_close(build_kornia_pipeline(flip, 8, include_keypoints=True)(*batch), batch)


def test_ranges_are_sampled_and_scalars_are_not():
    def run(name, images, **parameters):
        return build_kornia_pipeline({name: {"p": 1, **parameters}}, 64)(
            images, torch.tensor([10.0, 10, 20, 20]).expand(40, 1, 4)
        )

    grey, dot = torch.full((40, 3, 50, 50), 0.5), torch.zeros(40, 3, 15, 15)
    dot[..., 7, 7] = 1
    deviations = run("GaussNoise", grey, std_range=(0.01, 0.05))[0].std((1, 2, 3))
    assert 0.009 < deviations.min() < 0.02 < 0.04 < deviations.max() < 0.052
    assert (run("GaussNoise", grey, std_range=0.03)[0].std((1, 2, 3)) - 0.03).abs().max() < 0.002
    assert set((run("GaussianBlur", dot, blur_limit=(3, 6), sigma=2)[0][:, 0, 7] > 1e-6).sum(1).tolist()) == {3, 5, 7}
    shifts = run("Affine", grey, rotate=0, translate_percent=(0.1, 0.2))[1][..., :2] - 10
    assert 4.99 < shifts.min() < 6 < 9 < shifts.max() < 10.01
    brightness = run("RandomBrightnessContrast", grey, brightness_limit=[0.2], contrast_limit=0)[0].mean((1, 2, 3))
    assert 0.399 < brightness.min() < 0.45 < 0.55 < brightness.max() < 0.601


@pytest.mark.parametrize(
    ("config", "listed"),
    [
        ({"Sharpen": {}}, "GaussNoise"),
        ({"Rotate": {"angle": 3}}, "limit"),
        ({"Rotate": {"p": 2}}, "probability"),
        ({"Rotate": {"limit": (9, 1)}}, "rising"),
    ],
)
def test_a_wrong_config_lists_what_is_right(config, listed):
    with pytest.raises(BadInputError, match=listed):
        build_kornia_pipeline(config, 64)


def test_normalize_and_the_missing_extra(monkeypatch):
    torch.testing.assert_close(
        build_normalize()(torch.ones(1, 3, 1, 1)).flatten(), torch.tensor([0.515 / 0.229, 0.544 / 0.224, 0.594 / 0.225])
    )
    monkeypatch.setattr(augment, "K", None)
    with pytest.raises(ImportError, match=r"\[augment\]"):
        build_normalize()
