"""Finding the rules that a port or a script breaks, and the calls that ttnn refuses."""
