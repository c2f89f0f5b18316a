"""The manual's code, the docstrings' examples and the example scripts all run."""

import doctest
import importlib
import pkgutil
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import dkernel

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_blocks(page):
    """A block that needs a cluster or a bucket of the reader's is marked `py`, and is not run."""
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if python_blocks(page)], ids=lambda p: p.name
)
def test_a_pages_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "manual"}
    for block in python_blocks(page):
        exec(compile(block, page.name, "exec"), names)
    assert names["dk"] is dkernel


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]


def test_the_interface_page_names_everything_public():
    text = (ROOT / "docs" / "interface.md").read_text()
    assert [name for name in dkernel.__all__ if name not in text] == []


def is_private(module):
    """The examples of a module with public names must run as they are pasted."""
    return module.__name__ not in {getattr(dkernel, name).__module__ for name in dkernel.__all__}


def test_docstring_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [each.name for each in pkgutil.walk_packages(dkernel.__path__, "dkernel.")]
    modules = [importlib.import_module(name) for name in names if "__main__" not in name]
    results = [
        doctest.testmod(module, globs=None if is_private(module) else {}) for module in modules
    ]
    assert sum(each.attempted for each in results) > 20 and not any(each.failed for each in results)


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_an_example_runs(script, tmp_path, rng, monkeypatch, capsys):
    arguments = []
    if script.name == "near_duplicates.py":
        (tmp_path / "lines.txt").write_text("A made-up line.\nSomething else.\nA made-up line.\n")
        arguments = ["lines.txt"]
    if script.name == "gao.py":
        np.savetxt(
            tmp_path / "made-up.csv",
            rng.random((90, 3)),
            delimiter=",",
            header="a,b,label",
            comments="",
        )
        arguments = [tmp_path]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(each) for each in (script, *arguments)])
    monkeypatch.setenv("MPLBACKEND", "Agg")
    runpy.run_path(str(script), run_name="__main__")
    assert "made-up" in capsys.readouterr().out or list(tmp_path.glob("*.png"))
