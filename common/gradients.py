"""Telling torch tensors whose gradients must flow, which a detour through NumPy would cut."""

import sys

from ttport.rules.errors import BadInputError


def needs_gradients(*values: object) -> bool:
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    for x in values:  # a generator would take longer than a small helper's work
        if getattr(x, "requires_grad", False) and isinstance(x, torch.Tensor):
            return bool(torch.is_grad_enabled())
    return False


def refuse_gradients(what: str, *values: object) -> None:
    if needs_gradients(*values):
        raise BadInputError(f"no gradient flows through {what}: detach the tensors, or use torch.no_grad()")
