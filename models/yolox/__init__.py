"""YOLOX, from nano to x."""
