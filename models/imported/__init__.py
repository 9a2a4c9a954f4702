"""Ports that come from ONNX files: their settings, their original, and the decoding of their outputs."""
