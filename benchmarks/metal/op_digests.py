"""A pytest plugin that writes a line for each op: its name, and the shape and a hash of its first result."""

import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from ttport.emulator.nesting import find_nested
from ttport.rules.calls import Call
from ttport.targets.calls import intercepted

_WITHOUT_VALUES = ("prepare_conv", "allocate_tensor", "empty")  # how their names start


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--op-digests", type=Path, required=True, help="the file to write")


@pytest.fixture(autouse=True)
def op_digests(pytestconfig: pytest.Config) -> Iterator[None]:
    ttnn = sys.modules["ttnn"]

    def write(call: Call) -> None:
        result = next(iter(find_nested(call.result, ttnn.Tensor)), None)
        if result is None or result.device() is None or call.op.startswith(_WITHOUT_VALUES):
            return
        values = result.cpu().to_torch().double().numpy()
        print(call.op, list(result.shape), hashlib.sha256(values.tobytes()).hexdigest(), file=file, flush=True)

    with pytestconfig.option.op_digests.open("a") as file, intercepted(ttnn, write):
        yield
