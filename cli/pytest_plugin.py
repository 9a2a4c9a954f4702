"""pytest options that choose a target, and fixtures that open it.

Only ``--tt-target`` changes anything else: ``import ttnn`` then gives that target, and tt-metal's fixtures exist.
"""

import sys
from collections.abc import Iterator
from typing import Any

import pytest

from ttport.rules.errors import TTPortError


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ttport")
    group.addoption("--tt-target", help="emulator, mock, sim or card: what ttnn and the device fixtures run on")
    group.addoption("--tt-arch", help="blackhole or wormhole")
    group.addoption("--tt-release", help="the ttnn release to emulate")
    group.addoption("--tt-chips", type=int, default=1, help="how many chips the mock device or the simulator has")


def _chosen(options: Any) -> Any:
    from ttport.targets import resolve

    return resolve(options.tt_target, options.tt_arch, options.tt_release)


def _provide_ttnn(options: Any) -> None:
    from ttport.targets.scripts import provide_ttnn

    try:
        provide_ttnn(_chosen(options), options.tt_chips)
    except TTPortError as error:
        raise pytest.UsageError(str(error)) from None


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may import ttnn."""
    if early_config.known_args_namespace.tt_target:
        _provide_ttnn(early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    if config.option.tt_target:
        config.addinivalue_line("markers", "use_module_device: tt-metal's; here each test opens its own device")
        config.pluginmanager.register(_MetalFixtures(), "ttport-metal-fixtures")


@pytest.fixture(scope="session")
def tt_target(pytestconfig: pytest.Config) -> Any:
    """The chosen ``ttport.targets.Target``."""
    return _chosen(pytestconfig.option)


@pytest.fixture(scope="module")
def tt_device(tt_target: Any, pytestconfig: pytest.Config) -> Iterator[Any]:
    """That target, opened in this process."""
    from ttport.targets import close_device

    device = tt_target.open(chips=pytestconfig.option.tt_chips)
    yield device
    close_device(device)


class _MetalFixtures:
    @pytest.fixture
    def device_params(self, request: pytest.FixtureRequest) -> dict[str, Any]:
        """Where the dispatch cores lie is left to ttnn."""
        return {key: value for key, value in getattr(request, "param", {}).items() if "dispatch_core" not in key}

    @pytest.fixture
    def device(self, device_params: dict[str, Any]) -> Iterator[Any]:
        ttnn = sys.modules["ttnn"]
        yield (device := ttnn.open_device(device_id=0, **device_params))
        ttnn.close_device(device)

    @pytest.fixture
    def mesh_device(self, request: pytest.FixtureRequest, device_params: dict[str, Any]) -> Iterator[Any]:
        """Its parameter is a number of chips or a shape; the default is ``--tt-chips``."""
        ttnn, shape = sys.modules["ttnn"], getattr(request, "param", request.config.option.tt_chips)
        sides = (1, shape) if isinstance(shape, int) else shape
        yield (device := ttnn.open_mesh_device(ttnn.MeshShape(*sides), **device_params))
        ttnn.close_mesh_device(device)
