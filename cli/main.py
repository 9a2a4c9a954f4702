"""The ``ttport`` command. Each command imports what it needs when it runs, so that ``--help`` is quick."""

import sys
import warnings

import typer

from ttport.cli import detect, evaluate, probe, tune, verify
from ttport.cli.terminal import complain
from ttport.rules.errors import TTPortError

app = typer.Typer(
    help="Port object detectors to Tenstorrent's TT-NN, with a bit-exact emulator in place of a card.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (detect.detect, verify.verify, tune.tune, probe.probe):
    app.command()(command)
app.command("eval")(evaluate.evaluate)


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"ttport: {message}\n"
    try:
        app(prog_name="ttport")
    except (TTPortError, OSError) as error:
        complain(error)
        sys.exit(2)
