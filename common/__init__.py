"""Helpers for ports. Each takes real ttnn's tensors and the emulator's alike. PLAN.md lists them by number."""
