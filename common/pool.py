"""C9: pooling."""

from ttport.common.conv import FeatureMap, Pair, output_size, pair
from ttport.common.memory import interleaved
from ttport.common.tensors import api, tiled
from ttport.rules.errors import BadInputError


def max_pool2d(x: FeatureMap, kernel: int | Pair, stride: int | Pair, padding: int | Pair = 0) -> FeatureMap:
    """As torch's. The result is tiled."""
    ttnn = api(x.stored)
    if x.stored.dtype == ttnn.float32:
        raise BadInputError("the device pools bfloat16 only: give the layer before this one bfloat16 activations")
    window = pair(kernel), pair(stride), pair(padding)
    tiles = tiled(x.stored)  # avoids pool-into-tiles
    pooled = ttnn.max_pool2d(
        tiles if tiles.is_sharded() else ttnn.to_memory_config(tiles, ttnn.DRAM_MEMORY_CONFIG),  # to be sliced
        *x[1:],
        x.channels,
        *window,
        (1, 1),
        output_layout=ttnn.TILE_LAYOUT,
        config_tensor_in_dram=True,
    )
    height, width = output_size(x, *window)
    flat = ttnn.reshape(interleaved(pooled), (1, 1, x.batch * height * width, x.channels))  # a large one comes as NHWC
    return FeatureMap(flat, x.batch, height, width)
