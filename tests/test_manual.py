"""The README, the manual and the notebooks hang together, and their code runs.

So does the code of the released ones, unchanged.
"""

import doctest
import inspect
import os
import re
import subprocess
import sys
import typing
from pathlib import Path

import jax
import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from PIL import Image
from release import interface, shown

import compjax as cj
from compjax import inference, models, plots

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
REFERENCE = re.findall(r"^::: (.+)", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE)
CALLS = interface.public_calls()
WITH_EXAMPLES = [name for name, call in CALLS.items() if ">>>" in (inspect.getdoc(call) or "")]


def commands(page):
    """Those that one machine can run by itself."""
    lines = "".join(shown.blocks(page, "sh")).splitlines()
    return [x for x in lines if x.startswith("compjax ") and "--coordinator" not in x]


def python(page):
    return shown.blocks(page, "python")


def with_released(code_of):
    return shown.to_run(PAGES, shown.released("*.md"), code_of)


# Today's notebooks run in a test of their own.
CHANGED_NOTEBOOKS = [
    x for x in shown.to_run(NOTEBOOKS, shown.released("*.ipynb"), python) if x not in NOTEBOOKS
]


def each(name, paths):
    def label(path):
        return f"released {path.stem}" if path.parent == shown.FOLDER else path.name

    return pytest.mark.parametrize(name, list(paths), ids=label)


def pictures_in(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return sum("image/png" in output.get("data", ()) for output in outputs)


def execute(notebook, folder):
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Where examples run: it has the files that they speak of."""
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    digits = (cj.datasets.digits()[0][:64] * 255).astype(np.uint8)
    np.save(tmp_path / "images.npy", digits)
    (tmp_path / "my_pictures").mkdir()
    for index, digit in enumerate(digits):
        Image.fromarray(digit).save(tmp_path / "my_pictures" / f"{index}.png")
    return tmp_path


@each("page", PAGES + NOTEBOOKS)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert [x.name for x in PAGES[1:] if f"(docs/{x.name})" not in PAGES[0].read_text()] == []


def test_the_reference_has_every_public_package():
    listed = [x for x in REFERENCE if x.islower()]
    exported = [x for x in (*cj.__all__, *cj._MODULES) if inspect.ismodule(getattr(cj, x))]
    assert {f"compjax.{name}" for name in exported} <= set(listed) == set(interface.PACKAGES)


def test_public_calls_describe_their_arguments_and_results():
    lacking = []
    for path, call in CALLS.items():
        text, signature = inspect.getdoc(call) or "", inspect.signature(call)
        names = [x for x in signature.parameters if x != "self"]
        lacking += [f"{path}({x})" for x in names if not re.search(rf"^ +\**{x}:", text, re.M)]
        if signature.return_annotation not in (None, "None") and "Returns:" not in text:
            lacking.append(f"{path} returns")
    assert lacking == []


def test_the_reference_has_every_type_that_a_public_call_takes_or_returns():
    def classes(hint):
        inner = hint if isinstance(hint, list) else typing.get_args(hint)
        own = typing.get_origin(hint) or hint
        return {own} if inspect.isclass(own) and not inner else set().union(*map(classes, inner))

    hints = [x for call in CALLS.values() for x in inspect.get_annotations(call).values()]
    ours = {x for x in classes(hints) if x.__module__.startswith("compjax")}
    packages = [sys.modules[x] for x in interface.PACKAGES]
    exported = [getattr(package, name) for package in packages for name in package.__all__]
    others = {f"{x.__module__}.{x.__name__}" for x in ours if x not in exported}
    assert others == {x for x in REFERENCE if not x.islower()}


def test_each_call_that_the_first_page_leads_to_has_an_example():
    named = re.findall(r"`(?:inference|models)\.(\w+)`", (ROOT / "docs" / "index.md").read_text())
    assert len(named) > 10
    assert set(named) <= set(WITH_EXAMPLES)


def test_the_map_of_the_papers_names_what_exists():
    names = re.findall(r"`([\w.]+)`", (ROOT / "docs" / "papers.md").read_text())
    assert len(names) > 40
    for name in names:
        found = cj
        for step in name.split("."):
            found = getattr(found, step)


@pytest.mark.examples
@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_a_docstrings_example_gives_what_it_shows(name, folder, monkeypatch):
    monkeypatch.chdir(folder)
    imports = {"jax": jax, "np": np, "cj": cj}
    imports |= {"inference": inference, "models": models, "plots": plots}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(CALLS[name]), imports, name, "", 0)
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0


@pytest.mark.examples
@each("page", with_released(python) + CHANGED_NOTEBOOKS)
def test_a_pages_python_runs(page, folder):
    cells = [nbformat.v4.new_code_cell(code) for code in python(page)]
    execute(nbformat.v4.new_notebook(cells=cells), folder)
    assert all(cell.execution_count for cell in cells)


@pytest.mark.examples
@each("page", with_released(commands))
def test_a_pages_commands_run(page, folder):
    for line in commands(page):
        done = subprocess.run(line, shell=True, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, f"{line}\n{done.stderr}"


@pytest.mark.examples
@each("path", NOTEBOOKS)
def test_a_notebook_runs_and_is_stored_with_its_pictures(path, folder, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)  # The course is compiled as users compile it.
    notebook = nbformat.read(path, as_version=4)
    stored = pictures_in(notebook)
    execute(notebook, folder)
    assert pictures_in(notebook) == stored > 0
