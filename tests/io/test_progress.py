import io
import sys

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from compjax import inference
from compjax.io import progress
from compjax.io.progress import progress_bar


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "variable", "show", "drawn"),
    [
        (Terminal, "", True, True),
        (Terminal, "0", True, True),
        (Terminal, "1", True, False),
        (Terminal, "", False, False),
        (io.StringIO, "", True, False),
    ],
)
def test_bars_are_drawn_only_on_a_terminal_that_wants_them(
    monkeypatch, stream, variable, show, drawn
):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setenv("TQDM_DISABLE", variable)
    assert list(progress_bar("abc", "letters", show=show)) == ["a", "b", "c"]
    written = sys.stderr.getvalue()
    assert "letters" in written if drawn else written == ""


def test_a_fit_writes_nothing_to_a_log(key, capsys):
    images = np.random.default_rng(0).random((4, 6, 6))
    inference.fit_templates(key, images, 1, (5, 5), start="random", max_steps=0)
    assert capsys.readouterr() == ("", "")


def test_a_notebook_gets_html_bars_that_nest_and_vanish(monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    # By its path, since importing the package would add the seconds that JAX takes.
    code = f"""
import runpy
module = runpy.run_path({progress.__file__!r})
bar = module["progress_bar"]
for _ in bar(range(2), "outer", show=True):
    list(bar(range(3), "<inner>", show=True, mininterval=0))
"""
    drawn = []

    class Watcher(NotebookClient):
        def process_message(self, message, *rest):
            drawn.append(message["content"].get("data", {}).get("text/html", ""))
            return super().process_message(message, *rest)

    cell = nbformat.v4.new_code_cell(code)
    Watcher(nbformat.v4.new_notebook(cells=[cell])).execute()
    assert any('<progress value="2" max="3"></progress> &lt;inner&gt;' in x for x in drawn)
    assert {output.output_type for output in cell.outputs} == {"display_data"}
    assert not any(text for output in cell.outputs for text in output.data.values())
