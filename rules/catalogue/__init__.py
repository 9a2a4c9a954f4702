"""What the probes found: one rule for each finding, in a module for each family. PROBES.md is generated from them."""

import functools

from ttport.rules.calls import Call
from ttport.rules.catalogue import formats, matrix, movement, norms, sampling, selection, windows
from ttport.rules.rule import Rule

_FAMILIES = (formats, movement, matrix, windows, norms, selection, sampling)
RULES: list[Rule] = [rule for family in _FAMILIES for rule in family.RULES]
BY_ID = {rule.id: rule for rule in RULES}


@functools.cache
def rules_of(op: str) -> list[Rule]:
    return [rule for rule in RULES if op in rule.ops]


def broken_by(call: Call) -> list[Rule]:
    return [rule for rule in rules_of(call.op) if rule.is_broken_by(call)]
