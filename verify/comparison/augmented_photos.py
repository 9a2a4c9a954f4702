"""Augmented copies of a user's photos, to test a port on more than it was given."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from ttport.common.augment import build_kornia_pipeline
from ttport.common.images import load_image
from ttport.rules.errors import BadInputError, MissingExtraError


def write_copies(photos: Sequence[Path], config: Path, copies: int, seed: int, folder: Path) -> Iterator[Path]:
    """Write ``copies`` of each readable photo into ``folder``. ``config`` is a JSON or YAML file of steps."""
    try:
        import torch
        import yaml
    except ImportError:
        raise MissingExtraError('--augment needs kornia: pip install ".[augment]"') from None
    try:
        text = config.read_text("utf-8-sig")
        steps = json.loads(text) if config.suffix.lower() == ".json" else yaml.safe_load(text)
        pipeline = build_kornia_pipeline(steps)
    except (ValueError, yaml.YAMLError) as error:
        raise BadInputError(f"{config}: {' '.join(str(error).split())}") from error
    for number, photo in enumerate(photos):
        try:
            pixels = torch.tensor(np.asarray(load_image(photo))).permute(2, 0, 1)[None] / 255
        except BadInputError:
            continue  # it is reported when the photo itself is verified
        (folder / str(number)).mkdir()
        for copy in range(1, copies + 1):
            with torch.random.fork_rng([]):
                torch.manual_seed(int(np.random.SeedSequence([seed, number, copy]).generate_state(1)[0]))
                changed = pipeline(pixels, torch.zeros(1, 0, 4))[0]
            path = folder / str(number) / f"{photo.stem[:200]}.copy{copy}.png"
            Image.fromarray((changed[0].permute(1, 2, 0) * 255).round().clamp(0, 255).byte().numpy()).save(
                path, compress_level=1
            )
            yield path
