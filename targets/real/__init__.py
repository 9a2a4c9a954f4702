"""What the targets that run real ttnn share."""
