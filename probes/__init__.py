"""Experiments on real ttnn. Their recordings justify the rules, and test the emulator."""

from ttport.probes.kit.probe import Probe
from ttport.probes.kit.rig import Outcome, Rig

__all__ = ["Outcome", "Probe", "Rig"]
