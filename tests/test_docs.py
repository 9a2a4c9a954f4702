"""The docs' Python examples run, and print what their comments say. Their links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("docs/*.md"), ROOT / "README.md", ROOT / "PLAN.md", ROOT / "PROBES.md"])
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
]


@pytest.mark.filterwarnings("ignore::ttport.rules.errors.UnverifiedWarning")
@pytest.mark.parametrize("code", EXAMPLES)
def test_example(code, capsys, tt_device):
    exec(code, names := {"__name__": "example"})
    for name in (name for name in names if name.startswith("test_")):
        names[name](tt_device)
    assert set(re.findall(r"^print.*  # (.*)", code, re.MULTILINE)) <= set(capsys.readouterr().out.splitlines())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            words = [re.sub(r"[^\w -]", "", heading) for heading in headings]  # as GitHub, without punctuation
            assert anchor in [heading.replace(" ", "-") for heading in words]


def test_the_reference_is_that_of_the_docstrings():
    writer = runpy.run_path(str(ROOT / "docs" / "write_reference.py"))
    assert writer["PAGE"].read_text("utf-8") == writer["page"](), "run python docs/write_reference.py"
