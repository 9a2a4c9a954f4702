"""ttnn's ops, one module per family."""
