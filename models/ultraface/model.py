"""UltraFace on a TT device, from pixels to the boxes that survive NMS."""

from collections.abc import Callable

from ttport.common.feature_map import FeatureMap
from ttport.common.maps import add, join
from ttport.common.multibox import BoxDecoder, class_scores
from ttport.common.nms import DeviceNms
from ttport.common.priors import make_priors
from ttport.common.scope import Scope, sequence
from ttport.common.tensors import Tensor, api, cast, concat, narrow, permute
from ttport.models.ultraface import config

Layer = Callable[[FeatureMap], FeatureMap]


def depthwise(scope: Scope, norm: Scope | None = None, stride: int = 1) -> Layer:
    return scope.conv(norm, groups=len(scope["weight"]), stride=stride, padding=1, relu=True)


def separable(scope: Scope, stride: int = 1, relu: bool = False) -> Layer:
    return sequence(depthwise(scope / 0, stride=stride), (scope / 2).conv(relu=relu))


class ReceptiveFieldBlock:
    """Three branches that end in ever wider dilations, and a shortcut."""

    def __init__(self, scope: Scope) -> None:
        def conv(layer: Scope, padding: int = 0, dilation: int = 1, relu: bool = False) -> Layer:
            return (layer / "conv").conv(layer / "bn", padding=padding, dilation=dilation, relu=relu)

        self.branches = []
        for number, dilation in enumerate((2, 3, 5)):
            first, *middle, last = (scope / f"branch{number}").numbered()
            hidden = [conv(layer, padding=1, relu=True) for layer in middle]
            self.branches.append(sequence(conv(first), *hidden, conv(last, padding=dilation, dilation=dilation)))
        self.merge, self.shortcut = conv(scope / "ConvLinear"), conv(scope / "shortcut")

    def __call__(self, x: FeatureMap) -> FeatureMap:
        merged = self.merge(join(*(branch(x) for branch in self.branches)))
        return add(merged, self.shortcut(x), relu=True)


def backbone_block(scope: Scope, stride: int) -> Layer:
    if "shortcut" in scope:
        return ReceptiveFieldBlock(scope)
    if 3 not in scope:
        return (scope / 0).conv(scope / 1, stride=stride, padding=1, relu=True)
    return sequence(depthwise(scope / 0, scope / 1, stride), (scope / 3).conv(scope / 4, relu=True))


class Head:
    """``width`` values for every prior of every level, as float32 ``[batch, 1, width, priors]``."""

    def __init__(self, scope: Scope, width: int) -> None:
        *fine, coarse = scope.numbered()
        self.levels: list[Layer] = [*map(separable, fine), coarse.conv(padding=1)]
        self.scope, self.width = scope, width

    def __call__(self, features: list[FeatureMap]) -> Tensor:
        ttnn = api(features[0].stored)
        pairs = zip(self.levels, features, strict=True)
        rows = [ttnn.reshape(cast(level(x).flat, "float32"), (x.batch, 1, -1, self.width)) for level, x in pairs]
        return self.scope.tap(ttnn.transpose(concat(rows, -2), -2, -1))


class UltraFace:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.base_net = [backbone_block(scope / "base_net" / i, stride) for i, stride in enumerate(config.STRIDES)]
        self.extras = sequence((scope / "extras.0.0").conv(relu=True), separable(scope / "extras.0.2", 2, relu=True))
        self.classification_headers = Head(scope / "classification_headers", 2)
        self.regression_headers = Head(scope / "regression_headers", 4)
        priors = make_priors(config.LEVELS, config.HEIGHT, config.WIDTH)
        self.decode = BoxDecoder(scope.device, priors, config.VARIANCES)
        self.nms = DeviceNms(scope.device, priors.shape[1], config.IOU_THRESHOLD, config.CANDIDATES)

    def __call__(self, x: FeatureMap) -> dict[str, Tensor]:
        features = []
        for i, block in enumerate(self.base_net):
            x = block(x)
            if i in config.FEEDING_BLOCKS:
                features.append((self.scope / "base_net" / i).tap(x))
        features.append(self.extras(x))

        classes = permute(class_scores(self.classification_headers(features)), (0, 2, 1, 3))
        scores = narrow(classes, 1, 1, 1)  # class 0 is the background
        boxes = self.decode(permute(self.regression_headers(features), (0, 2, 1, 3)))  # xyxy planes in 0..1
        selection = self.nms.from_planes((self.scope / "boxes").tap(boxes), (self.scope / "scores").tap(scores))
        return {"selection": selection.packed}
