"""DETR on a TT device. Sequences are ``[batch, 1, length, width]``."""

import functools

import numpy as np

from ttport.common.feature_map import FeatureMap
from ttport.common.maps import add
from ttport.common.norm import softmax
from ttport.common.pool import max_pool2d_after_relu
from ttport.common.position import sine_positions
from ttport.common.scope import Scope
from ttport.common.tensors import Tensor, api, upload
from ttport.models.detr.config import DetrConfig

_SIZES_KEPT = 16  # of images whose constants stay on the device, for traces; each takes about 1 MB


class Bottleneck:
    def __init__(self, scope: Scope, stride: int) -> None:
        self.conv1 = (scope / "conv1").conv(scope / "bn1", relu=True)
        self.conv2 = (scope / "conv2").conv(scope / "bn2", relu=True, stride=stride, padding=1)
        self.conv3 = (scope / "conv3").conv(scope / "bn3")
        self.downsample = None
        if "downsample" in scope:
            self.downsample = (scope / "downsample.0").conv(scope / "downsample.1", stride=stride)

    def __call__(self, x: FeatureMap) -> FeatureMap:
        shortcut = self.downsample(x) if self.downsample else x
        return add(self.conv3(self.conv2(self.conv1(x))), shortcut, relu=True)


class ResNet:
    def __init__(self, scope: Scope) -> None:
        self.stem = (scope / "conv1").conv(scope / "bn1", relu=True, stride=2, padding=3, balanced=True)
        self.layers = []
        for layer, stride in (
            (scope / "layer1", 1),
            (scope / "layer2", 2),
            (scope / "layer3", 2),
            (scope / "layer4", 2),
        ):
            first, *others = layer.numbered()
            self.layers.append((layer, [Bottleneck(first, stride), *(Bottleneck(block, 1) for block in others)]))

    def __call__(self, x: FeatureMap) -> FeatureMap:
        x = max_pool2d_after_relu(self.stem(x), 3, stride=2, padding=1)  # bfloat16 would be the model's largest error
        for layer, blocks in self.layers:
            for block in blocks:
                x = block(x)
            layer.tap(x)
        return x  # 1/32 of the size, 2048 channels


class EncoderLayer:
    def __init__(self, scope: Scope, heads: int) -> None:
        self.scope = scope
        self.self_attn = (scope / "self_attn").attention(heads)
        self.self_attn_layer_norm = (scope / "self_attn_layer_norm").precise_layer_norm()
        self.fc1, self.fc2 = (scope / "fc1").linear(relu=True), (scope / "fc2").linear()
        self.final_layer_norm = (scope / "final_layer_norm").precise_layer_norm()

    def attend_to_self(self, x: Tensor, positions: Tensor, mask: Tensor | None = None) -> Tensor:
        located = x + positions
        return self.self_attn_layer_norm(x + self.self_attn(located, located, x, mask))

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.scope.tap(self.final_layer_norm(x + self.fc2(self.fc1(x))))


class DecoderLayer(EncoderLayer):
    def __init__(self, scope: Scope, heads: int) -> None:
        super().__init__(scope, heads)
        self.encoder_attn = (scope / "encoder_attn").attention(heads)
        self.encoder_attn_layer_norm = (scope / "encoder_attn_layer_norm").precise_layer_norm()

    def attend_to_image(
        self, x: Tensor, positions: Tensor, keys: Tensor, memory: Tensor, mask: Tensor | None
    ) -> Tensor:
        return self.encoder_attn_layer_norm(x + self.encoder_attn(x + positions, keys, memory, mask))


class Detr:
    def __init__(self, scope: Scope, config: DetrConfig) -> None:
        self.scope = scope
        self.backbone = ResNet(scope / "backbone")
        self.input_projection = (scope / "input_projection").conv()
        self.encoder = [EncoderLayer(layer, config.encoder_heads) for layer in (scope / "encoder.layers").numbered()]
        self.decoder = [DecoderLayer(layer, config.decoder_heads) for layer in (scope / "decoder.layers").numbered()]
        self.layernorm = (scope / "decoder.layernorm").precise_layer_norm()
        self.classifier = (scope / "class_labels_classifier").linear()
        self.bbox_predictor = (scope / "bbox_predictor").mlp()
        self.encoder_dtype, self.decoder_dtype = (scope.plan[part].activations for part in ("encoder", "decoder"))
        queries = scope["query_position_embeddings.weight"]
        self.query_positions = upload(queries[None, None], scope.device, self.decoder_dtype)
        self.constants = functools.lru_cache(_SIZES_KEPT)(self._constants)

    def _constants(self, batch: int, height: int, width: int) -> tuple[Tensor, Tensor]:
        """The pixels' positions, and the queries' first state."""
        device, (_, _, queries, channels) = self.scope.device, self.query_positions.shape
        return (
            upload(sine_positions(height, width, channels)[None, None], device, self.encoder_dtype),
            upload(np.zeros((batch, 1, queries, channels)), device, self.decoder_dtype),
        )

    def __call__(
        self, images: FeatureMap, positions: Tensor | None = None, mask: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Photos on a canvas come with their own positions, and a mask that hides the rest of it."""
        ttnn = api(images.stored)
        features = (self.scope / "input_projection").tap(self.input_projection(self.backbone(images)))
        whole_grid, x = self.constants(*features[1:])
        positions = whole_grid if positions is None else positions

        memory = features.tensor
        for layer in self.encoder:
            memory = layer.feed_forward(layer.attend_to_self(memory, positions, mask))

        located_memory = memory + positions
        for layer in self.decoder:
            x = layer.attend_to_self(x, self.query_positions)
            x = layer.feed_forward(layer.attend_to_image(x, self.query_positions, located_memory, memory, mask))
        x = self.layernorm(x)

        logits = self.classifier(x)  # the last class is "no object"
        boxes = ttnn.sigmoid(self.bbox_predictor(x))  # cx, cy, w, h in 0..1
        return {"logits": logits, "scores": softmax(logits), "boxes": boxes}
