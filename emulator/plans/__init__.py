"""What ttnn's host code chooses for an op: sharding, blocking and slicing, as plain data for ``ops``."""
