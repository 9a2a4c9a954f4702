"""How each of ONNX's operators becomes calls of the helpers. Importing this enters them in ``lowering.OPS``."""

from ttport.importer.ops import elementwise, layers, movement, reductions, selection, windows

__all__ = ["elementwise", "layers", "movement", "reductions", "selection", "windows"]
