"""The share of tt-metal's own op tests that pass unchanged: ``python -m benchmarks.metal CHECKOUT``."""
