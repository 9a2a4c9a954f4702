import os
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from ttport.rules.errors import TTPortError
from ttport.targets import resolve

ONNX_FILES = {"yolox": "yolox_nano.onnx", "deimv2": "deimv2_hgnetv2_atto_coco.onnx"}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and so would the children that tests send it to.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "mock: runs real ttnn on its mock device")
    config.addinivalue_line("markers", "sim: runs real ttnn on ttsim, for minutes")
    config.addinivalue_line("markers", "slow: runs only with --slow")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that take minutes")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("slow"):
        pytest.skip("needs --slow")
    for target in ("mock", "sim"):
        if item.get_closest_marker(target):
            try:
                resolve(target)
            except TTPortError as error:
                if target == "mock" and os.environ.get("CI"):
                    raise
                pytest.skip(str(error))


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("TTPORT_DATA"):
        pytest.skip("set TTPORT_DATA to the folder of test photos and weights")
    return Path(os.environ["TTPORT_DATA"])


@pytest.fixture(scope="session")
def photos(data):
    return sorted((data / "coco" / "images").iterdir())


@pytest.fixture(scope="session")
def face_weights(data):
    return {f"ultraface-{name}": str(data / "ssd" / f"ultraface-{name}-320") for name in ("slim", "rfb")}


@pytest.fixture(scope="session")
def rf_detr_weights(tmp_path_factory):
    from support import seeded_rf_detr

    return seeded_rf_detr.write(tmp_path_factory.mktemp("rf-detr"))


@pytest.fixture
def weights(model, request):
    """For a test with the parameter ``model``, a built-in port."""
    if model == "rf-detr":
        return request.getfixturevalue("rf_detr_weights")
    if model in ONNX_FILES:
        return str(request.getfixturevalue("data") / "onnx" / ONNX_FILES[model])
    return request.getfixturevalue("face_weights")[model] if "face" in model else None


@pytest.fixture(scope="module")
def device(tt_target, tt_device):
    """The target that --tt-target names, for tests that check values."""
    if not tt_target.has_values:
        pytest.skip("the mock device computes no values")
    return tt_device


@pytest.fixture
def rng():
    return np.random.default_rng(0)
