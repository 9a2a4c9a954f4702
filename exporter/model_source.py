"""The source of an export's tt/model.py and tt/configs.py."""

import builtins
import re
import textwrap
from collections.abc import Mapping, Sequence

from ttport.exporter.steps import ITSELF, Form, Steps
from ttport.exporter.structure import structured
from ttport.exporter.tracing import Trace
from ttport.importer import python_text
from ttport.importer.blocks import NAME, Block, Parameter, Setting, Step
from ttport.importer.python_text import WIDTH, Names, indented, literal
from ttport.rules.catalogue import BY_ID

_MODEL = '''"""The network. Each function takes its part of the weights as ``p``, under the original's layer names."""

import ttnn

'''
_CONFIGS = '''"""The configs of the model's ops. They fix each op's order of summation, and so its bits."""

import ttnn

'''
_RESERVED = ("forward", "conv2d", "linear", "configs", "ttnn", "p", "x", "y", "z")


def model_source(trace: Trace, steps: Steps) -> str:
    model, wanted = structured(steps.steps, [op.within for op in trace.ops], list(trace.outputs.values()))
    names = Names(_RESERVED)
    titles = {block: names.new(wanted[block].replace("conv2d", "convolution")) for block in model.inner_blocks()}
    functions = [
        _function(title, block, titles, ", ".join(f"${number}" for number in range(len(block.outputs))))
        for block, title in titles.items()
    ]
    entries = ", ".join(f"{literal(name)}: ${number}" for number, name in enumerate(trace.outputs))
    code = "\n\n".join([*functions, _function("forward", model, titles, f"{{{entries}}}")])
    imports = ["from . import configs\n"] if "configs." in code else []
    if wrappers := [name for name in ("conv2d", "linear") if re.search(rf"(?<![\w.]){name}\(", code)]:
        imports.append(f"from .weights import {', '.join(wrappers)}\n")
    return "".join([_MODEL, *imports, "\n\n" if imports else "\n", code])


def configs_source(steps: Steps) -> str:
    return _CONFIGS + "\n".join(indented((f"{name} = {text}" for text, name in steps.configs.items()), 0)) + "\n"


def _parameters_of(block: Block, functions: Mapping[Block, str]) -> list[str]:
    names = Names([*_RESERVED, *functions.values(), *vars(builtins)])
    return [names.new(setting.label) for setting in block.parameters]


def _function(title: str, block: Block, titles: Mapping[Block, str], returned: str) -> str:
    parameters = _parameters_of(block, titles)

    def text(setting: Setting) -> str:
        if isinstance(setting.value, Parameter):
            return parameters[setting.value.number]
        if setting.label != NAME:
            return setting.value
        return literal("" if setting.value == ITSELF else setting.value.removesuffix(f".{ITSELF}"))

    def template(step: Step) -> str:
        if isinstance(step.form, Form):
            call = re.sub(r"@(\d+)", lambda found: text(step.settings[int(found[1])]), step.form.call)
            return call.replace('(p / "",', "(p,", 1)
        assert isinstance(step.form, Block)
        is_module = step.form.module is not None
        given: Sequence[Setting] = step.settings[1:] if is_module else step.settings
        keywords = zip(_parameters_of(step.form, titles), given, strict=True)
        arguments = [
            f"p / {text(step.settings[0])}" if is_module else "p",
            *(f"${number}" for number in range(len(step.inputs))),
            *(f"{keyword}={text(setting)}" for keyword, setting in keywords),
        ]
        return f"{titles[step.form]}({', '.join(arguments)})"

    inputs, lines = python_text.body(block, template, returned, _comment)
    signature = f"def {title}({', '.join(['p', *inputs, *parameters])}):"
    return "\n".join([*indented([signature], 0), *indented(lines, 1)]) + "\n"


def _comment(step: Step) -> str:
    if not isinstance(step.form, Form) or not step.form.avoids:
        return ""
    rule = BY_ID[step.form.avoids]
    return textwrap.shorten(f"Avoids {rule.id}: {rule.avoid.replace('`', '')}", WIDTH - 6, placeholder=" ...")
