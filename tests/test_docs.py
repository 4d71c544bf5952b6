"""The manual: its examples run, its links lead somewhere, and every public name has a docstring."""

import inspect
import re
import shlex
from pathlib import Path

import keras
import matplotlib
import pytest

import bertzoo
from bertzoo.cli import app
from bertzoo.text.tokenizer import Tokenizer

import stand_ins

pytestmark = pytest.mark.once
matplotlib.use("Agg")

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("README*.md")), *sorted((ROOT / "docs").glob("*.md"))]
RECORDS = ("results", "speed")  # their commands take hours, on data that we may not ship


def examples(page):
    """The Python blocks, and the `bertzoo` commands of the others. Long runs are cut short."""
    text = re.sub(r"(steps[= ])[\d_]+", r"\g<1>2", page.read_text(encoding="utf-8"))
    for kind, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if kind == "python":
            yield block
        elif not kind:  # `py` needs another package or a server, and `sh` starts one
            yield from map(shlex.split, re.findall(r"(?:^|bin/)bertzoo (.*)", block, re.MULTILINE))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.stem not in RECORDS and any(examples(page))],
    ids=lambda page: page.stem,
)
def test_a_page_s_examples_run(page, checkpoint, gpt, tmp_path, monkeypatch):
    stand_ins.lay_out(tmp_path, checkpoint, gpt)
    monkeypatch.chdir(tmp_path)
    names = {"bertzoo": bertzoo, "keras": keras}
    for example in examples(page):
        if isinstance(example, str):
            exec(example, names)
        else:
            assert not app(example, standalone_mode=False)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    for page in [*PAGES, *(ROOT / "tutorials").rglob("*.ipynb")]:
        links = re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8"))
        for name, anchor in filter(any, links):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            assert not anchor or anchor in anchors(target), (page.name, name, anchor)


def test_every_public_name_has_a_docstring():
    modules = [
        bertzoo,
        bertzoo.plot,
        *(getattr(bertzoo, name) for name in bertzoo.__all__ if name.islower()),
    ]
    public = [
        getattr(module, name)
        for module in filter(inspect.ismodule, modules)
        for name in module.__all__
    ]
    lacking = {each.__name__ for each in filter(callable, public) if not each.__doc__}
    for kind in [Tokenizer, *filter(inspect.isclass, public)]:
        for base in (each for each in kind.__mro__ if each.__module__.startswith("bertzoo")):
            for name, member in vars(base).items():
                is_code = inspect.isfunction(member) or hasattr(member, "__get__")
                is_keras_s = hasattr(keras.Model, name)  # and documented there
                if (
                    is_code
                    and name[0] != "_"
                    and not is_keras_s
                    and not inspect.getdoc(getattr(base, name))
                ):
                    lacking.add(f"{base.__name__}.{name}")
    assert not lacking, " ".join(sorted(lacking))
