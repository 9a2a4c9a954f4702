"""From an ONNX file, or a torch module, to the source of a port."""

from ttport.importer.from_torch import export_onnx

__all__ = ["export_onnx"]
