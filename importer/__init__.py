"""Reading an ONNX file, and lowering its graph to calls of the helpers."""
