"""Small torch models with seeded weights, each with the operators of a family of detectors."""

import torch
import torch.nn.functional as F
import torchvision
from torch import nn

CLASSES, BINS = 3, 16


def conv(before, after, kernel=1, stride=1, groups=1, activation=nn.SiLU):
    layer = nn.Conv2d(before, after, kernel, stride, (kernel - 1) // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(after), activation())


def cell_centres(x):
    rows, columns = torch.meshgrid(torch.arange(x.shape[2]), torch.arange(x.shape[3]), indexing="ij")
    return torch.stack([columns, rows], -1).float()


class V5(nn.Module):
    """Focus, chained pools, a top-down join, and anchors decoded in five dimensions."""

    def __init__(self):
        super().__init__()
        self.focus, self.down, self.deep = conv(12, 16, 3), conv(16, 24, 6, 2), conv(24, 24, 3, 2)
        self.pooled, self.joined = conv(96, 24), conv(48, 24, activation=lambda: nn.LeakyReLU(0.1))
        self.heads = nn.ModuleList(nn.Conv2d(24, 3 * (5 + CLASSES), 1) for _ in range(2))
        self.register_buffer("anchors", torch.tensor([[10.0, 13], [16, 30], [33, 23]]).view(1, 3, 1, 1, 2))

    def forward(self, x):
        x = self.down(self.focus(torch.cat([x[..., r::2, c::2] for c in (0, 1) for r in (0, 1)], 1)))
        pools = [self.deep(x)]
        for _ in range(3):
            pools.append(F.max_pool2d(pools[-1], 5, 1, 2))
        deep = self.pooled(torch.cat(pools, 1))
        levels = self.joined(torch.cat([F.interpolate(deep, scale_factor=2), x], 1)), deep
        rows = []
        for head, level, stride in zip(self.heads, levels, (4, 8), strict=True):
            y = head(level).view(1, 3, -1, *level.shape[2:]).permute(0, 1, 3, 4, 2).sigmoid()
            centre, size, scores = y.split((2, 2, 1 + CLASSES), 4)
            parts = (centre * 2 + cell_centres(level) - 0.5) * stride, (size * 2) ** 2 * self.anchors, scores
            rows.append(torch.cat(parts, 4).view(1, -1, 5 + CLASSES))
        return torch.cat(rows, 1)


class V6V7V9(nn.Module):
    """A transposed convolution, implicit constants, Mish, and downsampling by an average and a maximum."""

    def __init__(self):
        super().__init__()
        self.stem = conv(3, 32, 3, 2, activation=nn.Mish)
        self.left, self.right = conv(16, 16, 3, 2, activation=nn.ReLU), conv(16, 16)
        self.grouped, self.up = conv(32, 32, 3, groups=4), nn.ConvTranspose2d(32, 32, 2, 2)
        self.shift, self.gain = (nn.Parameter(torch.rand(1, 32, 1, 1)) for _ in range(2))

    def forward(self, x):
        x = self.stem(x)
        left, right = F.avg_pool2d(x, 2, 1, 0, False, True).chunk(2, 1)
        small = self.grouped(torch.cat([self.left(left), self.right(F.max_pool2d(right, 3, 2, 1))], 1))
        fused = torch.stack([F.interpolate(small, x.shape[2:]), self.up(small), x]).sum(0)
        return (fused + self.shift) * self.gain, F.max_pool2d(fused, 2, 2)


class V8(nn.Module):
    """Split and joined branches, v11's attention over pixels, and boxes from distributions."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(conv(3, 16, 3, 2), conv(16, 32, 3, 2))
        self.inner, self.merge, self.down = conv(16, 16, 3), conv(48, 64), conv(64, 64, 3, 2, groups=64)
        self.qkv, self.positions = conv(64, 128, activation=nn.Identity), conv(64, 64, 3, 1, 64, nn.Identity)
        self.heads = nn.ModuleList(nn.Conv2d(64, 4 * BINS + CLASSES, 1) for _ in range(2))
        self.register_buffer("bins", torch.arange(BINS).float().view(1, BINS, 1, 1))

    def attend(self, x):
        queries, keys, values = self.qkv(x).view(1, 2, 64, -1).split([16, 16, 32], 2)
        weights = (queries.transpose(-2, -1) @ keys * 0.25).softmax(-1)
        return (values @ weights.transpose(-2, -1)).view(x.shape) + self.positions(values.reshape(x.shape))

    def forward(self, x):
        first, second = self.stem(x).chunk(2, 1)
        fine = self.merge(torch.cat([first, second, second + self.inner(second)], 1))
        coarse = self.down(fine)
        levels = fine, coarse + self.attend(coarse)
        rows = torch.cat([head(level).flatten(2) for head, level in zip(self.heads, levels, strict=True)], 2)
        logits, scores = rows.split((4 * BINS, CLASSES), 1)
        distances = F.conv2d(logits.view(1, 4, BINS, -1).transpose(2, 1).softmax(1), self.bins).view(1, 4, -1)
        centres = torch.cat([cell_centres(level).view(-1, 2) + 0.5 for level in levels]).T[None]
        before, after = distances.chunk(2, 1)
        low, high = centres - before, centres + after
        return torch.cat([torch.cat([(low + high) / 2, high - low], 1) * 4, scores.sigmoid()], 1)


class V10(V8):
    """The best boxes, and then the best pairs of a box and a class."""

    def forward(self, x):
        boxes, scores = super().forward(x).permute(0, 2, 1).split([4, CLASSES], -1)
        best = scores.amax(-1).topk(20)[1].unsqueeze(-1)
        boxes, scores = boxes.gather(1, best.repeat(1, 1, 4)), scores.gather(1, best.repeat(1, 1, CLASSES))
        scores, pairs = scores.flatten(1).topk(20)
        boxes = boxes[torch.arange(1)[..., None], pairs // CLASSES]
        return torch.cat([boxes, scores[..., None], (pairs % CLASSES)[..., None].float()], -1)


class PicoDet(nn.Module):
    """Hard-swish, a gate by a hard sigmoid, wide depthwise kernels, and a root of two scores."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(conv(3, 24, 3, 2, 1, nn.Hardswish), conv(24, 24, 5, 2, 24, nn.Hardswish))
        self.gate = nn.Sequential(nn.Conv2d(24, 6, 1), nn.ReLU(), nn.Conv2d(6, 24, 1), nn.Hardsigmoid())
        self.classes, self.quality, self.sides = (nn.Conv2d(24, count, 1) for count in (CLASSES, 1, 32))

    def forward(self, x):
        x = self.stem(x)
        x = x * self.gate(F.adaptive_avg_pool2d(x, 1))
        x = x + F.interpolate(F.max_pool2d(x, 3, 2, ceil_mode=True), x.shape[2:], mode="bilinear")
        scores = (self.classes(x).sigmoid() * self.quality(x).sigmoid() + 1e-9).sqrt()
        shares = self.sides(x).permute(0, 2, 3, 1).reshape(-1, 8).softmax(1)
        return scores.flatten(2).transpose(1, 2), F.linear(shares, torch.arange(8.0)).reshape(1, -1, 4)


_SMALL = {"weights_backbone": None, "num_classes": 4}
FAMILIES = {
    "yolov5": V5,
    "yolov6-7-9": V6V7V9,
    "yolov8-11": V8,
    "yolov10": V10,
    "picodet": PicoDet,
    "shufflenet": lambda: torchvision.models.shufflenet_v2_x0_5(num_classes=40),
    "mobilenet-v3": lambda: torchvision.models.mobilenet_v3_small(num_classes=40),
}
TORCHVISION = {
    "ssdlite": lambda: torchvision.models.detection.ssdlite320_mobilenet_v3_large(**_SMALL),
    "fcos": lambda: torchvision.models.detection.fcos_resnet50_fpn(min_size=128, max_size=128, **_SMALL),
    "retinanet": lambda: torchvision.models.detection.retinanet_resnet50_fpn(min_size=128, max_size=128, **_SMALL),
}


def seeded(name, photos):
    """Its batch norms have the statistics of ``photos``, as a trained model's would, so that no signal dies out."""
    torch.manual_seed(0)
    model = (FAMILIES | TORCHVISION)[name]().eval()
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = 1.0
            nn.init.constant_(norm.bias, 1)  # with half of each ReLU shut, random layers amplify any rounding
            norm.train()
    with torch.no_grad():
        model(photos)
    return model.eval()
