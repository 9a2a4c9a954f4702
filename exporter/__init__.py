"""Writing a port out as plain ttnn, in the layout of tt-metal's models."""
