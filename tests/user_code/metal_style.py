"""Plain ttnn, called as tt-metal's unit tests call it, with its fixtures. Nothing here knows of ttport."""

import pytest
import torch
import torch.nn.functional as F
import ttnn
from ttnn.model_preprocessing import preprocess_linear_bias, preprocess_linear_weight

pytestmark = pytest.mark.use_module_device
SMALL_L1 = pytest.mark.parametrize("device_params", [{"l1_small_size": 16384}], indirect=True)
SHARDINGS = [getattr(ttnn.TensorMemoryLayout, f"{name}_SHARDED") for name in ("HEIGHT", "BLOCK", "WIDTH")]


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).bfloat16().float()


def tiled(x, device, dtype=ttnn.bfloat16, **options):
    return ttnn.from_torch(x, dtype, layout=ttnn.TILE_LAYOUT, device=device, **options)


def near(found, expected, within=0.03):
    values = ttnn.to_torch(ttnn.from_device(found)).float().reshape(expected.shape)
    assert (values - expected).norm() <= within * expected.norm()


def shards(x, strategy, rows=2, columns=2):
    grid = ttnn.CoreGrid(y=rows, x=columns)
    return ttnn.create_sharded_memory_config(x.shape, grid, strategy, ttnn.ShardOrientation.ROW_MAJOR)


@pytest.mark.parametrize("kind", ["bfloat16", "float32", "precomputed", "sharded"])
def test_grid_sample(device, kind):
    x, grid = randn(2, 8, 8, 32), randn(2, 4, 16, 2).clamp(-1.2, 1.2)
    given = ttnn.from_torch(grid, dtype=ttnn.bfloat16 if kind == "bfloat16" else ttnn.float32)
    if kind == "precomputed":
        given = ttnn.prepare_grid_sample_grid(given, [2, 8, 8, 32], padding_mode="zeros", output_dtype=ttnn.bfloat16)
    given = ttnn.to_device(ttnn.reshape(given, (2, 4, 4, -1)), device)
    if kind == "sharded":
        given = ttnn.to_memory_config(given, shards(given, ttnn.ShardStrategy.HEIGHT))
    on_device = ttnn.from_torch(
        x.bfloat16(), layout=ttnn.ROW_MAJOR_LAYOUT, device=device, memory_config=ttnn.L1_MEMORY_CONFIG
    )
    found = ttnn.grid_sample(on_device, given, mode="bilinear", use_precomputed_grid=kind == "precomputed")
    assert found.shape == [2, 4, 16, 32]
    near(found, F.grid_sample(x.permute(0, 3, 1, 2), grid, align_corners=False).permute(0, 2, 3, 1))


@SMALL_L1
@pytest.mark.parametrize("layout", [*SHARDINGS, None])
@pytest.mark.parametrize("dtype", [ttnn.bfloat16, ttnn.bfloat8_b])
def test_conv2d(device, layout, dtype):
    x, weight, bias = randn(2, 64, 9, 8), randn(64, 64, 3, 3), randn(1, 1, 1, 64)
    config = ttnn.Conv2dConfig(
        weights_dtype=dtype,
        shard_layout=layout,
        deallocate_activation=False,
        enable_act_double_buffer=False,
        output_layout=ttnn.TILE_LAYOUT,
        activation=ttnn.UnaryWithParam(ttnn.UnaryOpType.RELU),
        transpose_shards=False,
        enable_kernel_stride_folding=False,
        enable_activation_reuse=False,
        core_grid=None,
        override_output_sharding_config=False,
    )
    config.act_block_h_override = 32
    compute = ttnn.init_device_compute_kernel_config(
        device.arch(), math_fidelity=ttnn.MathFidelity.HiFi2, packer_l1_acc=True, throttle_level=ttnn.ThrottleLevel(0)
    )
    prepared = [ttnn.from_torch(t, ttnn.float32, mesh_mapper=None) for t in (weight, bias)]
    for _ in range(2):
        [found, [height, width], prepared] = ttnn.conv2d(
            input_tensor=ttnn.from_torch(x.permute(0, 2, 3, 1), ttnn.bfloat16, device=None),
            weight_tensor=prepared[0],
            bias_tensor=prepared[1],
            in_channels=64,
            out_channels=64,
            device=device,
            kernel_size=(3, 3),
            stride=(2, 1),
            padding=(1, 0, 2, 1),
            dilation=(1, 1),
            batch_size=2,
            input_height=9,
            input_width=8,
            conv_config=config,
            compute_config=compute,
            groups=1,
            memory_config=None,
            return_output_dim=True,
            return_weights_and_bias=True,
            dtype=dtype,
            slice_config=ttnn.Conv2dL1FullSliceConfig,
        )
        ttnn.synchronize_device(device)
        assert (height, width, ttnn.get_memory_config(found).is_sharded()) == (4, 9, True)
        near(found, F.conv2d(F.pad(x, (2, 1, 1, 0)), weight, bias.ravel(), (2, 1)).relu().permute(0, 2, 3, 1), 0.05)


@SMALL_L1
def test_conv_transpose2d_upsample_and_group_norm(device):
    x, weight = randn(1, 64, 4, 4), randn(64, 32, 2, 2)
    rows = ttnn.from_torch(x.permute(0, 2, 3, 1), ttnn.bfloat16, device=device)
    sizes = {"in_channels": 64, "out_channels": 32, "batch_size": 1, "input_height": 4, "input_width": 4}
    found = ttnn.conv_transpose2d(
        input_tensor=rows,
        weight_tensor=ttnn.from_torch(weight, ttnn.bfloat16),
        device=device,
        kernel_size=(2, 2),
        stride=(2, 2),
        **sizes,
    )
    near(found, F.conv_transpose2d(x, weight, stride=2).permute(0, 2, 3, 1))
    near(ttnn.upsample(rows, (2, 3)), F.interpolate(x, scale_factor=(2, 3)).permute(0, 2, 3, 1), 0)

    x, gamma = randn(1, 1, 64, 96), randn(96)
    weight = ttnn.from_torch(ttnn.create_group_norm_weight_bias_rm(gamma, 96, 2), ttnn.bfloat16, device=device)
    mask = ttnn.to_device(ttnn.create_group_norm_input_mask(96, 4, 2, ttnn.bfloat16), device)
    given = ttnn.to_memory_config(
        ttnn.from_torch(x, ttnn.bfloat16, device=device), shards(x, ttnn.ShardStrategy.BLOCK, 1)
    )
    found = ttnn.group_norm(given, num_groups=4, input_mask=mask, weight=weight, core_grid=ttnn.CoreGrid(y=1, x=2))
    near(found, F.group_norm(x[0].transpose(1, 2), 4, gamma).transpose(1, 2), 0.05)


@SMALL_L1
@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(("kernel", "stride", "padding"), [(3, 2, 1), (2, 2, 1), (7, 3, 2)])
def test_pooling(device, kernel, stride, padding, ceil_mode):
    x = randn(2, 16, 11, 12)
    given = {
        "input_tensor": ttnn.from_torch(x.permute(0, 2, 3, 1).reshape(1, 1, -1, 16), ttnn.bfloat16, device=device),
        **{"batch_size": 2, "input_h": 11, "input_w": 12, "channels": 16, "ceil_mode": ceil_mode},
        **{"kernel_size": [kernel] * 2, "stride": [stride] * 2, "padding": [padding] * 4},
        **{"applied_shard_scheme": SHARDINGS[0], "memory_config": None, "reallocate_halo_output": True},
    }
    largest = F.max_pool2d(x, kernel, stride, padding, ceil_mode=ceil_mode).permute(0, 2, 3, 1)
    near(ttnn.max_pool2d(**given, dilation=[1, 1], dram_slice_config=None), largest, 0)
    for counted in (True, False):
        means = F.avg_pool2d(x, kernel, stride, padding, ceil_mode, counted).permute(0, 2, 3, 1)
        near(ttnn.avg_pool2d(**given, count_include_pad=counted, divisor_override=None), means)


@pytest.mark.parametrize(
    ("left", "right"), [((70,), (70, 40)), ((2, 3, 33, 64), (64,)), ((64,), (64,)), ((5, 40, 64), (5, 64, 96))]
)
def test_matmul_shapes(device, left, right):
    a, b = randn(*left).abs(), randn(*right).abs()
    found = tiled(a, device, tile=ttnn.Tile((32, 32))) @ tiled(b, device, memory_config=ttnn.L1_MEMORY_CONFIG)
    assert tuple(found.shape) == tuple((a @ b).shape)
    near(found, a @ b)


@pytest.mark.parametrize("activation", [None, "relu", "silu", "gelu_approx", "relu6"])
def test_linear(device, activation):
    x, weight, bias = randn(2, 64, 128), randn(96, 128) / 8, randn(96)
    found = ttnn.linear(
        tiled(x, device),
        ttnn.to_device(preprocess_linear_weight(weight, dtype=ttnn.bfloat8_b), device),
        bias=ttnn.to_device(preprocess_linear_bias(bias, dtype=ttnn.bfloat16), device),
        activation=activation,
        core_grid=device.core_grid,
    )
    near(found, getattr(F, (activation or "").removesuffix("_approx"), torch.clone)(F.linear(x, weight, bias)), 0.06)


def test_sharded_matmul_into_a_given_tensor(device):
    a, b = randn(1, 1, 128, 128), randn(1, 1, 128, 64)
    config = ttnn.MatmulMultiCoreReuseMultiCastProgramConfig(
        compute_with_storage_grid_size=(2, 2),
        in0_block_w=2,
        out_subblock_h=1,
        out_subblock_w=1,
        per_core_M=2,
        per_core_N=1,
        transpose_mcast=False,
        fused_activation=None,
    )
    left = ttnn.interleaved_to_sharded(
        tiled(a, device), (2, 2), [64, 64], SHARDINGS[1], ttnn.ShardOrientation.ROW_MAJOR
    )
    found = ttnn.matmul(
        left, tiled(b, device), program_config=config, memory_config=ttnn.L1_BLOCK_SHARDED_MEMORY_CONFIG
    )
    near(ttnn.sharded_to_interleaved(found, ttnn.DRAM_MEMORY_CONFIG), a @ b, 0.05)
    ttnn.matmul(
        tiled(a, device), tiled(b, device), optional_output_tensor=(out := ttnn.zeros_like(tiled(a @ b, device)))
    )
    near(out, a @ b)


@pytest.mark.parametrize(
    ("shape", "dim"), [((2, 40, 64), -1), ((2, 40, 64), -2), ((3, 2, 2, 5, 33), 0), ((1, 32, 4000), 2)]
)
def test_softmax(device, shape, dim):
    near(ttnn.softmax(tiled(x := randn(*shape), device), dim=dim), x.softmax(dim), 0.05)


def test_sharded_softmax_in_place(device):
    x, mask = randn(2, 2, 32, 64), torch.where(randn(2, 1, 1, 64) > 0, 0, -torch.inf)
    config = ttnn.SoftmaxShardedMultiCoreProgramConfig(
        compute_with_storage_grid_size=(2, 2), subblock_w=2, block_h=1, block_w=2
    )
    given = tiled(x, device, memory_config=shards(x, ttnn.ShardStrategy.HEIGHT))
    ttnn.scale_mask_softmax_in_place(given, 0.5, tiled(mask, device), program_config=config, numeric_stable=True)
    near(given, (x / 2 + mask).softmax(-1), 0.05)


@pytest.mark.parametrize("use_welford", [False, True])
@pytest.mark.parametrize("width", [42, 4096])
def test_layer_norm(device, width, use_welford):
    x, residual, weight = randn(24, width), randn(1, 24, width)[0], randn(width)
    cores = ttnn.num_cores_to_corerangeset(8, device.compute_with_storage_grid_size(), row_wise=True)
    found = ttnn.layer_norm(
        ttnn.fill_implicit_tile_padding(tiled(x, device), -42),
        residual_input_tensor=tiled(residual, device),
        weight=tiled(weight, device),
        program_config=ttnn.LayerNormDefaultProgramConfig(use_welford=use_welford),
        recip_tensor=ttnn.create_layer_norm_reciprocals(device, cores, width) if use_welford else None,
    )
    near(found, F.layer_norm(x + residual, [width], weight))


@pytest.mark.parametrize(("dim", "largest", "in_order"), [(3, True, True), (2, False, True), (1, True, False)])
def test_topk(device, dim, largest, in_order):
    x = randn(1, 64, 64, 128)
    values, indices = ttnn.topk(tiled(x, device), 32, dim=dim, largest=largest, sorted=in_order, sub_core_grids=None)
    near(values, x.topk(32, dim, largest)[0], 0)
    near(values, x.gather(dim, ttnn.to_torch(indices).to(torch.int64)), 0)


MOVES = {
    "concat": (lambda x: ttnn.concat([x, x], dim=-1), lambda x: torch.cat([x, x], -1)),
    "permute": (lambda x: ttnn.permute(x, (0, 2, 3, 1)), lambda x: x.permute(0, 2, 3, 1)),
    "slice": (
        lambda x: ttnn.slice(x, starts=(0, 1, 2, 4), ends=(1, 3, 30, 60), steps=(1, 1, 2, 1)),
        lambda x: x[:, 1:, 2:30:2, 4:60],
    ),
    "index": (lambda x: x[..., 8:24], lambda x: x[..., 8:24]),
    "pad": (lambda x: ttnn.pad(x, padding=((0, 0), (0, 32)), value=2), lambda x: F.pad(x, (0, 32), value=2)),
    "pad to": (lambda x: ttnn.pad(x, [1, 3, 64, 64], [0, 0, 0, 0], 0), lambda x: F.pad(x, (0, 0, 0, 32))),
    "reshape": (lambda x: ttnn.reshape(x, ttnn.Shape([3, 64, 32])), lambda x: x.reshape(3, 64, 32)),
    "repeat": (lambda x: ttnn.repeat(x, ttnn.Shape([2, 1, 1, 2])), lambda x: x.repeat(2, 1, 1, 2)),
    "interleave": (lambda x: ttnn.repeat_interleave(x, 2, dim=1), lambda x: x.repeat_interleave(2, 1)),
    "split": (lambda x: ttnn.split(x, 32, dim=3)[1], lambda x: x[..., 32:]),
    "squeeze": (lambda x: ttnn.unsqueeze_to_4D(ttnn.squeeze(x, 0)), lambda x: x),
}


@pytest.mark.parametrize("layout", [ttnn.TILE_LAYOUT, ttnn.ROW_MAJOR_LAYOUT])
@pytest.mark.parametrize("name", MOVES)
def test_data_movement(device, name, layout):
    x, (on_device, in_torch) = randn(1, 3, 32, 64), MOVES[name]
    found = on_device(ttnn.from_torch(x, ttnn.bfloat16).to(layout).to(device))
    assert torch.equal(ttnn.to_torch(found).float(), in_torch(x))


def test_sharded_concat(device):
    x, cores = randn(1, 1, 160, 32), ttnn.CoreRangeSet({ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(0, 1))})
    narrow, wide = (
        ttnn.create_sharded_memory_config(
            (80, width), cores, ttnn.ShardStrategy.HEIGHT, use_height_and_width_as_shard_shape=True
        )
        for width in (32, 64)
    )
    given = ttnn.to_memory_config(ttnn.from_torch(x, ttnn.bfloat16, device=device), narrow)
    found = ttnn.concat([given, given], dim=3, memory_config=wide)
    assert found.memory_config() == wide
    near(found, torch.cat([x, x], 3), 0)
    with pytest.raises(RuntimeError):
        tiled(x, device, memory_config=narrow)


@pytest.mark.parametrize("mesh_device", [2], indirect=True)
def test_mesh(mesh_device):
    x = randn(4, 1, 32, 32)
    split = tiled(x, mesh_device, mesh_mapper=ttnn.ShardTensorToMesh(mesh_device, dim=0))
    copied = tiled(torch.eye(32), mesh_device, mesh_mapper=ttnn.ReplicateTensorToMesh(mesh_device))
    assert split.shape[0] == 2
    found = ttnn.to_torch(ttnn.multiply(split, copied), mesh_composer=ttnn.ConcatMeshToTensor(mesh_device, dim=0))
    assert torch.equal(found.float(), x * torch.eye(32))
