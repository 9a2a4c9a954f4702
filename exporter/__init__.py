"""Writing a port as plain ttnn, in tt-metal's layout."""
