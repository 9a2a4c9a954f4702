import pickle
from concurrent.futures import ThreadPoolExecutor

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


def test_left_and_right_keypoints_trade_places_and_need_their_pairs():
    batch = (
        torch.rand(1, 3, 8, 10),
        torch.tensor([[[0.0, 0, 5, 5]]]),
        torch.tensor([[[[1.0, 2, 2], [3, 4, 1], [0, 0, 0]]]]),
    )
    flip = {"HorizontalFlip": {"p": 1}}
    flipped = build_kornia_pipeline(flip, 8, include_keypoints=True, flip_pairs=[(0, 1)])(*batch)
    assert flipped[2].tolist() == [[[[7, 4, 1], [9, 2, 2], [0, 0, 0]]]]
    unpaired = build_kornia_pipeline(flip, 8, include_keypoints=True, flip_pairs=[])(*batch)
    assert unpaired[2].tolist() == [[[[9, 2, 2], [7, 4, 1], [0, 0, 0]]]]
    for pairs in (None, [(0, 1), (1, 2)], [(0, -1)], [0, 1, 2]):
        with pytest.raises(BadInputError, match="flip_pairs"):
            build_kornia_pipeline(flip, 8, include_keypoints=True, flip_pairs=pairs)


@pytest.mark.parametrize("size", [(32, 32), (16, 128)])
def test_masks_of_another_size_stay_on_their_boxes(size):
    masks, (down, across) = torch.zeros(8, 1, *size), (side // 16 for side in size)
    masks[..., 4 * down : 8 * down, 4 * across : 8 * across] = 1
    batch = torch.rand(8, 3, 64, 64), torch.tensor([16.0, 16, 32, 32]).expand(8, 1, 4), masks
    shift = {"Affine": {"p": 1, "rotate": 0, "translate_percent": (0.25, 0.25)}}
    shifted = build_kornia_pipeline(shift, with_masks=True)(*batch)[2]
    torch.testing.assert_close(shifted, masks.roll((4 * down, 4 * across), (2, 3)), atol=1e-4, rtol=0)
    turns = {"HorizontalFlip": {}, "VerticalFlip": {}, "Rotate": {"limit": 60}}
    _, boxes, turned = build_kornia_pipeline(turns, with_masks=True)(*batch)
    for box, mask in zip(boxes[:, 0], turned[:, 0], strict=True):
        pixels = ((mask > 0).nonzero() + 0.5) * 64 / torch.tensor(size)
        centre = (mask[mask > 0] @ pixels / mask.sum()).flip(0)
        torch.testing.assert_close(centre, (box[:2] + box[2:]) / 2, atol=0.2, rtol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_low_precision_moves_no_box(dtype):
    images, boxes = torch.rand(1, 3, 4, 4100).to(dtype), torch.tensor([[[100.0, 0, 111, 4]]])
    flip = build_kornia_pipeline({"HorizontalFlip": {"p": 1}}, include_keypoints=True, flip_pairs=[])
    for given in (boxes, boxes.to(dtype)):
        flipped, moved, points = flip(images, given, given.reshape(1, 1, 2, 2))
        assert (moved.tolist(), points.tolist()) == ([[[3989, 0, 4000, 4]]], [[[[4000, 0], [3989, 4]]]])
        torch.testing.assert_close(flipped, images.flip(-1), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("images", "keypoints", "cause"),
    [
        (torch.zeros(1, 8, 9, 3), torch.zeros(1, 1, 2, 3), "channels first"),
        (torch.zeros(1, 3, 8, 9), torch.zeros(1, 1, 6), r"\[1, 1, K, 2 or 3\]"),
        (torch.zeros(1, 3, 8, 9), torch.zeros(1, 2, 2, 3), r"\[1, 1, K, 2 or 3\]"),
        (torch.full((1, 3, 8, 9), 200.0), torch.zeros(1, 1, 2, 3), "pixels in 0..1"),
        (torch.full((1, 3, 8, 9), -2.0), torch.zeros(1, 1, 2, 3), "pixels in 0..1"),
        (torch.zeros(1, 3, 8, 9).byte(), torch.zeros(1, 1, 2, 3), "divide them by 255"),
        (torch.zeros(1, 3, 8, 9).numpy(), torch.zeros(1, 1, 2, 3), "torch tensors"),
    ],
)
def test_a_batch_in_another_form_is_refused(images, keypoints, cause):
    pipeline = build_kornia_pipeline({"VerticalFlip": {}, "GaussNoise": {}}, include_keypoints=True)
    with pytest.raises(BadInputError, match=cause):
        pipeline(images, torch.ones(1, 1, 4), keypoints)


def test_threads_can_share_a_pipeline():
    pipeline, images = build_kornia_pipeline({"HorizontalFlip": {}}), torch.zeros(4, 3, 64, 64)
    images[..., :8] = 1

    def boxes_follow(_):
        flipped, boxes = pipeline(images, torch.tensor([0.0, 0, 8, 64]).expand(4, 1, 4))
        return torch.equal(flipped[:, 0, 0, 0] == 1, boxes[:, 0, 0] == 0)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(boxes_follow, range(300)))


def test_a_pipeline_pickles_and_keeps_no_callers_config():
    config = {**EVERYTHING, "Rotate": {"p": 1, "limit": [5, 10]}}
    pipeline, batch = build_kornia_pipeline(config), (torch.rand(2, 3, 16, 16), torch.rand(2, 1, 4).cumsum(-1))
    copy, results = pickle.loads(pickle.dumps(pipeline)), []
    config["Rotate"]["limit"][1] = 90
    for each in (pipeline, copy):
        torch.manual_seed(1)
        results.append(each(*batch))
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_a_blur_may_be_wider_than_the_photo():
    images = torch.rand(4, 3, 2, 5)
    blur = build_kornia_pipeline({"GaussianBlur": {"p": 1, "blur_limit": 21, "sigma": (0, 3)}})
    blurred = blur(images, torch.zeros(4, 0, 4))[0]
    assert images.min() <= blurred.min() < blurred.max() <= images.max()
    assert blurred.std() < images.std()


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
        ({"Rotate": {"limit": float("nan")}}, "finite"),
        ({"Affine": {"scale": 0}}, "above 0"),
        ({"GaussianBlur": {"sigma": 0}}, "above 0"),
        ({"GaussianBlur": {"sigma": (-1, 1)}}, "above 0"),
        ({"GaussianBlur": {"blur_limit": 10**9}}, "over 999"),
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
