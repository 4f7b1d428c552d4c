"""No modules import one another in a circle. import-linter looks only between the layers."""

import graphlib
import subprocess
import sys
import tomllib
from pathlib import Path

import grimp


def test_no_import_runs_in_a_circle():
    # The graph has the imports inside functions and under TYPE_CHECKING too.
    graph = grimp.build_graph("compjax", cache_dir=None)
    imports = {x: graph.find_modules_directly_imported_by(x) for x in graph.modules}
    assert "compjax.io.storage" in imports["compjax.models.scene_model"]
    settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    upward = settings["tool"]["importlinter"]["contracts"][0]["ignored_imports"]
    assert len(upward) == 2  # Those of `Parse.draw` and `Grammar.track`.
    for importer, imported in (line.split(" -> ") for line in upward):
        imports[importer].remove(imported)
    graphlib.TopologicalSorter(imports).prepare()  # Its error lists the circle.


def test_the_zoo_loads_nothing_that_only_commands_and_pictures_need():
    probe = "import sys, compjax.models; print({'matplotlib.axes', 'typer'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "set()\n"
