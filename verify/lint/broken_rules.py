"""Collecting the rules that running code breaks, each with the line that breaks it."""

import contextlib
import traceback
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import ttport.common
from ttport.rules.calls import Call
from ttport.rules.catalogue import BY_ID, broken_by
from ttport.rules.rule import Rule
from ttport.targets.calls import intercepted
from ttport.targets.source_lines import caller, users_line

_HELPERS = Path(ttport.common.__file__).resolve().parent


class Breach(NamedTuple):
    """It holds only the rule's id, as a child process cannot send a rule's conditions."""

    rule_id: str
    line: str

    @property
    def rule(self) -> Rule:
        rule: Rule = BY_ID[self.rule_id]
        return rule


@contextlib.contextmanager
def watching_rules(ttnn: ModuleType) -> Iterator[Counter[Breach]]:
    """Counts the calls, on real ttnn or the emulator."""
    breaches = Counter[Breach]()

    def look(call: Call) -> None:
        for rule in broken_by(call):
            stack = traceback.extract_stack()[:-1]
            # The helpers first make such a call safe, in ways that its arguments do not show.
            made_safe = rule.verdict != "lossy" and caller(stack).is_relative_to(_HELPERS)
            if not made_safe:
                breaches[Breach(rule.id, users_line(stack))] += 1

    with intercepted(ttnn, look):
        yield breaches


def serious(breaches: Counter[Breach]) -> list[str]:
    """A phrase for each broken rule that does worse than lose precision."""
    names = dict.fromkeys(breach.rule_id for breach in breaches if breach.rule.verdict != "lossy")
    return [f"rule {name} is broken" for name in names]


def described(breaches: Counter[Breach]) -> list[str]:
    """Three lines for each: where, what, and the remedy."""
    lines = []
    for breach, count in breaches.items():
        rule = breach.rule
        label = rule.id if count == 1 else f"{rule.id}, {count} calls"
        lines += [breach.line, f"  {rule.verdict} ({label}): {rule.avoid}", f"  instead: {rule.remedy}"]
    return lines
