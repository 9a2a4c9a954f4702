"""The tests' photos and weights, from the folder that TTPORT_DATA names."""

import functools
import os
import tempfile
from pathlib import Path


def data() -> Path:
    return Path(os.environ["TTPORT_DATA"])


@functools.cache
def scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def port_arguments(model: str) -> tuple[str, str | None]:
    if model == "rf-detr":
        from tests.support import seeded_rf_detr

        return model, str(seeded_rf_detr.write(Path(scratch().name)))
    if model.startswith("ultraface"):
        return model, str(data() / "ssd" / f"{model}-320")
    if model in ("yolox", "deimv2"):
        (file,) = (data() / "onnx").glob(f"{model}_*.onnx")
        return model, str(file)
    return model, None
