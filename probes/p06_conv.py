"""P6: convolution and pooling."""

import numpy as np

from ttport.common.kinds import TtnnConfig
from ttport.common.tensors import download
from ttport.probes import Outcome, Probe, Rig
from ttport.probes.kit import references
from ttport.probes.kit.references import flat

probe = Probe("P6", "Convolution and pooling", "A convolution is a matmul over patches, and a max pool is a copy.")


def convolve(
    t: Rig,
    mode: str,
    channels: tuple[int, int] = (64, 40),
    size: tuple[int, int, int] = (1, 9, 11),
    kernel: int = 3,
    stride: int = 1,
    dilation: int = 1,
    groups: int = 1,
    with_bias: bool = True,
    relu: bool = False,
    layout: str = "tile",
    shards: str | None = "HEIGHT",
    dtypes: tuple[str, str, str] = ("bfloat16", "bfloat16", "bfloat16"),
    slices: TtnnConfig = None,
    cores: TtnnConfig = None,
    output_layout: str = "tile",
    memory: str = "DRAM",
    weights_on_device: bool = False,
) -> Outcome:
    ttnn, padding = t.ttnn, dilation * (kernel // 2)
    x = t.normal(*size, channels[0], dtype=dtypes[0])
    weight = t.normal(channels[1], channels[0] // groups, kernel, kernel, dtype=dtypes[1], scale=0.1)
    bias = t.normal(1, 1, 1, channels[1], dtype=dtypes[1])
    host_dtype = "float32" if dtypes[1] == "float32" else "bfloat16"
    parameters = [t.host(weight, host_dtype), t.host(bias, host_dtype)]
    if weights_on_device:
        parameters = [ttnn.to_device(parameter, t.device) for parameter in parameters]
    result = ttnn.conv2d(
        input_tensor=ttnn.to_memory_config(t.up(flat(x), dtypes[0], layout), getattr(ttnn, f"{memory}_MEMORY_CONFIG")),
        weight_tensor=parameters[0],
        bias_tensor=parameters[1] if with_bias else None,
        device=t.device,
        in_channels=channels[0],
        out_channels=channels[1],
        batch_size=size[0],
        input_height=size[1],
        input_width=size[2],
        kernel_size=(kernel, kernel),
        stride=(stride, stride),
        padding=(padding, padding),
        dilation=(dilation, dilation),
        groups=groups,
        dtype=t.dtype(dtypes[2]),
        conv_config=ttnn.Conv2dConfig(
            weights_dtype=t.dtype(dtypes[1]),
            shard_layout=shards and getattr(ttnn.TensorMemoryLayout, f"{shards}_SHARDED"),
            core_grid=cores,
            output_layout=getattr(ttnn, f"{output_layout.upper()}_LAYOUT"),
            override_sharding_config=cores is not None,
            activation=ttnn.UnaryWithParam(ttnn.UnaryOpType.RELU) if relu else None,
        ),
        compute_config=t.config(mode),
        slice_config=slices,
    )
    expected = flat(references.conv2d(x, weight, stride, padding, dilation)) + bias * with_bias
    return result, np.maximum(expected, 0) if relu else expected


@probe.case(
    ["LoFi", True],
    ["HiFi2+l1", True],
    ["HiFi3+fp32+l1", True],
    ["HiFi4+fp32", True],
    ["HiFi4+fp32+l1", False],
    ["HiFi4", False],
    tolerance=0.05,
)
def fidelity(t: Rig, mode: str, with_bias: bool) -> Outcome:
    return convolve(t, mode, with_bias=with_bias, relu=True)


@probe.case([(64, 64), "tile"], [(64, 64), "row_major"], [(256, 256), "tile"], tolerance=0.05)
def default_settings(t: Rig, channels: tuple[int, int], layout: str) -> Outcome:
    return convolve(t, "default", channels, layout=layout, shards=None)


@probe.case(["BLOCK", "tile"], ["BLOCK", "row_major"], ["WIDTH", "tile"])
def sharding(t: Rig, shards: str, layout: str) -> Outcome:
    return convolve(t, "HiFi2+l1", (128, 96), layout=layout, shards=shards)


@probe.case([3, 7, 2, 1, "row_major"], [12, 3, 1, 2, "tile"], [64, 1, 2, 1, "tile"])
def geometry(t: Rig, channels: int, kernel: int, stride: int, dilation: int, layout: str) -> Outcome:
    return convolve(t, "HiFi3+fp32+l1", (channels, 24), (2, 13, 10), kernel, stride, dilation, layout=layout)


@probe.case(["default", None], ["HiFi2+l1", "HEIGHT"], tolerance=0.02)
def pointwise(t: Rig, mode: str, shards: str | None) -> Outcome:
    return convolve(t, mode, (128, 40), kernel=1, shards=shards)


@probe.case(["LoFi", 24], ["HiFi4+fp32+l1", 64], tolerance=0.05)
def depthwise(t: Rig, mode: str, channels: int) -> Outcome:
    return convolve(t, mode, (channels, channels), stride=2, groups=channels, layout="row_major")


@probe.case(
    ["HiFi4+fp32+l1", ("float32", "float32", "float32")],
    ["HiFi4+fp32", ("bfloat16", "bfloat16", "float32")],
    ["HiFi3+fp32+l1", ("bfloat16", "float32", "bfloat16")],
    ["HiFi3+fp32+l1", ("float32", "bfloat16", "bfloat16")],
    ["HiFi2+l1", ("bfloat8_b", "bfloat8_b", "bfloat8_b")],
    tolerance=0.05,
)
def formats(t: Rig, mode: str, dtypes: tuple[str, str, str]) -> Outcome:
    return convolve(t, mode, dtypes=dtypes)


@probe.case(tolerance=0.05)
def three_channel_bfloat8(t: Rig) -> Outcome:
    return convolve(t, "default", (3, 16), dtypes=("bfloat8_b", "bfloat8_b", "bfloat8_b"))


@probe.case(1, 8, tolerance=0)
def neighbours_in_memory(t: Rig, rows: int) -> Outcome:
    """One tile of pixels on so many rows of cores. The result is the tensors that lay around its output."""
    ttnn = t.ttnn
    neighbours = [t.up(np.ones((32, 256))) for _ in range(40)][1::2]  # every other one is freed, and leaves a gap
    cores = ttnn.CoreRangeSet({ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(7, rows - 1))})
    convolve(t, "HiFi2+l1", (256, 256), (1, 8, 8), kernel=1, stride=2, shards="BLOCK", cores=cores)
    return np.array([all((download(x) == 1).all() for x in neighbours)], np.float32), np.ones(1)


@probe.case("DRAM", "L1", tolerance=0.02)
def idle_cores_without_slices(t: Rig, memory: str) -> Outcome:
    """Nine tiles of pixels on eight cores, of which three get none. It is zero if a tensor around it has changed."""
    ttnn, place = t.ttnn, getattr(t.ttnn, f"{memory}_MEMORY_CONFIG")
    neighbours = [ttnn.to_memory_config(t.up(np.ones((256, 512))), place) for _ in range(40)][1::2]
    cores = ttnn.CoreRangeSet({ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(7, 0))})
    whole = ttnn.Conv2dL1FullSliceConfig
    result, expected = convolve(t, "HiFi2+l1", size=(1, 16, 17), cores=cores, slices=whole, memory=memory)
    assert not isinstance(result, np.ndarray)
    return download(result) * all((download(x) == 1).all() for x in neighbours), expected


@probe.case("HEIGHT", "WIDTH", tolerance=0)
def neighbours_of_a_pool(t: Rig, shards: str) -> Outcome:
    """The result is whether one pool's output outlives the same pool's next."""
    x, scheme = t.up(flat(t.normal(1, 12, 15, 64)), layout="row_major"), f"{shards}_SHARDED"
    arguments = x, 1, 12, 15, 64, (3, 3), (2, 2), (1, 1), (1, 1)
    first = t.ttnn.max_pool2d(*arguments, applied_shard_scheme=getattr(t.ttnn.TensorMemoryLayout, scheme))
    before = download(first)
    t.ttnn.max_pool2d(*arguments, applied_shard_scheme=getattr(t.ttnn.TensorMemoryLayout, scheme))
    return np.array([(download(first) == before).all()], np.float32), np.ones(1)


@probe.case("row_major", "tile", tolerance=0)
def pool_into_tiles(t: Rig, layout: str) -> Outcome:
    x, window = t.normal(2, 11, 13, 40), ((3, 3), (2, 2), (1, 1), (1, 1))
    result = t.ttnn.max_pool2d(t.up(flat(x), layout=layout), *x.shape, *window, output_layout=t.ttnn.TILE_LAYOUT)
    return result, flat(references.windows(x, 3, 2, 1, fill=-np.inf).max((-1, -2)))


@probe.sweep([1, 3], ["float32", "bfloat16"], ["L1", "DRAM"])
def row_major_output(t: Rig, kernel: int, dtype: str, memory: str) -> Outcome:
    slices, dtypes = t.ttnn.Conv2dL1FullSliceConfig if memory == "L1" else None, (dtype, dtype, dtype)
    return convolve(
        t, "HiFi3+fp32+l1", (64, 32), kernel=kernel, dtypes=dtypes, slices=slices, output_layout="row_major"
    )


@probe.case(1, 3)
def input_in_l1(t: Rig, kernel: int) -> Outcome:
    return convolve(t, "HiFi3+fp32", kernel=kernel, shards=None if kernel == 1 else "HEIGHT", memory="L1")


@probe.case()
def sliced(t: Rig) -> Outcome:
    slices = t.ttnn.Conv2dSliceConfig(slice_type=t.ttnn.Conv2dDRAMSliceHeight, num_slices=2)
    return convolve(t, "HiFi2+l1", (12, 24), (1, 10, 32), slices=slices)


@probe.case(20, 32, tolerance=0.02)
def slice_reads_all(t: Rig, width: int) -> Outcome:
    """Each of two slices of four rows reads them all."""
    slices = t.ttnn.Conv2dSliceConfig(slice_type=t.ttnn.Conv2dDRAMSliceHeight, num_slices=2)
    return convolve(t, "HiFi2+l1", (32, 32), (1, 4, width), kernel=7, slices=slices)


@probe.case("LoFi+fp32+l1", "HiFi2+fp32", tolerance=0.05)
def into_bfloat8(t: Rig, mode: str) -> Outcome:
    """The patches are rounded to the output's format, in a way that depends on the accumulator."""
    return convolve(t, mode, (64, 64), shards=None, dtypes=("bfloat16", "bfloat16", "bfloat8_b"))


@probe.case([8, 3, "LoFi"], [24, 3, "HiFi2+fp32"], [8, 2, "HiFi2+l1"], tolerance=0.05)
def narrow_into_bfloat8(t: Rig, channels: int, kernel: int, mode: str) -> Outcome:
    """Two pixels of a patch share an exponent."""
    dtypes = ("bfloat16", "bfloat16", "bfloat8_b")
    return convolve(t, mode, (channels, 32), kernel=kernel, layout="row_major", dtypes=dtypes, memory="L1")


@probe.case(1, 3, tolerance=0.02)
def unprepared_on_device(t: Rig, kernel: int) -> Outcome:
    """ttnn reads row-major weights back, and prepares them."""
    return convolve(t, "HiFi2+l1", kernel=kernel, dtypes=("bfloat16", "bfloat8_b", "bfloat16"), weights_on_device=True)


@probe.case(tolerance=0.05)
def pointwise_ignores_layout(t: Rig) -> Outcome:
    dtypes = ("bfloat16", "bfloat16", "bfloat8_b")
    return convolve(t, "HiFi2+l1", (32, 32), kernel=1, shards=None, dtypes=dtypes, output_layout="row_major")


@probe.case(120, 240, tolerance=0.02)
def global_average_of_rows(t: Rig, channels: int) -> Outcome:
    x = t.normal(1, 14, 14, channels, mean=0.5)
    return t.ttnn.global_avg_pool2d(t.up(x, layout="row_major")), x.mean((1, 2), keepdims=True)


@probe.case(tolerance=0)
def sliced_pool(t: Rig) -> Outcome:
    """Its result is NHWC, and not flattened."""
    x, slices = t.normal(1, 16, 16, 32), t.ttnn.Op2DSliceConfig(slice_type=t.ttnn.Conv2dDRAMSliceHeight, num_slices=2)
    window = (3, 3), (1, 1), (1, 1), (1, 1)
    result = t.ttnn.max_pool2d(t.up(flat(x), layout="row_major"), *x.shape, *window, dram_slice_config=slices)
    return result, references.windows(x, 3, 1, 1, fill=-np.inf).max((-1, -2))


@probe.case(
    [3, 2, 1, "tile", "bfloat16"], [2, 2, 0, "row_major", "bfloat16"], [3, 1, 1, "tile", "float32"], tolerance=0
)
def max_pool(t: Rig, kernel: int, stride: int, padding: int, layout: str, dtype: str) -> Outcome:
    x = t.normal(2, 9, 11, 40, dtype=dtype, mean=-1)
    result = t.ttnn.max_pool2d(
        t.up(flat(x), dtype, layout), *x.shape, (kernel, kernel), (stride, stride), (padding, padding), (1, 1)
    )
    return result, flat(references.windows(x, kernel, stride, padding, fill=-np.inf).max((-1, -2)))


@probe.case([3, 1, "default"], [2, 0, "default"], [5, 2, "default"], [3, 1, "HiFi4+fp32"], tolerance=0.02)
def average_pool(t: Rig, kernel: int, padding: int, mode: str) -> Outcome:
    x = t.normal(1, 9, 11, 32)
    result = t.ttnn.avg_pool2d(
        t.up(flat(x), layout="row_major"),
        *x.shape,
        (kernel, kernel),
        (2, 2),
        (padding, padding),
        compute_kernel_config=t.config(mode),
    )
    return result, flat(references.windows(x, kernel, 2, padding).mean((-1, -2)))


@probe.case("HEIGHT", "BLOCK", tolerance=0.02)
def prepared_and_sharded(t: Rig, strategy: str) -> Outcome:
    """Weights prepared ahead, for an input that is already sharded, with a fused ReLU6."""
    ttnn, x, weight, bias = t.ttnn, t.normal(1, 8, 16, 64), t.normal(64, 64, 3, 3, scale=0.1), t.normal(1, 1, 1, 64)
    shards = getattr(ttnn.ShardStrategy, strategy)
    memory = ttnn.create_sharded_memory_config((128, 64), ttnn.CoreGrid(y=2, x=2), shards)
    sizes = {"in_channels": 64, "out_channels": 64, "batch_size": 1, "input_height": 8, "input_width": 16, "groups": 1}
    window = {"kernel_size": (3, 3), "stride": (1, 1), "padding": (1, 1), "dilation": (1, 1)}
    config = ttnn.Conv2dConfig(weights_dtype=ttnn.bfloat16, activation=ttnn.UnaryWithParam(ttnn.UnaryOpType.RELU6))
    given = {**sizes, **window, "device": t.device, "conv_config": config, "compute_config": t.config("HiFi2+l1")}
    of_input = {"input_memory_config": memory, "input_layout": ttnn.TILE_LAYOUT, "input_dtype": ttnn.bfloat16, **given}
    result = ttnn.conv2d(
        input_tensor=ttnn.to_memory_config(t.up(flat(x)), memory),
        weight_tensor=ttnn.prepare_conv_weights(
            weight_tensor=t.host(weight), weights_format="OIHW", has_bias=True, **of_input
        ),
        bias_tensor=ttnn.prepare_conv_bias(bias_tensor=t.host(bias), **of_input),
        **given,
    )
    return result, (flat(references.conv2d(x, weight, 1, 1)) + bias).clip(0, 6)


@probe.case("HEIGHT", None, tolerance=0.02)
def transposed(t: Rig, shards: str | None) -> Outcome:
    ttnn, x, weight = t.ttnn, t.normal(1, 5, 6, 64), t.normal(64, 32, 3, 3, scale=0.1)
    result = ttnn.conv_transpose2d(
        input_tensor=t.up(x, layout="row_major"),
        weight_tensor=t.host(weight),
        device=t.device,
        in_channels=64,
        out_channels=32,
        batch_size=1,
        input_height=5,
        input_width=6,
        kernel_size=(3, 3),
        stride=(2, 2),
        padding=(1, 1),
        output_padding=(1, 1),
        conv_config=ttnn.Conv2dConfig(shard_layout=shards and ttnn.TensorMemoryLayout.HEIGHT_SHARDED),
        compute_config=t.config("HiFi2+l1"),
    )
    expected = np.zeros((1, 11, 13, 32))
    for row, column in np.ndindex(3, 3):
        expected[:, row : row + 10 : 2, column : column + 12 : 2] += x @ weight[:, :, row, column]
    return result, flat(expected[:, 1:, 1:])


@probe.case(["max", True], ["avg", True], ["avg", False], tolerance=0.02)
def ceil_mode(t: Rig, kind: str, count_padding: bool) -> Outcome:
    x = t.normal(1, 8, 10, 32)
    given = (t.up(flat(x), layout="row_major"), *x.shape, (3, 3), (2, 2), (1, 1))
    framed = np.pad(
        x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=0 if kind == "avg" and count_padding else np.nan
    )
    patches = references.windows(np.pad(framed, [(0, 0), (0, 1), (0, 1), (0, 0)], constant_values=np.nan), 3, 2, 0)
    if kind == "max":
        return t.ttnn.max_pool2d(*given, (1, 1), ceil_mode=True), flat(np.nanmax(patches, (-1, -2)))
    return t.ttnn.avg_pool2d(*given, True, count_padding), flat(np.nanmean(patches, (-1, -2)))


@probe.case("global", "adaptive", tolerance=0.02)
def large_average(t: Rig, kind: str) -> Outcome:
    x = t.normal(1, 14, 14, 32, mean=0.5)
    if kind == "global":
        return t.ttnn.global_avg_pool2d(t.up(x)), x.mean((1, 2), keepdims=True)
    result = t.ttnn.adaptive_avg_pool2d(t.up(flat(x), layout="row_major"), *x.shape, (2, 2))
    return result, flat(x.reshape(1, 2, 7, 2, 7, 32).mean((2, 4)))


if __name__ == "__main__":
    probe.main()
