"""DEIMv2 on a TT device. Its ONNX file ends in the best 300 boxes, so the imported network is the whole port."""

from ttport.common.precision import FLOAT32, Plan, Precision
from ttport.models.imported.built_in import BuiltInImport
from ttport.rules.errors import BadInputError


class Deimv2Port(BuiltInImport):
    preset = "deim"
    url = (
        "https://raw.githubusercontent.com/Kazuhito00/DEIMv2-ONNX-Sample/"
        "f88d4382abca74edb26ed4c7f46190ac40da0ea5/model/deimv2_hgnetv2_atto_coco.onnx"
    )
    sha256 = "b114aa6610ac7c2bd9b3186ffb001afa872430db957407ef2473f7148d00646e"
    fast_plan = Plan(FLOAT32, {"model.backbone": Precision(weights="float32")})

    def __init__(self, weights: str | None = None, size: int | None = None) -> None:
        super().__init__(weights, size)
        if self.output_shapes.keys() != {"labels", "boxes", "scores"}:
            raise BadInputError(f"{weights} is not a DEIMv2: it must give labels, boxes and scores")
