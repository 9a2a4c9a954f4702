"""RF-DETR (Robinson et al., 2025): a windowed DINOv2, query selection, and a deformable decoder."""
