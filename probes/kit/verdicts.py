"""What can become of a case."""

from typing import Final, Literal, get_args

OfDevice = Literal["exact", "lossy", "silently wrong", "refused", "crashed", "hung", "not measured"]
OfProbe = Literal["not judged", "broken"]  # its reference has no value, or its own code raised an error
Verdict = Literal[OfDevice, OfProbe]

VERDICTS: tuple[OfDevice, ...] = get_args(OfDevice)
FAULTS: tuple[OfDevice, ...] = ("silently wrong", "crashed", "hung")  # each needs a rule
NOT_JUDGED: Final = "not judged"
BROKEN: Final = "broken"
