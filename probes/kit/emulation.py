"""Running a case on the emulator, to hold its bits against a device's."""

from dataclasses import dataclass

from ttport.emulator.events import collecting_inexact
from ttport.probes.kit.probe import Case, Measurement, own_error
from ttport.rules.errors import DeviceDefectError, NotModelledError, RefusedError
from ttport.rules.platforms import Platform
from ttport.targets import Emulator, api
from ttport.targets.calls import intercepted
from ttport.targets.scripts import emulator_as_ttnn

NOT_MODELLED, REFUSED = "not modelled", "refused"


@dataclass(frozen=True)
class Emulated(Measurement):
    ops: frozenset[str]
    inexact: frozenset[str]


def emulate(case: Case, platform: Platform) -> Emulated | str:
    """The emulator's values or, as a word or a rule's id, why it gives none."""
    device, ops = Emulator(platform).open(), set[str]()
    try:
        with (
            emulator_as_ttnn(platform),
            collecting_inexact() as warned,
            intercepted(api(device), lambda call: ops.add(call.op)),
        ):
            measured = case.run(device)
    except DeviceDefectError as error:
        return error.rule
    except NotModelledError:
        return NOT_MODELLED
    except RefusedError:
        return REFUSED
    except Exception as error:  # the device's result is worth keeping, whatever the emulator lacks
        return own_error(error, case.probe.path)
    inexact = frozenset(warning.op for warning in warned)
    return Emulated(measured.values, measured.reference, measured.dtype, frozenset(ops), inexact)
