"""The ``ttport`` command. Each command imports what it needs when it runs, so that ``--help`` is quick."""

import sys
import warnings
from collections.abc import Callable

import typer

from ttport.cli import bench, check, detect, estimate, evaluate, export, machine, new, probe, run, tune, verify
from ttport.cli.terminal import complain
from ttport.rules.errors import DeviceDefectError, NotModelledError, RefusedError, TTPortError

_COULD_NOT_RUN = 2  # an exit status; 1 is for a check that fails

app = typer.Typer(
    help="Port object detectors to Tenstorrent's TT-NN, with a bit-exact emulator in place of a card.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "detect": detect.detect,
    "new": new.new,
    "verify": verify.verify,
    "check": check.check,
    "tune": tune.tune,
    "eval": evaluate.evaluate,
    "bench": bench.bench,
    "estimate": estimate.estimate,
    "export": export.export,
    "run": run.run,
    "probe": probe.probe,
    "doctor": machine.doctor,
    "setup": machine.setup,
}
for name, command in _COMMANDS.items():
    options_go_first = command is run.run  # what follows a script is its own
    app.command(name, context_settings={"allow_interspersed_args": not options_go_first})(command)


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"ttport: {message}\n"
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # for names that the locale lacks
    try:
        app(prog_name="ttport")
    except (RefusedError, NotModelledError, DeviceDefectError) as error:
        import traceback

        from ttport.targets.source_lines import users_line

        complain(f"{error}\n  at {users_line(traceback.extract_tb(error.__traceback__))}")
        sys.exit(_COULD_NOT_RUN)
    except (TTPortError, OSError, MemoryError) as error:
        complain(str(error) or "out of memory")
        sys.exit(_COULD_NOT_RUN)
    except RuntimeError as error:
        if "no locator available" not in str(error):  # Numba's words
            raise
        complain("no cache folder is writable, for the compiled kernels: set NUMBA_CACHE_DIR to one that is")
        sys.exit(_COULD_NOT_RUN)
