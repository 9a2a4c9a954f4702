"""The table of ops, against the emulator's names and the installed ttnn's signatures."""

import enum
import functools
import inspect
import re

import numpy as np
import pytest

import ttport.emulator as emulator
from ttport.common.tensors import download, upload
from ttport.emulator.events import collecting_inexact
from ttport.emulator.table import OPS, built_in_ops
from ttport.probes.kit.results import recordings, short_name
from ttport.rules.catalogue import RULES
from ttport.rules.errors import UnverifiedWarning
from ttport.rules.platforms import PLATFORMS
from ttport.targets import api, open_device, platform_of
from ttport.targets.calls import intercepted
from ttport.targets.child import in_child

# They take a tensor, and are no ops in ttnn either.
NOT_OPS = {"get_device_tensors", "get_memory_config"}


def takes_a_tensor(function):
    return any("Tensor" in str(given.annotation) for given in inspect.signature(function).parameters.values())


def test_the_emulator_has_no_op_that_the_table_lacks():
    functions = {name: getattr(emulator, name) for name in dir(emulator) if not name.startswith("_")}
    functions = {name: found for name, found in functions.items() if inspect.isfunction(found)}
    outside = {name for name, found in functions.items() if name not in OPS and takes_a_tensor(found)}
    assert outside <= NOT_OPS
    assert {"mul", "sub", "view", "add_"} <= functions.keys() & OPS.keys()


def test_rules_name_ops_of_the_table():
    named = {op for rule in RULES if rule.in_emulator != "does not model the op" for op in rule.ops}
    assert named <= {entry.name for entry in built_in_ops()}


def test_an_op_that_was_recorded_as_inexact_says_so():
    scores = [s for platform in PLATFORMS for found in recordings(platform).values() for s in found.cases.values()]
    warned = {op for score in scores if score.emulator_digest for op in score.ops.split()}
    assert warned <= {short_name(entry.name) for entry in built_in_ops() if entry.inexact}


def stubs_of(function):
    """Each overload, as the names of its positional arguments and the defaults of all."""
    signatures = getattr(function, "__nb_signature__", None) or getattr(function.__call__, "__nb_signature__", None)
    if not signatures:
        parameters = inspect.signature(function).parameters.values()
        positional = [given.name for given in parameters if given.kind is given.POSITIONAL_OR_KEYWORD]
        return [(positional, {given.name: given.default for given in parameters})]
    found = []
    for text, _, defaults in signatures:
        listed = text.partition("(")[2].rpartition(") ->")[0].removeprefix("self, ")
        values = {}
        for name, rest in re.findall(r"(\w+): (.*?)(?=, \w+: |, \*|$)", listed):
            number = re.search(r"= \\=?(\d+)$", rest)
            values[name] = defaults[int(number[1])] if number else inspect.Parameter.empty
        found.append((re.findall(r"(\w+): ", listed.partition("*")[0]), values))
    return found


def plain(default):
    if isinstance(default, enum.Enum):
        return default.name
    if isinstance(default, list | tuple):
        return tuple(default)
    is_simple = default is None or default is inspect.Parameter.empty or isinstance(default, int | str)
    return (
        float(np.float32(default)) if isinstance(default, float) else default if is_simple else type(default).__name__
    )


def real_function(ttnn, name):
    function = functools.reduce(getattr, name.split("."), ttnn)
    if name.startswith("prepare_"):  # Python wrappers that take any arguments
        return getattr(ttnn._ttnn.operations.pool if "grid" in name else ttnn._ttnn.operations.conv, name)
    return getattr(function, "function", function)


def signature_differences():
    device = open_device("mock")
    ttnn, platform = api(device), platform_of(device)
    for name, entry in OPS.items():
        if not platform.has_release(entry.releases):
            continue
        absent = {
            o for releases, options in entry.only_on.items() if not platform.has_release(releases) for o in options
        }
        ours = {key: default for key, default in entry.defaults.items() if key not in absent}
        forms = [entry.positional]
        for overload in entry.overloads:
            forms += [positional for positional, _ in stubs_of(overload)]
        seen = set()
        for positional, defaults in stubs_of(real_function(ttnn, name)):
            positional = [entry.other_names.get(key, key) for key in positional]
            defaults = {entry.other_names.get(key, key): value for key, value in defaults.items()}
            seen |= defaults.keys()
            if positional not in forms:
                yield f"{name} lacks the order {positional}"
            for key in defaults.keys() - ours.keys() - set(positional):
                yield f"{name} lacks {key}"
            for key in defaults.keys() & ours.keys():
                if defaults[key] is not inspect.Parameter.empty and plain(defaults[key]) != plain(ours[key]):
                    yield f"{name}: {key} is {plain(defaults[key])!r} by default, not {plain(ours[key])!r}"
        for key in ours.keys() - seen:
            yield f"{name} has {key}, which ttnn lacks"


@pytest.mark.mock
def test_signatures_are_those_of_the_installed_ttnn():
    assert "\n".join(in_child(signature_differences)) == ""


def reported(target):
    device, calls = open_device(target), []
    ttnn, x = api(device), upload(np.ones((32, 32)), device)
    imported_earlier = ttnn.mul
    with intercepted(ttnn, calls.append):
        ttnn.add_(ttnn.view(ttnn.sub(imported_earlier(x, x), input_tensor_b=2.0), [1, 32, 32]), 1.0)
        ttnn.softmax(x / 2)
    yield [(call.op, call.platform.board) for call in calls]
    yield calls[1]["input_tensor_b"], calls[-1]["dim"], calls[-1]["numeric_stable"]


@pytest.mark.parametrize("target", ["emulator", pytest.param("mock", marks=pytest.mark.mock)])
def test_each_call_is_one_event_with_bound_arguments(target):
    names, arguments = reported(target) if target == "emulator" else in_child(reported, target)
    assert names == [(op, "p150") for op in ("multiply", "subtract", "view", "add_", "divide", "softmax")]
    assert arguments == (2.0, -1, True)


def test_an_event_says_why_its_result_is_inexact():
    x, calls = upload(np.ones((64, 64)), open_device("emulator")), []
    with collecting_inexact() as found, intercepted(emulator, calls.append):
        emulator.relu(emulator.softmax(x, 0))
    assert [[warning.op for warning in call.inexact] for call in calls] == [["softmax"], []]
    assert found == list(calls[0].inexact)


def test_a_users_op_in_a_namespace_replaces_no_other(monkeypatch):
    monkeypatch.setitem(OPS, "experimental.add", None)  # so that it is forgotten afterwards
    emulator.register_op("experimental.add", np.subtract)
    device = open_device("emulator")
    x = upload(np.full((2, 2), 3), device)
    trace = emulator.begin_trace_capture(device)
    total = emulator.add(x, x)
    emulator.end_trace_capture(device, trace)
    emulator.execute_trace(device, trace)
    assert (download(total) == 6).all()
    with pytest.warns(UnverifiedWarning):
        assert (download(emulator.experimental.add(x, x)) == 0).all()
