"""The chip's arithmetic on plain arrays: no tensors, no ttnn names."""
