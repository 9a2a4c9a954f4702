"""Errors whose message is all that a user needs. The command prints them without a traceback."""


class TTPortError(Exception):
    """Bad input, or a missing part."""


class RefusedError(TTPortError, RuntimeError):
    """A call that real ttnn refuses too. It is a RuntimeError there as well."""


class NotModelledError(TTPortError, NotImplementedError):
    """A call that ttnn may accept, but whose bits the emulator cannot predict."""
