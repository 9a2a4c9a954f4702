"""Running a user's script through real ttnn on the mock device."""

import ast
import contextlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ttport.targets import Mock, scripts
from ttport.targets.child import in_child
from ttport.targets.dry import Dry
from ttport.verify.costs.device_counts import counted, counted_by_call
from ttport.verify.lint.broken_rules import watching_rules
from ttport.verify.lint.checked import Checked
from ttport.verify.lint.stops import stop_at_error, stop_at_exit

_TEST_NAME = re.compile("test_|Test[A-Z]")


def check_script(path: Path, arguments: Sequence[str], target: Mock) -> Checked:
    """On ``Dry`` it builds no kernel, and shows the peak L1."""
    (found,) = in_child(_run_script, path, arguments, target)
    found.tests_left_out = _uncalled_tests(path)
    return found


def _run_script(path: Path, arguments: Sequence[str], target: Mock) -> Iterator[Checked]:
    ttnn = scripts.provide_ttnn(target)
    stop = None
    with (
        tempfile.TemporaryFile("w+", errors="replace") as complaints,
        contextlib.redirect_stderr(complaints),
        watching_rules(ttnn) as breaches,
        counted_by_call(ttnn) if isinstance(target, Dry) else counted(ttnn) as counts,
    ):
        try:
            scripts.run(path, arguments)
        except SystemExit as ending:
            complaints.seek(0)
            stop = stop_at_exit(ending, complaints.read())
        except BaseException as error:  # pytest's skip and fail are no Exception
            stop = stop_at_error(error, ttnn)
    yield Checked(counts, breaches, stop, is_dry=isinstance(target, Dry))


def _uncalled_tests(path: Path) -> list[str]:
    """Functions and classes that pytest would collect, and that the script itself never uses."""
    tree = ast.parse(path.read_bytes())
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    defined = [node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    return [name for name in defined if _TEST_NAME.match(name) and name not in used]
