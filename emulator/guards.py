"""How an op says that it cannot give the device's bits."""

from ttport.emulator.choices import ttnn_choices
from ttport.emulator.events import report_inexact
from ttport.rules.errors import InexactWarning, NotModelledError, RefusedError
from ttport.rules.platforms import PLATFORMS, Arithmetic, Platform


def require(condition: object, message: str) -> None:
    """Refuse what ttnn refuses."""
    if not condition:
        raise RefusedError(message)


def require_modelled(condition: object, what: str) -> None:
    if not condition:
        raise NotModelledError(f"the emulator does not model {what}")


def warn_inexact(what: str) -> None:
    """The result is near the device's, within a bound that a probe measures, but lacks its bits."""
    report_inexact(InexactWarning("", what))  # the dispatcher names the op


def warn_unless_exact(condition: object, what: str) -> None:
    if not condition:
        warn_inexact(what)


def warn_unless_vetted(what: str) -> None:
    """For a form that ttnn may refuse or place otherwise. On shadow, real ttnn has already said."""
    warn_unless_exact(ttnn_choices(), what)


def warn_unless_recorded(platform: Platform | Arithmetic, what: str) -> None:
    """For arithmetic that was compared with the simulator's on the first platform only."""
    arithmetic = platform.arithmetic if isinstance(platform, Platform) else platform
    warn_unless_exact(arithmetic == PLATFORMS[0].arithmetic, f"{what} on this chip and release")


def axis_of(dim: int, rank: int) -> int:
    require(-rank <= dim < rank, f"dimension {dim} is out of range for rank {rank}")
    return dim % rank
