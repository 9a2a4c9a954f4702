"""A user's port with five layers of different kinds, in which a test can plant one fault."""

import os

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from ttport.common.attention import attention
from ttport.common.detections import Detections
from ttport.common.images import normalize
from ttport.common.linear import Linear
from ttport.common.padding import pad
from ttport.common.precision import Plan, Precision
from ttport.common.tensors import api, upload
from ttport.common.weights import Weights
from ttport.models.port import Port, Tolerance
from ttport.models.torch_original import TorchOriginal

GRID = np.random.default_rng(0).uniform(-1, 1, (1, 5, 8, 2)).astype(np.float32)  # 40 points, so tiles have padding


class Sampler(nn.Module):
    def forward(self, x):
        return F.grid_sample(x, torch.tensor(GRID), align_corners=False)


class Attention(nn.Module):
    def forward(self, x):
        return F.scaled_dot_product_attention(x, x, x, scale=0.02)


class Original(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.sampler = nn.Conv2d(3, 32, 3, padding=1), Sampler()
        self.mix, self.norm, self.attention = nn.Linear(32, 32), nn.LayerNorm(32, eps=0.01), Attention()
        self.widen, self.head = nn.Linear(32, 64), nn.Linear(64, 5)

    def forward(self, images):
        points = self.sampler(self.stem(images)).flatten(2).transpose(1, 2)
        return {"rows": self.head(self.widen(self.attention(self.norm(self.mix(points)))))}


class PlantedPort(Port):
    tolerances = {"rows": Tolerance(0.02, 0.01)}  # noqa: RUF012
    threshold = 0.1

    def __init__(self, weights=None, size=None):
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.module = Original()
        self.weights, self.labels = Weights(self.module.state_dict(), "seeds"), {0: "<b>thing</b>"}
        self.fault = os.environ.get("PLANTED")
        self.plan = Plan(layers={"widen": Precision("LoFi")} if self.fault == "fidelity" else {})

    def preprocess(self, image):
        return normalize(image.resize((128, 128)), (0.5,) * 3, (0.25,) * 3)[None]

    def model(self, scope):
        ttnn, stem, mix = api(scope.device), (scope / "stem").conv(padding=1), (scope / "mix").linear()
        grid = upload(GRID, scope.device, "bfloat16" if self.fault == "grid" else "float32", "row_major")
        norm = (scope / "norm").layer_norm(1e-5 if self.fault == "epsilon" else 0.01)
        widen, head = (scope / "widen").linear(), (scope / "head").linear()
        transposed = Linear(scope.device, scope["mix.weight"].T, scope["mix.bias"])

        def forward(images):
            points = ttnn.reshape(
                (scope / "sampler").tap(ttnn.grid_sample(stem(images).images(), grid)), (1, 1, 40, 32)
            )
            x = norm((scope / "mix").tap(transposed(points)) if self.fault == "transposed" else mix(points))
            keys = pad(x, (0, 0, 24, 0)) if self.fault == "padding" else x
            return {"rows": head(widen((scope / "attention").tap(attention(x, keys, keys, scale=0.02))))}

        return forward

    def detections(self, outputs, size, threshold):
        corners = (GRID.reshape(-1, 2) + 1) / 2.5
        scores = 1 / (1 + np.exp(-outputs["rows"][0, 0, :, 0]))
        return Detections.from_unit_boxes(
            np.hstack([corners, corners + 0.2]), scores, np.zeros(40, int), size, threshold
        )

    def original(self):
        return TorchOriginal(self.module, self.preprocess)
