"""The ``ttport`` command. Each command imports what it needs when it runs, so that ``--help`` is quick."""

import sys
import warnings

import typer

from ttport.cli import check, detect, evaluate, machine, new, probe, run, tune, verify
from ttport.cli.terminal import complain
from ttport.rules.errors import DeviceDefectError, NotModelledError, RefusedError, TTPortError

app = typer.Typer(
    help="Port object detectors to Tenstorrent's TT-NN, with a bit-exact emulator in place of a card.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (detect.detect, new.new, verify.verify, check.check, tune.tune):
    app.command()(command)
app.command("eval")(evaluate.evaluate)
app.command()(check.bench)
app.command(context_settings={"allow_interspersed_args": False})(run.run)
for command in (probe.probe, machine.doctor, machine.setup):
    app.command()(command)


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"ttport: {message}\n"
    try:
        app(prog_name="ttport")
    except (RefusedError, NotModelledError, DeviceDefectError) as error:
        import traceback

        from ttport.targets.calls import users_line

        complain(f"{error}\n  at {users_line(traceback.extract_tb(error.__traceback__))}")
        sys.exit(2)
    except (TTPortError, OSError, MemoryError) as error:
        complain(str(error) or "out of memory")
        sys.exit(2)
