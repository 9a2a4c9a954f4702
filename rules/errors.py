"""Errors whose message is all that a user needs. The command prints them without a traceback."""


class TTPortError(Exception):
    pass


class BadInputError(TTPortError, ValueError):
    pass


class MissingExtraError(TTPortError, ImportError):
    pass


class RefusedError(TTPortError, RuntimeError):
    """A call that real ttnn refuses too. It is a RuntimeError there as well."""


class NotModelledError(TTPortError, NotImplementedError):
    """A call that ttnn may accept, but whose bits the emulator cannot predict."""


class DeviceDefectError(TTPortError):
    """A call that the device accepts, and answers with garbage."""

    def __init__(self, rule: str, explanation: str) -> None:
        super().__init__(rule, explanation)
        self.rule = rule

    def __str__(self) -> str:
        return "{1} (rule {0})".format(*self.args)


class InexactWarning(UserWarning):
    """The emulator's result is near the device's, but lacks its bits. docs/ops.md gives the measured bound."""

    def __init__(self, op: str, what: str) -> None:
        super().__init__(op, what)
        self.op, self.what = op, what

    def __str__(self) -> str:
        return f"the emulator is close to the device, but not bit-exact, in {self.what}"


class UnverifiedWarning(InexactWarning):
    def __str__(self) -> str:
        return f"{self.what} is a user's own version, and is unverified"


class GoldenWarning(UnverifiedWarning):
    def __str__(self) -> str:
        return f"{self.what} is computed by ttnn's golden function, and is unverified"
