"""The programs that real ttnn would launch for a port or a script, from a dry run."""

import contextlib
import math
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

from ttport.common.executor import Executor
from ttport.common.images import load_image
from ttport.estimator.estimate import Launch
from ttport.estimator.programs import Operand, Program
from ttport.models.run import Job, Report, on_target, silent
from ttport.rules.errors import TTPortError
from ttport.rules.platforms import Platform
from ttport.targets import scripts
from ttport.targets.dry import Dry, Planned, planned_calls
from ttport.targets.graphs import short_name
from ttport.targets.shadow import graph
from ttport.targets.source_lines import users_line

_AFTER_THE_LAYERS = "(after the last layer)"


def launches_of_port(job: Job, platform: Platform, photo: Path, report: Report = silent) -> list[Launch]:
    """Of the second frame, between its upload and its download."""
    (found,) = on_target(Dry(platform), _of_port, job, platform, photo, report=report)
    return found


def launches_of_script(path: Path, arguments: Sequence[str], platform: Platform) -> list[Launch]:
    (found,) = on_target(Dry(platform), _of_script, path, arguments, platform)
    return found


def _of_port(job: Job, platform: Platform, photo: Path, report: Report) -> Iterator[list[Launch]]:
    port = job.load()
    device = Dry(platform).open()
    booked: list[Launch] = []
    pending: list[Launch] = []

    def book(layer: str) -> None:
        """Ops between two layers count towards the later one."""
        report(layer)
        booked.extend(launch._replace(layer=layer) for launch in pending)
        pending.clear()

    run = Executor(port.build(device, inspector=lambda layer, _: book(layer.name)), device, port)
    inputs = run.upload(port.preprocess(load_image(photo)))
    run(inputs)
    with _collecting(pending, platform):
        run(inputs)
    book(_AFTER_THE_LAYERS)
    yield booked


def _of_script(path: Path, arguments: Sequence[str], platform: Platform, report: Report) -> Iterator[list[Launch]]:
    scripts.provide_ttnn(Dry(platform))
    launches: list[Launch] = []
    try:
        with _collecting(launches, platform), contextlib.redirect_stdout(sys.stderr):
            scripts.run(path, arguments)
    except SystemExit as ending:
        if ending.code:
            raise TTPortError(f"{path} exited with {ending.code!r}, so some of its ops may be missing") from None
    except AssertionError as error:
        line = users_line(traceback.extract_tb(error.__traceback__))
        raise TTPortError(f"{line}\n  failed, so later ops would be missing; a dry run's values are zero") from None
    yield launches


def _collecting(launches: list[Launch], platform: Platform) -> contextlib.AbstractContextManager[None]:
    def note(planned: Planned) -> None:
        if ops := graph.device_ops(planned.nodes):
            line = users_line(traceback.extract_stack())
            launches.extend(Launch(_program(op, platform), line=line) for op in ops)

    return planned_calls(note)


def _program(op: graph.DeviceOp, platform: Platform) -> Program:
    inputs = tuple(map(_operand, op.inputs))
    outputs = tuple(_operand(graph.operand(node)) for node in op.results)
    blocks = graph.block_tiles(op) if op.name == "MatmulDeviceOperation" else ()
    cores = op.cores or math.prod(platform.grid)  # some ops list no buffers, and take what cores they can use
    return Program(short_name(op.name), inputs, outputs, cores, op.settings, max(blocks, default=None))


def _operand(found: graph.Operand) -> Operand:
    return Operand.of(found.shape, found.dtype, found.layout, found.memory.partition("shard_spec")[0])
