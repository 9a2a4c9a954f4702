"""The plugin, alone and beside a conftest that declares the same option and fixtures, as tt-metal's does."""

import subprocess
import sys

import pytest

CONFTEST = """
import pytest

def pytest_addoption(parser):
    parser.addoption("--tt-arch", choices=["grayskull", "wormhole_b0", "blackhole"], default="grayskull")

@pytest.fixture
def device():
    import ttnn

    assert ttnn.cluster.get_cluster_type() != ttnn.cluster.ClusterType.TG and not ttnn.CONFIG.enable_logging
    dispatch = ttnn.DispatchCoreConfig(None, None, None)
    ttnn.SetDefaultDevice(ttnn.CreateDevice(device_id=0, dispatch_core_config=dispatch))
    return "theirs", ttnn.GetDefaultDevice()
"""


def seen(folder, expression, *arguments):
    (folder / "test_it.py").write_text(f"def test(request): get = request.getfixturevalue; print('\\n>', {expression})")
    run = subprocess.run([sys.executable, "-m", "pytest", "-s", *arguments], cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return next(line[2:] for line in run.stdout.splitlines() if line.startswith("> "))


def test_alone(tmp_path):
    arguments = "--tt-target", "emulator", "--tt-arch", "wormhole", "--tt-board=n300", "--tt-grid=8x7"
    found = seen(tmp_path, "get('device').platform, get('tt_device').platform == get('device').platform", *arguments)
    assert found.startswith("wormhole n300 with 8x7 cores")
    assert found.endswith("True")


def test_it_changes_nothing_for_a_conftest_with_the_same_option(tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    assert seen(tmp_path, "request.config.getoption('--tt-arch')") == "grayskull"


@pytest.mark.parametrize("arch", [["--tt-arch", "wormhole"], ["--tt-arch=wormhole_b0"]])
def test_both_get_the_arch_and_the_conftests_fixtures_run_on_the_emulator(arch, tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    expression = "request.config.getoption('--tt-arch'), get('device')[0], get('device')[1].platform.board"
    assert seen(tmp_path, expression, "--tt-target=emulator", *arch) == "wormhole_b0 theirs n150"
