"""Running a user's script through real ttnn on the mock device."""

import ast
import contextlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ttport.models.run import Report, silent
from ttport.targets import Target, scripts
from ttport.targets.child import ChildDiedError, in_child
from ttport.verify.costs.device_counts import RunMode, counted
from ttport.verify.lint.broken_rules import watching_rules
from ttport.verify.lint.checked import Checked
from ttport.verify.lint.stops import stop_at_error, stop_at_exit

_TEST_NAME = re.compile("test_|Test[A-Z]")


def check_script(path: Path, arguments: Sequence[str], target: Target, report: Report = silent) -> Checked:
    """A script that ran any op is run a second time, as the dry run that shows its peak L1."""
    found = _run_in_child(path, arguments, target, "NORMAL")
    found.tests_left_out = _uncalled_tests(path)
    if not found.has_counts:
        return found
    report("measuring L1")
    with contextlib.suppress(ChildDiedError):  # the verdict stands, and the peak is shown as not measured
        dry = _run_in_child(path, arguments, target, "NO_DISPATCH")
        if dry.stop == found.stop and dry.counts.op_count:
            found.counts.take_peak_l1(dry.counts)
    return found


def _run_in_child(path: Path, arguments: Sequence[str], target: Target, mode: RunMode) -> Checked:
    (found,) = in_child(_run_script, path, arguments, target, mode)
    return found


def _run_script(path: Path, arguments: Sequence[str], target: Target, mode: RunMode) -> Iterator[Checked]:
    ttnn = scripts.provide_ttnn(target)
    stop = None
    with (
        tempfile.TemporaryFile("w+", errors="replace") as complaints,
        contextlib.redirect_stderr(complaints),
        watching_rules(ttnn) as breaches,
        counted(ttnn, mode) as counts,
    ):
        try:
            scripts.run(path, arguments)
        except SystemExit as ending:
            complaints.seek(0)
            stop = stop_at_exit(ending, complaints.read())
        except BaseException as error:  # pytest's skip and fail are no Exception
            stop = stop_at_error(error, ttnn)
    yield Checked(counts, breaches, stop)


def _uncalled_tests(path: Path) -> list[str]:
    """Functions and classes that pytest would collect, and that the script itself never uses."""
    tree = ast.parse(path.read_bytes())
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    defined = [node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    return [name for name in defined if _TEST_NAME.match(name) and name not in used]
