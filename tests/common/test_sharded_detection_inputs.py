"""The detection and sampling helpers give a sharded input the bits of an interleaved one, also on a mesh."""

import numpy as np
import pytest

from ttport.common import boxes, gather, multibox
from ttport.common import grid_sample as gs
from ttport.common.deform_conv import DeformConv2d
from ttport.common.deformable_attention import DeformableAttention, multi_scale_deformable_attention
from ttport.common.feature_map import FeatureMap
from ttport.common.nms import DeviceNms, device_nms
from ttport.common.resize import Resize2d
from ttport.common.sampler import precise_sample
from ttport.common.tensors import api, download, upload
from ttport.common.topk import top_values, topk
from ttport.targets import open_device
from ttport.targets.calls import intercepted

BOXES, SCORES, IMAGES, GRID = (2, 40, 4), (2, 40), (2, 5, 7, 3), (2, 3, 4, 2)


def attend(queries, memory, reference):
    eye = np.eye(8), None
    layer = DeformableAttention(queries.device(), (np.eye(4, 8), None), (np.eye(2, 8), None), eye, eye, heads=1)
    return layer(queries, memory, reference, [(2, 3)])


def deform(*maps):
    layer = DeformConv2d(maps[0].device(), np.ones((4, 3, 1, 1)))
    return layer(*(FeatureMap(x, 2, 5, 7) for x in maps)).stored


CASES = {
    "iou": (boxes.box_iou, BOXES, BOXES),
    "convert": (lambda x: boxes.box_convert(x, "xywh", "xyxy"), BOXES),
    "clip": (lambda x: boxes.clip_boxes(x, 0.5, 0.5), BOXES),
    "topk": (lambda x: topk(x, 5)[0], SCORES),
    "top_values": (top_values, SCORES),
    "gather": (lambda x, at: gather.gather(x, at), SCORES, SCORES),
    "rows": (lambda x: gather.rows(x, upload([[3, 1]], x.device(), "uint32")), BOXES),
    "select": (gather.select, (1, 1, 3, 40), (1, 1, 40, 5)),
    "decode": (lambda *x: multibox.multibox_transform_loc(*x, [1] * 4)[1], (2, 3, 40), (2, 160), (1, 40, 4)),
    "nms": (lambda x, scores, labels: device_nms(x, scores, 0.3, labels).packed, BOXES, SCORES, SCORES),
    "planes": (lambda *x: DeviceNms(x[0].device(), 40, 0.3).from_planes(*x).packed, (2, 4, 1, 40), (2, 1, 1, 40)),
    "ious": (lambda *x: DeviceNms(x[0].device(), 40, 0.3).from_ious(*x).packed, (2, 40, 40), SCORES),
    "masks": (lambda *x: DeviceNms(x[0].device(), 5, 0.3).from_masks(*x).packed, IMAGES, (2, 5)),
    "resize": (lambda x: Resize2d((4, 9), mode="bilinear")(x), IMAGES),
    "sample": (gs.sample, IMAGES, GRID),
    "precise_sample": (precise_sample, IMAGES, GRID),
    "warp": (lambda x: gs.warp_affine(x, [[1, 0, 0.5, 0, 1, 0]]), IMAGES),
    "attention": (attend, (2, 1, 3, 8), (2, 1, 6, 8), (2, 1, 3, 2)),
    "attention core": (
        lambda value, *x: multi_scale_deformable_attention(value, [(2, 3)], *x),
        *((1, 6, 1, 8), (1, 3, 1, 1, 2, 2), (1, 3, 1, 1, 2)),
    ),
    "deform_conv": (deform, (1, 1, 70, 3), (1, 1, 70, 2), (1, 1, 70, 1)),
}


def by_column(x):
    """In blocks on 2x2 cores, in the order on which some of ttnn's ops are wrong."""
    ttnn, (*leading, width) = api(x), x.padded_shape
    shard = [-(-int(size) // 64) * 32 for size in (np.prod(leading), width)]
    cores, order = ttnn.CoreGrid(x=2, y=2), ttnn.ShardOrientation.COL_MAJOR
    config = ttnn.create_sharded_memory_config(shard[::-1], cores, ttnn.ShardStrategy.BLOCK, order, True)
    return ttnn.to_memory_config(x, config)


@pytest.mark.parametrize("name", CASES)
def test_no_op_computes_on_a_callers_shards(name, rng):
    run, *shapes = CASES[name]
    arrays, calls = [rng.random(shape) for shape in shapes], []
    chip, mesh = open_device("emulator"), open_device("emulator", chips=2)
    expected = download(run(*(upload(x, chip, "float32") for x in arrays)))
    sharded = [by_column(upload(x, mesh, "float32")) for x in arrays]
    with intercepted(api(mesh), calls.append):
        found = run(*sharded)
    np.testing.assert_array_equal(download(found), expected)
    readers = {call.op for call in calls if any(x is y for x in call.arguments.values() for y in sharded)}
    assert readers
    assert readers <= {"to_memory_config", "copy"}  # the two ways of memory.interleaved
