"""DETR with a ResNet backbone (Carion et al., 2020)."""
