"""pytest options that choose a target, and fixtures that open it.

Only ``--tt-target`` changes anything else: ``import ttnn`` then gives that target, and tt-metal's fixtures exist.
"""

import argparse
import importlib.util
import sys
from collections.abc import Generator, Iterator
from types import ModuleType
from typing import TYPE_CHECKING

import pytest

from ttport.rules.errors import TTPortError

if TYPE_CHECKING:
    from ttport.targets import Device, Target

# tt-metal's conftest.py declares --tt-arch too, and pytest refuses a second declaration. So ours has another name,
# to which the command line is rewritten.
_ARCH = "--tt-arch"
_OUR_ARCH = "--ttport-arch"
_METAL_ARCHS = {"wormhole": "wormhole_b0"}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ttport")
    group.addoption("--tt-target", help="emulator, shadow, mock, sim or card: what ttnn and the fixtures run on")
    group.addoption(_OUR_ARCH, metavar="ARCH", help=f"or {_ARCH}: blackhole or wormhole")
    group.addoption("--tt-board", help="p100, p150, p300, n150 or n300")
    group.addoption("--tt-grid", help="the compute cores, such as 8x7, if they are not the board's usual ones")
    group.addoption("--tt-device-id", type=int, default=0, help="which card to open, if there are several")
    group.addoption("--tt-release", help="the ttnn release to emulate")
    group.addoption("--tt-golden", action="store_true", help="on shadow, let golden functions stand in for missing ops")
    group.addoption("--tt-chips", type=int, default=1, help="how many chips the mock device or the simulator has")


def _chosen(options: argparse.Namespace) -> "Target":
    from ttport.targets import resolve

    ours = {theirs: name for name, theirs in _METAL_ARCHS.items()}
    arch = ours.get(options.ttport_arch, options.ttport_arch)
    board, grid = options.tt_board, options.tt_grid
    target = resolve(options.tt_target, arch, options.tt_release, board, grid, options.tt_device_id)
    return target.with_golden() if options.tt_golden else target


def _provide_ttnn(options: argparse.Namespace) -> None:
    from ttport.targets.scripts import provide_ttnn

    try:
        ttnn = provide_ttnn(_chosen(options), options.tt_chips)
    except TTPortError as error:
        raise pytest.UsageError(str(error)) from None
    if importlib.util.find_spec("ttnn.database") is None:  # tests/ttnn/conftest.py needs it, and the wheels lack it
        database = sys.modules["ttnn.database"] = ModuleType("ttnn.database")
        vars(database)["SQLITE_CONNECTION"] = None
        vars(ttnn)["database"] = database


def pytest_report_header(config: pytest.Config) -> list[str]:
    return [f"ttport: {_chosen(config.option)}"] if config.option.tt_target else []


def _with_our_arch(word: str) -> str:
    option, equals, value = word.partition("=")
    return f"{_OUR_ARCH}{equals}{value}" if option == _ARCH else word


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, object, None]:
    """Before the conftests, as they may import ttnn; and after them, as they may take ``--tt-arch`` too."""
    args[:] = [_with_our_arch(word) for word in args]
    options = parser.parse_known_args(args)
    early_config.known_args_namespace.file_or_dir = options.file_or_dir  # the arch was taken for a path
    if options.tt_target:
        _provide_ttnn(options)
    yield
    if options.ttport_arch:
        theirs = f"{_ARCH}={_METAL_ARCHS.get(options.ttport_arch, options.ttport_arch)}"
        _, unknown = parser.parse_known_and_unknown_args([theirs, *args])  # all, as another option may be required
        if theirs not in unknown:
            args.insert(0, theirs)


def pytest_configure(config: pytest.Config) -> None:
    if config.option.tt_target:
        config.addinivalue_line("markers", "use_module_device: tt-metal's; here each test opens its own device")
        config.pluginmanager.register(_MetalFixtures(), "ttport-metal-fixtures")


@pytest.fixture(scope="session")
def tt_target(pytestconfig: pytest.Config) -> "Target":
    """The chosen ``ttport.targets.Target``."""
    return _chosen(pytestconfig.option)


@pytest.fixture(scope="module")
def tt_device(tt_target: "Target", pytestconfig: pytest.Config) -> Iterator["Device"]:
    """That target, opened in this process."""
    from ttport.targets import close_device

    options = pytestconfig.option
    if options.tt_target and options.tt_device_id:  # then ttnn sees that card alone
        tt_target = tt_target.alone()
    device = tt_target.open(chips=options.tt_chips)
    yield device
    close_device(device)


class _MetalFixtures:
    """A conftest's fixtures of these names come first, as pytest has it for any plugin."""

    @pytest.fixture
    def device_params(self, request: pytest.FixtureRequest) -> dict[str, object]:
        """Where the dispatch cores lie is left to ttnn."""
        return {key: value for key, value in getattr(request, "param", {}).items() if "dispatch_core" not in key}

    @pytest.fixture
    def device(self, tt_target: "Target", device_params: dict[str, object]) -> Iterator["Device"]:
        ttnn = sys.modules["ttnn"]
        device_id = tt_target.alone().device_id if tt_target.device_id else 0
        device = ttnn.open_device(device_id=device_id, **device_params)
        yield device
        ttnn.close_device(device)

    @pytest.fixture
    def mesh_device(self, request: pytest.FixtureRequest, device_params: dict[str, object]) -> Iterator["Device"]:
        """Its parameter is a number of chips or a shape; the default is ``--tt-chips``."""
        ttnn = sys.modules["ttnn"]
        shape = getattr(request, "param", request.config.option.tt_chips)
        sides = (1, shape) if isinstance(shape, int) else shape
        device = ttnn.open_mesh_device(ttnn.MeshShape(*sides), **device_params)
        yield device
        ttnn.close_mesh_device(device)
