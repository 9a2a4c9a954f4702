"""Augmented copies of a user's photos, to test a port on more than it was given."""

import importlib.util
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ttport.common.augment import Pipeline, build_kornia_pipeline
from ttport.common.images import load_image
from ttport.rules.errors import BadInputError, MissingExtraError

_LONGEST_STEM = 200  # a file's name may have 255 bytes


def write_copies(photos: Sequence[Path], config: Path, copies: int, seed: int, folder: Path) -> Iterator[Path]:
    """Write ``copies`` of each readable photo into ``folder``. ``config`` is a JSON or YAML file of steps."""
    if not all(map(importlib.util.find_spec, ("torch", "yaml"))):
        raise MissingExtraError('--augment needs kornia: pip install ".[augment]"')
    pipeline = _read_pipeline(config)
    for number, photo in enumerate(photos):
        try:
            image = load_image(photo)
        except BadInputError:
            continue  # it is reported when the photo itself is verified
        own_folder = folder / str(number)  # photos may share a name
        own_folder.mkdir()
        for copy in range(1, copies + 1):
            (copys_seed,) = np.random.SeedSequence([seed, number, copy]).generate_state(1)
            path = own_folder / f"{photo.stem[:_LONGEST_STEM]}.copy{copy}.png"
            _augmented(image, pipeline, int(copys_seed)).save(path, compress_level=1)
            yield path


def _read_pipeline(config: Path) -> Pipeline:
    import yaml

    try:
        text = config.read_text("utf-8-sig")
        steps = json.loads(text) if config.suffix.lower() == ".json" else yaml.safe_load(text)
        return build_kornia_pipeline(steps)
    except (ValueError, yaml.YAMLError) as error:
        one_line = " ".join(str(error).split())
        raise BadInputError(f"{config}: {one_line}") from error


def _augmented(image: Image.Image, pipeline: Pipeline, seed: int) -> Image.Image:
    import torch

    batch = torch.tensor(np.asarray(image)).permute(2, 0, 1)[None] / 255
    no_boxes = torch.zeros(1, 0, 4)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        changed_batch = pipeline(batch, no_boxes)[0]
    pixels = changed_batch[0].permute(1, 2, 0) * 255
    return Image.fromarray(pixels.round().clamp(0, 255).byte().numpy())
