"""ttnn's answer to a call. A dry run costs more than most ops' arithmetic, so an identical call is not asked twice."""

import enum
import functools
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import ttnn

from ttport.emulator.choices import Choices
from ttport.emulator.nesting import find_nested, map_nested
from ttport.targets.shadow import dry_run
from ttport.targets.shadow.graph import choices_in, device_ops
from ttport.targets.shadow.tensor import Real, RealTensor, ShadowTensor, is_on_device
from ttport.targets.shadow.translate import PLAIN, spec_of

_MOST_ANSWERS = 4096
_ASK_WHO_ELSE_HOLDS_THE_INPUT = ("move", "reallocate")  # which no argument shows


class _UnknownArgumentError(Exception):
    """Nothing tells whether two such arguments are the same."""


@dataclass(frozen=True)
class _Result:
    spec: Real
    same_as: int | None  # the input that it is, by its place; otherwise it is new


@dataclass(frozen=True)
class _Answer:
    result: object  # with a ``_Result`` for each tensor
    freed: tuple[int, ...]  # inputs, by their places
    choices: Choices
    programs: frozenset[tuple[object, ...]]


_answers: OrderedDict[Hashable, _Answer] = OrderedDict()


def ask(
    name: str, function: Callable[..., Real], positional: Sequence[Real], named: Mapping[str, Real], inputs: list[Real]
) -> tuple[Real, Choices]:
    """The result without values, and ttnn's choices. ``inputs`` are the arguments' tensors on the device."""
    with dry_run.l1_as_seen_by(name):
        question = _question(name, positional, named, inputs)
        if known := _answers.get(question):
            _answers.move_to_end(question)
            return _repeated(known, inputs), known.choices
        identities = [_identity(x) for x in inputs]  # first, as the dry run may free them
        result, nodes = dry_run.captured(functools.partial(function, *positional, **named))

    ops = device_ops(nodes)
    programs = frozenset(op.program for op in ops)
    dry_run.programs.update(programs)
    tensors = find_nested(result, RealTensor)
    choices = choices_in(ops, [spec_of(x) for x in tensors if is_on_device(x)])
    if question and all(map(is_on_device, tensors)):
        described = map_nested(functools.partial(_described, identities), result, RealTensor)
        has_new_tensors = any(x.same_as is None for x in find_nested(described, _Result))
        is_view = has_new_tensors and not ops
        if not is_view:
            freed = tuple(place for place, x in enumerate(inputs) if not x.is_allocated())
            _remember(question, _Answer(described, freed, choices, programs))
    return result, choices


def forget() -> None:
    _answers.clear()


def _remember(question: Hashable, answer: _Answer) -> None:
    _answers[question] = answer
    if len(_answers) > _MOST_ANSWERS:
        _answers.popitem(last=False)


def _identity(tensor: Real) -> tuple[int, Real]:
    return tensor.tensor_id, tensor.spec


def _described(inputs: list[tuple[int, Real]], tensor: Real) -> _Result:
    identity = _identity(tensor)
    return _Result(tensor.spec, inputs.index(identity) if identity in inputs else None)


def _repeated(answer: _Answer, inputs: list[Real]) -> Real:
    device = inputs[0].device()

    def tensor(result: _Result) -> Real:
        return dry_run.allocate(result.spec, device) if result.same_as is None else inputs[result.same_as]

    def call() -> Real:
        for place in answer.freed:
            inputs[place].deallocate(True)
        return map_nested(tensor, answer.result, _Result)

    dry_run.programs.update(answer.programs)
    result, _ = dry_run.captured(call)
    return result


def _question(name: str, positional: Sequence[Real], named: Mapping[str, Real], inputs: list[Real]) -> Hashable | None:
    """All that ttnn's answer depends on. None if that is not known, or if the user's own capture is to see the ops."""
    if not inputs or name in _ASK_WHO_ELSE_HOLDS_THE_INPUT or ttnn.graph.is_graph_capture_active():
        return None
    device = inputs[0].device()
    if device.get_num_devices() > 1 or not all(isinstance(x, ShadowTensor) for x in inputs):
        return None
    try:
        arguments = _form(positional), tuple(named), _form(tuple(named.values()))
    except _UnknownArgumentError:
        return None
    buffers, ids = [x.emulated.buffer for x in inputs], [x.tensor_id for x in inputs]
    aliases = tuple(map(buffers.index, buffers)), tuple(map(ids.index, ids))
    return name, arguments, aliases, dry_run.l1_in_use(device)


def _form(value: Real) -> Hashable:
    kind: Real = type(value)
    if kind in PLAIN or isinstance(value, enum.Enum):
        return kind, value
    if kind in (list, tuple, ttnn.Shape):
        return kind, *map(_form, value)
    if isinstance(value, RealTensor):
        place = value.device().id() if is_on_device(value) else None
        shapes = tuple(value.shape), tuple(value.padded_shape)
        return place, shapes, value.dtype, value.layout, repr(value.tile), repr(value.memory_config())
    if kind is ttnn.MeshDevice:
        return kind, value.id()
    if kind in (ttnn.MemoryConfig, ttnn.CoreRangeSet, ttnn.UnaryWithParam, ttnn.Tile):  # their text says it all
        return kind, repr(value)
    fields = [_form(getattr(value, name)) for name in _fields(kind)]
    has_text = kind.__repr__ is not object.__repr__  # which may show fields that Python cannot read
    return kind, repr(value) if has_text else None, *fields


@functools.cache
def _fields(kind: type) -> list[str]:
    """Of one of ttnn's configs."""
    names = [name for name, member in vars(kind).items() if isinstance(member, property)]
    if not names or not kind.__module__.startswith("ttnn"):
        raise _UnknownArgumentError
    return names
