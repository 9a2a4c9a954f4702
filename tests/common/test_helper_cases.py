"""Generated calls of the layer helpers are within their stated errors of torch, and have the bits that ttsim gave."""

import numpy as np
import pytest
from support import helper_cases

from ttport.common.metrics import compare
from ttport.targets import open_device, resolve


def assert_within_limit(outcome):
    found, expected, finite = outcome.found, outcome.expected, np.isfinite(outcome.expected)
    assert found.shape == expected.shape, outcome.drawn
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    assert compare(found[finite], expected[finite]).rrmse <= outcome.limit, outcome.drawn


@pytest.mark.parametrize("name", helper_cases.CASES)
def test_the_emulator_has_the_recorded_bits(name):
    outcome = helper_cases.run(name, open_device("emulator", **helper_cases.BENCH))
    assert_within_limit(outcome)
    assert helper_cases.digest(outcome.found) == helper_cases.recorded()[name], outcome.drawn


@pytest.mark.parametrize("name", [name for name in helper_cases.CASES if name.startswith(("large", "conv_chain"))])
@pytest.mark.parametrize(("arch", "grids"), [("blackhole", [(11, 10), (13, 10)]), ("wormhole", [(8, 8), (8, 7)])])
def test_every_board_of_a_chip_gives_the_same_bits(name, arch, grids):
    first, second = (helper_cases.run(name, open_device("emulator", arch=arch, grid=grid)) for grid in grids)
    assert_within_limit(second)
    np.testing.assert_array_equal(first.found, second.found)


@pytest.mark.sim
@pytest.mark.slow
def test_the_simulator_gives_the_recorded_bits():
    if resolve("sim").platform.release != helper_cases.BENCH["release"]:
        pytest.skip("the recording is of another ttnn")
    digests = {
        name: str(outcome) if isinstance(outcome, Exception) else helper_cases.digest(outcome.found)
        for name, outcome in helper_cases.simulated(helper_cases.CASES)
    }
    assert digests == helper_cases.recorded()
