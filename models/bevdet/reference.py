"""Both blocks in torch, on NCHW, with BEVDet's layer names."""

from collections.abc import Sequence

import torch
from torch import nn

from ttport.common.kinds import TorchModule, TorchTensor


def align_bev(
    history: TorchTensor, pose: TorchTensor, past_poses: TorchTensor, lower_bound: float = -51.2, interval: float = 0.8
) -> TorchTensor:
    """Carries the centre of every present cell through the world into each past frame, in float64."""
    _, _, height, width = history.shape
    y, x = torch.meshgrid(*(torch.arange(n).double() * interval + lower_bound for n in (height, width)), indexing="ij")
    points = torch.stack([x, y, torch.zeros_like(x), torch.ones_like(x)], -1)
    past = torch.einsum("fij,hwj->fhwi", past_poses.double().inverse() @ pose.double(), points)[..., :2]
    grid = (past - lower_bound) / interval / torch.tensor([width - 1, height - 1]) * 2 - 1
    return nn.functional.grid_sample(history.double(), grid, align_corners=True).float()


def _conv_norm_relu(inputs: int, outputs: int) -> list[TorchModule]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]


class FPN_LSS(nn.Module):  # type: ignore[misc]  # torch is not type-checked
    def __init__(self, in_channels: int = 800, out_channels: int = 256) -> None:
        super().__init__()
        wide = 2 * out_channels
        self.up = nn.UpsamplingBilinear2d(scale_factor=4)
        self.conv = nn.Sequential(*_conv_norm_relu(in_channels, wide), *_conv_norm_relu(wide, wide))
        self.up2 = nn.Sequential(
            nn.UpsamplingBilinear2d(scale_factor=2),
            *_conv_norm_relu(wide, out_channels),
            nn.Conv2d(out_channels, out_channels, 1),
        )

    def forward(self, features: Sequence[TorchTensor]) -> TorchTensor:
        return self.up2(self.conv(torch.cat([features[0], self.up(features[2])], 1)))
