"""Random short programs in the style of hand-written ports, run on a device, on the emulator and in float64."""
