"""YOLOX and DEIMv2 against ONNX Runtime, and every port's fast plan, on COCO's photos."""

import re

import pytest
from support.command_line import in_process

from ttport.models import PORTS

NEAR_TIES = pytest.mark.xfail(reason="which of two queries wins an object turns on the last bits of their scores")


def share_matched(model, weights, photos, *options):
    given = ["--weights", weights] if weights else []
    verdict = in_process("verify", model, *photos, *given, "--target=emulator", *options).stdout
    print(verdict)
    return float(re.search(r"expected \(([\d.]+)%\)", verdict)[1])


@pytest.mark.parametrize("model", ["yolox", "deimv2"])
def test_a_few_photos_pass(model, weights, photos):
    run = in_process("verify", model, *photos[:3], "--weights", weights, "--target=emulator")
    assert run.exit_code == 0, run.stdout


@pytest.mark.slow
@pytest.mark.parametrize("model", ["yolox", pytest.param("deimv2", marks=NEAR_TIES)])
def test_agreement_on_all_the_photos(model, weights, photos):
    assert share_matched(model, weights, photos) >= 99


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [model for model in PORTS if model != "rf-detr"]
)  # its seeded heads detect nothing real
def test_agreement_of_a_fast_plan(model, weights, photos):
    assert share_matched(model, weights, photos, "--precision=fast") >= 97
