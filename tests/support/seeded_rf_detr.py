"""An RF-DETR checkpoint for tests: DINOv2's trained backbone under seeded heads. It detects nothing real."""

import torch

from ttport.models.rf_detr.config import SIZES
from ttport.models.rf_detr.reference import transformers_config
from ttport.models.torch_original import import_transformers


def write(folder, size="base"):
    transformers, config = import_transformers(), SIZES[size]
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        model = transformers.RfDetrForObjectDetection(transformers_config(config, num_labels=91))
        for name, values in model.named_parameters():
            if ".backbone.backbone." not in name:
                _seed(name, values)
        trained = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small").state_dict()
        for name, values in model.model.backbone.backbone.named_parameters():
            if values.shape == trained[name].shape:  # all, but for the embeddings of another patch size
                values.copy_(trained[name])
    model.save_pretrained(folder)
    sides = dict.fromkeys(("height", "width"), config.resolution)
    transformers.RfDetrImageProcessor(size=sides).save_pretrained(folder)
    return str(folder)


def _seed(name, values):
    """Every layer keeps its input's scale. Boxes and offsets move little, so that points stay inside the image."""
    if "query_feat" in name:
        values.copy_(torch.randn(values.shape[1]) + 0.05 * torch.randn(values.shape))
    elif "reference_point_embed" in name:
        values.normal_(0, 0.02)
    elif "class_embed" in name and values.ndim == 1:
        values.normal_(-3, 0.1)
    elif values.ndim == 1:
        values.normal_(float("norm" in name and "weight" in name), 0.1)
    else:
        values.normal_(0, (0.3 if "bbox_embed" in name and len(values) == 4 else 1) * values[0].numel() ** -0.5)
