"""RF-DETR on a TT device. Sequences are ``[batch, 1, length, width]``, and boxes are planes ``[batch, 4, 1, N]``."""

import numpy as np

from ttport.common.boxes import halves
from ttport.common.feature_map import FeatureMap
from ttport.common.folding import Folded, space_to_depth
from ttport.common.linear import Linear
from ttport.common.position import BoxEncoding, resized_positions
from ttport.common.scope import Scope
from ttport.common.tensors import Tensor, api, concat, for_each_image, narrow, permute, row_major, tiled, upload
from ttport.common.topk import TopK, top_values
from ttport.models.rf_detr.config import RfDetrConfig


def constant(scope: Scope, values: np.ndarray) -> Tensor:
    return upload(np.array(values, ndmin=4), scope.device, "float32")


def swap_blocks(x: Tensor, outer: int, first: int, second: int, inner: int) -> Tensor:
    """Read row-major ``x`` as ``[outer, first, second, inner]``, and swap the middle two."""
    return api(x).permute(api(x).reshape(x, (outer, first, second, inner)), (0, 2, 1, 3))


class Embeddings:
    """Tokens lie window by window, and each window starts with its own copy of the class token."""

    def __init__(self, scope: Scope, config: RfDetrConfig) -> None:
        self.scope, self.config, windows = scope, config, config.windows
        weight, bias = (scope / "patch_embeddings.projection").parameters()
        by_pixel = weight.transpose(0, 2, 3, 1).reshape(len(weight), -1)
        self.projection = Linear(scope.device, by_pixel, precision=scope.precision)
        self.weight_sums = constant(scope, by_pixel.sum(1))
        stored, width = scope["position_embeddings"][0], len(weight)
        grid = resized_positions(stored[1:], config.side) + bias
        grid = grid.reshape(windows, -1, windows, config.side // windows, width).swapaxes(1, 2)
        first = np.tile(scope["cls_token"] + stored[0], (windows**2, 1, 1))
        self.positions = constant(scope, np.hstack([first, grid.reshape(windows**2, -1, width)]).reshape(-1, width))

    def __call__(self, x: FeatureMap | Folded) -> Tensor:
        ttnn = api(x.stored)
        patch, side, windows = self.config.patch, self.config.side, self.config.windows
        patches = swap_blocks(space_to_depth(x, patch).stored, x.batch * windows, side // windows, windows, -1)
        patches = ttnn.reshape(patches, (x.batch, windows**2, -1, patch * patch * 3))
        patches = ttnn.pad(patches, [(0, 0), (0, 0), (1, 0), (0, 0)], 0.0)  # the class tokens' places
        patches = tiled(ttnn.reshape(patches, (x.batch, 1, -1, patch * patch * 3)))
        # Most filters cancel a patch's brightness, so the matrix unit's 11 bits go further without it.
        brightness = ttnn.mean(patches, -1, keepdim=True)
        return self.scope.tap(self.projection(patches - brightness) + brightness * self.weight_sums + self.positions)


class BackboneLayer:
    def __init__(self, scope: Scope, config: RfDetrConfig, windows: int) -> None:
        self.scope, self.windows = scope, windows
        self.norm1, self.norm2 = ((scope / f"norm{n}").layer_norm(config.backbone_epsilon) for n in (1, 2))
        self.attention = (scope / "attention").attention(config.backbone_heads, scale=scope / "layer_scale1")
        self.fc1 = (scope / "mlp.fc1").linear(activation="gelu")
        self.fc2 = (scope / "mlp.fc2").linear(scale=scope / "layer_scale2")

    def __call__(self, x: Tensor) -> Tensor:
        ttnn, (batch, _, length, width) = api(x), x.shape
        windows = ttnn.reshape(self.norm1(x), (batch * self.windows, 1, length // self.windows, width))
        x = x + ttnn.reshape(self.attention(windows, windows, windows), (batch, 1, length, width))
        return self.scope.tap(x + self.fc2(self.fc1(self.norm2(x))))


class Backbone:
    def __init__(self, scope: Scope, config: RfDetrConfig) -> None:
        self.config, self.embeddings = config, Embeddings(scope / "embeddings", config)
        self.layers = [
            BackboneLayer(scope / "encoder.layer" / n, config, 1 if n in config.stages else config.windows**2)
            for n in range(max(config.stages))
        ]
        self.layernorm = (scope / "layernorm").layer_norm(config.backbone_epsilon)

    def __call__(self, images: FeatureMap) -> FeatureMap:
        x, features = self.embeddings(images), []
        for done, layer in enumerate(self.layers, 1):
            x = layer(x)
            if done in self.config.stages:
                features.append(self.layernorm(x))

        ttnn, batch, side, windows = api(x), images.batch, self.config.side, self.config.windows
        tokens = row_major(concat(features, -1))
        tokens = ttnn.reshape(tokens, (batch * windows, windows, -1, tokens.shape[-1]))
        patches = narrow(tokens, 2, 1, (side // windows) ** 2)
        rows = ttnn.reshape(patches, (batch * windows, windows, side // windows, side // windows, -1))
        return FeatureMap.of(ttnn.reshape(ttnn.permute(rows, (0, 2, 1, 3, 4)), (batch, side, side, -1)))


class ConvNormSilu:
    def __init__(self, scope: Scope, epsilon: float) -> None:
        self.conv = (scope / "conv").conv(padding=scope["conv.weight"].shape[-1] // 2)
        self.norm = (scope / "norm").layer_norm(epsilon)

    def __call__(self, x: FeatureMap) -> FeatureMap:
        return x.holding(api(x.stored).silu(self.norm(self.conv(x).flat)))


class Projector:
    """YOLO's C2f block, with layer norms."""

    def __init__(self, scope: Scope, epsilon: float) -> None:
        def convs(parent: Scope) -> list[ConvNormSilu]:
            return [ConvNormSilu(parent / f"conv{n}", epsilon) for n in (1, 2)]

        self.scope, (self.conv1, self.conv2) = scope, convs(scope / "projector_layer")
        self.bottlenecks = [convs(block) for block in (scope / "projector_layer.bottlenecks").numbered()]
        self.layer_norm = (scope / "layer_norm").layer_norm(1e-6)

    def __call__(self, x: FeatureMap) -> FeatureMap:
        parts = [self.conv1(x).flat]
        half = parts[0].shape[-1] // 2
        x = x.holding(narrow(parts[0], -1, half, half))
        for conv1, conv2 in self.bottlenecks:
            x = conv2(conv1(x))
            parts.append(x.flat)
        return self.scope.tap(x.holding(self.layer_norm(self.conv2(x.holding(concat(parts, -1))).flat)))


def refine(boxes: Tensor, deltas: Tensor) -> Tensor:
    """Move (cx, cy, w, h) by parts of the size, and scale the size."""
    (centres, sizes), (shifts, growths) = halves(boxes), halves(deltas)
    return concat([shifts * sizes + centres, api(boxes).exp(growths) * sizes], 1)


def as_planes(rows: Tensor) -> Tensor:
    return permute(rows, (0, 3, 1, 2))


class QuerySelection:
    """Every patch proposes a box. The best ones, in order, give the queries their places."""

    def __init__(self, scope: Scope, config: RfDetrConfig) -> None:
        self.scope = scope
        self.output = (scope / "enc_output.0").linear()
        self.norm = (scope / "enc_output_norm.0").layer_norm()
        self.classes = (scope / "enc_out_class_embed.0").linear()
        self.deltas = (scope / "enc_out_bbox_embed.0").mlp()
        centres = (np.indices((config.side,) * 2, np.float32)[::-1].reshape(2, 1, -1) + 0.5) / config.side
        self.anchors = constant(scope, np.concatenate([centres, np.full_like(centres, 0.05)]))
        self.at_the_edge = constant(scope, np.where(((centres > 0.01) & (centres < 0.99)).all(0), 0, -np.inf))
        self.learned = constant(scope, scope["reference_point_embed.weight"][: config.queries].T[:, None])
        self.top = TopK(scope.device, config.side**2, config.queries)

    def __call__(self, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Each query's patch, and its box."""
        ttnn, x = api(memory), self.norm(self.output(memory))
        objectness = ttnn.transpose(top_values(self.classes(x)), -2, -1) + self.at_the_edge
        proposals = refine(for_each_image(self.anchors, x.shape[0]), as_planes(self.deltas(x)))
        picked = self.top.pick(self.top((self.scope / "objectness").tap(objectness)), proposals)
        return narrow(picked, 1, 0, 1), refine(narrow(picked, 1, 1, 4), self.learned)


class DecoderLayer:
    def __init__(self, scope: Scope, config: RfDetrConfig) -> None:
        self.scope, self.shapes = scope, [(config.side, config.side)]
        self.self_attn = (scope / "self_attn").attention(config.self_attention_heads)
        self.self_attn_layer_norm = (scope / "self_attn_layer_norm").layer_norm()
        self.cross_attn = (scope / "cross_attn").deformable_attention(config.cross_attention_heads)
        self.cross_attn_layer_norm = (scope / "cross_attn_layer_norm").layer_norm()
        self.fc1, self.fc2 = (scope / "mlp.fc1").linear(relu=True), (scope / "mlp.fc2").linear()
        self.layer_norm = (scope / "layer_norm").layer_norm()

    def __call__(self, x: Tensor, positions: Tensor, memory: Tensor, boxes: Tensor) -> Tensor:
        located = x + positions
        x = self.self_attn_layer_norm(x + self.self_attn(located, located, x))
        x = self.cross_attn_layer_norm(x + self.cross_attn(x + positions, memory, boxes, self.shapes))
        return self.scope.tap(self.layer_norm(x + self.fc2(self.fc1(x))))


class RfDetr:
    def __init__(self, scope: Scope, config: RfDetrConfig) -> None:
        self.backbone = Backbone(scope / "backbone.backbone", config)
        self.projector = Projector(scope / "backbone.projector", config.projector_epsilon)
        self.select = QuerySelection(scope, config)
        self.queries = constant(scope, scope["query_feat.weight"][: config.queries])
        self.encode = BoxEncoding(scope.device, self.queries.shape[-1] // 2)
        self.ref_point_head = (scope / "decoder.ref_point_head").mlp()
        self.decoder = [DecoderLayer(layer, config) for layer in (scope / "decoder.layers").numbered()]
        self.layernorm = (scope / "decoder.layernorm").layer_norm()
        self.class_embed, self.bbox_embed = (scope / "class_embed").linear(), (scope / "bbox_embed").mlp()

    def __call__(self, images: FeatureMap) -> dict[str, Tensor]:
        ttnn, features = api(images.stored), self.projector(self.backbone(images)).flat
        memory = ttnn.reshape(tiled(features), (images.batch, 1, -1, features.shape[-1]))
        patches, planes = self.select(memory)

        x, boxes = for_each_image(self.queries, images.batch), permute(planes, (0, 2, 3, 1))
        positions = self.ref_point_head(self.encode(planes))
        for layer in self.decoder:
            x = layer(x, positions, memory, boxes)
        x = self.layernorm(x)

        logits, planes = self.class_embed(x), refine(planes, as_planes(self.bbox_embed(x)))
        boxes = permute(planes, (0, 2, 3, 1))  # cx, cy, w, h in 0..1
        return {"logits": logits, "scores": ttnn.sigmoid(logits), "boxes": boxes, "proposals": patches}
