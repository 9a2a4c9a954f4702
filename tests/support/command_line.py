"""Running the ``ttport`` command from a test."""

import subprocess
import sys

from typer.testing import CliRunner

from ttport.cli.main import app


def ttport(*arguments, before="", **options):
    """In a process of its own, which first runs the code ``before``."""
    script = f"import sys\n{before}\nfrom ttport.cli.main import main\nmain()"
    line = [sys.executable, "-c", script, *map(str, arguments)]
    run = subprocess.run(line, capture_output=True, text=True, **options)
    assert "Traceback" not in run.stderr, run.stderr
    return run


def in_process(*arguments):
    """Quicker. It raises the errors that the command would print."""
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
