"""Judging a port: against the original model, or a real target against the emulator."""

from ttport.verify.agreement import Agreement, agreement
from ttport.verify.checks import Check, Verdict, check_photo
from ttport.verify.photos import verify_photos

__all__ = ["Agreement", "Check", "Verdict", "agreement", "check_photo", "verify_photos"]
