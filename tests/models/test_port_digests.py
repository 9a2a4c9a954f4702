"""Each port's output bits on a small fixed input. Change a digest only after the simulator has given the new one."""

import hashlib

import numpy as np
import pytest
from PIL import Image

from ttport.models import load_port
from ttport.models.run import Session
from ttport.targets import open_device
from ttport.targets.child import in_child

# As a p150 with ttnn 0.76.0: the port's size, and the digest.
DIGESTS = {
    "detr": (96, "fd979cad19bef16b"),
    "ultraface-slim": (None, "0dd027b85a00f7a4"),
    "ultraface-rfb": (None, "5c3935505fe724f6"),
    "rf-detr": (112, "a9628876f13dc1cd"),
    "yolox": (None, "795fa5c7028fcd36"),
    "deimv2": (None, "9ac21a2f457245c6"),
}


def picture():
    """Made of integers alone, so that no image library's version changes it."""
    rows, columns = np.indices((240, 320))
    noise = np.random.RandomState(0).randint(0, 32, (240, 320, 3))
    waves = np.stack([rows * 3 + columns, rows * columns // 97, columns * 5 - rows], -1) % 224
    return Image.fromarray((waves + noise).astype(np.uint8))


def output_digest(target, model, weights):
    port = load_port(model, weights, DIGESTS[model][0])
    result = Session(port, open_device(target, board="p150", release="0.76.0"), stages=True)(picture())
    digest = hashlib.sha256()
    for name, values in sorted({**result.stages, **result.outputs}.items()):
        digest.update(f"{name} {values.shape}".encode() + values.tobytes())
    yield digest.hexdigest()[:16]


@pytest.mark.parametrize("model", DIGESTS)
def test_the_emulator_gives_the_recorded_bits(model, weights):
    assert list(output_digest("emulator", model, weights)) == [DIGESTS[model][1]]


@pytest.mark.sim
@pytest.mark.parametrize("model", DIGESTS)
def test_the_simulator_gives_the_recorded_bits(model, weights):
    assert list(in_child(output_digest, "sim", model, weights)) == [DIGESTS[model][1]]
