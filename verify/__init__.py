"""Judging a port: against the original model, or a real target against the emulator."""

from ttport.verify.agreement import Agreement, agreement
from ttport.verify.checks import Check, Verdict, check_photo
from ttport.verify.layers import LayerReport, compare_layers, verify_layers
from ttport.verify.outcome import Outcome
from ttport.verify.photos import verify_photos

__all__ = [
    "Agreement",
    "Check",
    "LayerReport",
    "Outcome",
    "Verdict",
    "agreement",
    "check_photo",
    "compare_layers",
    "verify_layers",
    "verify_photos",
]
