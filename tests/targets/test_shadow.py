"""Real ttnn with the emulator's values. All cases share one child process, as ttnn binds to one target."""

import gc
import tempfile
import traceback
import tracemalloc
import unittest.mock
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

from ttport.common.images import load_image, sample_photo
from ttport.common.runner import Runner
from ttport.models import load_port
from ttport.models.run import Session
from ttport.probes.kit.probe import built_in
from ttport.probes.kit.results import recordings
from ttport.rules.errors import GoldenWarning, InexactWarning, NotModelledError
from ttport.targets import api, open_device, platform_of, resolve
from ttport.targets.child import in_child

pytestmark = pytest.mark.mock
VALUES = torch.arange(2048.0).reshape(1, 1, 32, 64) % 200
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def tiled(ttnn, device, values=VALUES, **options):
    return ttnn.from_torch(values, ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, device=device, **options)


def same(found, expected):
    assert torch.equal(torch.as_tensor(found).float(), expected)


@case
def every_way_of_reading_gives_the_values(ttnn, device):
    x, expected = ttnn.neg(tiled(ttnn, device)), -VALUES
    for values in (ttnn.to_torch(x), x.to_torch(), x.cpu().to_torch(), x.to_list(), x.to_torch_with_padded_shape()):
        same(values, expected)
    same(ttnn.to_torch(ttnn.get_device_tensors(x)[0]), expected)
    assert x[0, 0, 0:1, 7:8].item() == -7
    assert "-1.0" in repr(x)
    with tempfile.TemporaryDirectory() as folder:
        ttnn.dump_tensor(path := Path(folder, "x.tensorbin"), x)
        same(ttnn.to_torch(ttnn.load_tensor(path, device=device)), expected)


@case
def every_way_of_uploading_keeps_the_values(ttnn, device):
    made = [
        ttnn.Tensor(VALUES, ttnn.bfloat16, device, ttnn.TILE_LAYOUT),
        ttnn.Tensor(VALUES.ravel().tolist(), list(VALUES.shape), ttnn.bfloat16, ttnn.ROW_MAJOR_LAYOUT, device),
        ttnn.Tensor(VALUES, ttnn.bfloat16).to(device),
    ]
    with tempfile.TemporaryDirectory() as folder:
        cached = {"device": device, "memory_config": ttnn.DRAM_MEMORY_CONFIG, "cache_file_name": Path(folder, "w")}
        made += [ttnn.as_tensor(values, ttnn.bfloat16, **cached) for values in (VALUES, VALUES * 0)]
    made.append(ttnn.allocate_tensor_on_device(made[0].spec, device))
    ttnn.copy_host_to_device_tensor(made[0].cpu(), made[-1])
    for x in made:
        assert isinstance(x, ttnn.Tensor)
        same(ttnn.to_torch(x), VALUES)


@case
def a_tensor_made_behind_its_back_is_an_error_to_read(ttnn, device):
    stray = ttnn.to_device.function(ttnn.from_torch(VALUES), device)
    for read in (ttnn.to_torch, ttnn.relu, lambda x: x.to_list(), lambda x: x.cpu()):
        with pytest.raises(NotModelledError, match="no values"):
            read(stray)


@case
def values_follow_views_and_outputs(ttnn, device):
    x, output = tiled(ttnn, device), tiled(ttnn, device)
    view, copy = ttnn.reshape(x, (1, 32, 64)), ttnn.clone(x)
    ttnn.add_(x, 1.0)
    ttnn.neg(x, output_tensor=output)
    same(ttnn.to_torch(view), VALUES[0] + 1)
    same(ttnn.to_torch(copy), VALUES)
    same(ttnn.to_torch(output), -VALUES - 1)


@case
def a_freed_tensor_is_an_error_and_leaves_l1(ttnn, device):
    def used():
        return ttnn.get_memory_view(device, ttnn.BufferType.L1).total_bytes_allocated_per_bank

    gc.collect()
    before = used()
    x, dropped = (tiled(ttnn, device, memory_config=ttnn.L1_MEMORY_CONFIG) for _ in range(2))
    assert used() == before + 2 * 2048
    ttnn.deallocate(x)
    del dropped
    assert used() == before
    with pytest.raises(RuntimeError, match="deallocated"):
        ttnn.relu(x)
    with pytest.raises(RuntimeError, match="Out of Memory"):
        ttnn.empty((16384, 8192), ttnn.bfloat16, ttnn.TILE_LAYOUT, device, ttnn.L1_MEMORY_CONFIG)


@case
def a_reshard_into_the_same_shards_outlives_its_input(ttnn, device):
    memory = ttnn.create_sharded_memory_config((32, 64), ttnn.CoreGrid(y=1, x=1), ttnn.ShardStrategy.HEIGHT)
    x = tiled(ttnn, device, memory_config=memory)
    copy = ttnn.reshard(x, memory)
    ttnn.deallocate(x)
    same(ttnn.to_torch(copy), VALUES)


def counting_dry_runs(operation):
    return unittest.mock.patch.object(operation, "function", wraps=operation.function)


@case
def an_identical_call_is_not_asked_again_and_has_its_own_result(ttnn, device):
    x, in_l1 = tiled(ttnn, device), ttnn.L1_MEMORY_CONFIG
    with counting_dry_runs(ttnn.multiply) as asked:
        first, second = ttnn.multiply(x, 4.0), ttnn.multiply(ttnn.neg(x), 4.0)
        assert asked.call_count == 1
        ttnn.deallocate(first)
        same(ttnn.to_torch(second), -4 * VALUES)
        placed = ttnn.multiply(x, 4.0, memory_config=in_l1)
        assert (asked.call_count, placed.memory_config()) == (2, in_l1)
        ttnn.multiply(x, 4.0)  # with less L1 free
        assert asked.call_count == 3


@case
def a_repeated_call_still_writes_in_place_and_frees_its_input(ttnn, device):
    x, output = tiled(ttnn, device), tiled(ttnn, device)
    for step in (1, 2):
        assert ttnn.add_(x, 1.0).tensor_id == x.tensor_id
        ttnn.neg(x, output_tensor=output)
        same(ttnn.to_torch(output), -VALUES - step)
    sizes = {"in_channels": 64, "out_channels": 32, "batch_size": 1, "input_height": 4, "input_width": 8}
    given = {"weight_tensor": ttnn.from_torch(torch.ones(32, 64, 3, 3), ttnn.bfloat16), "kernel_size": (3, 3), **sizes}
    memory = ttnn.create_sharded_memory_config((32, 64), ttnn.CoreGrid(y=1, x=1), ttnn.ShardStrategy.HEIGHT)
    with counting_dry_runs(ttnn.conv2d) as asked:
        for frees in (True, True, False, False):
            image, config = tiled(ttnn, device, memory_config=memory), ttnn.Conv2dConfig(deallocate_activation=frees)
            ttnn.conv2d(input_tensor=image, device=device, conv_config=config, **given)
            assert image.is_allocated() != frees
            ttnn.deallocate(image)
    assert asked.call_count == 2


@case
def a_sub_device_lends_its_cores_and_a_file_keeps_its_place(ttnn, device):
    cores = ttnn.num_cores_to_corerangeset(4, device.compute_with_storage_grid_size())
    x, manager = tiled(ttnn, device), device.create_sub_device_manager([ttnn.SubDevice([cores])], 0)
    device.load_sub_device_manager(manager)
    total = ttnn.add(x, x, sub_device_id=ttnn.SubDeviceId(0), memory_config=ttnn.L1_MEMORY_CONFIG)
    with pytest.raises(RuntimeError, match="no such sub-device"):
        ttnn.add(x, x, sub_device_id=ttnn.SubDeviceId(1))
    device.clear_loaded_sub_device_manager()
    with tempfile.TemporaryDirectory() as folder:
        ttnn.dump_tensor(path := Path(folder, "x.tensorbin"), total)
        loaded = ttnn.load_tensor(path)
    same(ttnn.to_torch(loaded), VALUES * 2)
    assert loaded.memory_config() == ttnn.L1_MEMORY_CONFIG


@case
def ttnn_refuses_and_a_missing_op_is_named(ttnn, device):
    x = tiled(ttnn, device)
    with pytest.raises(RuntimeError, match="TT_FATAL"):
        ttnn.matmul(x, x)
    with pytest.raises(NotModelledError, match=r"ttnn\.neg_bw"):
        ttnn.neg_bw(x, x)


@case
def ttnns_choices_give_the_simulators_bits(ttnn, device):
    """The plain emulator must guess these, and warns."""
    probes, recorded = built_in(), recordings(platform_of(device))
    names = [("P5", f"blocking_left_to_ttnn[{why}]") for why in ("core_grid", "l1", "sharded")]
    for number, name in [*names, ("P6", "transposed[None]"), ("P6", "prepared_and_sharded[BLOCK]")]:
        assert probes[number].cases[name].run(device).digest == recorded[number].cases[name].digest, name


@case
def a_traced_port_has_the_emulators_bits_and_flat_memory(ttnn, device):
    port, photo = load_port("planted_port"), load_image(sample_photo()).resize((64, 48))
    expected = Session(port, open_device("emulator", release=platform_of(device).release))(photo).outputs
    with Runner(port, device) as runner:
        runner([photo.rotate(90)])
        np.testing.assert_equal(runner([photo])[0], expected)
    session = Session(port, device)
    tracemalloc.start()
    sizes = []
    for frames in (3, 10):
        for _ in range(frames):
            session(photo)
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] < sizes[0] + 100_000


@case
def a_golden_function_stands_in_only_when_asked(ttnn, device):
    resolve("shadow").with_golden().load_api()
    with pytest.warns(GoldenWarning, match="ttnn.normalize_hw"):
        result = ttnn.normalize_hw(tiled(ttnn, device, VALUES % 2))
    resolve("shadow").load_api()
    same(ttnn.to_torch(result), VALUES % 2 * 2 - 1)


def failures():
    device = open_device("shadow")
    warnings.simplefilter("error", InexactWarning)
    for name, function in CASES.items():
        try:
            function(api(device), device)
            yield name, None
        except BaseException:
            yield name, traceback.format_exc()


@pytest.fixture(scope="module")
def outcomes():
    return dict(in_child(failures))


@pytest.mark.parametrize("name", CASES)
def test_shadow(name, outcomes):
    assert outcomes[name] is None, outcomes[name]


def on_two_chips():
    device = open_device("shadow", chips=2)
    ttnn, values = api(device), torch.cat([VALUES, VALUES / 2])
    shares = tiled(ttnn, device, values, mesh_mapper=ttnn.ShardTensorToMesh(device, 0))
    doubled = shares * tiled(ttnn, device, torch.full((1, 1), 2.0), mesh_mapper=ttnn.ReplicateTensorToMesh(device))
    yield ttnn.to_torch(doubled, mesh_composer=ttnn.ConcatMeshToTensor(device, 0)).float().numpy(), 2 * values.numpy()
    yield ttnn.to_torch(ttnn.get_device_tensors(doubled)[1]).float().numpy(), VALUES.numpy()
    ttnn.var(shares, [2, 3])
    yield None, None


def test_a_mesh_keeps_each_chips_values_and_a_childs_warnings_reach_the_parent():
    with pytest.warns(InexactWarning, match="var"):
        pairs = list(in_child(on_two_chips))
    for found, expected in pairs:
        np.testing.assert_array_equal(found, expected)
