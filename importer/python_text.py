"""Writing a block's steps as lines of Python. Text from a user's file only ever becomes a string or a plain name."""

import ast
import json
import keyword
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from ttport.importer.blocks import Block, Step

WIDTH = 120
_LONGEST_NESTED = 84  # characters of an expression that others are written into
_INDENT = "    "


def literal(value: object) -> str:
    if isinstance(value, str):
        return json.dumps(value) if value.isascii() else ascii(value)
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' if len(value) == 1 else ''})"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    return repr(value)


class Names:
    """Identifiers that are new in one namespace."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)

    def new(self, wanted: str, fallback: str = "layer", numbered: bool = False) -> str:
        stem = re.sub(r"[^0-9A-Za-z]+", "_", wanted).strip("_")
        if not stem[:1].isalpha():
            stem = f"{fallback}_{stem}".rstrip("_")
        joint = "_" if stem[-1].isdigit() else ""
        name, number = f"{stem}{joint}1" if numbered else stem, 1
        while name in self._taken or keyword.iskeyword(name):
            number += 1
            name = f"{stem}{joint}{number}"
        self._taken.add(name)
        return name


def _filled(template: str, operands: Sequence[str]) -> str:
    """``$0`` and so on, outside strings. An operand gets brackets unless it stands alone, or needs none."""

    def operand(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        text = operands[int(found[1])]
        before, after = template[: found.start()].rstrip()[-1:], template[found.end() :][:1]
        stands_alone = before in "([,=:" and after in ")],}"
        is_infix = isinstance(ast.parse(text, mode="eval").body, ast.BinOp | ast.UnaryOp)
        return f"({text})" if is_infix and not stands_alone else text

    return re.sub(r"""\$(\d+)|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", operand, template)


def body(
    block: Block, template_of: Callable[[Step], str], returned: str, comment_on: Callable[[Step], str] = lambda _: ""
) -> tuple[list[str], list[str]]:
    """The names of its inputs, and its lines. ``returned`` is a template of its outputs.

    A value that only the next step uses is written into that. A variable is used again once its value is no longer
    needed, which frees that tensor.
    """
    uses = Counter(value for step in block.steps for value in step.inputs) + Counter(block.outputs)
    templates = [template_of(step) for step in block.steps]
    spelled_twice = {
        value
        for step, template in zip(block.steps, templates, strict=True)
        for number, value in enumerate(step.inputs)
        if len(re.findall(rf"\${number}\b", template)) > 1
    }
    variables = {value: _variable(number) for number, value in enumerate(block.inputs)}
    parameters, lines = list(variables.values()), []
    waiting: dict[int, tuple[str, list[int]]] = {}  # expressions that are not written yet, and the variables they read

    def write(outputs: Sequence[int], text: str, read: Iterable[int]) -> None:
        for value in read:
            uses[value] -= 1
            if not uses[value]:
                del variables[value]
        for value in filter(uses.__getitem__, outputs):
            variables[value] = next(n for n in map(_variable, range(len(variables) + 1)) if n not in variables.values())
        targets = [variables.get(value, "_") for value in outputs]
        lines.append(f"{', '.join(targets)} = {text}" if set(targets) - {"_"} else text)

    def expression(template: str, inputs: Sequence[int]) -> tuple[str, list[int]]:
        while True:
            nested = list(waiting)[len(waiting) - len(waiting.keys() & inputs) :] if waiting.keys() & inputs else []
            is_in_order = nested == [value for value in inputs if value in waiting]
            text = _filled(template, [waiting[v][0] if v in waiting else variables[v] for v in inputs])
            if not nested or (is_in_order and len(text) <= _LONGEST_NESTED):
                return text, [read for value in inputs for read in waiting.pop(value, ("", [value]))[1]]
            flush(1)

    def flush(count: int) -> None:
        for value in list(waiting)[:count]:
            write([value], *waiting.pop(value))

    comment = ""
    for step, template in zip(block.steps, templates, strict=True):
        if comment_on(step) != comment:
            flush(len(waiting))
            comment = comment_on(step)
            lines += [f"# {comment}"] if comment else []
        text, read = expression(template, step.inputs)
        if len(step.outputs) == 1 and uses[step.outputs[0]] == 1 and step.outputs[0] not in spelled_twice:
            waiting[step.outputs[0]] = text, read
        else:
            flush(len(waiting))
            write(step.outputs, text, read)
    text, _ = expression(returned, block.outputs)
    return parameters, [*lines, f"return {text}"]


def _variable(number: int) -> str:
    return "xyz"[number] if number < 3 else f"x{number + 1}"


def wrapped(line: str, depth: int) -> list[str]:
    """Indented, and if it is too long, broken at its last brackets as formatters do."""
    indent = _INDENT * depth
    opening, commas = (None, []) if line.startswith("#") else _last_brackets(line)
    if len(indent + line) <= WIDTH or opening is None or line[opening + 1] in ")]}":
        return [indent + line]
    closing = len(line.rstrip(",:")) - 1
    inner = line[opening + 1 : closing]
    if len(indent + _INDENT + inner) > WIDTH or (commas and line[opening] != "("):
        edges = zip([opening, *commas], [*commas, closing], strict=True)
        items = [f"{line[start + 1 : end].strip()}," for start, end in edges]
    else:
        items = [inner]
    return [
        indent + line[: opening + 1],
        *(part for item in items for part in wrapped(item, depth + 1)),
        indent + line[closing:],
    ]


def _last_brackets(line: str) -> tuple[int | None, list[int]]:
    """Where those that end the line open, and their own commas."""
    opened: list[tuple[int, list[int]]] = []
    last: tuple[int | None, list[int]] = None, []
    for found in re.finditer(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[][(){},]""", line.rstrip(",:")):
        if found[0] in "([{":
            opened.append((found.start(), []))
        elif found[0] in ")]}":
            last = opened.pop()
        elif found[0] == "," and opened:
            opened[-1][1].append(found.start())
    return last if line.rstrip(",:")[-1:] in (")", "]", "}") else (None, [])


def indented(lines: Iterable[str], depth: int) -> list[str]:
    return [part for line in lines for part in wrapped(line, depth)]


def imports(code: str, modules: Mapping[str, Collection[str]]) -> list[str]:
    """Of those names that the code uses."""
    used = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    wanted = {module: sorted(used.intersection(names)) for module, names in sorted(modules.items())}
    return [f"from {module} import {', '.join(names)}" for module, names in wanted.items() if names]
