"""Sampling layers and BEVDet's blocks with random weights, each beside its original in torch."""

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
from scipy.spatial.transform import Rotation

from ttport.common.conv import FeatureMap
from ttport.common.deform_conv import DeformConv2d
from ttport.common.deformable_attention import DeformableAttention
from ttport.common.precision import Plan
from ttport.common.scope import Scope
from ttport.common.tensors import upload
from ttport.common.weights import Weights
from ttport.models.bevdet import FPN_LSS, reference


def rows(x, device, dtype="bfloat16"):
    return upload(x, device, dtype, "row_major")


def nhwc(x):
    return x.permute(0, 2, 3, 1)


def deformable_conv(device, channels, size, masked=True, groups=1, offset_groups=1, spread=2.0, **window):
    x, weight, bias = torch.randn(2, channels, *size), torch.randn(24, channels // groups, 3, 3), torch.randn(24)
    out = F.conv2d(x, weight, groups=groups, **window).shape[2:]
    offset = torch.randn(2, 18 * offset_groups, *out) * spread
    mask = torch.rand(2, 9 * offset_groups, *out) if masked else None
    layer = DeformConv2d(device, weight, bias, groups=groups, offset_groups=offset_groups, **window)
    given = [FeatureMap.upload(nhwc(x), device), FeatureMap.upload(nhwc(offset), device, "float32")]
    given += [FeatureMap.upload(nhwc(mask), device, "float32")] if masked else []
    return lambda: layer(*given), nhwc(torchvision.ops.deform_conv2d(x, offset, weight, bias, mask=mask, **window))


def deformable_attention(device, shapes, queries, heads, points, coordinates, width=64):
    from transformers import DeformableDetrConfig
    from transformers.models.deformable_detr.modeling_deformable_detr import (
        DeformableDetrMultiscaleDeformableAttention as Original,
    )

    original = Original(DeformableDetrConfig(d_model=width, num_feature_levels=len(shapes)), heads, points)
    original.sampling_offsets.weight *= 3
    projections = (original.sampling_offsets, original.attention_weights, original.value_proj, original.output_proj)
    layer = DeformableAttention(device, *((p.weight, p.bias) for p in projections), heads=heads, levels=len(shapes))
    x, memory = torch.randn(2, queries, width), torch.randn(2, sum(h * w for h, w in shapes), width)
    places = torch.rand(2, queries, coordinates) * torch.tensor([1, 1, 0.2, 0.2][:coordinates])
    expected, _ = original(
        x,
        encoder_hidden_states=memory,
        reference_points=places[:, :, None].expand(-1, -1, len(shapes), -1),
        spatial_shapes=torch.tensor(shapes),
        spatial_shapes_list=shapes,
    )
    given = [upload(t[:, None], device, "float32") for t in (x, memory, places)]
    return lambda: layer(*given, shapes), expected[:, None]


def drive(frames):
    """Poses along a bend, kilometres from the origin, with a little pitch."""
    poses = np.tile(np.eye(4), (frames + 1, 1, 1))
    steps = np.arange(frames + 1)[:, None]
    poses[:, :3, :3] = Rotation.from_euler("zy", [0.7, 0] - steps * [0.03, 0.002]).as_matrix()
    poses[:, :3, 3] = [2100.5, 1300.25, 0] - steps * [1.9, 1.1, 0.01]
    return poses[0], poses[1:]


def neck(device, side):
    original = reference.FPN_LSS().eval()
    for norm in (module for module in original.modules() if isinstance(module, torch.nn.BatchNorm2d)):
        norm.running_var.uniform_(0.1, 0.3), norm.running_mean.normal_(0, 0.1), norm.bias.normal_(0, 0.1)
    features = [torch.randn(1, 80 << n, side >> n, side >> n) for n in (1, 2, 3)]
    block = FPN_LSS(Scope(device, Weights(original.state_dict(), "the neck"), Plan()))
    return block([FeatureMap.upload(nhwc(x), device) for x in features]), lambda: nhwc(original(features))
