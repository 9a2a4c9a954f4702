"""Telling torch tensors whose gradients must flow, which a detour through NumPy would cut."""

import sys

from ttport.rules.errors import BadInputError


def needs_gradients(*values: object) -> bool:
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    return any(isinstance(x, torch.Tensor) and x.requires_grad for x in values) and bool(torch.is_grad_enabled())


def refuse_gradients(what: str, *values: object) -> None:
    if needs_gradients(*values):
        raise BadInputError(f"no gradient flows through {what}: detach the tensors, or use torch.no_grad()")
