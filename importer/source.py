"""Writing a program as a port's source: a class for each repeated block, and one for the model."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from ttport.importer import python_text
from ttport.importer.blocks import NAME, Block, Parameter, Setting, Step, with_blocks
from ttport.importer.lowering import Form
from ttport.importer.program import Program
from ttport.importer.python_text import Names, indented, literal

_CLASS_LINES = 7
_CALL_LINES = 1.5
_FEWEST_CHILDREN = 4
_LONG_NAME = 12
_HELPERS = {
    "pathlib": ["Path"],
    "ttport.common.attention": ["attention"],
    "ttport.common.deformable_attention": ["DeformableSampler"],
    "ttport.common.feature_map": ["FeatureMap"],
    "ttport.common.folding": ["depth_to_space", "space_to_depth"],
    "ttport.common.gather": ["gather", "rows_of_each"],
    "ttport.common.linear": ["matmul"],
    "ttport.common.maps": ["PickChannels", "add", "bordered", "channels", "join", "shifted"],
    "ttport.common.norm": ["softmax_of_scores"],
    "ttport.common.pool": ["AvgPool2d", "global_avg_pool", "max_pool2d"],
    "ttport.common.precision": ["FLOAT32"],
    "ttport.common.resize": ["Resize2d"],
    "ttport.common.sampler": ["Sampler"],
    "ttport.common.tensors": ["api", "cast", "concat", "narrow", "permute", "tiled"],
    "ttport.common.topk": ["TopK", "top_values", "values_at"],
    "ttport.models.imported.port": ["ImportedPort"],
}
_OPENING = '''"""A port that ttport wrote from original.onnx, to be read and improved.

Each layer finds its weights in weights.safetensors, and its precision, under the original's name. Feature maps are
channels-last. settings.json says how a photo is prepared, and how the outputs become boxes.
"""
'''
_PORT = """class {name}Port(ImportedPort):
    folder = Path(__file__).parent

    def model(self, scope):
        return Model(scope)
"""


def source_of(program: Program, name: str) -> str:
    """``name`` is an identifier, for the port's class."""
    model = with_blocks(program.block, _CLASS_LINES, _CALL_LINES)
    taken = Names(["Model", f"{name}Port", *(helper for helpers in _HELPERS.values() for helper in helpers)])
    classes: dict[Block, str] = {}
    for block in model.inner_blocks():
        classes[block] = taken.new(_class_name(block, classes), "Block")
    texts = []
    for block, title in classes.items():
        texts.append(_Class(block, classes).text(title, ", ".join(f"${n}" for n in range(len(block.outputs)))))
    entries = ", ".join(f"{literal(output)}: ${number}" for number, output in enumerate(program.output_names))
    code = "\n\n".join([*texts, _Class(model, classes).text("Model", f"{{{entries}}}"), _PORT.format(name=name)])
    standard, *ours = python_text.imports(code, _HELPERS)
    functools = ["import functools"] if "functools.partial(" in code else []
    return "\n".join([_OPENING, *functools, standard, "", *ours, "", "", code])


def _class_name(block: Block, classes: Mapping[Block, str]) -> str:
    """After its module in the original, or else after what it does."""
    words: list[str] = [word for word in re.findall("[A-Za-z]+", block.module or "") if len(word) > 1]
    if words:
        return words[-1].removesuffix("s").capitalize()
    forms = [step.form for step in block.steps if isinstance(step.form, Form)]
    calls, kinds = " ".join(form.call for form in forms), {form.kind for form in forms}
    if "attend" in kinds or "sample" in kinds:
        return "Attention"
    if "join(" in calls:
        return "Branches"
    if "add(" in calls:
        return "Residual"
    if kinds == {"depthwise", "conv"} and len(block.steps) == 2:
        return "Separable"
    return "Block"


def _parameters_of(block: Block) -> list[str]:
    names = Names(["self", "scope"])
    return [names.new(setting.label, numbered=setting.label == NAME) for setting in block.parameters]


class _Class:
    def __init__(self, block: Block, classes: Mapping[Block, str]) -> None:
        self._block, self._classes = block, classes
        self._attributes, self._parameters = Names(["ttnn"]), _parameters_of(block)
        self._members: dict[str, str] = {}  # each attribute, by the source that builds it
        self._parents = _shared_parents([name for step in block.steps for name in step.names], self._parameters)

    def text(self, title: str, returned: str) -> str:
        inputs, lines = python_text.body(self._block, self._call, returned)
        scopes = set(re.findall(r"(\w+)(?: / |\.constant)", " ".join(self._members)))
        built = [f"{name} = scope / {literal(parent)}" for parent, name in self._parents.items() if name in scopes]
        built += [f"self.{attribute} = {source}" for source, attribute in self._members.items()]
        if any(re.search(r"(?<![\w.\"])ttnn\.", line) for line in lines):
            built.insert(0, "self.ttnn = api(scope.device)")
            lines.insert(0, "ttnn = self.ttnn")
        labelled = zip(self._parameters, self._block.parameters, strict=True)
        names_first = [name for name, _ in sorted(labelled, key=lambda pair: pair[1].label != NAME)]
        text = [
            f"class {title}:",
            *indented([f"def __init__({', '.join(['self', 'scope', *names_first])}):"], 1),
            *indented(built or ["pass"], 2),
            "",
            *indented([f"def __call__({', '.join(['self', *inputs])}):"], 1),
            *indented(lines, 2),
        ]
        return "\n".join(text) + "\n"

    def _call(self, step: Step) -> str:
        """The step's template, once its layer is among the members."""
        if isinstance(step.form, Block):
            title = self._classes[step.form]
            kind = re.sub(r"(?<!^)(?=[A-Z])", "_", title).lower().rstrip("0123456789")
            scope, given = self._scope_and_others(step.settings, step.form.module is not None)
            named = zip(_parameters_of(step.form), given, strict=True)
            names = [self._text(setting) for setting in given if setting.label == NAME]
            options = [f"{keyword}={self._text(setting)}" for keyword, setting in named if setting.label != NAME]
            member = self._member(f"{title}({', '.join([scope, *names, *options])})", step, kind)
            return f"{member}({', '.join(f'${number}' for number in range(len(step.inputs)))})"
        assert isinstance(step.form, Form)
        if not step.form.build:
            return step.form.call
        is_named = any(setting.label == NAME for setting in step.settings)
        scope, given = self._scope_and_others(step.settings, is_named)
        parent, name = self._under_its_parent(step.settings[0]) if is_named else ("", "")
        parts = {
            "$scope": f"({scope})",
            "$parent": parent,
            "$name": name,
            "$options": ", ".join(f"{s.label}={self._text(s)}" for s in given if s.value != s.default),
        }
        source = re.sub(r"\$[a-z]+", lambda found: parts[found[0]], step.form.build)
        return step.form.call.replace("$layer", self._member(source, step, step.form.kind))

    def _scope_and_others(self, settings: Sequence[Setting], is_named: bool) -> tuple[str, Sequence[Setting]]:
        if not is_named:
            return "scope", settings
        return " / ".join(self._under_its_parent(settings[0])), settings[1:]

    def _under_its_parent(self, name: Setting) -> tuple[str, str]:
        """A scope, and the rest of the name."""
        parents = [parent for parent in self._parents if str(name.value).startswith(f"{parent}.")]
        if not parents:
            return "scope", self._text(name)
        parent = max(parents, key=len)
        return self._parents[parent], literal(str(name.value).removeprefix(f"{parent}."))

    def _text(self, setting: Setting) -> str:
        if isinstance(setting.value, Parameter):
            return self._parameters[setting.value.number]
        return literal(setting.value) if setting.label == NAME else setting.value

    def _member(self, source: str, step: Step, kind: str) -> str:
        if source not in self._members:
            is_own_name = len(step.names) == 1 == sum(setting.label == NAME for setting in step.settings)
            name = _short(step.names[0]) if is_own_name else ""
            self._members[source] = self._attributes.new(name or kind, kind, numbered=not name)
        return f"self.{self._members[source]}"


def _shared_parents(names: Sequence[str], taken: Sequence[str]) -> dict[str, str]:
    """A variable for each long start that several layers' names share."""
    paths = [name.split(".") for name in dict.fromkeys(names)]
    counts = Counter(".".join(path[:depth]) for path in paths for depth in range(1, len(path)))
    shared = [parent for parent, count in counts.items() if count >= _FEWEST_CHILDREN and len(parent) >= _LONG_NAME]
    variables = Names(["self", "scope", *taken, *(helper for helpers in _HELPERS.values() for helper in helpers)])
    deepest = [
        p for p in shared if not any(other.startswith(f"{p}.") and counts[other] == counts[p] for other in shared)
    ]
    return {parent: variables.new(_last_words(parent), "part") for parent in deepest}


def _last_words(name: str) -> str:
    """With the word before a number."""
    parts = name.lower().split(".")
    return "_".join(parts[-2:] if parts[-1].isdigit() else parts[-1:])


def _short(name: str) -> str:
    """The end of a layer's name, from as far back as it takes to tell layers apart in most networks."""
    return "_".join(name.removesuffix(".constant").split(".")[-3:]).lower()
