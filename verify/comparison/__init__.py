"""Comparing a port with its original, or a real target with the emulator: by photo, and by layer."""
