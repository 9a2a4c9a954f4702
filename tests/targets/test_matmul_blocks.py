"""The plain emulator's model of ttnn's blocks, against the buffers that ttnn's dry runs allocate."""

import itertools

import pytest

from ttport.emulator.plans.matmul_blocks import Product, has_checked_choices, possible_blocks
from ttport.targets import api, open_device, resolve
from ttport.targets.child import in_child

SIZES = (1, 3, 12, 40), (2, 6, 9, 22), (1, 4, 20)  # in tiles


def blocks_and_buffers():
    device = open_device("shadow")
    from ttport.targets.shadow.dry_run import dry_run
    from ttport.targets.shadow.graph import choices_in, device_ops
    from ttport.targets.shadow.translate import translated

    ttnn = api(device)
    places, grids = (ttnn.DRAM_MEMORY_CONFIG, ttnn.L1_MEMORY_CONFIG), (None, ttnn.CoreGrid(x=4, y=2))

    def empty(batch, height, width, place):
        shape = ttnn.Shape([batch, height * 32, width * 32])
        return ttnn.allocate_tensor_on_device(shape, ttnn.bfloat16, ttnn.TILE_LAYOUT, device, place)

    for height, inner, width, batch, place, grid in itertools.product(*SIZES, (1, 2), places, grids):
        a, b = empty(batch, height, inner, place), empty(1, inner, width, places[0])
        product = Product(a.emulated, b.emulated, None, False, a.emulated.dtype, b.emulated.memory_config())
        possible = {blocks.tiles for blocks in possible_blocks(product, translated(grid))}
        _, nodes = dry_run("matmul", lambda: ttnn.matmul(a, b, core_grid=grid))  # noqa: B023  # it is called at once
        ops = device_ops(nodes)
        yield (height, inner, width, batch), possible, set(choices_in(ops, []).matmul.block_tiles)
        a.deallocate(True)


@pytest.mark.mock
def test_the_modelled_blocks_fit_the_dry_runs():
    if not has_checked_choices(resolve("shadow").platform):
        pytest.skip("on this ttnn the emulator warns instead")
    found = list(in_child(blocks_and_buffers))
    assert [case for case, possible, shown in found if not possible & shown] == []
    assert sum(len(possible) == len(shown) == 1 for _, possible, shown in found) > len(found) / 2
