"""pytest options that choose a target, and fixtures that open it."""

from collections.abc import Iterator
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ttport")
    group.addoption("--tt-target", help="emulator, mock, sim or card, for the tt_target and tt_device fixtures")
    group.addoption("--tt-arch", help="blackhole or wormhole")
    group.addoption("--tt-release", help="the ttnn release to emulate")


@pytest.fixture(scope="session")
def tt_target(pytestconfig: pytest.Config) -> Any:
    """The chosen ``ttport.targets.Target``."""
    from ttport.targets import resolve

    return resolve(*(pytestconfig.getoption(f"tt_{name}") for name in ("target", "arch", "release")))


@pytest.fixture(scope="module")
def tt_device(tt_target: Any) -> Iterator[Any]:
    """That target, opened in this process."""
    from ttport.targets import close_device

    device = tt_target.open()
    yield device
    close_device(device)
