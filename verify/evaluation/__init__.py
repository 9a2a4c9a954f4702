"""COCO mAP for a port and its original, here or on a cluster."""
