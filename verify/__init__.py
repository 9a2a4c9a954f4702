"""Judging a port: against the original model, or a real target against the emulator."""

from ttport.verify.comparison.agreement import Agreement, agreement
from ttport.verify.comparison.layer_report import LayerReport
from ttport.verify.comparison.layers import compare_layers, verify_layers
from ttport.verify.comparison.photos import verify_photos
from ttport.verify.comparison.verdict import Check, Verdict, check_photo
from ttport.verify.outcome import Outcome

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
